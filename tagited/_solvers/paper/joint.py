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
from ..cp_apr.regulariser import Regulariser
from ..cp_apr.shard import Shard, apportion, convert_loadings
from ..heads.design import Design, LossTerm, compute_moments
from ..heads.newton import light_ridge, minimise

HEAD_STEPS = 3  # of Newton's method; the rows move little between iterations, so these suffice
SETTLED_SHARE = 0.1  # for fixed rows, code factors move until a step is this share of the first


@dataclass(frozen=True)
class LabelTerm:
    """The labels' term of the objective: each output's loss, head and weight."""

    losses: NDArray[np.int32]  # (outputs,): their `kernel_code`s
    coef: Floats  # (outputs, rank + covariates + 1)
    scales: Floats  # (outputs,): β
    rates: list[float | None]  # as in `LossTerm`


def joint_steps(
    problem: Problem,
    regulariser: Regulariser,
    state: State,
    terms: Sequence[LossTerm],
    strength: float,
) -> Iterator[Iterate[State]]:
    """Refit the head, and then update the rows and the code factors."""
    settings = problem.settings
    prior = EM_LOADING_PRIOR * regulariser.event_size
    rank = state.rank
    sweep = _sweep_in_turn if settings.solver == "mu" else _sweep_together
    # One plain pass puts any start on the scale of the data, which the ridge is measured in.
    shards = state.shards.map(convert_loadings, rank, settings.exact_dtype)
    shards, _ = shards.step(apportion, state.stack, prior)
    best = Iterate(State(shards, state.stack), np.inf, np.inf)
    losses = [term.loss for term in terms]
    events_per_patient = regulariser.n_events / problem.n_patients
    label_term = LabelTerm(
        losses=np.array([loss.kernel_code for loss in losses], np.int32),
        coef=np.empty(0),
        scales=strength * events_per_patient * np.array([term.share for term in terms]),
        rates=[term.rate for term in terms],
    )
    designs = best.state.shards.map(_design, rank, label_term)
    ridges = [light_ridge(compute_moments(designs, k).variances) for k in range(len(terms))]
    label_term = replace(label_term, coef=np.zeros((len(terms), len(ridges[0]))))

    def head_losses(designs: Blocks[Design], coef: NDArray) -> NDArray:
        penalties = np.einsum("kf,kfg,kg->k", coef, ridges, coef) / 2
        return designs.sum(_exact_losses, losses, coef) + penalties

    while True:
        before = best.objective
        state = best.state
        regulariser.refit(state.stack)
        designs = state.shards.map(_design, rank, label_term)
        coef = label_term.coef.copy()
        for k, loss in enumerate(losses):
            coef[k] = minimise(designs, k, loss, ridges[k], coef[k], HEAD_STEPS)
        # The hinge's head is fitted with a rounded corner, so it may not lower the exact loss.
        is_better = head_losses(designs, coef) <= head_losses(designs, label_term.coef)
        label_term = replace(label_term, coef=np.where(is_better[:, None], coef, label_term.coef))
        state = sweep(regulariser, state, prior, label_term, settings.max_inner_iter)
        step = measure_objective(regulariser, state, prior)
        designs = state.shards.map(_design, rank, label_term)
        label_loss = float((label_term.scales * head_losses(designs, label_term.coef)).sum())
        objective = step.objective + label_loss / regulariser.n_events
        if objective <= before:
            best = step._replace(objective=objective)
        yield best._replace(has_converged=before - best.objective < settings.least_gain)


def _sweep_together(
    regulariser: Regulariser, state: State, prior: float, label_term: LabelTerm, n_passes: int
) -> State:
    """Update the patients' rows and the code factors in the same passes."""
    shards, stack = state
    for _ in range(n_passes):
        shards, events = shards.step(_update_and_count, stack, prior, label_term)
        stack = regulariser.update(stack, events)
    return State(shards, stack)


def _sweep_in_turn(
    regulariser: Regulariser, state: State, prior: float, label_term: LabelTerm, n_passes: int
) -> State:
    """The order of the paper's Algorithm 1: the patients' rows, and then the other modes."""
    shards, stack = state
    changes = []
    for _ in range(n_passes):
        shards = shards.map(_update, stack, prior, label_term)
    for _ in range(n_passes):
        _, events = shards.step(apportion, stack, prior)
        previous = stack
        stack = regulariser.update(stack, events)
        changes.append(kernels.divergence(stack, previous, regulariser.n_threads).sum())
        if changes[-1] <= SETTLED_SHARE * changes[0]:
            break
    return State(shards, stack)


def _design(shard: Shard, rank: int, label_term: LabelTerm) -> Design:
    """Return the head's design on the training rows themselves, without a logarithm."""
    features = np.column_stack([shard.loadings[:, :rank], shard.covariates])
    return Design.from_dense(
        features, shard.response.balance_classes(label_term.rates), shard.n_threads
    )


def _exact_losses(design: Design, losses: Sequence[Loss], coef: NDArray) -> NDArray:
    """Return each output's Σ weight × loss, with the hinge's corner sharp."""
    values = design.response.values.T
    weights = design.response.weights.T
    return np.array(
        [
            weights[k] @ loss.value(values[k], design.matvec(coef[k]))
            for k, loss in enumerate(losses)
        ]
    )


def _update_and_count(
    shard: Shard, stack: NDArray, prior: float, label_term: LabelTerm
) -> tuple[Shard, NDArray]:
    """Update the patients' rows, and also return the events by code and component."""
    updated, events = apportion(shard, stack, prior)
    return _proximal(shard, updated.loadings, stack.shape[1], label_term), events


def _update(shard: Shard, stack: NDArray, prior: float, label_term: LabelTerm) -> Shard:
    """Update the patients' rows alone."""
    shares, _, _ = kernels.multiplicative(
        shard.rows, shard.pad_rank(stack), shard.loadings, 1, 1, shard.n_threads
    )
    shares += prior
    return _proximal(shard, shares, stack.shape[1], label_term)


def _proximal(shard: Shard, shares: NDArray, rank: int, label_term: LabelTerm) -> Shard:
    """Take the proximal step on each patient's row, from its `shares`, b * Φ + prior."""
    response = shard.response.balance_classes(label_term.rates)
    offsets = (
        np.einsum("pc,kc->pk", shard.covariates, label_term.coef[:, rank:-1])
        + label_term.coef[:, -1]
    )
    coef = label_term.coef[:, :rank]
    weights = response.weights * label_term.scales
    loadings = kernels.proximal(
        shard.loadings,
        shares,
        label_term.losses,
        coef,
        offsets,
        response.values,
        weights,
        shard.n_threads,
    )
    return replace(shard, loadings=loadings, previous=None)
