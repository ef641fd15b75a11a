"""The joint method's row update for the logistic, hinge and quadratic losses.

With c = b * Φ + a, the new row minimises Σ (b − c log b) + Σ_k w_k loss_k(θ_k·b + offset_k). It is
b = c / cost, with cost = 1 + Σ_k s_k θ_k, where the duals s_k ∈ w_k ∂loss_k maximise

    Σ c log(cost) + Σ_k (s_k offset_k − w_k loss_k*(s_k / w_k)),    * being the convex conjugate.

One dual is the root of a monotone function. Several are found in turn, which alone would crawl when
strong labels pull on the same components, so Newton steps on all of them follow each sweep.
"""

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, exp, fabs, log, log1p, sqrt
from libc.stdint cimport int32_t

from tagited._kernels.row cimport real


# The order of `kernel_code` in the solvers' losses.
cdef enum:
    LOGISTIC, HINGE, QUADRATIC

cdef enum:
    MAX_ROOT_STEPS = 100
    MAX_SWEEPS = 100
    MAX_HALVINGS = 20

# Both are relative changes in the loadings.
cdef double ROOT_TOL = 1e-9, SWEEP_TOL = 1e-7
cdef double ROUNDING = 1e-14


cdef struct Label:
    int loss
    double target
    double weight
    double offset
    const double* theta


cdef struct Problem:
    Py_ssize_t rank, n_labels
    const int32_t* losses
    const double* coef
    const double* offsets
    const double* targets
    const double* weights
    double* c  # this and the next two have an entry per component
    double* cost
    double* change
    double* duals  # these two have one per label
    double* direction
    double* hessian


def update(
    const real[:, ::1] loadings,
    const real[:, ::1] shares,
    const int32_t[::1] losses,
    const double[:, ::1] coef,
    const double[:, ::1] offsets,
    const double[:, ::1] targets,
    const double[:, ::1] weights,
    real[:, ::1] updated,
    double[:, ::1] scratch,
):
    """Turn each row's positive `shares` c into its loadings. Targets of classes are 0 or 1.

    A thread's scratch holds 3 rank + labels (2 + labels) numbers.
    """
    cdef Py_ssize_t p, n = coef.shape[0], rank = coef.shape[1]
    cdef double* own
    for p in prange(
        shares.shape[0], nogil=True, schedule="static", num_threads=scratch.shape[0]
    ):
        own = &scratch[threadid(), 0]
        update_row(
            Problem(
                rank, n, &losses[0], &coef[0, 0], &offsets[p, 0], &targets[p, 0], &weights[p, 0],
                own, own + rank, own + 2 * rank,
                own + 3 * rank, own + 3 * rank + n, own + 3 * rank + 2 * n,
            ),
            &loadings[p, 0], &shares[p, 0], &updated[p, 0],
        )


cdef void update_row(Problem row, const real* old, const real* c, real* b) noexcept nogil:
    cdef Py_ssize_t r, k
    cdef double rise = 0, score, old_score
    cdef Label label
    for r in range(row.rank):
        row.c[r] = c[r]
    solve(row)

    # Rounding near a pole, or duals that have not settled, must not raise the objective.
    for r in range(row.rank):
        b[r] = c[r] / row.cost[r]
        rise += b[r] - old[r] - c[r] * log(<double>b[r] / old[r])
    for k in range(row.n_labels):
        label = label_of(row, k)
        score = old_score = label.offset
        for r in range(row.rank):
            score += label.theta[r] * b[r]
            old_score += label.theta[r] * old[r]
        rise += label.weight * (loss_at(label, score) - loss_at(label, old_score))
    if not rise <= 0:
        for r in range(row.rank):
            b[r] = old[r]


