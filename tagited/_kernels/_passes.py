"""Passes over a tensor: each allocates its outputs and runs a kernel wave by wave.

`table` stacks the code factors and `loadings` has a row per row of the tensor. Both are `padded`
and of one dtype; the table's padding is zero. No result depends on the number of threads.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ._dispatch import compiled
from ._rows import BLOCKS_PER_THREAD, Rows, aligned_empty, waves

# The least mean that is divided by: the largest count over it must not overflow.
FLOORS = {np.dtype(np.float32): 1e-20, np.dtype(np.float64): 1e-100}
# Each thread keeps π for rows that fit in this much memory, and rebuilds it for longer ones.
ROW_CACHE_BYTES = 1 << 18
MIN_SCRATCH_VECTORS = 16  # above N_VECTORS in row.pxd
GRAM_BLOCK_ROWS = 1024


def attribute(
    rows: Rows,
    table: NDArray,
    loadings: NDArray,
    prior: float,
    n_threads: int,
    previous: NDArray | None = None,
    momentum: float = 0,
) -> tuple[NDArray, NDArray[np.float64]]:
    """Return b * Φ + prior, and the events by code and component.

    b is `loadings`, carried on from `previous` with the given momentum.
    """
    updated = aligned_empty(loadings.shape, table.dtype)
    previous = loadings if previous is None else previous
    arguments = rows, table, FLOORS[table.dtype], loadings, previous, momentum, prior, updated
    kernel = partial(compiled("phi").attribute, *arguments)
    return updated, _run_and_add(kernel, rows, table, len(table), n_threads)


def likelihood(rows: Rows, table: NDArray, loadings: NDArray, n_threads: int) -> NDArray:
    """Return each row's Σ x log m."""
    likelihoods = np.empty(len(rows))
    arguments = rows, table, FLOORS[table.dtype], loadings, likelihoods, np.empty(0)
    _run(partial(compiled("phi").likelihood, *arguments), rows, table, n_threads)
    return likelihoods


def excess(rows: Rows, table: NDArray, loadings: NDArray, n_threads: int) -> NDArray:
    """Return x log(x / m) − x + m for each count above its mean, and 0 for the others."""
    deviances = np.empty(len(rows.counts))
    arguments = rows, table, FLOORS[table.dtype], loadings, np.empty(len(rows)), deviances
    _run(partial(compiled("phi").likelihood, *arguments), rows, table, n_threads)
    return deviances


def multiplicative(
    rows: Rows,
    table: NDArray,
    loadings: NDArray,
    n_sweeps: int,
    n_updates: int,
    n_threads: int,
    floor: float | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Compute Φ `n_sweeps` times, with b ← b * Φ after the first `n_updates` of them.

    Returns the loadings, the last Φ and each sweep's largest violation of the KKT conditions.
    """
    updated, phi = (aligned_empty(loadings.shape, table.dtype) for _ in range(2))
    violations = np.empty((len(rows), n_sweeps), table.dtype)
    kernel = partial(
        compiled("multiplicative").update,
        *(rows, table, floor or FLOORS[table.dtype], loadings, n_updates, updated, phi, violations),
    )
    _run(kernel, rows, table, n_threads)
    return updated, phi, violations.max(axis=0, initial=0)


def project(
    rows: Rows,
    table: NDArray,
    starts: NDArray,
    prior: float,
    tol: float,
    max_cycles: int,
    n_threads: int,
) -> NDArray:
    """Return the loadings that solve b = b * Φ + prior, within about `tol` in √(Σ error² / b)."""
    loadings = aligned_empty(starts.shape, table.dtype)
    arguments = rows, table, FLOORS[table.dtype], starts, prior, tol, max_cycles, loadings
    _run(partial(compiled("project").project, *arguments), rows, table, n_threads)
    return loadings


def backpropagate(
    rows: Rows,
    table: NDArray,
    loadings: NDArray,
    slopes: NDArray,
    prior: float,
    tol: float,
    n_threads: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the events by code, and ∂loss/∂log(table) from `slopes` = ∂loss/∂loadings."""
    arguments = rows, table, FLOORS[table.dtype], loadings, slopes, prior, tol
    kernel = partial(compiled("gradient").backpropagate, *arguments)
    sums = _run_and_add(kernel, rows, table, 2 * len(table), n_threads)
    return sums[: len(table)], sums[len(table) :]


def proximal(
    loadings: NDArray,
    shares: NDArray,
    losses: NDArray[np.int32],
    coef: NDArray[np.float64],
    offsets: NDArray[np.float64],
    targets: NDArray[np.float64],
    weights: NDArray[np.float64],
    n_threads: int,
) -> NDArray:
    """Return the rows b that minimise Σ (b − shares log b) + Σ weight × loss(coef·b + offset).

    `coef` has a row per label; `offsets`, `targets` and `weights` have a column per label.
    """
    updated = aligned_empty(shares.shape, shares.dtype)
    updated[:, coef.shape[1] :] = shares[:, coef.shape[1] :]
    scratch = np.empty((n_threads, sum(coef.shape) + 16))  # 16 keeps threads off each other's lines
    matrices = map(np.ascontiguousarray, (coef, offsets, targets, weights))
    compiled("proximal").update(loadings, shares, losses, *matrices, updated, scratch)
    return updated


def gram(matrix: NDArray, weights: NDArray | None, n_threads: int) -> NDArray[np.float64]:
    """Return matrixᵀ diag(weights) matrix."""
    n_rows, n_columns = matrix.shape
    matrix = np.ascontiguousarray(matrix, np.float64)
    weights = np.ones(n_rows) if weights is None else np.ascontiguousarray(weights, np.float64)
    total = np.zeros((n_columns, n_columns))
    bounds = np.append(np.arange(0, n_rows, GRAM_BLOCK_ROWS, dtype=np.int64), n_rows)
    for wave in waves(bounds, n_threads):
        block_sums, n_used = np.empty((len(wave) - 1, *total.shape)), min(n_threads, len(wave) - 1)
        compiled("dense").gram(matrix, weights, block_sums, wave, n_used)
        compiled("phi").add_in_order(block_sums, total, n_used)
    return np.tril(total) + np.tril(total, -1).T


def _run(kernel: Callable[..., None], rows: Rows, table: NDArray, n_threads: int) -> None:
    scratch = _scratch(rows, table, n_threads)
    for wave in waves(rows.bounds, n_threads):
        kernel(wave, scratch)


def _run_and_add(
    kernel: Callable[..., None], rows: Rows, table: NDArray, n_sums: int, n_threads: int
) -> NDArray[np.float64]:
    scratch = _scratch(rows, table, n_threads)
    total = np.zeros((n_sums, table.shape[1]))
    n_buffers = min(BLOCKS_PER_THREAD * n_threads, len(rows.bounds) - 1)
    block_sums = aligned_empty((n_buffers, *total.shape), table.dtype)
    for wave in waves(rows.bounds, n_threads):
        kernel(block_sums, wave, scratch)
        compiled("phi").add_in_order(block_sums[: len(wave) - 1], total, len(scratch))
    return total


def _scratch(rows: Rows, table: NDArray, n_threads: int) -> NDArray:
    n_vectors = max(ROW_CACHE_BYTES // table[0].nbytes, MIN_SCRATCH_VECTORS)
    n_used = max(min(n_threads, len(rows.bounds) - 1), 1)
    return aligned_empty((n_used, n_vectors, table.shape[1]), table.dtype)
