"""The fit's rules hold for rows that repeat an id, and for odd but legal parameters."""

import numpy as np
import pandas as pd
import pytest
from cohorts import demo

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival, load

N = 400
PAIR = {"phenotype": ["pair", "pair"], "code": ["a", "b"]}


def make_cohort(n_with_pair):
    """Return patients of whom the first few have the codes a and b, and their labels."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, (N, 6))
    counts[:, :2] = 0
    counts[:n_with_pair, :2] = 1
    X = CountTensor(np.argwhere(counts), counts[counts > 0], labels=[range(N), list("abcdef")])
    return X, rng.integers(2, size=N)


@pytest.mark.parametrize(
    ("n_members", "repeated", "expected"),
    [(4, range(4), np.nan), (14, range(14), 14 / N), (N - 4, range(N - 4, N), np.nan)],
)
def test_prevalence_counts_persons(n_members, repeated, expected):
    X, y = make_cohort(n_members)
    rows = np.append(np.arange(N), np.repeat(repeated, 3))
    model = TaGiTeDClassifier(definitions=PAIR, shareable=False).fit(X[rows], y[rows])
    assert model.prevalence_[0] == pytest.approx(expected, nan_ok=True)


def test_one_persons_time_is_neither_the_horizon_nor_an_edge():
    X, events = make_cohort(50)
    times = np.random.default_rng(1).uniform(1, 700, N)
    times[:2] = 733.125, 301.375
    events[:2] = 0, 1
    rows = np.append(np.arange(N), np.repeat([0, 1], 20))
    y = np.rec.fromarrays([events > 0, times], names="event,time")
    [task] = TaGiTeDSurvival().fit(X[rows], y[rows]).model_.head.tasks
    [once] = TaGiTeDSurvival().fit(X, y).model_.head.tasks
    assert task.horizon == once.horizon
    assert not np.isin(task.baseline.times, times).any()


@pytest.mark.parametrize("patient", [10, 50, 90])
def test_one_persons_label_on_many_rows_makes_none_of_their_codes_a_phenotype(patient):
    rows = np.append(np.arange(700), np.full(11, patient))
    X = demo(700).X[rows]
    noise = np.random.default_rng(patient).normal(size=700)[rows]
    for model, y in [
        (TaGiTeDClassifier(), rows == patient),
        (TaGiTeDRegressor(), noise + 60 * (rows == patient)),
    ]:
        assert (model.fit(X, y).model_.sparse.lone_codes < 0).all()


@pytest.mark.parametrize("guidance", [0, 1])
def test_a_defined_lone_code_does_not_lower_a_rank_that_needs_empty_phenotypes(guidance):
    definitions = {"phenotype": ["lone"], "code": ["c"]}
    model = TaGiTeDClassifier(10, definitions=definitions, guidance=guidance)
    assert model.fit(*make_cohort(50)).n_components_ == 10


def test_a_card_that_is_one_person_has_no_weight_in_the_file(tmp_path):
    counts = np.random.default_rng(0).poisson(0.1, (N, 30))
    counts[:, :2] = 0
    counts[:12, :2] = 1
    X = CountTensor(np.argwhere(counts), counts[counts > 0], labels=[range(N), range(30)])
    rows = np.append(np.arange(N), np.zeros(30, int))
    model = TaGiTeDClassifier(shareable=False, guidance=0).fit(X[rows], rows % 2)
    [theirs] = np.flatnonzero(model.factors_[1][0])
    assert model.weights_[theirs]
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.weights_[theirs] == 0
    assert not loaded.factors_[1][:, theirs].any()
    assert not loaded.model_.sparse.lifts[:, [theirs]].nnz


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"seeds": {"s": 3}}, "must be a list of codes"),
        ({"class_weights": pd.Series({0: 1, 1: 2})}, "class_weights must be"),
        ({"class_weights": np.array([1, 2])}, "class_weights must be"),
    ],
)
def test_a_parameter_of_the_wrong_type_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        TaGiTeDClassifier(**parameters).fit(*make_cohort(50))
