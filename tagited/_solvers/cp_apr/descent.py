"""Fitting dense phenotypes to the counts alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.log import Iterate
from .em import em_steps
from .multiplicative import multiplicative_steps
from .problem import Problem, State

THINNING_STEPS = 5  # in one step, the other entries could not take over what is cut
THINNING_LENGTH = 2  # outer iterations after each step but the last


def descend(problem: Problem, state: State) -> State:
    """Fit to the counts until the solver converges."""
    return problem.log.run_stage("fit", _steps(problem, state)) if problem.n_nonzeros else state


def thin(problem: Problem, state: State) -> tuple[Problem, State]:
    """Cut the weights below a bound that rises to `min_weight`, and refit after each rise.

    Returns the problem with that bound as a constraint, and the state.
    """
    if not (problem.settings.has_background and problem.n_nonzeros):
        return problem, state
    layout = problem.regulariser.layout
    by_mode = problem.settings.lower_bounds(len(layout.spans))
    bounds = np.zeros(layout.n_codes)
    for span, bound in zip(layout.spans, by_mode, strict=True):
        bounds[span] = bound
    for step in range(1, THINNING_STEPS + 1):
        regulariser = replace(problem.regulariser, lower_bounds=bounds * step / THINNING_STEPS)
        problem = replace(problem, regulariser=regulariser)
        state = State(state.shards, regulariser.cut(state.stack))
        length = THINNING_LENGTH if step < THINNING_STEPS else None  # the last runs to convergence
        state = problem.log.run_stage("thin", _steps(problem, state), length)
    return problem, state


def _steps(problem: Problem, state: State) -> Iterator[Iterate[State]]:
    """Return the outer iterations of the solver that the settings name."""
    steps = multiplicative_steps if problem.settings.solver == "mu" else em_steps
    return steps(problem, state)
