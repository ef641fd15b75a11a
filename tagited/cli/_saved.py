"""Reading new patients, and their labels, as a saved model's training patients were read."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._estimators import Estimator
from .._model import Covariate, Endpoint
from .._tables import FLAGS, THE_REST, MissingColumnError, check_systems, matching_codes
from ..io import Cohort, Table, Target, has_column, read_events
from ._console import note, shows_progress
from ._inputs import (
    choosing_columns,
    columns_of,
    only_chosen,
    patient_table,
    systems_of,
    table_for,
    with_times,
)
from ._options import value_for

READING = "tagited fit"  # in a model's metadata: the options that say how its files are laid out


def read_labelled(estimator: Estimator, args: Namespace) -> tuple[Cohort, dict[str, NDArray]]:
    """Return the cohort, and its labels for each of the model's outcomes."""
    model = estimator.model_
    endpoints = model.head.endpoints
    columns = args.target or [endpoint.name for endpoint in endpoints]
    if not endpoints or any(endpoint.mode for endpoint in endpoints):
        raise ValueError("The model must predict outcomes of patients, and no others.")
    if len(columns) != len(endpoints):
        raise ValueError(
            f"--target needs a column for each of {[each.name for each in endpoints]}."
        )
    if args.horizon is not None and not any(endpoint.baseline for endpoint in endpoints):
        raise ValueError("--horizon needs a model of a time to event.")
    cohort = read_records(estimator, args)
    _take_saved_columns(estimator, table_for(cohort, args.labels, args), columns, args)
    for endpoint, column in zip(endpoints, columns, strict=True):
        positive, kind = value_for(column, args.positive, columns), _kind(endpoint)
        if endpoint.baseline and value_for(column, args.time, columns):
            kind = None  # its events may be 0, 1 and 2
        # A file may spell a plain yes in any way.
        if kind == "binary" and endpoint.classes and not FLAGS.get(endpoint.spellings[1].lower()):
            positive = positive or endpoint.spellings[1]
        cohort = cohort.with_labels(
            table_for(cohort, args.labels, args), column, kind=kind, positive=positive
        )
    cohort = with_covariates(with_times(cohort, columns, args), model.head.covariates, args)
    return cohort, {
        e.name: _labels(e, cohort.targets[c]) for e, c in zip(endpoints, columns, strict=True)
    }


def _take_saved_columns(
    estimator: Estimator, labels: Table, targets: Sequence[str], args: Namespace
) -> None:
    """Default --weight and --time to the model's columns, where the labels have them."""
    reading, model = estimator.metadata_.get(READING, {}), estimator.model_

    def is_present(column: str | None) -> bool:
        return bool(column and has_column(labels, column, beside=[model.vocabulary.patient]))

    if args.weight is None and is_present(reading.get("weight")):
        args.weight = reading["weight"]
    for endpoint, target in zip(model.head.endpoints, targets, strict=True):
        time = reading.get("times", {}).get(endpoint.name)
        if not value_for(target, args.time, targets) and is_present(time):
            args.time = [*args.time, f"{target}={time}"]


def _kind(endpoint: Endpoint) -> Any:
    if endpoint.classes is None:
        return "binary" if endpoint.baseline else "numeric"
    return "binary" if len(endpoint.classes) == 2 else "multiclass"


def _labels(endpoint: Endpoint, target: Target) -> NDArray:
    if endpoint.baseline:
        if target.follow_up is None:
            raise ValueError(f"{endpoint.name} is a time to event: name its times with --time COL.")
        return target.survival
    if endpoint.classes is None:
        return np.log1p(target.values) if endpoint.is_logged else target.values
    rest = THE_REST.format(endpoint.spellings[-1]).casefold()
    if target.classes[0].casefold() == rest != endpoint.spellings[0].casefold():
        raise ValueError(
            f"{endpoint.name} has other classes than the model's, {endpoint.spellings}."
        )
    places = np.nan_to_num(target.values).astype(int) if target.kind == "binary" else None
    if places is None:
        places = matching_codes(target.values, endpoint.spellings)
        if (strange := (places < 0) & target.labeled).any():
            value = target.values[strange.argmax()]
            raise ValueError(
                f"{endpoint.name} holds {value!r}, but its classes are {endpoint.spellings}."
            )
    return np.ma.masked_array(np.array(endpoint.classes)[places], ~target.labeled)


