"""Guidance through the projection: the loss is put on the loadings that a new patient would get.

Minimises Poisson + γ Σ loss(guide, head(log1p b)) over the code factors, where b is each patient's
label-free projection. No patient's row can then memorise a label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._kernels import TINY
from .._model import Loss
from .head import Design, LossTerm, design_of, fit_head, rates_of, ridges, total_losses
from .problem import Problem, State, Step
from .shard import Shard, apportioned_events, converted, poisson, projected
from .structure import Structure

# Guidance stiffens the objective, so the rate is RATE / √strength, up to MAX_RATE. A higher one
# oscillates, and then rounding changes the result.
RATE, MAX_RATE, MOMENTUM = 0.32, 0.18, 0.85
STEADY_ITERATIONS = 2  # after these the rate halves with each iteration
GRADIENT_TOL = 0.1
# Heavier priors than the unsupervised fit's: they keep the weight of a rare code from being set by
# the few patients who have it, so that new patients follow the guide as training patients do.
GUIDED_CODE_PRIOR, MAX_LOADING_PRIOR = 2.0, 0.6
LOADING_PRIOR_SHARE = 0.25  # of the mean loading, where patients have too few events for the most


def guided_prior(problem: Problem, rank: int) -> float:
    """Return the prior in the projection of a model that this method has guided."""
    mean = problem.structure.n_events / (problem.n_patients * rank)
    most = MAX_LOADING_PRIOR * problem.structure.event_size
    return float(np.clip(LOADING_PRIOR_SHARE * mean, problem.projection_prior, most))


def projected_steps(
    problem: Problem,
    structure: Structure,
    state: State,
    terms: Sequence[LossTerm],
    strength: float,
    validating: bool,
    ceiling: float,
) -> Iterator[Step]:
    """Take preconditioned steps, with momentum, in the logarithm of the code factors."""
    settings, stack, n_events = problem.settings, state.stack, structure.n_events
    structure, prior = (
        replace(structure, code_prior=GUIDED_CODE_PRIOR),
        guided_prior(problem, state.rank),
    )
    losses = [term.loss.softened for term in terms]
    shards = state.shards.map(converted, state.rank, settings.quick_dtype)
    designs = shards.map(_design, stack, prior, rates_of(terms), validating)
    coef = fit_head(designs, losses, ridges(designs))

    # The unit of each loss is what its guide explains beyond the covariates.
    bare = designs.map(_without_phenotypes, state.rank)
    explained = bare.sum(_excess_losses, losses, fit_head(bare, losses, ridges(bare)))
    scales = (
        strength * np.array([term.share for term in terms]) * n_events / np.maximum(explained, 1)
    )

    # A start that is already past the ceiling, as after thinning, may come down but not go up.
    fit = designs.map(_shard).sum(apportioned_poisson, stack, prior) / n_events
    last, velocity = Step(State(designs.map(_shard), stack), np.inf, fit), np.zeros_like(stack)
    for iteration in count(1):
        rate = min(RATE / np.sqrt(strength), MAX_RATE) / 2 ** max(iteration - STEADY_ITERATIONS, 0)
        penalties = ridges(designs)
        structure.refit(stack)
        for _ in range(settings.max_inner_iter):
            events, gradient = designs.sum(_gradient, stack, prior, losses, coef, scales)
            velocity = MOMENTUM * velocity + rate * _direction(structure, stack, events, gradient)
            stack = structure.constrained(
                structure.layout.normalised(stack * np.exp(velocity)), stack
            )
            designs = designs.map(_moved, stack, prior)
            coef = fit_head(designs, losses, penalties, coef, max_steps=1)

        shards = designs.map(_shard)
        fit = shards.sum(apportioned_poisson, stack, prior)
        if fit / n_events > max(ceiling, last.poisson):
            yield Step(
                last.state,
                last.poisson if iteration == 1 else last.objective,
                last.poisson,
                "likelihood ceiling",
            )
        guidance = (scales * designs.sum(_excess_losses, losses, coef)).sum()
        objective = float(fit + guidance + structure.value(stack)) / n_events
        is_flat = last.objective - objective < settings.least_gain * (1 + strength)
        last = Step(State(shards, stack), objective, fit / n_events)
        yield last._replace(stop="tolerance" if is_flat and iteration > STEADY_ITERATIONS else None)


def _direction(structure: Structure, stack: NDArray, events: NDArray, gradient: NDArray) -> NDArray:
    """Return the (codes, rank) step in the logarithm of the stack, of at most 1 in any entry."""
    sums = structure.layout.segment_sums
    events = events + structure.pseudo_events(stack)
    gradient = gradient + stack * structure.slope(stack)
    pull = events - gradient
    # Columns sum to one, so each entry pays its share of its column's pull.
    curvature = stack * sums(events) + events + abs(gradient) + TINY
    return np.clip((pull - stack * sums(pull)) / curvature, -1, 1)


def _design(shard: Shard, stack: NDArray, prior: float, rates: NDArray, validating: bool) -> Design:
    targets = shard.guides[0].training() if validating else shard.guides[1]
    design = design_of(projected(shard, stack, prior, max_cycles=2), stack.shape[1], prior)
    return replace(design, targets=targets.balanced(rates))


def _moved(design: Design, stack: NDArray, prior: float) -> Design:
    """Follow the stack with one cycle of the projection: the last step's loadings are close."""
    shard = projected(_shard(design), stack, prior, max_cycles=1)
    return replace(design_of(shard, stack.shape[1], prior), targets=design.targets)


def _shard(design: Design) -> Shard:
    assert design.shard is not None
    return design.shard


def _without_phenotypes(design: Design, rank: int) -> Design:
    return replace(design, features=np.ascontiguousarray(design.features[:, rank:]))


def _excess_losses(design: Design, losses: Sequence[Loss], coef: NDArray) -> NDArray:
    targets, weights = design.targets.values, design.targets.weights
    minima = [(weights[:, k] * loss.minimum(targets[:, k])).sum() for k, loss in enumerate(losses)]
    return total_losses(design, losses, coef) - minima


def apportioned_poisson(shard: Shard, stack: NDArray, prior: float) -> float:
    return poisson(shard.with_loadings(apportioned_events(shard, stack.shape[1], prior)), stack)


def _gradient(
    design: Design,
    stack: NDArray,
    prior: float,
    losses: Sequence[Loss],
    coef: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return the events by code, and the guidance's gradient in the logarithm of the stack."""
    shard, rank = _shard(design), stack.shape[1]
    by_feature = np.einsum("pk,kr->pr", design.slopes(losses, coef) * weights, coef[:, :rank])
    slopes = shard.padded(by_feature / (shard.loadings[:, :rank] + (1 - prior)))
    events, gradient = kernels.backpropagate(
        shard.rows,
        shard.padded(stack),
        shard.loadings,
        slopes,
        prior,
        GRADIENT_TOL,
        shard.n_threads,
    )
    return events[:, :rank], gradient[:, :rank]
