"""The projection finds the optimum, and the gradient through it is the true one."""

from dataclasses import replace

import numpy as np
import pytest
import twins
from numpy.testing import assert_array_equal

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
    pi = twins.products(rows, case.stack)
    means = twins.means(rows, case.stack, loadings)
    slopes = twins.phi(rows, case.stack, loadings) + PRIOR / loadings - 1
    for b, slope, start, stop in zip(loadings, slopes, rows.indptr, rows.indptr[1:], strict=False):
        scaled_pi = pi[start:stop] * b * (np.sqrt(rows.counts) / means)[start:stop, None]
        step = np.linalg.solve(
            scaled_pi.T @ scaled_pi + PRIOR * np.eye(20), b * slope
        )  # Newton's, over b
        assert np.sqrt(b @ step**2) < 3e-3


def test_a_row_is_projected_alike_alone_and_in_a_batch(case, dtype):
    rows, stack, starts = case.arguments(dtype)
    batch = kernels.project(rows, stack, starts, PRIOR, 1e-3, 50, 1)
    for p in range(len(rows)):
        alone = replace(rows, indptr=rows.indptr[p : p + 2])
        assert_array_equal(
            kernels.project(alone, stack, starts[[p]], PRIOR, 1e-3, 50, 1), batch[[p]]
        )
