"""Deterministic initial factors from the codes' co-occurrence, and the rank that it supports.

T is patients × codes, with each row divided by √(its sum − 1). Q = TᵀT with a zero diagonal, and p
is its row sums. Groups of codes that occur together are the top eigenvectors of Q / √(p pᵀ). Q is
never formed: a product with it is a sum over blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike, NDArray

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._model import Layout
from ..._types import Floats
from .shard import Shard

DEGREE_REGULARISER = 0.05  # of the mean of p, added to it so that rare codes cannot lead
SMOOTHING = 0.1  # the share of a start that is spread over all codes, so that any can grow
SPARE_VECTORS = 8  # for the eigenvectors; more change no phenotype that is real
N_ROUNDS = 6  # of block Davidson
# Real records have ever fainter groups. Past this many they replicate less, and add no accuracy.
MAX_RANK_WITHOUT_GAP = 44
# Fewer groups than MAX_AUTO_RANK are all taken, if the next eigenvalue is below CLEAR_GAP times the
# last of theirs.
MAX_AUTO_RANK = 56
CLEAR_GAP = 0.7


class ScaledBlock(NamedTuple):
    """One block's rows of T."""

    rows: kernels.Rows
    n_threads: int


@dataclass(frozen=True)
class Spectrum:
    """The top eigenpairs of Q / √(p pᵀ)."""

    layout: Layout
    degrees: Floats  # (codes,): p, which is 0 for a code with no events
    values: Floats  # falling; fewer than were asked for if there are few codes
    vectors: Floats  # (codes, values)
    noise: float  # the largest eigenvalue that chance would give

    @classmethod
    def compute(
        cls, shards: Blocks[Shard], layout: Layout, n_vectors: int, dtype: DTypeLike
    ) -> Self:
        """Return up to `n_vectors` eigenpairs. `dtype` is the precision of the products with Q."""
        blocks, (sums, diagonal) = shards.step(_scale_margins)
        used = np.flatnonzero(diagonal)  # the codes that have events
        degrees = np.maximum(sums - diagonal, 0)
        regulariser = DEGREE_REGULARISER * degrees[used].mean()
        degrees[used] += regulariser or 1  # 1 if no codes co-occur
        scales = np.zeros(len(degrees))
        scales[used] = degrees[used] ** -0.5

        def multiply(vectors: NDArray) -> NDArray:
            """Return Q / √(p pᵀ) times vectors, which have a row for each used code."""
            full = np.zeros((len(degrees), vectors.shape[1]))
            full[used] = vectors * scales[used, None]
            images = blocks.sum(_multiply_by_gram, kernels.pad_rank(full, dtype))
            images = images[:, : full.shape[1]] - diagonal[:, None] * full
            return images[used] * scales[used, None]

        values, vectors = top_eigenvectors(multiply, len(used), min(n_vectors, len(used)))
        full = np.zeros((len(degrees), len(values)))
        full[used] = vectors
        # Wigner's edge: twice the root of a row's summed variance.
        noise = 2 * np.sqrt(max(blocks.sum(_sum_variance, scales**2), 0) / len(used))
        return cls(layout, degrees, values, full, float(noise))

    @property
    def rank(self) -> int:
        """The number of groups that stand out from chance, and are worth fitting."""
        n = max(int((self.values > self.noise).sum()), 1)
        ends_clearly = n < len(self.values) and self.values[n] < CLEAR_GAP * self.values[n - 1]
        # Add a component for the events that fit no group, or the weakest group would take them.
        return n + 1 if ends_clearly and n < MAX_AUTO_RANK else min(n, MAX_RANK_WITHOUT_GAP)

    def make_initial_stack(self, rank: int) -> Floats:
        """Return the code modes' initial factors, stacked: (codes, rank).

        They come from the eigenvectors, rotated as in Damle, Minden and Ying (2019).
        """
        embedding = self.vectors[:, :rank] * np.sqrt(abs(self.values[:rank]))
        n_found = embedding.shape[1]
        # The first pivots are one code from each group. Turn each of them onto an axis.
        _, pivots = scipy.linalg.qr(embedding.T, mode="r", pivoting=True)
        rotation, _ = scipy.linalg.polar(embedding[pivots[:n_found]].T)
        groups = np.maximum(embedding @ rotation, 0) ** 2 * np.sqrt(self.degrees)[:, None]
        # Fixed jitter separates components that the margins cannot, or that outnumber the codes.
        used = np.flatnonzero(self.degrees)
        jitter = np.random.default_rng(0).exponential(size=(len(used), rank))
        jitter[:, :n_found] = 1 + jitter[:, :n_found] / 100
        stack = np.zeros((len(self.degrees), rank))
        stack[used] = jitter * self.degrees[used, None]
        stack = SMOOTHING * self.layout.normalise(stack)
        stack[:, :n_found] += (1 - SMOOTHING) * self.layout.normalise(groups)
        return self.layout.complete(stack)


