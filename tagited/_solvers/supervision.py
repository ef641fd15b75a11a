"""Running a supervised method at a given strength, and choosing that strength."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._blocks import Blocks, Whole
from .._model import Trial
from .code_tasks import CodeLoss
from .em import em_steps
from .guide import with_guides
from .head import Design, LossTerm, blended, design_of, fit_predictor, moments, validation_losses
from .joint import joint_steps
from .problem import Problem, State, Step
from .projected import apportioned_poisson, guided_prior, projected_steps
from .shard import Shard, converted, projected
from .structure import Structure
from .tasks import Tasks

STRENGTHS = (3.0, 6.0, 12.0, 24.0)
JOINT_STRENGTHS = (0.1, 0.3, 1.0)
MAX_LIKELIHOOD_COST = 0.33  # nats per event, so that the phenotypes still describe the data
# An unguided fit overfits by about this many nats per event, times its code entries per nonzero.
# Guidance may give that up as well, since new patients never had the gain.
OVERFIT_COST = 0.35
# Guidance adds stray codes to phenotypes, so more of it must explain this share more of the loss.
WORTHWHILE = 0.01
CHEAP_RANK = 20  # up to here the search takes many trials, and guidance can afford more steps too
CYCLES = 10  # of the projection of training patients, which starts from their last loadings


class Choice(NamedTuple):
    """A strength, the state to go on from, and the most that the Poisson term may reach."""

    strength: float
    state: State
    trials: list[Trial]
    ceiling: float = np.inf


@dataclass(frozen=True)
class Supervision:
    """The tasks, and the method that brings them to bear."""

    problem: Problem
    tasks: Tasks

    @property
    def has_guide(self) -> bool:
        return self.problem.settings.method == "projected" and bool(self.tasks.terms(0))

    def prior(self, state: State, strength: float) -> float:
        """Return the prior of the projection, for a model fitted at this strength."""
        if self.has_guide and strength:
            return guided_prior(self.problem, state.rank)
        return self.problem.projection_prior

    def steps(
        self,
        structure: Structure,
        state: State,
        strength: float,
        ceiling: float = np.inf,
        validating: bool = False,
    ) -> Iterator[Step]:
        """Run the method. While `validating`, it does not see the labels of fold 0."""
        code_tasks, terms = self.tasks.code_tasks, self.tasks.terms(0)
        losses = [
            CodeLoss(task, structure, state.stack, strength, validating) for task in code_tasks
        ]
        structure = replace(structure, penalties=(*structure.penalties, *losses))
        if self.has_guide:
            return projected_steps(
                self.problem, structure, state, terms, strength, validating, ceiling
            )
        if terms:
            return joint_steps(self.problem, structure, state, terms, strength, validating)
        return em_steps(self.problem, structure, state)

    def choose(self, state: State) -> Choice:
        """Return the strength that was asked for, or the one that predicts fold 0 best."""
        problem, guidance, terms = self.problem, self.problem.settings.guidance, self.tasks.terms(0)
        is_promising = True
        if self.has_guide and guidance != 0:
            shards, informative = with_guides(problem, state, terms)
            state = State(shards, state.stack)
            is_promising = bool(informative.any() or self.tasks.code_tasks)
        if guidance != "auto" or not is_promising:
            return Choice(0.0 if guidance == "auto" else float(guidance), state, [])

        best_loss, baseline = self._validate(state, 0)
        trials = [Trial(0.0, best_loss, 0.0)]
        entries = np.count_nonzero(state.stack) / problem.n_nonzeros
        limit = MAX_LIKELIHOOD_COST + OVERFIT_COST * min(entries, 0.5)
        choice = Choice(0.0, state, trials, baseline + limit)
        for strength in JOINT_STRENGTHS if terms and not self.has_guide else STRENGTHS:
            steps, last = (
                self.steps(problem.structure, state, strength, validating=True),
                trials[-1],
            )
            length = (
                1 + (state.rank <= CHEAP_RANK) + (last.strength == 0)
            )  # the first goes farthest
            tried = problem.run("trial", steps, length)
            loss, fit = self._validate(tried, strength)
            trials.append(Trial(strength, loss, fit - baseline))
            too_costly = fit > choice.ceiling
            if too_costly:  # go back to where the two trials suggest that the limit lies
                costs, strengths = (last.likelihood_cost, fit - baseline), (last.strength, strength)
                strength, tried = round(np.interp(limit, costs, strengths), 2), state
            if loss < best_loss - WORTHWHILE * abs(1 - best_loss):
                choice, best_loss = choice._replace(strength=float(strength), state=tried), loss
            if too_costly:
                break
            state = tried
        return choice

    def projection(self, state: State, strength: float) -> State:
        """Return the state with the loadings that its patients would get as new patients."""
        prior, dtype = self.prior(state, strength), self.problem.settings.quick_dtype
        return State(state.shards.map(_projected, state.stack, prior, dtype), state.stack)

    def heads(self, state: State, strength: float) -> dict[int, tuple[NDArray, NDArray]]:
        """Return each mode's head, and its features' standard deviations, from a projection."""
        heads = {}
        for mode, designs, terms in self._designs(state, strength):
            designs = designs.map(blended, False) if strength else designs
            heads[mode] = fit_predictor(designs, terms), moments(designs)[1]
        return heads

    def _designs(
        self, state: State, strength: float
    ) -> list[tuple[int, Blocks[Design], list[LossTerm]]]:
        prior = self.prior(state, strength)
        designs: list[tuple[int, Blocks[Design], list[LossTerm]]] = [
            (task.mode, Whole(task.design(self.problem, state, prior)), task.terms)
            for task in self.tasks.code_tasks
        ]
        if terms := self.tasks.terms(0):
            designs.append((0, state.shards.map(design_of, state.rank, prior), terms))
        return designs

    def _validate(self, state: State, strength: float) -> tuple[float, float]:
        state, total = self.projection(state, strength), 0.0
        for _, designs, terms in self._designs(state, strength):
            judge = designs.map(blended, True)
            featureless = judge.map(_constant)
            constant = validation_losses(featureless, featureless, terms)
            ours = validation_losses(judge if strength else designs, judge, terms)
            total += float(ours / np.maximum(constant, 1e-9) @ [term.share for term in terms])
        fit = state.shards.sum(apportioned_poisson, state.stack, self.prior(state, strength))
        return total, fit / self.problem.structure.n_events


def _projected(shard: Shard, stack: NDArray, prior: float, dtype: DTypeLike) -> Shard:
    return projected(converted(shard, stack.shape[1], dtype), stack, prior, CYCLES)


def _constant(design: Design) -> Design:
    return replace(design, features=np.ones((len(design.features), 1)))
