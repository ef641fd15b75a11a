"""A whole fit: start, descend, guide and thin."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Whole, whole
from .._kernels import FLOORS
from .layout import split_scale
from .loop import Problem, Solver, State
from .multiplicative import Multiplicative
from .search import search
from .shard import Shard, started
from .simultaneous import Simultaneous
from .supervision import Choice, Supervision, Trial

THINNING_STEPS = 5
MakeSolver = Callable[[Problem, State], Solver]


class Result(NamedTuple):
    """The end of a fit, with the objectives of its last stage."""

    state: State
    objectives: list[float]
    converged: bool
    strength: float
    trials: list[Trial]


def start(
    problem: Problem, blocks: Blocks[Shard], rank: int, solver: str, init: list[NDArray] | None
) -> State:
    """Return the user's start, a random one for CP-APR, or the result of the search."""
    if init is None and solver == "auto":
        return search(problem, blocks, rank)
    layout = problem.structure.layout
    if init is None:
        init = [problem.rng.random((size, rank)) for size in (problem.n_patients, *layout.sizes)]
    scales, factors = zip(*map(split_scale, init[1:]), strict=True)
    table = layout.stacked(list(factors))
    if not len(init[0]):
        return State(blocks.map(started, rank, problem.exact_dtype), table)
    shard = whole(blocks, "A start for the patient factor")
    loadings = init[0] * np.prod(scales, axis=0)
    return State(Whole(shard.with_loadings(loadings, problem.exact_dtype)), table)


def descend(
    problem: Problem,
    state: State,
    solver: str,
    supervision: Supervision | None,
    guidance: float | str,
    least: NDArray | None,
) -> Result:
    """Run every stage after the start. `least` is the lower bound on each row of the table."""
    make: MakeSolver = Multiplicative if solver == "mu" else Simultaneous
    choice = Choice(0.0 if isinstance(guidance, str) else float(guidance), state, trials=[])
    # The paper's method at a known strength needs no unsupervised fit to build on.
    if supervision is None or supervision.method == "projected" or not choice.strength:
        last = make(problem, state)
        choice = choice._replace(state=last.run())
    if supervision is not None and guidance != 0:
        state, promising = supervision.prepared(problem, choice.state)
        choice = choice._replace(state=state)
        if guidance == "auto" and promising:
            choice = supervision.choose(problem, state)
        if choice.strength:
            make = partial(supervision.solver, strength=choice.strength, validating=False)
            last = make(replace(problem, ceiling=choice.ceiling), choice.state)
            last.run()
    if least is not None:
        last = _thinned(problem, last.state, make, least)
    state = _without_zeros(problem, last.state) if solver == "mu" else last.state
    return Result(state, last.objectives, last.converged, choice.strength, choice.trials)


def _without_zeros(problem: Problem, state: State) -> State:
    """CP-APR leaves known codes that no phenotype can produce together, and such events vanish."""
    structure = problem.structure
    least_rate = 1e4 * FLOORS[np.dtype(problem.exact_dtype)]
    least = least_rate ** (1 / len(structure.layout.sizes)) * (structure.code_events[:, None] > 0)
    return state._replace(table=np.maximum(state.table, least))


def _thinned(problem: Problem, state: State, make: MakeSolver, least: NDArray) -> Solver:
    """Raise the lower bound step by step, so that the other entries can take over what is cut."""
    for step in range(1, THINNING_STEPS + 1):
        structure = problem.structure.changed(least=least * step / THINNING_STEPS)
        solver = make(
            replace(problem, structure=structure), state._replace(table=structure.cut(state.table))
        )
        solver.stage = "thin"
        state = solver.run(1 if step < THINNING_STEPS else None)
    return solver
