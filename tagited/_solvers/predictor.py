"""The head that predicts: each group of features has its own ridge, chosen by cross-validation.

Near a fitted head each fold's loss is a quadratic. So one pass gives any ridge's held-out loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from .._blocks import Blocks
from .._model import Logistic, Loss
from .head import (
    Design,
    LossTerm,
    balanced,
    constant_scores,
    fit_head,
    light_ridge,
    moments,
    newton_steps,
    newton_terms,
    total_losses,
)
from .shard import N_FOLDS, Targets

# Before the data speaks, a group is thought to explain a tenth of the variance, however many
# columns share that. A category's many columns are so each held more tightly than an age.
PRIOR_RIDGE = 10.0
PHENOTYPE_TIGHTNESS = 5.0  # beside volume, the phenotypes of real records explain less than that
DECADE_STEP, MAX_DECADES = 0.5, 5  # by which a group's ridge may differ from that
DECADE_COST = 0.3  # in nats, times the square: in a small cohort the held-out loss is mostly noise
LEFT_OUT_DECADES = 12  # a ridge this much higher leaves a group out.
# To stay, the phenotypes must gain so many nats, and any group more if it had to be held tighter.
PHENOTYPE_DOUBT, DOUBT_PER_DECADE = 5.0, 2.5
# The groups' numbers: phenotypes beside volume; volume, or phenotypes without it; each covariate.
BESIDE_VOLUME, ESSENTIAL = 0, 1
MEAN_STEPS = 3  # of the intercept; one is exact but for the logit
MANY_FEATURES = 200  # from here on, trying ridges costs more than a pass over the patients


class Predictor(NamedTuple):
    """Each array has the shape (outputs, features)."""

    coef: NDArray[np.float64]
    ridge: NDArray[np.float64]
    spreads: NDArray[np.float64]  # the features' standard deviations


def fit_predictor(designs: Blocks[Design], terms: Sequence[LossTerm], groups: NDArray) -> Predictor:
    """Fit a calibrated head. `groups` has a number for each feature but the constant."""
    losses, stats = [term.loss.probabilistic for term in terms], moments(designs)
    constants, curvatures = constant_scores(losses, stats.mean_targets)
    numbers = np.unique(groups)
    members = groups == numbers[:, None]  # (groups, features)
    totals = stats.variances[:, :-1] @ members.T @ members + 1e-9
    totals[:, groups == BESIDE_VOLUME] *= PHENOTYPE_TIGHTNESS
    units = PRIOR_RIDGE * (curvatures * stats.mean_weights)[:, None] * totals
    ridge = np.column_stack([units, np.full(len(terms), 1e-9)])
    coef = np.column_stack([np.zeros(units.shape), constants])
    coef = fit_head(designs, losses, ridge, coef)
    decades = np.zeros((len(terms), len(members)))
    for _ in range(2):  # the quadratics are made again, if the first choice went far
        gradients, hessians = designs.sum(_terms_by_fold, losses, coef)
        last, decades = decades, decades.copy()
        for k, own in enumerate(units):
            quadratics = _reduced(gradients[:, k], hessians[:, k], coef[k], own, members)
            loss = partial(_held_out_loss, *quadratics)
            decades[k] = _best_decades(loss, last[k], numbers)
        ridge[:, :-1] = units * 10 ** (decades @ members)
        coef = fit_head(designs, losses, ridge, coef)
        if abs(decades - last).max(initial=0) < 2:
            break
    if any(term.loss.has_margins for term in terms):
        coef = _from_margins(designs, terms, ridge, coef)
    return Predictor(coef, ridge, np.sqrt(stats.variances))


def matching_mean(designs: Blocks[Design], terms: Sequence[LossTerm], coef: NDArray) -> NDArray:
    """Shift the intercepts until the mean prediction is the mean label."""
    losses, coef = [term.loss.probabilistic for term in terms], coef.copy()
    for _ in range(MEAN_STEPS):
        predicted, actual, weights = designs.sum(_totals, losses, coef)
        scores = (constant_scores(losses, each / weights)[0] for each in (actual, predicted))
        coef[:, -1] += np.subtract(*scores)
    return coef


def validation_losses(
    designs: Blocks[Design], terms: Sequence[LossTerm], groups: NDArray
) -> NDArray:
    """Return each output's loss on fold 0, for a head fitted on the other folds."""
    coef = fit_predictor(designs.map(_only, Targets.training), terms, groups).coef
    losses = [term.loss.probabilistic for term in terms]
    return designs.map(_only, Targets.validation).sum(total_losses, losses, coef)


