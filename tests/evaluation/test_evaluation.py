import csv

import numpy as np
import pytest
from cohorts import demo
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error

from tagited import CountTensor, _metrics
from tagited.datasets import demo_cohort
from tagited.evaluation import (
    _methods,
    _protocol,
    _raw_codes,
    boosted_code_model,
    compare_ranks,
    evaluate,
    factor_match,
    raw_code_model,
)
from tagited.evaluation._study import Study

COHORT = demo_cohort(600, seed=1)
X = COHORT.X.with_covariates({})
STAY = COHORT.y_binary
COST = np.log(COHORT.y_continuous)
QUICK = {"n_folds": 2, "n_resamples": 50, "max_iter": 2, "guidance": 1.0}


@pytest.fixture(scope="module", autouse=True)
def small_forests():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_protocol, "N_TREES", 5)
        yield


@pytest.fixture(scope="module")
def classes():
    return evaluate(X, STAY, ranks=[2, 8], **QUICK)


@pytest.fixture(scope="module")
def numbers():
    return evaluate(X, COST, ranks=[2, 8], **QUICK)


def test_the_split_is_ten_to_seven_to_three_by_class_and_skips_unlabelled_patients():
    y = np.where(np.arange(600) < 400, STAY, np.nan)
    parts = Study.from_input(X, y, None).split(seed=3)
    assert [len(part) for part in parts] == [200, 140, 60]
    assert_array_equal(np.sort(np.concatenate(parts)), np.arange(400))
    for part in parts:
        assert abs(y[part].sum() - len(part) * np.nanmean(y)) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_weighted_metrics_equal_scikit_learns_on_the_resampled_rows(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=80)
    values = rng.normal(size=80)
    scores = rng.integers(9, size=80) / 4
    weights = rng.integers(4, size=(3, 80))
    for ours, theirs, truth in [
        (_metrics.auc, roc_auc_score, y),
        (_metrics.r2, r2_score, values),
        (_metrics.rmse, root_mean_squared_error, values),
    ]:
        expected = [theirs(truth.repeat(row), scores.repeat(row)) for row in weights]
        assert_allclose([ours(truth, scores, row).value for row in weights], expected)


def test_resamples_are_paired_and_spread_as_theory_says():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(1000) < 200)
    scores = rng.random(1000)
    first = _metrics.auc(y * 1, scores, np.ones(1000))
    second = _metrics.auc(y * 1, 2 * scores, np.ones(1000))
    found = _metrics.intervals({"AUC": first, "gain": first - second}, np.arange(1000), 2500)
    _, low, high = found["AUC"]
    assert found["gain"] == (0, 0, 0)
    # The standard deviation of Mann and Whitney's statistic for a score that knows nothing.
    assert (high - low) / 3.92 == pytest.approx(np.sqrt(1001 / (12 * 200 * 800)), rel=0.1)
    twice = _metrics.auc(np.tile(y * 1, 2), np.tile(scores, 2), np.ones(2000))
    _, *same = _metrics.intervals({"AUC": twice}, np.tile(np.arange(1000), 2), 2500)["AUC"]
    assert same == pytest.approx([low, high])


def test_every_method_meets_every_model_at_the_rank_that_validated_best(classes):
    found = {(score.method, score.model): score for score in classes.scores}
    for method in ["Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR", "TaGiTeD-Log", "TaGiTeD-Hinge"]:
        for model in ["LR", "RF", "SVM"]:
            curve = [p for p in classes.curves if (p.method, p.model) == (method, model)]
            best = max(curve, key=lambda point: point.validation)
            assert [point.rank for point in curve] == [2, 8]
            assert (found[method, model].rank, found[method, model].value) == (best.rank, best.test)
    for key in [("Raw codes", "linear"), ("Raw codes", "boosting"), ("TaGiTeD-Log", "own head")]:
        assert 0.6 < found[key].value <= found[key].high
    for gain in classes.differences:
        ours = found[gain.method, gain.model]
        theirs = found[gain.rival_method, gain.rival_model]
        assert gain.value == pytest.approx(ours.value - theirs.value)
    assert len(classes.differences) == 2 * 4 * 4


def test_r2_and_rmse_describe_the_same_predictions(numbers):
    r2s, rmses = ([s.value for s in numbers.scores if s.metric == m] for m in ("R2", "RMSE"))
    assert len(r2s) == 9
    assert_allclose(r2s, 1 - np.square(rmses) / COST[numbers.split.test].var())
    assert max(r2s) > 0.2


