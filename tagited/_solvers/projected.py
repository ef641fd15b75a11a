"""Guidance through the projection: the loss is put on the loadings that a new patient would get.

Minimises γ Σ loss(guide, head(log1p b)) − Σ anchor × log(stack) over the code factors. Here b is
each patient's label-free projection, so no row can memorise a label. The anchor is each
phenotype's own unguided events by code, so a phenotype is sharpened, and stays itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .._kernels import TINY
from .._model import Loss
from .head import (
    Design,
    LossTerm,
    balanced,
    design_of,
    fit_head,
    least_losses,
    light_ridge,
    moments,
    newton_steps,
    newton_terms,
    total_losses,
)
from .problem import Problem, State, Step
from .shard import Shard, poisson, projected
from .structure import Structure

# In the logarithm of the code factors. The rate falls, so that the steps cannot oscillate for long.
RATE, RATE_DECAY, MOMENTUM = 0.6, 0.95, 0.7
GRADIENT_TOL = 0.1
ROUGHNESS = 3  # as in the unguided fit, the last small gains only make phenotypes replicate less


class Follower(NamedTuple):
    """A shard with projected loadings, and their design, whose targets are the guide's."""

    shard: Shard
    design: Design


class GuidedHead(NamedTuple):
    """A head that follows the guide. Arrays are by output."""

    followers: Blocks[Follower]
    losses: list[Loss]
    ridge: NDArray
    coef: NDArray
    least: NDArray  # the loss of scores that equal the guide's
    explained: NDArray  # the loss above that of a head without phenotypes


def guided_head(state: State, prior: float, terms: Sequence[LossTerm]) -> GuidedHead:
    """Fit a head to the guide, from a state whose loadings are projections."""
    losses = [term.loss.softened for term in terms]
    followers = state.shards.map(_follower, state.rank, prior, terms)
    designs = followers.map(_design)
    ridge, bare = light_ridge(moments(designs).variances), designs.map(_after, state.rank)
    coef, least = fit_head(bare, losses, ridge[:, state.rank :]), designs.sum(least_losses, losses)
    explained = np.maximum(bare.sum(total_losses, losses, coef, True) - least, 1)
    coef = fit_head(designs, losses, ridge, np.pad(coef, ((0, 0), (state.rank, 0))), max_steps=3)
    return GuidedHead(followers, losses, ridge, coef, least, explained)


def missed_share(state: State, prior: float, terms: Sequence[LossTerm]) -> float:
    """Return how much of the guide's gain over a constant a head on these phenotypes misses."""
    head = guided_head(state, prior, terms)
    designs = head.followers.map(_design)
    constant = designs.map(_after, -1)
    levels = fit_head(constant, head.losses, head.ridge[:, -1:])
    whole = constant.sum(total_losses, head.losses, levels, True) - head.least
    missed = designs.sum(total_losses, head.losses, head.coef, True) - head.least
    return float(np.mean(missed / np.maximum(whole, 1)))


def projected_steps(
    problem: Problem, structure: Structure, state: State, terms: Sequence[LossTerm], strength: float
) -> Iterator[Step]:
    """Take preconditioned steps with momentum, from a state whose loadings are projections."""
    stack, prior, n_events = state.stack, problem.projection_prior, structure.n_events
    followers, losses, ridge, coef, least, explained = guided_head(state, prior, terms)
    # The unit of each loss is what its guide explains beyond volume and the covariates.
    scales = strength * np.array([term.share for term in terms]) * n_events / explained
    last, velocity, sums = np.inf, np.zeros_like(stack), structure.layout.segment_sums
    for done in count():
        structure.refit(stack)
        events, gradient = followers.sum(_gradient, stack, prior, losses, coef, scales)
        if not done:
            anchor = stack * sums(events)
        gradient = gradient + stack * structure.slope(stack)
        # Columns sum to one, so each entry pays its share of its column's pull.
        pull = anchor - gradient
        curvature = stack * sums(anchor) + strength * events + abs(gradient) + TINY
        direction = np.clip((pull - stack * sums(pull)) / curvature, -1, 1)
        velocity = MOMENTUM * velocity + RATE * RATE_DECAY**done * direction
        stack = structure.constrained(structure.layout.normalised(stack * np.exp(velocity)), stack)

        followers, (fit, values, *slopes) = followers.step(_moved, stack, prior, losses, coef)
        steps, decrements = newton_steps(slopes[0], slopes[1], ridge, coef)
        # A step that promises more than there is to gain comes from a loss that is nearly flat.
        lengths = np.minimum(np.maximum(values - least, 0) / np.maximum(decrements / 2, TINY), 1)
        coef = coef + lengths[:, None] * steps
        guidance = scales @ (values - least - lengths * decrements / 2)
        drift = (anchor * np.log(np.maximum(state.stack, TINY) / np.maximum(stack, TINY))).sum()
        objective = float(guidance + drift + structure.penalty(stack)) / n_events
        is_flat = last - objective < ROUGHNESS * problem.settings.least_gain * strength
        last, moved = objective, State(followers.map(_shard), stack)
        yield Step(moved, objective, fit / n_events, "tolerance" if is_flat and done > 2 else None)


def _follower(shard: Shard, rank: int, prior: float, terms: Sequence[LossTerm]) -> Follower:
    assert shard.guide is not None
    return Follower(
        shard, balanced(replace(design_of(shard, rank, prior), targets=shard.guide), terms)
    )


def _moved(
    follower: Follower, stack: NDArray, prior: float, losses: Sequence[Loss], coef: NDArray
) -> tuple[Follower, tuple]:
    """Follow the stack with one cycle of the projection: the last step's loadings are close."""
    shard = projected(follower.shard, stack, prior, max_cycles=1)
    design = replace(design_of(shard, stack.shape[1], prior), targets=follower.design.targets)
    return Follower(shard, design), (
        poisson(shard, stack, True),
        *newton_terms(design, losses, coef),
    )


def _shard(follower: Follower) -> Shard:
    return follower.shard


def _design(follower: Follower) -> Design:
    return follower.design


def _after(design: Design, first: int) -> Design:
    return replace(design, features=np.ascontiguousarray(design.features[:, first:]))


def _gradient(
    follower: Follower,
    stack: NDArray,
    prior: float,
    losses: Sequence[Loss],
    coef: NDArray,
    scales: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return the events by code, and the guidance's gradient in the logarithm of the stack."""
    (shard, design), rank = follower, stack.shape[1]
    dtype = shard.loadings.dtype
    slopes = (design.slopes(losses, coef) * scales).astype(dtype) @ shard.padded(coef[:, :rank])
    slopes /= shard.loadings + dtype.type(1 - prior)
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
