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
    """What the scores of some rows should be."""

    values: Floats  # (rows, outputs)
    weights: Floats  # (rows, outputs), of the loss; 0 where the label is unknown
    persons: Integers  # the same number for rows that have the same id

    def output(self, k: int) -> Self:
        return replace(self, values=self.values[:, [k]], weights=self.weights[:, [k]])

    def only(self, rows: Mask) -> Self:
        return replace(self, weights=self.weights * rows[:, None])

    def balanced(self, rates: Sequence[float | None]) -> Self:
        """Reweight the outputs that have a rate of their second class, as if it were a half."""
        weights = self.weights.copy()
        for k, rate in enumerate(rates):
            if rate is not None:
                weights[:, k] /= 2 * np.where(self.values[:, k], rate, 1 - rate)
        return replace(self, weights=weights)

    @property
    def has_repeated_ids(self) -> bool:
        return bool((self.persons != np.arange(len(self.persons))).any())


class LossTerm(NamedTuple):
    """One score to predict, and its share of the guidance. A class of several has its own.

    With a rare class the hinge is least for a constant score, which ranks nobody. So a hinge output
    has its class's `rate`, and is fitted on `Response.balanced`.
    """

    loss: Loss
    share: float
    rate: float | None = None


@dataclass(frozen=True)
class Design:
    """The features are the sparse columns and then the dense ones, of which the last is 1."""

    sparse: Rows
    dense: Floats
    targets: Response
    n_threads: int = 1

    @classmethod
    def of(cls, features: Features, targets: Response, n_threads: int = 1) -> Self:
        dense = np.column_stack([features.dense, np.ones(len(features.dense))])
        return cls(features.sparse, dense, targets, n_threads)

    @classmethod
    def of_dense(cls, columns: NDArray, targets: Response, n_threads: int = 1) -> Self:
        return cls.of(Features(Rows.empty(len(columns)), columns), targets, n_threads)

    def times(self, coef: NDArray) -> Floats:
        scores = kernels.matvec(self.sparse, coef[: self.sparse.n_codes], self.n_threads)
        scores += self.dense @ coef[self.sparse.n_codes :]
        return scores

    def transposed_times(self, vector: NDArray, is_squared: bool = False) -> Floats:
        sparse = kernels.rmatvec(self.sparse, vector, self.n_threads, is_squared)
        return np.append(sparse, vector @ (self.dense**2 if is_squared else self.dense))

    def gram(self, weights: NDArray) -> Floats:
        """Return Xᵀ diag(weights) X. Only its lower triangle is filled in."""
        weighted = self.dense * weights[:, None]
        corner = weighted.T @ self.dense
        n_sparse = self.sparse.n_codes
        if not n_sparse:
            return corner
        gram = kernels.gram(self.sparse, weights, self.n_threads, len(corner))
        edge = kernels.transposed_times(
            self.sparse, kernels.padded(weighted, float), self.n_threads
        )
        gram[n_sparse:, :n_sparse] = edge[:, : len(corner)].T
        gram[n_sparse:, n_sparse:] = corner
        return gram

    def derivatives(self, k: int, loss: Loss, coef: NDArray) -> list[Floats]:
        """Return each row's weighted loss on output k, and its slope and curvature in the score."""
        terms = loss.derivatives(self.targets.values[:, k], self.times(coef))
        return [self.targets.weights[:, k] * term for term in terms]


class Moments(NamedTuple):
    """Over one output's labelled rows, by their weights."""

    means: Floats  # (features,)
    variances: Floats  # (features,)
    mean_target: float
    total_weight: float
    n_labelled: int


def moments(designs: Blocks[Design], k: int) -> Moments:
    sums, squares, targets, n_labelled = designs.sum(_moments, k)
    total = max(sums[-1], kernels.TINY)
    variances = np.maximum(squares / total - (sums / total) ** 2, 0)
    return Moments(sums / total, variances, targets / total, total, n_labelled)


def _moments(design: Design, k: int) -> tuple:
    weights = design.targets.weights[:, k]
    return (
        design.transposed_times(weights),
        design.transposed_times(weights, is_squared=True),
        float(weights @ design.targets.values[:, k]),
        np.count_nonzero(weights),
    )
