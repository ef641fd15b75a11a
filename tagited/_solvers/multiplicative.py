"""CP-APR with multiplicative updates, exactly as Chi and Kolda (2012) define it."""

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Whole, whole
from .layout import rows_by_mode, split_scale
from .loop import Problem, Solver, State
from .shard import poisson

# An entry below KAPPA_TOL that Φ would raise is stuck, and is lifted by KAPPA.
KAPPA, KAPPA_TOL = 0.01, 1e-10
LEAST_MEAN = 1e-10


class Multiplicative(Solver):
    """Updates one mode at a time, and has converged when every mode meets its KKT conditions."""

    stage = "fit"

    def __init__(self, problem: Problem, state: State) -> None:
        super().__init__(problem, state)
        self.shard = whole(state.blocks, 'solver="mu"')
        X = self.shard.tensor
        self.rows = [rows_by_mode(X, mode) for mode in range(X.ndim)]
        self.weights, patients = split_scale(self.shard.loadings[:, : state.rank])
        self.factors = [patients, *(state.table[span] for span in self.structure.layout.spans)]
        self.phis = [np.zeros((1, state.rank))] * X.ndim

    def iterate(self) -> bool:
        moved = [self._update(mode) for mode in range(len(self.factors))]
        shard = self.shard.with_loadings(self.factors[0] * self.weights)
        self.state = State(Whole(shard), np.vstack(self.factors[1:]))
        self.objective = self.poisson = poisson(shard, self.state.table) / self.structure.n_events
        return not any(moved)

    def _update(self, mode: int) -> bool:
        factor, rank, pad = self.factors[mode], self.state.rank, self.shard.padded
        stuck = (factor < KAPPA_TOL) & (self.phis[mode] > 1)
        start = pad((factor + KAPPA * stuck) * self.weights)
        table = pad(np.vstack(self.factors[:mode] + self.factors[mode + 1 :]))

        def sweep(n_sweeps: int, n_updates: int) -> tuple[NDArray, NDArray, NDArray]:
            return kernels.multiplicative(
                self.rows[mode], table, start, n_sweeps, n_updates, self.shard.n_threads, LEAST_MEAN
            )

        # Each row runs all its sweeps while its π is in the cache, but the stopping rule looks at
        # all rows. In the rare case that it would have fired, the sweeps are repeated up to there.
        n_updates = self.problem.max_inner_iter
        updated, phi, violations = sweep(n_updates, n_updates)
        if (violations < self.problem.tol).any():
            n_updates = int(np.argmax(violations < self.problem.tol))
            updated, phi, _ = sweep(n_updates + 1, n_updates)
        self.phis[mode] = phi[:, :rank]
        self.weights, self.factors[mode] = split_scale(updated[:, :rank])
        return n_updates > 0
