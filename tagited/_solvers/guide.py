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
from .._model import Loss
from .head import Design, LossTerm, design_of, fit_head
from .problem import Problem, State
from .search import sampled, search_steps
from .shard import N_FOLDS, Shard, Targets, projected, started

# Penalties on a code's or a loading's squared coefficient, per unit of the loss's curvature.
RIDGES = 10 ** np.arange(5, 0.4, -0.5)
COVARIATE_RIDGE = 3.0
FINE_RANK = 42
PAST_THE_BEST = 3.0  # a smaller fall in the summed held-out gain may be noise, so the path goes on
NEWTON_STEPS = 2
# Standard errors by which a guide must beat a constant. Fitted to noise it mostly loses to one, so
# chance passes this test far more rarely than a normal stack would suggest.
EVIDENCE = 1.4
MAX_GRADIENT_STEPS = 25
SETTLED_GAIN = 0.03  # twice the loss, summed over patients, that a further step might still gain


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
    problem: Problem, state: State, terms: Sequence[LossTerm]
) -> tuple[Blocks[Shard], NDArray]:
    """Return the shards with their guides, and whether each guide beats chance on held-out rows."""
    losses, stack = [term.loss.guide for term in terms], _fine_stack(problem, state)
    blocks, (sums, weights, totals) = state.shards.step(_raw_block, stack, problem.projection_prior)
    blocks = blocks.map(_centred, sums / sums[-1])
    layout, rank = problem.structure.layout, stack.shape[1]
    n_codes = sum(map(sum, layout.shapes))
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
    return blocks.map(_guided, terms, best), informative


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
            if (size < SETTLED_GAIN).all():
                break
            image = blocks.sum(_hessian_times, direction) + penalties * direction
            length = size / np.maximum((direction * image).sum(axis=0), 1e-300)
            coef, residual = coef + length * direction, residual - length * image
            last_size, size = size, (residual**2 / diagonal).sum(axis=0)
            direction = residual / diagonal + size / np.maximum(last_size, 1e-300) * direction
    return coef


def _fine_stack(problem: Problem, state: State) -> NDArray:
    """Return many unsupervised phenotypes. Each lets its codes share what is known of any one."""
    if state.rank >= FINE_RANK:
        return state.stack
    structure = replace(problem.structure, seeds=(), has_background=False)
    sample, structure = sampled(problem, structure, state.shards, FINE_RANK)
    return next(search_steps(problem, structure, sample, FINE_RANK)).state.stack


def _raw_block(shard: Shard, stack: NDArray, prior: float) -> tuple[RawBlock, tuple[NDArray, ...]]:
    X, targets, rank = shard.tensor, shard.targets, stack.shape[1]
    codes = X.all_code_totals().log1p()
    summaries = design_of(projected(started(shard, rank), stack, prior, 3), rank, prior).features
    sums = summaries, targets.weights, targets.weights * targets.values
    return RawBlock(codes, summaries, shard), tuple(each.sum(axis=0) for each in sums)


def _centred(block: RawBlock, means: NDArray) -> RawBlock:
    return replace(block, summaries=block.summaries - np.append(means[:-1], 0))


def _linearised(
    block: RawBlock, losses: Sequence[Loss], coef: NDArray
) -> tuple[RawBlock, tuple[NDArray, NDArray]]:
    targets, slopes, curvatures = block.shard.targets, [], []
    trains = targets.folds[:, None] != np.arange(N_FOLDS)
    for k, scores in enumerate(np.hsplit(block.times(coef), len(losses))):
        _, slope, curvature = losses[k].derivatives(targets.values[:, [k]], scores)
        slopes.append(slope * targets.weights[:, [k]] * trains)
        curvatures.append(curvature * targets.weights[:, [k]] * trains)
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
    targets = block.shard.targets
    own = (np.arange(len(targets.folds)), slice(None), targets.folds)
    ours, theirs = (block.times(c).reshape(-1, len(losses), N_FOLDS)[own] for c in (coef, rival))
    gains = targets.weights * np.column_stack(
        [
            loss.value(targets.values[:, k], theirs[:, k])
            - loss.value(targets.values[:, k], ours[:, k])
            for k, loss in enumerate(losses)
        ]
    )
    return gains.sum(axis=0), np.square(gains).sum(axis=0)


def _held_out(block: RawBlock, coef: NDArray, output: int) -> Design:
    targets = block.shard.targets
    scores = block.times(coef)[np.arange(len(targets.folds)), targets.folds]
    return Design(np.column_stack([scores, np.ones(len(scores))]), targets.output(output))


def _guided(block: RawBlock, terms: Sequence[LossTerm], coef: NDArray) -> Shard:
    scores = block.times(coef).reshape(-1, len(terms), N_FOLDS)
    others, own = np.array([term.class_weights for term in terms]).T
    guides = []
    for chosen in (scores[:, :, 0], scores.mean(axis=2)):
        targets = np.column_stack([o.loss.mean(chosen[:, k]) for k, o in enumerate(terms)])
        # The class weight that a patient with these weighted odds can expect.
        weights = 1 / (1 / others + targets * (1 / own - 1 / others))
        guides.append(Targets(targets, weights, block.shard.targets.folds))
    return replace(block.shard, guides=tuple(guides))
