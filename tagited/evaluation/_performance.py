"""How well predictions do, for a report and a validation alike. No figure shows a small group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _metrics as metrics
from .._metrics import Estimate, Interval
from .._model import SMALLEST_GROUP, Output
from .._types import Floats, Integers, Mask

ROC_BINS, CALIBRATION_BINS = 40, 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One output's labels on some rows, all of them known."""

    output: Output
    labels: Floats  # as `Output.truth` gives them
    weights: Floats
    persons: Integers

    def __getitem__(self, rows: NDArray) -> "Outcomes":
        return Outcomes(self.output, self.labels[rows], self.weights[rows], self.persons[rows])

    @cached_property
    def at_horizon(self) -> tuple[NDArray, NDArray]:
        """The values and their weights. A time becomes whether the event came by the horizon."""
        if (horizon := self.output.endpoint.horizon) is None:
            return self.labels, self.weights
        return metrics.events_by(horizon, self.labels, self.weights)

    def shortfall(self, rows: str) -> str:
        """Say what is lacking for any figure, if anything is."""
        values = self.at_horizon[0][self.at_horizon[1] > 0]
        if self.output.is_risk and min(values.sum(), (1 - values).sum()) < SMALLEST_GROUP:
            return f"it needs {SMALLEST_GROUP} {rows} with the outcome and as many without"
        if len(values) < 2 * SMALLEST_GROUP:
            return f"it needs {2 * SMALLEST_GROUP} {rows} with a known value"
        return "" if np.ptp(values) else f"the values of the {rows} are all the same"


class Curves(NamedTuple):
    """Each has a row for each bin or each edge between bins, and two columns but for the last."""

    calibration: Floats  # the mean predicted and the mean actual value
    roc: Floats | None  # the false and the true positive rate
    decision: Floats | None  # a threshold; the net benefit, and that of treating all


@dataclass(frozen=True, eq=False)
class Performance:
    """One model's accuracy for one output.

    Attributes
    ----------
    metrics : {name: (value, low, high)}, with 95% intervals
    score, interval : the first of those: AUC, concordance or R²
    error : the Brier score or the root mean squared error
    calibration, roc, decision : binned curves, the last two None for a number
    """

    metrics: dict[str, Interval]
    error: float
    calibration: Floats
    roc: Floats | None
    decision: Floats | None

    @classmethod
    def of(
        cls,
        outcomes: Outcomes,
        predictions: NDArray,
        thresholds: Sequence[float] = (),
        seed: int = 0,
    ) -> Self:
        shown = _shown_thresholds(outcomes, predictions, thresholds)
        estimates = _estimates(outcomes, predictions, shown)
        found = metrics.intervals(list(estimates.values()), outcomes.persons, seed=seed)
        error = estimates["Brier score" if outcomes.output.is_risk else "RMSE"].value
        curves = _curves(outcomes, predictions, shown)
        return cls(dict(zip(estimates, found, strict=True)), error, *curves)

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def score(self) -> float:
        return self.metrics[self.metric].value

    @property
    def beats_chance(self) -> bool:
        return self.interval[0] > (0 if self.metric == "R2" else 0.5)

    @property
    def interval(self) -> tuple[float, float]:
        return self.metrics[self.metric][1:]


def _shown_thresholds(
    outcomes: Outcomes, predictions: NDArray, thresholds: Sequence[float]
) -> list[float]:
    """Return those that leave no small group of either class between them, or beyond them."""
    y, weights = outcomes.at_horizon
    counted = np.column_stack([y == 0, y == 1]) & (weights > 0)[:, None]
    above, shown = counted.sum(axis=0), list[float]()
    for threshold in sorted(thresholds if outcomes.output.is_risk else ()):
        sizes = counted[predictions >= threshold].sum(axis=0)
        if sizes.any() and not is_small([sizes, above - sizes]).any():
            above, shown = sizes, [*shown, threshold]
    return shown


