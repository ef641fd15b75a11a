"""Each row's loadings for fixed code factors: the minimum of Σ b − Σ x log m − a Σ log b.

The update b ← b * Φ + a converges linearly. Every two updates are extrapolated as in SQUAREM
(Varadhan and Roland 2008), in the norm Σ v² / b in which the update is a gradient step.

Where phenotypes overlap, only the prior decides between them. With large counts the update then
hardly moves, and looks settled long before it is. Newton's method checks such rows, and ends them.

The shapes are in `_passes.py`: the stack is (codes, width), and arrays by row are (rows, width).
"""

from cython.parallel cimport prange, threadid
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from tagited._kernels.row cimport Entries, Row, entries_of, open_row, real, solve_hessian

# In units of the prior: up to so many events, the updates' own estimate of their error is sound.
cdef double MANY_EVENTS = 1e4


def project(
    rows,
    const real[:, ::1] stack,
    double floor,
    const real[:, ::1] starts,
    double prior,
    double tol,
    int max_cycles,
    int max_newton_steps,
    real[:, ::1] loadings,
    const int64_t[::1] bounds,
    real[:, :, ::1] scratch,
):
    """Solve each row alone from its positive start, with its own stopping rule."""
    cdef Entries entries = entries_of(rows, floor)
    cdef Py_ssize_t block
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=scratch.shape[0]
    ):
        project_block(
            entries, stack, starts, <real>prior, tol, max_cycles, max_newton_steps, loadings,
            bounds[block], bounds[block + 1], scratch[threadid()],
        )


cdef void project_block(
    Entries entries,
    const real[:, ::1] stack,
    const real[:, ::1] starts,
    real prior,
    double tol,
    int max_cycles,
    int max_newton_steps,
    real[:, ::1] loadings,
    Py_ssize_t start,
    Py_ssize_t stop,
    real[:, ::1] scratch,
) noexcept nogil:
    cdef Row[real] row
    cdef Py_ssize_t p
    open_row(row, entries, stack, scratch)
    for p in range(start, stop):
        row.select(p)
        row.keep()
        update(row, &starts[p, 0], prior, &scratch[0, 0], &loadings[p, 0])
        solve(row, prior, tol, max_cycles, &loadings[p, 0], &scratch[0, 0])
        polish(row, prior, tol, max_newton_steps, &loadings[p, 0], &scratch[0, 0])


cdef inline void update(
    Row[real]& row, const real* b, real prior, real* phi, real* out
) noexcept nogil:
    row.phi(b, phi)
    row.multiply(b, phi, prior, out)


cdef inline void solve(
    Row[real]& row, real prior, double tol, int max_cycles, real* b, real* phi
) noexcept nogil:
    cdef Py_ssize_t r, width = row.width
    cdef real* once = phi + width
    cdef real* twice = phi + 2 * width
    cdef real* step = phi + 3 * width
    cdef real* bend = phi + 4 * width
    cdef real moved, bent, stride, leap, least
    cdef real max_stride = 4, last_moved = 0
    cdef int cycle
    for cycle in range(max_cycles):
        update(row, b, prior, phi, once)
        update(row, once, prior, phi, twice)
        row.add_scaled(once, -1, b, step)
        row.add_scaled(twice, -1, once, bend)
        row.add_scaled(bend, -1, step, bend)
        moved = row.scaled_square(step, once)
        bent = row.scaled_square(bend, once)
        # For a rate of convergence ρ, the stride is 1 / (1 − ρ): the steps that are left to go.
        stride = max(sqrt(moved / bent), 1) if bent > 0 else 1
        if moved * stride * stride <= tol * tol or cycle == max_cycles - 1:
            for r in range(width):
                b[r] = twice[r]
            return
        if cycle and moved > last_moved:
            max_stride = max(max_stride / 2, 1)
        elif stride > max_stride:
            max_stride *= 2
        stride, last_moved = min(stride, max_stride), moved
        for r in range(width):
            leap = b[r] + stride * (2 * step[r] + stride * bend[r])
            least = max(prior, twice[r] / 8)
            b[r] = leap if leap > least else least
        update(row, b, prior, phi, b)


cdef inline void polish(
    Row[real]& row, real prior, double tol, int max_steps, real* b, real* slope
) noexcept nogil:
    cdef Py_ssize_t r, _step, width = row.width
    cdef real* step = slope + width
    cdef real steepest, events = 0
    for r in range(width):
        events += b[r] - prior
    for _step in range(max_steps if events > MANY_EVENTS * prior else 0):
        row.phi(b, slope)
        for r in range(width):
            slope[r] += prior / b[r] - 1
        solve_hessian(row, b, slope, prior, 1e-10, step)
        if not row.scaled_square(step, b) > tol * tol:
            return
        steepest = 0
        for r in range(width):
            steepest = max(steepest, -step[r] / b[r])
        row.add_scaled(b, 0.9 / max(steepest, 0.9), step, b)  # no loading falls below a tenth
        update(row, b, prior, slope, b)
