"""The guide: a cross-validated ridge model on raw codes, whose predictions phenotypes learn.

Led by the labels themselves, thousands of code weights would learn their noise. The guide has
already averaged that away, and it has a prediction for unlabelled patients too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .blocks import Blocks
from .head import Design
from .losses import Loss
from .shard import N_FOLDS, Labels, Shard

# Penalties on a raw code's squared coefficient, per unit of the loss's curvature.
RIDGES = 10 ** np.arange(5, 0.4, -0.5)
SUMMARY_RIDGE = 30.0  # the same for standardised summaries: loadings, volumes and covariates
NEWTON_STEPS = 2
MAX_GRADIENT_STEPS = 25


@dataclass(frozen=True)
class RawBlock:
    """A block's raw features. Models are fitted side by side: a column per output and fold."""

    codes: scipy.sparse.csr_array
    summaries: NDArray  # the last is constant
    shard: Shard
    curvatures: NDArray | None = None

    def times(self, coef: NDArray) -> NDArray:
        n_codes = self.codes.shape[1]
        dense = np.einsum("pf,kf->kp", self.summaries, np.ascontiguousarray(coef[n_codes:].T))
        return self.codes @ coef[:n_codes] + dense.T

    def transposed_times(self, values: NDArray) -> NDArray:
        dense = np.einsum("pf,kp->kf", self.summaries, np.ascontiguousarray(values.T))
        return np.vstack([self.codes.T @ values, dense.T])


def with_guides(designs: Blocks[Design], losses: Sequence[Loss]) -> tuple[Blocks[Shard], NDArray]:
    """Return the shards with their guides, and whether each guide beats chance on held-out rows."""
    losses = [loss.guide for loss in losses]
    blocks, (sums, squares) = designs.step(_raw_block)
    means = sums / sums[-1]
    scales = np.sqrt(np.maximum(squares / sums[-1] - means**2, 1e-6))
    blocks, (n_codes, weights, totals) = blocks.step(_standardised, means[:-1], scales[:-1])
    n_codes, averages = len(n_codes), totals / weights
    curvatures = np.array(
        [
            loss.derivatives(np.zeros(1), loss.score(average[None]))[2][0]
            for loss, average in zip(losses, averages, strict=True)
        ]
    )
    coef = np.zeros((n_codes + len(means), len(losses) * N_FOLDS))
    coef[-1] = np.repeat([k.score(a) for k, a in zip(losses, averages, strict=True)], N_FOLDS)
    chance, best = coef.copy(), coef.copy()
    least = np.full(len(losses), np.inf)
    for ridge in RIDGES:
        penalties = np.r_[np.full(n_codes, ridge), np.full(len(means) - 1, SUMMARY_RIDGE), 1e-6]
        coef = _fitted(blocks, losses, np.outer(penalties, np.repeat(curvatures, N_FOLDS)), coef)
        held_out, _ = blocks.sum(_held_out_gain, losses, coef, chance)
        better = -held_out < least
        if not better.any():
            break
        least = np.minimum(least, -held_out)
        best = np.where(np.repeat(better, N_FOLDS), coef, best)
    gain, square = blocks.sum(_held_out_gain, losses, best, chance)
    return blocks.map(_guided, losses, best), gain > 2 * np.sqrt(square)


def _fitted(
    blocks: Blocks[RawBlock], losses: Sequence[Loss], penalties: NDArray, coef: NDArray
) -> NDArray:
    """Take Newton steps, each found by preconditioned conjugate gradients, in every column."""
    for _ in range(NEWTON_STEPS):
        blocks, (gradient, diagonal) = blocks.step(_linearised, losses, coef)
        residual, diagonal = -gradient - penalties * coef, diagonal + penalties
        direction = residual / diagonal
        size = (residual * direction).sum(axis=0)
        for _ in range(MAX_GRADIENT_STEPS):
            if (size < 0.1 * penalties[-2] / SUMMARY_RIDGE).all():
                break
            image = blocks.sum(_hessian_times, direction) + penalties * direction
            length = size / np.maximum((direction * image).sum(axis=0), 1e-300)
            coef, residual = coef + length * direction, residual - length * image
            last_size, size = size, (residual**2 / diagonal).sum(axis=0)
            direction = residual / diagonal + size / np.maximum(last_size, 1e-300) * direction
    return coef