cdef void solve(const Problem& row) noexcept nogil:
    cdef Py_ssize_t r, k, _sweep, _again, n_known = 0
    cdef double step, moved
    cdef Label label
    for r in range(row.rank):
        row.cost[r] = 1
    for k in range(row.n_labels):
        row.duals[k] = 0
        n_known += row.weights[k] > 0
    for _sweep in range(MAX_SWEEPS):
        moved = 0
        for k in range(row.n_labels):
            label = label_of(row, k)
            if label.weight > 0:
                step = root_step(row, label, row.duals[k])
                row.duals[k] += step
                for r in range(row.rank):
                    row.cost[r] += step * label.theta[r]
                    moved = max(moved, fabs(step * label.theta[r] / row.cost[r]))
        if n_known < 2 or moved < ROOT_TOL:
            return
        # A step that ends on a dual's bound is taken again, with that dual held there.
        for _again in range(row.n_labels):
            find_direction(row)
            if not advance(row, &moved):
                break
        if moved < SWEEP_TOL:
            return


cdef double root_step(const Problem& row, Label label, double dual) noexcept nogil:
    """Return the change in one dual that puts it in w ∂loss: Newton's method inside a bracket."""
    cdef double low = -INFINITY, high = INFINITY, step = 0
    cdef double score, fall, share, reach, gap, slope, probability, proposal
    cdef Py_ssize_t r, _step
    for r in range(row.rank):
        if label.theta[r] > 0:
            low = max(low, (ROUNDING - 1) * row.cost[r] / label.theta[r])
        elif label.theta[r] < 0:
            high = min(high, (ROUNDING - 1) * row.cost[r] / label.theta[r])

    for _step in range(MAX_ROOT_STEPS):
        # `fall` is minus the score's derivative, and `reach` the loadings' largest relative one.
        score, fall, reach = label.offset, 0, 0
        for r in range(row.rank):
            share = label.theta[r] / (row.cost[r] + step * label.theta[r])
            score += row.c[r] * share
            fall += row.c[r] * share * share
            reach = max(reach, fabs(share))
        if not fall > 0:
            break
        if label.loss == LOGISTIC:
            probability = 1 / (1 + exp(-score))
            gap = dual + step - label.weight * (probability - label.target)
            slope = 1 + label.weight * probability * (1 - probability) * fall
        elif label.loss == HINGE:
            gap, slope = 2 * label.target - 1 - score, fall
        else:
            gap = dual + step - label.weight * (score - label.target)
            slope = 1 + label.weight * fall
        proposal = min(max(step - gap / slope, least_dual(label) - dual), most_dual(label) - dual)
        if fabs(proposal - step) * reach <= ROOT_TOL:
            return proposal
        if gap > 0:
            high = step
        else:
            low = step
        if not low < proposal < high:
            proposal = (low + high) / 2
        if proposal == step:
            break
        step = proposal
    return step


cdef void find_direction(const Problem& row) noexcept nogil:
    """Solve Newton's equations by Cholesky's method. A dual on its bound does not move."""
    cdef Py_ssize_t r, k, j, i, n = row.n_labels
    cdef double* factor = row.hessian
    cdef double* x = row.direction
    cdef double entry, diagonal, up, down
    cdef Label label
    for k in range(n):
        label = label_of(row, k)
        up, down = most_dual(label) - row.duals[k], row.duals[k] - least_dual(label)
        x[k], diagonal = label.offset, 0
        for r in range(row.rank):
            x[k] += label.theta[r] * row.c[r] / row.cost[r]
            row.change[r] = label.theta[r] * row.c[r] / (row.cost[r] * row.cost[r])
            diagonal += row.change[r] * label.theta[r]
        if not (label.weight > 0 and diagonal > 0 and min(up, down) > ROUNDING * label.weight):
            x[k], diagonal = 0, INFINITY
        elif label.loss == LOGISTIC:
            x[k], diagonal = x[k] - log(down / up), diagonal + 1 / up + 1 / down
        elif label.loss == HINGE:
            x[k] -= 2 * label.target - 1
        else:
            x[k] -= label.target + row.duals[k] / label.weight
            diagonal += 1 / label.weight
        entry = diagonal
        for j in range(k):
            factor[k * n + j] = dot(row.change, row.coef + j * row.rank, row.rank)
            factor[k * n + j] -= dot(factor + k * n, factor + j * n, j)
            factor[k * n + j] /= factor[j * n + j]
            entry -= factor[k * n + j] * factor[k * n + j]
        # Hinges on dependent scores make the matrix singular.
        factor[k * n + k] = sqrt(max(entry, ROUNDING * diagonal))
        x[k] = (x[k] - dot(factor + k * n, x, k)) / factor[k * n + k]
    for k in reversed(range(n)):
        x[k] /= factor[k * n + k]
        for i in range(k):
            x[i] -= factor[k * n + i] * x[k]