def _estimates(
    outcomes: Outcomes, predictions: NDArray, thresholds: Sequence[float]
) -> dict[str, Estimate]:
    (y, weights), output, found = outcomes.at_horizon, outcomes.output, {}
    arguments = y, predictions, weights
    if output.endpoint.baseline:
        found["concordance"] = metrics.concordance(outcomes.labels, predictions, outcomes.weights)
    if output.is_risk:
        found |= {"AUC": metrics.auc(*arguments), "Brier score": metrics.squared_error(*arguments)}
    else:
        found |= {"R2": metrics.r2(*arguments), "RMSE": metrics.rmse(*arguments)}
    if (
        predictions.min() >= 0
        and y.min() >= 0
        and not output.endpoint.is_logged
        and predictions.any()
    ):
        found["observed/expected"] = metrics.ratio(weights * y, weights * predictions)
    if np.ptp(predictions) > 1e-9 * abs(predictions).max():
        found["calibration slope"] = metrics.calibration_slope(*arguments, output.is_risk)

    for threshold in thresholds:
        flagged = predictions >= threshold
        hits, odds = weights * y * flagged, threshold / (1 - threshold)
        found[f"sensitivity at {threshold:g}"] = metrics.share(hits, weights * y)
        found[f"PPV at {threshold:g}"] = metrics.share(hits, weights * flagged)
        benefits = hits - odds * (weights * flagged - hits)
        found[f"net benefit at {threshold:g}"] = metrics.ratio(benefits, weights, (-np.inf, 1))
    return found


def _curves(outcomes: Outcomes, predictions: NDArray, thresholds: Sequence[float]) -> Curves:
    (y, weights), is_risk = outcomes.at_horizon, outcomes.output.is_risk
    order = np.argsort(-predictions, kind="stable")
    y, weights, predictions = (
        each[order[weights[order] > 0]] for each in (y, weights, predictions)
    )
    groups = np.column_stack([1 - y, y]) if is_risk else np.ones((len(y), 1))
    tallies, masses = (
        np.pad(g.cumsum(axis=0), ((1, 0), (0, 0))) for g in (groups, groups * weights[:, None])
    )
    between_ties = np.flatnonzero(np.r_[True, np.diff(predictions) != 0, True])
    for threshold in thresholds:  # an edge near one would give a small group by subtraction
        gaps = abs(tallies[between_ties] - tallies[(predictions >= threshold).sum()])
        between_ties = between_ties[~is_small(gaps).any(axis=1)]
    fine = bin_edges(between_ties, tallies, ROC_BINS) if is_risk else between_ties
    # The wide bins are unions of the fine ones, or their overlaps could be small.
    wide = bin_edges(fine, tallies, CALIBRATION_BINS)
    sums = np.add.reduceat(
        np.column_stack([predictions * weights, y * weights, weights]), wide[:-1]
    )
    if not is_risk:
        return Curves(sums[:, :2] / sums[:, 2:], None, None)
    cuts = np.minimum((predictions[fine[1:-1] - 1] + predictions[fine[1:-1]]) / 2, 0.999)
    worth = np.column_stack([-cuts / (1 - cuts), np.ones(len(cuts))]) / weights.sum()
    benefits = [(worth * treated).sum(axis=1) for treated in (masses[fine[1:-1]], masses[-1])]
    return Curves(
        sums[:, :2] / sums[:, 2:], masses[fine] / masses[-1], np.column_stack([cuts, *benefits])
    )


def is_small(counts: ArrayLike) -> Mask:
    return np.greater(counts, 0) & np.less(counts, SMALLEST_GROUP)


def bin_edges(candidates: Integers, tallies: NDArray, n_bins: int) -> Integers:
    """Choose edges for about `n_bins` equal bins, none with 1 to 10 members of any group.

    `tallies[i]` counts each group's members among the first i rows. The candidates run from 0 to
    the number of rows, and both of these are chosen.
    """
    edges, end = [0], candidates[-1]
    candidates = candidates[~is_small(tallies[end] - tallies[candidates]).any(axis=1)]
    while edges[-1] < end:
        later = candidates[candidates >= min(edges[-1] + max(end // n_bins, 1), end)]
        fits = ~is_small(tallies[later] - tallies[edges[-1]]).any(axis=1)
        # A last bin of less than half the size joins the one before it.
        fits &= end - later >= end // (2 * n_bins)
        edges.append(later[fits][0] if fits.any() else end)
    return np.array(edges)
