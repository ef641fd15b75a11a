"""Dense phenotypes: their rank, their heads, and what a shareable fit leaves out."""

import numpy as np
import pytest
from cohorts import demo, labelled
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

from tagited import CountTensor, PoissonCP, TaGiTeDRegressor, load

SHORT = {"max_iter": 10, "random_state": 0}


def planted_blocks(n_groups):
    """Return patients who each have one of some groups of six codes, and a little noise."""
    loadings = 12 * np.tile(np.eye(n_groups), (80, 1))
    codes = np.eye(n_groups).repeat(6, axis=0) / 6
    return np.random.default_rng(0).poisson(loadings @ codes.T + 0.02)


@pytest.mark.parametrize("n_groups", [3, 7])
def test_the_automatic_rank_is_the_planted_groups_and_one_for_the_rest(n_groups):
    model = PoissonCP("auto").fit(planted_blocks(n_groups))
    by_group = model.factors_[1].reshape(n_groups, 6, -1).sum(axis=1)
    assert model.n_components_ == n_groups + 1
    assert by_group.max(axis=1).min() > 0.95  # each group has a phenotype of its own


def test_multiplicative_updates_have_volume_in_their_head_unless_the_method_is_joint():
    X = labelled()[0]
    n_diagnoses = np.array([len(set(X.coords[X.coords[:, 0] == p, 1])) for p in range(len(X))])
    y = np.log1p(n_diagnoses)
    projected = TaGiTeDRegressor(2, solver="mu", **SHORT).fit(X, y)
    joint = TaGiTeDRegressor(2, solver="mu", method="joint", guidance=0, **SHORT).fit(X, y)
    sparse = TaGiTeDRegressor(2).fit(X, y)
    volume = sparse.explain(X).names[sparse.n_components_ :]
    assert projected.explain(X).names == [*projected.phenotype_names_, *volume]
    assert joint.explain(X).names == joint.phenotype_names_
    assert r2_score(y, projected.predict(X)) > 0.99
    assert r2_score(y, joint.predict(X)) < 0.9


@pytest.fixture(scope="module")
def all_rare():
    """Each of 40 patients has three events of a code that only one other has."""
    patients = np.arange(40)
    labels = [[f"p{p}" for p in patients], [f"c{c}" for c in range(20)]]
    return CountTensor(np.c_[patients, patients // 2], np.full(40, 3), labels=labels)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of unknown codes
@pytest.mark.parametrize(
    "settings",
    [{"method": "joint"}, {"method": "joint", "n_components": 2}, {"solver": "mu"}],
    ids=["joint", "joint of a given rank", "mu"],
)
def test_a_shareable_fit_to_rare_codes_alone_is_empty_and_predicts_the_mean(all_rare, settings):
    y = np.arange(40.0)
    model = TaGiTeDRegressor(shareable=True, **settings, **SHORT).fit(all_rare, y)
    assert not model.weights_.any()
    assert not model.transform(all_rare).any()
    assert_allclose(model.predict(all_rare), y.mean())


@pytest.mark.filterwarnings("ignore::UserWarning")  # of unknown codes
def test_poisson_cp_fits_rare_codes_but_saves_none(all_rare, tmp_path):
    model = PoissonCP(2, **SHORT).fit(all_rare)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert model.weights_.sum() == pytest.approx(120, rel=0.01)
    assert not loaded.factors_[1].any()
    assert not loaded.transform(all_rare).any()


def test_a_shareable_fit_empties_a_dense_phenotype_that_is_mostly_one_patient(tmp_path):
    counts = np.pad(planted_blocks(2), [(0, 0), (0, 1)])
    counts[1:13, -1] = 1  # enough patients for the last code not to be rare
    counts[0, -1] = 500
    y = counts[:, 0]
    start = [np.ones((len(counts), 3)), np.eye(3).repeat([6, 6, 1], axis=0)]
    estimator = TaGiTeDRegressor(3, method="joint", guidance=0, init=start, **SHORT)
    as_given = clone(estimator).fit(counts, y)
    shareable = clone(estimator).set_params(shareable=True).fit(counts, y)
    theirs = as_given.factors_[1][-1].argmax()
    assert as_given.factors_[0][0, theirs] > 0.9
    assert (shareable.weights_ > 0).tolist() == [True, True, False]
    assert not shareable.transform(counts)[:, 2].any()
    shareable.save(tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(counts), shareable.predict(counts))


def test_a_random_state_repeats_by_its_seed_and_moves_on_with_each_fit():
    X = labelled()[0]

    def fit(state):
        return PoissonCP(3, solver="mu", max_iter=2, random_state=state).fit(X).weights_

    state = np.random.RandomState(0)
    first = fit(state)
    assert_array_equal(fit(np.random.RandomState(0)), first)
    assert not np.allclose(fit(np.random.RandomState(1)), first)
    assert not np.allclose(fit(state), first)


def test_one_sample_weight_stands_for_every_patients():
    X = demo(400).X
    y = np.log1p(demo(400).y_continuous)
    scalar = TaGiTeDRegressor(3, solver="mu", **SHORT).fit(X, y, sample_weight=2.5)
    vector = clone(scalar).fit(X, y, sample_weight=np.full(len(X), 2.5))
    assert_array_equal(scalar.predict(X), vector.predict(X))
    with pytest.raises(ValueError, match="at least one non-zero weight"):
        scalar.fit(X, y, sample_weight=0)
