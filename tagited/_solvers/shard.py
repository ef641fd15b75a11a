"""One block's share of a fit, and the passes that every solver makes over it."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _kernels as kernels
from .._model import Layout, projection_tol
from .._tensor import CountTensor

N_FOLDS = 5


@dataclass(frozen=True)
class Targets:
    """What the scores of some rows should be."""

    values: NDArray[np.float64]  # (rows, outputs)
    weights: NDArray[np.float64]  # (rows, outputs), of the loss; 0 where the label is unknown
    folds: NDArray[np.intp]  # each row's, from 0 to N_FOLDS - 1; fold 0 validates a strength
    multiples: NDArray[np.float64]  # how many observations each row stands for

    def __getitem__(self, rows: NDArray) -> "Targets":
        return Targets(*(array[rows] for array in vars(self).values()))

    def output(self, k: int) -> "Targets":
        return replace(self, values=self.values[:, [k]], weights=self.weights[:, [k]])

    def training(self) -> "Targets":
        return replace(self, weights=self.weights * (self.folds != 0)[:, None])

    def validation(self) -> "Targets":
        return replace(self, weights=self.weights * (self.folds == 0)[:, None])

    def balanced(self, rates: Sequence[float | None]) -> "Targets":
        """Reweight the outputs that have a rate of their second class, as if it were a half."""
        values, weights = self.values.copy(), self.weights.copy()
        for k, rate in enumerate(rates):
            if rate is not None:
                up, down = values[:, k] / (2 * rate), (1 - values[:, k]) / (2 * (1 - rate))
                values[:, k], weights[:, k] = up / (up + down), weights[:, k] * (up + down)
        return replace(self, values=values, weights=weights)


@dataclass(frozen=True)
class Margins:
    """Each patient's codes, by their rows in the stack. They are found when first needed."""

    tensor: CountTensor
    layout: Layout
    n_threads: int
    is_presence: bool  # whether each code that a patient has is 1, or the root of its total

    @cached_property
    def rows(self) -> kernels.Rows:
        totals = self.tensor.all_code_totals(self.n_threads)
        places = np.concatenate(
            [np.arange(s.start, s.stop, dtype=np.int32) for s in self.layout.spans]
        )
        codes = places.take(totals.indices)
        values = np.ones(totals.nnz) if self.is_presence else np.sqrt(totals.data, out=totals.data)
        return kernels.Rows.of_matrix(totals.indptr, codes, values, self.layout.n_codes)


@dataclass(frozen=True)
class Shard:
    """A block of patients. What changes during a fit is replaced, never written to."""

    tensor: CountTensor  # the evidence
    rows: kernels.Rows
    margins: Margins
    events: NDArray[np.float64]  # (patients,)
    n_threads: int
    covariates: NDArray[np.float64]  # (patients, columns), after those of volume
    targets: Targets
    loadings: NDArray  # (patients, rank), padded; their dtype is that of the passes
    outcomes: Mapping[str, NDArray] = field(default_factory=dict)  # what the targets encode
    previous: NDArray | None = None  # the loadings one pass ago, for momentum
    guide: Targets | None = None  # a guide's predictions
    allowed: NDArray[np.bool_] | None = None  # who may load on each of the first components

    @classmethod
    def of(
        cls, X: CountTensor, layout: Layout, n_threads: int | None, is_presence: bool = False
    ) -> Self:
        """Return a shard with no labels, no covariates and no components yet."""
        rows, nothing = layout.rows(X), np.empty((len(X), 0))
        n_threads = kernels.thread_count(n_threads, len(rows.counts))
        targets = Targets(nothing, nothing, np.zeros(len(X), np.intp), np.ones(len(X)))
        margins = Margins(X, layout, n_threads, is_presence)
        return cls(X, rows, margins, X.all_events, n_threads, nothing, targets, nothing)

    def padded(self, stack: NDArray) -> NDArray:
        return kernels.padded(stack, self.loadings.dtype)

    def with_loadings(self, loadings: NDArray, dtype: DTypeLike | None = None) -> "Shard":
        """Return this shard with loadings that are not yet padded."""
        padded = kernels.padded(loadings, dtype or self.loadings.dtype, fill=1)
        return replace(self, loadings=padded, previous=None)


def uniform_hashes(ids: NDArray, salt: int = 0) -> NDArray[np.float64]:
    """Return a random number from 0 to 1 for each id: the same wherever that row is kept."""
    keys = np.array([zlib.crc32(str(name).encode()) for name in ids.tolist()], np.uint64)
    # Fibonacci hashing, with the salt turned into another odd multiplier.
    return keys * np.uint64(0x9E3779B97F4A7C15 * (2 * salt + 1) % 2**64) / 2.0**64


def started(shard: Shard, rank: int, dtype: DTypeLike | None = None) -> Shard:
    """Give every patient equal loadings. Their scale does not affect the first pass."""
    return shard.with_loadings(np.broadcast_to(1.0, (len(shard.rows), rank)), dtype)


def converted(shard: Shard, rank: int, dtype: DTypeLike) -> Shard:
    is_so = shard.loadings.dtype == dtype
    return (
        replace(shard, previous=None)
        if is_so
        else shard.with_loadings(shard.loadings[:, :rank], dtype)
    )


def code_events(shard: Shard) -> NDArray[np.float64]:
    """Return the events of each code: the pass of a model with a single component."""
    stack = kernels.padded(np.ones((shard.rows.n_codes, 1)), np.float64)
    loadings = started(shard, 1, np.float64).loadings
    return kernels.apportion(shard.rows, stack, loadings, 0, shard.n_threads)[1][:, 0]


def apportion(
    shard: Shard, stack: NDArray, prior: float, momentum: float = 0
) -> tuple[Shard, NDArray[np.float64]]:
    """Update the loadings by b ← b * Φ + prior, and return the (codes, rank) events."""
    loadings, events = kernels.apportion(
        shard.rows,
        shard.padded(stack),
        shard.loadings,
        prior,
        shard.n_threads,
        shard.previous,
        momentum,
    )
    if shard.allowed is not None:
        loadings[:, : shard.allowed.shape[1]] *= shard.allowed
    return replace(shard, loadings=loadings, previous=shard.loadings), events[:, : stack.shape[1]]


def projected(shard: Shard, stack: NDArray, prior: float, max_cycles: int) -> Shard:
    """Solve for the loadings with the code factors fixed, starting from the present ones."""
    stack, tol = shard.padded(stack), projection_tol(prior)
    loadings = kernels.project(
        shard.rows, stack, shard.loadings, prior, tol, max_cycles, shard.n_threads
    )
    return replace(shard, loadings=loadings, previous=None)


def poisson(shard: Shard, stack: NDArray, rescale: bool = False) -> float:
    """Return Σ m − x log m, with each patient's loadings scaled to their events if asked."""
    mass = np.einsum("pr->p", shard.loadings[:, : stack.shape[1]], dtype=np.float64)
    likelihood = kernels.likelihood(
        shard.rows, shard.padded(stack), shard.loadings, shard.n_threads
    ).sum()
    if not rescale:
        return float(mass.sum() - likelihood)
    filled = (shard.events > 0) & (mass > 0)
    events = shard.events[filled]
    return float((events * (1 - np.log(events / mass[filled]))).sum() - likelihood)
