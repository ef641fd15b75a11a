"""The stack: all the code factors in one matrix, with a row per code and a column per component.

The kernels see a single tensor, however many parts there are. Its n-th code axis holds the n-th
modes of all the parts, end to end. For the parts diagnosis × medicine and procedure, the rows are:

    axis 0:  diagnoses, procedures    one segment: a component's events are split among the parts
    axis 1:  medicines                one segment
             a row of ones            one segment: the "medicine" of every procedure

A *span* is the rows of one mode. A *segment* is a run of rows whose columns sum to one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _kernels as kernels
from .._kernels import TINY, Rows
from .._tables import to_shares
from .._tensor import PATIENT_MODE, CountTensor
from .._types import Floats, Integers

# The projection stops at this error in √(Σ error² / b), so in standard errors of a Poisson count.
# It is stated for a prior of 0.1, and grows with the prior's root.
PROJECTION_TOL = 1e-3
# Limits that a solve reaches only if rounding keeps it from its tolerance.
MAX_CYCLES = 500
MAX_NEWTON_STEPS = 200


@dataclass(frozen=True)
class Layout:
    """Where each code stands in the stack. `shapes` has the sizes of each part's code modes."""

    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def from_tensor(cls, X: CountTensor) -> Self:
        return cls(tuple(part.shape[1:] for part in X.parts))

    @cached_property
    def _starts(self) -> Integers:
        """(parts + 1, axes): the first row of each part on each axis, and then the axis's end."""
        starts = np.zeros((len(self.shapes) + 1, max(map(len, self.shapes))), np.int64)
        row = 0
        for axis in range(starts.shape[1]):
            lacking = []
            for part, shape in enumerate(self.shapes):
                if axis < len(shape):
                    starts[part, axis] = row
                    row += shape[axis]
                else:
                    lacking.append(part)
            if lacking:
                starts[lacking, axis] = row  # their row of ones
                row += 1
            starts[-1, axis] = row
        return starts

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each code mode, part after part."""
        return [
            slice(start, start + size)
            for starts, shape in zip(self._starts.tolist(), self.shapes, strict=False)
            for start, size in zip(starts, shape, strict=False)
        ]

    @cached_property
    def code_rows(self) -> NDArray[np.int32]:
        """The row of each code, mode after mode."""
        return np.concatenate([np.arange(s.start, s.stop, dtype=np.int32) for s in self.spans])

    @cached_property
    def edges(self) -> NDArray[np.int64]:
        """The bounds of the segments: runs of rows whose columns sum to one."""
        return np.unique([0, self._starts[-1, 0], *self._starts[:, 1:].ravel()])

    @cached_property
    def part_of_mode(self) -> list[int]:
        """The number of each code mode's part."""
        return [part for part, shape in enumerate(self.shapes) for _ in shape]

    @property
    def n_codes(self) -> int:
        """The rows of the stack, with its rows of ones."""
        return int(self.edges[-1])

    def normalise(self, stack: NDArray) -> NDArray:
        """Return the stack with each segment's columns scaled to sum to one."""
        return kernels.add_and_normalise(stack, stack, self.edges, n_threads=1, weights=(1, 0))

    def complete(self, stack: NDArray) -> NDArray:
        """Return the normalised stack, from one whose rows of ones are not yet filled in."""
        return self.normalise(self.stack_factors([stack[span] for span in self.spans]))

    def component_events(self, code_events: NDArray) -> NDArray:
        """Return each component's events from (codes, rank) events by code.

        Each event has exactly one code in the first segment, so only that is summed.
        """
        return code_events[: self.edges[1]].sum(axis=0)

    def part_shares(self, stack: NDArray) -> NDArray:
        """Return (parts, rank): how each component's events are split among the parts."""
        return np.array([stack[a:b].sum(axis=0) for a, b in pairwise(self._starts[:, 0])])

    def stack_factors(self, factors: list[NDArray], part_shares: NDArray | None = None) -> NDArray:
        """Return the stack of one (codes, rank) matrix per span.

        `part_shares`, of shape (parts, rank), scale the first mode of each part.
        """
        stack = np.ones((self.n_codes, factors[0].shape[1]))
        for span, factor in zip(self.spans, factors, strict=True):
            stack[span] = factor
        if part_shares is not None:
            stack[: self.edges[1]] *= np.repeat(part_shares, np.diff(self._starts[:, 0]), axis=0)
        return stack

    def rows(self, X: CountTensor) -> Rows:
        """Return all the parts' entries by patient. With one part, nothing is copied."""
        if len(X.parts) == 1:
            return X._rows
        offsets = np.append(0, self._starts[-1, :-1])  # each axis starts where the last one ends
        indptr = np.sum([part.indptr for part in X.parts], axis=0)
        codes = np.empty((indptr[-1], len(offsets)), np.int32)
        counts = np.empty(indptr[-1])
        free = indptr[:-1]  # each patient's first place that is not yet filled
        for part, starts in zip(X.parts, self._starts, strict=False):
            lengths = np.diff(part.indptr)
            places = np.repeat(free - part.indptr[:-1], lengths) + np.arange(part.nnz)
            codes[places] = starts - offsets  # on an axis that the part lacks, its row of ones
            codes[places, : part.ndim - 1] += part.codes
            counts[places] = part.counts
            free = free + lengths
        return Rows(indptr, codes, counts, offsets, self.n_codes)


