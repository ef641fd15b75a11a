"""The guide: a cross-validated ridge model on raw codes, whose predictions phenotypes learn.

Led by the labels themselves, thousands of code weights would learn their noise. The guide has
already averaged that away, and it has a prediction for unlabelled patients too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._blocks import Blocks
from .head import Design, Output, design_of, fit_head
from .loop import Problem, State
from .losses import Loss
from .search import search
from .shard import N_FOLDS, Labels, Shard, projected, started

# Penalties on a code's or a loading's squared coefficient, per unit of the loss's curvature.
RIDGES = 10 ** np.arange(5, 0.4, -0.5)
COVARIATE_RIDGE = 3.0
FINE_RANK = 42
PAST_THE_BEST = 3.0  # a smaller fall in the summed held-out gain may be noise, so the path goes on
NEWTON_STEPS = 2
# Standard errors by which a guide must beat a constant. Fitted to noise it mostly loses to one, so
# chance passes this test far more rarely than a normal table would suggest.
EVIDENCE = 1.4
MAX_GRADIENT_STEPS = 25
SETTLED = 0.03  # twice the loss, summed over patients, that a further step might still gain


@dataclass(frozen=True)
class RawBlock:
    """A block's raw features. Models are fitted side by side: a column per output and fold."""

    codes: scipy.sparse.csr_array
    summaries: NDArray  # the unsupervised loadings and the covariates, centred, and a one
    shard: Shard
    curvatures: NDArray | None = None

    def times(self, coef: NDArray) -> NDArray:
        n_codes = self.codes.shape[1]
        dense = np.einsum("pf,kf->kp", self.summaries, np.ascontiguousarray(coef[n_codes:].T))
        return self.codes @ coef[:n_codes] + dense.T

    def transposed_times(self, values: NDArray) -> NDArray:
        dense = np.einsum("pf,kp->kf", self.summaries, np.ascontiguousarray(values.T))
        return np.vstack([self.codes.T @ values, dense.T])


def with_guides(
    problem: Problem, state: State, outputs: Sequence[Output]
) -> tuple[Blocks[Shard], NDArray]:
    """Return the shards with their guides, and whether each guide beats chance on held-out rows."""
    losses, table = [output.loss.guide for output in outputs], _fine_table(problem, state)
    blocks, (sums, weights, totals) = state.blocks.step(_raw_block, table, problem.projection_prior)
    blocks = blocks.map(_centred, sums / sums[-1])
    layout, rank = problem.structure.layout, table.shape[1]
    n_codes = sum(layout.sizes) + layout.n_side
    constants = [loss.score(mean) for loss, mean in zip(losses, totals / weights, strict=True)]
    pairs = zip(losses, np.array(constants)[:, None], strict=True)
    curvatures = np.repeat([loss.derivatives(0 * at, at)[2] for loss, at in pairs], N_FOLDS)

    chance = np.zeros((n_codes + len(sums), len(losses) * N_FOLDS))
    chance[-1] = np.repeat(constants, N_FOLDS)
    coef, best, best_gain = chance, chance, np.full(len(losses), -np.inf)
    penalties = np.append(np.full(len(chance) - 1, COVARIATE_RIDGE), 1e-6)
    for ridge in RIDGES:
        penalties[: n_codes + rank] = ridge
        coef = _fitted(blocks, losses, np.outer(penalties, curvatures), coef)
        gain, _ = blocks.sum(_held_out_gain, losses, coef, chance)
        if (gain < best_gain - PAST_THE_BEST).all():
            break
        best = np.where(np.repeat(gain > best_gain, N_FOLDS), coef, best)
        best_gain = np.fmax(gain, best_gain)
    gain, square = blocks.sum(_held_out_gain, losses, best, chance)
    informative = gain > EVIDENCE * np.sqrt(square)
    for k in np.flatnonzero(informative):
        # The ridge that predicts best is not quite the one that is calibrated.
        own = best[:, k * N_FOLDS : (k + 1) * N_FOLDS]
        [[slope, shift]] = fit_head(blocks.map(_held_out, own, k), [losses[k]], np.full(2, 1e-6))
        own *= slope
        own[-1] += shift
    return blocks.map(_guided, outputs, best), informative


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
            if (size < SETTLED).all():
                break
            image = blocks.sum(_hessian_times, direction) + penalties * direction
            length = size / np.maximum((direction * image).sum(axis=0), 1e-300)
            coef, residual = coef + length * direction, residual - length * image
            last_size, size = size, (residual**2 / diagonal).sum(axis=0)
            direction = residual / diagonal + size / np.maximum(last_size, 1e-300) * direction
    return coef


def _fine_table(problem: Problem, state: State) -> NDArray:
    """Return many unsupervised phenotypes. Each lets its codes share what is known of any one."""
    if state.rank >= FINE_RANK:
        return state.table
    structure = problem.structure.changed(seeds=(), background=False)
    quick = replace(problem, structure=structure, max_iter=1, history=[], verbose=False)
    return search(quick, state.blocks, FINE_RANK).table


def _raw_block(shard: Shard, table: NDArray, prior: float) -> tuple[RawBlock, tuple[NDArray, ...]]:
    X, labels, rank = shard.tensor, shard.labels, table.shape[1]
    totals = [part.code_totals() for part in (X, X.side) if part is not None]
    codes = scipy.sparse.hstack(totals, format="csr").log1p()
    summaries = design_of(projected(started(shard, rank), table, prior, 3), rank, prior).features
    sums = summaries, labels.weights, labels.weights * labels.targets
    return RawBlock(codes, summaries, shard), tuple(each.sum(axis=0) for each in sums)


def _centred(block: RawBlock, means: NDArray) -> RawBlock:
    return replace(block, summaries=block.summaries - np.append(means[:-1], 0))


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


def _held_out(block: RawBlock, coef: NDArray, output: int) -> Design:
    labels = block.shard.labels
    scores = block.times(coef)[np.arange(len(labels.folds)), labels.folds]
    return Design(np.column_stack([scores, np.ones(len(scores))]), labels.output(output))


def _guided(block: RawBlock, outputs: Sequence[Output], coef: NDArray) -> Shard:
    scores = block.times(coef).reshape(-1, len(outputs), N_FOLDS)
    others, own = np.array([output.class_weights for output in outputs]).T
    guides = []
    for chosen in (scores[:, :, 0], scores.mean(axis=2)):
        targets = np.column_stack([o.loss.mean(chosen[:, k]) for k, o in enumerate(outputs)])
        # The class weight that a patient with these weighted odds can expect.
        weights = 1 / (1 / others + targets * (1 / own - 1 / others))
        guides.append(Labels(targets, weights, block.shard.labels.folds))
    return block.shard.changed(guides=tuple(guides))
