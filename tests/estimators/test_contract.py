"""What every estimator promises, including each fault that users met in similar libraries."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from cohorts import as_counted, labelled, poisson_loss, sampled
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tagited import (
    CountTensor,
    PoissonCP,
    TaGiTeD,
    TaGiTeDClassifier,
    TaGiTeDRegressor,
    UnknownCodesWarning,
)

QUICK = {"n_components": 3, "max_iter": 4, "random_state": 0}
MODELS = {
    "auto": PoissonCP(**QUICK),
    "mu": PoissonCP(solver="mu", **QUICK),
    "float32": PoissonCP(dtype=np.float32, **QUICK),
    "log": TaGiTeDClassifier(guidance=30, **QUICK),
    "hinge": TaGiTeDClassifier(loss="hinge", **QUICK),
    "joint": TaGiTeDClassifier(method="joint", guidance=100, **QUICK),
    "quadratic": TaGiTeDRegressor(guidance=30, **QUICK),
    "alternating": TaGiTeDRegressor(method="joint", solver="mu", **QUICK),
}
X, Y, _ = labelled()
QUICKEST = {"max_iter": 1, "random_state": 0}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture(params=MODELS, scope="module")
def fitted(request):
    return clone(MODELS[request.param]).fit(X, Y)


def outputs(model, X):
    scores = getattr(model, "decision_function", getattr(model, "predict", model.known_events))
    return np.column_stack([model.transform(X), scores(X)])


def assert_sound(model, X):
    assert np.isfinite(outputs(model, X)).all()
    assert np.isfinite(model.objective_history_).all()
    for factor in model.factors_:
        assert (factor >= 0).all()
        # A sparse phenotype may lack a mode.
        filled = factor.any(axis=0) | (model.model_.sparse is None)
        np.testing.assert_allclose(factor.sum(axis=0), filled)


@parametrize_with_checks(
    [kind(2, max_iter=3) for kind in (PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor)],
    expected_failed_checks=lambda _: {
        "check_decision_proba_consistency": "It fits on negative numbers, despite the tag.",
        **dict.fromkeys(
            [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
            "Weights are the labels'. Repeated rows would also change the phenotypes.",
        ),
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_scikit_learn_checks_that_would_fit_on_negative_numbers():
    model = TaGiTeDClassifier(**QUICK).fit(X, Y)
    ranks = [np.argsort(s) for s in (model.decision_function(X), model.predict_proba(X)[:, 1])]
    np.testing.assert_array_equal(*ranks)
    lopsided = TaGiTeDClassifier(class_weights={0: 1000, 1: 0.0001}, **QUICK).fit(X, Y)
    assert (lopsided.predict(X) == 0).mean() > 0.87


def test_a_three_way_tensor_in_scikit_learn_tools():
    pipeline = make_pipeline(PoissonCP(**QUICK), LogisticRegression())
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").min() > 0.8
    assert cross_val_score(TaGiTeDRegressor(**QUICK), X, labelled()[2], cv=2).min() > 0.5
    for model in (PoissonCP(**QUICK), TaGiTeDClassifier(**QUICK)):
        search = GridSearchCV(model, {"n_components": [1, 3]}, cv=2, error_score="raise").fit(X, Y)
        assert search.best_estimator_.n_components_ == search.best_params_["n_components"]
        assert search.best_score_ > 0.7 or search.best_params_ == {"n_components": 3}


def test_patients_score_the_same_alone_and_in_a_batch(fitted):
    np.testing.assert_array_equal(outputs(fitted, X[[7, 3]]), outputs(fitted, X)[[7, 3]])


def test_fit_transform_is_fit_then_transform(fitted):
    np.testing.assert_array_equal(clone(fitted).fit_transform(X, Y), fitted.transform(X))


def test_loadings_add_up_to_each_patients_events(fitted):
    """Sparse cards leave some events to no card, and lone codes count them again."""
    events = as_counted(fitted, X)
    loadings = fitted.transform(X)
    sparse = fitted.model_.sparse
    if sparse:
        on_cards = loadings[:, sparse.lone_codes < 0].sum(axis=1)
        assert (on_cards <= events + 1e-9).all()
        assert on_cards.sum() > events.sum() / 2
    else:
        np.testing.assert_allclose(loadings.sum(axis=1), events, rtol=1e-5, atol=1e-5)


def test_a_test_set_twice_over_has_the_same_score(fitted):
    twice = np.tile(np.arange(50), 2)
    assert fitted.score(X[twice], Y[twice]) == pytest.approx(fitted.score(X[:50], Y[:50]))


def test_reading_a_model_leaves_it_unchanged(fitted):
    before = pickle.dumps(fitted)
    fitted.phenotypes(), outputs(fitted, X), fitted.log_likelihood(X)
    assert pickle.dumps(fitted) == before


@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_the_fit_leaves_a_start_with_exact_zeros(solver):
    X, factors = sampled()
    start = [factor.copy() for factor in factors]
    top = start[1][:, 0].argmax()
    start[1][top, 0] = start[0][:20, 1] = 0
    stuck, free = (
        PoissonCP(3, solver=solver, init=s, max_iter=50).fit(X) for s in (start, factors)
    )
    assert poisson_loss(stuck, X) == pytest.approx(poisson_loss(free, X), abs=2e-3)
    assert start[1][top, 0] == 0


@pytest.mark.parametrize(
    "scale", [1e-40, 1e9, np.resize([0, 1e-40, 1, 1e9], X.nnz)], ids=["tiny", "huge", "both"]
)
def test_extreme_counts_give_finite_results(model, scale):
    extreme = CountTensor(X.coords, X.counts * scale, X.shape)
    assert_sound(model.fit(extreme, Y), extreme)


@pytest.mark.parametrize("rate", [0, 1e-40])
def test_extreme_starts_give_finite_results(model, rate):
    start = [np.ones((size, 3)) for size in X.shape]
    start[0][:, 0] = start[1][:6] = start[2][:, 1] = rate
    assert_sound(model.set_params(init=start).fit(X, Y), X)


def test_a_rank_above_every_mode_size(model):
    tiny = np.arange(1.0, 7)[:, None, None] * np.ones((2, 3))
    assert_sound(model.set_params(n_components=9).fit(tiny, [0, 1] * 3), tiny)
    assert model.transform(tiny).shape == (6, 9)


@pytest.mark.parametrize("name", ["auto", "mu", "quadratic"])
def test_a_huge_shape_with_three_entries(name):
    model = clone(MODELS[name])
    top = 69_999
    sparse = CountTensor([[0, 0, 0, 0], [1, top, 5, top], [top] * 4], [1, 2, 3], (top + 1,) * 4)
    model.set_params(n_components=2, max_iter=1, max_inner_iter=2)
    assert_sound(model.fit(sparse, np.arange(top + 1) % 2), sparse)


def test_a_patient_with_no_events_is_kept_and_scored(model):
    padded = CountTensor(X.coords, X.counts, (len(X) + 1, *X.shape[1:]))
    model.fit(padded, np.append(Y, 0))
    assert_sound(model, padded)
    assert not model.transform(padded)[-1].any()
    assert model.known_events(padded)[-1] == 0


def test_codes_are_matched_by_label_and_unseen_ones_are_counted(model):
    names = [np.array([f"{mode}{i}" for i in range(size)]) for mode, size in enumerate(X.shape)]
    named = CountTensor(X.coords, X.counts, labels=names)
    model.fit(named, Y)
    coords = np.vstack([X.coords, [0, 12, 0]])
    coords[:, 1] = 12 - coords[:, 1]
    labels = [names[0], ["new", *names[1][::-1]], names[2]]
    shifted = CountTensor(coords, np.append(X.counts, 7), labels=labels)
    with pytest.warns(UnknownCodesWarning, match="^7 of"):
        np.testing.assert_array_equal(outputs(model, shifted)[1:], outputs(model, named)[1:])
    np.testing.assert_array_equal(model.known_events(shifted), X.events)


def test_a_code_with_no_training_events_is_ignored(model):
    shape = (len(X), 13, 15)
    plain = CountTensor(X.coords, X.counts, shape)
    model.fit(plain, Y)
    extra = CountTensor(np.vstack([X.coords, [0, 12, 0]]), np.append(X.counts, 7), shape)
    first = 1 if model.model_.sparse else 0  # there, the medicine of that cell still counts
    np.testing.assert_allclose(
        model.transform(extra)[first:], model.transform(plain)[first:], atol=1e-4
    )
    assert model.log_likelihood(extra) == model.log_likelihood(plain)


def test_convergence_is_reported_honestly(model):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not model.set_params(max_iter=1, tol=1e-6).fit(X, Y).converged_
    assert model.stops_[-1][1] == "max_iter"
    assert model.n_iter_ == len(model.objective_history_) == 1
    with warnings.catch_warnings(action="error"):
        assert model.set_params(max_iter=1000, tol=0.01).fit(X, Y).converged_


@pytest.mark.parametrize("kind", [PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor])
def test_help_describes_every_parameter_and_no_other(kind):
    section = kind.__doc__.partition("Parameters\n")[2].partition("Attributes\n")[0]
    assert set(re.findall(r"(?m)^(\w+) : .*\n    \S", section)) == set(kind().get_params())


def test_decision_function_exists_before_the_fit():
    with pytest.raises(NotFittedError):
        TaGiTeDClassifier().decision_function(X)


def test_feature_names_are_the_codes_of_the_first_mode():
    wide = pd.DataFrame(X.code_totals().toarray()).add_prefix("c")
    assert PoissonCP(2, **QUICKEST).fit(wide).feature_names_in_.tolist() == list(wide)
    assert not hasattr(PoissonCP(2, **QUICKEST).fit(X), "feature_names_in_")


@pytest.mark.parametrize(
    ("shape", "events"), [((300, 12, 15), 30), ((400, 30), 60), ((300, 40, 40), 8)]
)
def test_a_grid_search_finds_the_true_rank(shape, events):
    search = GridSearchCV(PoissonCP(random_state=0), {"n_components": [1, 2, 3, 6, 24]}, cv=3)
    assert search.fit(sampled(shape, rank=3, events=events)[0]).best_params_ == {"n_components": 3}


def test_progress_is_shown_when_asked(capsys):
    TaGiTeDClassifier(guidance=1, verbose=True, **QUICK).fit(X, Y)
    printed = capsys.readouterr()
    assert not printed.out
    assert all(f"{stage}: " in printed.err for stage in ("search", "fit"))


def test_an_unfitted_model_says_so(model, tmp_path):
    for call in (lambda: model.transform(X), model.phenotypes, lambda: model.save(tmp_path / "m")):
        with pytest.raises(NotFittedError):
            call()
