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


def leave_out(rows, stack, loadings, prior):
    pi, x, patients = products(rows, stack), rows.counts, owners(rows)
    shares = (x / means(rows, stack, loadings))[:, None] * pi * loadings[patients]
    events, totals, logs = by_row(rows, shares), by_row(rows, x), np.empty(len(x))
    for j, p in enumerate(patients):
        rest = np.maximum(events[p] - shares[j], 0)
        odds = pi[j] * (rest + prior)
        shares[j] = x[j] * odds / odds.sum()
        events[p] = rest + shares[j]
        logs[j] = x[j] * np.log(odds.sum() * totals[p] / (totals[p] - x[j] + len(rest) * prior))
    return events + prior, by_code(rows, shares), by_row(rows, logs)


def margin(rows, mode, values):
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
    all_products, solutions = products(rows, stack), []
    for start, stop in pairwise(rows.indptr):
        x, pi = rows.counts[start:stop], all_products[start:stop]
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


def backpropagate(rows, stack, loadings, slopes, prior):
    """∂loss/∂log(stack), by the implicit function theorem and a dense solve for each row."""
    terms = products(rows, stack)
    for (start, stop), b, slope in zip(pairwise(rows.indptr), loadings, slopes, strict=True):
        x, pi = rows.counts[start:stop], terms[start:stop]
        v, m = np.linalg.solve(hessian(x, pi, b, prior), slope), pi @ b
        terms[start:stop] = (x / m)[:, None] * pi * (v - np.outer(pi @ v / m, b))
    return by_code(rows, terms)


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
    rank, hinged = len(shares), losses == HINGE
    signs, scale = (2 * targets - 1)[hinged], 1 + weights.sum()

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
