"""Every metric of accuracy, and the one way to its interval.

A metric returns its value and each row's influence: to first order, its error is the sum of the
influences. So a difference between two models on the same rows needs no method of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.95
N_RESAMPLES = 1000
# Resampling learns only the shape of a sum's distribution, which sums over groups of rows share.
MAX_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    influence: NDArray[np.float64]  # (rows,)
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)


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


# The first of each kind is the one that choices are made by.
METRICS: dict[str, dict[str, Metric]] = {
    "classification": {"AUC": auc},
    "regression": {"R2": r2, "RMSE": rmse},
}


def accuracy(kind: str, y: NDArray, scores: NDArray) -> float:
    """Return the AUC or R²."""
    return next(iter(METRICS[kind].values()))(y, scores, np.ones(len(y))).value


def intervals(
    estimates: Sequence[Estimate], persons: NDArray, n_resamples: int = N_RESAMPLES, seed: int = 0
) -> list[Interval]:
    """Return 95% intervals by the studentised bootstrap, which allows for skewed influences.

    `persons` has a number for each row. Rows with the same one are resampled together.
    """
    rng, persons = np.random.default_rng(seed), np.unique(persons, return_inverse=True)[1]
    influences = np.array([np.bincount(persons, each.influence) for each in estimates])
    n_groups = min(influences.shape[1], MAX_GROUPS)
    groups = rng.permutation(influences.shape[1]) % n_groups
    sums = np.array([np.bincount(groups, own) for own in influences]).T  # (groups, estimates)
    ratios = []
    for done in range(0, n_resamples, N_RESAMPLES):
        size = min(N_RESAMPLES, n_resamples - done)
        draws = rng.integers(n_groups, size=(size, n_groups)) + n_groups * np.arange(size)[:, None]
        counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        errors, squares = counts @ sums, counts @ sums**2
        ratios.append(errors / np.sqrt(np.maximum(squares - errors**2 / n_groups, 1e-300)))
    above, below = np.quantile(np.vstack(ratios), [(1 + LEVEL) / 2, (1 - LEVEL) / 2], axis=0)
    spreads = np.sqrt((influences**2).sum(axis=1))
    return [
        Interval(each.value, *np.clip(each.value - spread * np.array(ends), *each.bounds).tolist())
        for each, spread, *ends in zip(estimates, spreads, above, below, strict=True)
    ]
