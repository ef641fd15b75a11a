"""How well predictions do, for a report and a validation alike. No figure shows a small group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .. import _metrics as metrics
from .._metrics import Estimate, Interval
from .._model import Output
from .._small_groups import SMALLEST_GROUP, count_persons, is_small
from .._solvers import Records
from .._survival import binarise_at
from .._types import Floats, Integers, Mask

ROC_BINS = 40
CALIBRATION_BINS = 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5)
TOP_SHARES = (0.01, 0.05, 0.1)

# The risks from which patients are flagged. A key is a threshold itself, or a name like "top 5%".
Cutoffs = dict[str | float, float]


@dataclass(frozen=True, eq=False)
class KnownOutcomes:
    """One output's known labels. Each array has a value for each labelled row."""

    output: Output
    rows: Integers  # of the tensor
    values: NDArray  # as `Output.truth` gives them
    weights: Floats
    persons: Integers  # equal for rows with one id; each code is a "person" of its own

    @classmethod
    def from_records(cls, output: Output, records: Records) -> "KnownOutcomes":
        """Take the rows that have a label and a weight."""
        values = output.truth(records.outcomes[output.task.name])
        rows = np.arange(len(values))
        persons = rows if output.task.is_on_codes else records.tensor._persons
        weights = records.weights
        if weights is None or output.task.is_on_codes:  # only patients have weights
            weights = np.ones(len(values))
        is_known = ~np.isnan(values) & (weights > 0)
        return cls(output, rows, values, weights, persons)[is_known]

    def __getitem__(self, key: NDArray) -> "KnownOutcomes":
        return KnownOutcomes(
            self.output, self.rows[key], self.values[key], self.weights[key], self.persons[key]
        )

    @cached_property
    def at_horizon(self) -> tuple[NDArray, NDArray]:
        """The values and their weights. A time becomes whether the event came by the horizon."""
        horizon = self.output.task.horizon
        if horizon is None:
            return self.values, self.weights
        return binarise_at(horizon, self.values, self.weights)

    @cached_property
    def one_hot(self) -> Mask:
        """(rows, groups): whether each row is without the outcome, and whether it is with it.

        A row that was censored before the horizon is neither. For a number there is one group.
        """
        values, weights = self.at_horizon
        classes = values[:, None] == [0, 1] if self.output.is_risk else True
        return classes & (weights[:, None] > 0)

    @cached_property
    def headcounts(self) -> Floats:
        """(rows, groups): `one_hot` over the number of the person's rows, to count persons."""
        return self.one_hot / np.bincount(self.persons)[self.persons, None]

    @cached_property
    def why_unmeasurable(self) -> str:
        """Why these labels are too few to measure anything, or "" if they are enough."""
        unit = "codes" if self.output.task.is_on_codes else "patients"
        sizes = self.headcounts.sum(axis=0).round(6)  # sums of fractions may be a hair too low
        if self.output.is_risk and sizes.min() < SMALLEST_GROUP:
            return f"it needs {SMALLEST_GROUP} {unit} with the outcome and as many without"
        if horizon := self.output.task.horizon:
            # The patients who reached the horizon stand in for those who were censored before it.
            is_censored_early = ~self.one_hot.any(axis=1)
            n_followed = count_persons(self.persons[abs(self.values) >= horizon])
            if is_censored_early.any() and n_followed < SMALLEST_GROUP:
                return f"it needs {SMALLEST_GROUP} {unit} who were followed up to the horizon"
        if sizes.sum() < 2 * SMALLEST_GROUP:
            return f"it needs {2 * SMALLEST_GROUP} {unit} with a known value"
        if np.ptp(self.at_horizon[0]) == 0:
            return f"the values of the {unit} are all the same"
        return ""


class Comparison(NamedTuple):
    """Another score against the model's, on the rows that have both."""

    other: str
    metric: str
    theirs: Interval
    gain: Interval  # the model's value minus theirs, with a paired interval


