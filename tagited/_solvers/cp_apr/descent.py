"""Fitting dense phenotypes to the counts alone."""

from collections.abc import Iterator
from dataclasses import replace

from ..core.log import Iterate
from .em import em_steps
from .multiplicative import multiplicative_steps
from .problem import Problem, State

THINNING_STEPS = 5  # in one step, the other entries could not take over what is cut


def descend(problem: Problem, state: State) -> State:
    """Fit to the counts until the solver converges."""
    return problem.log.run("fit", _steps(problem, state)) if problem.n_nonzeros else state


def thin(problem: Problem, state: State) -> tuple[Problem, State]:
    """Raise the codes' weights to `min_weight` step by step. The problem then keeps that bound."""
    if not (problem.settings.has_background and problem.n_nonzeros):
        return problem, state
    layout = problem.regulariser.layout
    by_mode = problem.settings.lower_bounds(len(layout.spans))
    bounds = layout.stack_factors(list(by_mode[:, None, None]))[:, 0]
    for step in range(1, THINNING_STEPS + 1):
        regulariser = replace(problem.regulariser, lower_bounds=bounds * step / THINNING_STEPS)
        problem = replace(problem, regulariser=regulariser)
        state = state._replace(stack=regulariser.cut(state.stack))
        length = None if step == THINNING_STEPS else 2
        state = problem.log.run("thin", _steps(problem, state), length)
    return problem, state


def _steps(problem: Problem, state: State) -> Iterator[Iterate[State]]:
    steps = multiplicative_steps if problem.settings.solver == "mu" else em_steps
    return steps(problem, problem.regulariser, state)
