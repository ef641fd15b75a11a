import numpy as np
import pytest
import pyttb
from cohorts import SHARED_DATA, dense_model, needs_shared_data, poisson_loss, sampled
from scipy.io import loadmat

from tagited import CountTensor, PoissonCP


def dense_cp_apr(counts, factors, max_iter, tol):
    """Chi and Kolda's Algorithm 3 on a dense three-way array."""
    weights = np.prod([factor.sum(0) for factor in factors], axis=0)
    factors = [factor / factor.sum(0) for factor in factors]
    phis = [0, 0, 0]
    for iteration in range(1, max_iter + 1):
        moved = False
        for n in range(3):
            b = (factors[n] + 0.01 * ((factors[n] < 1e-10) & (phis[n] > 1))) * weights
            first, second = factors[:n] + factors[n + 1 :]
            pi = (first[:, None] * second).reshape(-1, len(weights))
            unfolded = np.moveaxis(counts, n, 0).reshape(len(b), -1)
            for _ in range(10):
                phis[n] = unfolded / np.maximum(b @ pi.T, 1e-10) @ pi
                if np.abs(np.minimum(b, 1 - phis[n])).max() < tol:
                    break
                b = b * phis[n]
                moved = True
            weights = b.sum(0)
            factors[n] = b / b.sum(0)
        if not moved:
            return dense_model(factors, weights), iteration
    return dense_model(factors, weights), max_iter


def random_start(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random((size, rank)) for size in shape]


@needs_shared_data
@pytest.mark.parametrize("kind", ["count", "binary"])
def test_matlab_results(kind):
    def read(name):
        return loadmat(SHARED_DATA / "cp_apr_matlab" / f"{name}.mat")

    X = CountTensor(
        read("subs")["values"] - 1, read(f"vals_{kind}")["values"].ravel(), (10, 30, 40)
    )
    model = PoissonCP(2, solver="mu", init=[read("minit")[f"init_f{n}"] for n in range(3)]).fit(X)
    expected = read(f"m_expected_{kind}")
    np.testing.assert_allclose(model.weights_, expected["lambd"].ravel(), rtol=0, atol=1e-8)
    for n, factor in enumerate(model.factors_):
        np.testing.assert_allclose(factor, expected[f"m_{n}"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 20), (20, 9, 11), (12, 5, 6, 7)])
def test_pyttb_first_outer_iteration(shape):
    X, _ = sampled(shape)
    start = random_start(shape, 4)
    ours = PoissonCP(4, solver="mu", init=start, max_iter=1).fit(X)
    tensor = pyttb.sptensor(X.coords.astype(int), X.counts[:, None].copy(), shape)
    theirs, _, _ = pyttb.cp_apr(tensor, 4, init=pyttb.ktensor(start), maxiters=1, printitn=0)
    theirs.normalize(sort=True, normtype=1)
    np.testing.assert_allclose(ours.weights_, theirs.weights, rtol=1e-10)
    for factor, expected in zip(ours.factors_, theirs.factor_matrices, strict=True):
        np.testing.assert_allclose(factor, expected, atol=1e-10)


@pytest.mark.parametrize("tol", [1e-4, 1e-2])
def test_the_whole_run_follows_the_definition(tol):
    X, _ = sampled((15, 6, 7), rank=2)
    start = random_start(X.shape, 2)
    start[1][:3, 0] = 0
    counts = np.zeros(X.shape)
    counts[tuple(X.coords.T)] = X.counts
    expected, n_iter = dense_cp_apr(counts, start, 200, tol)
    model = PoissonCP(2, solver="mu", init=start, tol=tol, max_iter=200).fit(X)
    assert (model.n_iter_, model.converged_) == (n_iter, True)
    np.testing.assert_allclose(dense_model(model.factors_, model.weights_), expected, atol=1e-9)
    assert model.objective_history_[-1] == pytest.approx(poisson_loss(model, X))
