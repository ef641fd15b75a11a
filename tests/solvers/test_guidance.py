"""What the labels change in the default method, judged on patients that it has not seen."""

import numpy as np
import pytest
from cohorts import demo, grouped
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort

TRAIN = slice(4000)
TEST = slice(4000, None)
X = demo(3000).X.with_covariates({})
Y = demo(3000).y_binary


@pytest.fixture(scope="module")
def cohort():
    return planted_cohort(8000)


def held_out_auc(model, X, y, n_training=4000):
    model.fit(X[:n_training], y[:n_training])
    return roc_auc_score(y[n_training:], model.decision_function(X[n_training:]))


def supports(model):
    return [set(np.flatnonzero(column)) for column in model.factors_[1].T]


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_the_head_is_accurate_and_calibrated(cohort, loss):
    model = TaGiTeDClassifier(loss=loss)
    y = cohort.y_binary[TEST]
    assert held_out_auc(model, cohort.X, cohort.y_binary) > 0.74
    assert model.guidance_ == 1
    scores = model.decision_function(cohort.X[TEST])
    assert LogisticRegression().fit(scores[:, None], y).coef_[0, 0] == pytest.approx(1, abs=0.2)
    assert model.predict_proba(cohort.X[TEST])[:, 1].mean() == pytest.approx(y.mean(), abs=0.025)


def test_a_given_rank_keeps_the_phenotypes_that_predict_on_any_scale(cohort):
    y = 1e6 + 1e3 * cohort.y_continuous
    guided, plain, full = (
        r2_score(y[TEST], model.fit(cohort.X[TRAIN], y[TRAIN]).predict(cohort.X[TEST]))
        for model in (TaGiTeDRegressor(10), TaGiTeDRegressor(10, guidance=0), TaGiTeDRegressor())
    )
    assert guided > max(plain + 0.1, full - 0.03)


def test_shuffled_labels_are_not_learned(cohort):
    y = np.random.default_rng(0).permutation(cohort.y_binary)[TRAIN]
    model, unguided = (TaGiTeDClassifier(guidance=g).fit(cohort.X[TRAIN], y) for g in ("auto", 0))
    assert model.guidance_ == 0
    assert supports(model) == supports(unguided)
    assert roc_auc_score(y, model.decision_function(cohort.X[TRAIN])) < 0.56


def test_codes_that_meet_stay_apart_if_their_risks_differ():
    """Codes 0 to 3 are one condition's, and only 2 and 3 carry a risk."""
    rng = np.random.default_rng(0)
    has = np.hstack(
        [rng.random((6000, 4)) < 0.5 * (rng.random((6000, 1)) < 0.2), rng.random((6000, 40)) < 0.1]
    )
    y = rng.logistic(size=6000) < 1.5 * has[:, 2:4].sum(axis=1) - 2
    assert supports(TaGiTeDClassifier(guidance=0).fit(has, y)) == [{0, 1, 2, 3}]
    model = TaGiTeDClassifier().fit(has, y)
    assert all(codes <= {0, 1, 2, 3} for codes in supports(model) if len(codes) > 1)
    bayes = roc_auc_score(y, has[:, 2:4].sum(axis=1))
    assert roc_auc_score(y, model.decision_function(has)) > bayes - 0.005
    assert len(supports(model)) > 1


def test_labels_never_put_a_code_on_a_card():
    tensor, groups, _ = grouped(6000, 20, 400)
    stranger = np.setdiff1d(np.arange(400), groups)[
        tensor.code_totals().sum(axis=0)[np.setdiff1d(np.arange(400), groups)].argmax()
    ]
    y = tensor.code_totals()[:, [stranger]].toarray()[:, 0] > 0
    cards = supports(TaGiTeDClassifier().fit(tensor, y))
    assert [codes for codes in cards if stranger in codes] == [{stranger}]


@pytest.mark.parametrize("rank", ["auto", 13])
def test_a_rare_risky_code_gets_a_phenotype_of_its_own(rank):
    y = np.random.default_rng(0).random(len(X)) < 0.03
    extra = [[p, X.shape[1], p % X.shape[2]] for p in np.flatnonzero(y)]
    tensor = CountTensor(np.r_[X.coords, extra], np.r_[X.counts, np.ones(len(extra))])
    model = TaGiTeDClassifier(rank)
    assert held_out_auc(model, tensor, y, 2000) > 0.99
    assert model.predict_proba(tensor[2000:])[:, 1].mean() == pytest.approx(
        y[2000:].mean(), rel=0.1
    )
    assert model.factors_[1][-1].max() == 1


def test_repeats_count_where_they_predict():
    rng = np.random.default_rng(0)
    counts = (rng.random((8000, 60)) < 0.08) * rng.geometric(0.25, (8000, 60))
    counts[:, 0] = rng.geometric(0.25, 8000) - 1
    y = rng.logistic(size=8000) < 1.3 * np.log1p(counts[:, 0]) - 3
    model = TaGiTeDClassifier()
    assert held_out_auc(model, counts, y) > roc_auc_score(y[TEST], counts[TEST, 0]) - 0.01
    assert model.repeats_ == "once"
    assert [each.title for each in model.phenotypes() if each.counts_repeats] == ["0, repeated"]


def test_a_useless_category_costs_nothing_and_a_useful_one_is_learned():
    sites = np.random.default_rng(0).integers(50, size=len(X))
    wider = X.with_covariates({"site": [f"site {site}" for site in sites]})

    def auc(tensor, y):
        return held_out_auc(TaGiTeDClassifier(), tensor, y, 1000)

    assert auc(wider, Y) > auc(X, Y) - 0.005
    assert auc(wider, Y | (sites < 10)) > auc(X, Y | (sites < 10)) + 0.1


@pytest.mark.parametrize("options", [{}, {"guidance": 1}, {"n_components": 5, "guidance": 1}])
def test_with_labels_that_are_noise_few_intervals_exclude_no_effect(options):
    tensor, _, _ = grouped(2000, 20, 400)
    excluded = []
    for seed in range(10):
        y = np.random.default_rng(seed).random(2000) < 0.2
        phenotypes = TaGiTeDClassifier(**options).fit(tensor, y).phenotypes()
        excluded += [p.member_effects["y"].low * p.member_effects["y"].high > 0 for p in phenotypes]
    assert len(excluded) >= 50
    assert np.mean(excluded) <= 0.08
