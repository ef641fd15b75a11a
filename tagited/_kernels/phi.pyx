"""One pass over the nonzeros: Φ for every mode at once, or the likelihood.

The shapes are in `_passes.py`: the stack is (codes, width), and arrays by row are (rows, width).
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t
from libc.string cimport memset

from tagited._kernels.row cimport Entries, Row, entries_of, open_row, real


def apportion(
    rows,
    const real[:, ::1] stack,
    double floor,
    const real[:, ::1] loadings,
    const real[:, ::1] previous,
    double momentum,
    double prior,
    real[:, ::1] updated,
    real[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Split each event among the components, and add the shares up by row and by code."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        apportion_block(
            entries, stack, loadings, previous, <real>momentum, <real>prior, updated,
            block_sums[block], bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void apportion_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] loadings,
    const real[:, ::1] previous,
    real momentum,
    real prior,
    real[:, ::1] updated,
    real[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p, r, width = stack.shape[1]
    cdef real* b = &scratch[0, 0]
    open_row(row, entries, stack, scratch)
    memset(&sums[0, 0], 0, sums.shape[0] * width * sizeof(real))
    for p in range(start, stop):
        row.select(p)
        row.extrapolate(&loadings[p, 0], &previous[p, 0], momentum, b)
        row.apportion(b, &updated[p, 0], &sums[0, 0])
        for r in range(width):
            updated[p, r] += prior


def likelihood(
    rows,
    const real[:, ::1] stack,
    double floor,
    const real[:, ::1] loadings,
    double[::1] likelihoods,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Store each row's Σ x log m."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        likelihood_block(
            entries, stack, loadings, likelihoods,
            bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void likelihood_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] loadings,
    double[::1] likelihoods,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p
    open_row(row, entries, stack, scratch)
    for p in range(start, stop):
        row.select(p)
        likelihoods[p] = row.likelihood(&loadings[p, 0])


def add_in_order(const real[:, :, ::1] block_sums, double[:, ::1] total, int n_threads):
    """Add the blocks' sums to the total one by one, so that threads cannot change the rounding."""
    cdef Py_ssize_t i, block, r
    for i in prange(total.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        for block in range(block_sums.shape[0]):
            for r in range(total.shape[1]):
                total[i, r] += block_sums[block, i, r]
