"""What the default method achieves on patients that it has not seen."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from tagited import PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort

TRAIN, TEST = slice(4000), slice(4000, None)


@pytest.fixture(scope="module")
def cohort():
    return planted_cohort(8000)


@pytest.fixture(scope="module")
def unsupervised(cohort):
    return PoissonCP(random_state=0).fit(cohort.X[TRAIN])


@pytest.fixture(scope="module")
def fit(cohort, unsupervised):
    def fit(estimator, y, labeled=None, **settings):
        model = estimator(init=unsupervised.factors_, random_state=0, **settings)
        return model.fit(cohort.X[TRAIN], y[TRAIN], labeled)

    return fit


def auc(model, cohort):
    return roc_auc_score(cohort.y_binary[TEST], model.decision_function(cohort.X[TEST]))


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_guidance_predicts_better_is_calibrated_and_still_describes(
    cohort, unsupervised, fit, loss
):
    model = fit(TaGiTeDClassifier, cohort.y_binary, loss=loss)
    assert (
        auc(model, cohort) > auc(fit(TaGiTeDClassifier, cohort.y_binary, guidance=0), cohort) + 0.07
    )
    assert model.log_likelihood(cohort.X[TEST]) > unsupervised.score(cohort.X[TEST]) - 0.35
    assert model.guidance_ > 0
    assert model.converged_

    scores, y = model.decision_function(cohort.X[TEST]), cohort.y_binary[TEST]
    assert LogisticRegression().fit(scores[:, None], y).coef_[0, 0] == pytest.approx(1, abs=0.3)
    assert model.predict_proba(cohort.X[TEST])[:, 1].mean() == pytest.approx(y.mean(), abs=0.025)


def test_guidance_helps_a_regression_on_any_scale(cohort, fit):
    y = 1e6 + 1e3 * cohort.y_continuous
    guided, plain = (fit(TaGiTeDRegressor, y, guidance=g).predict(cohort.X[TEST]) for g in (6, 0))
    assert r2_score(y[TEST], guided) > r2_score(y[TEST], plain) + 0.1


def test_shuffled_labels_are_not_learned(cohort, fit):
    y = np.random.default_rng(0).permutation(cohort.y_binary)
    model = fit(TaGiTeDClassifier, y)
    assert model.guidance_ == 0
    assert roc_auc_score(y[TRAIN], model.decision_function(cohort.X[TRAIN])) < 0.56


def test_a_strength_means_the_same_at_any_cohort_size(cohort, unsupervised):
    """The label term's share of the objective stays put when every patient is there twice."""
    X, y, start = (
        cohort.X[:500],
        cohort.y_binary[:500],
        [np.empty((0, 10)), *unsupervised.factors_[1:]],
    )
    model = TaGiTeDClassifier(method="joint", guidance=0.3, init=start, max_iter=2)
    twice = np.tile(np.arange(500), 2)
    ends = [model.fit(X[rows], y[rows]).history_[-1] for rows in (twice[:500], twice)]
    assert ends[0].poisson == pytest.approx(ends[1].poisson, abs=0.005)
