"""The steps on the code factors between two passes, which would otherwise leave threads idle."""

from cython.parallel cimport prange
from libc.stdint cimport int64_t


def combine(
    const double[:, :] first,
    double first_weight,
    const double[:, :] second,
    double second_weight,
    double least_share,
    double[:, ::1] out,
    double[:, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store the weighted sum, but at least a share of `first`, and each block's column sums."""
    cdef Py_ssize_t block, i, r
    cdef double value
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="static", num_threads=n_threads):
        for i in range(bounds[block], bounds[block + 1]):
            for r in range(out.shape[1]):
                value = first_weight * first[i, r] + second_weight * second[i, r]
                out[i, r] = max(value, least_share * first[i, r])
                block_sums[block, r] += out[i, r]


def divide(
    double[:, ::1] stack, const double[:, ::1] divisors, const int64_t[::1] bounds, int n_threads
):
    """Divide each block's columns by that block's divisors."""
    cdef Py_ssize_t block, i, r
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="static", num_threads=n_threads):
        for i in range(bounds[block], bounds[block + 1]):
            for r in range(stack.shape[1]):
                stack[i, r] /= divisors[block, r]


def divergence(
    const double[:, ::1] first,
    const double[:, ::1] second,
    double[:, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store each block's column sums of (first − second)² / (first + second)."""
    cdef Py_ssize_t block, i, r
    cdef double gap
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="static", num_threads=n_threads):
        for i in range(bounds[block], bounds[block + 1]):
            for r in range(first.shape[1]):
                gap = first[i, r] - second[i, r]
                block_sums[block, r] += gap * gap / (first[i, r] + second[i, r] + 1e-300)
