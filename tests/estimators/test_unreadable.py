"""A model reads other spellings of what it knows, and refuses a batch that it cannot read."""

import copy

import numpy as np
import pandas as pd
import pytest
from cohorts import demo
from numpy.testing import assert_allclose, assert_array_equal

from tagited import (
    CountTensor,
    DriftWarning,
    PoissonCP,
    TaGiTeDClassifier,
    UnknownCodesWarning,
    load,
)
from tagited.evaluation import validate
from tagited.io import read_events

COHORT = demo(600)
X = COHORT.X
Y = COHORT.y_binary
QUICK = {"max_iter": 2, "guidance": 0, "random_state": 0}
WARD = np.arange(600) % 3 + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    TaGiTeDClassifier(4, **QUICK).fit(with_facts(X), Y).save(path)
    return load(path)


def with_facts(tensor, **changes):
    facts = X.covariates | {"ward": pd.Categorical(WARD), "frail": WARD == 1} | changes
    return tensor.with_covariates({name: column[: len(tensor)] for name, column in facts.items()})


def renamed(tensor, rename):
    labels = [tensor.ids, tensor.labels[1], list(map(rename, tensor.labels[2]))]
    return with_facts(CountTensor(tensor.coords, tensor.counts, labels=labels, modes=X.modes))


def test_other_spellings_score_the_same(model):
    expected = model.decision_function(with_facts(X))
    assert_array_equal(model.decision_function(renamed(X, str.upper)), expected)
    sex = [word.upper().encode() for word in X.covariates["sex"]]
    for ward in (WARD * 1.0, [f"{number}.0" for number in WARD]):
        facts = {"ward": ward, "sex": sex, "frail": list(map(str, WARD == 1))}
        assert_array_equal(model.decision_function(with_facts(X, **facts)), expected)


@pytest.mark.parametrize(
    ("known", "given", "found"),
    [
        (["ab", "AB", "c"], ["Ab", "C"], [0, 1]),
        (["0117", "25000", "250.0"], ["117", "250.00"], [0, 0]),
        (["0098", "1000"], ["98", "1000"], [1, 1]),
        (["0389", "0380"], ["389", "25000"], [0, 0]),
        (["501", "7"], ["501.0", "7.0"], [1, 1]),
    ],
)
def test_a_code_is_matched_only_where_nothing_is_ambiguous(known, given, found):
    def tensor(codes):
        return CountTensor(
            [[i, i] for i in range(len(codes))],
            np.ones(len(codes)),
            labels=[range(len(codes)), codes],
        )

    assert PoissonCP(1).fit(tensor(known)).known_events(tensor(given)).tolist() == found


@pytest.mark.parametrize("method", ["predict", "transform", "explain", "log_likelihood"])
def test_a_batch_in_another_coding_is_refused(model, method):
    foreign = renamed(X, lambda name: name if name == "Metformin" else f"RX {name}")
    with pytest.raises(ValueError, match=r"9\d% of a patient's events.*medicine 'RX \w+"):
        getattr(model, method)(foreign)


def test_one_patient_with_new_codes_is_scored(model):
    with pytest.warns(UnknownCodesWarning):
        assert model.predict_proba(renamed(X[:1], "RX {}".format)).shape == (1, 2)


