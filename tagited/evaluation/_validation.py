"""Validating a fitted model on new labelled patients. Nothing is refitted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._checks import check_number
from .._display import axes_or_new, frame_of, html_table
from .._estimators import Supervised, patient_weights, target_columns
from .._model import SMALLEST_GROUP, Model, Output, as_sparse
from .._solvers import patients_by_code, round_down
from .._tensor import CountTensor, as_tensor, is_missing, named_columns, text_of, texts
from .._types import Mask
from ._performance import THRESHOLDS, Outcomes, Performance, is_small
from ._results import aligned

EVERYONE = "all"
MAX_SUBGROUPS = 200
DRIFTING_CODES = 10
WEIGHT_REMARKS = {  # by whether the fit, and the validation, had weights
    (False, False): [],
    (False, True): ["These figures are weighted. The numbers of patients are not."],
    (True, True): ["The model was fitted with weights, and these figures are weighted too."],
    (True, False): [
        "The model was fitted with weights, but these figures have none, so they may describe "
        "another population. Pass sample_weight, or give --weight."
    ],
}


class MetricRow(NamedTuple):
    """A metric, with its 95% interval."""

    outcome: str
    group: str
    metric: str
    value: float
    low: float
    high: float


class Drift(NamedTuple):
    """A code's or a phenotype's share of the events, as the model counts them."""

    kind: str  # "phenotype", or the code's mode
    name: str
    training: float
    new: float


@dataclass(frozen=True, eq=False)
class Assessment:
    """One output's performance by group, everyone first, or else `why_not`."""

    name: str  # with the horizon, if that is not the model's
    output: Output
    n_labelled: int
    by_group: dict[str, Performance]
    why_not: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """What `validate` returns. A subgroup that is too small for any figure is left out."""

    n_patients: int
    assessments: list[Assessment]
    drift: list[Drift]  # every phenotype, and then the codes that moved most
    unknown_share: float  # of the events: those with a code that the fit did not know
    remarks: list[str]  # on weights, and on how these patients are unlike the training ones

    @property
    def metrics(self) -> list[MetricRow]:
        """The rows for all patients come first."""
        rows = [
            MetricRow(each.name, group, metric, *interval)
            for each in self.assessments
            for group, performance in each.by_group.items()
            for metric, interval in performance.metrics.items()
        ]
        return sorted(rows, key=lambda row: row.group != EVERYONE)

    def to_frame(self) -> Any:
        return frame_of(MetricRow._fields, self.metrics)

    def plot(self, axes: Any = None) -> Any:
        """Draw each output's calibration curve."""
        axes = axes_or_new(axes)
        for each in (each for each in self.assessments if each.by_group):
            axes.plot(
                *each.by_group[EVERYONE].calibration.T, marker="o", label=f" {each.output.title}"
            )
        axes.axline((0, 0), slope=1, color="#c9d1d8", zorder=0)
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set(xlabel="Predicted", ylabel="Actual")
        return axes

    def __str__(self) -> str:
        rows = [[*row[:3], *(f"{value:.4g}" for value in row[3:])] for row in self.metrics]
        gaps = (
            f"{a.output.title} could not be validated: {a.why_not}."
            for a in self.assessments
            if a.why_not
        )
        return "\n".join([aligned([MetricRow._fields, *rows]), *gaps, *self.remarks])

    def _repr_html_(self) -> str:
        return html_table(MetricRow._fields, self.metrics)


