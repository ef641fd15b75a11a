"""The passes over the nonzeros equal their twins."""

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from tagited import _kernels as kernels

RTOL = {np.float32: 1e-4, np.float64: 1e-11}


@pytest.mark.parametrize("momentum", [0, 0.75])
def test_attribute(case, dtype, momentum):
    previous = np.float32(case.loadings * case.rng.uniform(0.2, 3, case.loadings.shape))
    updated, events = kernels.apportion(
        *case.arguments(dtype), 0.125, 1, kernels.pad_rank(previous, dtype, fill=1), momentum
    )
    expected = twins.apportion(case.rows, case.stack, case.loadings, 0.125, previous, momentum)
    assert_allclose(updated[:, : case.rank], expected[0], RTOL[dtype])
    assert_allclose(events[:, : case.rank], expected[1], RTOL[dtype])
    assert (updated[:, case.rank :] == 0.125).all()
    assert not events[:, case.rank :].any()


def test_likelihood(case, dtype):
    arguments = (case.rows, case.stack, case.loadings)
    rtol = RTOL[dtype]
    likelihoods = kernels.likelihood(*case.arguments(dtype), 1)
    assert_allclose(likelihoods, twins.likelihood(*arguments), rtol, atol=10 * rtol)


def test_margins_and_their_products(case, dtype):
    rows, stack, loadings = case.arguments(dtype)
    rtol = RTOL[dtype]
    sizes = np.diff([*rows.offsets, rows.n_codes])
    shared = np.ones(len(rows.counts))
    for mode, size in enumerate(sizes):
        totals, cells = (
            twins.compute_margin(rows, mode, each)[:, :size] for each in (rows.counts, 1)
        )
        margin = kernels.totals_by_code(rows, mode, size, 1)
        assert margin.matrix.has_canonical_format
        assert_array_equal(margin.matrix.toarray(), totals)
        assert_array_equal(kernels.distinct_codes(rows, mode, size, 1), (cells > 0).sum(axis=1))
        assert_allclose(kernels.matmul(margin, stack, 1), totals @ stack[:size], rtol)
        assert_allclose(kernels.rmatmul(margin, loadings, 1), totals.T @ loadings, rtol)
        shared *= cells[twins.owners(rows), rows.codes[:, mode]]
    assert_array_equal(kernels.multiplicities(rows, sizes, 1), shared)


@pytest.mark.parametrize(("n_sweeps", "n_updates"), [(1, 1), (4, 3)])
def test_multiplicative(case, dtype, n_sweeps, n_updates):
    steps = (n_sweeps, n_updates)
    rtol = RTOL[dtype]
    loadings, phi, violations = kernels.multiplicative(*case.arguments(dtype), *steps, 1)
    expected = twins.multiplicative(case.rows, case.stack, case.loadings, *steps)
    assert_allclose(loadings[:, : case.rank], expected[0], rtol, atol=1e-25)
    assert_allclose(phi[:, : case.rank], expected[1], rtol)
    # The padding starts at 1, where it counts as a violation; the first update clears it.
    assert_allclose(violations[1:], expected[2][1:], rtol, atol=rtol)


def test_multiplicative_divides_by_no_less_than_its_floor(draw_case, dtype):
    case = draw_case(0, rank=5, order=3, lengths=[40, 40])
    floor = np.median(twins.means(case.rows, case.stack, case.loadings))
    stack, loadings = (kernels.pad_rank(matrix, dtype) for matrix in (case.stack, case.loadings))
    _, phi, violations = kernels.multiplicative(case.rows, stack, loadings, 1, 0, 1, floor)
    expected = twins.multiplicative(case.rows, case.stack, case.loadings, 1, 0, floor)
    assert_allclose(phi[:, :5], expected[1], RTOL[dtype])
    assert_allclose(violations, expected[2], RTOL[dtype])


@pytest.mark.parametrize("count", [1e-30, 1, 1e15])
@pytest.mark.parametrize("rate", [0, 1e-40, 1e-12])
def test_extreme_counts_and_rates_give_finite_results(draw_case, dtype, count, rate):
    case = draw_case(0, rank=5, order=3, lengths=[60, 0, 200])
    case.rows.counts.flags.writeable = True
    case.rows.counts[::2] = count
    case.stack[:2] = rate
    arguments = case.arguments(dtype)
    loadings = kernels.project(*arguments, 0.1, 1e-3, 100, 1)
    results = [
        *kernels.apportion(*arguments, 0.1, 1),
        kernels.likelihood(*arguments, 1),
        *kernels.multiplicative(*arguments, 3, 3, 1),
        loadings,
    ]
    assert [bool(np.isfinite(result).all()) for result in results] == [True] * len(results)


def test_a_tensor_without_rows(draw_case, dtype):
    arguments = draw_case(0, rank=3, order=3, lengths=[]).arguments(dtype)
    loadings, events = kernels.apportion(*arguments, 0.1, 2)
    assert len(loadings) == len(kernels.project(*arguments, 0.1, 1e-3, 9, 2)) == 0
    assert len(kernels.likelihood(*arguments, 2)) == 0
    assert not events.any()
    assert_array_equal(kernels.multiplicative(*arguments, 2, 2, 2)[2], [0, 0])
