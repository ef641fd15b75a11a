"""Why a patient has their score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._display import SHOWN_ROWS, bar_plot, frame_of, html_table
from .._kernels import TINY
from .._tensor import CountTensor, text_of

CODES_PER_REASON = 4
LEAST_SHARE = 0.2  # of a code's events, which a phenotype must take to name the code


class _Parts(NamedTuple):
    contributions: NDArray[np.float64]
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
    explanation: Explanation,
    columns: NDArray[np.intp],
    X: CountTensor,
    rates: NDArray,
    loadings: NDArray,
    labels: Sequence[Any],
    top: int,
) -> list[list[Reason]]:
    """Return the `columns` that raise each score most. `rates` is (X's codes, rank)."""
    totals, rank, found = X.all_code_totals(), loadings.shape[1], []
    order = columns[
        np.argsort(-explanation.contributions[:, columns], axis=1, kind="stable")[:, :top]
    ]
    for p, own in enumerate(order.tolist()):
        codes = totals.indices[totals.indptr[p] : totals.indptr[p + 1]]
        values = explanation.contributions[p]
        events, reasons = rates[codes] * loadings[p], []
        shares = events / (events.sum(axis=1, keepdims=True) + TINY)
        for r in (r for r in own if values[r] > 0):
            behind = np.argsort(-shares[:, r], kind="stable")[:CODES_PER_REASON] if r < rank else ()
            names = [text_of(labels[codes[i]]) for i in behind if shares[i, r] >= LEAST_SHARE]
            if names or r >= rank:
                reasons.append(Reason(explanation.names[r], float(values[r]), names))
        found.append(reasons)
    return found
