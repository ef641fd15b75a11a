"""Bringing the tasks to bear: the guide, the strength, the method's steps and the heads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Local
from .._model import Trial
from .code_tasks import CodeLoss
from .em import em_steps
from .guide import fit_guide
from .head import Design, LossTerm, design_of
from .joint import joint_steps
from .left_out import left_out_steps
from .patients import Patients
from .predictor import (
    ESSENTIAL,
    Predictor,
    fit_predictor,
    validation_losses,
)
from .problem import Problem, State, Step
from .projected import missed_share, projected_steps
from .risky_codes import with_own_phenotype
from .search import spectral_start
from .shard import Shard, poisson, started
from .spectrum import FAINT_RANK, Spectrum
from .structure import Structure
from .tasks import Encoding

STRENGTH = 1.5  # of the default method: more gains little, and blurs the phenotypes
ORDINARY_MISS = 0.15  # of what the guide explains, unguided phenotypes of real records miss this
MUCH_FINER = 1.2  # a rank this much higher is worth a fit of its own for the guide
MAX_RISKY_CODES = 5
# Guided phenotypes have seen the training labels, so a head fitted on those alone is overconfident
# and leans on their noise. The guide's predictions are calibrated, and take most of the weight.
LABEL_SHARE = 0.1
# Without a guide, these are tried: for the joint method, and for tasks on codes alone.
JOINT_STRENGTHS, CODE_STRENGTHS = (0.1, 0.3, 1.0), (3.0, 6.0, 12.0, 24.0)
TRIAL_LENGTH = 3
MAX_LIKELIHOOD_COST = 0.4  # nats per event, so that the phenotypes still describe the data
WORTHWHILE = 0.01  # a higher strength must explain this share more of the held-out loss


class Choice(NamedTuple):
    """A strength, and the state to go on from."""

    strength: float
    state: State
    trials: list[Trial]
    risky: Sequence[int] = ()  # the components that were made for risky codes


class ModeDesign(NamedTuple):
    """What one mode's head is fitted on."""

    designs: Blocks[Design]
    terms: list[LossTerm]
    groups: NDArray[np.intp]  # of the features, which share a ridge


