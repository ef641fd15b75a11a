import re

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from tagited._model import FittedTask
from tagited._small_groups import format_partition, format_rounded
from tagited.evaluation._performance import KnownOutcomes, Performance, bin_edges, is_small


def measured(truth, predictions, is_class, persons):
    task = FittedTask("y", "log", 0, [0, 1]) if is_class else FittedTask("y", "quadratic", 0)
    return Performance.measure(
        KnownOutcomes(task.outputs[0], np.arange(len(truth)), truth, np.ones(len(truth)), persons),
        predictions,
    )


@pytest.mark.parametrize("total", [12, 20, 21, 22, 31, 1000, 1009, 1011])
def test_a_partition_reads_the_same_for_any_small_group(total):
    readings = {tuple(format_partition([total - few, few])) for few in range(1, 11)}
    assert len(readings) == 1
    assert len({format_rounded(total - few, total) for few in range(11)}) == 1


def test_a_partition_is_exact_only_without_a_small_group():
    assert format_partition([700, 289, 11]) == ["700 (70%)", "289 (29%)", "11 (1%)"]
    assert format_partition([703, 294, 3]) == ["about 700", "about 300", "fewer than 11"]
    assert not re.search(r"\d", "".join(format_partition([10, 10, 10])))


@pytest.mark.parametrize("counts", [(1, 510, 470), (10, 509, 449), (1, 70, 30), (3, 250, 250, 90)])
def test_a_small_group_cannot_be_derived_from_the_others_and_the_total(counts):
    _, first, second, *rest = counts
    alike = {
        few
        for few in range(1, 11)
        for shift in range(-20, 21)
        if format_partition([few, first + shift, second + counts[0] - few - shift, *rest])
        == format_partition(counts)
    }
    assert len(alike) >= 7


@pytest.mark.parametrize("seed", range(30))
def test_no_bin_holds_a_small_group(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(30, 2000)
    truth = np.arange(n) < rng.integers(11, n - 10)
    truth = truth[np.argsort(np.arange(n) + rng.normal(0, n * rng.choice([0, 0.05, 1]), n))]
    tallies = np.pad(np.c_[~truth, truth].cumsum(axis=0), ((1, 0), (0, 0)))
    candidates = np.unique(np.r_[0, rng.integers(n, size=rng.integers(n)), n])
    edges = bin_edges(candidates, tallies, 40)
    assert (edges[0], edges[-1]) == (0, n)
    assert np.isin(edges, candidates).all()
    assert np.diff(edges).min() >= 11
    assert not is_small(np.diff(tallies[edges], axis=0)).any()


def test_scores_are_exact_and_curves_are_binned():
    rng = np.random.default_rng(0)
    risk = rng.beta(2, 6, 3000).round(2)
    truth = rng.binomial(1, risk).astype(float)
    performance = measured(truth, risk, True, np.arange(3000))
    assert performance.score == pytest.approx(roc_auc_score(truth, risk))
    steps = (np.diff(performance.roc, axis=0) * [(1 - truth).sum(), truth.sum()]).round()
    assert not is_small(steps).any()
    assert np.trapezoid(*performance.roc.T[::-1]) == pytest.approx(performance.score, abs=0.005)
    assert 7 <= len(performance.calibration) <= 10
    np.testing.assert_allclose(*performance.calibration.T, atol=0.06)
    assert measured(truth, risk, False, np.arange(3000)).score == pytest.approx(
        r2_score(truth, risk)
    )


@pytest.mark.parametrize("is_class", [True, False])
def test_intervals_match_the_spread_between_samples(is_class):
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(200):
        risk = rng.beta(2, 3, 400)
        truth = rng.binomial(1, risk) if is_class else rng.normal(risk, 0.3)
        samples.append(measured(truth.astype(float), risk, is_class, np.arange(400)))
    width = np.mean([np.ptp(sample.interval) for sample in samples])
    assert width == pytest.approx(2 * 1.96 * np.std([s.score for s in samples]), rel=0.15)
