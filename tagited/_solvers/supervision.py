"""Running a supervised method at a given strength, and choosing that strength."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._blocks import Blocks, Whole
from .code_tasks import CodeLoss, CodeTask
from .guide import with_guides
from .head import Design, Output, design_of, moments
from .joint import AlternatingJoint, Joint
from .loop import Problem, Solver, State
from .predictor import blended, fit_predictor, validation_losses
from .projected import Projected, attributed_poisson, guided_prior
from .shard import Shard, converted, projected
from .simultaneous import Simultaneous

METHODS: dict[str, Callable[..., Solver]] = {
    "projected": Projected,
    "joint": Joint,
    "alternating": AlternatingJoint,
}
STRENGTHS = (3.0, 6.0, 12.0, 24.0)
JOINT_STRENGTHS = (0.1, 0.3, 1.0)
MAX_LIKELIHOOD_COST = 0.33  # nats per event, so that the phenotypes still describe the data
# Per code entry per nonzero: this much of that cost is overfitting that the heavier priors undo,
# and that new patients never see.
OVERFIT_COST = 0.35
# Guidance adds stray codes to phenotypes, so more of it must explain this share more of the loss.
WORTHWHILE = 0.01
CHEAP_RANK = 20  # up to here the search takes many trials, and guidance can afford more steps too
CYCLES = 10  # of the projection of training patients, which starts from their last loadings


class Trial(NamedTuple):
    """A candidate strength, its held-out loss relative to a constant's, and its cost per event."""

    strength: float
    validation_loss: float
    likelihood_cost: float


class Choice(NamedTuple):
    """A strength, the state to go on from, and the most that the Poisson term may reach."""

    strength: float
    state: State
    trials: list[Trial]
    ceiling: float = np.inf


@dataclass(frozen=True)
class Supervision:
    """The tasks, and the method that brings them to bear."""

    method: str
    outputs: list[Output]  # the patients'
    code_tasks: list[CodeTask]

    @property
    def has_guide(self) -> bool:
        return self.method == "projected" and bool(self.outputs)

    def prior(self, problem: Problem, state: State, strength: float) -> float:
        """Return the prior of the projection, for a model fitted at this strength."""
        if self.has_guide and strength:
            return guided_prior(problem, state.rank)
        return problem.projection_prior

    def solver(self, problem: Problem, state: State, strength: float, validating: bool) -> Solver:
        losses = [CodeLoss(t, problem, state.table, strength, validating) for t in self.code_tasks]
        structure = problem.structure.changed(penalties=(*problem.structure.penalties, *losses))
        problem = replace(problem, structure=structure)
        if not self.outputs:
            return Simultaneous(problem, state)
        return METHODS[self.method](problem, state, self.outputs, strength, validating)

    def prepared(self, problem: Problem, state: State) -> tuple[State, bool]:
        """Return an unsupervised state ready for guidance, and whether guidance is promising."""
        if not self.has_guide:
            return state, True
        blocks, informative = with_guides(problem, state, self.outputs)
        return State(blocks, state.table), bool(informative.any() or self.code_tasks)

    def choose(self, problem: Problem, state: State) -> Choice:
        """Try rising strengths without fold 0, and return the one that predicts fold 0 best."""
        least, baseline = self._validate(problem, state, 0)
        trials = [Trial(0.0, least, 0.0)]
        entries = np.count_nonzero(state.table) / problem.n_nonzeros
        limit = MAX_LIKELIHOOD_COST + OVERFIT_COST * min(entries, 0.5)
        choice = Choice(0.0, state, trials, baseline + limit)
        n_iterations = 1 + (state.rank <= CHEAP_RANK)
        for strength in JOINT_STRENGTHS if self.outputs and not self.has_guide else STRENGTHS:
            solver, last = self.solver(problem, state, strength, validating=True), trials[-1]
            solver.stage = "trial"
            tried = solver.run(n_iterations + (last.strength == 0))  # the first has farthest to go
            loss, fit = self._validate(problem, tried, strength)
            trials.append(Trial(strength, loss, fit - baseline))
            too_costly = fit > choice.ceiling
            if too_costly:  # go back to where the two trials suggest that the limit lies
                costs, strengths = (last.likelihood_cost, fit - baseline), (last.strength, strength)
                strength, tried = round(np.interp(limit, costs, strengths), 2), state
            if loss < least - WORTHWHILE * abs(1 - least):
                choice, least = choice._replace(strength=float(strength), state=tried), loss
            if too_costly:
                break
            state = tried
        return choice

    def projection(self, problem: Problem, state: State, strength: float) -> State:
        """Return the state with the loadings that its patients would get as new patients."""
        arguments = state.table, self.prior(problem, state, strength), problem.quick_dtype
        return State(state.blocks.map(_projected, *arguments), state.table)

    def heads(
        self, problem: Problem, state: State, strength: float
    ) -> dict[int, tuple[NDArray, NDArray]]:
        """Return each mode's head, and its features' standard deviations, from a projection."""
        heads = {}
        for mode, designs, outputs in self._designs(problem, state, strength):
            designs = designs.map(blended, False) if strength else designs
            heads[mode] = fit_predictor(designs, outputs), moments(designs)[1]
        return heads

    def _designs(
        self, problem: Problem, state: State, strength: float
    ) -> list[tuple[int, Blocks[Design], list[Output]]]:
        prior = self.prior(problem, state, strength)
        designs: list[tuple[int, Blocks[Design], list[Output]]] = [
            (task.mode, Whole(task.design(problem, state, prior)), task.outputs)
            for task in self.code_tasks
        ]
        if self.outputs:
            designs.append((0, state.blocks.map(design_of, state.rank, prior), self.outputs))
        return designs

    def _validate(self, problem: Problem, state: State, strength: float) -> tuple[float, float]:
        state, total = self.projection(problem, state, strength), 0.0
        for _, designs, outputs in self._designs(problem, state, strength):
            judge = designs.map(blended, True)
            featureless = judge.map(_constant)
            constant = validation_losses(featureless, featureless, outputs)
            ours = validation_losses(judge if strength else designs, judge, outputs)
            ratios = ours / np.maximum(constant, 1e-9)
            total += float(ratios @ [output.share for output in outputs])
        prior = self.prior(problem, state, strength)
        fit = state.blocks.sum(attributed_poisson, state.table, prior)
        return total, fit / problem.structure.n_events


def _projected(shard: Shard, table: NDArray, prior: float, dtype: DTypeLike) -> Shard:
    return projected(converted(shard, table.shape[1], dtype), table, prior, CYCLES)


def _constant(design: Design) -> Design:
    return replace(design, features=np.ones((len(design.features), 1)))
