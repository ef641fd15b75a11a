"""Steps on a stack of code factors. No result depends on the number of threads."""

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled
from ._rows import split_evenly

BLOCK_ROWS = 64
MIN_THREADED_ENTRIES = 100_000  # below this, threads cost more to wake than they save
TINY = np.finfo(np.float64).tiny


def add_and_normalise(
    first: Floats,
    second: Floats,
    edges: NDArray[np.int64],
    n_threads: int,
    weights: tuple[float, float] = (1, 1),
    least_share: float = 0,
) -> Floats:
    """Return the weighted sum, at least `least_share` × `first`, with columns that sum to one.

    Each segment of rows, from one of `edges` to the next, is normalised by itself.
    """
    bounds = np.union1d(edges, np.arange(0, edges[-1], BLOCK_ROWS))
    out = np.empty(first.shape)
    sums = np.zeros((len(bounds) - 1, first.shape[1]))
    first_weight, second_weight = weights
    n_threads = _limit_threads(n_threads, first)
    compiled.stack.combine(
        first, first_weight, second, second_weight, least_share, out, sums, bounds, n_threads
    )
    first_blocks = bounds.searchsorted(edges)  # of each segment, and then the end
    segment_sums = np.maximum(np.add.reduceat(sums, first_blocks[:-1]), TINY)
    compiled.stack.divide(
        out, segment_sums.repeat(np.diff(first_blocks), axis=0), bounds, n_threads
    )
    return out


def divergence(first: NDArray, second: NDArray, n_threads: int) -> Floats:
    """Return each column's Kullback–Leibler divergence, to second order."""
    bounds = split_evenly(len(first), BLOCK_ROWS)
    sums = np.zeros((len(bounds) - 1, first.shape[1]))
    first = np.ascontiguousarray(first)
    second = np.ascontiguousarray(second)
    compiled.stack.divergence(first, second, sums, bounds, _limit_threads(n_threads, first))
    return sums.sum(axis=0)


def _limit_threads(n_threads: int, stack: NDArray) -> int:
    """Return at most one thread for each block, and only one for a small stack."""
    return min(n_threads, len(stack) // BLOCK_ROWS + 1) if stack.size >= MIN_THREADED_ENTRIES else 1
