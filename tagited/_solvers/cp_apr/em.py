"""Expectation–maximisation: one pass over the nonzeros updates every mode."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..._kernels import divergence
from ..core.log import Iterate
from .problem import Problem, State
from .regulariser import Regulariser
from .shard import Shard, apportion, convert_loadings, poisson_term

# Events added to each loading: too few to cost likelihood, but a zero can grow again.
EM_LOADING_PRIOR = 1e-4
EM_TOLERANCE = 0.1  # times `tol`: on sparse records the gains fade slowly
MAX_MOMENTUM = 0.9  # with more, the passes overshoot too often


def em_steps(problem: Problem, state: State) -> Iterator[Iterate[State]]:
    """Descend on the Poisson term plus the priors. The objective never rises."""
    settings = problem.settings
    regulariser = problem.regulariser
    prior = EM_LOADING_PRIOR * regulariser.event_size
    n_passes = settings.max_inner_iter
    tol = settings.tol * EM_TOLERANCE
    shards = state.shards.map(convert_loadings, state.rank, settings.quick_dtype)
    best = Iterate(State(shards, state.stack), np.inf, np.inf)
    while True:
        before = best.objective
        regulariser.refit(best.state.stack)
        for momentum in (MAX_MOMENTUM, 0):  # if momentum overshoots, try again without
            state, _ = run_passes(regulariser, best.state, n_passes, prior, tol, momentum)
            step = measure_objective(regulariser, state, prior)
            if step.objective <= before:
                best = step
                break
        yield best._replace(has_converged=before - best.objective < tol * n_passes)


def run_passes(
    regulariser: Regulariser,
    state: State,
    n_passes: int,
    prior: float,
    tol: float = 0,
    max_momentum: float = MAX_MOMENTUM,
) -> tuple[State, NDArray]:
    """Run EM with Nesterov's momentum. Return the state, and each component's events, (rank,).

    `prior` is the events added to each loading. Unless `tol` is 0, the passes stop once one gains
    less than that per event in the code factors.
    """
    shards, stack = state
    previous = stack
    for done in range(n_passes):
        momentum = 0.0  # the first two passes have no step to carry on, and the last must settle
        if 1 < done < n_passes - 1:
            momentum = min(max_momentum, done / (done + 2))
        ahead = regulariser.extrapolate(stack, previous, momentum) if momentum else stack
        shards, events = shards.step(apportion, ahead, prior, momentum)
        previous = stack
        stack = regulariser.update(ahead, events)
        totals = regulariser.layout.component_events(events)
        if tol and done > 1:
            change = divergence(stack, previous, regulariser.n_threads)
            if (change * totals).sum() < tol * regulariser.n_events:
                break
    return State(shards, stack), totals


def measure_objective(regulariser: Regulariser, state: State, prior: float) -> Iterate[State]:
    """Return a state with its objective: the Poisson term, the priors and the penalties."""
    poisson, log_loadings = state.shards.sum(_sum_objective_terms, state.stack)
    objective = poisson - prior * log_loadings + regulariser.value(state.stack)
    return Iterate(state, objective / regulariser.n_events, poisson / regulariser.n_events)


def _sum_objective_terms(shard: Shard, stack: NDArray) -> tuple[float, float]:
    """Return a block's Poisson term, and the sum of the logarithms of its loadings."""
    log_loadings = np.log(shard.loadings[:, : stack.shape[1]]).sum(dtype=np.float64)
    return poisson_term(shard, stack), float(log_loadings)
