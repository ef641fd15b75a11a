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
from ..heads.design import Design, LossTerm, compute_moments
from ..heads.newton import make_unit_ridge, minimise

HEAD_STEPS = 3  # of Newton's method; the rows move little between iterations, so these suffice
SETTLED_SHARE = 0.1  # for fixed rows, code factors move until a step is this share of the first


@dataclass(frozen=True)
class LabelTerm:
    """The labels' term of the objective: each output's loss, head and weight."""

    losses: list[Loss]
    coef: Floats  # (outputs, rank + covariates + 1)
    scales: Floats  # (outputs,): β
    rates: list[float | None]  # each output's share of positives, if its classes are to be balanced


def joint_steps(
    problem: Problem, state: State, terms: Sequence[LossTerm], strength: float
) -> Iterator[Iterate[State]]:
    """Refit the head, and then update the rows and the code factors."""
    settings = problem.settings
    regulariser = problem.regulariser
    prior = EM_LOADING_PRIOR * regulariser.event_size
    rank = state.rank
    sweep = _sweep_in_turn if settings.solver == "mu" else _sweep_together
    # One plain pass puts any start on the scale of the data, which the ridge is measured in.
    shards = state.shards.map(convert_loadings, rank, settings.exact_dtype)
    shards, _ = shards.step(apportion, state.stack, prior)
    best = Iterate(State(shards, state.stack), np.inf, np.inf)
    losses = [term.loss for term in terms]
    rates = [term.rate for term in terms]
    events_per_patient = regulariser.n_events / problem.n_patients
    scales = strength * events_per_patient * np.array([term.share for term in terms])
    designs = shards.map(_make_design, rank, rates)
    ridges = [make_unit_ridge(compute_moments(designs, k).variances) for k in range(len(terms))]
    coef = np.zeros((len(terms), len(ridges[0])))

    def head_losses(designs: Blocks[Design], coef: NDArray) -> NDArray:
        """Return each output's loss plus its ridge."""
        penalties = np.einsum("kf,kfg,kg->k", coef, ridges, coef) / 2
        return designs.sum(_exact_losses, losses, coef) + penalties

    while True:
        before = best.objective
        regulariser.refit(best.state.stack)
        designs = best.state.shards.map(_make_design, rank, rates)
        refitted = coef.copy()
        for k, loss in enumerate(losses):
            refitted[k] = minimise(designs, k, loss, ridges[k], coef[k], HEAD_STEPS)
        # The hinge's head is fitted with a rounded corner, so it may not lower the exact loss.
        is_better = head_losses(designs, refitted) <= head_losses(designs, coef)
        coef = np.where(is_better[:, None], refitted, coef)
        state = sweep(problem, best.state, prior, LabelTerm(losses, coef, scales, rates))
        step = measure_objective(regulariser, state, prior)
        designs = state.shards.map(_make_design, rank, rates)
        label_loss = float((scales * head_losses(designs, coef)).sum())
        objective = step.objective + label_loss / regulariser.n_events
        if objective <= before:
            best = step._replace(objective=objective)
        yield best._replace(has_converged=before - best.objective < settings.least_gain)


def _sweep_together(problem: Problem, state: State, prior: float, label_term: LabelTerm) -> State:
    """Update the patients' rows and the code factors in the same passes."""
    shards, stack = state
    for _ in range(problem.settings.max_inner_iter):
        shards, events = shards.step(_update_rows_and_count, stack, prior, label_term)
        stack = problem.regulariser.update(stack, events)
    return State(shards, stack)


def _sweep_in_turn(problem: Problem, state: State, prior: float, label_term: LabelTerm) -> State:
    """Update the patients' rows, and then the other modes, as the paper's Algorithm 1 does."""
    shards, stack = state
    passes = range(problem.settings.max_inner_iter)
    for _ in passes:
        shards = shards.map(_update_rows, stack, prior, label_term)
    changes = []
    for _ in passes:
        _, events = shards.step(apportion, stack, prior)
        previous = stack
        stack = problem.regulariser.update(stack, events)
        changes.append(kernels.divergence(stack, previous, problem.regulariser.n_threads).sum())
        if changes[-1] <= SETTLED_SHARE * changes[0]:
            break
    return State(shards, stack)


def _make_design(shard: Shard, rank: int, rates: Sequence[float | None]) -> Design:
    """Return the head's design on the training rows themselves, without a logarithm."""
    features = np.column_stack([shard.loadings[:, :rank], shard.covariates])
    return Design.from_dense(features, shard.response.balance_classes(rates), shard.n_threads)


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


def _update_rows_and_count(
    shard: Shard, stack: NDArray, prior: float, label_term: LabelTerm
) -> tuple[Shard, NDArray]:
    """Update the patients' rows, and also return the events by code and component."""
    updated, events = apportion(shard, stack, prior)
    return _take_proximal_step(shard, updated.loadings, stack.shape[1], label_term), events


def _update_rows(shard: Shard, stack: NDArray, prior: float, label_term: LabelTerm) -> Shard:
    """Update the patients' rows alone."""
    shares, _, _ = kernels.multiplicative(
        shard.rows,
        shard.pad_rank(stack),
        shard.loadings,
        n_sweeps=1,
        n_updates=1,
        n_threads=shard.n_threads,
    )
    shares += prior
    return _take_proximal_step(shard, shares, stack.shape[1], label_term)


def _take_proximal_step(shard: Shard, shares: NDArray, rank: int, label_term: LabelTerm) -> Shard:
    """Take the proximal step on each patient's row, from its `shares`, b * Φ + prior."""
    response = shard.response.balance_classes(label_term.rates)
    coef, covariate_coef, intercepts = np.hsplit(label_term.coef, [rank, -1])
    offsets = np.einsum("pc,kc->pk", shard.covariates, covariate_coef) + intercepts.T
    losses = np.array([loss.kernel_code for loss in label_term.losses], np.int32)
    weights = response.weights * label_term.scales
    loadings = kernels.proximal(
        shard.loadings, shares, losses, coef, offsets, response.values, weights, shard.n_threads
    )
    return replace(shard, loadings=loadings, previous=None)