def test_as_many_unknown_codes_as_training_explains_are_scored():
    rng = np.random.default_rng(0)
    codes = np.where(
        rng.random(4000) < 0.7, rng.integers(10**6, size=4000), rng.integers(5, size=4000)
    )
    old, new = ({"id": np.arange(2000) // 10, "dx": half} for half in np.split(codes, 2))
    for least in (1, 11):
        model = PoissonCP(2).fit(read_events(old, ["id", "dx"], min_patients=least).X)
        with pytest.warns(UnknownCodesWarning):
            assert model.transform(read_events(new, ["id", "dx"]).X).any()


def test_a_covariate_in_other_units_or_words_is_refused(model):
    with pytest.raises(ValueError, match=r"'age' is far outside .* Check its unit"):
        model.predict(with_facts(X, age=12 * X.covariates["age"]))
    with pytest.raises(ValueError, match=r"'sex' holds [fm], [fm], but in training"):
        model.predict(with_facts(X, sex=[word[0] for word in X.covariates["sex"]]))
    assert len(model.predict(with_facts(X, ward=np.full(600, 4), age=np.full(600, 85)))) == 600


def test_a_covariate_goes_on_past_its_range_unless_absurd(model):
    oldest = X.covariates["age"].max()
    with pytest.warns(DriftWarning, match="For 1 patients, covariate 'age'"):
        explanation = model.explain(
            with_facts(X[[0] * 9], age=[50, 60, oldest, 125, 900] + [50] * 4)
        )
    at_50, at_60, at_oldest, at_125, at_900 = explanation.to_frame()["age"][:5]
    assert at_125 == pytest.approx(at_50 + 7.5 * (at_60 - at_50))
    assert 1 <= at_900 / at_oldest < 1.6


@pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")
def test_a_drifted_batch_is_measured_refitted_and_scored_on_request(model, tmp_path):
    foreign = renamed(X, lambda name: name if name < "G" else f"RX {name}")
    with pytest.raises(ValueError, match="allow_drift=True or give --allow-drift"):
        model.predict(foreign)
    validation = validate(model, foreign, Y)
    assert validation.metrics
    assert "the model does not know" in validation.remarks[0] in str(validation)
    with pytest.warns(DriftWarning, match="the model does not know"):
        model.refit_head(foreign, Y)
    willing = copy.deepcopy(model).set_params(allow_drift=True)
    with pytest.warns(DriftWarning):
        scores = willing.decision_function(foreign)
    assert_allclose(scores[:2], [model.decision_function(foreign[[i]])[0] for i in range(2)])
    willing.save(tmp_path / "model")
    assert not load(tmp_path / "model").allow_drift


@pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")
def test_crossed_diagnoses_count_beside_unknown_medicines():
    rng = np.random.default_rng(0)
    is_ill = rng.random(2000) < 0.3
    diagnoses = [["a", "b"] if ill else rng.choice(list("cdefghi"), 2) for ill in is_ill]
    rows = [
        (patient, diagnosis, f"m{medicine}")
        for patient, patient_codes in enumerate(diagnoses)
        for medicine in rng.integers(9, size=rng.integers(1, 4))
        for diagnosis in patient_codes
    ]
    modes = ["id", "dx", "rx"]
    cohort = read_events(pd.DataFrame(rows, columns=modes), modes).X
    model = TaGiTeDClassifier(pairs="crossed").fit(cohort, rng.random(2000) < 0.05 + 0.4 * is_ill)
    for medicine in ("m1", "new"):
        ill = pd.DataFrame({"id": 1, "dx": ["a", "b"], "rx": medicine})
        assert model.predict_proba(read_events(ill, modes).X)[0, 1] > 0.3


def test_a_wide_frame_must_have_most_of_the_columns():
    wide = pd.DataFrame(X.code_totals().toarray()).add_prefix("c")
    model = PoissonCP(2, max_iter=1).fit(wide)
    assert model.transform(wide.iloc[:, 3:]).any()
    with pytest.raises(ValueError, match=r"lacks \d+ of the \d+ columns"):
        model.transform(wide.iloc[:, :10])


@pytest.mark.parametrize("rule", [3, {f"E8{i}{j}": f"E8{i}" for i in range(9) for j in range(9)}])
def test_the_model_applies_the_roll_up_of_its_training_data(tmp_path, rule):
    rng = np.random.default_rng(0)
    codes = [f"E8{i}{j}" for i, j in rng.integers(4, size=(600, 2))]
    table = pd.DataFrame({"id": np.arange(601) % 60, "dx": [*codes, "I10"]})
    rolled = read_events(table, ["id", "dx"], rollup={"dx": rule}).X
    PoissonCP(2).fit(rolled).save(tmp_path / "model")
    model = load(tmp_path / "model")
    table = table[table.id == 7]
    for raw in (read_events(table, ["id", "dx"]).X, CountTensor.from_frame(table, ["id", "dx"])):
        assert_allclose(model.transform(raw), model.transform(rolled[7]))


@pytest.mark.parametrize("dtype", [None, np.float32])
def test_after_cp_apr_no_known_event_vanishes(dtype):
    model = PoissonCP(10, solver="mu", max_iter=60, dtype=dtype, random_state=1).fit(X[:300])
    assert_allclose(model.transform(X[300:]).sum(axis=1), model.known_events(X[300:]), atol=0.01)


def test_smaller_units_are_refused_but_a_later_year_is_not():
    rng = np.random.default_rng(0)
    facts = {"creatinine": rng.lognormal(4.4, 0.6, 600), "year": 2018 + WARD % 2}
    model = TaGiTeDClassifier(2, **QUICK).fit(X.with_covariates(facts), Y)
    assert len(model.predict(X.with_covariates(facts | {"year": np.full(600, 2021)}))) == 600
    with pytest.raises(ValueError, match="'creatinine' is far outside"):
        model.predict(X.with_covariates(facts | {"creatinine": facts["creatinine"] / 88.4}))
