"""Simulations with a known truth: ties, competing events, weights and leaks."""

import copy

import numpy as np
import pandas as pd
import pytest
from cohorts import demo
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import PoissonRegressor
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival, load
from tagited.evaluation import evaluate, validate
from tagited.evaluation._hazards import PoissonHazards
from tagited.io import read_events
from tagited.report import build_report

COHORT = demo(6000)
X = COHORT.X
Y = COHORT.y_binary
SCORES = 0.5 * np.log1p(COHORT.factors[0][:, 8:12]).sum(axis=1)


def followed(dying, leaving, is_yearly):
    """Return up to five years of follow-up, with these rates of death and of dropping out."""
    rng = np.random.default_rng(0)
    rates = 0.1 * np.exp(SCORES), dying, leaving
    onsets, deaths, ends = (rng.exponential(size=len(X)) / (rate + 1e-12) for rate in rates)
    ends = np.minimum(np.ceil(ends) if is_yearly else ends, 5)
    times = np.min([onsets, deaths, ends], axis=0)
    events = (onsets == times) + 2 * (deaths == times)
    return pd.DataFrame({"event": events, "time": np.ceil(times) if is_yearly else times})


def incidence(y, time):
    if y.event.max() == 1:
        times, survival = kaplan_meier_estimator(y.event == 1, y.time)
        return 1 - survival[times.searchsorted(time, "right") - 1]
    times, curves = cumulative_incidence_competing_risks(y.event, y.time)
    return curves[1, times.searchsorted(time, "right") - 1]


@pytest.mark.parametrize("is_yearly", [False, True])
@pytest.mark.parametrize(("dying", "leaving"), [(0, 0.2), (0.25, 0), (0.25, 0.3)])
def test_the_mean_risk_is_the_cumulative_incidence(dying, leaving, is_yearly):
    y = followed(dying, leaving, is_yearly)
    model = TaGiTeDSurvival(horizon=4).fit(X, y)
    expected = [incidence(y, time) for time in (1, 2, 4)]
    assert_allclose(model.predict_risk(X, [1, 2, 4]).mean(axis=0), expected, rtol=0.04)
    assert model.score(X, y) > 0.55


def test_a_validation_shows_that_death_was_taken_for_censoring():
    y = followed(0.25, 0.3, False)
    naive = TaGiTeDSurvival(horizon=4).fit(X, y.assign(event=y.event == 1))
    ratio = next(r.value for r in validate(naive, X, y).metrics if r.metric == "observed/expected")
    assert ratio == pytest.approx(incidence(y, 4) / naive.predict_risk(X).mean(), rel=0.02)
    assert ratio < 0.8


def test_fine_and_grays_coefficient_is_recovered():
    rng = np.random.default_rng(0)
    n = 20_000
    exposed = rng.integers(2, size=n)
    rates = np.exp(0.7 * exposed)
    draws = rng.random(n)
    # The incidence is 1 − (1 − 0.4 (1 − e⁻ᵗ)) ^ rate, and the others have the competing event.
    reached = (1 - (1 - draws) ** (1 / rates)) / 0.4
    times = -np.log1p(-np.where(reached < 1, reached, rng.random(n)))
    ends = rng.exponential(1.5, n)
    events = np.where(ends < times, 0, 1 + (reached >= 1))
    y = np.rec.fromarrays([np.minimum(times, ends), events], names="time,event")
    tensor = CountTensor(np.c_[np.arange(n), 0 * exposed], np.ones(n))
    model = TaGiTeDSurvival().fit(tensor.with_covariates({"exposed": exposed}), y)
    scores = model.predict(tensor[:2].with_covariates({"exposed": [0, 1]}))
    assert scores[1] - scores[0] == pytest.approx(0.7, abs=0.07)
    baseline = PoissonHazards(PoissonRegressor(alpha=0)).fit(exposed[:, None], y)
    assert baseline.model_.coef_[0] == pytest.approx(0.7, abs=0.07)


