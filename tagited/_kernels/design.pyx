"""What a linear model needs of a sparse matrix A, given as rows with one mode."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t
from libc.string cimport memset

from tagited._kernels.row cimport Entries, entries_of


def matvec(rows, const double[::1] vector, double[::1] out, int n_threads):
    """Store A vector."""
    cdef Entries matrix = entries_of(rows, 0)
    cdef Py_ssize_t p, j
    cdef double total
    for p in prange(out.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        total = 0
        for j in range(matrix.indptr[p], matrix.indptr[p + 1]):
            total = total + matrix.counts[j] * vector[matrix.codes[j]]
        out[p] = total


def rmatvec(
    rows,
    const double[::1] vector,
    bint is_squared,
    double[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    int n_threads,
):
    """Store each block's Aᵀ vector, with A's entries squared if asked."""
    cdef Entries matrix = entries_of(rows, 0)
    cdef Py_ssize_t block, p, j
    cdef double value
    cdef double* sums
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        sums = &block_sums[block, 0, 0]
        memset(sums, 0, block_sums.shape[1] * sizeof(double))
        for p in range(bounds[block], bounds[block + 1]):
            value = vector[p]
            for j in range(matrix.indptr[p], matrix.indptr[p + 1]):
                sums[matrix.codes[j]] += (
                    value * matrix.counts[j] * (matrix.counts[j] if is_squared else 1)
                )


def gram(
    rows,
    const double[::1] weights,
    double[:, ::1] out,
    Py_ssize_t start,
    Py_ssize_t stop,
    int n_threads,
):
    """Add some rows' terms to the lower triangle of Aᵀ diag(weights) A. Their codes are in order.

    Each thread has its own rows of the result, so no sum depends on the number of threads.
    """
    cdef Entries matrix = entries_of(rows, 0)
    cdef Py_ssize_t p, i, j
    cdef int thread
    cdef double value
    cdef double* sums
    for thread in prange(n_threads, nogil=True, schedule="static", num_threads=n_threads):
        for p in range(start, stop):
            for i in range(matrix.indptr[p], matrix.indptr[p + 1]):
                if n_threads == 1 or matrix.codes[i] % n_threads == thread:
                    value = weights[p] * matrix.counts[i]
                    sums = &out[matrix.codes[i], 0]
                    for j in range(matrix.indptr[p], i + 1):
                        sums[matrix.codes[j]] += value * matrix.counts[j]


def sampled_gram(
    pattern,
    left,
    right,
    const double[::1] weights,
    double[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    double[:, ::1] scratch,
):
    """Store each block's leftᵀ diag(weights) right, at the nonzeros of a pattern.

    `scratch` is (threads, the columns of `right`) of zeros, and is left so.
    """
    cdef Entries wanted = entries_of(pattern, 0)
    cdef Entries a = entries_of(left, 0), b = entries_of(right, 0)
    cdef Py_ssize_t block, p, j, entry
    cdef double* sums
    cdef double* row
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        row = &scratch[threadid(), 0]
        sums = &block_sums[block, 0, 0]
        memset(sums, 0, block_sums.shape[1] * sizeof(double))
        for p in range(bounds[block], bounds[block + 1]):
            for j in range(b.indptr[p], b.indptr[p + 1]):
                row[b.codes[j]] = weights[p] * b.counts[j]
            for j in range(a.indptr[p], a.indptr[p + 1]):
                for entry in range(wanted.indptr[a.codes[j]], wanted.indptr[a.codes[j] + 1]):
                    sums[entry] += a.counts[j] * row[wanted.codes[entry]]
            for j in range(b.indptr[p], b.indptr[p + 1]):
                row[b.codes[j]] = 0
