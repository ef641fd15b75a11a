"""AUC, R² and RMSE, on the patients as they are and on bootstrap resamples of them."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ._task import Kind

Key = TypeVar("Key")
# From outcomes, scores and a row of patient weights per resample, to a value per resample.
Metric = Callable[[NDArray, NDArray, NDArray], NDArray]

WEIGHTS_PER_BATCH = 1 << 21


def auc(y: NDArray, scores: NDArray, weights: NDArray) -> NDArray:
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    weights, y = weights[:, order], y[order]
    positives, negatives = (np.add.reduceat(weights * (y == k), ties, axis=1) for k in (1, 0))
    below = negatives.cumsum(axis=1) - negatives / 2
    return (positives * below).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))


def rmse(y: NDArray, predictions: NDArray, weights: NDArray) -> NDArray:
    return np.sqrt(weights @ np.square(y - predictions) / weights.sum(axis=1))


def r2(y: NDArray, predictions: NDArray, weights: NDArray) -> NDArray:
    means = (weights @ y / weights.sum(axis=1))[:, None]
    spread = (weights * np.square(y - means)).sum(axis=1)
    errors = weights @ np.square(y - predictions)
    # Among equal outcomes there is nothing to explain.
    varies = spread > 1e-20 * (weights @ np.square(y))
    return 1 - np.divide(errors, spread, out=np.ones(len(spread)), where=varies)


# The first of each kind is the one that choices are made by.
METRICS: dict[Kind, dict[str, Metric]] = {
    "classification": {"AUC": auc},
    "regression": {"R2": r2, "RMSE": rmse},
}


def accuracy(kind: Kind, y: NDArray, scores: NDArray) -> float:
    """Return the AUC or R²."""
    return float(next(iter(METRICS[kind].values()))(y, scores, np.ones((1, len(y))))[0])


def bootstrap(
    kind: Kind, y: NDArray, scores: Mapping[Key, NDArray], n_resamples: int, seed: int
) -> dict[tuple[Key, str], NDArray]:
    """Return each model's metrics: on all patients, and then on each resample.

    Every model meets the same resamples, so differences are paired. Classes keep their sizes.
    """
    rng = np.random.default_rng(seed)
    strata = [y == k for k in (0, 1)] if kind == "classification" else [np.ones(len(y), bool)]
    parts: dict[tuple[Key, str], list] = {(key, m): [] for key in scores for m in METRICS[kind]}

    def measure(weights: NDArray) -> None:
        for (key, metric), values in parts.items():
            values.append(METRICS[kind][metric](y, scores[key], weights))

    measure(np.ones((1, len(y))))
    batch = max(WEIGHTS_PER_BATCH // len(y), 1)
    for done in range(0, n_resamples, batch):
        weights = np.empty((min(batch, n_resamples - done), len(y)))
        for members in strata:
            size = members.sum()
            weights[:, members] = rng.multinomial(size, np.full(size, 1 / size), len(weights))
        measure(weights)
    return {key: np.concatenate(values) for key, values in parts.items()}
