"""Steps on a stack of code factors. No result depends on the number of threads."""

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled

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
    terms = (first, weights[0], second, weights[1])
    n_threads = _limit_threads(n_threads, first)
    compiled.stack.combine(*terms, least_share, out, sums, bounds, n_threads)
    blocks = bounds.searchsorted(edges)
    totals = np.maximum(np.add.reduceat(sums, blocks[:-1]), TINY).repeat(np.diff(blocks), axis=0)
    compiled.stack.divide(out, totals, bounds, n_threads)
    return out


def divergence(first: NDArray, second: NDArray, n_threads: int) -> Floats:
    """Return each column's Kullback–Leibler divergence, to second order."""
    bounds = np.append(np.arange(0, len(first), BLOCK_ROWS), len(first))
    sums = np.zeros((len(bounds) - 1, first.shape[1]))
    first = np.ascontiguousarray(first)
    second = np.ascontiguousarray(second)
    compiled.stack.divergence(first, second, sums, bounds, _limit_threads(n_threads, first))
    return sums.sum(axis=0)


def _limit_threads(n_threads: int, stack: NDArray) -> int:
    return min(n_threads, len(stack) // BLOCK_ROWS + 1) if stack.size >= MIN_THREADED_ENTRIES else 1
