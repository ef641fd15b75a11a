from types import SimpleNamespace

import numpy as np
import pytest
from cohorts import SHARED_DATA, needs_shared_data, poisson_loss, sampled, similarities
from sklearn.decomposition import NMF

from tagited import PoissonCP
from tagited._solvers.cp_apr import search
from tagited._solvers.cp_apr.spectrum import top_eigenvectors
from tagited._tensor import as_tensor, stack_margins
from tagited._tensor.operations import compute_margins
from tagited.datasets import planted_tensor
from tagited.io import read_events


@pytest.fixture(scope="module")
def small():
    return planted_tensor("small")


def recovered(model, planted):
    return (similarities(model.factors_, planted.factors)[:, :50].max(axis=0) > 0.9).sum()


def test_the_search_finds_phenotypes_that_descent_alone_misses(small):
    start = [np.random.default_rng(0).random((size, 50)) for size in small.X.shape]
    searched = PoissonCP(50, random_state=0)
    descended = PoissonCP(50, init=start)
    assert recovered(searched.fit(small.X), small) >= 48
    assert recovered(descended.fit(small.X), small) < 45
    assert poisson_loss(searched, small.X) < poisson_loss(descended, small.X) - 0.05


def test_a_search_on_a_sample_serves_the_whole_cohort(small, monkeypatch):
    monkeypatch.setattr(search, "ENOUGH_NONZEROS", small.X.nnz * 0.6)
    monkeypatch.setattr(search, "ENOUGH_PER_COMPONENT", 0)
    model = PoissonCP(50, random_state=0).fit(small.X)
    assert recovered(model, small) >= 47
    np.testing.assert_allclose(model.factors_[0] @ model.weights_, small.X.events, atol=0.02)


@pytest.mark.parametrize("shape", [(150, 30), (120, 12, 15), (100, 6, 7, 8), (60, 4, 5, 4, 5)])
@pytest.mark.parametrize("dtype", [None, np.float64])
def test_any_order_is_fitted_as_well_as_by_cp_apr(shape, dtype):
    X, _ = sampled(shape)
    ours = PoissonCP(3, dtype=dtype, random_state=0).fit(X)
    theirs = PoissonCP(3, solver="mu", max_iter=200, random_state=0).fit(X)
    assert poisson_loss(ours, X) < poisson_loss(theirs, X) + 2e-3
    for stage in ("search", "fit"):
        assert (np.diff([i.objective for i in ours.history_ if i.stage == stage]) <= 0).all()


@pytest.mark.parametrize("size", [30, 400])
def test_top_eigenvectors(size):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    values = np.append([1, 0.7, 0.5], np.linspace(0.1, -0.4, size - 3))
    found, vectors = top_eigenvectors(((basis * values) @ basis.T).__matmul__, size, 3)
    np.testing.assert_allclose(found, values[:3], atol=1e-4)
    np.testing.assert_allclose(abs(vectors.T @ basis[:, :3]), np.eye(3), atol=0.01)


@needs_shared_data
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_short_real_records_end_below_scikit_learns_loss():
    events = SHARED_DATA / "nhanes_rx/events.csv.gz"
    cohort = read_events(events, ["patient_id", "diagnosis", "medicine"], "count")
    X = as_tensor(stack_margins(compute_margins(cohort.X)))
    nmf = NMF(20, solver="mu", beta_loss="kullback-leibler", random_state=0)
    loadings = nmf.fit_transform(X.code_totals())
    weights = loadings.sum(axis=0) * nmf.components_.sum(axis=1)
    factors = [factor / factor.sum(axis=0) for factor in (loadings, nmf.components_.T)]
    theirs = SimpleNamespace(factors_=factors, weights_=weights)
    assert poisson_loss(PoissonCP(20).fit(X), X) < poisson_loss(theirs, X)
