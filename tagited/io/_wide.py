"""How a row's columns feed the modes: one column, several slots, or a column for each code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._tensor import EMPTY, UNMAPPED, RollUp, Rule, TableError, matching_codes, name_key, rolled_up
from ._choosing import MANY_ROWS, is_filler
from ._design import Columns, Flags
from ._flags import flag_counts
from ._numbering import Numbering
from ._pairing import spans
from ._scan import BROKEN, EXCLUDED, EXCLUDED_CAUSE, Scan, TableRows
from ._table import ends_of, listed, needed
from ._text import matches, strings

FILLER = BROKEN - 1  # one more reason why a cell gives no key
DOUBTFUL = r"(?i)^(-\d+|0+|[[:punct:]]+|x+|missing)$"


class Found(NamedTuple):
    """The events of a chunk: each one's row, its codes, and how many it stands for."""

    rows: NDArray[np.intp]
    codes: list[NDArray[np.int32]]
    counts: NDArray[np.float64]


class RowReader:
    """Finds the events in one table's rows, for each of the `parts` that its modes make."""

    def __init__(
        self, columns: Mapping[str, Columns], parts: Sequence[Sequence[str]] | None = None
    ) -> None:
        self.flagged = {mode: own for mode, own in columns.items() if isinstance(own, Flags)}
        self.slots = {mode: _slots(mode, own) for mode, own in columns.items()}
        wide = {m for m, own in self.slots.items() if len(own) > 1 or len(own[0]) > 1}
        # Nothing links a slot of one mode to a slot of another, or a flag to any other code.
        apart = set(columns) if len(wide - self.flagged.keys()) > 1 else set(self.flagged)
        linked = tuple(mode for mode in columns if mode not in apart)
        found = dict.fromkeys((mode,) if mode in apart else linked for mode in columns)
        self.parts = [tuple(part) for part in parts or found]
        if sorted(mode for part in self.parts for mode in part) != sorted(columns):
            raise ValueError(f"parts must have each of {[*columns]} once, not {parts!r}.")
        self.wide = [mode for mode in columns if mode in wide or mode in self.flagged]
        self.is_plain = len(self.parts) == 1 and not self.wide
        self.columns = {
            mode: [name for slot in own for name in needed(slot, mode not in self.flagged)]
            for mode, own in self.slots.items()
        }
        self.n_coded = 0

    @property
    def named(self) -> list[str]:
        """The columns by which the header is found."""
        return [name for own in self.columns.values() for name in own]

    def widen(self, scan: Scan) -> None:
        """Fill in the ranges of columns, now that the header is known."""
        others = Counter(map(name_key, scan.columns)) - Counter(map(name_key, self.named))
        for mode, slots in self.slots.items():
            own = [n for slot in slots for n in scan.between(slot, mode not in self.flagged)]
            uses = Counter(map(name_key, own)) + others
            if len(own) > 1 and (twice := [name for name in own if uses[name_key(name)] > 1]):
                raise TableError(f"{scan.name}: the columns of {mode} take {twice[0]!r} twice.")
            self.columns[mode] = own
        scan.columns = [*dict.fromkeys([*scan.columns, *self.named])]
        scan.unseen_marks = {
            m for f in self.flagged.values() if f.yes is not None for m in listed(f.yes)
        }

    def read(
        self, rows: TableRows, numberings: Mapping[str, Numbering], rollup: RollUp
    ) -> list[Found]:
        """Return each part's events, and leave out the rows that give none."""
        if self.is_plain:
            codes = [rows.codes(c, numberings[m], rollup.get(m)) for m, [c] in self.columns.items()]
            kept = np.flatnonzero(rows.kept)
            own = codes if len(kept) == len(rows) else [ids[kept] for ids in codes]
            events = [Found(kept, own, np.ones(len(kept)))]
        else:
            found = {m: self._cells(rows, m, numberings[m], rollup.get(m)) for m in self.columns}
            events = [reduce(_joined, (found[mode] for mode in part)) for part in self.parts]
            steps = found if len(events) == 1 else {" or ".join(found): _chained(events)}
            for mode, coded in steps.items():
                rows.leave_out(np.bincount(coded.rows, minlength=len(rows)) == 0, f"no {mode}")
        for mode, columns in self.columns.items():
            if isinstance(rule := rollup.get(mode), Mapping) and mode not in self.flagged:
                _count_unlisted(rows, mode, columns, rule)
        self.n_coded += sum(len(own.rows) for own in events)
        return events

    def _cells(self, rows: TableRows, mode: str, numbering: Numbering, rule: Rule | None) -> Found:
        found, lost = [], dict.fromkeys([UNMAPPED, EXCLUDED, FILLER], 0)
        for column in self.columns[mode]:
            if flags := self.flagged.get(mode):
                counts = flag_counts(rows, column, flags.yes)
                [group] = rolled_up([column], [rule] if rule else [])
                number = numbering.add(strings([group]))[0] if group else EXCLUDED
                ids = np.where(counts > 0, number, EMPTY).astype(np.int32)
            else:
                counts = np.broadcast_to(1.0, len(rows))
                ids = rows.numbered(column, numbering, "code", rule)
                if mode in self.wide:
                    ids[(ids != EMPTY) & _are_fillers(rows, column)] = FILLER
            own = np.flatnonzero(rows.kept & (ids >= 0))
            found.append(Found(own, [ids[own]], counts[own]))
            for reason in lost:
                lost[reason] += int((rows.kept & (ids == reason)).sum())
        causes = {UNMAPPED: f"{mode} is 0 (unmapped)", EXCLUDED: f"{EXCLUDED_CAUSE} {mode}"}
        causes[FILLER] = f"{mode} is NA, NULL or the like"
        for reason, cause in causes.items():
            rows.scan.ledger.leave_out(rows.scan.title, cause, lost[reason], unit="cells")
        return _chained(found)


