"""A code whose risk no phenotype explains gets one of its own, not a place in a stranger's."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._model import Loss, without_prior
from .head import LossTerm
from .problem import Problem, State
from .projected import Follower, guided_head
from .shard import started

RISKY_SHARE = 0.15  # of all that the guide explains, which one code must add to the phenotypes
COMPANY_SHARE = 0.02  # of the carriers' ordinary codes, so that any of their events can join


def with_own_phenotype(
    problem: Problem, state: State, terms: Sequence[LossTerm], may_grow: bool, kept: Collection[int]
) -> tuple[State, int] | None:
    """Return a start with a component for the riskiest such code, and its column, if there is one.

    Unless the rank may grow, it replaces the least useful free component that is not to be `kept`.
    """
    structure, prior = problem.structure, problem.projection_prior
    head = guided_head(state, prior, terms)
    slopes, curvatures = head.followers.sum(_terms_by_code, head.losses, head.coef)
    gains = slopes**2 / (2 * curvatures + 1) / head.explained @ [term.share for term in terms]
    gains[[row for rows in structure.seeds for row in rows]] = 0
    free = [column for column in range(structure.n_special, state.rank) if column not in kept]
    if gains.max() < RISKY_SHARE or not (may_grow or len(free) > 1):
        return None

    code = int(gains.argmax())
    observed, overall, events, squares = head.followers.sum(_company, code, state.rank, prior)
    expected = overall * observed[code] / problem.n_patients
    own = np.maximum(observed - expected - 2 * np.sqrt(expected), 0) + COMPANY_SHARE * observed
    own[code] = observed[code]
    stack, column = state.stack.copy(), state.rank
    if not may_grow:
        effects = (head.coef[:, : state.rank] ** 2 * squares).sum(axis=0)
        uses = events / events.sum() + effects / (effects.sum() or 1)
        column = free[uses[free].argmin()]
    stack[code, structure.n_frozen :] *= 1e-6
    new = structure.layout.completed(own[:, None] + 1e-6 * structure.frequencies)
    stack = np.hstack([stack[:, :column], new, stack[:, column + 1 :]])
    return State(
        state.shards.map(started, stack.shape[1]), structure.layout.normalised(stack)
    ), column


def _terms_by_code(
    follower: Follower, losses: Sequence[Loss], coef: NDArray
) -> tuple[NDArray, ...]:
    """Return (codes, outputs): the slope and the curvature of a coefficient on having the code."""
    (shard, design), targets = follower, follower.design.targets
    columns = zip(losses, targets.values.T, design.scores(coef).T, strict=True)
    _, slopes, curvatures = np.stack([loss.derivatives(*at) for loss, *at in columns], axis=2)
    both = shard.padded(np.hstack([slopes * targets.weights, curvatures * targets.weights]))
    sums = kernels.transposed_times(shard.margins.rows, both, shard.n_threads)
    return tuple(np.hsplit(sums[:, : 2 * len(losses)], 2))


def _company(follower: Follower, code: int, rank: int, prior: float) -> tuple[NDArray, ...]:
    """Return the code's carriers' margins, everyone's, and each phenotype's events and squares."""
    (shard, design), margins = follower, follower.shard.margins.rows
    carries = margins.sums_by_row(margins.codes[:, 0] == code)
    both = shard.padded(np.column_stack([carries, np.ones(len(carries))]))
    observed, overall = kernels.transposed_times(margins, both, shard.n_threads).T[:2]
    squares = np.square(design.features[:, :rank]).sum(axis=0)
    return observed, overall, without_prior(shard.loadings, rank, prior).sum(axis=0), squares
