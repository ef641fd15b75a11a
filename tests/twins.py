"""Plain NumPy twins of the kernels: slow, in float64, and written straight from the algebra.

They take the kernels' `Rows`, but stacks and loadings that are not padded.
"""

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

LOGISTIC, HINGE, QUADRATIC = range(3)


def owners(rows):
    return np.repeat(np.arange(len(rows)), np.diff(rows.indptr))


def products(rows, stack):
    """π, with a row per nonzero."""
    return stack[rows.codes + rows.offsets].prod(axis=1)


def means(rows, stack, loadings, floor=1e-100):
    return np.maximum((products(rows, stack) * loadings[owners(rows)]).sum(axis=1), floor)


def by_row(rows, values):
    return np.array([values[start:stop].sum(axis=0) for start, stop in pairwise(rows.indptr)])


def by_code(rows, values):
    sums = np.zeros((rows.n_codes, values.shape[1]))
    for places in (rows.codes + rows.offsets).T:
        np.add.at(sums, places, values)
    return sums


def phi(rows, stack, loadings, floor=1e-100):
    ratios = rows.counts / means(rows, stack, loadings, floor)
    return by_row(rows, ratios[:, None] * products(rows, stack))


def apportion(rows, stack, loadings, prior, previous=None, momentum=0):
    if previous is not None:
        loadings = np.maximum(loadings + momentum * (loadings - previous), loadings / 2)
    ratios = rows.counts / means(rows, stack, loadings)
    events = ratios[:, None] * products(rows, stack) * loadings[owners(rows)]
    return by_row(rows, events) + prior, by_code(rows, events)


def likelihood(rows, stack, loadings):
    return by_row(rows, rows.counts * np.log(means(rows, stack, loadings)))


def compute_margin(rows, mode, values):
    """A dense (rows, codes) matrix of the values' sums."""
    sums = np.zeros((len(rows), rows.n_codes))
    np.add.at(sums, (owners(rows), rows.codes[:, mode]), values)
    return sums


def multiplicative(rows, stack, loadings, n_sweeps, n_updates, floor=1e-100):
    violations = []
    for sweep in range(n_sweeps):
        last_phi = phi(rows, stack, loadings, floor)
        violations.append(np.abs(np.minimum(loadings, 1 - last_phi)).max())
        if sweep < n_updates:
            loadings = loadings * last_phi
    return loadings, last_phi, np.array(violations)


def project(rows, stack, prior):
    """Minimise Σ b − Σ x log m − prior Σ log b for each row, to rounding, by Newton's method."""
    all_products = products(rows, stack)
    solutions = []
    for start, stop in pairwise(rows.indptr):
        x = rows.counts[start:stop]
        pi = all_products[start:stop]
        b = np.full(stack.shape[1], x.sum() / stack.shape[1] + prior)
        for _ in range(500):
            gradient = 1 - (x / (pi @ b)) @ pi - prior / b
            step = np.linalg.solve(hessian(x, pi, b, prior), gradient)
            change = np.abs(step / b).max()
            b = b - step / max(2 * (step / b).max(), 1)
            if change < 1e-9:
                break
        else:
            raise AssertionError("The twin of the projection did not converge.")
        solutions.append(b)
    return np.array(solutions)


def hessian(x, pi, b, prior):
    return (pi.T * (x / (pi @ b) ** 2)) @ pi + np.diag(prior / b**2)


def proximal_objective(b, shares, losses, coef, offsets, targets, weights):
    """The objective of the proximal update, for one row or many, less its least Poisson term."""
    scores = b @ coef.T + offsets
    choices = [
        np.logaddexp(0, scores) - targets * scores,
        np.maximum(1 - (2 * targets - 1) * scores, 0),
        (scores - targets) ** 2 / 2,
    ]
    poisson = b - shares - shares * np.log(b / shares)
    return poisson.sum(axis=-1) + (weights * np.choose(losses, choices)).sum(axis=-1)


