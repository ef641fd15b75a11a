"""The guide: a cross-validated ridge model on raw codes, whose predictions phenotypes learn.

Led by the labels themselves, thousands of code weights would learn their noise. The guide has
already averaged that away, and it has a prediction for unlabelled patients too.

Each output has a model without each fold, and one on all folds. They are fitted side by side, as
the columns of (features, outputs × N_MODELS) coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .._model import Loss, without_prior
from .head import Design, LossTerm, constant_scores, fit_head, moments
from .shard import N_FOLDS, Shard, Targets

N_MODELS = N_FOLDS + 1
# Penalties on a code's squared coefficient, per unit of the loss's curvature. The first leaves
# only volume and the covariates.
RIDGES = np.append(1e12, 4000 / 2.5 ** np.arange(13))
# A phenotype lets its codes share what is known of any one. It is this much freer than a code.
LOADING_SCALE = 1.5
LEAST_LOADING = 0.05  # smaller ones are left out, which keeps the features sparse
PAST_THE_BEST = 1.0  # a smaller fall in the summed held-out gain may be noise, so the path goes on
# Standard errors by which the codes must improve on volume and the covariates.
EVIDENCE = 2.0
MAX_NEWTON_STEPS, MAX_GRADIENT_STEPS = 5, 40
# Twice the summed loss that a further step might still gain: in nats, or in a large cohort a share.
SETTLED_GAIN, SETTLED_SHARE = 0.5, 4e-5
NEARLY_QUADRATIC = 0.02  # a Newton step that gains less than this share of the loss needs no other


class Guide(NamedTuple):
    shards: Blocks[Shard]  # with the guide's predictions
    is_informative: bool  # whether the codes help with some output, on held-out rows


@dataclass(frozen=True)
class RawBlock:
    """A block's features: its codes, and then its loadings, its centred covariates and a one."""

    features: Sequence[kernels.Rows]  # side by side, as joining them would copy the records
    shard: Shard
    curvatures: NDArray | None = None  # (rows, columns), padded

    def scores(self, coef: NDArray) -> NDArray:
        """Return (rows, outputs, N_MODELS)."""
        scores = self.times(coef)[:, : coef.shape[1]]
        return scores.reshape(len(scores), coef.shape[1] // N_MODELS, N_MODELS)

    def times(self, coef: NDArray) -> NDArray:
        coefs = np.split(self.shard.padded(coef), [self.features[0].n_codes])
        return np.add(*map(kernels.times, self.features, coefs, repeat(self.shard.n_threads)))

    def transposed_times(self, values: NDArray) -> NDArray:
        n_threads = self.shard.n_threads
        return np.vstack([kernels.transposed_times(f, values, n_threads) for f in self.features])


def fit_guide(
    shards: Blocks[Shard],
    rank: int,
    prior: float,
    terms: Sequence[LossTerm],
    covariate_ridge: NDArray,
) -> Guide:
    """Fit on shards with projected loadings, given the (outputs, covariates) ridge of a head."""
    losses, stats = [term.loss.probabilistic for term in terms], moments(shards.map(_bare))
    constants, curvatures = constant_scores(losses, stats.mean_targets)
    blocks, (squares, products) = shards.step(_raw_block, rank, prior, stats.means[0, :-1])
    n_free = len(squares) - covariate_ridge.shape[1] - 1
    ridge = np.vstack(
        [np.empty((n_free, len(terms))), covariate_ridge.T, np.full(len(terms), 1e-6)]
    )

    coef = np.zeros((len(ridge), len(terms) * N_MODELS))
    coef[-1] = constants.repeat(N_MODELS)
    best = bare = coef
    best_gain = np.full(len(terms), -np.inf)
    for strength in RIDGES:
        ridge[:n_free] = strength * curvatures * stats.mean_weights
        precondition = _preconditioner(squares * curvatures, products, ridge)
        coef = _fitted(blocks, losses, ridge.repeat(N_MODELS, axis=1), precondition, coef)
        bare = coef if strength == RIDGES[0] else bare
        gain, square = blocks.sum(_held_out_gain, losses, coef, bare)
        if (gain < best_gain - PAST_THE_BEST).all():
            break
        best = np.where((gain > best_gain).repeat(N_MODELS), coef, best)
        best_gain = np.fmax(gain, best_gain)
    gain, square = blocks.sum(_held_out_gain, losses, best, bare)
    is_informative = gain > EVIDENCE * np.sqrt(square)
    for k in np.flatnonzero(is_informative):
        # The ridge that predicts best is not quite the one that is calibrated.
        own = best[:, k * N_MODELS : (k + 1) * N_MODELS]
        line = blocks.map(_held_out, own, k)
        [[slope, shift]] = fit_head(line, [losses[k]], np.full(2, 1e-3), np.array([[1.0, 0.0]]))
        own *= slope
        own[-1] += shift
    return Guide(blocks.map(_guided, terms, best, stats.mean_weights), bool(is_informative.any()))


def _fitted(
    blocks: Blocks[RawBlock],
    losses: Sequence[Loss],
    ridge: NDArray,
    precondition: Callable[[NDArray], NDArray],
    coef: NDArray,
) -> NDArray:
    """Take Newton steps, each found by preconditioned conjugate gradients, in every column."""
    for _ in range(MAX_NEWTON_STEPS):
        blocks, (values, gradient) = blocks.step(_linearised, losses, coef)
        residual, gained = -gradient - ridge * coef, np.zeros(coef.shape[1])
        direction = precondition(residual)
        size = (residual * direction).sum(axis=0)
        for _ in range(MAX_GRADIENT_STEPS):
            if (size < np.maximum(SETTLED_GAIN, SETTLED_SHARE * values)).all():
                break
            image = blocks.sum(_hessian_times, direction) + ridge * direction
            length = size / np.maximum((direction * image).sum(axis=0), 1e-300)
            coef, residual = coef + length * direction, residual - length * image
            gained += length * size / 2
            scaled = precondition(residual)
            last_size, size = size, (residual * scaled).sum(axis=0)
            direction = scaled + size / np.maximum(last_size, 1e-300) * direction
        if (gained <= NEARLY_QUADRATIC * values).all():
            break
    return coef


def _preconditioner(
    squares: NDArray, products: NDArray, ridge: NDArray
) -> Callable[[NDArray], NDArray]:
    """Return a rough inverse of the Hessian, whose diagonal is `squares` + `ridge`.

    Every code goes with volume and the constant, so it first takes those out of the codes.
    `products` is (features, the last of them), for the outputs on average.
    """
    n_free = len(products) - products.shape[1]
    scales = squares[-1] / products[-1, -1]  # from those products to each output's
    own = scales[:, None, None] * products[n_free:] + ridge.T[:, n_free:, None] * np.eye(
        products.shape[1]
    )
    inverses, across = np.linalg.inv(own), products[:n_free]
    diagonal, scales = (squares + ridge)[:n_free].repeat(N_MODELS, axis=1), scales.repeat(N_MODELS)

    def solved(values: NDArray) -> NDArray:
        return np.hstack(list(map(np.matmul, inverses, np.hsplit(values, len(inverses)))))

    def precondition(residual: NDArray) -> NDArray:
        free = (residual[:n_free] - scales * (across @ solved(residual[n_free:]))) / diagonal
        return np.vstack([free, solved(residual[n_free:] - scales * (across.T @ free))])

    return precondition


def _bare(shard: Shard) -> Design:
    return Design(np.column_stack([shard.covariates, np.ones(len(shard.rows))]), shard.targets)


def _raw_block(shard: Shard, rank: int, prior: float, means: NDArray) -> tuple[RawBlock, tuple]:
    """Return the block, and the weighted sums of squares and of products for `_preconditioner`."""
    margins, loadings = shard.margins.rows, without_prior(shard.loadings, rank, prior)
    loadings = LOADING_SCALE * np.log1p(loadings) * (loadings > LEAST_LOADING)
    others = np.column_stack([loadings, shard.covariates - means, np.ones(len(margins))])
    block, weights = (
        RawBlock([margins, kernels.Rows.of_dense(others)], shard),
        shard.targets.weights,
    )
    squared = [replace(own, counts=own.counts**2) for own in block.features]
    squares = RawBlock(squared, shard).transposed_times(shard.padded(weights))
    last = others[:, rank:] * weights.mean(axis=1, keepdims=True)
    products = block.transposed_times(kernels.padded(last, float))
    sums = squares[:, : weights.shape[1]], products[:, : last.shape[1]]
    return block, sums


def _linearised(
    block: RawBlock, losses: Sequence[Loss], coef: NDArray
) -> tuple[RawBlock, tuple[NDArray, NDArray]]:
    """Return the block with its curvatures, and each column's excess loss and its gradient."""
    shard, scores, terms = block.shard, block.scores(coef), []
    trains = shard.targets.folds[:, None] != np.arange(N_MODELS)
    for k, loss in enumerate(losses):
        targets, weights = shard.targets.values[:, [k]], shard.targets.weights[:, [k]] * trains
        value, slope, curvature = loss.derivatives(targets, scores[:, k].astype(float))
        excess = np.einsum("pm,pm->m", value, weights) - loss.minimum(targets[:, 0]) @ weights
        terms.append((excess, slope * weights, curvature * weights))
    values, slopes, curvatures = map(np.hstack, zip(*terms, strict=True))
    gradient = block.transposed_times(shard.padded(slopes))[:, : coef.shape[1]]
    return replace(block, curvatures=shard.padded(curvatures)), (values, gradient)


def _hessian_times(block: RawBlock, direction: NDArray) -> NDArray:
    scores = block.times(direction)
    scores *= block.curvatures
    return block.transposed_times(scores)[:, : direction.shape[1]]


def _held_out_scores(block: RawBlock, coef: NDArray) -> NDArray:
    """Return (rows, outputs): each row's scores from the models that lack its fold."""
    folds = block.shard.targets.folds
    return block.scores(coef)[np.arange(len(folds)), :, folds].astype(float)


def _held_out_gain(
    block: RawBlock, losses: Sequence[Loss], coef: NDArray, rival: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the sum and the sum of squares of the rows' gains."""
    targets = block.shard.targets
    (ours, theirs) = (_held_out_scores(block, c).T for c in (coef, rival))
    columns = zip(losses, targets.values.T, ours, theirs, strict=True)
    gains = [loss.value(y, other) - loss.value(y, own) for loss, y, own, other in columns]
    gains = targets.weights * np.column_stack(gains)
    return gains.sum(axis=0), (1 / np.maximum(targets.multiples, 1)) @ np.square(gains)


def _held_out(block: RawBlock, coef: NDArray, output: int) -> Design:
    scores = _held_out_scores(block, coef)
    return Design(
        np.column_stack([scores, np.ones(len(scores))]), block.shard.targets.output(output)
    )


def _guided(
    block: RawBlock, terms: Sequence[LossTerm], coef: NDArray, mean_weights: NDArray
) -> Shard:
    scores, labels = block.scores(coef)[:, :, N_FOLDS].astype(float), block.shard.targets
    values = np.column_stack([term.loss.inverse_link(scores[:, k]) for k, term in enumerate(terms)])
    others, own = np.array([term.class_weights for term in terms]).T
    # The class weight that a patient with these weighted odds can expect.
    expected = 1 / (1 / others + values * (1 / own - 1 / others))
    weights = np.where([term.loss.has_classes for term in terms], expected, mean_weights)
    guide = Targets(values, weights * labels.multiples[:, None], labels.folds, labels.multiples)
    return replace(block.shard, guide=guide)
