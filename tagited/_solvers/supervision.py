"""Running a supervised method at a given strength, and choosing that strength."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .blocks import Blocks, Whole
from .code_tasks import CodeLoss, CodeTask
from .guide import with_guides
from .head import (
    Design,
    Output,
    design_of,
    fit_head,
    for_training,
    for_validation,
    ridges,
    smooth_losses,
)
from .joint import AlternatingJoint, Joint
from .loop import Problem, Solver, State
from .projected import Projected, attributed_poisson
from .shard import Shard, converted, projected
from .simultaneous import Simultaneous

METHODS: dict[str, Callable[..., Solver]] = {
    "projected": Projected,
    "joint": Joint,
    "alternating": AlternatingJoint,
}
STRENGTHS = {
    "projected": (1.0, 3.0, 10.0),
    "joint": (0.1, 0.3, 1.0),
    "alternating": (0.1, 0.3, 1.0),
}
TRIAL_ITERATIONS = 2
MAX_LIKELIHOOD_COST = 0.3  # nats per event


class Trial(NamedTuple):
    """A candidate strength, with its loss on held-out rows as a share of the loss of a constant."""

    strength: float
    validation_loss: float
    likelihood_cost: float


@dataclass(frozen=True)
class Supervision:
    """The tasks, and the method that brings them to bear."""

    method: str
    outputs: list[Output]  # the patients'
    code_tasks: list[CodeTask]

    def solver(self, problem: Problem, state: State, strength: float, validating: bool) -> Solver:
        penalties = [
            CodeLoss(t, problem, state.table, strength, validating) for t in self.code_tasks
        ]
        structure = problem.structure
        problem = replace(
            problem, structure=structure.changed(penalties=(*structure.penalties, *penalties))
        )
        if not self.outputs:
            return Simultaneous(problem, state)
        return METHODS[self.method](problem, state, self.outputs, strength, validating)

    def prepared(self, problem: Problem, state: State) -> tuple[State, bool]:
        """Return an unsupervised state ready for guidance, and whether guidance is promising."""
        if self.method != "projected" or not self.outputs:
            return state, True
        designs = self.designs(problem, projection(problem, state))[0]
        blocks, informative = with_guides(designs, [output.loss for output in self.outputs])
        return State(blocks, state.table), bool(informative.any() or self.code_tasks)

    def choose(self, problem: Problem, state: State) -> tuple[State, list[Trial], float]:
        """Try rising strengths without fold 0, and return the one that predicts fold 0 best."""
        loss, baseline = self._validate(problem, state)
        trials, best = [Trial(0.0, loss, 0.0)], (state, 0.0)
        for strength in STRENGTHS[self.method]:
            solver = self.solver(problem, state, strength, validating=True)
            solver.stage = "trial"
            state = solver.run(TRIAL_ITERATIONS)
            loss, fit = self._validate(problem, state)
            improved = loss < min(trial.validation_loss for trial in trials)
            trials.append(Trial(strength, loss, fit - baseline))
            if fit - baseline > MAX_LIKELIHOOD_COST:
                break
            if improved:
                best = state, strength
        return best[0], trials, best[1]

    def designs(self, problem: Problem, state: State) -> dict[int, Blocks[Design]]:
        """Return the design of each mode that has a task, from a projected state."""
        designs: dict[int, Blocks[Design]] = {
            task.mode: Whole(task.design(problem, state)) for task in self.code_tasks
        }
        if self.outputs:
            prior = problem.projection_prior
            designs[0] = state.blocks.map(design_of, state.rank, prior)
        return designs

    def _validate(self, problem: Problem, state: State) -> tuple[float, float]:
        state = projection(problem, state)
        outputs = {0: self.outputs} | {task.mode: task.outputs for task in self.code_tasks}
        total = 0.0
        for mode, designs in self.designs(problem, state).items():
            losses = [output.loss for output in outputs[mode]]
            ours, constant = (
                _held_out_losses(each, losses) for each in (designs, designs.map(_constant))
            )
            shares = np.array([output.share for output in outputs[mode]])
            total += float((shares * ours / np.maximum(constant, 1e-9)).sum())
        prior = problem.projection_prior
        fit = state.blocks.sum(attributed_poisson, state.table, prior)
        return total, fit / problem.structure.n_events


def projection(problem: Problem, state: State) -> State:
    """Return the state with the loadings that its patients would get as new patients."""
    prior = problem.projection_prior
    return State(state.blocks.map(_projected, state.table, prior, problem.quick_dtype), state.table)


def _projected(shard: Shard, table: NDArray, prior: float, dtype: type) -> Shard:
    return projected(converted(shard, table.shape[1], dtype), table, prior)


def _held_out_losses(designs: Blocks[Design], losses: list) -> NDArray:
    coef = fit_head(designs.map(for_training), losses, ridges(designs))
    return designs.map(for_validation).sum(smooth_losses, losses, coef)


def _constant(design: Design) -> Design:
    return replace(design, features=np.ones((len(design.features), 1)))