def _reduced(
    gradients: NDArray, hessians: NDArray, coef: NDArray, units: NDArray, members: NDArray
) -> tuple[NDArray, ...]:
    """Turn the first group to the directions in which it varies: few, if the rank is too high.

    A group has one ridge, so no held-out loss changes.
    """
    size = members[:1].sum()
    if size < MANY_FEATURES:
        return gradients, hessians, coef, units, members
    values, vectors = np.linalg.eigh(hessians[:, :size, :size].sum(axis=0))
    basis = block_diag(vectors[:, values > 1e-10 * values[-1]], np.eye(len(coef) - size))
    first = len(coef) - basis.shape[1]
    turned = gradients @ basis, basis.T @ hessians @ basis, coef @ basis
    return *turned, units[first:], members[:, first:]


def _held_out_loss(
    gradients: NDArray,
    hessians: NDArray,
    coef: NDArray,
    units: NDArray,
    members: NDArray,
    decades: NDArray,
) -> float:
    """Return it up to a constant, from each fold's gradient and Hessian at `coef`."""
    others = gradients.sum(axis=0) - gradients, hessians.sum(axis=0) - hessians
    steps, _ = newton_steps(*others, np.append(units * 10 ** (decades @ members), 1e-9), coef)
    return float((steps * (gradients + (hessians @ steps[:, :, None])[:, :, 0] / 2)).sum())


def _best_decades(loss: Callable[[NDArray], float], start: NDArray, numbers: NDArray) -> NDArray:
    """Move each group's ridge downhill in turn, and then try leaving each group out."""

    def cost(decades: NDArray) -> float:
        return loss(decades) + DECADE_COST * (decades**2 @ (decades != LEFT_OUT_DECADES))

    best, each = np.where(start == LEFT_OUT_DECADES, 0.0, start), np.eye(len(start), dtype=bool)
    least = cost(best)
    for move in DECADE_STEP * np.vstack([1 * each, -1 * each]):
        while abs(best + move).max() <= MAX_DECADES and (found := cost(best + move)) < least:
            best, least = best + move, found
    for own in each[numbers != ESSENTIAL]:
        found = cost(without := np.where(own, LEFT_OUT_DECADES, best))
        doubt = PHENOTYPE_DOUBT * (numbers == BESIDE_VOLUME) + DOUBT_PER_DECADE * best.clip(0)
        if found < least + doubt @ own:
            best, least = without, found
    return best


def _from_margins(
    designs: Blocks[Design], terms: Sequence[LossTerm], ridge: NDArray, coef: NDArray
) -> NDArray:
    """Refit the hinge outputs with the hinge. Platt's scaling turns their margins into log-odds."""
    margins = fit_head(designs.map(balanced, terms), [term.loss for term in terms], ridge)
    for k in (k for k, term in enumerate(terms) if term.loss.has_margins):
        line = designs.map(_scored, margins, k)
        [[slope, shift]] = fit_head(line, [Logistic()], light_ridge(moments(line).variances))
        coef[k] = slope * margins[k]
        coef[k, -1] += shift
    return coef


def _terms_by_fold(design: Design, losses: Sequence[Loss], coef: NDArray) -> tuple[NDArray, ...]:
    folds = [design.targets.folds == fold for fold in range(N_FOLDS)]
    parts = (Design(design.features[own], design.targets[own], design.n_threads) for own in folds)
    return tuple(
        map(np.array, zip(*(newton_terms(each, losses, coef)[1:] for each in parts), strict=True))
    )


def _totals(design: Design, losses: Sequence[Loss], coef: NDArray) -> tuple[NDArray, ...]:
    pairs, targets = zip(losses, design.scores(coef).T, strict=True), design.targets
    predicted = np.column_stack([loss.inverse_link(scores) for loss, scores in pairs])
    return tuple((targets.weights * each).sum(axis=0) for each in (predicted, targets.values, 1))


def _only(design: Design, part: Callable[[Targets], Targets]) -> Design:
    return replace(design, targets=part(design.targets))


def _scored(design: Design, coef: NDArray, k: int) -> Design:
    features = np.column_stack([design.scores(coef[[k]]), np.ones(len(design.features))])
    return Design(features, design.targets.output(k))
