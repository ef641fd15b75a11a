"""The linear head, fitted by Newton's method from sums over blocks.

Coefficients have the shape (outputs, features), and scores (rows, outputs).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .._model import Hinge, Logistic, Loss, features_of
from .shard import Shard, Targets, apportioned_events

HEAD_RIDGE = 1.0  # on standardised features, against the loss summed over patients
MAX_HEAD_STEPS, MAX_STEP_HALVINGS = 50, 20  # only rounding would reach these
# Guided phenotypes have seen the training labels, so a head fitted on those alone is overconfident
# and leans on their noise. The guide's predictions are calibrated, and take most of the weight.
LABEL_SHARE = 0.1


class LossTerm(NamedTuple):
    """One score to predict, and its share of the guidance. A class of several has its own.

    With a rare class the hinge is least for a constant score, which ranks nobody. So a hinge output
    has its class's `rate`, and is fitted on `Targets.balanced`.
    """

    loss: Loss
    share: float
    rate: float = 0.5
    class_weights: tuple[float, float] = (1.0, 1.0)  # of the other classes, and of its own


def rates_of(terms: Sequence[LossTerm]) -> NDArray:
    return np.array([term.rate for term in terms])


@dataclass(frozen=True)
class Design:
    """A block's features, the last of them constant, with the labels to fit."""

    features: NDArray[np.float64]  # (rows, features)
    targets: Targets
    n_threads: int = 1
    shard: Shard | None = None  # where the features came from

    def scores(self, coef: NDArray) -> NDArray:
        return np.einsum("pf,kf->pk", self.features, coef)

    def slopes(self, losses: Sequence[Loss], coef: NDArray) -> NDArray:
        """Return the weighted derivative of each row's losses in their scores."""
        columns = zip(losses, self.targets.values.T, self.scores(coef).T, strict=True)
        slopes = [loss.derivatives(targets, scores)[1] for loss, targets, scores in columns]
        return np.stack(slopes, axis=1) * self.targets.weights


def design_of(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design of a shard whose loadings are projections."""
    features = features_of(apportioned_events(shard, rank, prior), shard.covariates)
    return Design(features, shard.targets, shard.n_threads, shard)


def moments(designs: Blocks[Design]) -> tuple[NDArray, NDArray]:
    """Return each feature's mean and standard deviation."""
    sums, squares = designs.sum(_moments)
    means = sums / sums[-1]
    return means, np.sqrt(np.maximum(squares / sums[-1] - means**2, 0))


def ridges(designs: Blocks[Design]) -> NDArray:
    """Return the penalty on each squared coefficient, which acts as if features were scaled."""
    variances = moments(designs)[1][:-1] ** 2
    # A feature that hardly varies must not be blown up to a unit's worth of noise.
    return np.append(HEAD_RIDGE * (variances + 1e-4 * variances.max(initial=0) + 1e-9), 1e-9)


def fit_head(
    designs: Blocks[Design],
    losses: Sequence[Loss],
    penalties: NDArray,
    start: NDArray | None = None,
    max_steps: int = MAX_HEAD_STEPS,
) -> NDArray[np.float64]:
    """Minimise Σ weight × loss + ½ Σ penalties × coef². The result has a row per loss."""
    coef = np.zeros((len(losses), len(penalties))) if start is None else start
    for _ in range(max_steps):
        values, gradients, hessians = designs.sum(_newton_terms, losses, coef)
        values = values + (penalties * coef**2).sum(axis=1) / 2
        gradients = gradients + penalties * coef
        steps = np.linalg.solve(hessians + np.diag(penalties), gradients[:, :, None])[:, :, 0]
        decrements = (steps * gradients).sum(axis=1)
        for _ in range(MAX_STEP_HALVINGS if decrements.max() > 1e-6 else 0):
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
    columns = zip(losses, design.targets.values.T, design.scores(coef).T, strict=True)
    values = [loss.derivatives(*at)[0] if smooth else loss.value(*at) for loss, *at in columns]
    return (np.stack(values, axis=1) * design.targets.weights).sum(axis=0)


def _moments(design: Design) -> tuple[NDArray, NDArray]:
    features = design.features
    return np.einsum("pf->f", features), np.einsum("pf,pf->f", features, features)


def _newton_terms(
    design: Design, losses: Sequence[Loss], coef: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    values, gradients, hessians = [], [], []
    for k, scores in enumerate(design.scores(coef).T):
        weights = design.targets.weights[:, k]
        value, slope, curvature = losses[k].derivatives(design.targets.values[:, k], scores)
        values.append((weights * value).sum())
        gradients.append(np.einsum("pf,p->f", design.features, weights * slope))
        hessians.append(kernels.gram(design.features, weights * curvature, design.n_threads))
    return np.array(values), np.array(gradients), np.array(hessians)


def fit_predictor(designs: Blocks[Design], terms: Sequence[LossTerm]) -> NDArray:
    """Return the coefficients, with a row per output."""
    losses = [term.loss for term in terms]
    coef = fit_head(designs.map(_balanced, rates_of(terms)), losses, ridges(designs))
    for k, loss in enumerate(losses):
        if isinstance(loss, Hinge):  # Platt's scaling turns margins into log-odds
            margins = designs.map(_margins, coef, k)
            [[slope, shift]] = fit_head(margins, [Logistic()], ridges(margins))
            coef[k] *= slope
            coef[k, -1] += shift
    return coef


def validation_losses(
    fitted_on: Blocks[Design], judged_on: Blocks[Design], terms: Sequence[LossTerm]
) -> NDArray:
    """Return each output's loss on fold 0, for a head fitted on the other folds."""
    coef = fit_predictor(fitted_on.map(_only, Targets.training), terms)
    losses = [term.loss.guide for term in terms]
    return judged_on.map(_only, Targets.validation).sum(total_losses, losses, coef)


def blended(design: Design, validating: bool) -> Design:
    """Return the design with labels that mix the true ones and the guide's, if there is a guide."""
    if design.shard is None or not design.shard.guides:
        return design
    true, guide = design.targets, design.shard.guides[0 if validating else 1]
    share = LABEL_SHARE * true.weights
    weights = share + (1 - LABEL_SHARE) * guide.weights
    targets = guide.values + share / weights * (true.values - guide.values)
    return replace(design, targets=Targets(targets, weights, true.folds))


def _only(design: Design, part: Callable[[Targets], Targets]) -> Design:
    return replace(design, targets=part(design.targets))


def _balanced(design: Design, rates: NDArray) -> Design:
    return replace(design, targets=design.targets.balanced(rates))


def _margins(design: Design, coef: NDArray, k: int) -> Design:
    features = np.column_stack([design.scores(coef[[k]]), np.ones(len(design.features))])
    return Design(features, design.targets.output(k))
