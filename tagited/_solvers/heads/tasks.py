"""Tasks: from the user's labels to the solvers' targets, and from coefficients to the head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._checks import check_choice, check_number
from ..._model import (
    LOSSES,
    Censoring,
    ColumnStats,
    Counting,
    Covariate,
    FittedTask,
    Hazard,
    Head,
    Loss,
    Vocabulary,
    encode_covariates,
    learn_covariates,
    list_contrasts,
    summarise_covariates,
)
from ..._small_groups import SMALLEST_GROUP
from ..._tables import is_missing
from ..._tensor import CountTensor
from ..._types import Floats, Integers
from ..core.records import Records
from .design import LossTerm, Response
from .head import OutputHead
from .survival import FollowUp

MAX_CLASSES = 200
ROUNDING_ERROR = 1e-9  # of the mean amount: what a claim and its reversal may leave below zero
NORMAL_QUANTILE = 1.96
MAX_VALUE = 1e50  # its square, summed over any cohort, is still a float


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
    """How one endpoint's labels become targets: classes as 0 and 1, and numbers standardised."""

    task: FittedTask
    class_sizes: NDArray | None = None
    class_weights: NDArray | None = None
    origin: float = 0.0  # numbers are fitted as (label − origin) / unit
    unit: float = 1.0
    censoring: Censoring | None = None

    @classmethod
    def learn(cls, name: str, task: Task, mode: int, summary: ColumnStats, times: FollowUp) -> Self:
        if not summary.count and not summary.values:
            raise ValueError(f"{name} has no labels: every value is missing or masked.")
        loss = LOSSES[task.loss]
        if loss.has_times:
            if summary.most <= 0 or mode:
                raise ValueError(f"{name} needs a time for each patient, and at least one event.")
            horizon = times.default_horizon() if task.horizon is None else task.horizon
            what = f"Within the follow-up of {name}, its horizon"
            check_number(what, horizon, min(1e-9, times.longest), times.longest)
            baseline = times.first_baseline(float(horizon))
            endpoint = FittedTask(name, task.loss, mode, baseline=baseline, horizon=float(horizon))
            return cls(endpoint, censoring=times.censoring())
        if loss.is_nonnegative and (
            summary.least < -ROUNDING_ERROR * abs(summary.mean)
            or summary.n_positive < SMALLEST_GROUP
        ):
            raise ValueError(
                f"For loss={task.loss!r}, {name} must be at least 0, and above 0 in "
                f"{SMALLEST_GROUP} rows. Its least value is {summary.least:g}. Correct it, or use "
                "loss='quadratic'."
            )
        if not loss.has_classes:
            return cls(
                FittedTask(name, task.loss, mode),
                None,
                None,
                *loss.units(summary.mean, summary.scale),
            )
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
        endpoint = FittedTask(name, task.loss, mode, classes, is_weighted=bool(task.class_weights))
        return cls(endpoint, sizes, _class_weights(task.class_weights, classes, sizes))

    @property
    def score_units(self) -> tuple[float, float]:
        return LOSSES[self.task.loss].score_units(self.origin, self.unit)

    def terms(self, n_tasks: int) -> list[LossTerm]:
        n_outputs = len(self.task.outputs)
        loss = LOSSES[self.task.loss]
        share = 1 / (n_tasks * n_outputs)
        if self.task.baseline:
            return [LossTerm(Hazard(self.task.baseline, self.censoring), share)]
        if self.class_sizes is None or not loss.has_margins:
            return [LossTerm(loss, share)] * n_outputs
        masses = self.class_sizes * self.class_weights
        return [LossTerm(loss, share, mass / masses.sum()) for mass in masses[-n_outputs:]]

    def fitted(self, loss: Loss) -> FittedTask:
        """Return the endpoint with the loss's baseline hazard, if it has one."""
        baseline = loss.baseline if isinstance(loss, Hazard) else None
        return replace(self.task, baseline=baseline)

    def encode(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the targets and the rows' weights, both of shape (rows, outputs)."""
        known = ~is_missing(column)
        values = np.ma.getdata(column)
        if self.task.baseline:
            times = self.task.outputs[0].truth(column)
            targets = Hazard(self.task.baseline).encode(np.where(known, times, 0))
            return targets[:, None], known[:, None].astype(float)
        if self.task.classes is None:
            targets = (np.where(known, values, self.origin).astype(float) - self.origin) / self.unit
            return targets[:, None], known[:, None].astype(float)
        members = np.column_stack([known & (values == label) for label in self.task.classes])
        targets = members[:, -len(self.task.outputs) :].astype(float)
        weights = (members * self.class_weights).sum(axis=1, keepdims=True)
        return targets, np.broadcast_to(weights, targets.shape)


class CodeTask(NamedTuple):
    """The labels of one code mode."""

    mode: int
    terms: list[LossTerm]
    targets: Response
    tensor: CountTensor  # with the rare codes too, which are projected like new ones


@dataclass(frozen=True)
class Supervision:
    """All that a fit is to predict, and the covariates that help. Unsupervised, it is empty."""

    encoders: Sequence[TaskEncoder] = ()
    covariates: Sequence[Covariate] = ()
    mean_weight: float | None = None  # a row is one patient, and only the weights' ratios matter
    volume_steps: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    code_tasks: Sequence[CodeTask] = ()

    @classmethod
    def learn(
        cls, records: Blocks[Records], vocabulary: Vocabulary, requests: Mapping[str, Task]
    ) -> Self:
        if not requests:
            return cls()
        modes = {name: vocabulary.mode_number(task.mode) for name, task in requests.items()}
        labels, columns, (n_weighted, total_weight) = records.sum(_summaries, requests, modes)
        encoders = [
            TaskEncoder.learn(name, task, modes[name], *labels[name])
            for name, task in requests.items()
        ]
        covariates = learn_covariates(columns) if 0 in modes.values() else []
        supervision = cls(encoders, covariates, total_weight / n_weighted if n_weighted else None)
        code_tasks = []
        for mode in sorted(set(modes.values()) - {0}):
            X, outcomes, _ = records.only("A task on a code mode")
            targets = supervision._targets(mode, outcomes, np.arange(X.shape[mode]))
            code_tasks.append(CodeTask(mode, supervision.terms(mode), targets, X))
        return replace(supervision, code_tasks=code_tasks)

    def with_volume(self, counting: Counting, vocabulary: Vocabulary) -> Self:
        return replace(self, volume_steps=counting.volume_steps(vocabulary))

    @property
    def other_groups(self) -> Integers:
        """A number for each column after the phenotypes. Those with the same one share a ridge."""
        sizes = [len(self.volume_steps), *(len(each.columns) for each in self.covariates)]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def contrasts(self) -> Floats:
        """The effects to show of those columns, each as weights on them."""
        return list_contrasts(self.volume_steps, self.covariates)[1]

    def terms(self, mode: int) -> list[LossTerm]:
        return [term for each in self._of_mode(mode) for term in each.terms(len(self.encoders))]

    def other_features(self, X: CountTensor, volume: NDArray) -> Floats:
        return np.hstack(
            [volume[:, : len(self.volume_steps)], encode_covariates(self.covariates, X)]
        )

    def patient_targets(self, records: Records) -> Response:
        targets = self._targets(0, records.outcomes, records.tensor._persons)
        if records.weights is None or self.mean_weight is None:
            return targets
        scales = records.weights[:, None] / self.mean_weight
        return replace(targets, weights=targets.weights * scales)

    def head(
        self,
        heads: Mapping[int, Sequence[OutputHead]],
        order: NDArray,
        member_features: NDArray,
        quantiles: NDArray | float = NORMAL_QUANTILE,
    ) -> Head:
        """Return each mode's heads in the outcomes' units, with the phenotypes in `order`.

        A phenotype's interval reaches as many standard errors each way as its quantile.
        """
        rank = len(order)
        contrasts = self.contrasts
        n_outputs = sum(map(len, heads.values()))
        coef = np.zeros((n_outputs, rank + contrasts.shape[1]))
        intercept = np.zeros(n_outputs)
        effects = np.zeros((n_outputs, rank))
        levels = np.full((n_outputs, rank), np.nan)
        intervals = np.full((n_outputs, rank + len(contrasts), 2), np.nan)
        remaining = {mode: iter(outputs) for mode, outputs in heads.items()}
        endpoints = []
        rows = iter(range(n_outputs))
        volume_means = np.zeros(len(self.volume_steps))
        for encoder in self.encoders:
            shift, factor = encoder.score_units
            for _ in encoder.task.outputs:
                k = next(rows)
                head = next(remaining[encoder.task.mode])
                columns = np.append(order, np.arange(rank, len(head.coef) - 1))
                coef[k, : len(columns)] = factor * head.coef[columns]
                intercept[k] = shift + factor * head.coef[-1]
                spreads = np.sqrt(head.moments.variances[order])
                effects[k] = coef[k, :rank] * spreads
                if encoder.task.mode:
                    continue
                volume_means = head.moments.means[rank:][: len(volume_means)]
                levels[k] = member_features[order] / np.where(spreads, spreads, np.nan)
                centres = np.append(effects[k], contrasts @ coef[k, rank:])
                halves = np.append(
                    (quantiles * head.errors[:rank])[order] * spreads,
                    NORMAL_QUANTILE * head.errors[rank:],
                )
                intervals[k] = centres[:, None] + factor * np.outer(halves, [-1, 1])
            endpoints.append(encoder.fitted(head.loss))
        return Head(
            endpoints,
            self.volume_steps,
            self.covariates,
            coef,
            intercept,
            effects,
            intervals,
            levels,
            volume_means,
            has_patient_weights=self.mean_weight is not None,
        )

    def _of_mode(self, mode: int) -> list[TaskEncoder]:
        return [encoder for encoder in self.encoders if encoder.task.mode == mode]

    def _targets(self, mode: int, outcomes: Mapping[str, NDArray], persons: NDArray) -> Response:
        columns = [each.encode(outcomes[each.task.name]) for each in self._of_mode(mode)]
        nothing = np.empty((len(persons), 0))
        # An output's column is read at a time.
        values, weights = (
            np.asfortranarray(np.hstack(arrays))
            for arrays in zip((nothing, nothing), *columns, strict=True)
        )
        return Response(values, weights, persons)


def _summaries(
    records: Records, requests: Mapping[str, Task], modes: Mapping[str, int]
) -> tuple[dict[str, tuple[ColumnStats, FollowUp]], dict[str, ColumnStats], tuple[int, float]]:
    X = records.tensor
    labels = {}
    weights = np.ones(len(X)) if records.weights is None else records.weights
    for name, task in requests.items():
        column = records.outcomes[name]
        size = X.shape[modes[name]]
        if len(column) != size:
            raise ValueError(
                f"Inconsistent numbers of samples: {name} has {len(column)} labels, but X has "
                f"{size} rows in mode {X.modes[modes[name]]!r}."
            )
        check_choice("loss", task.loss, LOSSES)
        loss = LOSSES[task.loss]
        times = np.empty(0)
        if loss.has_times and not modes[name]:
            times = np.ma.getdata(column)[~is_missing(column) & (weights > 0)]
            column = np.where(is_missing(column), np.nan, np.real(column) + np.imag(column))
        _check_labels(name, column, loss.has_classes)
        summary = ColumnStats.of(column, loss.has_classes, None if modes[name] else records.weights)
        labels[name] = summary, FollowUp.of(times)
    columns = summarise_covariates(X)
    n_weighted = 0 if records.weights is None else int(np.count_nonzero(weights))
    return labels, columns, (n_weighted, float(weights.sum()))


def _check_labels(name: str, column: NDArray, has_classes: bool) -> None:
    known = np.ma.getdata(column)[~is_missing(column)]
    if column.dtype == object and len(known) and not has_classes:
        raise ValueError(f"{name} must hold numbers, but holds the text {known[0]!r}.")
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} holds it.")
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
