"""Validating a saved model: each metric against its peer, small groups, and the commands."""

import shlex

import numpy as np
import pandas as pd
import pytest
from cohorts import demo
from sklearn import metrics as peers
from sklearn.linear_model import LogisticRegression

from tagited import TaGiTeDClassifier, TaGiTeDSurvival, _metrics, load
from tagited._survival import binarise_at
from tagited.cli import main
from tagited.evaluation import validate

COHORT = demo(4000)
X = COHORT.X
Y = COHORT.y_binary
NEW = slice(2000, None)


@pytest.fixture(scope="module")
def model():
    return TaGiTeDClassifier(random_state=0).fit(X[:2000], Y[:2000])


def test_each_metric_agrees_with_scikit_learn(model):
    y = Y[NEW]
    p = model.predict_proba(X[NEW])[:, 1]
    w = np.random.default_rng(0).gamma(2, size=2000)
    found = {row.metric: row.value for row in validate(model, X[NEW], y, sample_weight=w).metrics}
    line = LogisticRegression(C=1e12, tol=1e-10).fit(
        np.log(p / (1 - p))[:, None], y, sample_weight=w
    )
    expected = {
        "AUC": peers.roc_auc_score(y, p, sample_weight=w),
        "Brier score": peers.brier_score_loss(y, p, sample_weight=w),
        "observed/expected": (w @ y) / (w @ p),
        "calibration slope": line.coef_.item(),
        "sensitivity at 0.2": peers.recall_score(y, p >= 0.2, sample_weight=w),
        "PPV at 0.2": peers.precision_score(y, p >= 0.2, sample_weight=w),
        "net benefit at 0.2": np.average((p >= 0.2) * (y - (1 - y) / 4), weights=w),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert validate(model, X[NEW], 1 - y).metrics[0].high < 0.3


def test_survival_metrics_agree_with_scikit_survival():
    survival, estimators = (
        pytest.importorskip(f"sksurv.{name}") for name in ("metrics", "nonparametric")
    )
    rng = np.random.default_rng(0)
    scores = rng.normal(size=500).round(1)
    times = np.ceil(20 * rng.exponential(np.exp(-scores)))
    events = rng.random(500) < 0.6
    signed = np.where(events, times, -times)
    ones = np.ones(500)
    ours = _metrics.concordance(signed, scores, ones).value
    assert ours == pytest.approx(survival.concordance_index_censored(events, times, scores)[0])
    happened, weights = binarise_at(15.5, signed, ones)
    steps, alive = estimators.kaplan_meier_estimator(events, times)
    assert np.average(happened, weights=weights) == pytest.approx(1 - alive[steps < 15.5][-1])
    y = np.rec.fromarrays([events, times + rng.random(500) / 3])
    happened, weights = binarise_at(15.5, np.where(events, y.f1, -y.f1), ones)
    theirs = survival.cumulative_dynamic_auc(y, y, scores, [15.5])[0][0]
    assert _metrics.auc(happened, scores, weights).value == pytest.approx(theirs)


def test_small_subgroups_are_left_out_and_drift_is_seen(model):
    rows = 2000 + np.flatnonzero((COHORT.factors[0][NEW, 8] > 0) | (np.arange(2000) % 3 == 0))
    groups = np.where(np.arange(len(rows)) < 9, "secret", X.covariates["sex"][rows])
    validation = validate(model, X[rows], Y[rows], groups=groups)
    assert validation.to_frame().group.nunique() == 2  # all, and one sex: the other hides the nine
    assert "secret" not in validation._repr_html_() + str(validation)
    assert all(abs(d.new - d.training) < 1e-3 for d in validate(model, X[:2000], Y[:2000]).drift)
    moved = next(each for each in validation.drift if each.kind == "diagnosis")
    assert (moved.name, moved.new > 1.5 * moved.training) == ("Heart failure", True)


@pytest.mark.parametrize(
    ("target", "metric"), [("stay", "AUC"), ("cost", "R2"), ("stay --time days", "concordance")]
)
def test_fit_validate_refit_and_rename(target, metric, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    days = np.random.default_rng(0).integers(1, 365, len(X)) + 200 * (1 - Y)
    columns = {
        "stay": np.where(Y, "yes", "no"),
        "cost": COHORT.y_continuous,
        "days": days.clip(max=365),
    }
    labels = pd.DataFrame({"id": X.ids, "site": ["<i>", "b"] * 2000, "w": 1.5 + Y, **columns})
    events = pd.DataFrame(
        {
            m: names[X.coords[:, n]]
            for n, (m, names) in enumerate(zip(["id", "dx", "rx"], X.labels, strict=True))
        }
    )
    for name, ids in {"old": X.ids[:2000], "new": X.ids[NEW]}.items():
        events[events.id.isin(ids)].to_csv(f"{name}.csv", index=False)
        labels[labels.id.isin(ids)].to_csv(f"{name}-labels.csv", index=False)

    def run(command):
        assert main(shlex.split(command)) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    old = "old.csv --modes id,dx,rx --labels old-labels.csv"
    run(f"fit {old} --target {target} --weight w --out fit")
    new = f"fit/model.npz new.csv --labels new-labels.csv --target {target} --weight w"
    run(f"validate {new} --group site --out checked")
    found = pd.read_csv("checked/metrics.csv")
    run("validate fit/model.npz new.csv --labels new-labels.csv --group site --out as-fitted")
    pd.testing.assert_frame_equal(pd.read_csv("as-fitted/metrics.csv"), found)
    assert "these figures have none" in run(f"validate {new} --weight '' --out unweighted")
    assert list(found) == ["outcome", "group", "metric", "value", "low", "high"]
    assert (found.group[0], found.metric[0]) == ("all", metric)
    assert found[found.metric == "observed/expected"].value.between(0.8, 1.2).all()
    assert "site=&lt;i&gt;" in (tmp_path / "checked/validation.html").read_text("utf-8")

    before = pd.read_csv("fit/loadings.csv").replace("phenotype 2", "'=<b>ig")
    run("rename fit '2==<b>ig'")
    assert '"name given">=&lt;b&gt;ig' in (tmp_path / "fit/report.html").read_text("utf-8")
    pd.testing.assert_frame_equal(pd.read_csv("fit/loadings.csv"), before)
    run(f"refit {new} --out again")
    old = load("fit/model.npz")
    again = load("again/model.npz")
    assert again.phenotype_names_[1] == "=<b>ig"
    np.testing.assert_array_equal(again.factors_[1], old.factors_[1])
    assert not np.allclose(again.coef_, old.coef_)
    assert "Heart failure" in run("predict again/model.npz new.csv --reasons 2")


def test_no_small_group_lies_between_a_threshold_and_a_point_of_the_curve():
    model = TaGiTeDClassifier(3, random_state=0).fit(X, Y)
    performance = validate(model, X, Y).assessments[0].by_group["all"]
    found = [
        interval.value for name, interval in performance.metrics.items() if "sensitivity" in name
    ]
    gaps = abs(np.subtract.outer(found, performance.roc[:, 1]) * Y.sum()).round()
    assert found
    assert ((gaps == 0) | (gaps >= 11)).all()


def test_thresholds_may_be_an_array(model):
    expected = validate(model, X[NEW], Y[NEW], thresholds=[0.1, 0.3]).metrics
    assert validate(model, X[NEW], Y[NEW], thresholds=np.array([0.1, 0.3])).metrics == expected


def test_competing_events_do_not_stand_in_for_patients_followed_to_the_horizon():
    rng = np.random.default_rng(0)
    times = rng.exponential(10, len(X))
    ends = np.repeat([5, 2], 2000)  # the new patients are followed less long
    events = np.where(times < ends, rng.integers(1, 3, len(X)), 0)
    y = np.rec.fromarrays([events, times.clip(max=ends)], names="event,time")
    fitted = TaGiTeDSurvival().fit(X[:2000], y[:2000])

    rows = validate(fitted, X[NEW], y[NEW], horizon=2).metrics
    [ratio] = [row for row in rows if row.metric == "observed/expected"]
    assert ratio.low < 1 < ratio.high
    [beyond] = validate(fitted, X[NEW], y[NEW], horizon=2.01).assessments
    assert not beyond.by_group
    assert "followed up to the horizon" in beyond.why_unmeasurable


def test_a_horizon_needs_a_time_to_event(model):
    with pytest.raises(ValueError, match="needs a model of a time to event"):
        validate(model, X[NEW], Y[NEW], horizon=5)
