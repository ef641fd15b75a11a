"""Validating a fitted model on new patients. Nothing is refitted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._checks import check_number
from .._display import SHOWN_ROWS, axes_or_new, bar_plot, frame_of, html_table
from .._estimators import Supervised, is_table, read_records
from .._model import MEMBER_EVENTS, Output, Scoring, as_sparse, list_drifts, list_phenotypes
from .._small_groups import SMALLEST_GROUP, is_small, rounded
from .._solvers import round_down, sum_by_person
from .._tables import is_missing, is_named, known_values, split_columns, text_of
from .._tensor import CountTensor, as_tensor, margins, stack_margins
from .._types import Floats, Mask
from ._characteristics import tabulate_patients
from ._performance import THRESHOLDS, Labels, Performance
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
    title: str = ""  # the phenotype's, or the code's name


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
    assessments: list[Assessment]  # none without labels
    characteristics: list[list[str]]  # a header, and then rows of text
    drift: list[Drift]  # every phenotype, and then the codes that moved most
    unknown_share: float  # of the events: those with a code that the fit did not know
    remarks: list[str]  # on weights, and on how these patients are unlike the training ones

    @property
    def metrics(self) -> list[MetricRow]:
        """The rows for all patients come first."""
        rows = []
        for assessment in self.assessments:
            for group, performance in assessment.by_group.items():
                found = dict(performance.metrics)
                for other, metric, theirs, gain in performance.comparisons:
                    found[f"{metric} of {other}"] = theirs
                    found[f"{metric} gain over {other}"] = gain
                rows += [MetricRow(assessment.name, group, name, *found[name]) for name in found]
        return sorted(rows, key=lambda row: row.group != EVERYONE)

    def to_frame(self) -> Any:
        """Return the metrics or, without labels, the drift."""
        return frame_of(*self._table())

    def plot(self, axes: Any = None) -> Any:
        """Draw each output's calibration curve or, without labels, the largest drifts."""
        if not self.assessments:
            changes = np.nan_to_num([100 * (row.new - row.training) for row in self.drift])
            names = [row.title or row.name for row in self.drift]
            return bar_plot(names, changes.tolist(), "Change in share of events, in points", axes)
        axes = axes_or_new(axes)
        for assessment in self.assessments:
            if performance := assessment.by_group.get(EVERYONE):
                axes.plot(*performance.calibration.T, "o-", label=f" {assessment.output.title}")
        axes.axline((0, 0), slope=1, color="#c9d1d8", zorder=0)
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set(xlabel="Predicted", ylabel="Actual")
        return axes

    def __str__(self) -> str:
        header, rows = self._table()
        gaps = [
            f"{assessment.output.title} could not be validated: {assessment.why_not}."
            for assessment in self.assessments
            if assessment.why_not
        ]
        shown = rows if self.assessments else rows[:SHOWN_ROWS]
        cells = [[c if isinstance(c, str) else f"{c:.4g}" for c in row] for row in shown]
        return "\n".join([aligned([header, *cells]), *gaps, *self.remarks])

    def _repr_html_(self) -> str:
        return html_table(*self._table())

    def _table(self) -> tuple[Sequence[str], Sequence[Any]]:
        if self.assessments:
            return MetricRow._fields, self.metrics
        moves = np.nan_to_num([abs(row.new**0.5 - row.training**0.5) for row in self.drift])
        return Drift._fields, [self.drift[i] for i in np.argsort(-moves)]


def validate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    labeled: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    others: Any = None,
    thresholds: Sequence[float] = THRESHOLDS,
    horizon: float | None = None,
    seed: int = 0,
) -> Validation:
    """Measure a fitted model's own predictions on patients that it was not fitted on.

    Parameters
    ----------
    model : a fitted supervised estimator, or one from `tagited.load`
    X, y, labeled, sample_weight : as for its `fit`. Without `y`, only drift is measured.
    groups : a label for each patient, or a table of such columns, optional
        Each metric is also given for each subgroup.
    others : a table of other scores, such as {"charlson": scores}, optional
        Each is compared with the model, on the patients who have it. Higher must mean more.
    thresholds : the risks at which sensitivity, specificity, PPV, NPV and net benefit are given
    horizon : for a time to event, the time by which risks are judged; by default the model's
    seed : of the intervals' resamples
    """
    check_is_fitted(model)
    if not isinstance(model, Supervised):
        raise TypeError("A validation needs a model with an outcome.")
    for threshold in thresholds:
        check_number("A threshold", threshold, 1e-6, 0.999)
    if horizon is not None:
        check_number("horizon", horizon, 1e-9)
    X = as_tensor(X)
    fitted = model._model
    all_labels = []
    remarks = []
    if y is not None:
        records = read_records(fitted, X, y, labeled, sample_weight)
        for task in fitted.head.tasks:
            if task.horizon is not None:
                times = abs(known_values(records.outcomes[task.name]))
                fitted = fitted.with_task(
                    task.name, horizon=horizon or _followed_to(task.horizon, times)
                )
        all_labels = [Labels.of(output, records) for output in fitted.head.outputs]
        remarks += WEIGHT_REMARKS[fitted.head.has_patient_weights, sample_weight is not None]
    elif any(given is not None for given in (labeled, sample_weight, groups, others)):
        raise ValueError("Subgroups, weights and other scores need labels.")

    scoring = Scoring(fitted, X)
    partitions = list(_partition(X, groups))
    rivals = _read_columns(X, others, "numeric")
    remarks += [
        f"{name} is compared where known: {rounded(len(known_values(scores)), len(X))} patients."
        for name, scores in rivals.items()
        if np.isnan(scores).any()
    ]
    assessments = []
    for labels, saved in zip(all_labels, model.model_.head.outputs, strict=False):
        output = labels.output
        measure = partial(
            Performance.of,
            predictions=scoring.expectations[output.key],
            thresholds=thresholds,
            seed=seed,
            others={} if output.task.mode else rivals,
        )
        by_group = {} if labels.shortfall else {EVERYONE: measure(labels)}
        for subgroups in () if output.task.mode or labels.shortfall else partitions:
            by_group |= _measure_subgroups(subgroups, labels, measure)
        is_moved = output.task.horizon != saved.task.horizon
        name = f"{output.name} by {output.task.horizon:g}" if is_moved else output.name
        assessments.append(Assessment(name, output, len(labels.rows), by_group, labels.shortfall))
    n_events = scoring.tensor.all_events.sum()
    return Validation(
        len(X),
        assessments,
        tabulate_patients(X, all_labels),
        _measure_drift(scoring),
        max(float(n_events - scoring.known.all_events.sum()) / (n_events or 1), 0),
        remarks + list_drifts(scoring),
    )