def proximal(shares, losses, coef, offsets, targets, weights):
    """One row's proximal update by a generic optimiser, with a slack for each hinge."""
    rank = len(shares)
    hinged = losses == HINGE
    signs = (2 * targets - 1)[hinged]
    scale = 1 + weights.sum()

    def objective(z):
        smooth = proximal_objective(
            z[:rank], shares, losses, coef, offsets, targets, weights * ~hinged
        )
        return (smooth + weights[hinged] @ z[rank:]) / scale

    def margins(z):
        return z[rank:] - 1 + signs * (coef @ z[:rank] + offsets)[hinged]

    start = np.r_[shares, np.zeros(hinged.sum())]
    start[rank:] = np.maximum(-margins(start), 0)
    result = minimize(
        objective,
        start,
        method="SLSQP",
        bounds=[(1e-9 * share, None) for share in shares] + [(0, None)] * hinged.sum(),
        constraints=[{"type": "ineq", "fun": margins}] * bool(hinged.any()),
        options={"ftol": 1e-14, "maxiter": 40},
    )
    return result.x[:rank]


def assign(cells, lifts, priors, n_passes, step, least_share):
    """Return one patient's loadings and events by entry, from (codes, count) cells."""
    choices = []
    counts = []
    codes_of = []
    for codes, count in cells:
        rows = lifts[[code for code in codes if code >= 0]]
        rows = rows[rows.any(axis=1)]
        if len(rows) and rows.prod(axis=0).any():
            choices.append(rows.prod(axis=0))
            counts.append(count)
            codes_of.append([code for code in codes if code >= 0])
    choices = np.reshape(choices, (-1, len(priors)))
    counts = np.reshape(counts, (-1, 1))

    def split(odds):
        return counts * odds / odds.sum(axis=1, keepdims=True)

    is_settled = (choices > 0).sum(axis=1, keepdims=True) == 1
    events = split(choices) * is_settled
    for done in range(n_passes):
        fresh = split(choices * (events.sum(axis=0) - events + priors))
        events = (1 - step) * events + step * fresh if done else fresh
    events = split(np.maximum(events - least_share * events.max(axis=1, keepdims=True), 0))
    by_entry = np.zeros(lifts.shape)
    for codes, taken in zip(codes_of, events, strict=True):
        by_entry[codes] += taken * (lifts[codes] > 0)
    return events.sum(axis=0), by_entry


def merge_codes(
    excess, profiles, risks, precisions, least_gain, least_lift, misfit_weight, most_risk_gap
):
    """Try every pair of groups afresh at each step."""
    expected = profiles @ profiles.T
    np.fill_diagonal(expected, 0)
    observed = expected + excess
    groups = [[code] for code in range(len(excess))]

    def meetings(a, b):
        return [
            matrix[np.ix_(a, b)].sum() / (2 if a == b else 1) for matrix in (observed, expected)
        ]

    def evidence(a, b):
        o, e = meetings(a, b)
        return o * np.log(o / e) - o + e if o > e else 0

    def priority(a, b):
        lost = evidence(a, b) + evidence(a, a) + evidence(b, b) - evidence(a + b, a + b)
        gain = evidence(a, b) - misfit_weight * lost
        o, e = meetings(a, b)
        sums = [precisions[group].sum(axis=0) for group in (a, b)]
        means = [(risks * precisions)[g].sum(axis=0) / s for g, s in zip((a, b), sums, strict=True)]
        chi2 = ((means[0] - means[1]) ** 2 / (1 / sums[0] + 1 / sums[1])).sum()
        n = risks.shape[1]
        is_allowed = (
            gain > least_gain and o >= least_lift * e and chi2 - n <= most_risk_gap * (2 * n) ** 0.5
        )
        return is_allowed * gain / expected[a + b].sum()

    while len(groups) > 1:
        pairs = [(a, b) for i, a in enumerate(groups) for b in groups[:i]]
        a, b = max(pairs, key=lambda pair: priority(*pair))
        if priority(a, b) <= 0:
            break
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    return [next(min(group) for group in groups if code in group) for code in range(len(excess))]
