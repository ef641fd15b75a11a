"""Labels of every kind, covariates and side matrices."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cohorts import dense_model, labelled, sampled, similarities, with_codes
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_score

from tagited import CountTensor, PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, Task, load
from tagited._estimators.choices import Preferences

QUICK = {"n_components": 3, "max_iter": 4, "random_state": 0}
METHODS = pytest.mark.parametrize("method", ["projected", "joint"])
X, Y, VALUES = labelled()
THREE = np.array(["low", "middle", "high"])[np.digitize(VALUES, np.quantile(VALUES, [0.4, 0.7]))]


@pytest.mark.parametrize("classes", [(-1, 1), ("no", "yes"), (False, True), (2.0, 7.0)])
def test_any_two_labels_are_two_classes(classes):
    model = TaGiTeDClassifier(**QUICK).fit(X, np.array(classes)[Y])
    plain = TaGiTeDClassifier(**QUICK).fit(X, Y)
    assert model.classes_.tolist() == list(classes)
    np.testing.assert_array_equal(model.predict(X), np.array(classes)[plain.predict(X)])


@METHODS
def test_masked_labels_are_never_read(method):
    mask = np.arange(len(X)) % 3 > 0
    fits = [
        TaGiTeDRegressor(method=method, guidance=1, **QUICK).fit(
            X, np.where(mask, VALUES, junk), mask
        )
        for junk in (np.nan, 1e9)
    ]
    np.testing.assert_array_equal(*(model.predict(X) for model in fits))


def test_no_guidance_gives_the_unsupervised_phenotypes():
    plain = PoissonCP(**QUICK).fit(X)
    unguided = TaGiTeDClassifier(method="joint", guidance=0, **QUICK).fit(X, Y)
    np.testing.assert_allclose(unguided.transform(X), plain.transform(X), atol=1e-9)


@METHODS
@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_three_classes(method, loss):
    model = TaGiTeDClassifier(method=method, loss=loss, guidance=1, **QUICK).fit(X, THREE)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    assert roc_auc_score(THREE, probabilities, multi_class="ovr") > 0.83


@METHODS
@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_mixed_tasks_with_labels_missing_per_task(method, frame):
    gaps = np.arange(len(X)) % 3
    y = {
        "cost": np.where(gaps == 0, np.nan, VALUES),
        "stay": np.where(gaps == 1, np.nan, Y),
        "band": np.where(gaps == 2, None, THREE).tolist(),
    }
    tasks = {"stay": "hinge", "cost": "quadratic", "band": "log"}
    model = TaGiTeD(tasks=tasks, method=method, guidance=1, **QUICK).fit(X, frame(y))
    assert roc_auc_score(Y[gaps == 1], model.predict_proba(X)["stay"][gaps == 1, 1]) > 0.85
    assert r2_score(VALUES[gaps == 0], model.predict(X)["cost"][gaps == 0]) > 0.6
    assert (model.predict(X)["band"] == THREE)[gaps == 2].mean() > 0.6


def test_a_two_dimensional_y_gives_a_column_per_task():
    y = np.column_stack([VALUES, -3 * VALUES])
    predicted = TaGiTeDRegressor(**QUICK).fit(X, y).predict(X)
    np.testing.assert_allclose(predicted[:, 1], -3 * predicted[:, 0], atol=1e-6)
    classifier = TaGiTeDClassifier(**QUICK).fit(X, np.column_stack([Y, 1 - Y]))
    assert (classifier.predict(X).sum(axis=1) == 1).all()


@pytest.mark.parametrize("guidance", [0, 3])
@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_class_weights_shift_the_odds(loss, guidance):
    rare = (np.quantile(VALUES, 0.85) < VALUES).astype(int)
    for weight in (None, {1: 4}, "balanced"):
        model = TaGiTeDClassifier(loss=loss, class_weights=weight, guidance=guidance, **QUICK)
        weights = np.where(rare, {"None": 1, "balanced": 0.85 / 0.15}.get(str(weight), 4), 1)
        probabilities = model.fit(X, rare).predict_proba(X)[:, 1]
        assert np.average(probabilities - rare, weights=weights) == pytest.approx(0, abs=0.04)


@METHODS
def test_covariates_add_to_the_phenotypes_and_survive_splitting(method):
    rng = np.random.default_rng(0)
    age = rng.normal(60, 10, len(X))
    sex = rng.choice(["F", "M"], len(X))
    y = VALUES + age / 10 + (sex == "M") + rng.normal(0, 0.3, len(X))
    table = {"age": np.where(rng.random(len(X)) < 0.1, np.nan, age), "sex": [None, *sex[1:]]}
    model = TaGiTeDRegressor(method=method, guidance=1, **QUICK)
    both = cross_val_score(model, X.with_covariates(table), y, cv=2).mean()
    age_alone = np.corrcoef(age, y)[0, 1] ** 2
    assert both > max(cross_val_score(model, X, y, cv=2).mean(), age_alone) + 0.25


def test_covariates_at_prediction():
    table = {"age": np.arange(300.0), "ward": ["a", "b"] * 150}
    model = TaGiTeDRegressor(**QUICK).fit(X.with_covariates(table), VALUES)
    new = X[:2].with_covariates({"ward": ["never seen", None], "age": [None, None]})
    explanation = model.explain(new)
    assert explanation.names[9:] == ["age", "ward=a", "ward=b"]
    assert not explanation.contributions[:, 9:].any()
    with pytest.raises(ValueError, match=r"needs the covariates \['age', 'ward'\]"):
        model.predict(X)
    with pytest.raises(ValueError, match="'age' held numbers"):
        model.predict(X[:1].with_covariates({"age": ["old"], "ward": ["a"]}))


@pytest.mark.parametrize("shape", [(400, 20), (400, 12, 15), (400, 6, 7, 8)])
def test_a_side_matrix_is_factorised_with_the_tensor(shape):
    X, factors = sampled(shape)
    rng = np.random.default_rng(0)
    procedures = rng.dirichlet(np.full(9, 0.2), 3).T
    rates = np.array([0.2, 1, 3])
    both = X.with_side(rng.poisson(factors[0] * rates @ procedures.T))
    model = PoissonCP(3, tol=1e-6).fit(both)
    matches = similarities([*model.factors_, model.side_factor_], [*factors, procedures])
    assert matches.max(axis=0).min() > 0.97
    ratios = model.side_weights_ / model.weights_
    np.testing.assert_allclose(ratios[matches.argmax(axis=0)], rates, atol=0.1)
    np.testing.assert_allclose(model.transform(both).sum(1), X.events + both.side.events, atol=1e-6)
    assert list(model.phenotypes()[0].codes)[-1] == "side"


def diagnosis_labels(seed=0):
    """A tensor of 80 diagnoses, each of one phenotype, and whether that is the first."""
    rng = np.random.default_rng(seed)
    owner = np.arange(80) % 4
    diagnoses = (owner[:, None] == np.arange(4)) / 20
    medicines = rng.dirichlet(np.full(15, 0.2), 4)
    counts = rng.poisson(
        np.einsum("pr,dr,rm->pdm", rng.gamma(0.4, 20, (200, 4)), diagnoses, medicines)
    )
    labels = [np.arange(200), [f"d{i}" for i in range(80)], np.arange(15)]
    modes = ["patient", "diagnosis", "medicine"]
    return CountTensor(
        np.argwhere(counts), counts[counts > 0], labels=labels, modes=modes
    ), owner == 0


@METHODS
@pytest.mark.parametrize("guidance", ["auto", 1])
def test_a_task_on_diagnoses_predicts_new_diagnoses(method, guidance):
    X, first = diagnosis_labels()
    known = with_codes(X, [X.labels[1][:60], X.labels[2]])
    model = TaGiTeDClassifier(4, mode="diagnosis", method=method, guidance=guidance, random_state=0)
    model.fit(known, first[:60])
    assert model.transform(X, mode="diagnosis").shape == (80, 4)
    np.testing.assert_array_equal(model.predict(X)[60:], first[60:])
    assert not model.transform(X.reindex(["nobody"]), mode="diagnosis").any()


def test_labels_on_diagnoses_guide_their_factor():
    """Two components must hold four phenotypes, and the labels decide which one stays apart."""
    X, first = diagnosis_labels()
    model = TaGiTeDClassifier(2, mode=1, method="joint", random_state=0)
    for guidance, least, most in [(0, 0, 0.9), (10, 0.99, 1)]:
        scores = model.set_params(guidance=guidance).fit(X, first).decision_function(X)
        assert least < roc_auc_score(first, scores) <= most


@METHODS
def test_tasks_on_every_mode_at_once(method):
    X, first = diagnosis_labels()
    values = np.log1p(X.code_totals()[:, :80] @ first)
    sizes = np.log1p(X.code_totals()[:, 80:].sum(axis=0))
    tasks = {"p": "quadratic", "d": Task("log", "diagnosis"), "m": Task("quadratic", 2)}
    model = TaGiTeD(4, tasks=tasks, method=method, guidance=0.3, max_iter=5, random_state=0)
    predicted = model.fit(X, {"p": values, "d": first, "m": sizes}).predict(X)
    assert r2_score(values, predicted["p"]) > (0.9 if method == "joint" else 0.7)
    assert (predicted["d"] == first).all()
    assert r2_score(sizes, predicted["m"]) > 0.1


def test_explanations_add_up_to_the_score():
    cohort = X.with_covariates({"age": np.arange(300.0)})
    model = TaGiTeD(tasks={"stay": "hinge", "cost": "quadratic"}, guidance=3, **QUICK)
    model.fit(cohort, {"stay": Y, "cost": 1000 * VALUES})
    for output, scores in model.decision_function(cohort).items():
        contributions, intercept, _ = model.explain(cohort, output)
        np.testing.assert_allclose(intercept + contributions.sum(axis=1), scores, atol=1e-9)
    on_loadings = model.explain(cohort, "stay").contributions[:, :3]
    scales = (1 + (X.code_totals() > 0).sum(axis=1)) ** -model.length_power_
    features = np.log1p(model.transform(X)) * scales[:, None]
    np.testing.assert_allclose(on_loadings, features * model.coef_[0, :3], atol=1e-12)
    np.testing.assert_allclose(
        model.predict_proba(cohort)["stay"][:, 1], expit(model.decision_function(cohort)["stay"])
    )


def test_any_number_of_parts_share_the_patients(tmp_path):
    first, factors = sampled((300, 12), events=40)
    X = first
    planted = [factors[1]]
    rng = np.random.default_rng(5)
    for names, sizes in ((["test"], [9]), (["site", "kind"], [7, 6]), (["note"], [5])):
        part_factors = [rng.dirichlet(np.full(size, 0.3), 3).T for size in sizes]
        counts = rng.poisson(dense_model([factors[0], *part_factors]))
        X = X.with_side(
            CountTensor(
                np.argwhere(counts), counts[counts > 0], counts.shape, modes=["patient", *names]
            )
        )
        planted += part_factors
    model = TaGiTeDRegressor(3, method="joint", guidance=0).fit(X, X.all_events)
    assert list(model.phenotypes()[0].codes) == ["mode_1", "test", "site", "kind", "note"]
    assert (
        similarities([None, *model.code_factors_.values()], [None, *planted]).max(axis=0).min()
        > 0.95
    )
    np.testing.assert_allclose(model.transform(X[:9]).sum(axis=1), X[:9].all_events, rtol=0.02)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    assert len(X.with_side(X.parts[1]).parts) == 4
    sparse = TaGiTeDRegressor().fit(X, np.log1p(factors[0][:, 0]))
    assert sparse.score(X, np.log1p(factors[0][:, 0])) > 0.75
    assert all(factor.any() for factor in sparse.code_factors_.values())


def test_one_outcomes_class_weights_leave_anothers_loss_alone():
    plain = SimpleNamespace(kind="binary", is_censored=False)
    censored = SimpleNamespace(kind="binary", is_censored=True)
    preferences = Preferences(class_weights={"stay": "balanced"})
    tasks = preferences.choose_tasks({"stay": plain, "death": censored}, {})
    assert [task.loss for task in tasks.values()] == ["log", "survival"]
