"""Tasks, and turning their labels into targets for the solvers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._solvers.head import Output
from .._solvers.losses import LOSSES
from .._solvers.shard import N_FOLDS, Labels, lots
from .._tensor import is_missing
from .covariates import Tally
from .parameters import check_choice, check_number

MAX_CLASSES = 200
MAX_VALUE = 1e50


@dataclass(frozen=True)
class Task:
    """One outcome to predict.

    Parameters
    ----------
    loss : "log" or "hinge" for classes, "quadratic" for numbers
    mode : the position or name of the mode whose rows are labelled; 0 is the patient
    class_weights : "balanced" or {class: weight}, optional
    """

    loss: str = "log"
    mode: int | str = 0
    class_weights: Mapping[Any, float] | str | None = None

    def tally(self, name: str, column: NDArray) -> Tally:
        check_choice("loss", self.loss, tuple(LOSSES))
        known = np.ma.getdata(column)[~is_missing(column)]
        if column.dtype == object and len(known) and self.loss == "quadratic":
            raise ValueError(f"{name} must hold numbers, but holds the text {known[0]!r}.")
        if column.dtype.kind == "f" and np.isinf(known).any():
            raise ValueError(f"{name} contains infinity, in row {np.isinf(column).argmax()}.")
        if column.dtype.kind == "f" and (np.abs(known) > MAX_VALUE).any():
            raise ValueError(f"{name} has a value beyond ±{MAX_VALUE:g}: rescale it.")
        if column.dtype.kind == "f" and self.loss != "quadratic" and (known % 1).any():
            raise ValueError(f"Unknown label type: {name} is continuous, but classes are needed.")
        return Tally.of(column, as_categories=self.loss != "quadratic")


@dataclass(frozen=True)
class Outcome:
    """A task as fitted. Two classes make one output, more make one each against the rest."""

    name: str
    loss: str
    mode: int
    classes: list[Any] | None = None
    class_weights: list[float] | None = None
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def learn(
        cls, name: str, task: Task, mode: int, tally: Tally, order: Sequence[Any]
    ) -> "Outcome":
        """`order` puts the classes in another order than the sorted one."""
        if not tally.count and not tally.values:
            raise ValueError(f"{name} has no labels: every value is missing or masked.")
        if task.loss == "quadratic":
            return cls(name, task.loss, mode, mean=float(tally.mean), scale=tally.scale)
        classes = [label for label in order if label in tally.values] or sorted(tally.values)
        if len(classes) == 1:
            raise ValueError(f"{name} has only one class, {classes[0]!r}; at least two are needed.")
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"{name} has {len(classes):,} classes, above the limit of {MAX_CLASSES}."
            )
        return cls(
            name, task.loss, mode, classes, _class_weights(task.class_weights, classes, tally)
        )

    @property
    def output_names(self) -> list[str]:
        if self.classes is None or len(self.classes) == 2:
            return [self.name]
        return [f"{self.name}={label}" for label in self.classes]

    def outputs(self, tally: Tally, n_tasks: int) -> list[Output]:
        loss, share = LOSSES[self.loss], 1 / (n_tasks * len(self.output_names))
        if self.classes is None or self.class_weights is None:
            return [Output(loss, share)]
        counts, outputs = np.array([tally.values[label] for label in self.classes]), []
        for own in np.eye(len(counts), dtype=bool)[-len(self.output_names) :]:
            masses = [(counts * self.class_weights)[side].sum() for side in (~own, own)]
            rate = masses[1] / sum(masses) if self.loss == "hinge" else 0.5
            weights = masses[0] / counts[~own].sum(), masses[1] / counts[own].sum()
            outputs.append(Output(loss, share, rate, weights))
        return outputs

    def encode(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the targets and the weights, with a column per output."""
        known, values = ~is_missing(column), np.ma.getdata(column)
        if self.classes is None or self.class_weights is None:
            targets = (np.where(known, values, self.mean).astype(float) - self.mean) / self.scale
            return targets[:, None], known[:, None].astype(float)
        members = np.column_stack([known & (values == label) for label in self.classes]).astype(
            float
        )
        targets = members[:, -len(self.output_names) :]
        weights = (members * self.class_weights).sum(axis=1, keepdims=True)
        return targets, np.broadcast_to(weights, targets.shape)


def labels_of(
    outcomes: Sequence[Outcome], columns: Mapping[str, NDArray], ids: NDArray, salt: int
) -> Labels:
    """Return the labels of some rows. A row's fold follows from its id, wherever the row is."""
    encoded = [outcome.encode(columns[outcome.name]) for outcome in outcomes]
    targets, weights = (
        np.hstack([np.empty((len(ids), 0)), *(e[i] for e in encoded)]) for i in (0, 1)
    )
    return Labels(targets, weights, (lots(ids, salt) * N_FOLDS).astype(np.intp) % N_FOLDS)


def _class_weights(
    wanted: Mapping[Any, float] | str | None, classes: list, tally: Tally
) -> list[float]:
    if wanted is None:
        return [1.0] * len(classes)
    if isinstance(wanted, str) and wanted == "balanced":
        return [tally.values.total() / (len(classes) * tally.values[label]) for label in classes]
    if not isinstance(wanted, Mapping):
        raise ValueError(f'class_weights must be None, "balanced" or a mapping, not {wanted!r}.')
    for label, weight in wanted.items():
        check_number(f"The weight of class {label!r}", weight, 1e-12)
        if label not in classes and not set(classes) <= set(wanted):
            raise ValueError(f"class_weights names {label!r}, but the classes are {classes}.")
    return [float(wanted.get(label, 1)) for label in classes]
