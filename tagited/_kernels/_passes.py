"""Passes over a tensor: each allocates its outputs and runs a kernel wave by wave.

With `width` for the rank padded to whole vectors, and one dtype throughout, the arrays are:

    stack                                 (codes, width), padded with zeros; read
    loadings, starts, previous            (rows, width); read
    results by row                        (rows, width); new
    results by code                       (codes, width) in float64; new
    a kernel's block_sums                 (blocks, codes, width); overwritten
    a kernel's scratch                    (threads, vectors, width); overwritten

No result depends on the number of threads.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._types import Floats
from ._dispatch import compiled
from ._rows import BLOCKS_PER_THREAD, Rows, aligned_empty, busy_threads, split_evenly, waves

# The least mean that is divided by: the largest count over it must not overflow.
FLOORS = {np.dtype(np.float32): 1e-20, np.dtype(np.float64): 1e-100}
# Each thread keeps π for rows that fit in this much memory, and rebuilds it for longer ones.
ROW_CACHE_BYTES = 1 << 18
# CP-APR's rows are codes too, which are long, and whose π comes from patients all over memory.
CODE_ROW_CACHE_BYTES = 1 << 23
MIN_SCRATCH_VECTORS = 16  # above N_VECTORS in row.pxd
# Each thread holds the sums of as many blocks as fit in this much memory, and at least of one.
SUMS_BYTES = 1 << 24
DENSE_BLOCK_ROWS = 1024  # in a block of `proximal` with one label


def apportion(
    rows: Rows,
    stack: NDArray,
    loadings: NDArray,
    prior: float,
    n_threads: int,
    previous: NDArray | None = None,
    momentum: float = 0,
) -> tuple[NDArray, Floats]:
    """Return b * Φ + prior, and the events by code and component.

    b is `loadings`, carried on from `previous` with the given momentum.
    """
    updated = aligned_empty(loadings.shape, stack.dtype)
    events = np.zeros(stack.shape)
    previous = loadings if previous is None else previous
    floor = FLOORS[stack.dtype]
    scratch = _allocate_scratch(stack, rows.bounds, n_threads)
    for wave, sums in sum_in_waves(events, stack.dtype, rows.bounds, n_threads):
        compiled.phi.apportion(
            rows, stack, floor, loadings, previous, momentum, prior, updated, sums, wave, scratch
        )
    return updated, events


def likelihood(rows: Rows, stack: NDArray, loadings: NDArray, n_threads: int) -> NDArray:
    """Return each row's Σ x log m."""
    likelihoods = np.empty(len(rows))
    floor = FLOORS[stack.dtype]
    scratch = _allocate_scratch(stack, rows.fine_bounds, n_threads)
    for wave in waves(rows.fine_bounds, n_threads):
        compiled.phi.likelihood(rows, stack, floor, loadings, likelihoods, wave, scratch)
    return likelihoods


def matmul(rows: Rows, stack: NDArray, n_threads: int) -> NDArray:
    """Return A stack, (rows, width), where the matrix A is given as rows with one mode."""
    products = aligned_empty((len(rows), stack.shape[1]), stack.dtype)
    for wave in waves(rows.fine_bounds, n_threads):
        compiled.sparse.matmul(rows, stack, products, wave, busy_threads(wave, n_threads))
    return products


def rmatmul(rows: Rows, values: NDArray, n_threads: int) -> Floats:
    """Return Aᵀ values, (codes, width), where the matrix A is given as rows with one mode."""
    total = np.zeros((rows.n_codes, values.shape[1]))
    for wave, sums in sum_in_waves(total, values.dtype, rows.bounds, n_threads):
        compiled.sparse.rmatmul(rows, values, sums, wave, busy_threads(wave, n_threads))
    return total


