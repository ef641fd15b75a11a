"""The paper's method: the loss is put on the training patients' own loadings.

Minimises Poisson + β Σ_labelled loss(y, θ·b + θ₀) + a ridge on θ. Every step lowers it: the head by
Newton's method, the rows by the exact proximal update, and the code factors with b held fixed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .head import Design, Output, fit_head, rates_of, ridges, total_losses
from .loop import Problem, State
from .shard import Labels, Shard, attribute
from .simultaneous import Simultaneous

HEAD_STEPS = 3
SETTLED = 0.1  # for fixed rows, code factors are updated until a step is this share of the first


@dataclass(frozen=True)
class LabelTerm:
    """What a block needs to weigh its labels."""

    losses: NDArray[np.int32]
    coef: NDArray[np.float64]
    weights: NDArray[np.float64]
    rates: NDArray[np.float64]
    validating: bool


class Joint(Simultaneous):
    """Refits the head, then updates rows and code factors together, one pass for both."""

    stage = "guide"

    def __init__(
        self,
        problem: Problem,
        state: State,
        outputs: Sequence[Output],
        strength: float,
        validating: bool,
    ) -> None:
        super().__init__(problem, state, problem.exact_dtype)
        # One plain pass puts any start on the scale of the data, which the ridge is measured in.
        blocks, _ = self.state.blocks.step(attribute, state.table, self.prior)
        self.state = State(blocks, state.table)
        self.losses = [output.loss for output in outputs]
        events_per_patient = self.structure.n_events / problem.n_patients
        self.term = LabelTerm(
            losses=np.array([loss.kernel_code for loss in self.losses], np.int32),
            coef=np.empty(0),
            weights=strength * events_per_patient * np.array([output.share for output in outputs]),
            rates=rates_of(outputs),
            validating=validating,
        )
        self.penalties = ridges(self._designs(self.state))
        self.term = replace(self.term, coef=np.zeros((len(outputs), len(self.penalties))))

    def proposals(self) -> Iterator[State]:
        designs, old = self._designs(self.state), self.term.coef
        new = fit_head(designs, self.losses, self.penalties, old, HEAD_STEPS)
        # The hinge's head is fitted with a rounded corner, so it must prove itself on the true one.
        better = self._label_losses(designs, new) <= self._label_losses(designs, old)
        self.term = replace(self.term, coef=np.where(better[:, None], new, old))
        yield self.sweep()

    def sweep(self) -> State:
        blocks, table = self.state
        for _ in range(self.problem.max_inner_iter):
            blocks, events = blocks.step(_update_and_count, table, self.prior, self.term)
            table = self.structure.updated(table, events)
        return State(blocks, table)

    def measure(self, state: State) -> tuple[float, float]:
        objective, fit = super().measure(state)
        labels = self.term.weights * self._label_losses(self._designs(state), self.term.coef)
        return objective + float(labels.sum()) / self.structure.n_events, fit

    def _designs(self, state: State) -> Blocks[Design]:
        return state.blocks.map(_design, state.rank, self.term)

    def _label_losses(self, designs: Blocks[Design], coef: NDArray) -> NDArray:
        return designs.sum(total_losses, self.losses, coef) + (self.penalties * coef**2).sum(1) / 2


class AlternatingJoint(Joint):
    """The order of the paper's Algorithm 1: the head, the patient rows, then the other modes."""

    def sweep(self) -> State:
        blocks, table = self.state
        for _ in range(self.problem.max_inner_iter):
            blocks = blocks.map(_update, table, self.prior, self.term)
        changes = []
        for _ in range(self.problem.max_inner_iter):
            _, events = blocks.step(attribute, table, self.prior)
            previous, table = table, self.structure.updated(table, events)
            changes.append(kernels.divergence(table, previous, self.structure.n_threads).sum())
            if changes[-1] <= SETTLED * changes[0]:
                break
        return State(blocks, table)


def _labels(shard: Shard, term: LabelTerm) -> Labels:
    return (shard.labels.training() if term.validating else shard.labels).balanced(term.rates)


def _design(shard: Shard, rank: int, term: LabelTerm) -> Design:
    features = np.column_stack(
        [shard.loadings[:, :rank], shard.covariates, np.ones(len(shard.rows))]
    )
    return Design(features, _labels(shard, term), shard.n_threads)


def _update_and_count(
    shard: Shard, table: NDArray, prior: float, term: LabelTerm
) -> tuple[Shard, NDArray]:
    updated, events = attribute(shard, table, prior)
    return _proximal(shard, updated.loadings, table.shape[1], term), events


def _update(shard: Shard, table: NDArray, prior: float, term: LabelTerm) -> Shard:
    arguments = shard.rows, shard.padded(table), shard.loadings, 1, 1, shard.n_threads
    shares = kernels.multiplicative(*arguments)[0]
    shares += prior
    return _proximal(shard, shares, table.shape[1], term)


def _proximal(shard: Shard, shares: NDArray, rank: int, term: LabelTerm) -> Shard:
    labels = _labels(shard, term)
    offsets = np.einsum("pc,kc->pk", shard.covariates, term.coef[:, rank:-1]) + term.coef[:, -1]
    loadings = kernels.proximal(
        *(shard.loadings, shares, term.losses, term.coef[:, :rank], offsets),
        *(labels.targets, labels.weights * term.weights, shard.n_threads),
    )
    return shard.changed(loadings=loadings, previous=None)
