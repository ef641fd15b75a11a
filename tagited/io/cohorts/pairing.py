"""Pairing the rows of two tables, such as diagnoses with medicines."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..._progress import Progress
from ..._tables import TableError
from ..._tensor import Entries, Tally, merge, select
from ..._types import Integers
from ..cells import expand_spans
from .design import SameVisit, WithinDays

MAX_PAIRS = 1_000_000_000
PAIRS_PER_BLOCK = 1 << 21


class Pairing:
    """Joins two sides, each of sorted entries (patient, visit or day, codes..., number of rows)."""

    def __init__(self, left: Entries, right: Entries, rule: SameVisit | WithinDays) -> None:
        self.sides = self.left, self.right = left, right
        self.unit = rule.unit
        reach = rule.days if isinstance(rule, WithinDays) else 0
        left_keys = pack(left[0], left[1])
        right_keys = pack(right[0], right[1])
        self.starts, self.partners = _within(left_keys, right_keys, reach)
        self.unpaired = self.partners == 0, _within(right_keys, left_keys, reach)[1] == 0
        self.n_pairs = int(self.partners.sum())
        if self.n_pairs > MAX_PAIRS:
            raise TableError(
                f"The pairing rule would make {self.n_pairs:,} pairs, above the limit of "
                f"{MAX_PAIRS:,}. Check the visit ids, roll the codes up, or pair within fewer days."
            )

    def tally(self, progress: bool) -> Tally:
        tally = Tally(len(self.left) + len(self.right) - 5)
        with Progress("pairing", self.n_pairs, progress, " pairs") as bar:
            for left_rows, right_rows in self._blocks():
                right_codes = [column[right_rows] for column in self.right[2:-1]]
                if self.unit == "pair":
                    counts = self.left[-1][left_rows] * self.right[-1][right_rows]
                else:
                    counts = np.ones(len(left_rows))
                if self.unit == "day":  # the same medicine on two nearby days counts once
                    distinct = [left_rows, *right_codes, counts]
                    merge(distinct)
                    left_rows, *right_codes, _ = distinct
                    counts = np.ones(len(left_rows))
                left_columns = [self.left[0], *self.left[2:-1]]
                select(left_columns, left_rows)
                tally.add([*left_columns, *right_codes], counts)
                bar.advance(len(right_rows))
        return tally

    def _blocks(self) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield the pairs as rows of the two sides, with each left row's in one block."""
        ends = np.cumsum(self.partners)
        cuts = np.searchsorted(ends, np.arange(PAIRS_PER_BLOCK, self.n_pairs, PAIRS_PER_BLOCK))
        for rows in np.split(np.arange(len(ends), dtype=np.int32), np.unique(cuts)):
            runs, places = expand_spans(self.starts[rows], self.partners[rows])
            yield rows[runs], places


def pack(patients: NDArray, visits: NDArray) -> Integers:
    """Return one sortable number for each patient and visit, or day."""
    return (patients.astype(np.int64) << 32) + visits


def _within(keys: NDArray, others: NDArray, reach: int) -> tuple[NDArray, NDArray]:
    """Return where each key's partners start among the others, and how many there are."""
    starts = np.searchsorted(others, keys - reach, side="left")
    return starts, np.searchsorted(others, keys + reach, side="right") - starts
