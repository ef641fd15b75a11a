"""What the results draw, the options of `validate`, and the model on raw codes."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cohorts import demo
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tagited import PoissonCP, TaGiTeDClassifier, TaGiTeDSurvival
from tagited.evaluation import raw_code_model, validate

X = demo(1500).X[:700]
Y = demo(1500).y_binary[:700]
NEW = demo(1500).X[700:]
NEW_Y = demo(1500).y_binary[700:]

pytestmark = pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("Agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return TaGiTeDClassifier(5).fit(X, {"stay": Y})


def assert_bars(axes, names, values):
    """The axes show the 20 values that are largest in either direction, the largest on top."""
    order = np.argsort(np.abs(values), kind="stable")[-20:]
    labels = [label.get_text().replace("\n", " ") for label in axes.get_yticklabels()]
    assert_allclose([bar.get_width() for bar in axes.patches], np.array(values)[order], rtol=1e-6)
    assert [label[:20] for label in labels] == [names[i][:20] for i in order]
    assert (np.diff([bar.get_y() for bar in axes.patches]) > 0).all()
    assert not axes.yaxis_inverted()


def test_a_validation_draws_the_mean_risk_and_the_rate_of_each_bin(model):
    axes = validate(model, NEW, NEW_Y).plot()
    curve, diagonal = axes.lines
    risks = model.predict_proba(NEW)[:, 1]
    order = np.argsort(-risks)  # the bins run from the highest risks down
    assert len(curve.get_xydata()) > 2
    for predicted, actual in curve.get_xydata():
        running_means = risks[order].cumsum() / np.arange(1, len(order) + 1)
        size = abs(running_means - predicted).argmin() + 1
        assert predicted == pytest.approx(running_means[size - 1])
        assert actual == pytest.approx(NEW_Y[order[:size]].mean())
        order = order[size:]
    assert len(order) == 0
    assert diagonal.get_slope() == 1
    assert axes.get_xlabel() == "Predicted"
    assert axes.get_ylabel() == "Actual"
    assert [text.get_text().strip() for text in axes.get_legend().get_texts()] == ["stay = 1"]


def test_a_validation_without_labels_draws_the_drift_in_points(model):
    validation = validate(model, NEW)
    names = [row.title or row.name for row in validation.drift]
    changes = [100 * (row.new - row.training) for row in validation.drift]
    assert len(changes) > 20
    assert_bars(validation.plot(), names, changes)


@pytest.mark.parametrize("row", [0, 7])
def test_an_explanation_draws_how_a_row_differs_from_the_mean(model, row):
    explanation = model.explain(NEW)
    axes = explanation.plot(row)
    contributions = explanation.contributions
    scores = model.decision_function(NEW)
    assert_bars(axes, explanation.names, contributions[row] - contributions.mean(axis=0))
    total = sum(bar.get_width() for bar in axes.patches)
    assert total == pytest.approx(scores[row] - scores.mean())


def test_unsupervised_phenotypes_draw_their_shares():
    decomposition = PoissonCP(4, max_iter=5).fit(X)
    phenotypes = decomposition.phenotypes()
    axes = phenotypes.plot()
    shares = decomposition.weights_ / decomposition.weights_.sum()
    assert_bars(axes, [phenotype.heading for phenotype in phenotypes], shares)
    assert axes.get_xlabel() == "Share of events"


@pytest.mark.parametrize("settings", [{"method": "joint"}, {"solver": "mu"}], ids=["joint", "mu"])
def test_the_drift_of_a_dense_model_is_in_shares_of_the_events_as_given(settings):
    dense = TaGiTeDClassifier(3, guidance=0, max_iter=5, random_state=0, **settings).fit(X, Y)
    drift = validate(dense, NEW).to_frame()
    phenotypes = drift[drift.kind == "phenotype"].set_index("name").loc[dense.phenotype_names_]
    diagnoses = drift[drift.kind == X.modes[1]].set_index("name")
    assert len(diagnoses) == 10
    for column, patients in {"training": X, "new": NEW}.items():
        loadings = dense.transform(patients).sum(axis=0)
        events = pd.Series(patients.counts).groupby(X.labels[1][patients.coords[:, 1]]).sum()
        assert_allclose(phenotypes[column], loadings / loadings.sum(), rtol=1e-3)
        assert_allclose(diagnoses[column], events[diagnoses.index] / events.sum(), rtol=1e-3)


@pytest.mark.parametrize("ids_are_the_index", [True, False])
def test_a_frame_of_groups_is_joined_by_id(model, ids_are_the_index):
    sites = np.random.default_rng(0).integers(1, 3, len(NEW))
    groups = pd.DataFrame({"sex": NEW.covariates["sex"], "site": sites})
    shuffled = groups.set_index(pd.Index(NEW.ids, name=NEW.modes[0])).sample(frac=1, random_state=0)
    given = shuffled if ids_are_the_index else shuffled.reset_index()
    risks = model.predict_proba(NEW)[:, 1]
    expected = {"all": roc_auc_score(NEW_Y, risks)}
    for column in groups:
        for level, rows in groups.groupby(column).indices.items():
            expected[f"{column}={level}"] = roc_auc_score(NEW_Y[rows], risks[rows])
    metrics = validate(model, NEW, NEW_Y, groups=given).metrics
    found = {row.group: row.value for row in metrics if row.metric == "AUC"}
    assert found == pytest.approx(expected)


def test_a_time_to_event_is_judged_by_the_given_horizon():
    days = np.where(Y, np.random.default_rng(0).uniform(1, 700, len(Y)), 730)  # no one leaves early
    followed = np.rec.fromarrays([Y == 1, days], names="event,time")
    survival = TaGiTeDSurvival(4, horizon=700).fit(X, followed)
    metrics = validate(survival, X, followed, horizon=300).to_frame().set_index("metric")
    risks = survival.predict_risk(X, [300])[:, 0]
    happened = days <= 300
    assert metrics.outcome.str.endswith(" by 300").all()
    assert metrics.value["AUC"] == pytest.approx(roc_auc_score(happened, risks))
    assert metrics.value["Brier score"] == pytest.approx(np.mean((happened - risks) ** 2))
    assert metrics.value["observed/expected"] == pytest.approx(happened.sum() / risks.sum())


@pytest.mark.parametrize("classes", [["absent", "present"], ["absent", "old", "young"]], ids=len)
def test_the_raw_code_model_learns_classes_that_a_code_and_a_covariate_define(classes):
    cohort = demo(1500).X
    commonest = np.bincount(cohort.coords[:, 1]).argmax()
    has_code = np.isin(np.arange(1500), cohort.coords[cohort.coords[:, 1] == commonest, 0])
    is_young = cohort.covariates["age"] < np.median(cohort.covariates["age"])
    places = has_code * (1 + is_young * (len(classes) - 2))
    y = np.array(classes)[places]
    ridge = raw_code_model("classification").fit(X, y[:700])
    chances = ridge.predict_proba(NEW)
    of_the_truth = chances[np.arange(len(NEW)), places[700:]]
    assert ridge.classes_.tolist() == classes
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(ridge.predict(NEW), np.array(classes)[chances.argmax(axis=1)])
    assert np.mean(ridge.predict(NEW) == y[700:]) > 0.9
    assert ridge.score(NEW, y[700:]) == pytest.approx(np.log(of_the_truth).mean())


def test_the_raw_code_models_decision_is_the_log_odds():
    ridge = raw_code_model("classification").fit(X, Y)
    assert_allclose(expit(ridge.decision_function(NEW)), ridge.predict_proba(NEW)[:, 1])
