"""One block's share of a fit, and the passes that every solver makes over it."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _kernels as kernels
from .._tensor import CountTensor

# The projection's stopping rule: √(Σ error² / b), so in standard errors of a Poisson count.
PROJECTION_TOL = 1e-3
PROJECTION_CYCLES, NEWTON_STEPS = 500, 200
# Events added to each projected loading. They make it unique, and smooth in the code factors.
PROJECTION_PRIOR = 0.1
N_FOLDS = 5
# With less work each, threads gain little, and on a busy machine they lose much by waiting.
NONZEROS_PER_THREAD = 50_000


@dataclass(frozen=True)
class Labels:
    """The outcomes of some rows, with a column per output. An unknown label has weight 0."""

    targets: NDArray[np.float64]
    weights: NDArray[np.float64]
    folds: NDArray[np.intp]  # each row's, from 0 to N_FOLDS - 1; fold 0 validates the guidance

    def output(self, k: int) -> "Labels":
        return Labels(self.targets[:, [k]], self.weights[:, [k]], self.folds)

    def training(self) -> "Labels":
        return replace(self, weights=self.weights * (self.folds != 0)[:, None])

    def balanced(self, rates: NDArray) -> "Labels":
        """Reweight outputs whose second class has the given rates, as if the rates were a half."""
        up, down = self.targets / (2 * rates), (1 - self.targets) / (2 * (1 - rates))
        scale = np.where(rates == 0.5, 1, up + down)
        return replace(self, targets=up / scale, weights=self.weights * scale)

    def validation(self) -> "Labels":
        return replace(self, weights=self.weights * (self.folds == 0)[:, None])


@dataclass(frozen=True)
class Shard:
    """A block of patients. What changes during a fit is replaced, never written to."""

    tensor: CountTensor
    rows: kernels.Rows
    events: NDArray[np.float64]
    n_threads: int
    covariates: NDArray[np.float64]
    labels: Labels
    loadings: NDArray  # padded; their dtype is that of the passes
    previous: NDArray | None = None  # the loadings one pass ago, for momentum
    guides: tuple[Labels, ...] = ()  # a guide's predictions: without fold 0, and from all folds
    allowed: NDArray[np.bool_] | None = None  # who may load on each of the first components

    @classmethod
    def unlabelled(cls, X: CountTensor, rows: kernels.Rows, n_threads: int | None) -> "Shard":
        """Return a shard with no labels, no covariates and no components yet."""
        events, filled = np.zeros(len(rows)), np.diff(rows.indptr) > 0
        events[filled] = np.add.reduceat(rows.counts, rows.indptr[:-1][filled])
        nothing = np.empty((len(rows), 0))
        labels = Labels(nothing, nothing, np.zeros(len(rows), np.intp))
        n_used = kernels.thread_count(n_threads)
        if n_threads is None:
            n_used = min(n_used, len(rows.counts) // NONZEROS_PER_THREAD + 1)
        return cls(X, rows, events, n_used, nothing, labels, nothing)

    def padded(self, table: NDArray) -> NDArray:
        return kernels.padded(table, self.loadings.dtype)

    def with_loadings(self, loadings: NDArray, dtype: DTypeLike | None = None) -> "Shard":
        """Return this shard with loadings that are not yet padded."""
        padded = kernels.padded(loadings, dtype or self.loadings.dtype, fill=1)
        return self.changed(loadings=padded, previous=None)

    def changed(self, **fields: Any) -> "Shard":
        return replace(self, **fields)


def lots(ids: NDArray, salt: int = 0) -> NDArray[np.float64]:
    """Return a random number from 0 to 1 for each id: the same wherever that row is kept."""
    keys = np.array([zlib.crc32(str(name).encode()) for name in ids.tolist()], np.uint64)
    # Fibonacci hashing, with the salt turned into another odd multiplier.
    return keys * np.uint64(0x9E3779B97F4A7C15 * (2 * salt + 1) % 2**64) / 2.0**64


def started(shard: Shard, rank: int, dtype: DTypeLike | None = None) -> Shard:
    """Give every patient equal loadings. Their scale does not affect the first pass."""
    return shard.with_loadings(np.broadcast_to(1.0, (len(shard.rows), rank)), dtype)


def converted(shard: Shard, rank: int, dtype: DTypeLike) -> Shard:
    return shard.with_loadings(shard.loadings[:, :rank], dtype)


def code_events(shard: Shard) -> NDArray[np.float64]:
    """Return the events of each code: the pass of a model with a single component."""
    table = kernels.padded(np.ones((shard.rows.n_codes, 1)), np.float64)
    loadings = started(shard, 1, np.float64).loadings
    return kernels.attribute(shard.rows, table, loadings, 0, shard.n_threads)[1][:, 0]


def attribute(
    shard: Shard, table: NDArray, prior: float, momentum: float = 0
) -> tuple[Shard, NDArray[np.float64]]:
    """Update the loadings by b ← b * Φ + prior, and return the events by code and component."""
    loadings, events = kernels.attribute(
        *(shard.rows, shard.padded(table), shard.loadings, prior, shard.n_threads),
        previous=shard.previous,
        momentum=momentum,
    )
    if shard.allowed is not None:
        loadings[:, : shard.allowed.shape[1]] *= shard.allowed
    return shard.changed(loadings=loadings, previous=shard.loadings), events[:, : table.shape[1]]


def projected(
    shard: Shard, table: NDArray, prior: float, max_cycles: int, max_newton_steps: int = 0
) -> Shard:
    """Solve for the loadings with the code factors fixed, starting from the present ones."""
    tol = PROJECTION_TOL * np.sqrt(prior / PROJECTION_PRIOR)
    loadings = kernels.project(
        shard.rows,
        shard.padded(table),
        shard.loadings,
        prior,
        tol,
        max_cycles,
        shard.n_threads,
        max_newton_steps,
    )
    return shard.changed(loadings=loadings, previous=None)


def project_new(
    X: CountTensor,
    rows: kernels.Rows,
    table: NDArray,
    prior: float,
    dtype: DTypeLike,
    n_threads: int | None,
) -> NDArray[np.float64]:
    """Return each row's events by component, solved alone and from the same start."""
    shard = started(Shard.unlabelled(X, rows, n_threads), table.shape[1], dtype)
    newton_steps = NEWTON_STEPS if np.dtype(dtype) == np.float64 else 0  # they need the digits
    shard = projected(shard, table, prior, PROJECTION_CYCLES, newton_steps)
    return attributed_events(shard, table.shape[1], prior)


def attributed_events(shard: Shard, rank: int, prior: float) -> NDArray[np.float64]:
    """Return each patient's events by component: the loadings less their prior."""
    loadings = shard.loadings[:, :rank]
    return np.maximum(loadings - loadings.dtype.type(prior), 0, dtype=np.float64)


def poisson(shard: Shard, table: NDArray, rescale: bool = False) -> float:
    """Return Σ m − x log m, with each patient's loadings scaled to their events if asked."""
    mass = np.einsum("pr->p", shard.loadings[:, : table.shape[1]], dtype=np.float64)
    likelihood = kernels.likelihood(
        shard.rows, shard.padded(table), shard.loadings, shard.n_threads
    ).sum()
    if not rescale:
        return float(mass.sum() - likelihood)
    filled = (shard.events > 0) & (mass > 0)
    events = shard.events[filled]
    return float((events * (1 - np.log(events / mass[filled]))).sum() - likelihood)
