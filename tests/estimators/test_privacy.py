"""No saved model shows a code that few patients have, or one patient's own record."""

import json

import numpy as np
import pytest
from cohorts import demo
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor, load
from tagited.report import build_report

COHORT = demo(400)
X = COHORT.X
Y = COHORT.y_binary
QUICK = {"max_iter": 2, "random_state": 0}
SECRET = "see MRN 4471902"
DEFAULT = TaGiTeDClassifier(5, guidance=3, **QUICK)
AS_GIVEN = [
    PoissonCP(5, seeds={"s": [SECRET, "Hypertension"]}, **QUICK),
    PoissonCP(5, solver="mu", **QUICK),
    TaGiTeDClassifier(5, method="joint", guidance=0.1, **QUICK),
]


def with_code(patients, count=3):
    extra = [[patient, X.shape[1], 0] for patient in patients]
    labels = [X.ids, [*X.labels[1], SECRET], X.labels[2]]
    return CountTensor(np.r_[X.coords, extra], np.r_[X.counts, [count] * len(extra)], labels=labels)


def saved(model, path):
    model.save(path / "model.npz")
    with np.load(path / "model.npz") as arrays:
        return dict(arrays) | {"header": arrays["header"].tobytes().decode()}


@pytest.mark.parametrize("model", [DEFAULT, *AS_GIVEN])
def test_a_code_needs_eleven_patients_to_be_saved(model, tmp_path):
    thrice = np.r_[:400, :10, :10]  # rows are not patients
    file = saved(clone(model).fit(with_code(range(10))[thrice], Y[thrice]), tmp_path)
    assert "4471902" not in file["header"]
    assert X.shape[1] not in file["factor_1"][0]
    assert not file["shares_1"][-1]
    factor = load(tmp_path / "model.npz").factors_[1]
    assert np.allclose(factor.sum(axis=0), factor.any(axis=0))
    assert SECRET in saved(clone(model).fit(with_code(range(11)), Y), tmp_path)["header"]


def test_a_side_matrix_keeps_the_rule(tmp_path):
    side = CountTensor(
        [[p, p < 3] for p in range(400)], np.ones(400), labels=[X.ids, ["ecg", SECRET]]
    )
    for model in (DEFAULT, PoissonCP(3, **QUICK)):
        file = saved(clone(model).fit(X.with_side(side), Y), tmp_path)
        assert json.loads(file["header"])["parts"][1][0]["codes"] == ["ecg", None]
        assert 1 not in file["factor_3"][0]


@pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")
def test_the_default_leaves_rare_codes_out_when_it_fits(tmp_path):
    tensor = with_code(range(10))
    model = clone(DEFAULT).fit(tensor, Y)
    saved(model, tmp_path)
    assert_array_equal(
        load(tmp_path / "model.npz").predict_proba(tensor), model.predict_proba(tensor)
    )
    assert not clone(AS_GIVEN[1]).fit(tensor).factors_[1][-1].max() < 1e-3
    unguided = clone(DEFAULT).set_params(guidance=0, repeats="once")
    file, other = (saved(unguided.fit(with_code(range(10), count=n), Y), tmp_path) for n in (9, 4))
    assert_array_equal(file["weights"], other["weights"])


def test_a_fit_with_rare_codes_saves_none_of_them(tmp_path):
    y = np.arange(400) < 10
    model = TaGiTeDClassifier(shareable=False).fit(with_code(range(10)), y)
    assert model.factors_[1][-1].any()
    file = saved(model, tmp_path)
    assert "4471902" not in file["header"]
    assert X.shape[1] not in [*file["lifts"][0], *file["lone"][0], *file["factor_1"][0]]


def test_a_cohort_with_only_rare_codes_still_fits(tmp_path):
    model = TaGiTeDRegressor(3).fit(X[:8], np.arange(8.0))
    assert not any(
        any(m["codes"]) for m in json.loads(saved(model, tmp_path)["header"])["parts"][0]
    )
    with pytest.warns(UserWarning, match="does not know"):
        assert load(tmp_path / "model.npz").predict(X[:8]).mean() == pytest.approx(3.5)


@pytest.fixture(scope="module")
def heavy():
    """Patient 0 has a hundred times the usual events, in an unusual mix of common codes."""
    common = [np.argsort(-np.bincount(codes))[[5, 9, 14]] for codes in X.codes.T]
    extra = [[0, d, m] for d in common[0] for m in common[1]]
    counts = np.r_[X.counts, np.full(9, 11 * X.events.mean())]
    return CountTensor(np.r_[X.coords, extra], counts, labels=X.labels)


def test_the_default_gives_one_heavy_user_no_phenotype(heavy):
    model = clone(DEFAULT).set_params(n_components=8).fit(heavy, Y)
    assert model.factors_[0].max() < 0.5
    assert model.weights_.all()


def test_a_phenotype_that_is_one_patient_is_neither_saved_nor_shown(heavy, tmp_path):
    model = clone(AS_GIVEN[2]).set_params(n_components=8).fit(heavy, Y)
    [theirs] = np.flatnonzero(model.factors_[0].max(axis=0) > 0.5)
    saved(model, tmp_path)
    loaded = load(tmp_path / "model.npz")
    assert np.flatnonzero(loaded.weights_ == 0).tolist() == [theirs]
    assert loaded.factors_[1][:, theirs] @ model.factors_[1][:, theirs] < 0.05
    assert not loaded.transform(heavy)[:, theirs].any()
    assert not any(build_report(model, heavy, Y).phenotypes[theirs].codes.values())


@pytest.mark.parametrize("patient", [10, 50, 90])
def test_one_patients_label_makes_none_of_their_codes_a_phenotype(patient):
    cohort = demo(700)
    is_patient = np.arange(700) == patient
    noise = np.random.default_rng(patient).normal(size=700)
    for model, y in [
        (TaGiTeDClassifier(), is_patient),
        (TaGiTeDRegressor(), noise + 60 * is_patient),
    ]:
        assert (model.fit(cohort.X, y).model_.sparse.lone_codes < 0).all()