def test_competing_events_reach_the_report_and_the_evaluation(tmp_path):
    few = X[:1500]
    y = followed(0.25, 0.1, False)[:1500]
    report = build_report(TaGiTeDSurvival().fit(few, y), few, y)
    report.write_page(tmp_path / "page.html")
    assert "with a competing event first" in (tmp_path / "page.html").read_text("utf-8")
    for performance in report.accuracy[0].by_model.values():
        assert performance.metrics["observed/expected"].value == pytest.approx(1, abs=0.15)
    assert "concordance" in str(evaluate(few[:500], y[:500], ranks=[3], n_folds=2))


def test_one_very_long_follow_up_changes_nothing():
    y = followed(0, 0.1, False)
    odd = y.copy()
    odd.loc[y.time.argmax(), "time"] = 99999
    usual, other = (TaGiTeDSurvival().fit(X, each) for each in (y, odd))
    assert usual.model_.head.tasks[0].baseline.times[-1] == 5
    assert_allclose(other.predict_proba(X), usual.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("kind", ["whole", "fractional", "constant", "repeated ids"])
def test_few_intervals_exclude_a_null_effect(kind):
    rng = np.random.default_rng(0)
    excluded = []
    rows = np.arange(1500).repeat(3 if kind == "repeated ids" else 1)
    weights = {
        "whole": rng.integers(1, 101, 1500),
        "fractional": rng.lognormal(size=1500),
        "constant": np.full(1500, 50),
    }.get(kind)
    for _ in range(15):
        y = (rng.random(1500) < 0.3)[rows]
        model = TaGiTeDClassifier().fit(X[rows], y, sample_weight=weights)
        lows, highs = model.model_.head.intervals[0].T
        excluded += list((lows > 0) | (highs < 0))
    assert np.mean(excluded) <= 0.08


def test_both_pages_say_that_a_model_is_weighted(tmp_path):
    few = X[:1000]
    y = Y[:1000]
    weights = np.arange(1000) % 3 + 1
    TaGiTeDClassifier().fit(few, y, sample_weight=weights).save(tmp_path / "model")
    model = load(tmp_path / "model")
    build_report(model, few, y, sample_weight=weights).write_page(tmp_path / "page.html")
    assert "The patients were weighted" in (tmp_path / "page.html").read_text("utf-8")
    assert "these figures have none" in str(validate(model, X[1000:], Y[1000:]))
    assert "weighted too" in str(validate(model, few, y, sample_weight=weights))
    assert not validate(model.refit_head(few, y), few, y).remarks


def test_weights_reach_an_evaluation_under_metadata_routing():
    def run():
        weights = np.arange(400) % 3 + 1
        y = COHORT.y_continuous[:400]
        return str(evaluate(X[:400], y, ranks=[3], n_folds=2, sample_weight=weights))

    with config_context(enable_metadata_routing=True):
        routed = run()
    assert routed == run()


@pytest.mark.parametrize("wrap", [dict, pd.DataFrame, lambda y: pd.DataFrame(y)["Age"]])
def test_an_outcome_that_is_a_covariate_is_refused(wrap):
    y = wrap({"Age": X.covariates["age"]})
    with pytest.raises(ValueError, match="cannot be among the covariates, but 'Age' is"):
        TaGiTeDRegressor().fit(X, y)


def test_an_outcome_that_is_a_column_of_a_wide_frame_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 3)), columns=[*"abc"])
    for job in (TaGiTeDClassifier().fit, evaluate):
        with pytest.raises(ValueError, match="cannot be among the columns"):
            job(frame, frame["c"])


@pytest.mark.parametrize(("modes", "count"), [(["id", "dx", "y"], None), (["id", "dx"], "y")])
def test_an_outcome_that_gave_codes_or_counts_is_refused(modes, count):
    table = pd.DataFrame({"id": np.arange(1, 61), "dx": "a", "y": [1, 2, 3] * 20})
    cohort = read_events(table, modes, count)
    with pytest.raises(ValueError, match="An outcome cannot be among the"):
        TaGiTeDRegressor().fit(cohort.X, table.y)
    with pytest.raises(ValueError, match="An outcome cannot be among the"):
        cohort.with_labels(table, "y")


def test_fitted_arrays_are_read_only():
    model = TaGiTeDClassifier().fit(X[:1000], Y[:1000])
    for array in (model.coef_, model.intercept_, *model.factors_, copy.deepcopy(model).coef_):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
