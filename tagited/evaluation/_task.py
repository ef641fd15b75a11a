"""The labelled patients of an evaluation, and their split into parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

from .._estimators.parameters import MAX_RANK, check_choice, check_number
from .._estimators.targets import joined, rows_of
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
class Task:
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
        return split_rows(self.labelled, self.X.persons, self.y if self.classifies else None, seed)

    def folds(self, rows: NDArray, n_folds: int, seed: int) -> list[tuple[NDArray, NDArray]]:
        """Return the rows to fit and the rows to score in each fold."""
        persons = self.X.persons
        firsts = _first_rows(rows, persons)
        most = np.bincount(self.y[firsts]).min() if self.classifies else len(firsts) // 2
        check_number("For this cohort, the number of folds", n_folds, 2, most, Integral)
        folds = (StratifiedKFold if self.classifies else KFold)(
            n_folds, shuffle=True, random_state=seed
        )
        return [
            (_all_rows(firsts[fit], rows, persons), _all_rows(firsts[held], rows, persons))
            for fit, held in folds.split(firsts, self.y[firsts])
        ]


def split_rows(
    rows: NDArray[np.intp], persons: NDArray, classes: NDArray | None, seed: int
) -> Split:
    """Split the persons at random in the ratio 10:7:3, with each class in proportion."""
    parts, rest = [], _first_rows(rows, persons)
    for part in range(2):
        size = round(len(rest) * SHARES[part] / sum(SHARES[part:]))
        strata = None if classes is None else classes[rest]
        taken, rest = train_test_split(rest, train_size=size, stratify=strata, random_state=seed)
        parts.append(taken)
    return Split(*(_all_rows(part, rows, persons) for part in (*parts, rest)))


def _first_rows(rows: NDArray, persons: NDArray) -> NDArray[np.intp]:
    return rows[np.sort(np.unique(persons[rows], return_index=True)[1])]


def _all_rows(chosen: NDArray, rows: NDArray, persons: NDArray) -> NDArray[np.intp]:
    return rows[np.isin(persons[rows], persons[chosen])]


def check_kind(kind: Kind) -> Kind:
    check_choice("kind", kind, get_args(Kind))
    return kind


def checked_ranks(ranks: Sequence[int]) -> list[int]:
    if not len(ranks):
        raise ValueError("ranks must list at least one rank.")
    for rank in ranks:
        check_number("Each rank", rank, 1, MAX_RANK, Integral)
    return sorted({int(rank) for rank in ranks})
