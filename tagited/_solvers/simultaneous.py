"""Expectation–maximisation: one pass over the nonzeros updates every mode."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._kernels import divergence
from .loop import Problem, Solver, State
from .shard import Shard, attribute, converted, poisson
from .structure import Structure

# Events added to each loading: too few to cost likelihood, but a zero can grow again.
LOADING_PRIOR = 1e-4
MAX_MOMENTUM = 0.9


def passes(
    structure: Structure,
    state: State,
    n_passes: int,
    prior: float,
    tol: float = 0,
    max_momentum: float = MAX_MOMENTUM,
) -> tuple[State, NDArray]:
    """Run EM with Nesterov's momentum, and return the state and each component's events.

    It stops early once a pass gains less than `tol` per event in the code factors.
    """
    blocks, table = state
    previous = table
    for done in range(n_passes):
        momentum = min(max_momentum, done / (done + 2)) if 1 < done < n_passes - 1 else 0
        ahead = structure.extrapolated(table, previous, momentum) if momentum else table
        blocks, events = blocks.step(attribute, ahead, prior, momentum)
        previous, table = table, structure.updated(ahead, events)
        weights = structure.layout.weights(events)
        if tol and done > 1:
            change = divergence(table, previous, structure.n_threads)
            if (change * weights).sum() < tol * structure.n_events:
                break
    return State(blocks, table), weights


class Simultaneous(Solver):
    """Descends on the Poisson term plus the priors. The objective never rises."""

    stage = "fit"

    def __init__(self, problem: Problem, state: State, dtype: DTypeLike | None = None) -> None:
        blocks = state.blocks.map(converted, state.rank, dtype or problem.quick_dtype)
        super().__init__(problem, State(blocks, state.table))
        self.prior = LOADING_PRIOR * self.structure.unit

    def iterate(self) -> bool:
        before = self.objective
        self.structure.refit(self.state.table)
        for state in self.proposals():
            objective, fit = self.measure(state)
            if objective <= before:
                self.state, self.objective, self.poisson = state, objective, fit
                break
        return before - self.objective < self.problem.tol * self.problem.max_inner_iter

    def proposals(self) -> Iterator[State]:
        """Yield the next state: with momentum and, should that overshoot, without."""
        settings = self.problem.max_inner_iter, self.prior, self.problem.tol / 10
        for momentum in (MAX_MOMENTUM, 0):
            yield passes(self.structure, self.state, *settings, momentum)[0]

    def measure(self, state: State) -> tuple[float, float]:
        """Return the objective and its Poisson term, per event."""
        fit, log_loadings = state.blocks.sum(_terms, state.table)
        objective = fit - self.prior * log_loadings + self.structure.value(state.table)
        return objective / self.structure.n_events, fit / self.structure.n_events


def _terms(shard: Shard, table: NDArray) -> tuple[float, float]:
    log_loadings = np.log(shard.loadings[:, : table.shape[1]]).sum(dtype=np.float64)
    return poisson(shard, table), float(log_loadings)
