"""One block's share of a fit, and the passes that every solver makes over it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ... import _kernels as kernels
from ..._model import Layout, projection_tol
from ..._tensor import CountTensor, compute_margins, stack_margins
from ..._types import Floats, Mask
from ..heads.design import Response


@dataclass(frozen=True)
class Margins:
    """The square root of each patient's total for each code in the stack, computed on first use.

    It is an object of its own so that the cached rows survive each `replace` of the shard.
    """

    tensor: CountTensor
    layout: Layout
    n_threads: int

    @cached_property
    def rows(self) -> kernels.Rows:
        totals = stack_margins(compute_margins(self.tensor, self.n_threads))
        codes = self.layout.code_rows.take(totals.indices)
        values = np.sqrt(totals.data, out=totals.data)
        return kernels.Rows.from_arrays(totals.indptr, codes, values, self.layout.n_codes)


@dataclass(frozen=True)
class Shard:
    """A block of patients. What changes during a fit is replaced, never written to."""

    tensor: CountTensor
    rows: kernels.Rows
    margins: Margins
    events: Floats  # (patients,)
    n_threads: int
    covariates: Floats  # (patients, columns): the terms of volume, and the covariates
    response: Response
    held_out: Response  # the labels that are hidden from `response` while a strength is chosen
    loadings: NDArray  # (patients, rank), padded; their dtype is that of the passes
    previous: NDArray | None = None  # the loadings one pass ago, for momentum
    allowed: Mask | None = None  # (patients, seeds): who may load on each; None if all may

    @classmethod
    def from_tensor(cls, X: CountTensor, layout: Layout, n_threads: int | None) -> Self:
        """Return a shard with no labels, no covariates and no components yet."""
        rows = layout.rows(X)
        n_threads = kernels.thread_count(n_threads, len(rows.counts))
        no_columns = np.empty((len(X), 0))
        no_labels = Response(no_columns, no_columns, np.empty(0, np.intp))
        return cls(
            X,
            rows,
            Margins(X, layout, n_threads),
            X.all_events,
            n_threads,
            covariates=no_columns,
            response=no_labels,
            held_out=no_labels,
            loadings=no_columns,
        )

    def pad_rank(self, stack: NDArray) -> NDArray:
        """Return a stack as the kernels take it, in the precision of the loadings."""
        return kernels.pad_rank(stack, self.loadings.dtype)

    def with_loadings(self, loadings: NDArray, dtype: DTypeLike | None = None) -> "Shard":
        """Return this shard with other loadings, which are given as (patients, rank)."""
        padded = kernels.pad_rank(loadings, dtype or self.loadings.dtype, fill=1)
        return replace(self, loadings=padded, previous=None)


def start_loadings(shard: Shard, rank: int, dtype: DTypeLike) -> Shard:
    """Give every patient equal loadings. Their scale does not affect the first pass."""
    return shard.with_loadings(np.broadcast_to(1.0, (len(shard.rows), rank)), dtype)


def convert_loadings(shard: Shard, rank: int, dtype: DTypeLike) -> Shard:
    """Change the loadings' precision, and forget their momentum."""
    if shard.loadings.dtype == dtype:
        return replace(shard, previous=None)
    return shard.with_loadings(shard.loadings[:, :rank], dtype)


def apportion(
    shard: Shard, stack: NDArray, prior: float, momentum: float = 0
) -> tuple[Shard, Floats]:
    """Update the loadings by b ← b * Φ + prior, and return the (codes, rank) events."""
    loadings, events = kernels.apportion(
        shard.rows,
        shard.pad_rank(stack),
        shard.loadings,
        prior,
        shard.n_threads,
        shard.previous,
        momentum,
    )
    if shard.allowed is not None:
        loadings[:, : shard.allowed.shape[1]] *= shard.allowed
    return replace(shard, loadings=loadings, previous=shard.loadings), events[:, : stack.shape[1]]


def project_loadings(shard: Shard, stack: NDArray, prior: float, max_cycles: int) -> Shard:
    """Solve for the loadings with the code factors fixed, starting from the present ones."""
    stack = shard.pad_rank(stack)
    tol = projection_tol(prior)
    loadings = kernels.project(
        shard.rows, stack, shard.loadings, prior, tol, max_cycles, shard.n_threads
    )
    return replace(shard, loadings=loadings, previous=None)


def poisson_term(shard: Shard, stack: NDArray, rescale: bool = False) -> float:
    """Return Σ m − x log m, with each patient's loadings scaled to their events if asked."""
    mass = np.einsum("pr->p", shard.loadings[:, : stack.shape[1]], dtype=np.float64)
    padded = shard.pad_rank(stack)
    likelihood = kernels.likelihood(shard.rows, padded, shard.loadings, shard.n_threads).sum()
    if not rescale:
        return float(mass.sum() - likelihood)
    has_events = (shard.events > 0) & (mass > 0)
    events = shard.events[has_events]
    return float((events * (1 - np.log(events / mass[has_events]))).sum() - likelihood)