def _raw_block(design: Design) -> tuple[RawBlock, tuple[NDArray, NDArray]]:
    assert design.shard is not None
    X = design.shard.tensor
    totals = X.code_totals()
    edges = np.cumsum([0, *X.shape[1:]])
    modes = [totals[:, start:stop] for start, stop in pairwise(edges)]
    if X.side is not None:
        modes.append(X.side.code_totals())
    volumes = [design.shard.events, np.diff(X.indptr), *(np.diff(mode.indptr) for mode in modes)]
    summaries = np.column_stack([*np.log1p(volumes), design.features])
    block = RawBlock(scipy.sparse.hstack(modes, format="csr").log1p(), summaries, design.shard)
    return block, (summaries.sum(axis=0), np.square(summaries).sum(axis=0))


def _standardised(block: RawBlock, means: NDArray, scales: NDArray) -> tuple[RawBlock, tuple]:
    summaries = (block.summaries - np.append(means, 0)) / np.append(scales, 1)
    labels = block.shard.labels
    sums = labels.weights.sum(axis=0), (labels.weights * labels.targets).sum(axis=0)
    return replace(block, summaries=summaries), (np.zeros(block.codes.shape[1]), *sums)


def _linearised(
    block: RawBlock, losses: Sequence[Loss], coef: NDArray
) -> tuple[RawBlock, tuple[NDArray, NDArray]]:
    labels, slopes, curvatures = block.shard.labels, [], []
    trains = labels.folds[:, None] != np.arange(N_FOLDS)
    for k, scores in enumerate(np.hsplit(block.times(coef), len(losses))):
        _, slope, curvature = losses[k].derivatives(labels.targets[:, [k]], scores)
        slopes.append(slope * labels.weights[:, [k]] * trains)
        curvatures.append(curvature * labels.weights[:, [k]] * trains)
    block = replace(block, curvatures=np.hstack(curvatures))
    squared = replace(block, codes=block.codes.power(2), summaries=block.summaries**2)
    return block, (
        block.transposed_times(np.hstack(slopes)),
        squared.transposed_times(np.hstack(curvatures)),
    )


def _hessian_times(block: RawBlock, direction: NDArray) -> NDArray:
    return block.transposed_times(block.times(direction) * block.curvatures)


def _held_out_gain(
    block: RawBlock, losses: Sequence[Loss], coef: NDArray, rival: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the sum and the sum of squares of the rows' gains, each in the fold that omits it."""
    labels = block.shard.labels
    own = (np.arange(len(labels.folds)), slice(None), labels.folds)
    ours, theirs = (block.times(c).reshape(-1, len(losses), N_FOLDS)[own] for c in (coef, rival))
    gains = labels.weights * np.column_stack(
        [
            loss.value(labels.targets[:, k], theirs[:, k])
            - loss.value(labels.targets[:, k], ours[:, k])
            for k, loss in enumerate(losses)
        ]
    )
    return gains.sum(axis=0), np.square(gains).sum(axis=0)


def _guided(block: RawBlock, losses: Sequence[Loss], coef: NDArray) -> Shard:
    scores = block.times(coef).reshape(-1, len(losses), N_FOLDS)
    guides = []
    for chosen in (scores[:, :, 0], scores.mean(axis=2)):
        targets = np.column_stack([loss.mean(chosen[:, k]) for k, loss in enumerate(losses)])
        guides.append(Labels(targets, np.ones_like(targets), block.shard.labels.folds))
    return block.shard.changed(guides=tuple(guides))
