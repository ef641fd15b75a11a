"""Running a supervised method at a given strength, and choosing that strength."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .blocks import Blocks, Whole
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
# Guidance adds stray codes to phenotypes, so more of it must explain this share more of the loss.
WORTHWHILE = 0.01
CYCLES = 10  # of the projection of training patients, which starts from their last loadings


class Trial(NamedTuple):
    """A candidate strength, its held-out loss relative to a constant's, and its cost per event."""

    strength: float
    validation_loss: float
    likelihood_cost: float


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

    def choose(self, problem: Problem, state: State) -> tuple[State, list[Trial], float]:
        """Try rising strengths without fold 0, and return the one that predicts fold 0 best."""
        least, baseline = self._validate(problem, state, 0)
        trials, best = [Trial(0.0, least, 0.0)], (state, 0.0)
        for strength in JOINT_STRENGTHS if self.outputs and not self.has_guide else STRENGTHS:
            solver = self.solver(problem, state, strength, validating=True)
            solver.stage = "trial"
            state = solver.run(2 if len(trials) == 1 else 1)  # the first has the farthest to go
            loss, fit = self._validate(problem, state, strength)
            improved = loss < least - WORTHWHILE * abs(1 - least)
            trials.append(Trial(strength, loss, fit - baseline))
            last, this = trials[-2:]
            if improved:
                # Past the limit on cost, go back to where the two trials suggest that it lies.
                costs = last.likelihood_cost, max(this.likelihood_cost, MAX_LIKELIHOOD_COST)
                within = np.interp(MAX_LIKELIHOOD_COST, costs, (last.strength, strength))
                best, least = (state, round(float(within), 2)), loss
            if this.likelihood_cost >= MAX_LIKELIHOOD_COST:
                break
        return best[0], trials, best[1]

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
            constant = validation_losses(*[judge.map(_constant)] * 2, outputs)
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