def multiplicative(
    rows: Rows,
    stack: NDArray,
    loadings: NDArray,
    n_sweeps: int,
    n_updates: int,
    n_threads: int,
    floor: float | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Compute Φ `n_sweeps` times, with b ← b * Φ after the first `n_updates` of them.

    Returns the loadings, the last Φ and each sweep's largest violation of the KKT conditions.
    """
    updated, phi = (aligned_empty(loadings.shape, stack.dtype) for _ in range(2))
    violations = np.empty((len(rows), n_sweeps), stack.dtype)
    floor = floor or FLOORS[stack.dtype]
    scratch = _allocate_scratch(stack, rows.fine_bounds, n_threads, CODE_ROW_CACHE_BYTES)
    for wave in waves(rows.fine_bounds, n_threads):
        compiled.multiplicative.update(
            rows, stack, floor, loadings, n_updates, updated, phi, violations, wave, scratch
        )
    return updated, phi, violations.max(axis=0, initial=0)


def project(
    rows: Rows,
    stack: NDArray,
    starts: NDArray,
    prior: float,
    tol: float,
    max_cycles: int,
    n_threads: int,
    max_newton_steps: int = 0,
) -> NDArray:
    """Return the loadings that solve b = b * Φ + prior, within about `tol` in √(Σ error² / b)."""
    loadings = aligned_empty(starts.shape, stack.dtype)
    floor = FLOORS[stack.dtype]
    scratch = _allocate_scratch(stack, rows.fine_bounds, n_threads)
    for wave in waves(rows.fine_bounds, n_threads):
        compiled.project.project(
            rows,
            stack,
            floor,
            starts,
            prior,
            tol,
            max_cycles,
            max_newton_steps,
            loadings,
            wave,
            scratch,
        )
    return loadings


def proximal(
    loadings: NDArray,
    shares: NDArray,
    losses: NDArray[np.int32],
    coef: Floats,
    offsets: Floats,
    targets: Floats,
    weights: Floats,
    n_threads: int,
) -> NDArray:
    """Return the rows b that minimise Σ (b − shares log b) + Σ weight × loss(coef·b + offset).

    `coef` has a row per label; `offsets`, `targets` and `weights` have a column per label.
    """
    n_labels, rank = coef.shape
    updated = aligned_empty(shares.shape, shares.dtype)
    updated[:, rank:] = shares[:, rank:]
    # The arrays of `Problem` in proximal.pyx, and 16 to keep threads off each other's cache lines.
    scratch = np.empty((n_threads, 3 * rank + n_labels * (2 + n_labels) + 16))
    coef, offsets, targets, weights = map(np.ascontiguousarray, (coef, offsets, targets, weights))
    block_rows = max(DENSE_BLOCK_ROWS // max(n_labels, 1), 1)
    for wave in waves(split_evenly(len(shares), block_rows), n_threads):
        rows = slice(wave[0], wave[-1])
        labels = losses, coef, offsets[rows], targets[rows], weights[rows]
        compiled.proximal.update(loadings[rows], shares[rows], *labels, updated[rows], scratch)
    return updated


def sum_in_waves(
    total: Floats, dtype: DTypeLike, bounds: NDArray[np.int64], n_threads: int
) -> Iterator[tuple[NDArray[np.int64], NDArray]]:
    """Yield each wave's edges, and an array for the kernel to fill with each block's sums.

    When the caller's loop goes on, those sums are added to `total`, in place and in block order.
    """
    n_threads = busy_threads(bounds, n_threads)
    n_fitting = SUMS_BYTES // max(total.size * np.dtype(dtype).itemsize, 1)
    size = n_threads * min(max(n_fitting, 1), BLOCKS_PER_THREAD)
    sums = aligned_empty((min(size, len(bounds) - 1), *total.shape), dtype)
    for first in range(0, len(bounds) - 1, size):
        wave = bounds[first : first + size + 1]
        yield wave, sums
        compiled.phi.add_in_order(sums[: len(wave) - 1], total, n_threads)


def _allocate_scratch(
    stack: NDArray, bounds: NDArray[np.int64], n_threads: int, n_bytes: int = ROW_CACHE_BYTES
) -> NDArray:
    """Return (threads, vectors, width), with about `n_bytes` for each busy thread."""
    n_vectors = max(n_bytes // (stack.shape[1] * stack.itemsize), MIN_SCRATCH_VECTORS)
    return aligned_empty((busy_threads(bounds, n_threads), n_vectors, stack.shape[1]), stack.dtype)
