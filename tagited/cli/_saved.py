"""Reading new patients, and their labels, as a saved model's training patients were read."""

import argparse
from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._model import Covariate, Endpoint, Model
from .._tensor import matching_codes
from ._console import note, shows_progress
from ._inputs import with_times
from ._options import table, value_for

if TYPE_CHECKING:
    from ..io import Cohort, Target

PLAIN_POSITIVES = ("1", "yes", "y", "true", "t")  # a file may spell one of these as another


def read_labelled(model: Model, args: argparse.Namespace) -> tuple["Cohort", dict[str, NDArray]]:
    """Return the cohort, and its labels for each of the model's outcomes."""
    endpoints = model.head.endpoints
    columns = args.target or [endpoint.name for endpoint in endpoints]
    if not endpoints or any(endpoint.mode for endpoint in endpoints):
        raise ValueError("The model must predict outcomes of patients, and no others.")
    if len(columns) != len(endpoints):
        raise ValueError(
            f"--target needs a column for each of {[each.name for each in endpoints]}."
        )
    cohort = read_records(model, args)
    for endpoint, column in zip(endpoints, columns, strict=True):
        positive, kind = value_for(column, args.positive, columns), _kind(endpoint)
        if (
            kind == "binary"
            and endpoint.classes
            and endpoint.spellings[1].lower() not in PLAIN_POSITIVES
        ):
            positive = positive or endpoint.spellings[1]
        cohort = cohort.with_labels(table(args.labels, args), column, kind=kind, positive=positive)
    cohort = with_covariates(with_times(cohort, columns, args), model.head.covariates, args)
    return cohort, {
        e.name: _labels(e, cohort.targets[c]) for e, c in zip(endpoints, columns, strict=True)
    }


def _kind(endpoint: Endpoint) -> Any:
    if endpoint.classes is None:
        return "binary" if endpoint.baseline else "numeric"
    return "binary" if len(endpoint.classes) == 2 else "multiclass"


def _labels(endpoint: Endpoint, target: "Target") -> NDArray:
    if endpoint.baseline:
        if target.follow_up is None:
            raise ValueError(f"{endpoint.name} is a time to event: name its times with --time COL.")
        return target.survival
    if endpoint.classes is None:
        return np.log1p(target.values) if endpoint.is_logged else target.values
    places = np.nan_to_num(target.values).astype(int) if target.kind == "binary" else None
    if places is None:
        places = matching_codes(target.values, endpoint.spellings)
        if (strange := (places < 0) & target.labeled).any():
            value = target.values[strange.argmax()]
            raise ValueError(
                f"{endpoint.name} holds {value!r}, but its classes are {endpoint.spellings}."
            )
    return np.ma.masked_array(np.array(endpoint.classes)[places], ~target.labeled)


def read_records(model: Model, args: argparse.Namespace) -> "Cohort":
    vocabulary, covariates = model.vocabulary, model.head.covariates
    if any(mode.codes is None for mode in vocabulary.code_modes):
        raise ValueError("The model was fitted on a tensor without labels, so it knows no codes.")
    modes = [[vocabulary.patient, *(mode.name for mode in part)] for part in vocabulary.parts]
    if len(args.side) != len(modes) - 1:
        raise ValueError(f"The model needs --side for each of {[own[1:] for own in modes[1:]]}.")
    if covariates and not args.covariates:
        raise ValueError(f"The model needs --covariates with {[c.name for c in covariates]}.")
    counts = [
        vocabulary.count_columns[0] if args.count is None else args.count,
        *vocabulary.count_columns[1:],
    ]
    parts = map(partial(_events, args), [args.events, *args.side], modes, counts)
    return reduce(lambda cohort, side: cohort.with_side(side), parts)


def _events(args: argparse.Namespace, path: str, modes: list[str], count: str | None) -> "Cohort":
    from ..io import has_column, read_events

    source = table(path, args)
    is_absent = count is None or (count and not has_column(source, count, beside=modes))
    if is_absent and not args.count and has_column(source, "count", beside=modes):
        count = "count"  # as `cohort` writes it
        note(f"{path}: adding up the column count")
    return read_events(source, modes, count or None, progress=shows_progress())


def with_covariates(
    cohort: "Cohort", covariates: Sequence[Covariate], args: argparse.Namespace
) -> "Cohort":
    """Read each covariate as it was in training."""
    if not covariates:
        return cohort
    names = [covariate.name for covariate in covariates]
    text = [covariate.name for covariate in covariates if covariate.categories is not None]
    cohort = cohort.with_covariates(table(args.covariates, args), names, text=text)
    for covariate, column in zip(covariates, cohort.X.covariates.values(), strict=True):
        n_known, n_strange, _ = covariate.strangers(column)
        if n_unusable := len(column) - n_known + n_strange:
            note(f"Patients whose {covariate.name} is missing or new to the model: {n_unusable:,}")
    return cohort
