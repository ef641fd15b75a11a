"""A tensor as the kernels see it, and the fixed blocks that threads share out."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from .._types import Floats, Mask

VECTOR_BYTES = 32
CACHE_LINE_BYTES = 64
# A block zeroes and adds up its own sums, one per code. This much work per code hides that cost.
BLOCK_WORK_PER_CODE = 16
MIN_BLOCK_WORK = 4096
ROW_WORK = 2  # the cost of a row beyond its nonzeros, in nonzeros
# A wave is one kernel call. Python regains control, and sees Ctrl-C, only between waves.
BLOCKS_PER_THREAD = 8
SHORT_WAVE_SECONDS = 0.05


@dataclass(frozen=True)
class Rows:
    """Nonzeros grouped by row. Code `codes[j, n]` stands at `offsets[n] + code` in the stack."""

    indptr: NDArray[np.int64]
    codes: NDArray[np.int32]
    counts: Floats
    offsets: NDArray[np.int64]
    n_codes: int

    @classmethod
    def from_arrays(cls, indptr: NDArray, codes: NDArray, counts: NDArray, n_codes: int) -> "Rows":
        """Return the rows of a matrix in SciPy's CSR form."""
        column = codes.astype(np.int32, copy=False)[:, None]
        return cls(
            indptr.astype(np.int64, copy=False), column, counts, np.zeros(1, np.int64), n_codes
        )

    @classmethod
    def from_sparse(cls, matrix: scipy.sparse.csr_array) -> "Rows":
        values = matrix.data.astype(np.float64, copy=False)
        return cls.from_arrays(matrix.indptr, matrix.indices, values, matrix.shape[1])

    @classmethod
    def empty(cls, n_rows: int) -> "Rows":
        """Return a matrix with no columns."""
        return cls.from_arrays(np.zeros(n_rows + 1, np.int64), np.empty(0), np.empty(0), 0)

    def with_counts(self, counts: Floats) -> "Rows":
        return Rows(self.indptr, self.codes, counts, self.offsets, self.n_codes)

    def scale_rows(self, scales: Floats) -> "Rows":
        """Multiply each row by its scale."""
        counts = scales.repeat(np.diff(self.indptr))
        counts *= self.counts
        return self.with_counts(counts)

    def select(self, is_kept: Mask) -> "Rows":
        """Return some of the rows."""
        lengths = np.diff(self.indptr)
        entries = np.flatnonzero(is_kept.repeat(lengths))
        indptr = np.append(0, lengths[is_kept].cumsum())
        codes = self.codes.take(entries, axis=0)
        return Rows(indptr, codes, self.counts.take(entries), self.offsets, self.n_codes)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def matrix(self) -> scipy.sparse.csr_array:
        """These rows, if they have one mode."""
        # With 64-bit pointers, SciPy would widen the codes too.
        indptr = self.indptr.astype(np.int32) if self.indptr[-1] < 2**31 else self.indptr
        return scipy.sparse.csr_array(
            (self.counts, self.codes[:, 0], indptr), (len(self), self.n_codes)
        )

    def sums_by_row(self, values: NDArray) -> Floats:
        """Add up a value for each nonzero."""
        sums = np.zeros(len(self))
        filled = np.diff(self.indptr) > 0
        sums[filled] = np.add.reduceat(values, self.indptr[:-1][filled], dtype=np.float64)
        return sums

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Edges of the blocks that keep their own sums by code, whatever the thread count."""
        return split_work(self.indptr, max(BLOCK_WORK_PER_CODE * self.n_codes, MIN_BLOCK_WORK))

    @cached_property
    def fine_bounds(self) -> NDArray[np.int64]:
        """Edges of the blocks for results by row, which no number of codes need make large."""
        return split_work(self.indptr, MIN_BLOCK_WORK)


def split_work(indptr: NDArray[np.int64], least_work: int) -> NDArray[np.int64]:
    """Return the edges of blocks of rows with equal work, a power of two of them."""
    n_rows = len(indptr) - 1
    n_blocks = 1 << max(int((indptr[-1] + ROW_WORK * n_rows) // least_work).bit_length() - 1, 0)
    if n_blocks == 1 and n_rows:
        return np.array([0, n_rows], np.int64)
    work = indptr + ROW_WORK * np.arange(n_rows + 1)
    return np.unique(work.searchsorted(np.linspace(0, work[-1], n_blocks + 1))).astype(np.int64)


def waves(bounds: NDArray[np.int64], n_threads: int) -> Iterator[NDArray[np.int64]]:
    """Yield the edges of the blocks that one kernel call runs: more, while the calls are short."""
    first = 0
    size = BLOCKS_PER_THREAD * n_threads
    while first < len(bounds) - 1:
        started_at = time.perf_counter()
        yield bounds[first : first + size + 1]
        first += size
        if time.perf_counter() - started_at < SHORT_WAVE_SECONDS:
            size *= 2


def padded_width(rank: int, dtype: DTypeLike) -> int:
    """Round the rank up to whole SIMD vectors."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    return -(-rank // lanes) * lanes


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + CACHE_LINE_BYTES - 1, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


def pad_rank(matrix: NDArray, dtype: DTypeLike, fill: float = 0) -> NDArray:
    """Copy a matrix with one column per component into the layout that kernels take."""
    n_rows, rank = matrix.shape
    result = aligned_empty((n_rows, padded_width(rank, dtype)), dtype)
    result[:, :rank] = matrix
    result[:, rank:] = fill
    return result
