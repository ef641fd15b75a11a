"""A sparse matrix, as rows with one mode, times a dense one; and the same for its transpose.

The shapes are in `_passes.py`: the stack is (codes, width), and arrays by row are (rows, width).
"""

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memset

from tagited._kernels.row cimport Entries, Row, entries_of, real


def matmul(
    rows, const real[:, ::1] stack, real[:, ::1] out, const int64_t[::1] bounds, int n_threads
):
    """Store each row's Σ x stack[code]."""
    cdef Entries entries = entries_of(rows, 0)
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        matmul_block(entries, stack, out, bounds[block], bounds[block + 1])


cdef void matmul_block(
    Entries entries, const real[:, ::1] stack, real[:, ::1] out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p
    row.open(entries, &stack[0, 0], stack.shape[1], NULL, 0)
    for p in range(start, stop):
        row.select(p)
        row.weighted_sum(&out[p, 0])


def rmatmul(
    rows,
    const real[:, ::1] values,
    real[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store in each block's sums, for each code, Σ x values[row]."""
    cdef Entries entries = entries_of(rows, 0)
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        transposed_block(entries, values, block_sums[block], bounds[block], bounds[block + 1])


cdef void transposed_block(
    Entries entries, const real[:, ::1] values, real[:, ::1] sums, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p
    row.open(entries, NULL, sums.shape[1], NULL, 0)
    memset(&sums[0, 0], 0, sums.shape[0] * sums.shape[1] * sizeof(real))
    for p in range(start, stop):
        row.select(p)
        row.spread(&values[p, 0], &sums[0, 0])
