"""Tasks: from the user's labels to the solvers' targets, and from coefficients to the head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .._checks import check_choice, check_number
from .._model import (
    LOSSES,
    Covariate,
    Endpoint,
    Head,
    Layout,
    Summary,
    Vocabulary,
    encode_covariates,
    learn_covariates,
)
from .._tensor import is_missing
from .code_tasks import CodeTask
from .head import LossTerm
from .privacy import Records
from .shard import N_FOLDS, Shard, Targets, uniform_hashes

MAX_CLASSES = 200
MAX_VALUE = 1e50  # its square, summed over any cohort, is still a float


@dataclass(frozen=True)
class Task:
    """One outcome to predict.

    Parameters
    ----------
    loss : "log" or "hinge" for classes, "quadratic" for numbers
    mode : the position or name of the mode whose rows are labelled; 0 is the patient
    class_weights : "balanced" or {class: weight}, optional
    positive : the class that comes last, and so is the one that two classes' score is for, optional
    """

    loss: str = "log"
    mode: int | str = 0
    class_weights: Mapping[Any, float] | str | None = None
    positive: Any = None


@dataclass(frozen=True)
class Encoder:
    """How one endpoint's labels become targets: classes as 0 and 1, and numbers standardised."""

    endpoint: Endpoint
    class_sizes: NDArray | None = None
    class_weights: NDArray | None = None
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def learn(cls, name: str, task: Task, mode: int, summary: Summary) -> Self:
        if not summary.count and not summary.values:
            raise ValueError(f"{name} has no labels: every value is missing or masked.")
        if not LOSSES[task.loss].has_classes:
            return cls(Endpoint(name, task.loss, mode), mean=summary.mean, scale=summary.scale)
        classes = sorted(summary.values, key=lambda label: (label == task.positive, label))
        if len(classes) == 1:
            raise ValueError(f"{name} has only one class, {classes[0]!r}; at least two are needed.")
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"{name} has {len(classes):,} classes, above the limit of {MAX_CLASSES}."
            )
        words = [label.casefold() for label in classes if isinstance(label, str)]
        if twins := [w for w in words if words.count(w) > 1 and (len(w) > 2 or w == "no")]:
            raise ValueError(f"{name} spells the class {twins[0]!r} in several letter cases.")
        sizes = np.array([summary.values[label] for label in classes])
        endpoint = Endpoint(name, task.loss, mode, classes, is_weighted=bool(task.class_weights))
        return cls(endpoint, sizes, _class_weights(task.class_weights, classes, sizes))

    def terms(self, n_tasks: int) -> list[LossTerm]:
        n_outputs = len(self.endpoint.outputs)
        loss, share = LOSSES[self.endpoint.loss], 1 / (n_tasks * n_outputs)
        if self.class_sizes is None:
            return [LossTerm(loss, share)]
        sizes, terms = self.class_sizes, []
        for own in np.eye(len(sizes), dtype=bool)[-n_outputs:]:
            rest_mass, mass = ((sizes * self.class_weights)[side].sum() for side in (~own, own))
            rate = mass / (rest_mass + mass) if self.endpoint.loss == "hinge" else 0.5
            weights = rest_mass / sizes[~own].sum(), mass / sizes[own].sum()
            terms.append(LossTerm(loss, share, rate, weights))
        return terms

    def encode(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the targets and the rows' weights, both of shape (rows, outputs)."""
        known, values = ~is_missing(column), np.ma.getdata(column)
        if self.endpoint.classes is None:
            targets = (np.where(known, values, self.mean).astype(float) - self.mean) / self.scale
            return targets[:, None], known[:, None].astype(float)
        members = np.column_stack([known & (values == label) for label in self.endpoint.classes])
        targets = members[:, -len(self.endpoint.outputs) :].astype(float)
        weights = (members * self.class_weights).sum(axis=1, keepdims=True)
        return targets, np.broadcast_to(weights, targets.shape)


@dataclass(frozen=True)
class Tasks:
    """All that a fit is to predict, and the covariates that help. Unsupervised, it is empty."""

    encoders: Sequence[Encoder] = ()
    covariates: Sequence[Covariate] = ()
    salt: int = 0  # of the hash that gives each row its fold
    code_tasks: Sequence[CodeTask] = ()

    @classmethod
    def learn(
        cls,
        records: Blocks[Records],
        vocabulary: Vocabulary,
        requests: Mapping[str, Task],
        rng: np.random.Generator,
    ) -> Self:
        if not requests:
            return cls()
        modes = {name: vocabulary.mode_number(task.mode) for name, task in requests.items()}
        labels, columns = records.sum(_summaries, requests, modes)
        encoders = [
            Encoder.learn(name, task, modes[name], labels[name]) for name, task in requests.items()
        ]
        covariates = learn_covariates(columns) if 0 in modes.values() else []
        tasks, code_tasks = cls(encoders, covariates, int(rng.spawn(1)[0].integers(2**62))), []
        for mode in sorted(set(modes.values()) - {0}):
            X, outcomes = records.only("A task on a code mode")
            targets = tasks.targets(mode, outcomes, vocabulary.code_modes[mode - 1].labels)
            code_tasks.append(CodeTask(mode, tasks.terms(mode), targets, X))
        return replace(tasks, code_tasks=code_tasks)

    @property
    def endpoints(self) -> list[Endpoint]:
        return [encoder.endpoint for encoder in self.encoders]

    def terms(self, mode: int) -> list[LossTerm]:
        own = [encoder for encoder in self.encoders if encoder.endpoint.mode == mode]
        return [term for encoder in own for term in encoder.terms(len(self.encoders))]

    def targets(self, mode: int, outcomes: Mapping[str, NDArray], ids: NDArray) -> Targets:
        """Return one mode's targets. A row's fold follows from its id, wherever the row is."""
        own = [
            e.encode(outcomes[e.endpoint.name]) for e in self.encoders if e.endpoint.mode == mode
        ]
        nothing = np.empty((len(ids), 0))
        values, weights = (
            np.hstack(arrays) for arrays in zip((nothing, nothing), *own, strict=True)
        )
        folds = uniform_hashes(ids, self.salt) * N_FOLDS if own else np.zeros(len(ids))
        return Targets(values, weights, folds.astype(np.intp) % N_FOLDS)

    def shard(self, records: Records, layout: Layout, n_threads: int | None) -> Shard:
        X = records.tensor
        targets = self.targets(0, records.outcomes, X.ids)
        shard = Shard.of(X, layout.rows(X), n_threads)
        return replace(shard, targets=targets, covariates=encode_covariates(self.covariates, X))

    def head(self, fitted: dict[int, tuple[NDArray, NDArray]], order: NDArray) -> Head:
        """Return each mode's coefficients in the outcomes' units, with components in `order`."""
        owners = [encoder for encoder in self.encoders for _ in encoder.endpoint.outputs]
        rank, n_columns = len(order), sum(len(each.columns) for each in self.covariates)
        coef, effects = np.zeros((len(owners), rank + n_columns)), np.zeros((len(owners), rank))
        intercept = np.zeros(len(owners))
        for mode, (own, spreads) in fitted.items():
            rows = [row for row, owner in enumerate(owners) if owner.endpoint.mode == mode]
            own = own * np.array([[owners[row].scale] for row in rows])
            coef[rows, : own.shape[1] - 1] = np.hstack([own[:, order], own[:, rank:-1]])
            intercept[rows] = own[:, -1] + [owners[row].mean for row in rows]
            effects[rows] = (own * spreads)[:, order]
        return Head(self.endpoints, self.covariates, coef, intercept, effects)


def _summaries(
    records: Records, requests: Mapping[str, Task], modes: Mapping[str, int]
) -> tuple[dict[str, Summary], dict[str, Summary]]:
    X, labels = records.tensor, {}
    for name, task in requests.items():
        column, size = records.outcomes[name], X.shape[modes[name]]
        if len(column) != size:
            raise ValueError(
                f"Inconsistent numbers of samples: {name} has {len(column)} labels, but X has "
                f"{size} rows in mode {X.modes[modes[name]]!r}."
            )
        check_choice("loss", task.loss, LOSSES)
        has_classes = LOSSES[task.loss].has_classes
        _check_labels(name, column, has_classes)
        labels[name] = Summary.of(column, as_categories=has_classes)
    columns = {name: Summary.of(own, own.dtype == object) for name, own in X.covariates.items()}
    return labels, columns


def _check_labels(name: str, column: NDArray, has_classes: bool) -> None:
    known = np.ma.getdata(column)[~is_missing(column)]
    if column.dtype == object and len(known) and not has_classes:
        raise ValueError(f"{name} must hold numbers, but holds the text {known[0]!r}.")
    if column.dtype.kind == "f" and np.isinf(known).any():
        raise ValueError(f"{name} contains infinity, in row {np.isinf(column).argmax()}.")
    if column.dtype.kind == "f" and (np.abs(known) > MAX_VALUE).any():
        raise ValueError(f"{name} has a value beyond ±{MAX_VALUE:g}: rescale it.")
    if column.dtype.kind == "f" and has_classes and (known % 1).any():
        raise ValueError(f"Unknown label type: {name} is continuous, but classes are needed.")


def _class_weights(
    wanted: Mapping[Any, float] | str | None, classes: list, sizes: NDArray
) -> NDArray:
    if isinstance(wanted, str) and wanted == "balanced":
        return sizes.sum() / (len(classes) * sizes)
    if not isinstance(wanted, Mapping | None):
        raise ValueError(f'class_weights must be None, "balanced" or a mapping, not {wanted!r}.')
    given = wanted or {}
    for label, weight in given.items():
        check_number(f"The weight of class {label!r}", weight, 1e-12)
        if label not in classes and not set(classes) <= set(given):
            raise ValueError(f"class_weights names {label!r}, but the classes are {classes}.")
    return np.array([float(given.get(label, 1)) for label in classes])
