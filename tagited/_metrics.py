"""The metrics of accuracy, and their bootstrap intervals.

A metric returns its value and each row's influence: to first order, its error is the sum of the
influences. So a difference between two models on the same rows needs no special method.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtrit

from ._survival import is_competing, rank_times
from ._types import Floats, Mask

LEVEL = 0.95
N_RESAMPLES = 1000
MAX_NEWTON_STEPS = 30  # only separable classes reach this
# Persons are pooled at random into groups, which are resampled. That is far faster, and the sum
# of the influences keeps its distribution.
MAX_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class Estimate:
    """A metric's value, each row's influence on it, and the range that it can take."""

    value: float
    influence: Floats  # (rows,)
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def expand(self, is_used: Mask) -> "Estimate":
        """Return this estimate over all the rows of a mask. Unused rows have no influence."""
        influence = np.zeros(len(is_used))
        influence[is_used] = self.influence
        return replace(self, influence=influence)


class Interval(NamedTuple):
    """A metric's value, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


# From the outcomes, the predictions and the rows' weights, each of shape (rows,).
Metric = Callable[[NDArray, NDArray, NDArray], Estimate]


def prefix_sums(values: NDArray) -> NDArray:
    """Return the sums of the first 0, 1, ..., n rows."""
    return np.insert(values.cumsum(axis=0), 0, 0, axis=0)


def ratio(
    numerator: NDArray, denominator: NDArray, bounds: tuple[float, float] = (0, np.inf)
) -> Estimate:
    """Return Σ numerator / Σ denominator."""
    value = numerator.sum() / denominator.sum()
    return Estimate(float(value), (numerator - value * denominator) / denominator.sum(), bounds)


def proportion(is_hit: NDArray, weights: NDArray) -> Estimate:
    """Return the weighted share of the rows that are hits."""
    return ratio(is_hit * weights, weights, (0, 1))