@dataclass(frozen=True, eq=False)
class Performance:
    """One model's accuracy for one output.

    Attributes
    ----------
    metrics : {name: (value, low, high)}, with 95% intervals
    metric, score, interval : the name, value and (low, high) of the first: AUC, concordance or R²
    error : the Brier score or the root mean squared error
    comparisons : list of (other, metric, theirs, gain)
    thresholds : the risks at which rates are among the metrics
    calibration : (bins, 2), the mean predicted and the mean actual value
    roc : (edges, 2), the false and the true positive rate; None for a number
    decision : (edges, 3), a threshold, its net benefit and that of treating all; likewise
    """

    metrics: dict[str, Interval]
    comparisons: list[Comparison]
    thresholds: list[float]
    calibration: Floats
    roc: Floats | None = None
    decision: Floats | None = None

    @classmethod
    def measure(
        cls,
        outcomes: KnownOutcomes,
        predictions: NDArray,
        thresholds: Sequence[float] = (),
        seed: int = 0,
        others: Mapping[str, NDArray] | None = None,
    ) -> Self:
        """Measure predictions. They and the other scores have a value for each tensor row."""
        predictions = predictions[outcomes.rows]
        cutoffs = _choose_cutoffs(outcomes, predictions, thresholds)
        estimates = _estimate_metrics(outcomes, predictions, cutoffs)

        rivals: dict[tuple[str, str], Estimate] = {}
        gains: dict[Any, Estimate] = {}
        for other, scores in (others or {}).items():
            for metric, theirs, gain in _compare(outcomes, predictions, scores[outcomes.rows]):
                rivals[other, metric] = theirs
                gains["gain", other, metric] = gain
        # One call resamples them all, so their keys must differ.
        found = metrics.intervals(estimates | rivals | gains, outcomes.persons, seed=seed)
        return cls(
            {name: found[name] for name in estimates},
            [Comparison(*key, found[key], found["gain", *key]) for key in rivals],
            [name for name in cutoffs if not isinstance(name, str)],
            *_bin_curves(outcomes, predictions, cutoffs),  # calibration, roc and decision
        )

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def score(self) -> float:
        return self.metrics[self.metric].value

    @property
    def interval(self) -> tuple[float, float]:
        return self.metrics[self.metric][1:]

    @property
    def error(self) -> float:
        return self.metrics["RMSE" if self.metric == "R2" else "Brier score"].value

    @property
    def beats_chance(self) -> bool:
        """Whether the whole interval is above the score of a constant prediction."""
        return self.interval[0] > (0 if self.metric == "R2" else 0.5)


def _choose_cutoffs(
    outcomes: KnownOutcomes, predictions: NDArray, thresholds: Sequence[float]
) -> Cutoffs:
    """Return the thresholds, and the risks that mark the top shares.

    One is left out if 1 to 10 of a class lie above it, below it, or between it and an earlier one.
    """
    if len(thresholds) == 0 or not outcomes.output.is_risk:
        return {}
    candidates: Cutoffs = {threshold: threshold for threshold in sorted(thresholds)}
    tops = -np.quantile(-predictions, TOP_SHARES, weights=outcomes.weights, method="inverted_cdf")
    for share, risk in zip(TOP_SHARES, tops, strict=True):
        # With many ties, far more than the share would be flagged.
        if np.average(predictions >= risk, weights=outcomes.weights) < 2 * share:
            candidates[f"top {share:.0%}"] = risk

    cutoffs = {}
    shown_counts = [[0, 0], outcomes.headcounts.sum(axis=0)]  # by class: nobody, and everybody
    for name, risk in candidates.items():
        counts = outcomes.headcounts[predictions >= risk].sum(axis=0)
        if counts.any() and not is_small(abs(counts - shown_counts)).any():
            cutoffs[name] = risk
            shown_counts.append(counts)
    return cutoffs


def _estimate_discrimination(outcomes: KnownOutcomes, scores: NDArray) -> dict[str, Estimate]:
    """Return R² for a number, and otherwise the AUC, after the concordance for a time to event."""
    y, weights = outcomes.at_horizon
    if not outcomes.output.is_risk:
        return {"R2": metrics.r2(y, scores, weights)}
    estimates = {}
    if outcomes.output.task.is_survival:
        estimates["concordance"] = metrics.concordance(outcomes.values, scores, outcomes.weights)
    estimates["AUC"] = metrics.auc(y, scores, weights)
    return estimates


def _compare(
    outcomes: KnownOutcomes, predictions: NDArray, other_scores: NDArray
) -> list[tuple[str, Estimate, Estimate]]:
    """Return (metric, the other score's estimate, the model's gain), on rows with that score."""
    is_known = ~np.isnan(other_scores)
    outcomes = outcomes[is_known]
    known_scores = other_scores[is_known]
    if outcomes.why_unmeasurable:
        return []
    # The AUC of a flag that few patients have would give their outcomes away.
    is_set_apart = known_scores != stats.mode(known_scores).mode
    if is_small(count_persons(outcomes.persons[is_set_apart])):
        return []

    def estimate(scores: NDArray) -> dict[str, Estimate]:
        estimates = _estimate_discrimination(outcomes, scores)
        if not outcomes.output.is_risk:  # a score in other units has no useful R², but can rank
            # As times to an event, the higher values come later, and so must score lower.
            ranks = stats.rankdata(outcomes.values)
            estimates["concordance"] = metrics.concordance(ranks, -scores, outcomes.weights)
        return {name: estimates[name].expand(is_known) for name in estimates}

    ours = estimate(predictions[is_known])
    theirs = estimate(known_scores)
    return [(name, theirs[name], ours[name] - theirs[name]) for name in theirs]