def read_records(estimator: Estimator, args: Namespace) -> Cohort:
    """The events hold the model's first parts, and each --side one of its last."""
    vocabulary, covariates = estimator.model_.vocabulary, estimator.model_.head.covariates
    reading = estimator.metadata_.get(READING, {})
    args.missing = [*args.missing, *reading.get("missing", [])]  # for the labels too
    args.split = [*reading.get("split", []), *args.split]
    args.verbatim |= reading.get("verbatim", False)
    stated = [(mode.name, mode.system) for mode in vocabulary.code_modes if mode.system]
    args.systems = [*stated, *args.systems]
    check_systems(dict(args.systems), [mode.name for mode in vocabulary.code_modes])
    if any(mode.codes is None for mode in vocabulary.code_modes):
        raise ValueError("The model was fitted on a tensor without labels, so it knows no codes.")
    if covariates and not args.covariates:
        raise ValueError(f"The model needs --covariates with {[c.name for c in covariates]}.")
    parts, patient = [[mode.name for mode in part] for part in vocabulary.parts], vocabulary.patient
    n_first, counts = len(parts) - len(args.side), vocabulary.count_columns
    if n_first < 1:
        raise ValueError(f"The model takes --side only for {parts[1:]}.")
    events, count = patient_table(args.events, patient, args), args.count or counts[0]
    try:
        cohort = only_chosen(_events(events, patient, parts[:n_first], count, reading, args))
    except MissingColumnError as error:
        advice = f" If they are in other files, give --side for each of {parts[1:]}."
        raise MissingColumnError(f"{error}{advice if n_first > 1 else ''}") from None
    if not len(cohort.X):
        raise ValueError(f"{args.events[0]} has no events, and no patients.")
    if unchosen := [c for c in reading.get("chosen by", []) if c not in choosing_columns(args)]:
        note(f"The model was fitted on rows chosen by {', '.join(unchosen)}. These were not.")
    for path, part, count in zip(args.side, parts[n_first:], counts[n_first:], strict=True):
        side = _events(table_for(cohort, path, args), patient, [part], count, reading, args)
        cohort = cohort.with_side(side)
    return cohort


def _events(
    source: Table,
    patient: str,
    parts: list[list[str]],
    count: str | None,
    reading: dict[str, Any],
    args: Namespace,
) -> Cohort:
    modes = [patient, *(mode for part in parts for mode in part)]
    is_absent = count is None or (count and not has_column(source, count, beside=[patient]))
    if is_absent and not args.count and has_column(source, "count", beside=[patient]):
        count = "count"  # as `cohort` writes it
        note(f"{source.sources[0]}: adding up the column count")
    columns = columns_of(modes, reading)
    options: dict[str, Any] = {"systems": systems_of(modes, args), "progress": shows_progress()}
    return read_events(source, columns, count or None, parts=parts, **options)


def with_covariates(cohort: Cohort, covariates: Sequence[Covariate], args: Namespace) -> Cohort:
    """Read each covariate as it was in training."""
    if not covariates:
        return cohort
    names = [covariate.name for covariate in covariates]
    text = [covariate.name for covariate in covariates if covariate.categories is not None]
    numeric = [name for name in names if name not in text]
    table = table_for(cohort, args.covariates, args)
    cohort = cohort.with_covariates(table, names, text=text, numeric=numeric)
    for covariate, column in zip(covariates, cohort.X.covariates.values(), strict=True):
        n_known, n_strange, _ = covariate.strangers(column)
        if n_unusable := len(column) - n_known + n_strange:
            note(f"Patients whose {covariate.name} is missing or new to the model: {n_unusable:,}")
    return cohort
