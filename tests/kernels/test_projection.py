"""The projection finds the optimum, and the gradient through it is the true one."""

from dataclasses import replace

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from tagited import _kernels as kernels

PRIOR = 0.1


def errors(loadings, exact):
    """Return each row's error in the norm of the stopping rule."""
    return np.sqrt(((loadings[:, : exact.shape[1]] - exact) ** 2 / exact).sum(axis=1))


def test_projection_reaches_the_optimum(case, dtype):
    exact = twins.project(case.rows, case.stack, PRIOR)
    tol, bound = {np.float32: (1e-3, 0.1), np.float64: (1e-9, 1e-6)}[dtype]
    loadings = kernels.project(*case.arguments(dtype), PRIOR, tol, 5_000, 1)
    assert errors(loadings, exact).max() < bound


def test_projection_stops_near_its_tolerance(draw_case):
    case = draw_case(0, rank=20, order=3, lengths=range(200))
    loadings = kernels.project(*case.arguments(np.float64), PRIOR, 1e-3, 500, 1)
    found = errors(loadings, twins.project(case.rows, case.stack, PRIOR))
    assert 1e-5 < np.median(found) < 2e-3
    assert found.max() < 3e-2


@pytest.mark.parametrize("scale", [1e3, 1e6, 1e9])
def test_projection_meets_its_tolerance_at_any_scale(draw_case, scale):
    case = draw_case(0, rank=20, order=3, lengths=range(40))
    rows, stack, starts = case.arguments(np.float64)
    rows = replace(rows, counts=rows.counts * scale)
    loadings = kernels.project(rows, stack, starts, PRIOR, 1e-3, 500, 1, 200)[:, :20]
    pi, means = twins.products(rows, case.stack), twins.means(rows, case.stack, loadings)
    slopes = twins.phi(rows, case.stack, loadings) + PRIOR / loadings - 1
    for b, slope, start, stop in zip(loadings, slopes, rows.indptr, rows.indptr[1:], strict=False):
        own = pi[start:stop] * b * (np.sqrt(rows.counts) / means)[start:stop, None]
        step = np.linalg.solve(own.T @ own + PRIOR * np.eye(20), b * slope)  # Newton's, over b
        assert np.sqrt(b @ step**2) < 3e-3


def test_a_row_is_projected_alike_alone_and_in_a_batch(case, dtype):
    rows, stack, starts = case.arguments(dtype)
    batch = kernels.project(rows, stack, starts, PRIOR, 1e-3, 50, 1)
    for p in range(len(rows)):
        alone = replace(rows, indptr=rows.indptr[p : p + 2])
        assert_array_equal(
            kernels.project(alone, stack, starts[[p]], PRIOR, 1e-3, 50, 1), batch[[p]]
        )


def test_gradient_equals_its_twin(case, dtype):
    loadings = twins.project(case.rows, case.stack, PRIOR)
    slopes = case.rng.normal(size=loadings.shape) / (1 + loadings)
    tol, bound = {np.float32: (1e-6, 2e-3), np.float64: (1e-12, 1e-7)}[dtype]
    stack, padded_slopes = (kernels.padded(matrix, dtype) for matrix in (case.stack, slopes))
    events, gradient = kernels.backpropagate(
        case.rows, stack, kernels.padded(loadings, dtype, fill=1), padded_slopes, PRIOR, tol, 1
    )
    expected = twins.backpropagate(case.rows, case.stack, loadings, slopes, PRIOR)
    assert_allclose(gradient[:, : case.rank], expected, atol=bound * max(np.abs(expected).max(), 1))
    assert not gradient[:, case.rank :].any()
    expected = twins.apportion(case.rows, case.stack, loadings, 0)[1]
    assert_allclose(events[:, : case.rank], expected, rtol=bound)


@pytest.mark.parametrize(("rank", "order"), [(2, 2), (5, 3), (9, 4), (30, 5)])
def test_gradient_equals_finite_differences(draw_case, rank, order):
    case = draw_case(rank, rank, order, lengths=[0, 1, 6, 40, 150])
    rows, stack, starts = case.arguments(np.float64)
    coef = kernels.padded(case.rng.normal(size=case.loadings.shape), np.float64)

    def project(stack):
        return kernels.project(rows, stack, starts, PRIOR, 1e-13, 5_000, 1)

    def loss(log_step):
        return (coef * np.log1p(project(stack * np.exp(log_step)))).sum()

    loadings = project(stack)
    _, gradient = kernels.backpropagate(
        rows, stack, loadings, coef / (1 + loadings), PRIOR, 1e-12, 1
    )
    for direction in case.rng.normal(size=(3, *stack.shape)):
        slope = (loss(1e-5 * direction) - loss(-1e-5 * direction)) / 2e-5
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5)