def auc(y: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """Return the area under the ROC curve, with DeLong's influences."""
    _, ranks = np.unique(scores, return_inverse=True)

    def sum_below(shares: NDArray) -> NDArray:
        """For each row, sum the shares of the rows with a lower score, and half of the ties."""
        by_rank = np.bincount(ranks, shares)
        return (by_rank.cumsum() - by_rank / 2)[ranks]

    cases = weights * y / np.sum(weights * y)
    controls = weights * (1 - y) / np.sum(weights * (1 - y))
    controls_below = sum_below(controls)
    value = float((cases * controls_below).sum())
    influence = cases * (controls_below - value) + controls * (1 - sum_below(cases) - value)
    return Estimate(value, influence, (0, 1))


def squared_error(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    """Return the mean squared error. For a class, this is the Brier score."""
    return ratio(weights * (y - predictions) ** 2, weights)


def rmse(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    """Return the root mean squared error, with its influences by the delta method."""
    square = squared_error(y, predictions, weights)
    root = np.sqrt(square.value)
    return Estimate(float(root), square.influence / (2 * root or 1), square.bounds)


def r2(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    """Return the share of the weighted variance that is explained, or 0 if y is constant."""
    deviations = weights * (y - np.average(y, weights=weights)) ** 2
    if deviations.sum() <= 1e-20 * (weights * y**2).sum():  # there is nothing to explain
        return Estimate(0.0, np.zeros(len(y)))
    unexplained = ratio(weights * (y - predictions) ** 2, deviations)
    return Estimate(1 - unexplained.value, -unexplained.influence, (-np.inf, 1))


def calibration_slope(
    y: NDArray, predictions: NDArray, weights: NDArray, is_risk: bool
) -> Estimate:
    """Return the slope of y on the prediction or, for a risk, the logistic slope on its logit."""
    scores = logit(predictions.clip(1e-9, 1 - 1e-9)) if is_risk else predictions
    scale = scores.std() or 1
    weights = weights / weights.mean()
    features = np.column_stack([(scores - scores.mean()) / scale, np.ones(len(y))])
    coef = np.zeros(2)  # the slope on the standardised score, and the intercept
    # Newton's method, by rows: a row's term in the last step is its influence on the coefficients.
    for _ in range(MAX_NEWTON_STEPS):
        means = features @ coef
        curvatures = weights
        if is_risk:
            means = expit(means)
            curvatures = weights * (means * (1 - means))
        hessian = (features.T * curvatures) @ features + 1e-9 * np.eye(2)
        gradients = features * (weights * (y - means))[:, None]
        influences = gradients @ np.linalg.inv(hessian)
        step = influences.sum(axis=0)
        coef += step
        if abs(step).max() <= 1e-10 * (1 + abs(coef).max()):
            break
    return Estimate(float(coef[0] / scale), influences[:, 0] / scale)


def concordance(times: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """Return Harrell's C: the share of comparable pairs whose earlier event has the higher score.

    The times are signed. A patient with a competing event never has the event, and so counts as
    later than everyone who does.
    """
    times = np.where(is_competing(times), -np.inf, times.real)  # censored at infinity
    # At equal times, the censored come after the events.
    _, time_ranks = rank_times(times)
    time_ranks = 2 * time_ranks + (times <= 0)
    _, score_ranks = np.unique(scores, return_inverse=True)
    cases = weights * (times > 0)
    # Each row's pairs in which it is the earlier, and, with both orders reversed, the later.
    as_earlier = cases * _sum_concordant_and_comparable(time_ranks, score_ranks, weights)
    as_later = weights * _sum_concordant_and_comparable(
        time_ranks.max() - time_ranks, score_ranks.max() - score_ranks, cases
    )
    concordant, comparable = as_earlier + as_later
    if not comparable.any():
        return Estimate(0.5, np.zeros(len(times)), (0, 1))
    # Each pair was counted at both of its rows, which halves a row's influence.
    estimate = ratio(concordant, comparable, (0, 1))
    return replace(estimate, influence=2 * estimate.influence)


def _sum_concordant_and_comparable(
    time_ranks: NDArray, score_ranks: NDArray, weights: NDArray
) -> NDArray:
    """Return (2, rows): the weight of the later rows that score lower, and of all later rows.

    Tied scores count by half. This takes O(n log² n), where listing the pairs would take O(n²).
    """
    n_times = time_ranks.max() + 1

    def sum_later(groups: NDArray, weights: NDArray) -> NDArray:
        """For each row, sum the weights of the later rows of its group."""
        keys = groups * n_times + time_ranks
        order = np.argsort(keys)
        keys = keys[order]
        sums = prefix_sums(weights[order])
        starts = keys.searchsorted(keys, "right")
        ends = keys.searchsorted((groups[order] + 1) * n_times)
        later = np.empty(len(keys))
        later[order] = sums[ends] - sums[starts]
        return later

    lower = sum_later(score_ranks, weights) / 2
    # A pair of unequal ranks is counted at the highest bit in which they differ.
    for bit in range(int(score_ranks.max()).bit_length()):
        is_set = (score_ranks >> bit) & 1
        lower += is_set * sum_later(score_ranks >> (bit + 1), weights * (1 - is_set))
    return np.array([lower, sum_later(np.zeros_like(score_ranks), weights)])


def mean_auc(y: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """Return the AUC or, for scores of shape (rows, classes), the mean one-versus-rest AUC."""
    if scores.ndim == 1:
        return auc(y, scores, weights)
    by_class = [auc(y == k, column, weights) for k, column in enumerate(scores.T)]
    value = np.mean([estimate.value for estimate in by_class])
    influence = np.mean([estimate.influence for estimate in by_class], axis=0)
    return Estimate(float(value), influence, (0, 1))


# The first of each kind is the one that choices are made by.
METRICS: dict[str, dict[str, Metric]] = {
    "classification": {"AUC": mean_auc},
    "regression": {"R2": r2, "RMSE": rmse},
    "survival": {"concordance": concordance},
}


def intervals(
    estimates: Mapping[Any, Estimate],
    persons: NDArray,
    n_resamples: int = N_RESAMPLES,
    seed: int = 0,
) -> dict[Any, Interval]:
    """Return each key's 95% interval by the studentised bootstrap, which allows for skew.

    `persons` has a number for each row. Rows with the same one are resampled together.
    """
    _, persons = np.unique(persons, return_inverse=True)
    influences = np.array([np.bincount(persons, each.influence) for each in estimates.values()])
    standard_errors = np.sqrt((influences**2).sum(axis=1))
    t_values = _bootstrap_t(influences, n_resamples, seed)
    upper_t, lower_t = np.quantile(t_values, [(1 + LEVEL) / 2, (1 - LEVEL) / 2], axis=0)

    # Where a few persons make up the variance, more extreme ones were probably missed, and
    # resampling cannot know of them. So neither end is nearer than Student's.
    student_t = stdtrit(_satterthwaite_freedom(influences), (1 + LEVEL) / 2)
    below = standard_errors * np.maximum(upper_t, student_t)
    above = standard_errors * np.maximum(-lower_t, student_t)

    found = {}
    for (key, estimate), down, up in zip(estimates.items(), below, above, strict=True):
        ends = np.clip([estimate.value - down, estimate.value + up], *estimate.bounds)
        found[key] = Interval(estimate.value, *ends.tolist())
    return found


def _bootstrap_t(influences: NDArray, n_resamples: int, seed: int) -> Floats:
    """Return t statistics, (resamples, estimates), from influences, (estimates, persons)."""
    rng = np.random.default_rng(seed)
    n_persons = influences.shape[1]
    n_groups = min(n_persons, MAX_GROUPS)
    groups = rng.permutation(n_persons) % n_groups
    by_group = np.array([np.bincount(groups, row) for row in influences]).T
    batches = []
    for done in range(0, n_resamples, N_RESAMPLES):  # in batches, to bound the memory
        size = min(N_RESAMPLES, n_resamples - done)
        draws = rng.integers(n_groups, size=(size, n_groups))
        draws += n_groups * np.arange(size)[:, None]  # so one bincount serves every resample
        counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        errors = counts @ by_group
        variances = counts @ by_group**2 - errors**2 / n_groups
        batches.append(errors / np.sqrt(variances.clip(min=1e-300)))
    return np.vstack(batches)


def _satterthwaite_freedom(influences: NDArray) -> Floats:
    """Return the degrees of freedom of each estimate's variance, and at least 2."""
    largest = abs(influences).max(axis=1, keepdims=True).clip(min=1e-300)
    squares = (influences / largest) ** 2  # scaled, so that fourth powers cannot overflow
    freedom = squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1).clip(min=1)
    return freedom.clip(min=2)
