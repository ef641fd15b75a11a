"""Every metric of accuracy, and the one way to its interval.

A metric returns its value and each row's influence: to first order, its error is the sum of the
influences. So a difference between two models on the same rows needs no method of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtrit

from ._survival import is_competing
from ._types import Floats, Mask

LEVEL = 0.95
N_RESAMPLES = 1000
MAX_NEWTON_STEPS = 30  # only separable classes reach this
# Resampling learns only the shape of a sum's distribution, which sums over groups of rows share.
MAX_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    influence: Floats  # (rows,)
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def among(self, is_used: Mask) -> "Estimate":
        """Return this estimate over more rows, of which it rests on those that are used."""
        influence = np.zeros(len(is_used))
        influence[is_used] = self.influence
        return replace(self, influence=influence)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


# From the outcomes, the predictions and the rows' weights, each of shape (rows,).
Metric = Callable[[NDArray, NDArray, NDArray], Estimate]


def ratio(top: NDArray, bottom: NDArray, bounds: tuple[float, float] = (0, np.inf)) -> Estimate:
    """Return Σ top / Σ bottom."""
    value = top.sum() / bottom.sum()
    return Estimate(float(value), (top - value * bottom) / bottom.sum(), bounds)


def share(hits: NDArray, weights: NDArray) -> Estimate:
    return ratio(hits, weights, (0, 1))


def auc(y: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """The influences are DeLong's: from the share of the other class that each row beats."""
    levels, ranks = np.unique(scores, return_inverse=True)
    cases, controls = (own / own.sum() for own in (weights * y, weights * (1 - y)))
    by_level = (np.bincount(ranks, own, len(levels)) for own in (cases, controls))
    cases_below, controls_below = ((own.cumsum() - own / 2)[ranks] for own in by_level)
    value = float((cases * controls_below).sum())
    influence = cases * (controls_below - value) + controls * (1 - cases_below - value)
    return Estimate(value, influence, (0, 1))


