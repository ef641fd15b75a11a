"""Leave-one-out updates, after CVB0 (Asuncion et al. 2009), without storing any shares.

A nonzero is split among the components by what the patient's other nonzeros say. So a phenotype
gains nothing by explaining an event with that same event, which a new patient's would not repay.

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
    double prior,
    int rank,
    real[:, ::1] updated,
    double[::1] likelihoods,
    real[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Store each row's new loadings and likelihood, and each block's events by code."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        apportion_block(
            entries, stack, loadings, <real>prior, rank, updated, likelihoods, block_sums[block],
            bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void apportion_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] loadings,
    real prior,
    int rank,
    real[:, ::1] updated,
    double[::1] likelihoods,
    real[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p, r, width = stack.shape[1]
    open_row(row, entries, stack, scratch)
    memset(&sums[0, 0], 0, sums.shape[0] * width * sizeof(real))
    for p in range(start, stop):
        row.select(p)
        likelihoods[p] = row.leave_out(
            &loadings[p, 0], prior, rank, &updated[p, 0], &scratch[0, 0], &sums[0, 0]
        )
        for r in range(width):
            updated[p, r] += prior
