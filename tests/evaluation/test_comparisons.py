"""The model against another score of the same patients, and the table of their characteristics."""

import numpy as np
import pytest
from cohorts import demo
from sklearn.metrics import roc_auc_score

from tagited import TaGiTeDClassifier
from tagited.evaluation import validate

COHORT = demo(4000)
X = COHORT.X[1000:]
Y = COHORT.y_binary[1000:]


@pytest.fixture(scope="module")
def model():
    return TaGiTeDClassifier().fit(COHORT.X[:1000], COHORT.y_binary[:1000])


def gain(model, X, y, other):
    metrics = validate(model, X, y, others={"other": other}).metrics
    return next(row for row in metrics if row.metric == "AUC gain over other")


def delong_error(y, first, second):
    """The standard error of a difference of two AUCs (DeLong et al. 1988)."""
    wins = [np.sign(score[y == 1, None] - score[y == 0]) / 2 for score in (first, second)]
    gaps = wins[0] - wins[1]
    return np.sqrt(sum(gaps.mean(axis).var(ddof=1) / gaps.shape[1 - axis] for axis in (0, 1)))


def test_the_paired_interval_agrees_with_delong(model):
    score = model.decision_function(X)
    other = score + np.random.default_rng(0).normal(size=len(X))
    row = gain(model, X, Y, other)
    assert row.value == pytest.approx(roc_auc_score(Y, score) - roc_auc_score(Y, other))
    assert row.high - row.low == pytest.approx(2 * 1.96 * delong_error(Y, score, other), rel=0.15)


def test_the_paired_interval_covers(model):
    rng = np.random.default_rng(0)
    score = model.decision_function(X)
    other = score + rng.normal(size=len(X))
    truth = roc_auc_score(Y, score) - roc_auc_score(Y, other)
    samples = (rng.choice(len(X), 250, replace=False) for _ in range(60))
    intervals = [gain(model, X[rows], Y[rows], other[rows]) for rows in samples]
    assert np.mean([row.low <= truth <= row.high for row in intervals]) >= 0.88


def test_the_characteristics_give_no_small_count(model):
    ward = np.array(["rare"] * 4 + ["east"] * 1496 + ["west"] * 1500)
    table = validate(model, X.with_covariates(X.covariates | {"ward": ward}), Y).characteristics
    cells = [cell for row in table if "ward" in row[0] for cell in row]
    assert any("1,500" in cell for cell in cells)
    assert not any(cell.startswith(("4 ", "1,496")) or "rare" in cell for cell in cells)


def test_another_score_gives_no_small_group_away(model):
    is_man = X.covariates["sex"] == X.covariates["sex"][0]
    is_known = is_man | (np.arange(len(X)) < 6)
    others = {"flag": np.arange(len(X)) < 2, "age": np.where(is_known, X.covariates["age"], np.nan)}
    metrics = validate(model, X, Y, groups=X.covariates["sex"], others=others).metrics
    compared = {(row.group, row.metric) for row in metrics if " of " in row.metric}
    assert compared == {("all", "AUC of age")}


def test_the_drift_of_a_few_patients_names_no_code(model):
    assert {row.kind for row in validate(model, X[:3]).drift} == {"phenotype"}


def test_a_subgroup_that_is_left_out_is_named(model):
    groups = np.array(["east"] * 2000 + ["west"] * 980 + ["north"] * 17 + ["tiny"] * 3)
    remarks = " ".join(validate(model, X, Y, groups=groups).remarks)
    assert "north" in remarks
    assert "tiny" not in remarks
