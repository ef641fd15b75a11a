"""Time to event, expected cost, weights, intervals, and living with a fitted model."""

import numpy as np
import pandas as pd
import pytest
from cohorts import demo, similarities
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tagited import TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival, load
from tagited.evaluation import validate
from tagited.io import Dates, Events, Outcome, build_cohort

COHORT = demo(6000)
X = COHORT.X
Y = COHORT.y_binary
COSTS = COHORT.y_continuous
SCORES = 0.5 * np.log1p(COHORT.factors[0][:, 8:12]).sum(axis=1)


def followed(leaving):
    """Return five years of follow-up, with a hazard that rises, and the true five-year risks."""
    rng = np.random.default_rng(0)
    onsets = np.sqrt(rng.exponential(1 / (0.008 * np.exp(SCORES))))
    ends = np.minimum(rng.exponential(1 / leaving, len(X)), 5)
    y = np.rec.fromarrays([onsets <= ends, np.minimum(onsets, ends)], names="died,years")
    return y, -np.expm1(-0.008 * np.exp(SCORES) * 25)


def test_a_group_that_drops_out_more_gets_the_same_risks(tmp_path):
    leaves = np.arange(len(X)) % 2 == 1
    y, risks = followed(np.where(leaves, 0.28, 0.04))
    tensor = X.with_covariates({"leaves": leaves})
    model = TaGiTeDSurvival(random_state=0).fit(tensor, y)
    early, late = model.predict_risk(tensor, [2, 5]).T
    assert_allclose([late[leaves].mean(), late[~leaves].mean()], risks.mean(), rtol=0.1)
    assert early.mean() == pytest.approx((1 - (1 - risks) ** (4 / 25)).mean(), rel=0.15)
    assert np.corrcoef(late, risks)[0, 1] > 0.85
    assert model.score(tensor, pd.DataFrame({"event": y.died, "time": y.years})) > 0.6
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(tensor)[:, 1], late)
    with pytest.raises(ValueError, match="where follow-up ended"):
        model.predict_risk(tensor, [6])


@pytest.mark.parametrize("ends_at_the_event", [False, True])
def test_a_cohort_that_is_not_followed_to_the_end_keeps_its_true_rate(ends_at_the_event, tmp_path):
    rng = np.random.default_rng(0)
    ids = np.arange(4000)
    index = np.datetime64("2020-01-01")
    onsets, ends = (np.ceil(rng.exponential(mean, len(ids))).astype(int) for mean in (3000, 900))
    seen = onsets <= ends
    ends = np.minimum(ends, onsets) if ends_at_the_event else ends
    design = {"patient": "id", "date": "day"}
    cohort = build_cohort(
        Events({"id": ids, "day": index + 0 * ids, "code": ids % 3 + 1}, codes="code", **design),
        index_date="2020-01-01",
        observation_days=1,
        outcome=Outcome({"id": ids[seen], "day": index + onsets[seen]}, **design),
        prediction_days=600,
        follow_up_end=Dates({"id": ids, "day": index + ends}, **design),
    )
    target = cohort.targets["outcome"]
    assert np.nanmean(target.values) == pytest.approx(1 - np.exp(-600 / 3000), rel=0.08)
    assert_array_equal(target.survival["time"], np.minimum(np.minimum(onsets, ends), 600))
    assert_array_equal(target.survival["event"], seen & (onsets <= 600))
    cohort.write(tmp_path / "events.csv", tmp_path / "labels.csv")
    read = cohort.with_labels(tmp_path / "labels.csv", "outcome").targets["outcome"]
    assert_array_equal(read.follow_up, target.follow_up)


def test_expected_cost_adds_up_in_any_unit():
    dollars, cents = (
        TaGiTeDRegressor(loss="tweedie", random_state=0).fit(X[:4000], unit * COSTS[:4000])
        for unit in (1, 100)
    )
    predicted = dollars.predict(X[4000:])
    explanation = dollars.explain(X[4000:])
    assert predicted.sum() == pytest.approx(COSTS[4000:].sum(), rel=0.1)
    assert_allclose(np.exp(explanation.intercept + explanation.contributions.sum(1)), predicted)
    assert_allclose(cents.predict(X[4000:]), 100 * predicted, rtol=0.01)
    with pytest.raises(ValueError, match="at least 0"):
        dollars.fit(X, COSTS - 1000)


def test_every_loss_at_once():
    tasks = {"stay": "hinge", "cost": "tweedie", "death": "survival"}
    y, risks = followed(0.1)
    model = TaGiTeD(tasks=tasks, random_state=0).fit(X, {"stay": Y, "cost": COSTS, "death": y})
    assert model.predict(X)["cost"].mean() == pytest.approx(COSTS.mean(), rel=1e-4)
    assert model.predict_risk(X, [5]).mean() == pytest.approx(risks.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (TaGiTeDClassifier(), Y),
        (TaGiTeDRegressor(), np.log(COSTS)),
        (TaGiTeDRegressor(loss="tweedie"), COSTS),
    ],
)
def test_only_the_ratios_of_the_weights_matter(model, y):
    weights = np.random.default_rng(0).integers(4, size=1500)
    fits = [clone(model).fit(X[:1500], y[:1500], sample_weight=s * weights) for s in (1, 0.3, 1e4)]
    for other in fits[1:]:
        assert_allclose(other.coef_, fits[0].coef_, rtol=1e-6, atol=1e-9)
    new = np.arange(1500, 3000)
    weighted = fits[0].refit_head(X[new], y[new], sample_weight=weights)
    assert_array_equal(weighted.transform(X[:9]), fits[0].transform(X[:9]))


