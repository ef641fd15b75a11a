"""One outcome to predict, and how its labels become numbers."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._checks import check_number
from ..._model import LOSSES, Censoring, ColumnStats, FittedTask, Hazard, Loss
from ..._small_groups import SMALLEST_GROUP
from ..._tables import is_missing
from .design import LossTerm
from .survival import FollowUp

MAX_CLASSES = 200
ROUNDING_ERROR = 1e-9  # of the mean amount: what a claim and its reversal may leave below zero


@dataclass(frozen=True)
class Task:
    """One outcome to predict.

    Parameters
    ----------
    loss : "log" or "hinge" for classes, "quadratic" for numbers, "tweedie" for amounts such as
        cost, or "survival" for a time to event
    mode : the position or name of the mode whose rows are labelled; 0 is the patient
    class_weights : "balanced" or {class: weight}, optional
    positive : the class that comes last, and so is the one that two classes' score is for, optional
    horizon : for "survival", the time by which risks are stated; by default where follow-up thins
    """

    loss: str = "log"
    mode: int | str = 0
    class_weights: Mapping[Any, float] | str | None = None
    positive: Any = None
    horizon: float | None = None


@dataclass(frozen=True)
class TaskEncoder:
    """How one task's labels become targets: classes as 0 and 1, and numbers standardised."""

    task: FittedTask
    class_sizes: NDArray | None = None
    class_weights: NDArray | None = None
    origin: float = 0.0  # numbers are fitted as (label − origin) / unit
    unit: float = 1.0
    censoring: Censoring | None = None

    @classmethod
    def learn(cls, name: str, task: Task, mode: int, stats: ColumnStats, times: FollowUp) -> Self:
        """Check a task's labels by their statistics, and return its encoder."""
        if not stats.count and not stats.values:
            raise ValueError(f"{name} has no labels: every value is missing or masked.")
        fitted = FittedTask(name, task.loss, mode)
        loss = LOSSES[task.loss]
        if loss.has_classes:
            classes = _list_classes(name, stats.values, task.positive)
            sizes = np.array([stats.values[label] for label in classes])
            class_weights = _class_weights(task.class_weights, classes, sizes)
            fitted = replace(fitted, classes=classes, is_weighted=bool(task.class_weights))
            return cls(fitted, sizes, class_weights)
        if loss.has_times:
            if stats.most <= 0 or fitted.is_on_codes:
                raise ValueError(f"{name} needs a time for each patient, and at least one event.")
            horizon = times.default_horizon() if task.horizon is None else task.horizon
            what = f"Within the follow-up of {name}, its horizon"
            check_number(what, horizon, min(1e-9, times.longest), times.longest)
            horizon = float(horizon)
            fitted = replace(fitted, baseline=times.initial_baseline(horizon), horizon=horizon)
            return cls(fitted, censoring=times.censoring())
        has_negative = stats.least < -ROUNDING_ERROR * abs(stats.mean)
        if loss.is_nonnegative and (has_negative or stats.n_positive < SMALLEST_GROUP):
            raise ValueError(
                f"For loss={task.loss!r}, {name} must be at least 0, and above 0 in "
                f"{SMALLEST_GROUP} rows. Its least value is {stats.least:g}. Correct it, or use "
                "loss='quadratic'."
            )
        origin, unit = loss.units(stats.mean, stats.scale)
        return cls(fitted, origin=origin, unit=unit)

    @property
    def score_units(self) -> tuple[float, float]:
        """The shift and the factor that take a fitted score back to the labels' units."""
        return LOSSES[self.task.loss].score_units(self.origin, self.unit)

    def terms(self, n_tasks: int) -> list[LossTerm]:
        """Return a loss term for each output. The tasks share the guidance equally."""
        n_outputs = len(self.task.outputs)
        loss = LOSSES[self.task.loss]
        share = 1 / (n_tasks * n_outputs)
        if self.task.baseline is not None:
            return [LossTerm(Hazard(self.task.baseline, self.censoring), share)]
        if self.class_sizes is None or not loss.has_margins:
            return [LossTerm(loss, share)] * n_outputs
        masses = self.class_sizes * self.class_weights
        # Two classes have one output, which is for the last of them.
        return [LossTerm(loss, share, rate) for rate in masses[-n_outputs:] / masses.sum()]

    def fitted(self, loss: Loss) -> FittedTask:
        """Return the task with the loss's baseline hazard, if it has one."""
        baseline = loss.baseline if isinstance(loss, Hazard) else None
        return replace(self.task, baseline=baseline)

    def encode(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the targets and the rows' weights, both of shape (rows, outputs)."""
        known = ~is_missing(column)
        values = np.ma.getdata(column)
        if self.task.classes is not None:
            one_hot = np.column_stack([known & (values == label) for label in self.task.classes])
            targets = one_hot[:, -len(self.task.outputs) :].astype(float)
            weights = (one_hot * self.class_weights).sum(axis=1, keepdims=True)
            return targets, np.broadcast_to(weights, targets.shape)
        if self.task.baseline is not None:
            times = self.task.outputs[0].truth(column)
            targets = Hazard(self.task.baseline).encode(np.where(known, times, 0))
        else:
            targets = (np.where(known, values, self.origin).astype(float) - self.origin) / self.unit
        return targets[:, None], known[:, None].astype(float)


def _list_classes(name: str, labels: Collection[Any], positive: Any) -> list:
    """Return the classes in order, but with the positive one last."""
    classes = sorted(labels, key=lambda label: (label == positive, label))
    if len(classes) == 1:
        raise ValueError(f"{name} has only one class, {classes[0]!r}; at least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{name} has {len(classes):,} classes, above the limit of {MAX_CLASSES}.")
    words = Counter(label.casefold() for label in classes if isinstance(label, str))
    for word, n_spellings in words.items():
        is_word = len(word) > 2 or word == "no"  # shorter classes, such as a and A, may differ
        if is_word and n_spellings > 1:
            raise ValueError(f"{name} spells the class {word!r} in several letter cases.")
    return classes


def _class_weights(
    wanted: Mapping[Any, float] | str | None, classes: list, sizes: NDArray
) -> NDArray:
    """Check the user's `class_weights`, and return a weight for each class."""
    if isinstance(wanted, str) and wanted == "balanced":
        return sizes.sum() / (len(classes) * sizes)
    if not isinstance(wanted, Mapping | None):
        raise ValueError(f'class_weights must be None, "balanced" or a mapping, not {wanted!r}.')
    given = wanted or {}
    for label, weight in given.items():
        check_number(f"The weight of class {label!r}", weight, 1e-12)
        # A class may be absent, as from a fold, if every class that is present has its weight.
        if label not in classes and not set(classes) <= set(given):
            raise ValueError(f"class_weights names {label!r}, but the classes are {classes}.")
    return np.array([float(given.get(label, 1)) for label in classes])