def test_test_labels_change_no_choice_and_no_prediction(numbers, monkeypatch):
    seen = []

    def recording(y, scores, weights):
        seen.append(scores)
        return _metrics.rmse(y, scores, weights)

    monkeypatch.setitem(_metrics.METRICS["regression"], "RMSE", recording)
    changed = COST.copy()
    changed[numbers.split.test] = -COST[numbers.split.test[::-1]]
    first, second = (evaluate(X, y, ranks=[2, 8], **QUICK) for y in (COST, changed))
    assert [point[:4] for point in first.curves] == [point[:4] for point in second.curves]
    assert first.scores == numbers.scores != second.scores
    assert len(seen) == 18
    assert_array_equal(seen[:9], seen[9:])


@pytest.mark.parametrize("method", [*_methods.BASELINES, "TaGiTeD-Quad"])
def test_features_are_standardised_and_a_patients_own(method):
    options = {"random_state": 0, "max_iter": 2, "guidance": 1.0}
    fitted = _methods.Representation(
        method, 4, Study.from_input(X[:400], COST[:400], None), options
    )
    features = fitted.training_features
    assert features.shape == (400, 4)
    assert_allclose(features.mean(axis=0), 0, atol=1e-9)
    assert_allclose(features.std(axis=0), 1, atol=0.02)
    assert_allclose(fitted.transform(X[400:402]), fitted.transform(X[400:])[:2], atol=1e-7)


def outcome_of(kind, signal):
    noise = np.random.default_rng(1).gumbel(size=(3, 600))
    if kind == "three classes":
        return np.array(["low", "mid", "high"])[(noise + np.outer([-3, 0, 3], signal)).argmax(0)]
    if kind == "time":
        times = np.exp(-noise[0] - 3 * signal)
        return np.rec.fromarrays([times < 1, times.clip(max=1)], names="event,time")
    return np.exp(signal + noise[0] / 10) if kind == "cost" else noise[0] + 3 * signal > 0


@pytest.mark.parametrize(
    ("kind", "method", "least"),
    [
        ("two classes", "Hinge", 0.75),
        ("three classes", "Log", 0.7),
        ("time", "Survival", 0.7),
        ("cost", "Tweedie", 0.2),
    ],
)
def test_every_model_gets_the_covariates_for_every_kind_of_outcome(kind, method, least):
    rng = np.random.default_rng(0)
    age = rng.normal(size=600)
    weights = rng.uniform(0.5, 2, 600)
    with_age = X.with_covariates({"age": age})
    y = outcome_of(kind, age)
    result = evaluate(with_age, y, sample_weight=weights, ranks=[3], **QUICK)
    scores = [score for score in result.scores if score.metric == result.metric]
    assert f"TaGiTeD-{method}" in {score.method for score in scores}
    assert min(score.value for score in scores if score.model != "RF") > least
    ranks = compare_ranks(with_age, y, ranks=[3], n_seeds=2, max_iter=2)
    assert ranks.rows[0].accuracy > least


def test_weights_reach_the_fits_and_the_metrics():
    age = np.random.default_rng(0).normal(size=600)
    is_heavy = np.arange(600) % 3 == 0
    y = np.where(is_heavy, age, -age)
    weights = np.where(is_heavy, 1000, 1)
    result = evaluate(X.with_covariates({"age": age}), y, sample_weight=weights, ranks=[2], **QUICK)
    assert min(score.value for score in result.scores if score.metric == "R2") > 0.5


def test_the_mean_auc_equals_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    scores = rng.dirichlet([1] * 3, 90)
    expected = roc_auc_score(y, scores, multi_class="ovr")
    assert _metrics.mean_auc(y, scores, np.ones(90)).value == pytest.approx(expected)


def test_a_rank_above_the_number_of_codes_and_an_outcome_of_mostly_zeros():
    dense = np.random.default_rng(0).poisson(0.5, (200, 3, 2))
    y = np.where(dense[:, 0, 0] > 1, np.arange(200.0), 0)
    result = evaluate(dense, y, ranks=[60], **QUICK)
    assert np.isfinite([score[-3:] for score in result.scores]).all()


