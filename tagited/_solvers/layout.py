"""The table: all code factors stacked in one matrix, with a column per component.

A side matrix joins the tensor as further nonzeros. Its codes extend the first code mode, whose
columns then sum to one over both; in each other mode they point at an extra row of ones. A
component's events are thus split between tensor and matrix, and no kernel knows the difference.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._kernels import Rows, normalised_sum
from .._tensor import CountTensor

TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Layout:
    """Where each code stands in the table. The columns of each segment sum to one."""

    sizes: tuple[int, ...]
    n_side: int = 0

    @classmethod
    def of(cls, X: CountTensor) -> Self:
        return cls(X.shape[1:], 0 if X.side is None else X.side.shape[1])

    @cached_property
    def edges(self) -> NDArray[np.int64]:
        """Where each segment starts, and the last one ends. A row of ones is a segment."""
        lengths = [0, self.sizes[0] + self.n_side]
        for size in self.sizes[1:]:
            lengths += [size, 1] if self.n_side else [size]
        return np.cumsum(lengths, dtype=np.int64)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Where each code mode starts."""
        return np.append(0, self.edges[1 : -1 : 2 if self.n_side else 1])

    @property
    def n_codes(self) -> int:
        return int(self.edges[-1])

    @property
    def spans(self) -> list[slice]:
        """The rows of each code mode, and then of the side matrix if there is one."""
        spans = [slice(a, a + n) for a, n in zip(self.offsets.tolist(), self.sizes, strict=True)]
        return [*spans, slice(self.sizes[0], self.edges[1])] if self.n_side else spans

    def totals(self, table: NDArray) -> NDArray:
        """Return, for each entry, its column's sum within its segment."""
        segments = np.split(table, self.edges[1:-1])
        return np.repeat([segment.sum(axis=0) for segment in segments], np.diff(self.edges), axis=0)

    def normalised(self, table: NDArray) -> NDArray:
        return normalised_sum(table, table, self.edges, n_threads=1, weights=(1, 0))

    def weights(self, events: NDArray) -> NDArray:
        """Return each component's events, from its events by code."""
        return events[: self.edges[1]].sum(axis=0)

    def stacked(self, parts: list[NDArray]) -> NDArray:
        """Return the table that holds one part per span."""
        table = np.ones((self.n_codes, parts[0].shape[1]))
        for span, part in zip(self.spans, parts, strict=True):
            table[span] = part
        return table

    def rows(self, X: CountTensor) -> Rows:
        """Return the tensor by patient. Without a side matrix, nothing is copied."""
        indptr, codes, counts = X.indptr, X.codes, X.counts
        if X.side is not None:
            side_codes = np.tile(np.array(self.sizes, np.int32), (X.side.nnz, 1))
            side_codes[:, 0] += X.side.codes[:, 0]
            row_ends = X.indptr[1:][X.side.patients]
            codes = np.insert(codes, row_ends, side_codes, axis=0)
            counts = np.insert(counts, row_ends, X.side.counts)
            indptr = indptr + X.side.indptr
        return Rows(indptr, codes, counts, self.offsets, self.n_codes)


def rows_by_mode(X: CountTensor, mode: int) -> Rows:
    """Return the tensor by the rows of one mode, over a table of all the other factors."""
    others = Layout(X.shape[:mode] + X.shape[mode + 1 :])
    if mode == 0:
        return Rows(X.indptr, X.codes, X.counts, others.offsets, others.n_codes)
    own = X.codes[:, mode - 1]
    order = np.argsort(own.astype(np.min_scalar_type(X.shape[mode])), kind="stable")  # a radix sort
    indptr = np.append(0, np.cumsum(np.bincount(own, minlength=X.shape[mode]))).astype(np.int64)
    codes = np.ascontiguousarray(np.delete(X.coords, mode, axis=1).take(order, axis=0))
    # These rows are never summed by code, so their blocks may be as small as any.
    return Rows(indptr, codes, X.counts[order], others.offsets, n_codes=0)


def split_scale(matrix: NDArray) -> tuple[NDArray, NDArray]:
    """Return the column sums, and columns that sum to one. An empty column becomes uniform."""
    scale = matrix.sum(axis=0, dtype=np.float64)
    return scale, np.where(scale > 0, matrix / np.maximum(scale, TINY), 1 / max(len(matrix), 1))
