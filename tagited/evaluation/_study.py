"""The labelled patients of an evaluation, and their split into parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import check_choice, check_whole
from .._estimators import joined, rows_of
from .._solvers import MAX_RANK
from .._tensor import CountTensor, as_tensor, column_values, is_missing

Kind = Literal["classification", "regression"]

SHARES = (10, 7, 3)
MIN_PATIENTS, MIN_PER_CLASS = 100, 20


class Split(NamedTuple):
    """The rows of each part."""

    validation: NDArray[np.intp]
    training: NDArray[np.intp]
    test: NDArray[np.intp]


@dataclass(frozen=True)
class Study:
    """A tensor without covariates and its outcome, which is 0 or 1 for classification."""

    X: CountTensor
    y: NDArray
    kind: Kind
    labelled: NDArray[np.intp]

    @classmethod
    def of(cls, X: Any, y: ArrayLike, kind: Kind | None) -> Self:
        X = as_tensor(X).with_covariates({})
        values = joined(column_values(y), rows_of(X, y, {}, 0))
        if len(values) != len(X):
            raise ValueError(f"y has {len(values):,} values for {len(X):,} patients.")
        labelled = np.flatnonzero(~is_missing(values))
        levels, numbers, sizes = np.unique(
            np.ma.getdata(values)[labelled], return_inverse=True, return_counts=True
        )
        if len(labelled) < MIN_PATIENTS or len(levels) < 2:
            raise ValueError(
                f"An evaluation needs {MIN_PATIENTS} labelled patients and two different outcomes, "
                f"not {len(labelled)} and {len(levels)}."
            )
        is_text = values.dtype == object
        kind = check_kind(
            kind or ("classification" if len(levels) == 2 or is_text else "regression")
        )
        outcome = np.zeros(len(X), float if kind == "regression" else int)
        if kind == "regression":
            if is_text or not np.isfinite(levels).all():
                raise ValueError("For regression, y must hold finite numbers.")
            outcome[labelled] = levels[numbers]
        elif len(levels) > 2:
            raise ValueError(
                f"The evaluation compares two classes, but the outcome has {len(levels)}. "
                "Evaluate one class against the rest."
            )
        elif sizes.min() < MIN_PER_CLASS:
            raise ValueError(
                f"An evaluation needs {MIN_PER_CLASS} patients of each class, not {sizes.min()}."
            )
        else:
            outcome[labelled] = numbers
        return cls(X, outcome, kind, labelled)

    @property
    def classifies(self) -> bool:
        return self.kind == "classification"

    def split(self, seed: int) -> Split:
        return split_rows(self.labelled, self.X.persons, [self.y * self.classifies], seed)

    def folds(self, rows: NDArray, n_folds: int, seed: int) -> list[tuple[NDArray, NDArray]]:
        """Return the rows to fit and the rows to score in each fold."""
        most = np.bincount(self.y[rows]).min() if self.classifies else len(rows) // 2
        check_whole("For this cohort, the number of folds", n_folds, 2, most)
        parts = deal(self.X.persons[rows], [self.y[rows] * self.classifies], [1] * n_folds, seed)
        return [(rows[parts != fold], rows[parts == fold]) for fold in range(n_folds)]


def split_rows(rows: NDArray[np.intp], persons: NDArray, strata: list[NDArray], seed: int) -> Split:
    parts = deal(persons[rows], [stratum[rows] for stratum in strata], SHARES, seed)
    return Split(*(rows[parts == part] for part in range(len(SHARES))))


def deal(persons: NDArray, strata: list[NDArray], shares: Sequence[int], seed: int) -> NDArray:
    """Return each row's part. This is the one splitter: rows of one person stay together.

    The persons are lined up by their strata, such as outcomes, and at random within them, and then
    dealt out in turn. So every part has its share of each class, and of each range of values.
    """
    rng = np.random.default_rng(seed)
    _, firsts, persons = np.unique(persons, return_index=True, return_inverse=True)
    order = np.lexsort([rng.random(len(firsts)), *(stratum[firsts] for stratum in strata[::-1])])
    turns = np.concatenate([(np.arange(share) + 0.5) / share for share in shares])
    hand = np.repeat(np.arange(len(shares)), shares)[np.argsort(turns, kind="stable")]
    parts = np.empty(len(order), np.intp)
    parts[order] = np.resize(np.roll(hand, rng.integers(len(hand))), len(order))
    return parts[persons]


def check_kind(kind: Kind) -> Kind:
    check_choice("kind", kind, get_args(Kind))
    return kind


def checked_ranks(ranks: Sequence[int]) -> list[int]:
    if not len(ranks):
        raise ValueError("ranks must list at least one rank.")
    for rank in ranks:
        check_whole("Each rank", rank, 1, MAX_RANK)
    return sorted({int(rank) for rank in ranks})