def test_files_hold_the_results(classes, numbers, tmp_path):
    pytest.importorskip("matplotlib")
    for result, figures in [(classes, "auc_lr auc_rf auc_svm time"), (numbers, "r2_linearr time")]:
        folder = tmp_path / result.kind
        result.write(folder)
        assert sorted(path.stem for path in folder.glob("*.png")) == figures.split()
        rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
        assert [float(row["value"]) for row in rows] == [score.value for score in result.scores]
        assert f"{result.scores[0].value:.3f} [" in (folder / "evaluation.txt").read_text()
        assert all(0 < t.seconds_per_iteration < t.seconds for t in result.timings)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (STAY[:-1], {}, "599 values for 600 patients"),
        (np.zeros(600), {}, "two different outcomes"),
        (np.arange(600) < 5, {}, "20 patients of each class, not 5"),
        (np.resize(["a", "b"] * 100 + ["c"], 600), {}, "20 patients of each class, not 2"),
        (STAY, {"kind": "survival"}, "structured array"),
        (np.rec.fromarrays([np.arange(600) < 3, np.arange(600.0)]), {}, "with the event, not 3"),
        (np.resize([1, 2, np.inf], 600), {}, "finite numbers"),
        (STAY, {"kind": "binary"}, "kind must be"),
        (STAY, {"ranks": []}, "at least one rank"),
        (STAY, {"ranks": [5, 0]}, "Each rank"),
        (STAY, {"n_folds": 200}, "number of folds"),
        (STAY, {"methods": ["TaGiTeD-Quad"]}, "each method must be one of"),
        (STAY, {"method": "both"}, "method must be one of"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(X, y, **options)


def test_raw_code_models_learn_from_a_side_matrix_too():
    side = np.random.default_rng(0).poisson(0.5, (600, 2))
    both = X.with_side(side)
    y = np.log1p(side[:, 0])
    for model in (raw_code_model("regression"), boosted_code_model("regression")):
        assert model.fit(both[:400], y[:400]).score(both[400:], y[400:]) > 0.7


def test_dense_models_get_the_commonest_codes(monkeypatch):
    monkeypatch.setattr(_raw_codes, "MAX_DENSE_CODES", 2)
    totals = _raw_codes.log_code_totals([[9, 1, 0, 1], [0, 1, 0, 1]])
    assert_allclose(_raw_codes.CommonCodes().fit_transform(totals), np.full((2, 2), np.log(2)))


def test_factor_match_ignores_order_and_scale():
    factors = [np.eye(4)[:, :3], np.eye(5)[:, :3]]
    assert factor_match(factors, [3 * f[:, ::-1] for f in factors]) == pytest.approx(1)
    assert factor_match(factors, [np.eye(4)[:, 1:], np.eye(5)[:, 1:4]]) == pytest.approx(2 / 3)


def test_held_out_likelihood_and_stability_peak_at_the_planted_rank():
    rng = np.random.default_rng(0)
    loadings = rng.gamma(0.5, 20, (300, 4))
    codes = [rng.dirichlet([0.2] * 30, 4).T for _ in range(2)]
    counts = rng.poisson(np.einsum("pr,dr,mr->pdm", loadings, *codes))
    few, right, many = compare_ranks(counts, ranks=[2, 4, 24], n_seeds=2).rows
    assert max(few.log_likelihood, many.log_likelihood) < right.log_likelihood
    assert many.stability < 0.9 < right.stability
    assert right.accuracy is None


def test_comparing_ranks_never_reads_the_test_part(numbers):
    options = {"ranks": [3], "n_seeds": 2, "max_iter": 2, "guidance": 1.0}
    is_test = np.isin(np.arange(600), numbers.split.test)
    other = CountTensor(
        X.coords, X.counts * np.where(is_test, 7, 1)[X._entry_rows], labels=X.labels
    )
    first = compare_ranks(X, COST, **options)
    assert first.rows == compare_ranks(other, np.where(is_test, 0, COST), **options).rows
    assert first.metric == "R2"
    assert first.rows[0].accuracy > 0


def test_one_pair_of_samples_has_no_spread_of_stability():
    X = demo(400).X
    y = demo(400).y_binary
    [row] = compare_ranks(X, y, ranks=[4], n_seeds=2).rows
    assert 0 < row.stability <= 1
    assert np.isnan(row.stability_sd)
