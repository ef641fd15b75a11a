"""The linear head, fitted by Newton's method from sums over blocks.

Coefficients and ridges have the shape (outputs, features), and scores (rows, outputs).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .._model import Loss
from .shard import Shard, Targets

LIGHT_RIDGE = 1.0  # on standardised features, against the loss summed over patients
MAX_HEAD_STEPS = 100  # only rounding would reach this
SETTLED_DECREMENT = 1e-6  # twice the loss that a further step could still gain


class LossTerm(NamedTuple):
    """One score to predict, and its share of the guidance. A class of several has its own.

    With a rare class the hinge is least for a constant score, which ranks nobody. So a hinge output
    has its class's `rate`, and is fitted on `Targets.balanced`.
    """

    loss: Loss
    share: float
    rate: float | None = None
    class_weights: tuple[float, float] = (1.0, 1.0)  # of the other classes, and of its own


@dataclass(frozen=True)
class Design:
    """A block's features, the last of them constant, with the labels to fit."""

    features: NDArray[np.float64]  # (rows, features)
    targets: Targets
    n_threads: int = 1

    def scores(self, coef: NDArray) -> NDArray:
        return kernels.scores(self.features, coef, self.n_threads)

    def slopes(self, losses: Sequence[Loss], coef: NDArray) -> NDArray:
        """Return the weighted derivative of each row's losses in their scores."""
        columns = zip(losses, self.targets.values.T, self.scores(coef).T, strict=True)
        slopes = [loss.derivatives(targets, scores)[1] for loss, targets, scores in columns]
        return np.stack(slopes, axis=1) * self.targets.weights


def design_of(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design of a shard whose loadings are projections."""
    features = kernels.log_features(shard.loadings, rank, prior, shard.covariates, shard.n_threads)
    return Design(features, shard.targets, shard.n_threads)


def balanced(design: Design, terms: Sequence[LossTerm]) -> Design:
    return replace(design, targets=design.targets.balanced([term.rate for term in terms]))


class Moments(NamedTuple):
    """Over the labelled rows, by their weights."""

    means: NDArray[np.float64]  # (outputs, features)
    variances: NDArray[np.float64]  # (outputs, features)
    mean_targets: NDArray[np.float64]  # (outputs,)
    mean_weights: NDArray[np.float64]  # (outputs,): of an observation, in the loss


def moments(designs: Blocks[Design]) -> Moments:
    sums, squares, targets, n_observations = designs.sum(_moments)
    weights = np.maximum(sums[:, -1:], 1e-300)
    variances = np.maximum(squares / weights - (sums / weights) ** 2, 0)
    mean_weights = weights[:, 0] / np.maximum(n_observations, 1e-300)
    return Moments(sums / weights, variances, targets / weights[:, 0], mean_weights)


def constant_scores(losses: Sequence[Loss], mean_targets: NDArray) -> tuple[NDArray, NDArray]:
    """Return each output's best constant score, and its loss's curvature there."""
    scores, curvatures = [], []
    for loss, mean in zip(losses, mean_targets[:, None], strict=True):
        # A fold may hold one class alone.
        with np.errstate(divide="ignore"):
            scores.append(np.clip(loss.link(mean), -30, 30))
        curvatures.append(loss.probabilistic.derivatives(mean, scores[-1])[2])
    return np.concatenate(scores), np.concatenate(curvatures)


def light_ridge(variances: NDArray) -> NDArray:
    """Return the penalty on each squared coefficient, which acts as if features were scaled."""
    # A feature that hardly varies must not be blown up to a unit's worth of noise.
    ridge = LIGHT_RIDGE * (variances + 1e-4 * variances.max(axis=-1, keepdims=True) + 1e-9)
    ridge[..., -1] = 1e-9
    return ridge


def fit_head(
    designs: Blocks[Design],
    losses: Sequence[Loss],
    ridge: NDArray,
    start: NDArray | None = None,
    max_steps: int = MAX_HEAD_STEPS,
) -> NDArray[np.float64]:
    """Minimise Σ weight × loss + ½ Σ ridge × coef². A step that overshoots is halved."""
    ridge = np.broadcast_to(ridge, (len(losses), ridge.shape[-1]))
    coef = np.zeros(ridge.shape) if start is None else start
    best, steps = np.full(len(losses), np.inf), np.zeros(ridge.shape)
    for _ in range(max_steps + 1):
        ahead = coef + steps
        values, gradients, hessians = designs.sum(newton_terms, losses, ahead)
        values = values + (ridge * ahead**2).sum(axis=1) / 2
        fell = values <= best + 1e-12 * abs(best)
        next_steps, decrements = newton_steps(gradients, hessians, ridge, ahead)
        coef, best = np.where(fell[:, None], ahead, coef), np.where(fell, values, best)
        steps = np.where(fell[:, None], next_steps, steps / 2)
        if (fell & (decrements < SETTLED_DECREMENT)).all():
            return coef + steps
    return coef


def newton_terms(
    design: Design, losses: Sequence[Loss], coef: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each output's summed loss, its gradient and its Hessian."""
    terms = []
    for k, scores in enumerate(design.scores(coef).T):
        weights = design.targets.weights[:, k]
        value, slope, curvature = losses[k].derivatives(design.targets.values[:, k], scores)
        sums = kernels.gram(design.features, weights * curvature, design.n_threads, weights * slope)
        terms.append((weights @ value, *sums))
    values, hessians, gradients = map(np.array, zip(*terms, strict=True))
    return values, gradients, hessians


def newton_steps(
    gradients: NDArray, hessians: NDArray, ridge: NDArray, coef: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the steps from `coef`, and twice the fall that each promises."""
    gradients, diagonal = gradients + ridge * coef, np.arange(coef.shape[-1])
    hessians = hessians.copy()
    hessians[..., diagonal, diagonal] += ridge + 1e-12 * hessians[..., diagonal, diagonal]
    steps = -np.linalg.solve(hessians, gradients[..., None])[..., 0]
    return steps, -(steps * gradients).sum(axis=-1)


def total_losses(
    design: Design, losses: Sequence[Loss], coef: NDArray, smooth: bool = False
) -> NDArray:
    """Return each output's Σ weight × loss, with the hinge's corner rounded if asked."""
    columns = zip(losses, design.targets.values.T, design.scores(coef).T, strict=True)
    values = [loss.derivatives(*at)[0] if smooth else loss.value(*at) for loss, *at in columns]
    return (np.stack(values, axis=1) * design.targets.weights).sum(axis=0)


def least_losses(design: Design, losses: Sequence[Loss]) -> NDArray:
    """Return what `total_losses` would be if every row had its best score."""
    targets, weights = design.targets.values, design.targets.weights
    return np.array([weights[:, k] @ loss.minimum(targets[:, k]) for k, loss in enumerate(losses)])


def _moments(design: Design) -> tuple[NDArray, ...]:
    features, targets = design.features, design.targets
    weights, n_observations = targets.weights.T, targets.multiples @ (targets.weights > 0)
    totals = (targets.weights * targets.values).sum(axis=0)
    squares = np.array([np.einsum("p,pf,pf->f", own, features, features) for own in weights])
    return weights @ features, squares, totals, n_observations
