"""How well predictions do, for a report and a validation alike. No figure shows a small group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _metrics as metrics
from .._metrics import Estimate, Interval
from .._model import Output
from .._small_groups import SMALLEST_GROUP, is_small
from .._solvers import Records
from .._survival import events_by
from .._types import Floats, Integers, Mask

ROC_BINS = 40
CALIBRATION_BINS = 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5)
TOP_SHARES = (0.01, 0.05, 0.1)


@dataclass(frozen=True, eq=False)
class Labels:
    """One output's known labels."""

    output: Output
    rows: Integers  # of the tensor
    values: NDArray  # as `Output.truth` gives them
    weights: Floats
    persons: Integers

    @classmethod
    def of(cls, output: Output, records: Records) -> "Labels":
        """Take the rows that have a label and a weight."""
        values = output.truth(records.outcomes[output.task.name])
        rows = np.arange(len(values))
        weights = None if output.task.mode else records.weights
        persons = rows if output.task.mode else records.tensor._persons
        labels = cls(
            output, rows, values, np.ones(len(rows)) if weights is None else weights, persons
        )
        return labels[~np.isnan(values) & (labels.weights > 0)]

    def __getitem__(self, key: NDArray) -> "Labels":
        arrays = self.rows, self.values, self.weights, self.persons
        return Labels(self.output, *(array[key] for array in arrays))

    @cached_property
    def at_horizon(self) -> tuple[NDArray, NDArray]:
        """The values and their weights. A time becomes whether the event came by the horizon."""
        if (horizon := self.output.task.horizon) is None:
            return self.values, self.weights
        return events_by(horizon, self.values, self.weights)

    @cached_property
    def groups(self) -> Mask:
        """(rows, groups): the classes, or all rows. No figure may count 1 to 10 of a group."""
        values, weights = self.at_horizon
        classes = values[:, None] == [0, 1] if self.output.is_risk else True
        return classes & (weights[:, None] > 0)

    @property
    def shortfall(self) -> str:
        """What is lacking for any figure, if anything is."""
        unit = "codes" if self.output.task.mode else "patients"
        sizes = self.groups.sum(axis=0)
        if self.output.is_risk and sizes.min() < SMALLEST_GROUP:
            return f"it needs {SMALLEST_GROUP} {unit} with the outcome and as many without"
        if sizes.sum() < 2 * SMALLEST_GROUP:
            return f"it needs {2 * SMALLEST_GROUP} {unit} with a known value"
        return "" if np.ptp(self.at_horizon[0]) else f"the values of the {unit} are all the same"


class Comparison(NamedTuple):
    """Another score against the model's, on the rows that have both."""

    other: str
    metric: str
    theirs: Interval
    gain: Interval  # the model's value less theirs, with a paired interval


@dataclass(frozen=True, eq=False)
class Performance:
    """One model's accuracy for one output.

    Attributes
    ----------
    metrics : {name: (value, low, high)}, with 95% intervals
    score, interval : the first of those: AUC, concordance or R²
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
    def of(
        cls,
        labels: Labels,
        predictions: NDArray,
        thresholds: Sequence[float] = (),
        seed: int = 0,
        others: Mapping[str, NDArray] | None = None,
    ) -> Self:
        """The predictions and the other scores have a value for each row of the tensor."""
        predictions = predictions[labels.rows]
        cuts = _choose_cuts(labels, predictions, thresholds)
        estimates = _estimate(labels, predictions, cuts)
        paired = {
            (name, metric): pair
            for name, scores in (others or {}).items()
            for metric, pair in _compare(labels, predictions, scores[labels.rows])
        }
        everything = [*estimates.values(), *chain(*paired.values())]
        found = iter(metrics.intervals(everything, labels.persons, seed=seed))
        return cls(
            {name: next(found) for name in estimates},
            [Comparison(*key, next(found), next(found)) for key in paired],
            [cut for cut in cuts if not isinstance(cut, str)],
            *_bin_curves(labels, predictions, cuts.values()),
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
        return self.metrics["RMSE" if self.roc is None else "Brier score"].value

    @property
    def beats_chance(self) -> bool:
        return self.interval[0] > (0 if self.metric == "R2" else 0.5)


def _choose_cuts(
    labels: Labels, predictions: NDArray, thresholds: Sequence[float]
) -> dict[str | float, float]:
    """Return the risks at which to count: the thresholds, and those that mark the top shares.

    One is left out if 1 to 10 of a class lie between it and another, or beyond it.
    """
    if not (thresholds and labels.output.is_risk):
        return {}
    cuts: dict[str | float, float] = {threshold: threshold for threshold in sorted(thresholds)}
    tops = -np.quantile(-predictions, TOP_SHARES, weights=labels.weights, method="inverted_cdf")
    for share, cut in zip(TOP_SHARES, tops, strict=True):
        if np.average(predictions >= cut, weights=labels.weights) < 2 * share:  # but for ties
            cuts[f"top {share:.0%}"] = cut
    shown = {}
    sizes = [0 * labels.groups[0], labels.groups.sum(axis=0)]
    for name, cut in cuts.items():
        above = labels.groups[predictions >= cut].sum(axis=0)
        if above.any() and not is_small(abs(above - sizes)).any():
            shown[name] = cut
            sizes.append(above)
    return shown


def _discriminate(labels: Labels, scores: NDArray) -> dict[str, Estimate]:
    """Return the metrics by which scores are compared."""
    y, weights = labels.at_horizon
    if not labels.output.is_risk:
        return {"R2": metrics.r2(y, scores, weights)}
    found = {}
    if labels.output.task.baseline:
        found["concordance"] = metrics.concordance(labels.values, scores, labels.weights)
    return found | {"AUC": metrics.auc(y, scores, weights)}


def _compare(
    labels: Labels, ours: NDArray, theirs: NDArray
) -> Iterator[tuple[str, list[Estimate]]]:
    """Yield each metric of another score, and the model's gain. A row that lacks it has no say."""
    has_both = ~np.isnan(theirs)
    labels = labels[has_both]
    if labels.shortfall:
        return
    by_score = []
    for scores in (theirs[has_both], ours[has_both]):
        by_score.append(_discriminate(labels, scores))
        if not labels.output.is_risk:  # a score in other units can still rank
            ranks = np.unique(labels.values, return_inverse=True)[1] + 1
            by_score[-1]["concordance"] = metrics.concordance(ranks, -scores, labels.weights)
    for metric, estimate in by_score[0].items():
        pair = estimate, by_score[1][metric] - estimate
        yield metric, [each.among(has_both) for each in pair]


