"""The gradient of a loss on the projected loadings, for the logarithm of the code factors.

A row's loadings b minimise a function with the Hessian H = Σ x π πᵀ / m² + a / b². By the implicit
function theorem, with H v = ∂loss/∂b, nonzero j adds (x_j / m_j) π_j * (v − b (π_j·v) / m_j) to the
gradient of each of its codes. Conjugate gradients find v without forming H.

The shapes are in `_passes.py`: the stack is (codes, width), and arrays by row are (rows, width).
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t
from libc.string cimport memset

from tagited._kernels.row cimport Entries, Row, entries_of, open_row, real, solve_hessian


def backpropagate(
    rows,
    const real[:, ::1] stack,
    double floor,
    const real[:, ::1] loadings,
    const real[:, ::1] slopes,
    double prior,
    double tol,
    real[:, :, ::1] block_sums,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Store in each block's sums the events by code and, below them, the gradient by code."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        backpropagate_block(
            entries, stack, loadings, slopes, <real>prior, tol, block_sums[block],
            bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void backpropagate_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] loadings,
    const real[:, ::1] slopes,
    real prior,
    double tol,
    real[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p, width = stack.shape[1]
    cdef real* v = &scratch[0, 0]
    open_row(row, entries, stack, scratch)
    memset(&sums[0, 0], 0, sums.shape[0] * width * sizeof(real))
    for p in range(start, stop):
        row.select(p)
        row.keep()
        solve_hessian(row, &loadings[p, 0], &slopes[p, 0], prior, tol, v)
        row.backpropagate(&loadings[p, 0], v, &sums[stack.shape[0], 0])
        row.apportion(&loadings[p, 0], v, &sums[0, 0])