def rows_by_mode(X: CountTensor, mode: int) -> Rows:
    """Return the first part's entries by the rows of one mode, over a stack of the other modes."""
    if mode == PATIENT_MODE:
        return X._rows
    other_sizes = X.shape[:mode] + X.shape[mode + 1 :]
    offsets = np.cumsum([0, *other_sizes[:-1]], dtype=np.int64)
    # In a narrow type, NumPy's stable sort is a radix sort.
    row_codes = X.codes[:, mode - 1].astype(np.min_scalar_type(X.shape[mode]))
    order = np.argsort(row_codes, kind="stable")
    lengths = np.bincount(row_codes, minlength=X.shape[mode])
    indptr = np.append(0, lengths.cumsum(dtype=np.int64))
    codes = np.ascontiguousarray(np.delete(X.coords, mode, axis=1).take(order, axis=0))
    # These rows are never summed by code, so their blocks may be as small as any.
    return Rows(indptr, codes, X.counts[order], offsets, n_codes=0)


def projection_tol(prior: float) -> float:
    """Return `PROJECTION_TOL`, scaled for this prior."""
    return PROJECTION_TOL * np.sqrt(prior / 0.1)


def project(
    rows: Rows, padded_stack: NDArray, rank: int, prior: float, n_threads: int | None
) -> Floats:
    """Return (rows, rank): each row's events by component, solved alone and from the same start."""
    starts = kernels.pad_rank(np.broadcast_to(1.0, (len(rows), rank)), padded_stack.dtype, fill=1)
    # Newton's steps need double precision.
    max_newton_steps = MAX_NEWTON_STEPS if padded_stack.dtype == np.float64 else 0
    loadings = kernels.project(
        rows,
        padded_stack,
        starts,
        prior,
        projection_tol(prior),
        MAX_CYCLES,
        kernels.thread_count(n_threads, len(rows.counts)),
        max_newton_steps,
    )
    return subtract_prior(loadings, rank, prior)


def subtract_prior(loadings: NDArray, rank: int, prior: float) -> Floats:
    """Return the events by component that padded loadings hold beyond their prior."""
    return np.maximum(loadings[:, :rank] - loadings.dtype.type(prior), 0, dtype=np.float64)


def project_codes(
    X: CountTensor,
    mode: int,
    factors: list[NDArray],
    prior: float,
    dtype: DTypeLike,
    n_threads: int | None,
) -> Floats:
    """Return (codes, rank): one mode's events by component, given the other modes' factors."""
    others = factors[:mode] + factors[mode + 1 :]
    stack = np.vstack(list(map(to_shares, others)))
    rank = stack.shape[1]
    return project(rows_by_mode(X, mode), kernels.pad_rank(stack, dtype), rank, prior, n_threads)


def split_scale(matrix: NDArray) -> tuple[NDArray, NDArray]:
    """Return the column sums, and columns that sum to one. An empty column becomes uniform."""
    scale = matrix.sum(axis=0, dtype=np.float64)
    return scale, np.where(scale > 0, matrix / np.maximum(scale, TINY), 1 / max(len(matrix), 1))


def normalise_factor(factor: NDArray, code_events: NDArray) -> Floats:
    """Return columns that sum to one. An empty phenotype's holds the codes' overall shares."""
    return to_shares(np.where(factor.any(axis=0), factor, code_events[:, None]))