def _slots(mode: str, columns: Columns) -> list[tuple[str, ...]]:
    """Return each column's name, or the two ends of a range."""
    if isinstance(columns, str):
        return [ends_of(columns)]
    if not (names := listed(columns.columns if isinstance(columns, Flags) else columns)):
        raise ValueError(f"The mode {mode!r} needs a column.")
    return [ends_of(name, any_range=True) for name in names]


def _are_fillers(rows: TableRows, column: str) -> NDArray[np.bool_]:
    """Find the slots that a program has marked as empty. What might also be a code is refused."""
    words, indices = rows.words(column)
    cells = strings(words)
    is_empty, counts = is_filler(cells), np.bincount(indices, minlength=len(words))
    is_doubtful = matches(cells, DOUBTFUL) & ~is_empty
    is_doubtful &= counts > max(len(rows) / 2, MANY_ROWS)
    cause = "fills most of its column. If it marks an empty slot, set `missing`"
    rows.refuse(is_doubtful[indices], column, cause)
    return is_empty[indices]


def _chained(found: Sequence[Found]) -> Found:
    rows, codes, counts = zip(*((own.rows, own.codes[0], own.counts) for own in found), strict=True)
    return Found(np.concatenate(rows), [np.concatenate(codes)], np.concatenate(counts))


def _joined(left: Found, right: Found) -> Found:
    """Pair each event with each of the other's in its row."""
    order = np.argsort(right.rows, kind="stable")
    sizes = np.bincount(right.rows, minlength=left.rows.max(initial=0) + 1)
    partners, starts = sizes[left.rows], (sizes.cumsum() - sizes)[left.rows]
    first, places = spans(starts, partners)
    second = order[places]
    codes = [*(own[first] for own in left.codes), *(own[second] for own in right.codes)]
    return Found(left.rows[first], codes, left.counts[first] * right.counts[second])


def _count_unlisted(rows: TableRows, mode: str, columns: list[str], rule: Mapping) -> None:
    for column in columns:
        words, indices = rows.words(column)
        unlisted = (matching_codes(words, list(rule)) < 0) & np.array(list(map(bool, words)), bool)
        name, unit = (column, "rows") if len(columns) == 1 else (mode, "cells")
        what = f"with a {name} that is not in the code map, and so stays as it is"
        rows.scan.ledger.count(rows.scan.title, what, (rows.kept & unlisted[indices]).sum(), unit)
