"""CP-APR with multiplicative updates, exactly as Chi and Kolda (2012) define it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ... import _kernels as kernels
from ..._blocks import Local
from ..._model import rows_by_mode, split_scale
from ..core.log import Iterate
from .problem import Problem, State
from .shard import poisson_term

# The paper's constants. An entry below KAPPA_TOL that Φ would raise is stuck, and gets KAPPA more.
KAPPA = 0.01
KAPPA_TOL = 1e-10
LEAST_MEAN = 1e-10


def multiplicative_steps(problem: Problem, state: State) -> Iterator[Iterate[State]]:
    """Update one mode at a time, until every mode meets its KKT conditions."""
    shard = state.shards.get_only('solver="mu"')
    settings = problem.settings
    rank = state.rank
    rows = [rows_by_mode(shard.tensor, mode) for mode in range(shard.tensor.ndim)]
    scales, patients = split_scale(shard.loadings[:, :rank])
    factors = [patients, *(state.stack[span] for span in problem.regulariser.layout.spans)]
    phis = [np.zeros(rank)] * len(factors)  # each mode's last Φ; at first no entry is stuck
    while True:
        has_moved = False
        for mode, factor in enumerate(factors):
            stuck = (factor < KAPPA_TOL) & (phis[mode] > 1)
            start = shard.pad_rank((factor + KAPPA * stuck) * scales)
            others = shard.pad_rank(np.vstack(factors[:mode] + factors[mode + 1 :]))
            sweep = partial(
                kernels.multiplicative,
                rows[mode],
                others,
                start,
                n_threads=shard.n_threads,
                floor=LEAST_MEAN,
            )
            # Each row runs all its sweeps while its π is in the cache, but the stopping rule looks
            # at all rows. If it would have fired, which is rare, they are repeated up to there.
            n_updates = settings.max_inner_iter
            updated, phi, violations = sweep(n_sweeps=n_updates, n_updates=n_updates)
            meets_tol = violations < settings.tol
            if meets_tol.any():
                n_updates = int(meets_tol.argmax())
                updated, phi, _ = sweep(n_sweeps=n_updates + 1, n_updates=n_updates)
            phis[mode] = phi[:, :rank]
            has_moved |= n_updates > 0
            scales, factors[mode] = split_scale(updated[:, :rank])
        patients, *codes = factors
        shard = shard.with_loadings(patients * scales)
        stack = np.vstack(codes)
        poisson = poisson_term(shard, stack) / problem.regulariser.n_events
        yield Iterate(State(Local(shard), stack), poisson, poisson, has_converged=not has_moved)


def raise_zeros(problem: Problem, state: State) -> State:
    """Raise the known codes' zeros a little, so that no new patient's event has a rate of zero."""
    # A product of one least entry from each mode stays well above the kernels' floor on a mean.
    least_rate = 1e4 * kernels.FLOORS[np.dtype(problem.settings.exact_dtype)]
    least_entry = least_rate ** (1 / len(problem.regulariser.layout.spans))
    is_known = problem.regulariser.code_events[:, None] > 0
    return State(state.shards, np.maximum(state.stack, least_entry * is_known))
