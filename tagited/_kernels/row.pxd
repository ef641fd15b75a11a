from libc.stdint cimport int32_t, int64_t

ctypedef fused real:
    float
    double


cdef extern from "row.hpp" nogil:
    cdef struct Entries:
        const int64_t* indptr
        const int32_t* codes
        const double* counts
        const int64_t* offsets
        int n_modes
        double floor

    cdef cppclass Row[T]:
        void open(Entries, const T* stack, Py_ssize_t width, T* cache, Py_ssize_t capacity)
        void select(Py_ssize_t row)
        void keep()
        void phi(const T* b, T* out)
        void apportion(const T* b, T* out, T* sums)
        double likelihood(const T* b)
        void weighted_sum(T* out)
        void spread(const T* v, T* sums)
        void curvature(const T* b, const T* v, T* out)

        Py_ssize_t width
        void multiply(const T* x, const T* y, T shift, T* out)
        void add_scaled(const T* x, T scale, const T* y, T* out)
        void extrapolate(const T* x, const T* previous, T momentum, T* out)
        T dot(const T* x, const T* y)
        T scaled_square(const T* x, const T* scale)
        T kkt_violation(const T* b, const T* phi)


# A thread's scratch starts with this many free vectors. The rest is the row's cache.
cdef enum:
    N_VECTORS = 8


cdef inline Entries entries_of(rows, double floor):
    """Point into a `Rows` object, which the caller keeps alive."""
    cdef const int64_t[::1] indptr = rows.indptr, offsets = rows.offsets
    cdef const int32_t[:, ::1] codes = rows.codes
    cdef const double[::1] counts = rows.counts
    cdef Entries entries = Entries(&indptr[0], NULL, NULL, &offsets[0], codes.shape[1], floor)
    if counts.shape[0]:
        entries.codes, entries.counts = &codes[0, 0], &counts[0]
    return entries


cdef inline void open_row(
    Row[real]& row, Entries entries, const real[:, ::1] stack, real[:, ::1] scratch
) noexcept nogil:
    row.open(
        entries, &stack[0, 0], stack.shape[1], &scratch[N_VECTORS, 0], scratch.shape[0] - N_VECTORS
    )


cdef inline void solve_hessian(
    Row[real]& row,
    const real* b,
    const real* slope,
    real prior,
    double tol,
    real* v,
) noexcept nogil:
    """Solve H v = slope by conjugate gradients, with four more vectors of scratch after v.

    H = Σ x π πᵀ / m² + prior / b². As H b = 1, the preconditioner b puts its eigenvalues in (0, 1].
    """
    cdef Py_ssize_t r, _step, width = row.width
    cdef real* residual = v + width
    cdef real* scaled = v + 2 * width
    cdef real* direction = v + 3 * width
    cdef real* image = v + 4 * width
    cdef real size, last_size, enough, curvature
    for r in range(width):
        v[r], residual[r], direction[r] = 0, slope[r], slope[r] * b[r]
    size = row.dot(residual, direction)
    enough = tol * tol * size
    for _step in range(2 * width):
        if size <= enough:
            return
        row.curvature(b, direction, image)
        for r in range(width):
            image[r] += prior / b[r] * (direction[r] / b[r])
        curvature = row.dot(direction, image)
        if not curvature > 0:
            return
        row.add_scaled(v, size / curvature, direction, v)
        row.add_scaled(residual, -size / curvature, image, residual)
        row.multiply(residual, b, 0, scaled)
        last_size, size = size, row.dot(residual, scaled)
        row.add_scaled(scaled, size / last_size, direction, direction)