cdef bint advance(const Problem& row, double* moved) noexcept nogil:
    """Go along the direction as far as raises the dual. Return whether a bound ended the step."""
    cdef Py_ssize_t r, k, _halving
    cdef double room = INFINITY, length = 1, gain, step, bound
    cdef Label label
    for r in range(row.rank):
        row.change[r] = 0
    for k in range(row.n_labels):
        label, step = label_of(row, k), row.direction[k]
        if step:
            bound = most_dual(label) if step > 0 else least_dual(label)
            room = min(room, (bound - row.duals[k]) / step)
            for r in range(row.rank):
                row.change[r] += step * label.theta[r] / row.cost[r]
    for r in range(row.rank):
        if length * row.change[r] < -0.9:
            length = -0.9 / row.change[r]
    length = min(length, room)

    for _halving in range(MAX_HALVINGS):
        gain = 0
        for r in range(row.rank):
            gain += row.c[r] * log1p(length * row.change[r])
        for k in range(row.n_labels):
            label, step = label_of(row, k), length * row.direction[k]
            if step:
                gain += step * label.offset - conjugate_change(label, row.duals[k], step)
        if gain >= 0:
            for k in range(row.n_labels):
                row.duals[k] += length * row.direction[k]
            for r in range(row.rank):
                row.cost[r] *= 1 + length * row.change[r]
                moved[0] = max(moved[0], fabs(length * row.change[r]))
            return length == room
        length /= 2
    return False


cdef inline Label label_of(const Problem& row, Py_ssize_t k) noexcept nogil:
    return Label(
        row.losses[k], row.targets[k], row.weights[k], row.offsets[k], row.coef + k * row.rank
    )


cdef inline double least_dual(Label label) noexcept nogil:
    return -INFINITY if label.loss == QUADRATIC else -label.weight * label.target


cdef inline double most_dual(Label label) noexcept nogil:
    return INFINITY if label.loss == QUADRATIC else label.weight * (1 - label.target)


cdef inline double loss_at(Label label, double score) noexcept nogil:
    if label.loss == LOGISTIC:
        return max(score, 0) + log1p(exp(-fabs(score))) - label.target * score
    if label.loss == HINGE:
        return max(1 - (2 * label.target - 1) * score, 0)
    return (score - label.target) * (score - label.target) / 2


cdef inline double conjugate_change(Label label, double dual, double step) noexcept nogil:
    """Return the change in w loss*(dual / w), without subtracting two large numbers."""
    if label.loss == LOGISTIC:
        return (
            entropy_change(dual - least_dual(label), step, label.weight)
            + entropy_change(most_dual(label) - dual, -step, label.weight)
        )
    if label.loss == HINGE:
        return step * (2 * label.target - 1)
    return step * (label.target + (dual + step / 2) / label.weight)


cdef inline double entropy_change(double x, double step, double weight) noexcept nogil:
    """Return the change in x log(x / weight)."""
    return step * log(x / weight) + ((x + step) * log1p(step / x) if x + step > 0 else 0)


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += x[i] * y[i]
    return total
