"""The steps of `method="joint"` at one strength of `guidance`, and its choice by validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._blocks import Blocks
from ..._model import Trial
from ..._tensor import PATIENT_MODE
from ..core.log import Iterate
from ..core.records import hash_to_uniform
from ..cp_apr.assembly import make_patient_design, project_task_codes
from ..cp_apr.em import em_steps
from ..cp_apr.problem import Problem, State
from ..cp_apr.shard import Shard
from ..heads.design import Design, LossTerm, Response
from ..heads.newton import total_loss
from ..heads.refit import make_code_design
from ..heads.ridge import RidgePrior, fit_ridge
from ..heads.supervision import CodeTask
from .code_tasks import CodeLoss
from .joint import joint_steps

PATIENT_STRENGTHS = (0.1, 0.3, 1.0)
CODE_STRENGTHS = (3.0, 6.0, 12.0, 24.0)
HELD_OUT_SHARE = 0.2
TRIAL_LENGTH = 3  # outer iterations at each strength
MAX_LIKELIHOOD_COST = 0.4  # nats per event, so that the phenotypes still describe the data
MIN_RELATIVE_GAIN = 0.01  # in the held-out loss that is explained, for a higher strength to win


class StrengthChoice(NamedTuple):
    """The chosen strength, the state to go on from, and the record of every strength tried."""

    strength: float
    state: State
    trials: list[Trial]


def guided_steps(
    problem: Problem, state: State, strength: float, code_tasks: Sequence[CodeTask]
) -> Iterator[Iterate[State]]:
    """Return the steps of the paper's method, for the patients' tasks and for `code_tasks`."""
    regulariser = problem.regulariser
    losses = [CodeLoss(task, regulariser, state.stack, strength) for task in code_tasks]
    regulariser = replace(regulariser, penalties=(*regulariser.penalties, *losses))
    problem = replace(problem, regulariser=regulariser)
    if terms := problem.supervision.terms(PATIENT_MODE):
        return joint_steps(problem, state, terms, strength)
    return em_steps(problem, state)


def choose_strength(problem: Problem, state: State) -> StrengthChoice:
    """Return the strength that best predicts labels which its trial has not seen."""
    salt = int(problem.rng.spawn(1)[0].integers(2**62))
    training = []  # the tasks on codes, without the labels in `held_out`
    held_out = []
    for task in problem.supervision.code_tasks:
        labels = problem.vocabulary.code_modes[task.mode - 1].labels
        is_held_out = hash_to_uniform(labels, salt) < HELD_OUT_SHARE
        training.append(task._replace(response=task.response.zero_weights_outside(~is_held_out)))
        held_out.append(task.response.zero_weights_outside(is_held_out))
    unguided = state
    state = State(state.shards.map(_hide_labels, salt), state.stack)

    best_loss, unguided_poisson = _score_held_out(problem, state, training, held_out)
    choice = StrengthChoice(0.0, unguided, [Trial(0.0, best_loss, 0.0)])
    strengths = PATIENT_STRENGTHS if problem.supervision.terms(PATIENT_MODE) else CODE_STRENGTHS
    for strength in strengths:
        steps = guided_steps(problem, state, strength, training)
        state = problem.log.run_stage("trial", steps, TRIAL_LENGTH)
        loss, poisson = _score_held_out(problem, state, training, held_out)
        likelihood_cost = poisson - unguided_poisson
        choice.trials.append(Trial(strength, loss, likelihood_cost))
        if likelihood_cost > MAX_LIKELIHOOD_COST:
            break
        # A constant's relative loss is 1, so 1 − loss is the share that is explained.
        if loss < best_loss - MIN_RELATIVE_GAIN * abs(1 - best_loss):
            restored = State(state.shards.map(_show_labels), state.stack)
            choice = choice._replace(strength=strength, state=restored)
            best_loss = loss
    return choice


def _score_held_out(
    problem: Problem, state: State, code_tasks: Sequence[CodeTask], held_out: Sequence[Response]
) -> tuple[float, float]:
    """Return the held-out loss relative to a constant's, and the Poisson term."""
    state = problem.project(state)
    total = 0.0
    for task, response in zip(code_tasks, held_out, strict=True):
        events = project_task_codes(problem, state, task)
        training = make_code_design(events, task.response)
        hidden = make_code_design(events, response)
        total += _relative_loss(training, hidden, task.terms, RidgePrior.shared(state.rank))
    if terms := problem.supervision.terms(PATIENT_MODE):
        training, hidden = (
            shards.map(make_patient_design, state.rank, problem.projection_prior)
            for shards in (state.shards, state.shards.map(_use_held_out_labels))
        )
        total += _relative_loss(training, hidden, terms, problem.supervision.make_prior(state.rank))
    return total, problem.measure_poisson(state)


def _relative_loss(
    training: Blocks[Design], held_out: Blocks[Design], terms: Sequence[LossTerm], prior: RidgePrior
) -> float:
    """Fit heads on `training`, and return their mean held-out loss over a constant's."""
    total = 0.0
    for k, term in enumerate(terms):
        loss = term.loss.probabilistic
        coef = fit_ridge(training, k, loss, prior).coef
        constant = np.zeros_like(coef)  # a head with only the intercept, which is last
        constant[-1:] = fit_ridge(training.map(_drop_features), k, loss, RidgePrior.shared(0)).coef
        constant_loss = held_out.sum(total_loss, k, loss, constant)
        total += term.share * held_out.sum(total_loss, k, loss, coef) / max(constant_loss, 1e-9)
    return total


def _hide_labels(shard: Shard, salt: int) -> Shard:
    """Move some patients' labels, chosen by a hash of their ids, to the shard's `held_out`."""
    is_held_out = hash_to_uniform(shard.tensor.ids, salt) < HELD_OUT_SHARE
    held_out = shard.response.zero_weights_outside(is_held_out)
    return replace(
        shard, response=shard.response.zero_weights_outside(~is_held_out), held_out=held_out
    )


def _show_labels(shard: Shard) -> Shard:
    """Undo `_hide_labels`."""
    weights = shard.response.weights + shard.held_out.weights
    return replace(shard, response=replace(shard.response, weights=weights))


def _use_held_out_labels(shard: Shard) -> Shard:
    return replace(shard, response=shard.held_out)


def _drop_features(design: Design) -> Design:
    """Return the design of a head that has only an intercept."""
    return Design.from_dense(design.dense[:, :0], design.response)
