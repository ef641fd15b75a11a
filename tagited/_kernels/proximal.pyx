"""The joint method's row update for the logistic, hinge and quadratic losses.

With c = b * Φ + a, the new row minimises Σ (b − c log b) + Σ_k w_k loss_k(θ_k·b + offset_k). It is
b = c / (1 + Σ_k s_k θ_k), where s_k ∈ w_k ∂loss_k at that b. Each s_k is the root of a monotone
function; several are found in turn, which is coordinate ascent on the dual.
"""

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, exp, fabs, log, log1p
from libc.stdint cimport int32_t

from tagited._kernels.row cimport real


# The order of `kernel_code` in the solvers' losses.
cdef enum:
    LOGISTIC, HINGE, QUADRATIC

cdef enum:
    MAX_ROOT_STEPS = 100
    MAX_SWEEPS = 20

cdef double TOLERANCE = 1e-11


cdef struct Label:
    int loss
    double target
    double weight
    double offset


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
    """Turn each row's positive `shares` c into its loadings. Targets of classes are 0 or 1."""
    cdef Py_ssize_t p
    for p in prange(
        shares.shape[0], nogil=True, schedule="static", num_threads=scratch.shape[0]
    ):
        update_row(
            &loadings[p, 0], &shares[p, 0], losses, coef, &offsets[p, 0], &targets[p, 0],
            &weights[p, 0], &updated[p, 0], &scratch[threadid(), 0],
        )


cdef void update_row(
    const real* old,
    const real* c,
    const int32_t[::1] losses,
    const double[:, ::1] coef,
    const double* offsets,
    const double* targets,
    const double* weights,
    real* b,
    double* cost,
) noexcept nogil:
    cdef Py_ssize_t r, k, _sweep, n_labels = coef.shape[0], rank = coef.shape[1]
    cdef double* duals = cost + rank
    cdef double step, moved, rise = 0, score, old_score
    cdef Label label
    for r in range(rank):
        cost[r] = 1
    for k in range(n_labels):
        duals[k] = 0
    for _sweep in range(MAX_SWEEPS if n_labels > 1 else 1):
        moved = 0
        for k in range(n_labels):
            if weights[k] > 0:
                label = Label(losses[k], targets[k], weights[k], offsets[k])
                step = dual_step(label, rank, c, cost, &coef[k, 0], duals[k])
                duals[k] += step
                for r in range(rank):
                    cost[r] += step * coef[k, r]
                    moved = max(moved, fabs(step * coef[k, r] / cost[r]))
        if moved < 1e-6:
            break

    # Rounding near a pole, or duals that have not settled, must not raise the objective.
    for r in range(rank):
        b[r] = c[r] / cost[r]
        rise += b[r] - old[r] - c[r] * log(<double>b[r] / old[r])
    for k in range(n_labels):
        label = Label(losses[k], targets[k], weights[k], offsets[k])
        score = old_score = label.offset
        for r in range(rank):
            score += coef[k, r] * b[r]
            old_score += coef[k, r] * old[r]
        rise += label.weight * (loss_at(label, score) - loss_at(label, old_score))
    if not rise <= 0:
        for r in range(rank):
            b[r] = old[r]


cdef double dual_step(
    Label label,
    Py_ssize_t rank,
    const real* c,
    const double* cost,
    const double* theta,
    double dual,
) noexcept nogil:
    """Return the change in one dual that puts it in w ∂loss: Newton's method inside a bracket."""
    cdef double low = -INFINITY, high = INFINITY, step = 0
    cdef double score, fall, share, gap, slope, probability, proposal, reach = 0
    cdef Py_ssize_t r, _step
    for r in range(rank):
        reach = max(reach, fabs(theta[r] / cost[r]))
        if theta[r] > 0:
            low = max(low, -cost[r] / theta[r])
        elif theta[r] < 0:
            high = min(high, -cost[r] / theta[r])
    if label.loss != QUADRATIC:
        low = max(low, -label.weight * label.target - dual)
        high = min(high, label.weight * (1 - label.target) - dual)
    if reach == 0:
        return 0

    for _step in range(MAX_ROOT_STEPS):
        score, fall = label.offset, 0  # the score, and minus its derivative for the dual
        for r in range(rank):
            share = theta[r] / (cost[r] + step * theta[r])
            score += c[r] * share
            fall += c[r] * share * share
        if label.loss == LOGISTIC:
            probability = 1 / (1 + exp(-score))
            gap = dual + step - label.weight * (probability - label.target)
            slope = 1 + label.weight * probability * (1 - probability) * fall
        elif label.loss == HINGE:
            gap, slope = 2 * label.target - 1 - score, fall
        else:
            gap = dual + step - label.weight * (score - label.target)
            slope = 1 + label.weight * fall
        if gap > 0:
            high = step
        else:
            low = step
        proposal = step - gap / slope
        if fabs(proposal - step) * reach <= TOLERANCE or (high - low) * reach <= TOLERANCE:
            break
        step = proposal if low < proposal < high else (low + high) / 2
    return step


cdef inline double loss_at(Label label, double score) noexcept nogil:
    if label.loss == LOGISTIC:
        return max(score, 0) + log1p(exp(-fabs(score))) - label.target * score
    if label.loss == HINGE:
        return max(1 - (2 * label.target - 1) * score, 0)
    return (score - label.target) * (score - label.target) / 2
