"""A head's features, which are a tall dense matrix, their scores and their Gram matrix.

BLAS would do, but its threads spin against ours, and their number can change the rounding.
"""

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.cmath cimport log

from tagited._kernels.row cimport real


def log_features(
    const real[:, :] loadings,
    Py_ssize_t rank,
    double prior,
    const double[:, :] covariates,
    double[:, ::1] out,
    int n_threads,
):
    """Store log(1 + loadings − prior) for `rank` columns, then the covariates, then a one."""
    cdef Py_ssize_t p, r
    for p in prange(out.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        for r in range(rank):
            out[p, r] = log(<real>1 + max(loadings[p, r] - <real>prior, <real>0))
        for r in range(covariates.shape[1]):
            out[p, rank + r] = covariates[p, r]
        out[p, out.shape[1] - 1] = 1


def scores(
    const double[:, ::1] matrix, const double[:, ::1] coef, double[:, ::1] out, int n_threads
):
    """Store matrix coefᵀ."""
    cdef Py_ssize_t p, k, i, n = matrix.shape[1]
    cdef double even, odd  # two sums, so that an addition need not wait for the last
    for p in prange(matrix.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        for k in range(coef.shape[0]):
            even, odd = matrix[p, n - 1] * coef[k, n - 1] if n % 2 else 0, 0
            for i in range(n // 2):
                even = even + matrix[p, 2 * i] * coef[k, 2 * i]
                odd = odd + matrix[p, 2 * i + 1] * coef[k, 2 * i + 1]
            out[p, k] = even + odd


def gram(
    const double[:, ::1] matrix,
    const double[::1] weights,
    const double[::1] slopes,
    double[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store in each block's sums the lower triangle of Σ weight × row rowᵀ, then Σ slope × row."""
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        gram_block(matrix, weights, slopes, block_sums[block], bounds[block], bounds[block + 1])


cdef void gram_block(
    const double[:, ::1] matrix,
    const double[::1] weights,
    const double[::1] slopes,
    double[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t group, p, i, j, k, n = matrix.shape[1]
    cdef const double* row[4]
    cdef double weight[4]
    cdef double slope[4]
    cdef double a, b, c, d
    cdef double* out
    memset(&sums[0, 0], 0, (n + 1) * n * sizeof(double))
    # Four rows at a time share each load and store of the sums.
    for group in range((stop - start + 3) // 4):
        for k in range(4):
            p = start + 4 * group + k
            row[k] = &matrix[min(p, stop - 1), 0]
            weight[k] = weights[p] if p < stop else 0
            slope[k] = slopes[p] if p < stop else 0
        for i in range(n + 1):
            if i < n:
                a, b = weight[0] * row[0][i], weight[1] * row[1][i]
                c, d = weight[2] * row[2][i], weight[3] * row[3][i]
            else:
                a, b, c, d = slope[0], slope[1], slope[2], slope[3]
            out = &sums[i, 0]
            for j in range(min((i + 4) // 4 * 4, n)):
                out[j] += a * row[0][j] + b * row[1][j] + c * row[2][j] + d * row[3][j]
