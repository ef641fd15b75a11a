"""A tensor as the kernels see it, and the fixed blocks that threads share out."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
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

    indptr: NDArray[np.int64]  # (rows + 1,): where each row's nonzeros start, as in CSR
    codes: NDArray[np.int32]  # (nonzeros, modes)
    counts: Floats  # (nonzeros,)
    offsets: NDArray[np.int64]  # (modes,)
    n_codes: int  # the rows of the stack, which for a matrix are its columns

    @classmethod
    def from_arrays(cls, indptr: NDArray, codes: NDArray, counts: NDArray, n_codes: int) -> "Rows":
        """Return the rows of a matrix in SciPy's CSR form."""
        column = codes.astype(np.int32, copy=False)[:, None]
        offsets = np.zeros(1, np.int64)
        return cls(indptr.astype(np.int64, copy=False), column, counts, offsets, n_codes)

    @classmethod
    def from_sparse(cls, matrix: scipy.sparse.csr_array) -> "Rows":
        values = matrix.data.astype(np.float64, copy=False)
        return cls.from_arrays(matrix.indptr, matrix.indices, values, matrix.shape[1])

    @classmethod
    def empty(cls, n_rows: int) -> "Rows":
        """Return a matrix with no columns."""
        return cls.from_arrays(np.zeros(n_rows + 1, np.int64), np.empty(0), np.empty(0), 0)

    def with_counts(self, counts: Floats) -> "Rows":
        """Return the same nonzeros with other values."""
        return replace(self, counts=counts)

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
        """These rows as a SciPy matrix that shares their arrays. They must have one mode."""
        # With 64-bit pointers, SciPy would widen the codes too.
        indptr = self.indptr.astype(np.int32) if self.indptr[-1] < 2**31 else self.indptr
        return scipy.sparse.csr_array(
            (self.counts, self.codes[:, 0], indptr), (len(self), self.n_codes)
        )

    def sums_by_row(self, values: NDArray) -> Floats:
        """Return each row's sum of `values`, which has one for each nonzero."""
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
        """Edges of the blocks for results by row. These keep no sums by code, so can be small."""
        return split_work(self.indptr, MIN_BLOCK_WORK)


def split_work(indptr: NDArray[np.int64], least_work: int) -> NDArray[np.int64]:
    """Return the edges of blocks of rows with equal work, a power of two of them."""
    n_rows = len(indptr) - 1
    most_blocks = max((indptr[-1] + ROW_WORK * n_rows) // least_work, 1)
    n_blocks = 2 ** int(math.log2(most_blocks))
    if n_blocks == 1 and n_rows:
        return np.array([0, n_rows], np.int64)
    work = indptr + ROW_WORK * np.arange(n_rows + 1)
    return np.unique(work.searchsorted(np.linspace(0, work[-1], n_blocks + 1))).astype(np.int64)


def split_evenly(n_rows: int, block_rows: int) -> NDArray[np.int64]:
    """Return the edges of blocks of `block_rows` rows. The last may have fewer."""
    return np.append(np.arange(0, n_rows, block_rows), n_rows)


def busy_threads(bounds: NDArray[np.int64], n_threads: int) -> int:
    """Return how many of the threads would have a block to work on, and at least 1."""
    return max(min(n_threads, len(bounds) - 1), 1)


def allocate_tallies(size: int, bounds: NDArray[np.int64], n_threads: int) -> Floats:
    """Return `size` zeros for each busy thread, padded so that no two share a cache line."""
    return np.zeros((busy_threads(bounds, n_threads), size + 8))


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


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + CACHE_LINE_BYTES - 1, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


def pad_rank(matrix: NDArray, dtype: DTypeLike, fill: float = 0) -> NDArray:
    """Copy a (rows, rank) matrix to aligned memory, with `fill` up to whole SIMD vectors."""
    n_rows, rank = matrix.shape
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    result = aligned_empty((n_rows, math.ceil(rank / lanes) * lanes), dtype)
    result[:, :rank] = matrix
    result[:, rank:] = fill
    return result