def test_survey_weights_reach_the_head_whatever_their_scale():
    weights = np.where(Y, 0.5, 1.5)
    small, large = (
        TaGiTeDClassifier(random_state=0).fit(X, Y, sample_weight=s * weights) for s in (1, 1e4)
    )
    risks = small.predict_proba(X)[:, 1]
    assert np.average(risks, weights=weights) == pytest.approx(
        np.average(Y, weights=weights), rel=0.01
    )
    assert_allclose(large.predict_proba(X)[:, 1], risks, atol=1e-4)


def test_intervals_cover_the_true_effects():
    tensor = X[:1200]
    covered = []
    unguided = TaGiTeDClassifier(guidance=0).fit(tensor, Y[:1200])
    features = np.log1p(unguided.transform(tensor))
    effects = np.linspace(-0.5, 0.5, features.shape[1])
    scores = (features - features.mean(0)) / features.std(0) @ effects - 1
    for seed in range(12):
        y = np.random.default_rng(seed).logistic(size=len(scores)) < scores
        model = TaGiTeDClassifier(random_state=seed).fit(tensor, y)
        matches = similarities(unguided.factors_, model.factors_)
        partners = matches.argmax(axis=0)
        is_card = matches.max(axis=0) > 0.9
        low, high = np.transpose([each.intervals["y"] for each in model.phenotypes()])
        covered += list(((low < effects[partners]) & (effects[partners] < high))[is_card])
        assert model.guidance_ > 0
        assert np.median(high - low) < 0.8
    assert np.mean(covered) >= 0.9


def test_a_two_valued_covariate_has_one_effect():
    smokes = np.random.default_rng(0).random(len(X)) < 0.3
    y = np.random.default_rng(1).logistic(size=len(X)) < smokes - 1
    for column in (smokes * 1, np.where(smokes, "yes", "no")):
        head = (
            TaGiTeDClassifier(random_state=0)
            .fit(X.with_covariates({"smokes": column}), y)
            .model_.head
        )
        names, effects = head.other_effects
        low, high = head.intervals[0, -1]
        assert len(names) == 7
        assert low < min(effects[0, -1], 1) < max(effects[0, -1], 1) < high


def test_names_reasons_and_notebook_views():
    import matplotlib.figure

    model = TaGiTeDClassifier(random_state=0).fit(X, Y)
    [heart] = (each.name for each in model.phenotypes() if each.title.startswith("Heart failure"))
    model.rename_phenotypes({heart: "<Heart>"})
    patient = X[[COHORT.factors[0][:, 8].argmax()]]
    [reason] = (each for each in model.reasons(patient)[0] if each.name == "<Heart>")
    assert {"Heart failure", "Atrial fibrillation", "Carvedilol", "Apixaban", "Edema"} & set(
        reason.codes
    )
    explanation = model.explain(patient)
    assert explanation.to_frame().loc[patient.ids[0], "<Heart>"] == reason.contribution
    assert "<Heart>" in set(model.phenotypes().to_frame().phenotype)
    for result in (model.explain(X[:300]), model.phenotypes()):
        assert "&lt;Heart&gt;" in result._repr_html_()
        assert result.plot(axes=matplotlib.figure.Figure().add_subplot()).patches
    with pytest.raises(ValueError, match="name of its own"):
        model.rename_phenotypes({"<Heart>": "age"})


def test_a_horizon_is_well_followed_and_never_moved_in_silence():
    rng = np.random.default_rng(0)
    onsets = rng.exponential(1000 / np.exp(SCORES[:600]))
    ends = rng.uniform(30, 700, 600)

    def until(end):
        return pd.DataFrame(
            {
                "event": onsets < np.minimum(ends, end),
                "time": np.min([onsets, ends], 0).clip(max=end),
            }
        )

    model = TaGiTeDSurvival(random_state=0).fit(X[:600], {"death": until(999)})
    horizon = model.model_.head.tasks[0].horizon
    assert (horizon % 10, 60 <= (until(999).time >= horizon).sum() < 90) == (0, True)
    assert validate(model, X[:600], until(999)).metrics[0][:3] == ("death", "all", "concordance")
    assert validate(model, X[:600], until(90)).metrics[0].outcome == "death by 90"
    with pytest.raises(ValueError, match="its horizon"):
        model.refit_head(X[:600], until(90))


def test_a_refit_keeps_the_outputs_and_a_few_amounts_are_refused():
    few = X[:300]
    logs = np.log(COSTS[:300])
    model = TaGiTeDRegressor(2, guidance=0).fit(few, {"a": logs, "b": -logs})
    for y in ({"b": -logs, "a": logs}, np.column_stack([logs, -logs])):
        refitted = model.refit_head(few, y)
        assert (refitted.output_names_, refitted.predict(few)[:, 0].min() > 0) == (["a", "b"], True)
    with pytest.raises(ValueError, match="above 0 in 11"):
        TaGiTeDRegressor(loss="tweedie").fit(few, COSTS[:300] * (np.arange(300) < 10))
