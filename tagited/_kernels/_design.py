"""Products with a sparse matrix A, given as rows with one mode. None depends on the threads."""

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled
from ._passes import sum_in_waves
from ._rows import Rows, allocate_tallies, busy_threads, waves


def matvec(rows: Rows, vector: NDArray, n_threads: int) -> Floats:
    """Return A vector."""
    product = np.empty(len(rows))
    compiled.design.matvec(rows, np.ascontiguousarray(vector), product, n_threads)
    return product


def rmatvec(rows: Rows, vector: NDArray, n_threads: int, is_squared: bool = False) -> Floats:
    """Return Aᵀ vector, with A's entries squared if asked."""
    total = np.zeros((rows.n_codes, 1))
    if len(rows.counts):
        vector = np.ascontiguousarray(vector)
        for wave, sums in sum_in_waves(total, np.float64, rows.bounds, n_threads):
            threads = busy_threads(wave, n_threads)
            compiled.design.rmatvec(rows, vector, is_squared, sums, wave, threads)
    return total[:, 0]


def gram(rows: Rows, weights: NDArray, n_threads: int, n_spare: int = 0) -> Floats:
    """Return the lower triangle of Aᵀ diag(weights) A, plus `n_spare` rows and columns of zeros.

    Each row's codes must be in order.
    """
    size = rows.n_codes + n_spare
    lower = np.zeros((size, size))
    weights = np.ascontiguousarray(weights)
    for wave in waves(rows.fine_bounds, n_threads):
        compiled.design.gram(rows, weights, lower, wave[0], wave[-1], n_threads)
    return lower


def mirror(lower: NDArray) -> Floats:
    """Return the symmetric matrix with this lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def sampled_gram(
    pattern: Rows, left: Rows, right: Rows, weights: NDArray, n_threads: int
) -> Floats:
    """Return leftᵀ diag(weights) right, at the nonzeros of a pattern."""
    total = np.zeros((len(pattern.counts), 1))
    if len(total):
        scratch = allocate_tallies(right.n_codes, left.bounds, n_threads)
        weights = np.ascontiguousarray(weights)
        for wave, sums in sum_in_waves(total, np.float64, left.bounds, n_threads):
            compiled.design.sampled_gram(pattern, left, right, weights, sums, wave, scratch)
    return total[:, 0]
