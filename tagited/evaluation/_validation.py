"""Validating a fitted model on new patients. Nothing is refitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._checks import check_number
from .._display import MAX_SHOWN, bar_plot, ensure_axes, html_table, make_frame, text_table
from .._estimators import Supervised, is_table, read_records
from .._model import Model, Output, Scoring, list_drifts
from .._small_groups import SMALLEST_GROUP, count_persons, format_rounded
from .._solvers import Records, round_down
from .._tables import is_missing, is_named, split_columns
from .._tensor import CountTensor, as_tensor
from .._types import Mask
from ._characteristics import tabulate_patients
from ._drift import Drift, measure_code_drift, measure_phenotype_drift
from ._performance import THRESHOLDS, KnownOutcomes, Performance

EVERYONE = "all"
MAX_SUBGROUPS = 200


class MetricRow(NamedTuple):
    """A metric, with its 95% interval."""

    outcome: str
    group: str
    metric: str
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Assessment:
    """One output's performance by group, everyone first, or else the reason why there is none."""

    name: str  # with the horizon, if that is not the model's
    output: Output
    n_labelled: int  # patients, or codes
    by_group: dict[str, Performance]
    why_unmeasurable: str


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
                metrics = dict(performance.metrics)
                for other, metric, theirs, gain in performance.comparisons:
                    metrics[f"{metric} of {other}"] = theirs
                    metrics[f"{metric} gain over {other}"] = gain
                for metric, interval in metrics.items():
                    rows.append(MetricRow(assessment.name, group, metric, *interval))
        return sorted(rows, key=lambda row: row.group != EVERYONE)

    def to_frame(self) -> Any:
        """Return the metrics or, without labels, the drift."""
        return make_frame(*self._table())

    def plot(self, axes: Any = None) -> Any:
        """Draw each output's calibration curve or, without labels, the largest drifts."""
        if not self.assessments:
            changes = np.nan_to_num([100 * (row.new - row.training) for row in self.drift])
            names = [row.title or row.name for row in self.drift]
            return bar_plot(names, changes.tolist(), "Change in share of events, in points", axes)
        axes = ensure_axes(axes)
        for assessment in self.assessments:
            if assessment.by_group:
                curve = assessment.by_group[EVERYONE].calibration
                # Without the space, a legend would skip a title that starts with an underscore.
                axes.plot(*curve.T, "o-", label=f" {assessment.output.title}")
        axes.axline((0, 0), slope=1, color="#c9d1d8", zorder=0)
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set(xlabel="Predicted", ylabel="Actual")
        return axes

    def __str__(self) -> str:
        header, rows = self._table()
        if not self.assessments:
            rows = rows[:MAX_SHOWN]
        table = [header]
        for row in rows:
            table.append([cell if isinstance(cell, str) else f"{cell:.4g}" for cell in row])
        failures = [
            f"{assessment.output.title} could not be validated: {assessment.why_unmeasurable}."
            for assessment in self.assessments
            if assessment.why_unmeasurable
        ]
        return "\n".join([text_table(table), *failures, *self.remarks])

    def _repr_html_(self) -> str:
        return html_table(*self._table())

    def _table(self) -> tuple[Sequence[str], Sequence[Any]]:
        """Return a header and rows: the metrics or, without labels, the drift from the largest."""
        if self.assessments:
            return MetricRow._fields, self.metrics
        # As for the choice of codes, shares are compared by their square roots.
        return Drift._fields, sorted(
            self.drift, key=lambda row: -np.nan_to_num(abs(row.new**0.5 - row.training**0.5))
        )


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
    """Measure a fitted model's predictions on patients that it was not fitted on.

    Parameters
    ----------
    model : a fitted supervised estimator, or one from `tagited.load`
    X, y, labeled, sample_weight : as for its `fit`. Without `y`, only drift is measured.
    groups : a label for each patient, or a table of such columns, optional
        Each metric is also given for each subgroup.
    others : a table of other scores, such as {"charlson": scores}, optional
        Each is compared with the model, on the patients who have it. A higher score must
        predict a higher outcome.
    thresholds : the risks at which sensitivity, specificity, PPV, NPV and net benefit are given
    horizon : for a time to event, the time by which risks are judged; by default the model's
    seed : the seed of the resamples that give the intervals
    """
    check_is_fitted(model)
    if not isinstance(model, Supervised):
        raise TypeError("A validation needs a model with an outcome.")
    for threshold in thresholds:
        check_number("A threshold", threshold, 1e-6, 0.999)
    fitted = model._model
    fitted_horizons = {task.name: task.horizon for task in fitted.head.tasks}
    if horizon is not None:
        check_number("horizon", horizon, 1e-9)
        if not any(fitted_horizons.values()):
            raise ValueError("`horizon` needs a model of a time to event.")
    X = as_tensor(X)
    all_outcomes = []
    remarks = []
    if y is not None:
        records = read_records(fitted, X, y, labeled, sample_weight)
        fitted = _with_horizons(fitted, records, horizon)
        all_outcomes = [
            KnownOutcomes.from_records(output, records) for output in fitted.head.outputs
        ]
        remarks = _describe_weights(fitted.head.has_patient_weights, sample_weight is not None)
    elif any(given is not None for given in (labeled, sample_weight, groups, others)):
        raise ValueError("Subgroups, weights and other scores need labels.")

    scoring = Scoring(fitted, X)
    persons = X._persons
    n_patients = count_persons(persons)
    partitions = [
        _split_by_level(name, column, persons)
        for name, column in _read_columns(X, groups, "text").items()
    ]
    other_scores = _read_columns(X, others, "numeric")
    for name, scores in other_scores.items():
        is_known = ~np.isnan(scores)
        if not is_known.all():
            n_known = format_rounded(count_persons(persons[is_known]), n_patients)
            remarks.append(f"{name} is compared where known: {n_known} patients.")

    assessments = []
    for outcomes in all_outcomes:
        output = outcomes.output
        is_of_patients = not output.task.is_on_codes  # codes have no subgroups or other scores
        measure = partial(
            Performance.measure,
            predictions=scoring.expectations[output.key],
            thresholds=thresholds,
            seed=seed,
            others=other_scores if is_of_patients else None,
        )
        by_group = {}
        if not outcomes.why_unmeasurable:
            by_group[EVERYONE] = measure(outcomes)
            for subgroups in partitions if is_of_patients else ():
                by_group |= _measure_subgroups(subgroups, outcomes, measure)
                left_out = ", ".join(name for name in subgroups if name not in by_group)
                if left_out:
                    remarks.append(
                        f"For {output.title}, left out to protect a small group: {left_out}."
                    )
        name = output.name
        if output.task.horizon != fitted_horizons[output.task.name]:
            name += f" by {output.task.horizon:g}"
        n_labelled = count_persons(outcomes.persons)
        assessments.append(
            Assessment(name, output, n_labelled, by_group, outcomes.why_unmeasurable)
        )

    n_events = scoring.tensor.all_events.sum()
    n_unknown = scoring.count_events_beyond(scoring.known)
    return Validation(
        n_patients=n_patients,
        assessments=assessments,
        characteristics=tabulate_patients(X, all_outcomes),
        drift=measure_phenotype_drift(scoring) + measure_code_drift(scoring),
        unknown_share=n_unknown / (n_events or 1),
        remarks=remarks + list_drifts(scoring),
    )


