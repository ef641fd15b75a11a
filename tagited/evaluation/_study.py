"""The labelled patients of an evaluation, and their split into subsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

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
from .._metrics import METRICS
from .._small_groups import count_persons
from .._solvers import MAX_RANK
from .._survival import is_event
from .._tables import column_values, is_missing
from .._tensor import PATIENT_MODE, CountTensor, as_tensor, refuse_leaks
from .._types import Floats, Integers

StudyKind = Literal["classification", "regression", "survival"]

SPLIT_SHARES = (10, 7, 3)  # validation, training and test, as in the paper
MIN_PATIENTS = 100
MIN_PER_CLASS = 20


class Split(NamedTuple):
    """The rows of each set."""

    validation: Integers
    training: Integers
    test: Integers


@dataclass(frozen=True)
class Study:
    """A tensor and its outcome `y`: a class's number, a value, or a signed time.

    `y` is 0 in the rows that are not `labelled`. The weights of the others have a mean of 1.
    """

    X: CountTensor
    y: NDArray
    weights: Floats
    kind: StudyKind
    labelled: Integers  # the rows that have an outcome and a weight

    @classmethod
    def from_input(cls, X: Any, y: Any, kind: StudyKind | None, sample_weight: Any = None) -> Self:
        """Check the user's input, and put the outcomes and weights in the tensor's order."""
        X = as_tensor(X)
        weights = read_weights(X, y, sample_weight)
        if weights is None:
            weights = np.ones(len(X))
        refuse_leaks(outcome_names(y), X)
        if is_time_to_event(y) or kind == "survival":
            check_choice("For a time to event, kind", kind, (None, "survival"))
            y = read_times(y, "y")
            kind = "survival"
        values = take_or_mask(column_values(y), find_rows(X, y, PATIENT_MODE))
        if len(values) != len(X):
            raise ValueError(f"y has {len(values):,} values for {len(X):,} patients.")

        labelled = np.flatnonzero(~is_missing(values) & (weights > 0))
        levels, numbers = np.unique(np.ma.getdata(values)[labelled], return_inverse=True)
        n_labelled = count_persons(X._persons[labelled])
        if n_labelled < MIN_PATIENTS or len(levels) < 2:
            raise ValueError(
                f"An evaluation needs {MIN_PATIENTS} labelled patients and two different outcomes, "
                f"not {n_labelled} and {len(levels)}."
            )
        is_text = values.dtype == object
        if not kind:
            kind = "classification" if len(levels) == 2 or is_text else "regression"
        check_choice("kind", kind, METRICS)
        if kind == "classification":
            known = numbers
        elif is_text or not np.isfinite(levels).all():
            raise ValueError(f"For {kind}, y must hold finite numbers.")
        else:
            known = levels[numbers].astype(np.result_type(levels, float))  # times may be complex
        outcome = np.zeros(len(X), known.dtype)
        outcome[labelled] = known

        study = cls(X, outcome, weights / weights[labelled].mean(), kind, labelled)
        fewest = study.count_rarest_class(labelled)
        if fewest < MIN_PER_CLASS:
            what = "with the event" if kind == "survival" else "of each class"
            raise ValueError(f"An evaluation needs {MIN_PER_CLASS} patients {what}, not {fewest}.")
        return study

    def __getitem__(self, rows: NDArray) -> "Study":
        """Select rows, all of which must be labelled."""
        return Study(
            self.X[rows], self.y[rows], self.weights[rows], self.kind, np.arange(len(rows))
        )

    @property
    def classes(self) -> Integers:
        """Each patient's class, or whether they had the event. Numbers are all of class 0."""
        if self.kind == "classification":
            return self.y
        if self.kind == "survival":
            return is_event(self.y).astype(int)
        return np.zeros(len(self.y), int)

    @property
    def metric(self) -> str:
        """The name of the metric by which choices are made."""
        return next(iter(METRICS[self.kind]))

    def measure(self, predictions: NDArray) -> float:
        """Return that metric for these predictions of all the rows."""
        return METRICS[self.kind][self.metric](self.y, predictions, self.weights).value

    def count_rarest_class(self, rows: Integers) -> int:
        """Return the patients of the smallest class or, for a time to event, those who had it."""
        classes = self.classes[rows]
        persons = self.X._persons[rows]
        counted = [1] if self.kind == "survival" else range(classes.max() + 1)
        return min(count_persons(persons[classes == label]) for label in counted)

    def split(self, seed: int) -> Split:
        """Split the labelled rows, stratified by class."""
        rows = self.labelled
        subsets = assign_subsets(self.X._persons[rows], [self.classes[rows]], SPLIT_SHARES, seed)
        return Split(*(rows[subsets == subset] for subset in range(3)))

    def make_folds(self, rows: Integers, n_folds: int, seed: int) -> list[tuple["Study", "Study"]]:
        """Return the patients to fit and the patients to score in each stratified fold."""
        most = min(self.count_rarest_class(rows), len(rows) // 2)
        check_whole("For this cohort, the number of folds", n_folds, 2, most)
        folds = assign_subsets(self.X._persons[rows], [self.classes[rows]], [1] * n_folds, seed)
        return [(self[rows[folds != fold]], self[rows[folds == fold]]) for fold in range(n_folds)]


def assign_subsets(
    persons: NDArray, strata: list[NDArray], shares: Sequence[int], seed: int
) -> NDArray:
    """Return each row's subset in a stratified split that keeps a person's rows together.

    This is systematic sampling. Persons are sorted by their strata, and at random within them, and
    then take the subsets in a repeating cycle, in which subset i comes `shares[i]` times. So each
    has its share of each class, and of each range of values.
    """
    rng = np.random.default_rng(seed)
    _, first_rows, persons = np.unique(persons, return_index=True, return_inverse=True)
    keys = [stratum[first_rows] for stratum in reversed(strata)]
    order = np.lexsort([rng.random(len(first_rows)), *keys])

    # Each subset's turns are spaced evenly over the cycle, which starts at a random one.
    turns = np.concatenate([(np.arange(share) + 0.5) / share for share in shares])
    cycle = np.repeat(np.arange(len(shares)), shares)[np.argsort(turns, kind="stable")]
    cycle = np.roll(cycle, rng.integers(len(cycle)))
    subsets = np.empty_like(order)
    subsets[order] = np.resize(cycle, len(order))
    return subsets[persons]


def read_outcome(y: Any) -> NDArray:
    """Return one column: the values or, for a time to event, signed times."""
    return column_values(read_times(y, "y") if is_time_to_event(y) else y)


def check_ranks(ranks: Sequence[int]) -> list[int]:
    """Return the distinct ranks in ascending order."""
    if len(ranks) == 0:
        raise ValueError("ranks must list at least one rank.")
    for rank in ranks:
        check_whole("Each rank", rank, 1, MAX_RANK)
    return sorted(set(map(int, ranks)))