def _followed_to(horizon: float, times: NDArray) -> float:
    """Return the horizon or, if too few were followed so long, a round time when enough were."""
    longest = np.sort(times)[-2 * SMALLEST_GROUP :][:1].max(initial=0)
    if (times >= horizon).sum() >= SMALLEST_GROUP or not longest:
        return horizon
    return round_down(longest)


def _measure_subgroups(
    subgroups: dict[str, Mask], labels: Labels, measure: Callable[[Labels], Performance]
) -> dict[str, Performance]:
    """What is left out must not be small either, or it could be had by subtraction."""
    members = {name: mask[labels.rows] for name, mask in subgroups.items()}
    shown = [name for name in members if not labels[members[name]].shortfall]
    while shown:
        rest = labels[~np.any([members[name] for name in shown], axis=0)]
        if not (len(rest.rows) and rest.shortfall):
            break
        shown.remove(min(shown, key=lambda name: members[name].sum()))
    found = {name: measure(labels[members[name]]) for name in shown}
    parts = [*found.values(), *([measure(rest)] if shown and len(rest.rows) else [])]
    for name, performance in found.items():
        shared = {
            k: v for k, v in performance.metrics.items() if all(k in p.metrics for p in parts)
        }
        found[name] = replace(performance, metrics=shared)
    return found


def _read_columns(X: CountTensor, table: Any, kind: str) -> dict[str, NDArray]:
    """Return a table's columns in the order of the patients, as "text" or "numeric"."""
    if table is None:
        return {}
    if not is_table(table):
        table = {getattr(table, "name", None) or "": table}
    if not isinstance(table, Mapping) or is_named(X.modes[0], map(str, table)):
        return X.with_covariates(table, **{kind: [*split_columns(table)]}).covariates
    columns = dict[str, NDArray]()
    for name, values in table.items():  # each may have an index of its own
        single = values.to_frame(name) if hasattr(values, "to_frame") else {name: values}
        columns |= X.with_covariates(single, **{kind: [str(name)]}).covariates
    return columns


def _partition(X: CountTensor, groups: Any) -> Iterator[dict[str, Mask]]:
    for name, column in _read_columns(X, groups, "text").items():
        cells = np.where(is_missing(column), "missing", column)
        levels, numbers = np.unique(cells, return_inverse=True)
        if len(levels) > MAX_SUBGROUPS:
            raise ValueError(f"{len(levels):,} subgroups are above the limit of {MAX_SUBGROUPS}.")
        prefix = f"{name}=" if name or EVERYONE in levels else ""
        yield {f"{prefix}{level}": numbers == number for number, level in enumerate(levels)}


def _measure_drift(scoring: Scoring) -> list[Drift]:
    """Compare shares of the events whose codes the fit knew."""
    model = scoring.model
    loadings = as_sparse(scoring.loadings)
    is_hidden = is_small((loadings >= MEMBER_EVENTS).sum(axis=0)) | (
        len(scoring.X) < SMALLEST_GROUP
    )
    old = _shares(model.weights.sum(axis=0)).tolist()
    new = np.where(is_hidden, np.nan, _shares(loadings.sum(axis=0))).tolist()
    rows = [
        Drift("phenotype", phenotype.name, old[r], new[r], phenotype.title)
        for r, phenotype in enumerate(list_phenotypes(model.shareable(), {}, 10))
    ]

    totals = scoring.code_totals
    n_patients = (sum_by_person(scoring.X._persons, totals) > 0).sum(axis=0)
    if not model.sparse:
        totals = stack_margins(
            margins(model.counting.count(scoring.aligned, margins(scoring.aligned)))
        )
    elif model.counting.repeats == "once":
        totals = totals.sign()
    events = totals.sum(axis=0)
    for n, mode in enumerate(model.vocabulary.code_modes):
        codes = slice(*model.vocabulary.starts[n : n + 2])
        names = mode.describe({})
        before = _shares(model.code_shares[n])
        now = _shares(events[codes])
        moves = abs(np.sqrt(now) - np.sqrt(before)) * ~is_small(n_patients[codes]) * ~mode.unsaved
        for i in np.argsort(-moves, kind="stable")[: min(DRIFTING_CODES, np.count_nonzero(moves))]:
            shares = float(before[i]), float(now[i])
            rows.append(Drift(mode.name, text_of(mode.labels[i]), *shares, names[i]))
    return rows


def _shares(values: NDArray) -> Floats:
    return values / (values.sum() or 1)