def validate(
    model: Any,
    X: Any,
    y: Any,
    *,
    labeled: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    thresholds: Sequence[float] = THRESHOLDS,
    horizon: float | None = None,
    seed: int = 0,
) -> Validation:
    """Measure a fitted model's own predictions on patients that it was not fitted on.

    Parameters
    ----------
    model : a fitted supervised estimator, or one from `tagited.load`
    X, y, labeled, sample_weight : as for its `fit`
    groups : a label for each patient, or a table of such columns, optional
        Each metric is also given for each subgroup.
    thresholds : the risks at which sensitivity, PPV and net benefit are given
    horizon : for a time to event, the time by which risks are judged; by default the model's
    seed : of the intervals' resamples
    """
    check_is_fitted(model)
    if not isinstance(model, Supervised):
        raise TypeError("A validation needs a model with an outcome.")
    for threshold in thresholds:
        check_number("A threshold", threshold, 1e-6, 0.999)
    X, fitted = as_tensor(X), model.model_
    columns, weights = labels_for(fitted, X, y, labeled), patient_weights(X, y, sample_weight)
    if horizon is not None:
        check_number("horizon", horizon, 1e-9)
    for endpoint in (endpoint for endpoint in fitted.head.endpoints if endpoint.baseline):
        times = endpoint.outputs[0].truth(columns[endpoint.name])
        own = horizon or _followed_to(endpoint.horizon or 0, abs(times[~np.isnan(times)]))
        fitted = fitted.with_endpoint(endpoint.name, horizon=own)
    expectations = fitted.expectations(X, check=False)
    partitions, assessments = list(_partitions(X, groups)), []
    for output, as_saved in zip(fitted.head.outputs, model.model_.head.outputs, strict=True):
        outcomes, known = known_outcomes(output, X, columns[output.endpoint.name], weights)
        why_not, by_group = outcomes.shortfall("codes" if output.endpoint.mode else "patients"), {}
        if not why_not:
            measure = partial(
                _measured, outcomes, expectations[output.key][known], thresholds, seed
            )
            by_group[EVERYONE] = measure(np.ones(known.sum(), bool))
            for partition in [] if output.endpoint.mode else partitions:
                by_group |= _by_subgroup(
                    {n: own[known] for n, own in partition.items()}, outcomes, measure
                )
        is_moved = output.endpoint.horizon != as_saved.endpoint.horizon
        name = f"{output.name} by {output.endpoint.horizon:g}" if is_moved else output.name
        assessments.append(Assessment(name, output, int(known.sum()), by_group, why_not))
    unknown_share = 1 - fitted.known(X).all_events.sum() / (X.all_events.sum() or 1)
    remarks = WEIGHT_REMARKS[fitted.head.has_patient_weights, weights is not None]
    return Validation(
        len(X),
        assessments,
        _drift(fitted, X),
        max(float(unknown_share), 0),
        [*remarks, *fitted.drifts(X)],
    )


def labels_for(model: Model, X: CountTensor, y: Any, labeled: Any) -> dict[str, NDArray]:
    """Return a column for each of the model's outcomes, in the order of the tensor."""
    endpoints = {each.name: each for each in model.head.endpoints}
    modes = {name: each.mode for name, each in endpoints.items()}
    timed = {name for name, each in endpoints.items() if each.baseline}
    is_timed = (lambda _: True) if timed == set(modes) else timed.__contains__
    columns = target_columns(X, y, labeled, list(modes), lambda name: modes.get(name, 0), is_timed)
    if len(columns) == len(modes) == 1 and "y" in {*columns, *modes}:  # a vector has no name
        columns = dict(zip(modes, columns.values(), strict=True))
    for name, endpoint in endpoints.items():
        if len(columns.get(name, ())) != X.shape[endpoint.mode]:
            raise ValueError(f"y needs a column {name!r} of {X.shape[endpoint.mode]} rows.")
        if not endpoint.classes:
            continue
        given = set(np.ma.getdata(columns[name])[~is_missing(columns[name])].tolist())
        if strangers := given - set(endpoint.classes):
            raise ValueError(
                f"{name} holds {strangers.pop()!r}, but its classes are {endpoint.classes}."
            )
    return columns


def known_outcomes(
    output: Output, X: CountTensor, column: NDArray, weights: NDArray | None
) -> tuple[Outcomes, Mask]:
    """Return the outcomes of the rows that have a label and a weight, and which those are."""
    truth, mode = output.truth(column), output.endpoint.mode
    weights = np.ones(len(truth)) if mode or weights is None else weights
    known = ~np.isnan(truth) & (weights > 0)
    persons = np.arange(len(truth)) if mode else X.persons
    return Outcomes(output, truth, weights, persons)[known], known