def squared_error(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    """For a class, this is the Brier score."""
    return ratio(weights * (y - predictions) ** 2, weights)


def rmse(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    square = squared_error(y, predictions, weights)
    root = np.sqrt(square.value)
    return Estimate(float(root), square.influence / (2 * root or 1), square.bounds)


def r2(y: NDArray, predictions: NDArray, weights: NDArray) -> Estimate:
    spreads = weights * (y - np.average(y, weights=weights)) ** 2
    if spreads.sum() <= 1e-20 * (weights * y**2).sum():  # there is nothing to explain
        return Estimate(0.0, np.zeros(len(y)))
    unexplained = ratio(weights * (y - predictions) ** 2, spreads)
    return Estimate(1 - unexplained.value, -unexplained.influence, (-np.inf, 1))


def calibration_slope(
    y: NDArray, predictions: NDArray, weights: NDArray, is_risk: bool
) -> Estimate:
    """Regress the outcome on the prediction or, for a risk, its log-odds on the predicted ones."""
    scores = logit(predictions.clip(1e-9, 1 - 1e-9)) if is_risk else predictions
    unit = scores.std() or 1
    weights = weights / weights.mean()
    features = np.column_stack([(scores - scores.mean()) / unit, np.ones(len(y))])
    coef = np.zeros(2)
    for _ in range(MAX_NEWTON_STEPS):
        means = expit(features @ coef) if is_risk else features @ coef
        curvatures = weights * (means * (1 - means) if is_risk else 1)
        inverse = np.linalg.inv((features.T * curvatures) @ features + 1e-9 * np.eye(2))
        pulls = (features * (weights * (y - means))[:, None]) @ inverse
        coef += pulls.sum(axis=0)
        if abs(pulls.sum(axis=0)).max() <= 1e-10 * (1 + abs(coef).max()):
            break
    return Estimate(float(coef[0] / unit), pulls[:, 0] / unit)


def concordance(times: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """Harrell's: of the pairs in which one is known to have the event first, those ranked so.

    A patient with a competing event never has the event, and so outlasts everyone who does.
    """
    times = np.where(is_competing(times), -np.inf, times.real)
    order = 2 * np.unique(abs(times), return_inverse=True)[1] + (times <= 0)
    ranks = np.unique(scores, return_inverse=True)[1]
    cases = weights * (times > 0)
    # Each row's pairs, and those ranked rightly: as the first of the two, and then as the second.
    first = cases * _outlasting(order, ranks, weights)
    second = weights * _outlasting(order.max() - order, ranks.max() - ranks, cases)
    both = (
        share(*(first + second)) if first[1].any() else Estimate(0.5, np.zeros(len(times)), (0, 1))
    )
    return replace(both, influence=2 * both.influence)


def _outlasting(order: NDArray, ranks: NDArray, weights: NDArray) -> NDArray:
    """Return (2, rows): the weight of later rows of a lower rank, ties by half, and of all."""

    def later(groups: NDArray, weights: NDArray) -> NDArray:
        keys = groups * (order.max() + 1) + order
        sorting = np.argsort(keys)
        sums = np.append(0, weights[sorting].cumsum())
        keys = keys[sorting]
        ends = keys.searchsorted((groups[sorting] + 1) * (order.max() + 1))
        found = np.empty(len(keys))
        found[sorting] = sums[ends] - sums[keys.searchsorted(keys, "right")]
        return found

    lower = later(ranks, weights) / 2
    for bit in range(int(ranks.max()).bit_length()):  # the highest in which two ranks differ
        is_high = (ranks >> bit) & 1
        lower += is_high * later(ranks >> (bit + 1), weights * (1 - is_high))
    return np.array([lower, later(0 * ranks, weights)])


def mean_auc(y: NDArray, scores: NDArray, weights: NDArray) -> Estimate:
    """From a score for the second of two classes, or a column for each class against the rest."""
    if scores.ndim == 1:
        return auc(y, scores, weights)
    each = [auc(y == k, own, weights) for k, own in enumerate(scores.T)]
    influence = np.mean([own.influence for own in each], axis=0)
    return Estimate(float(np.mean([own.value for own in each])), influence, (0, 1))


# The first of each kind is the one that choices are made by.
METRICS: dict[str, dict[str, Metric]] = {
    "classification": {"AUC": mean_auc},
    "regression": {"R2": r2, "RMSE": rmse},
    "survival": {"concordance": concordance},
}


def intervals(
    estimates: Sequence[Estimate], persons: NDArray, n_resamples: int = N_RESAMPLES, seed: int = 0
) -> list[Interval]:
    """Return 95% intervals by the studentised bootstrap, which allows for skewed influences.

    `persons` has a number for each row. Rows with the same one are resampled together.
    """
    rng = np.random.default_rng(seed)
    persons = np.unique(persons, return_inverse=True)[1]
    influences = np.array([np.bincount(persons, each.influence) for each in estimates])
    n_groups = min(influences.shape[1], MAX_GROUPS)
    groups = rng.permutation(influences.shape[1]) % n_groups
    sums = np.array([np.bincount(groups, own) for own in influences]).T  # (groups, estimates)
    ratios = []
    for done in range(0, n_resamples, N_RESAMPLES):
        size = min(N_RESAMPLES, n_resamples - done)
        draws = rng.integers(n_groups, size=(size, n_groups)) + n_groups * np.arange(size)[:, None]
        counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        errors = counts @ sums
        squares = counts @ sums**2
        ratios.append(errors / np.sqrt(np.maximum(squares - errors**2 / n_groups, 1e-300)))
    above, below = np.quantile(np.vstack(ratios), [(1 + LEVEL) / 2, (1 - LEVEL) / 2], axis=0)
    # Where a few rows make up the variance, more extreme ones were probably missed, and resampling
    # cannot know of them. So no end is nearer than Student's, with Satterthwaite's freedom.
    squares = (influences / np.maximum(abs(influences).max(axis=1, keepdims=True), 1e-300)) ** 2
    freedom = np.maximum(squares.sum(axis=1) ** 2 / np.maximum((squares**2).sum(axis=1), 1), 2)
    least = stdtrit(freedom, (1 + LEVEL) / 2)
    above = np.maximum(above, least)
    below = np.minimum(below, -least)
    spreads = np.sqrt((influences**2).sum(axis=1))
    return [
        Interval(each.value, *np.clip(each.value - spread * np.array(ends), *each.bounds).tolist())
        for each, spread, *ends in zip(estimates, spreads, above, below, strict=True)
    ]