def top_eigenvectors(
    multiply: Callable[[NDArray], NDArray], size: int, n_wanted: int
) -> tuple[NDArray, NDArray]:
    """Return a symmetric operator's largest eigenvalues and their vectors: block Davidson.

    Each round costs one product, which on a cluster is one round trip. The other algebra stays
    in float64, since in float32 the order of the patients would move weights by a thousandth.
    """
    width = n_wanted + SPARE_VECTORS
    is_exact = size <= N_ROUNDS * width  # then the rounds would cost as much as an exact solution
    if is_exact:
        basis = np.eye(size)
    else:
        basis = _orthonormalise(np.random.default_rng(0).standard_normal((size, width)))
    products = multiply(basis)
    for round_index in range(N_ROUNDS + 1):
        # Rayleigh–Ritz: keep the basis's best directions, with the largest eigenvalue first.
        values, rotation = np.linalg.eigh(basis.T @ products)
        values = values[::-1][: 2 * width]
        rotation = rotation[:, ::-1][:, : 2 * width].copy()
        basis = basis @ rotation
        products = products @ rotation
        if is_exact or round_index == N_ROUNDS:
            break
        new_basis = products[:, :width]
        for _ in range(2):  # the second time removes what rounding left
            new_basis = _orthonormalise(new_basis - basis @ (basis.T @ new_basis))
        if not new_basis.size:
            break
        basis = np.hstack([basis, new_basis])
        products = np.hstack([products, multiply(new_basis)])
    return values[:n_wanted], basis[:, :n_wanted]


def _orthonormalise(vectors: NDArray) -> NDArray:
    """Return an orthonormal basis of the columns: faster than QR, but to half the digits."""
    squares, directions = np.linalg.eigh(vectors.T @ vectors)
    kept = squares > 1e-12 * squares.max(initial=0)
    return vectors @ (directions[:, kept] / np.sqrt(squares[kept]))


def _scale_margins(shard: Shard) -> tuple[ScaledBlock, tuple[NDArray, NDArray]]:
    """Return the block of T, and the row sums and the diagonal of TᵀT."""
    margins = shard.margins.rows
    n_threads = shard.n_threads
    sums = margins.sums_by_row(margins.counts)
    scales = np.maximum(sums - 1, 1) ** -0.5
    rows = margins.scale_rows(scales)
    totals = kernels.rmatvec(rows, sums * scales, n_threads)
    diagonal = np.bincount(rows.codes[:, 0], rows.counts**2, rows.n_codes)
    return ScaledBlock(rows, n_threads), (totals, diagonal)


def _multiply_by_gram(block: ScaledBlock, vectors: NDArray) -> NDArray:
    """Return a block's term of TᵀT times `vectors`, which are (codes, width)."""
    rows, n_threads = block
    return kernels.rmatmul(rows, kernels.matmul(rows, vectors, n_threads), n_threads)


def _sum_variance(block: ScaledBlock, inverse_degrees: NDArray) -> float:
    """Return the sum of the squares of each patient's terms in Q / √(p pᵀ)."""
    terms = block.rows.counts**2 * inverse_degrees[block.rows.codes[:, 0]]
    return float(np.square(block.rows.sums_by_row(terms)).sum() - terms @ terms)
