"""CP-APR's inner iterations, b ← b * Φ, run to the end on one row before the next.

The shapes are in `_passes.py`: the stack is (codes, width), and arrays by row are (rows, width).
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from tagited._kernels.row cimport Entries, Row, entries_of, open_row, real


def update(
    rows,
    const real[:, ::1] stack,
    double floor,
    const real[:, ::1] loadings,
    Py_ssize_t n_updates,
    real[:, ::1] updated,
    real[:, ::1] last_phi,
    real[:, ::1] violations,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Compute Φ once per column of `violations`, and apply the first `n_updates` of them."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        update_block(
            entries, stack, loadings, n_updates, updated, last_phi, violations,
            bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void update_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] loadings,
    Py_ssize_t n_updates,
    real[:, ::1] updated,
    real[:, ::1] last_phi,
    real[:, ::1] violations,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p, sweep, width = stack.shape[1]
    cdef real* b
    cdef real* phi
    open_row(row, entries, stack, scratch)
    for p in range(start, stop):
        row.select(p)
        if violations.shape[1] > 1:
            row.keep()
        b, phi = &updated[p, 0], &last_phi[p, 0]
        memcpy(b, &loadings[p, 0], width * sizeof(real))
        for sweep in range(violations.shape[1]):
            row.phi(b, phi)
            violations[p, sweep] = row.kkt_violation(b, phi)
            if sweep < n_updates:
                row.multiply(b, phi, 0, b)