def _estimate(
    labels: Labels, predictions: NDArray, cuts: Mapping[str | float, float]
) -> dict[str, Estimate]:
    y, weights = labels.at_horizon
    output = labels.output
    found = _discriminate(labels, predictions)
    if output.is_risk:
        found["Brier score"] = metrics.squared_error(y, predictions, weights)
    else:
        found["RMSE"] = metrics.rmse(y, predictions, weights)
    if min(predictions.min(), y.min()) >= 0 and predictions.any() and not output.task.is_logged:
        found["observed/expected"] = metrics.ratio(weights * y, weights * predictions)
    if np.ptp(predictions) > 1e-9 * abs(predictions).max():
        found["calibration slope"] = metrics.calibration_slope(
            y, predictions, weights, output.is_risk
        )
    for name, cut in cuts.items():
        flagged = weights * (predictions >= cut)
        cleared = weights - flagged
        ppv = metrics.share(flagged * y, flagged)
        if isinstance(name, str):
            found[f"PPV in the {name}"] = ppv
            continue
        found[f"sensitivity at {cut:g}"] = metrics.share(flagged * y, weights * y)
        found[f"specificity at {cut:g}"] = metrics.share(cleared * (1 - y), weights * (1 - y))
        found[f"PPV at {cut:g}"] = ppv
        if cleared.any():
            found[f"NPV at {cut:g}"] = metrics.share(cleared * (1 - y), cleared)
        benefits = flagged * (y - cut) / (1 - cut)
        found[f"net benefit at {cut:g}"] = metrics.ratio(benefits, weights, (-np.inf, 1))
    return found


def _bin_curves(labels: Labels, predictions: NDArray, cuts: Iterable[float]) -> list[Floats]:
    """Return the calibration curve and, for a risk, the ROC and decision curves."""
    y, weights = labels.at_horizon
    order = np.argsort(-predictions, kind="stable")
    order = order[weights[order] > 0]
    y, weights, predictions, groups = (
        array[order] for array in (y, weights, predictions, labels.groups)
    )
    tallies = np.pad(groups.cumsum(axis=0), ((1, 0), (0, 0)))
    edges: Integers = np.flatnonzero(np.r_[True, np.diff(predictions) != 0, True])
    for cut in cuts:  # an edge near one would give a small group by subtraction
        gaps = abs(tallies[edges] - tallies[(predictions >= cut).sum()])
        edges = edges[~is_small(gaps).any(axis=1)]
    if labels.output.is_risk:
        edges = bin_edges(edges, tallies, ROC_BINS)
    # The wide bins are unions of the fine ones, or their overlaps could be small.
    starts = bin_edges(edges, tallies, CALIBRATION_BINS)[:-1]
    sums = np.add.reduceat(np.column_stack([predictions * weights, y * weights, weights]), starts)
    calibration = sums[:, :2] / sums[:, 2:]
    if not labels.output.is_risk:
        return [calibration]
    masses = np.pad((groups * weights[:, None]).cumsum(axis=0), ((1, 0), (0, 0)))
    inner = edges[1:-1]
    risks = np.minimum((predictions[inner - 1] + predictions[inner]) / 2, 0.999)
    worth = np.column_stack([-risks / (1 - risks), np.ones(len(risks))]) / weights.sum()
    benefits = [(worth * treated).sum(axis=1) for treated in (masses[inner], masses[-1])]
    return [calibration, masses[edges] / masses[-1], np.column_stack([risks, *benefits])]


def bin_edges(candidates: Integers, tallies: NDArray, n_bins: int) -> Integers:
    """Choose edges for about `n_bins` equal bins, none with 1 to 10 members of any group.

    `tallies[i]` counts each group's members among the first i rows. The candidates run from 0 to
    the number of rows, and both of these are chosen.
    """
    edges = [0]
    end = candidates[-1]
    candidates = candidates[~is_small(tallies[end] - tallies[candidates]).any(axis=1)]
    while edges[-1] < end:
        later = candidates[candidates >= min(edges[-1] + max(end // n_bins, 1), end)]
        fits = ~is_small(tallies[later] - tallies[edges[-1]]).any(axis=1)
        # A last bin of less than half the size joins the one before it.
        fits &= end - later >= end // (2 * n_bins)
        edges.append(later[fits][0] if fits.any() else end)
    return np.array(edges)
