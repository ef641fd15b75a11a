"""Why a patient has their score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._display import SHOWN_ROWS, bar_plot, frame_of, html_table
from .._kernels import TINY
from .._tensor import text_of
from .._types import Floats

CODES_PER_REASON = 4
LEAST_SHARE = 0.2  # of a code's events, which a phenotype must take to name the code


class _Parts(NamedTuple):
    contributions: Floats
    intercept: float
    names: list[str]


class Explanation(_Parts):
    """A score is `intercept + contributions.sum(axis=1)`; `names` says what each column is."""

    ids: NDArray  # of the rows

    def to_frame(self) -> Any:
        return frame_of(self.names, self.contributions, self.ids)

    def plot(self, row: int | None = None, axes: Any = None) -> Any:
        """Draw one row's contributions above the mean row's, or else each column's spread."""
        if row is None:
            return bar_plot(
                self.names, self.contributions.std(axis=0), "Spread of contribution", axes
            )
        excess = self.contributions[row] - self.contributions.mean(axis=0)
        return bar_plot(self.names, excess, "Contribution, less the mean", axes)

    def _repr_html_(self) -> str:
        columns = np.argsort(-self.contributions.std(axis=0), kind="stable")[:8]
        rows = zip(self.ids[:SHOWN_ROWS], self.contributions[:, columns].tolist(), strict=False)
        return html_table(["", *(self.names[i] for i in columns)], [[i, *own] for i, own in rows])


class Reason(NamedTuple):
    """A phenotype or a covariate, what it adds to a patient's score, and their codes in it."""

    name: str
    contribution: float
    codes: list[str]


def leading_reasons(
    contributions: csr_array,
    names: Sequence[str],
    totals: csr_array,
    rates: csr_array,
    loadings: csr_array,
    labels: Sequence[Any],
    top: int,
) -> list[list[Reason]]:
    """Return the columns that raise each score most. `rates` is (codes, rank)."""
    rank, found = loadings.shape[1], []
    rates_by_code = [_row(rates, code) for code in range(rates.shape[0])]
    for patient in range(loadings.shape[0]):
        events, terms = _row(loadings, patient), _row(contributions, patient)
        totals_by_code = {
            code: sum(rate * events.get(r, 0) for r, rate in rates_by_code[code].items()) + TINY
            for code in sorted(_row(totals, patient))
        }
        reasons = []
        for r in sorted(terms, key=terms.__getitem__, reverse=True)[:top]:
            shares = {
                code: rates_by_code[code].get(r, 0) * events.get(r, 0) / total
                for code, total in totals_by_code.items()
            }
            behind = sorted(shares, key=shares.__getitem__, reverse=True)[:CODES_PER_REASON]
            codes = [text_of(labels[code]) for code in behind if shares[code] >= LEAST_SHARE]
            if terms[r] > 0 and (codes or r >= rank):
                reasons.append(Reason(names[r], terms[r], codes))
        found.append(reasons)
    return found


def _row(matrix: csr_array, number: int) -> dict[int, float]:
    entries = slice(matrix.indptr[number], matrix.indptr[number + 1])
    return dict(zip(matrix.indices[entries].tolist(), matrix.data[entries].tolist(), strict=True))
