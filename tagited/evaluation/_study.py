"""The labelled patients of an evaluation, and their split into parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from .._checks import check_choice, check_whole
from .._estimators import (
    find_rows,
    is_time_to_event,
    outcome_names,
    read_times,
    read_weights,
    take_or_mask,
)
from .._metrics import METRICS, Metric
from .._solvers import MAX_RANK
from .._tables import column_values, is_missing
from .._tensor import CountTensor, as_tensor, refuse_leaks
from .._types import Floats, Integers

StudyKind = Literal["classification", "regression", "survival"]

SHARES = (10, 7, 3)
MIN_PATIENTS = 100
MIN_PER_CLASS = 20


class Split(NamedTuple):
    """The rows of each part."""

    validation: Integers
    training: Integers
    test: Integers


@dataclass(frozen=True)
class Study:
    """A tensor and its outcome: a class's number, a value, or a signed time as in the metrics."""

    X: CountTensor
    y: NDArray
    weights: Floats
    kind: StudyKind
    labelled: Integers

    @classmethod
    def of(cls, X: Any, y: Any, kind: StudyKind | None, sample_weight: Any = None) -> Self:
        X, weights = as_tensor(X), read_weights(as_tensor(X), y, sample_weight)
        refuse_leaks(outcome_names(y), X)
        if is_time_to_event(y) or kind == "survival":
            check_choice("For a time to event, kind", kind, (None, "survival"))
            y = read_times(y, "y")
            kind = "survival"
        values = take_or_mask(column_values(y), find_rows(X, y, {}, 0))
        if len(values) != len(X):
            raise ValueError(f"y has {len(values):,} values for {len(X):,} patients.")
        weights = np.ones(len(X)) if weights is None else weights
        labelled = np.flatnonzero(~is_missing(values) & (weights > 0))
        levels, numbers = np.unique(np.ma.getdata(values)[labelled], return_inverse=True)
        if len(labelled) < MIN_PATIENTS or len(levels) < 2:
            raise ValueError(
                f"An evaluation needs {MIN_PATIENTS} labelled patients and two different outcomes, "
                f"not {len(labelled)} and {len(levels)}."
            )
        is_text = values.dtype == object
        kind = kind or ("classification" if len(levels) == 2 or is_text else "regression")
        classifies = check_kind(kind) == "classification"
        if not classifies and (is_text or not np.isfinite(levels).all()):
            raise ValueError(f"For {kind}, y must hold finite numbers.")
        outcome = np.zeros(len(X), int if classifies else np.result_type(levels, float))
        outcome[labelled] = numbers if classifies else levels[numbers]
        study = cls(X, outcome, weights / weights[labelled].mean(), kind, labelled)
        if (fewest := study.smallest_class(labelled)) < MIN_PER_CLASS:
            what = "with the event" if kind == "survival" else "of each class"
            raise ValueError(f"An evaluation needs {MIN_PER_CLASS} patients {what}, not {fewest}.")
        return study

    def __getitem__(self, rows: NDArray) -> "Study":
        """Select labelled rows."""
        own = self.X[rows], self.y[rows], self.weights[rows]
        return Study(*own, self.kind, np.arange(len(rows)))

    @property
    def classes(self) -> Integers:
        """Each patient's class, or whether they had the event. Numbers are all of one class."""
        by_kind = {"classification": self.y, "survival": self.y.real > 0, "regression": 0 * self.y}
        return by_kind[self.kind].astype(np.intp)

    @property
    def metrics(self) -> dict[str, Metric]:
        return METRICS[self.kind]

    def accuracy(self, scores: NDArray) -> float:
        """Return the first of the metrics, by which choices are made."""
        return next(iter(self.metrics.values()))(self.y, scores, self.weights).value

    def smallest_class(self, rows: NDArray) -> int:
        """For a time to event, only those with the event must be many."""
        classes = self.classes[rows]
        return int(classes.sum() if self.kind == "survival" else np.bincount(classes).min())

    def split(self, seed: int) -> Split:
        return split_rows(self.labelled, self.X._persons, [self.classes], seed)

    def folds(self, rows: NDArray, n_folds: int, seed: int) -> list[tuple[NDArray, NDArray]]:
        """Return the rows to fit and the rows to score in each fold."""
        most = min(self.smallest_class(rows), len(rows) // 2)
        check_whole("For this cohort, the number of folds", n_folds, 2, most)
        parts = deal(self.X._persons[rows], [self.classes[rows]], [1] * n_folds, seed)
        return [(rows[parts != fold], rows[parts == fold]) for fold in range(n_folds)]


def split_rows(rows: Integers, persons: NDArray, strata: list[NDArray], seed: int) -> Split:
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


def check_kind(kind: StudyKind) -> StudyKind:
    check_choice("kind", kind, get_args(StudyKind))
    return kind


def checked_ranks(ranks: Sequence[int]) -> list[int]:
    if not len(ranks):
        raise ValueError("ranks must list at least one rank.")
    for rank in ranks:
        check_whole("Each rank", rank, 1, MAX_RANK)
    return sorted({int(rank) for rank in ranks})
