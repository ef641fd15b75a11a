"""Expectation–maximisation: one pass over the nonzeros updates every mode."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..._kernels import divergence
from ..core.log import Iterate
from .problem import Problem, State
from .shard import Shard, apportion, convert_loadings, poisson_term
from .structure import Structure

# Events added to each loading: too few to cost likelihood, but a zero can grow again.
EM_LOADING_PRIOR = 1e-4
EM_TOLERANCE = 0.1  # times `tol`: on sparse records the gains fade slowly
MAX_MOMENTUM = 0.9  # with more, the passes overshoot too often


def em_steps(problem: Problem, structure: Structure, state: State) -> Iterator[Iterate[State]]:
    """Descend on the Poisson term plus the priors. The objective never rises."""
    settings = problem.settings
    prior = EM_LOADING_PRIOR * structure.event_size
    shards = state.shards.map(convert_loadings, state.rank, settings.quick_dtype)
    best = Iterate(State(shards, state.stack), np.inf, np.inf)
    while True:
        before = best.objective
        structure.refit(best.state.stack)
        for momentum in (MAX_MOMENTUM, 0):  # without it only if it overshoots
            state, _ = run_passes(
                structure,
                best.state,
                settings.max_inner_iter,
                prior,
                settings.tol * EM_TOLERANCE,
                momentum,
            )
            step = measure_objective(structure, state, prior)
            if step.objective <= before:
                best = step
                break
        yield best._replace(
            has_converged=before - best.objective < settings.least_gain * EM_TOLERANCE
        )


def run_passes(
    structure: Structure,
    state: State,
    n_passes: int,
    prior: float,
    tol: float = 0,
    max_momentum: float = MAX_MOMENTUM,
) -> tuple[State, NDArray]:
    """Run EM with Nesterov's momentum, and return the state and the (rank,) components' events.

    It stops early once a pass gains less than `tol` per event in the code factors.
    """
    shards, stack = state
    previous = stack
    for done in range(n_passes):
        momentum = min(max_momentum, done / (done + 2)) if 1 < done < n_passes - 1 else 0
        ahead = structure.extrapolate(stack, previous, momentum) if momentum else stack
        shards, events = shards.step(apportion, ahead, prior, momentum)
        previous = stack
        stack = structure.update(ahead, events)
        totals = structure.layout.component_events(events)
        if tol and done > 1:
            change = divergence(stack, previous, structure.n_threads)
            if (change * totals).sum() < tol * structure.n_events:
                break
    return State(shards, stack), totals


def measure_objective(structure: Structure, state: State, prior: float) -> Iterate[State]:
    """Return a state with its objective: the Poisson term, the priors and the penalties."""
    fit, log_loadings = state.shards.sum(_terms, state.stack)
    objective = fit - prior * log_loadings + structure.value(state.stack)
    return Iterate(state, objective / structure.n_events, fit / structure.n_events)


def _terms(shard: Shard, stack: NDArray) -> tuple[float, float]:
    log_loadings = np.log(shard.loadings[:, : stack.shape[1]]).sum(dtype=np.float64)
    return poisson_term(shard, stack), float(log_loadings)
