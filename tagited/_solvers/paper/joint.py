"""The paper's method: the loss is put on the training patients' own loadings.

Minimises Poisson + β Σ_labelled loss(y, θ·b + θ₀) + a ridge on θ. Every step lowers it: the head by
Newton's method, the rows by the exact proximal update, and the code factors with b held fixed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._model import Loss
from ..._types import Floats
from ..core.log import Iterate
from ..cp_apr.em import EM_LOADING_PRIOR, measure_objective
from ..cp_apr.problem import Problem, State
from ..cp_apr.shard import Shard, apportion, convert_loadings
from ..cp_apr.structure import Structure
from ..heads.design import Design, LossTerm, moments
from ..heads.newton import light_ridge, minimise

HEAD_STEPS = 3  # of Newton's method; the rows move little between iterations, so these suffice
SETTLED_SHARE = 0.1  # for fixed rows, code factors move until a step is this share of the first


@dataclass(frozen=True)
class LabelTerm:
    """What a block needs to weigh its labels."""

    losses: NDArray[np.int32]  # (outputs,)
    coef: Floats  # (outputs, rank + covariates + 1)
    scales: Floats  # (outputs,): β
    rates: list[float | None]


def joint_steps(
    problem: Problem,
    structure: Structure,
    state: State,
    terms: Sequence[LossTerm],
    strength: float,
) -> Iterator[Iterate[State]]:
    """Refit the head, and then update the rows and the code factors."""
    settings = problem.settings
    prior = EM_LOADING_PRIOR * structure.event_size
    rank = state.rank
    sweep = _sweep_in_turn if settings.solver == "mu" else _sweep_together
    # One plain pass puts any start on the scale of the data, which the ridge is measured in.
    shards = state.shards.map(convert_loadings, rank, settings.exact_dtype)
    best = Iterate(
        State(shards.step(apportion, state.stack, prior)[0], state.stack), np.inf, np.inf
    )
    losses = [term.loss for term in terms]
    events_per_patient = structure.n_events / problem.n_patients
    labels = LabelTerm(
        losses=np.array([loss.kernel_code for loss in losses], np.int32),
        coef=np.empty(0),
        scales=strength * events_per_patient * np.array([term.share for term in terms]),
        rates=[term.rate for term in terms],
    )
    designs = best.state.shards.map(_design, rank, labels)
    ridges = [light_ridge(moments(designs, k).variances) for k in range(len(terms))]
    labels = replace(labels, coef=np.zeros((len(terms), len(ridges[0]))))

    def head_losses(designs: Blocks[Design], coef: NDArray) -> NDArray:
        penalties = np.einsum("kf,kfg,kg->k", coef, ridges, coef) / 2
        return designs.sum(_exact_losses, losses, coef) + penalties

    while True:
        before = best.objective
        state = best.state
        structure.refit(state.stack)
        designs = state.shards.map(_design, rank, labels)
        coef = np.array(
            [
                minimise(designs, k, loss, ridges[k], labels.coef[k], HEAD_STEPS)
                for k, loss in enumerate(losses)
            ]
        )
        # The hinge's head is fitted with a rounded corner, so it must prove itself on the true one.
        is_better = head_losses(designs, coef) <= head_losses(designs, labels.coef)
        labels = replace(labels, coef=np.where(is_better[:, None], coef, labels.coef))
        state = sweep(structure, state, prior, labels, settings.max_inner_iter)
        step = measure_objective(structure, state, prior)
        designs = state.shards.map(_design, rank, labels)
        label_term = float((labels.scales * head_losses(designs, labels.coef)).sum())
        objective = step.objective + label_term / structure.n_events
        if objective <= before:
            best = step._replace(objective=objective)
        yield best._replace(has_converged=before - best.objective < settings.least_gain)


def _sweep_together(
    structure: Structure, state: State, prior: float, term: LabelTerm, n_passes: int
) -> State:
    shards, stack = state
    for _ in range(n_passes):
        shards, events = shards.step(_update_and_count, stack, prior, term)
        stack = structure.update(stack, events)
    return State(shards, stack)


def _sweep_in_turn(
    structure: Structure, state: State, prior: float, term: LabelTerm, n_passes: int
) -> State:
    """The order of the paper's Algorithm 1: the patients' rows, and then the other modes."""
    shards, stack = state
    changes = []
    for _ in range(n_passes):
        shards = shards.map(_update, stack, prior, term)
    for _ in range(n_passes):
        _, events = shards.step(apportion, stack, prior)
        previous = stack
        stack = structure.update(stack, events)
        changes.append(kernels.divergence(stack, previous, structure.n_threads).sum())
        if changes[-1] <= SETTLED_SHARE * changes[0]:
            break
    return State(shards, stack)


def _design(shard: Shard, rank: int, term: LabelTerm) -> Design:
    features = np.column_stack([shard.loadings[:, :rank], shard.covariates])
    return Design.of_dense(features, shard.targets.balanced(term.rates), shard.n_threads)


def _exact_losses(design: Design, losses: Sequence[Loss], coef: NDArray) -> NDArray:
    """Return each output's Σ weight × loss, with the hinge's corner sharp."""
    values = design.targets.values.T
    weights = design.targets.weights.T
    return np.array(
        [weights[k] @ loss.value(values[k], design.times(coef[k])) for k, loss in enumerate(losses)]
    )


def _update_and_count(
    shard: Shard, stack: NDArray, prior: float, term: LabelTerm
) -> tuple[Shard, NDArray]:
    updated, events = apportion(shard, stack, prior)
    return _proximal(shard, updated.loadings, stack.shape[1], term), events


def _update(shard: Shard, stack: NDArray, prior: float, term: LabelTerm) -> Shard:
    arguments = shard.rows, shard.padded(stack), shard.loadings, 1, 1, shard.n_threads
    shares = kernels.multiplicative(*arguments)[0]
    shares += prior
    return _proximal(shard, shares, stack.shape[1], term)


def _proximal(shard: Shard, shares: NDArray, rank: int, term: LabelTerm) -> Shard:
    targets = shard.targets.balanced(term.rates)
    offsets = np.einsum("pc,kc->pk", shard.covariates, term.coef[:, rank:-1]) + term.coef[:, -1]
    coef = term.coef[:, :rank]
    weights = targets.weights * term.scales
    loadings = kernels.proximal(
        shard.loadings, shares, term.losses, coef, offsets, targets.values, weights, shard.n_threads
    )
    return replace(shard, loadings=loadings, previous=None)