def _estimate_metrics(
    outcomes: KnownOutcomes, predictions: NDArray, cutoffs: Cutoffs
) -> dict[str, Estimate]:
    """Return every metric that suits the output, by name."""
    y, weights = outcomes.at_horizon
    output = outcomes.output
    estimates = _estimate_discrimination(outcomes, predictions)
    if output.is_risk:
        estimates["Brier score"] = metrics.squared_error(y, predictions, weights)
    else:
        estimates["RMSE"] = metrics.rmse(y, predictions, weights)
    are_amounts = min(predictions.min(), y.min()) >= 0 and not output.task.is_logged
    if are_amounts and predictions.any():
        estimates["observed/expected"] = metrics.ratio(weights * y, weights * predictions)
    if np.ptp(predictions) > 1e-9 * abs(predictions).max():  # they vary by more than rounding
        estimates["calibration slope"] = metrics.calibration_slope(
            y, predictions, weights, output.is_risk
        )

    for name, risk in cutoffs.items():
        is_flagged = predictions >= risk
        flagged = weights * is_flagged
        cleared = weights - flagged
        ppv = metrics.proportion(y, flagged)
        if isinstance(name, str):  # a top share, and not a threshold
            estimates[f"PPV in the {name}"] = ppv
            continue
        estimates[f"sensitivity at {risk:g}"] = metrics.proportion(is_flagged, weights * y)
        estimates[f"specificity at {risk:g}"] = metrics.proportion(~is_flagged, weights * (1 - y))
        estimates[f"PPV at {risk:g}"] = ppv
        if cleared.any():
            estimates[f"NPV at {risk:g}"] = metrics.proportion(1 - y, cleared)
        benefits = flagged * (y - risk) / (1 - risk)
        estimates[f"net benefit at {risk:g}"] = metrics.ratio(benefits, weights, (-np.inf, 1))
    return estimates


def _bin_curves(outcomes: KnownOutcomes, predictions: NDArray, cutoffs: Cutoffs) -> list[Floats]:
    """Return the calibration curve and, for a risk, the ROC and decision curves.

    The rows are sorted from the highest prediction down. A bin's edge is a number of rows.
    """
    y, weights = outcomes.at_horizon
    order = np.argsort(-predictions, kind="stable")
    order = order[weights[order] > 0]
    y = y[order]
    weights = weights[order]
    predictions = predictions[order]
    counts = metrics.prefix_sums(outcomes.headcounts[order])
    # An edge may fall only between two different predictions.
    edges: Integers = np.flatnonzero(np.r_[True, np.diff(predictions) != 0, True])
    for risk in cutoffs.values():  # an edge near a cutoff would give a small group by subtraction
        between = abs(counts[edges] - counts[(predictions >= risk).sum()])
        edges = edges[~is_small(between).any(axis=1)]
    if outcomes.output.is_risk:
        edges = bin_edges(edges, counts, ROC_BINS)

    # The calibration bins are unions of the ROC's, or their overlaps could be small.
    starts = bin_edges(edges, counts, CALIBRATION_BINS)[:-1]
    # (bins, 3): the weighted sums of the predictions and of the outcomes, and the sums of weights.
    sums = np.add.reduceat(np.column_stack([predictions * weights, y * weights, weights]), starts)
    calibration = sums[:, :2] / sums[:, 2:]
    if not outcomes.output.is_risk:
        return [calibration]

    # (edges, 2): the weight of the false and of the true positives.
    positives = metrics.prefix_sums(outcomes.one_hot[order] * weights[:, None])[edges]
    # At the first edge nobody is flagged, and at the last everybody. The others have thresholds.
    inner = edges[1:-1]
    thresholds = np.minimum((predictions[inner - 1] + predictions[inner]) / 2, 0.999)
    odds = thresholds / (1 - thresholds)
    false, true = positives.T / weights.sum()
    net_benefit = true[1:-1] - odds * false[1:-1]
    treating_all = true[-1] - odds * false[-1]
    decision = np.column_stack([thresholds, net_benefit, treating_all])
    return [calibration, positives / positives[-1], decision]


def bin_edges(candidates: Integers, counts: NDArray, n_bins: int) -> Integers:
    """Choose edges for about `n_bins` equal bins, none with 1 to 10 members of any group.

    `counts[i]` has each group's members among the first i rows. The candidates run from 0 to the
    number of rows, and both of these are chosen.
    """
    edges = [0]
    end = candidates[-1]
    width = max(end // n_bins, 1)
    candidates = candidates[~is_small(counts[end] - counts[candidates]).any(axis=1)]
    # A last bin of less than half the width joins the one before it.
    candidates = candidates[end - candidates >= end // (2 * n_bins)]
    while edges[-1] < end:
        later = candidates[candidates >= edges[-1] + width]
        later = later[~is_small(counts[later] - counts[edges[-1]]).any(axis=1)]
        edges.append(later[0] if len(later) else end)
    return np.array(edges)
