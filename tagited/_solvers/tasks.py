"""Tasks: from the user's labels to the solvers' targets, and from coefficients to the head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .._checks import check_choice, check_number
from .._model import (
    LOSSES,
    SMALLEST_GROUP,
    Counting,
    Covariate,
    Endpoint,
    Head,
    Layout,
    Summary,
    Vocabulary,
    contrasts_of,
    encode_covariates,
    learn_covariates,
)
from .._tensor import is_missing
from .code_tasks import CodeTask
from .head import LossTerm
from .predictor import Predictor
from .records import Records
from .shard import N_FOLDS, Shard, Targets, uniform_hashes
from .survival import baseline_of, events_and_exposures, grid_up_to, well_followed

MAX_CLASSES = 200
# Whole weights up to this count as so many rows. Others are a survey's, and only relative.
MAX_MULTIPLE = 100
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
class Encoder:
    """How one endpoint's labels become targets: classes as 0 and 1, and numbers standardised."""

    endpoint: Endpoint
    class_sizes: NDArray | None = None
    class_weights: NDArray | None = None
    origin: float = 0.0  # numbers are fitted as (label − origin) / unit
    unit: float = 1.0
    grid: NDArray | None = None  # of times, for a baseline hazard

    @classmethod
    def learn(cls, name: str, task: Task, mode: int, summary: Summary) -> Self:
        if not summary.count and not summary.values:
            raise ValueError(f"{name} has no labels: every value is missing or masked.")
        loss = LOSSES[task.loss]
        if loss.has_times:
            if summary.most <= 0 or mode:
                raise ValueError(f"{name} needs a time for each patient, and at least one event.")
            longest = max(summary.most, -summary.least)
            grid = grid_up_to(longest)
            # The longest time is a horizon only if it is the end of many patients' follow-up.
            is_shared = summary.values[-longest] >= SMALLEST_GROUP
            horizon = longest if task.horizon is None and is_shared else task.horizon
            if horizon is not None:
                check_number(
                    f"Within the follow-up of {name}, its horizon", horizon, 1e-9, grid[-1]
                )
            return cls(
                Endpoint(name, task.loss, mode, horizon=horizon and float(horizon)), grid=grid
            )
        if loss.is_nonnegative and (summary.least < 0 or summary.n_positive < SMALLEST_GROUP):
            raise ValueError(
                f"For loss={task.loss!r}, {name} must be at least 0, and above 0 in "
                f"{SMALLEST_GROUP} rows."
            )
        if not loss.has_classes:
            return cls(
                Endpoint(name, task.loss, mode),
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
        endpoint = Endpoint(name, task.loss, mode, classes, is_weighted=bool(task.class_weights))
        return cls(endpoint, sizes, _class_weights(task.class_weights, classes, sizes))

    @property
    def score_units(self) -> tuple[float, float]:
        return LOSSES[self.endpoint.loss].score_units(self.origin, self.unit)

    def terms(self, n_tasks: int) -> list[LossTerm]:
        n_outputs = len(self.endpoint.outputs)
        loss, share = LOSSES[self.endpoint.loss], 1 / (n_tasks * n_outputs)
        if self.class_sizes is None:
            return [LossTerm(loss, share)]
        sizes, terms = self.class_sizes, []
        for own in np.eye(len(sizes), dtype=bool)[-n_outputs:]:
            rest_mass, mass = ((sizes * self.class_weights)[side].sum() for side in (~own, own))
            rate = mass / (rest_mass + mass) if loss.has_margins else None
            weights = rest_mass / sizes[~own].sum(), mass / sizes[own].sum()
            terms.append(LossTerm(loss, share, rate, weights))
        return terms

    def encode(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the targets and the rows' weights, both of shape (rows, outputs)."""
        known, values = ~is_missing(column), np.ma.getdata(column)
        if baseline := self.endpoint.baseline:
            times = np.where(known, values, 0).astype(float)
            exposures = np.maximum(baseline.at(abs(times)), 1e-9 * baseline.hazards[-1])
            return ((times > 0) / exposures)[:, None], (known * exposures)[:, None]
        if self.endpoint.classes is None:
            targets = (np.where(known, values, self.origin).astype(float) - self.origin) / self.unit
            return targets[:, None], known[:, None].astype(float)
        members = np.column_stack([known & (values == label) for label in self.endpoint.classes])
        targets = members[:, -len(self.endpoint.outputs) :].astype(float)
        weights = (members * self.class_weights).sum(axis=1, keepdims=True)
        return targets, np.broadcast_to(weights, targets.shape)


@dataclass(frozen=True)
class Encoding:
    """All that a fit is to predict, and the covariates that help. Unsupervised, it is empty."""

    encoders: Sequence[Encoder] = ()
    covariates: Sequence[Covariate] = ()
    volume_columns: list[str] = field(default_factory=list)
    salt: int = 0  # of the hash that gives each row its fold
    weight_unit: float | None = None  # the mean of weights that do not stand for so many rows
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
        n_weighted, total, n_unlike_rows = records.sum(_weight_sums)
        salt = int(rng.spawn(1)[0].integers(2**62))
        unit = total / n_weighted if n_unlike_rows else None
        encoding, code_tasks = cls(encoders, covariates, [], salt, unit), []
        if encoding.has_times:
            encoding = encoding.with_baselines(records.sum(encoding.first_hazard_sums))
        for mode in sorted(set(modes.values()) - {0}):
            X, outcomes, *_ = records.only("A task on a code mode")
            targets = encoding.targets(mode, outcomes, vocabulary.code_modes[mode - 1].labels)
            code_tasks.append(CodeTask(mode, encoding.terms(mode), targets, X))
        return replace(encoding, code_tasks=code_tasks)

    @property
    def endpoints(self) -> list[Endpoint]:
        return [encoder.endpoint for encoder in self.encoders]

    @property
    def has_times(self) -> bool:
        return any(encoder.grid is not None for encoder in self.encoders)

    @property
    def covariate_groups(self) -> NDArray[np.intp]:
        """A number for each column after the phenotypes. Those with the same one share a ridge."""
        sizes = [len(self.volume_columns), *(len(each.columns) for each in self.covariates)]
        return np.repeat(np.arange(len(sizes)), sizes)

    def terms(self, mode: int) -> list[LossTerm]:
        return [term for own in self._of_mode(mode) for term in own.terms(len(self.encoders))]

    def targets(
        self,
        mode: int,
        outcomes: Mapping[str, NDArray],
        ids: NDArray,
        multiples: NDArray | None = None,
    ) -> Targets:
        """Return one mode's targets. A row's fold follows from its id, wherever the row is."""
        own = [encoder.encode(outcomes[encoder.endpoint.name]) for encoder in self._of_mode(mode)]
        nothing = np.empty((len(ids), 0))
        multiples = np.ones(len(ids)) if multiples is None else multiples
        values, weights = map(np.hstack, zip((nothing, nothing), *own, strict=True))
        folds = uniform_hashes(ids, self.salt) * N_FOLDS if own else np.zeros(len(ids))
        return Targets(
            values, weights * multiples[:, None], folds.astype(np.intp) % N_FOLDS, multiples
        )

    def shard(
        self, records: Records, layout: Layout, counting: Counting, n_threads: int | None
    ) -> Shard:
        X, outcomes, _, volume = records
        covariates = encode_covariates(self.covariates, X)
        return replace(
            Shard.of(X, layout, n_threads, is_presence=counting.repeats == "once"),
            targets=self.targets(0, outcomes, X.ids, self._multiples(records)),
            covariates=covariates if volume is None else np.column_stack([volume, covariates]),
            outcomes=outcomes,
        )

    def with_new_targets(self, shard: Shard) -> Shard:
        multiples = shard.targets.multiples
        return replace(shard, targets=self.targets(0, shard.outcomes, shard.tensor.ids, multiples))

    def first_hazard_sums(self, records: Records) -> dict[str, NDArray]:
        scores = np.zeros((len(records.tensor), len(self.terms(0))))
        return self.hazard_sums(records.outcomes, self._multiples(records), scores)

    def hazard_sums(
        self, outcomes: Mapping[str, NDArray], multiples: NDArray, scores: NDArray
    ) -> dict[str, NDArray]:
        """Return what `with_baselines` needs, from the patients' (rows, outputs) scores."""
        owners, sums = [e for e in self._of_mode(0) for _ in e.endpoint.outputs], {}
        for owner, own in zip(owners, scores.T, strict=True):
            if owner.grid is not None:
                column, loss = outcomes[owner.endpoint.name], LOSSES[owner.endpoint.loss]
                known = ~is_missing(column)
                rows = np.ma.getdata(column)[known], multiples[known], loss.inverse_link(own[known])
                sums[owner.endpoint.name] = events_and_exposures(*rows, owner.grid)
        return sums

    def with_baselines(self, sums: Mapping[str, NDArray]) -> Self:
        def updated(encoder: Encoder) -> Encoder:
            if encoder.grid is None:
                return encoder
            endpoint, own = encoder.endpoint, sums[encoder.endpoint.name]
            horizon = endpoint.horizon or well_followed(own, encoder.grid)
            endpoint = replace(endpoint, baseline=baseline_of(own, encoder.grid), horizon=horizon)
            return replace(encoder, endpoint=endpoint)

        return replace(self, encoders=list(map(updated, self.encoders)))

    def expectations(self, scores: NDArray) -> dict[tuple[str, Any], NDArray]:
        """Return, by `Output.key`, what the patients' (rows, outputs) scores predict."""
        found, columns = dict[tuple[str, Any], NDArray](), iter(scores.T)
        for encoder in self._of_mode(0):
            (shift, factor), outputs = encoder.score_units, encoder.endpoint.outputs
            own = shift + factor * np.column_stack([next(columns) for _ in outputs])
            found |= dict(
                zip((o.key for o in outputs), encoder.endpoint.expectations(own).T, strict=True)
            )
        return found

    def head(
        self, fitted: Mapping[int, Predictor], order: NDArray, intervals: NDArray | None
    ) -> Head:
        """Return each mode's coefficients in the outcomes' units, with components in `order`."""
        owners = [encoder for encoder in self.encoders for _ in encoder.endpoint.outputs]
        rank, n_columns = len(order), len(self.covariate_groups)
        coef, effects = np.zeros((len(owners), rank + n_columns)), np.zeros((len(owners), rank))
        intercept = np.zeros(len(owners))
        units = np.array([owner.score_units for owner in owners])
        for mode, predictor in fitted.items():
            rows = [row for row, owner in enumerate(owners) if owner.endpoint.mode == mode]
            own = predictor.coef * units[rows, 1:]
            coef[rows, : own.shape[1] - 1] = np.hstack([own[:, order], own[:, rank:-1]])
            intercept[rows] = own[:, -1] + units[rows, 0]
            effects[rows] = (own * predictor.spreads)[:, order]
        n_effects = rank + len(contrasts_of(self.volume_columns, self.covariates)[0])
        ranges = np.full((len(owners), n_effects, 2), np.nan)
        if intervals is not None:
            rows = [row for row, owner in enumerate(owners) if not owner.endpoint.mode]
            ranges[rows] = intervals[:, np.r_[order, rank:n_effects]] * units[rows, 1:, None]
        return Head(
            self.endpoints, self.volume_columns, self.covariates, coef, intercept, effects, ranges
        )

    def _of_mode(self, mode: int) -> list[Encoder]:
        return [encoder for encoder in self.encoders if encoder.endpoint.mode == mode]

    def _multiples(self, records: Records) -> NDArray[np.float64]:
        weights = np.ones(len(records.tensor)) if records.weights is None else records.weights
        return weights / (self.weight_unit or 1)


def _weight_sums(records: Records) -> tuple[int, float, int]:
    weights = np.empty(0) if records.weights is None else records.weights
    is_unlike_rows = (weights % 1 > 0) | (weights > MAX_MULTIPLE)
    return int(np.count_nonzero(weights)), float(weights.sum()), int(is_unlike_rows.sum())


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
        labels[name] = Summary.of(column, has_classes, None if modes[name] else records.weights)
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
