"""A block's features and labels, and the sums over its rows that a linear model needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._kernels import Rows
from ..._model import Features, Loss
from ..._types import Floats, Integers, Mask


@dataclass(frozen=True)
class Response:
    """Some rows' labels as numbers, and their weights in the loss."""

    values: Floats  # (rows, outputs)
    weights: Floats  # (rows, outputs), of the loss; 0 where the label is unknown
    persons: Integers  # for each row, the index of the one that stands for all those with its id

    def zero_weights_outside(self, rows: Mask) -> Self:
        """Set the weights outside these rows to zero."""
        return replace(self, weights=self.weights * rows[:, None])

    def balance_classes(self, rates: Sequence[float | None]) -> Self:
        """Give both classes equal weight, in each output whose rate of positives is not None."""
        weights = self.weights.copy()
        for k, rate in enumerate(rates):
            if rate is not None:
                weights[:, k] /= 2 * np.where(self.values[:, k], rate, 1 - rate)
        return replace(self, weights=weights)

    @property
    def has_repeated_ids(self) -> bool:
        return bool((self.persons != np.arange(len(self.persons))).any())


class LossTerm(NamedTuple):
    """One output's loss, and its share of the joint method's guidance.

    With a rare class the hinge is least for a constant score, which ranks nobody. So a hinge output
    has its class's `rate`, and is fitted on `Response.balance_classes`.
    """

    loss: Loss
    share: float
    rate: float | None = None


@dataclass(frozen=True)
class Design:
    """A block's matrix X and its response. X has sparse columns, and then dense ones.

    The last dense column is the intercept's.
    """

    sparse: Rows
    dense: Floats
    response: Response
    n_threads: int = 1

    @classmethod
    def from_features(cls, features: Features, response: Response, n_threads: int = 1) -> Self:
        dense = np.column_stack([features.dense, np.ones(len(features.dense))])
        return cls(features.sparse, dense, response, n_threads)

    @classmethod
    def from_dense(cls, columns: NDArray, response: Response, n_threads: int = 1) -> Self:
        return cls.from_features(Features(Rows.empty(len(columns)), columns), response, n_threads)

    def matvec(self, coef: NDArray) -> Floats:
        """Return X coef."""
        scores = kernels.matvec(self.sparse, coef[: self.sparse.n_codes], self.n_threads)
        scores += self.dense @ coef[self.sparse.n_codes :]
        return scores

    def rmatvec(self, vector: NDArray, is_squared: bool = False) -> Floats:
        """Return Xᵀ vector, with X's entries squared if asked."""
        sparse = kernels.rmatvec(self.sparse, vector, self.n_threads, is_squared)
        return np.append(sparse, vector @ (self.dense**2 if is_squared else self.dense))

    def gram(self, weights: NDArray) -> Floats:
        """Return Xᵀ diag(weights) X. Only its lower triangle is filled in."""
        weighted = self.dense * weights[:, None]
        dense_block = weighted.T @ self.dense
        n_sparse = self.sparse.n_codes
        if not n_sparse:
            return dense_block
        gram = kernels.gram(self.sparse, weights, self.n_threads, len(dense_block))
        padded = kernels.pad_rank(weighted, float)
        cross_block = kernels.rmatmul(self.sparse, padded, self.n_threads)
        gram[n_sparse:, :n_sparse] = cross_block[:, : len(dense_block)].T
        gram[n_sparse:, n_sparse:] = dense_block
        return gram

    def derivatives(self, k: int, loss: Loss, coef: NDArray) -> list[Floats]:
        """Return each row's weighted loss on output k, and its slope and curvature in the score."""
        terms = loss.derivatives(self.response.values[:, k], self.matvec(coef))
        return [self.response.weights[:, k] * term for term in terms]


class Moments(NamedTuple):
    """The weighted moments of the features and of the target, over one output's labelled rows."""

    means: Floats  # (features,)
    variances: Floats  # (features,)
    mean_target: float
    total_weight: float
    n_labelled: int


def compute_moments(designs: Blocks[Design], k: int) -> Moments:
    """Return the moments of the rows that have a label for output k."""
    sums, squares, total_target, n_labelled = designs.sum(_sum_moments, k)
    total_weight = max(sums[-1], kernels.TINY)  # the last feature is the constant
    means = sums / total_weight
    variances = np.maximum(squares / total_weight - means**2, 0)
    return Moments(means, variances, total_target / total_weight, total_weight, n_labelled)


def _sum_moments(design: Design, k: int) -> tuple:
    weights = design.response.weights[:, k]
    return (
        design.rmatvec(weights),
        design.rmatvec(weights, is_squared=True),
        float(weights @ design.response.values[:, k]),
        np.count_nonzero(weights),
    )