def _describe_weights(fit_had_weights: bool, has_weights: bool) -> list[str]:
    """Return a remark if the fit or the validation is weighted."""
    if fit_had_weights and has_weights:
        return ["The model was fitted with weights, and these figures are weighted too."]
    if fit_had_weights:
        return [
            "The model was fitted with weights, but these figures have none, so they may describe "
            "another population. Pass sample_weight, or give --weight."
        ]
    if has_weights:
        return ["These figures are weighted. The numbers of patients are not."]
    return []


def _with_horizons(model: Model, records: Records, horizon: float | None) -> Model:
    """Return the model with the horizon at which each time to event is judged.

    That is the given one, or else the task's. But if under 11 patients were followed as long as
    the task's, it is the time that 22 patients reached, rounded down.
    """
    for output in model.head.outputs:
        task = output.task
        if task.horizon is None:
            continue
        if horizon:
            model = model.with_task(task.name, horizon=horizon)
            continue
        outcomes = KnownOutcomes.from_records(output, records)
        follow_up = np.zeros(len(records.tensor))  # by person: the longest
        np.maximum.at(follow_up, outcomes.persons, abs(outcomes.values))
        reached = np.sort(follow_up)[-2 * SMALLEST_GROUP :].min()
        if reached > 0 and np.sum(follow_up >= task.horizon) < SMALLEST_GROUP:
            model = model.with_task(task.name, horizon=round_down(reached))
    return model


