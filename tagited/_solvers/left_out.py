"""Phenotypes for new patients: each event is split by the patient's other events alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .problem import Problem, State, Step
from .shard import Shard, converted
from .structure import Structure

LEFT_OUT_PRIOR = 0.1  # events added to each loading: a lone event follows the codes' weights
# Past the first passes, the fit drifts towards what only these patients have, and replicates less.
# So it stops at this many times the gain at which EM would.
ROUGHNESS = 2
# Standard errors taken off each code's events in a phenotype, so that chance company drops out.
CHANCE = 0.4


def left_out_steps(problem: Problem, structure: Structure, state: State) -> Iterator[Step]:
    """Make one pass per step. The objective is the Poisson term of the left-out events."""
    settings, prior = problem.settings, LEFT_OUT_PRIOR * structure.event_size
    shards, stack = state.shards.map(converted, state.rank, settings.quick_dtype), state.stack
    last = np.inf
    while True:
        structure.refit(stack)
        shards, (events, likelihood) = shards.step(_left_out, stack, prior)
        fit = 1 - likelihood / structure.n_events
        objective = fit + structure.value(stack) / structure.n_events
        events = np.maximum(events - CHANCE * np.sqrt(events * structure.event_size), 0)
        stack, gain, last = structure.updated(stack, events), last - objective, objective
        stop = gain < ROUGHNESS * settings.least_gain
        yield Step(State(shards, stack), objective, fit, "tolerance" if stop else None)


def _left_out(shard: Shard, stack: NDArray, prior: float) -> tuple[Shard, tuple[NDArray, float]]:
    rank = stack.shape[1]
    loadings, events, likelihoods = kernels.leave_out(
        shard.rows, shard.padded(stack), shard.loadings, prior, rank, shard.n_threads
    )
    sums = events[:, :rank], float(likelihoods.sum())
    return replace(shard, loadings=loadings, previous=None), sums