def _followed_to(horizon: float, times: NDArray) -> float:
    """Return the horizon or, if too few were followed so long, a round time when enough were."""
    longest = np.sort(times)[-2 * SMALLEST_GROUP :][:1].max(initial=0)
    if (times >= horizon).sum() >= SMALLEST_GROUP or not longest:
        return horizon
    return round_down(longest)


def _measured(
    outcomes: Outcomes, predictions: NDArray, thresholds: Sequence[float], seed: int, rows: NDArray
) -> Performance:
    return Performance.of(outcomes[rows], predictions[rows], thresholds, seed)


def _by_subgroup(
    parts: dict[str, NDArray], outcomes: Outcomes, measure: Callable[[NDArray], Performance]
) -> dict[str, Performance]:
    """What is left out must not be small either, or it could be had by subtraction."""
    shown = {name: own for name, own in parts.items() if not outcomes[own].shortfall("")}
    while (
        shown
        and (rest := ~np.any(list(shown.values()), axis=0)).any()
        and outcomes[rest].shortfall("")
    ):
        del shown[min(shown, key=lambda name: shown[name].sum())]
    found = {name: measure(own) for name, own in shown.items()}
    everyone = [*found.values(), *([measure(rest)] if shown and rest.any() else [])]
    return {
        name: replace(
            own,
            metrics={k: v for k, v in own.metrics.items() if all(k in p.metrics for p in everyone)},
        )
        for name, own in found.items()
    }


def _partitions(X: CountTensor, groups: Any) -> Iterator[dict[str, Mask]]:
    if groups is None:
        return
    is_table = isinstance(groups, Mapping) or hasattr(groups, "columns")
    table = (
        groups if is_table else groups.to_frame() if hasattr(groups, "to_frame") else {"": groups}
    )
    for name, column in X.with_covariates(table, text=[*named_columns(table)]).covariates.items():
        cells = np.where(is_missing(column), "missing", np.array(texts(column), object))
        levels, numbers = np.unique(cells, return_inverse=True)
        if len(levels) > MAX_SUBGROUPS:
            raise ValueError(f"{len(levels):,} subgroups are above the limit of {MAX_SUBGROUPS}.")
        prefix = f"{name}=" if name not in ("", "0") or EVERYONE in levels else ""
        yield {f"{prefix}{level}": numbers == number for number, level in enumerate(levels)}


def _drift(model: Model, X: CountTensor) -> list[Drift]:
    """From the events whose codes the fit knew."""
    loadings, weights = as_sparse(model.project(X)), model.weights.sum(axis=0)
    is_hidden = is_small((loadings >= 0.5).sum(axis=0)) | (len(X) < SMALLEST_GROUP)
    shares = (
        weights / (weights.sum() or 1),
        np.where(is_hidden, np.nan, loadings.sum(0) / (loadings.sum() or 1)),
    )
    phenotypes = [
        Drift("phenotype", *row)
        for row in zip(model.names, *map(np.ndarray.tolist, shares), strict=True)
    ]
    known = model.vocabulary.aligned(X).restricted(model.usable)
    totals, patients = model.code_events(X), patients_by_code(known)
    modes = model.vocabulary.code_modes, model.code_shares, totals, patients
    codes = []
    for mode, old, new, n_patients in zip(*modes, strict=True):
        old, new = old / (old.sum() or 1), new / (new.sum() or 1)
        moves = abs(np.sqrt(new) - np.sqrt(old)) * ~is_small(n_patients) * ~mode.unsaved
        for i in np.argsort(-moves, kind="stable")[: min(DRIFTING_CODES, np.count_nonzero(moves))]:
            codes.append(Drift(mode.name, text_of(mode.labels[i]), float(old[i]), float(new[i])))
    return phenotypes + codes