@dataclass(frozen=True)
class Supervision:
    problem: Problem
    encoding: Encoding

    @property
    def has_guide(self) -> bool:
        return self.problem.settings.method == "projected" and bool(self.encoding.terms(0))

    def steps(
        self, structure: Structure, state: State, strength: float, validating: bool = False
    ) -> Iterator[Step]:
        """Run the method. While `validating`, it does not see the labels of fold 0."""
        problem, tasks, terms = self.problem, self.encoding.code_tasks, self.encoding.terms(0)
        losses = [CodeLoss(task, structure, state.stack, strength, validating) for task in tasks]
        structure = replace(structure, penalties=(*structure.penalties, *losses))
        if self.has_guide:
            return projected_steps(problem, structure, state, terms, strength)
        if terms:
            return joint_steps(problem, structure, state, terms, strength, validating)
        return em_steps(problem, structure, state)

    def choose(self, state: State, spectrum: Spectrum | None) -> Choice:
        """Return the strength that was asked for, or one that held-out labels support.

        With a guide, the loadings must be projections.
        """
        guidance, risky = self.problem.settings.guidance, list[int]()
        if self.has_guide and guidance != 0:
            state, is_informative = self._with_guide(state, spectrum)
            if is_informative and spectrum and not self.problem.structure.has_background:
                state, risky = self._with_risky_codes(state)
            if guidance == "auto":
                is_wanted = is_informative or self.encoding.code_tasks
                guidance = self._strength(state, spectrum) if is_wanted else 0
        return (
            self._tried(state) if guidance == "auto" else Choice(float(guidance), state, [], risky)
        )

    def patients(self, state: State) -> Patients:
        """From a state whose loadings are projections."""
        return Patients(state.shards, self.encoding, state.rank, self.problem.projection_prior)

    def heads(self, state: State, strength: float) -> dict[int, Predictor]:
        """Return each mode's head, from a state whose loadings are projections."""
        heads = {mode: fit_predictor(*own) for mode, own in self._code_designs(state).items()}
        if not self.encoding.terms(0):
            return heads
        is_guided, prior = strength and self.has_guide, self.problem.projection_prior
        blended = state.shards.map(_blended, state.rank, prior) if is_guided else None
        return heads | {0: self.patients(state).head(blended)}

    def _code_designs(self, state: State) -> dict[int, ModeDesign]:
        groups = np.full(state.rank, ESSENTIAL)
        tasks = self.encoding.code_tasks
        return {
            t.mode: ModeDesign(Local(t.design(self.problem, state)), t.terms, groups) for t in tasks
        }

    def _with_guide(self, state: State, spectrum: Spectrum | None) -> tuple[State, bool]:
        """The guide learns from as many phenotypes as the records hold, however few are wanted."""
        problem, fine = self.problem, state
        if spectrum and spectrum.rank > MUCH_FINER * state.rank:
            plain = replace(problem, structure=problem.structure.plain)
            start = spectral_start(plain, state.shards, spectrum, spectrum.rank)
            fine = problem.run("trial", left_out_steps(plain, plain.structure, start))
            fine = problem.projection(fine)
        ridge = self.patients(fine).head().ridge[:, fine.rank : -1]
        terms, prior = self.encoding.terms(0), problem.projection_prior
        shards, is_informative = fit_guide(fine.shards, fine.rank, prior, terms, ridge)
        if fine is not state:
            return problem.projection(
                State(shards.map(started, state.rank), state.stack)
            ), is_informative
        return State(shards, state.stack), is_informative

    def _strength(self, state: State, spectrum: Spectrum | None) -> float:
        """Too few phenotypes for the records must stretch, as far as they miss the guide."""
        shortfall = (spectrum.rank if spectrum else FAINT_RANK) / state.rank
        if shortfall <= 1:
            return STRENGTH
        missed = missed_share(state, self.problem.projection_prior, self.encoding.terms(0))
        return round(STRENGTH * float(np.clip(missed / ORDINARY_MISS, 1, shortfall)), 1)

    def _with_risky_codes(self, state: State) -> tuple[State, list[int]]:
        problem, terms, kept = self.problem, self.encoding.terms(0), list[int]()
        may_grow = problem.settings.n_components == "auto"
        while len(kept) < MAX_RISKY_CODES and (
            found := with_own_phenotype(problem, state, terms, may_grow, kept)
        ):
            steps = left_out_steps(problem, problem.structure, found[0])
            state = problem.projection(problem.run("trial", steps, TRIAL_LENGTH))
            kept.append(found[1])
        return state, kept

    def _tried(self, state: State) -> Choice:
        """Return the strength that predicts fold 0 best."""
        best_loss, baseline = self._validate(state)
        choice = Choice(0.0, state, [Trial(0.0, best_loss, 0.0)])
        for strength in JOINT_STRENGTHS if self.encoding.terms(0) else CODE_STRENGTHS:
            steps = self.steps(self.problem.structure, state, strength, validating=True)
            state = self.problem.run("trial", steps, TRIAL_LENGTH)
            loss, fit = self._validate(state)
            choice.trials.append(Trial(strength, loss, fit - baseline))
            if fit - baseline > MAX_LIKELIHOOD_COST:
                break
            if loss < best_loss - WORTHWHILE * abs(1 - best_loss):
                choice, best_loss = choice._replace(strength=strength, state=state), loss
        return choice

    def _validate(self, state: State) -> tuple[float, float]:
        """Return the loss on fold 0 relative to a constant's, and the Poisson term."""
        state, total = self.problem.projection(state), 0.0
        modes, patients = self._code_designs(state), self.patients(state)
        if patients.terms:
            modes[0] = ModeDesign(patients.designs, patients.terms, patients.groups)
        for designs, terms, groups in modes.values():
            constant = validation_losses(designs.map(_constant), terms, groups[:0])
            ours = validation_losses(designs, terms, groups)
            total += float(ours / np.maximum(constant, 1e-9) @ [term.share for term in terms])
        return total, state.shards.sum(poisson, state.stack, True) / self.problem.structure.n_events


def _blended(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design with targets that mix the labels and the guide's predictions."""
    labels, guide = shard.targets, shard.guide
    assert guide is not None
    share = LABEL_SHARE * labels.weights
    weights = share + (1 - LABEL_SHARE) * guide.weights
    values = guide.values + share / np.maximum(weights, 1e-300) * (labels.values - guide.values)
    targets = replace(labels, values=values, weights=weights)
    return replace(design_of(shard, rank, prior), targets=targets)


def _constant(design: Design) -> Design:
    return replace(design, features=np.ones((len(design.features), 1)))
