"""The Gram matrix of a tall dense matrix.

BLAS would do, but its threads spin against ours, and their number can change the rounding.
"""

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memset


def gram(
    const double[:, ::1] matrix,
    const double[::1] weights,
    double[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store in each block's sums the lower triangle of Σ weight × row rowᵀ."""
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        gram_block(matrix, weights, block_sums[block], bounds[block], bounds[block + 1])


cdef void gram_block(
    const double[:, ::1] matrix,
    const double[::1] weights,
    double[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t group, p, i, j, k, n = matrix.shape[1]
    cdef const double* row[4]
    cdef double weight[4]
    cdef double a, b, c, d
    cdef double* out
    memset(&sums[0, 0], 0, n * n * sizeof(double))
    # Four rows at a time share each load and store of the sums.
    for group in range((stop - start + 3) // 4):
        for k in range(4):
            p = start + 4 * group + k
            row[k] = &matrix[min(p, stop - 1), 0]
            weight[k] = weights[p] if p < stop else 0
        for i in range(n):
            a, b = weight[0] * row[0][i], weight[1] * row[1][i]
            c, d = weight[2] * row[2][i], weight[3] * row[3][i]
            out = &sums[i, 0]
            for j in range(min((i + 4) // 4 * 4, n)):
                out[j] += a * row[0][j] + b * row[1][j] + c * row[2][j] + d * row[3][j]