def _measure_subgroups(
    subgroups: dict[str, Mask],
    outcomes: KnownOutcomes,
    measure: Callable[[KnownOutcomes], Performance],
) -> dict[str, Performance]:
    """Measure those subgroups of one partition that can be shown without exposing a small one."""
    members = {name: mask[outcomes.rows] for name, mask in subgroups.items()}
    shown = {name: mask for name, mask in members.items() if not outcomes[mask].why_unmeasurable}
    # The rest can be had by subtraction, so the smallest subgroups join it until it is not small.
    while shown:
        rest = outcomes[~np.any(list(shown.values()), axis=0)]
        if len(rest.rows) == 0 or not rest.why_unmeasurable:
            break
        del shown[min(shown, key=lambda name: shown[name].sum())]
    if not shown:
        return {}

    # Likewise, a metric is shown only if every subgroup has it, and the rest too.
    by_group = {name: measure(outcomes[mask]) for name, mask in shown.items()}
    performances = list(by_group.values())
    if len(rest.rows):
        performances.append(measure(rest))
    shared = set.intersection(*(set(each.metrics) for each in performances))
    identify = attrgetter("other", "metric")  # a comparison
    compared = set.intersection(*(set(map(identify, each.comparisons)) for each in performances))
    return {
        group: replace(
            each,
            metrics={name: each.metrics[name] for name in each.metrics if name in shared},
            comparisons=[row for row in each.comparisons if identify(row) in compared],
        )
        for group, each in by_group.items()
    }


def _read_columns(X: CountTensor, table: Any, kind: str) -> dict[str, NDArray]:
    """Return a table's columns in the order of the patients, as "text" or "numeric"."""
    if table is None:
        return {}
    if not is_table(table):
        table = {getattr(table, "name", None) or "": table}
    # A frame, or a mapping with a column of ids, is joined as a whole.
    if not isinstance(table, Mapping) or is_named(X.modes[0], map(str, table)):
        return X.with_covariates(table, **{kind: [*split_columns(table)]}).covariates
    columns: dict[str, NDArray] = {}
    for name, values in table.items():  # each series is joined by its index
        single = values.to_frame(name) if hasattr(values, "to_frame") else {name: values}
        columns |= X.with_covariates(single, **{kind: [str(name)]}).covariates
    return columns


def _split_by_level(name: str, column: NDArray, persons: NDArray) -> dict[str, Mask]:
    """Return the rows of each of a column's subgroups, by a title such as "sex=female".

    A subgroup of under 11 patients is dropped here, so that it is not even named.
    """
    cells = np.where(is_missing(column), "missing", column)
    levels, numbers = np.unique(cells, return_inverse=True)
    if len(levels) > MAX_SUBGROUPS:
        raise ValueError(f"{len(levels):,} subgroups are above the limit of {MAX_SUBGROUPS}.")
    prefix = f"{name}=" if name or EVERYONE in levels else ""
    return {
        f"{prefix}{level}": numbers == number
        for number, level in enumerate(levels)
        if count_persons(persons[numbers == number]) >= SMALLEST_GROUP
    }
