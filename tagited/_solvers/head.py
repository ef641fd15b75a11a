"""The linear head, fitted by Newton's method from sums over blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .losses import Loss
from .shard import Labels, Shard, attributed_events

RIDGE = 1.0  # on standardised features, against the loss summed over patients
MAX_STEPS = 50
MAX_HALVINGS = 20


class Output(NamedTuple):
    """One score to predict, and its share of the guidance. A class of several has its own.

    With a rare class the hinge is least for a constant score, which ranks nobody. So a hinge output
    has its class's `rate`, and is fitted on `Labels.balanced`.
    """

    loss: Loss
    share: float
    rate: float = 0.5
    class_weights: tuple[float, float] = (1.0, 1.0)  # of the other classes, and of its own


def rates_of(outputs: Sequence[Output]) -> NDArray:
    return np.array([output.rate for output in outputs])


@dataclass(frozen=True)
class Design:
    """A block's features, the last of them constant, with the labels to fit."""

    features: NDArray[np.float64]
    labels: Labels
    n_threads: int = 1
    shard: Shard | None = None  # where the features came from

    def scores(self, coef: NDArray) -> NDArray:
        return np.einsum("pf,kf->pk", self.features, coef)

    def slopes(self, losses: Sequence[Loss], coef: NDArray) -> NDArray:
        """Return the weighted derivative of each row's losses in their scores."""
        columns = zip(losses, self.labels.targets.T, self.scores(coef).T, strict=True)
        slopes = [loss.derivatives(targets, scores)[1] for loss, targets, scores in columns]
        return np.stack(slopes, axis=1) * self.labels.weights


def features_of(events: NDArray, covariates: NDArray) -> NDArray[np.float64]:
    """Return what a head reads: log1p of the events by phenotype, the covariates and a one."""
    return np.hstack([np.log(1 + events), covariates, np.ones((len(events), 1))])


def design_of(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design of a shard whose loadings are projections."""
    features = features_of(attributed_events(shard, rank, prior), shard.covariates)
    return Design(features, shard.labels, shard.n_threads, shard)


def moments(designs: Blocks[Design]) -> tuple[NDArray, NDArray]:
    """Return each feature's mean and standard deviation."""
    sums, squares = designs.sum(_moments)
    means = sums / sums[-1]
    return means, np.sqrt(np.maximum(squares / sums[-1] - means**2, 0))


def ridges(designs: Blocks[Design]) -> NDArray:
    """Return the penalty on each squared coefficient, which acts as if features were scaled."""
    variances = moments(designs)[1][:-1] ** 2
    # A feature that hardly varies must not be blown up to a unit's worth of noise.
    return np.append(RIDGE * (variances + 1e-4 * variances.max(initial=0) + 1e-9), 1e-9)


def fit_head(
    designs: Blocks[Design],
    losses: Sequence[Loss],
    penalties: NDArray,
    start: NDArray | None = None,
    max_steps: int = MAX_STEPS,
) -> NDArray[np.float64]:
    """Minimise Σ weight × loss + ½ Σ penalties × coef². The result has a row per loss."""
    coef = np.zeros((len(losses), len(penalties))) if start is None else start
    for _ in range(max_steps):
        values, gradients, hessians = designs.sum(_newton_terms, losses, coef)
        values = values + (penalties * coef**2).sum(axis=1) / 2
        gradients = gradients + penalties * coef
        steps = np.linalg.solve(hessians + np.diag(penalties), gradients[:, :, None])[:, :, 0]
        decrements = (steps * gradients).sum(axis=1)
        for _ in range(MAX_HALVINGS if decrements.max() > 1e-6 else 0):
            ahead = coef - steps
            after = (
                designs.sum(total_losses, losses, ahead, True) + (penalties * ahead**2).sum(1) / 2
            )
            overshot = ~(after <= values) & (decrements > 1e-6)
            if not overshot.any():
                break
            steps[overshot] /= 2
        coef = coef - steps
        if decrements.max() < 1e-8:
            break
    return coef


def total_losses(
    design: Design, losses: Sequence[Loss], coef: NDArray, smooth: bool = False
) -> NDArray:
    """Return each output's Σ weight × loss, with the hinge's corner rounded if asked."""
    columns = zip(losses, design.labels.targets.T, design.scores(coef).T, strict=True)
    values = [loss.derivatives(*at)[0] if smooth else loss.value(*at) for loss, *at in columns]
    return (np.stack(values, axis=1) * design.labels.weights).sum(axis=0)


def _moments(design: Design) -> tuple[NDArray, NDArray]:
    features = design.features
    return np.einsum("pf->f", features), np.einsum("pf,pf->f", features, features)


def _newton_terms(
    design: Design, losses: Sequence[Loss], coef: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    values, gradients, hessians = [], [], []
    for k, scores in enumerate(design.scores(coef).T):
        weights = design.labels.weights[:, k]
        value, slope, curvature = losses[k].derivatives(design.labels.targets[:, k], scores)
        values.append((weights * value).sum())
        gradients.append(np.einsum("pf,p->f", design.features, weights * slope))
        hessians.append(kernels.gram(design.features, weights * curvature, design.n_threads))
    return np.array(values), np.array(gradients), np.array(hessians)
