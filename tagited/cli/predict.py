"""`tagited predict`: score new patients with a saved model."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import check_choice
from .._files import write_columns
from .._model import (
    Covariate,
    Model,
    Output,
    Scoring,
    as_dense,
    covariate_columns,
    find_members,
    list_reasons,
    project_mode,
    score_checked,
)
from .._tensor import PATIENT_MODE
from .._types import Floats, Integers, Mask
from ..io import Account
from ._console import note
from ._options import find_phenotype
from ._saved import SavedInputs


def run(args: Namespace) -> None:
    inputs = SavedInputs(args)
    model = replace(inputs.model, allow_drift=args.allow_drift)
    mode = model.vocabulary.mode_number(args.mode or PATIENT_MODE)
    is_on_codes = mode != PATIENT_MODE
    outputs = [output for output in model.head.outputs if output.task.mode == mode]
    _check_options(args, model, outputs, is_on_codes)

    cohort = inputs.read_unlabelled()
    X = cohort.X
    scoring = score_checked(model, X, for_head=bool(model.head.tasks))
    predictions = [_predict(scoring, output) for output in outputs]
    columns = [(X.modes[mode], X._get_labels(mode)), *predictions]
    if not is_on_codes:
        columns += _describe_records(scoring).items()
    for output in outputs:
        if args.times and output.task.is_survival:
            names = [_name_risk(output, f" by {time:g}") for time in args.times]
            risks = output.task.risks(scoring.scores[output.name], args.times)
            columns += zip(names, risks.T, strict=True)

    rows = _list_members(scoring, args.members) if args.members else np.arange(X.shape[mode])
    is_ranked = args.ranked or args.top
    if is_ranked:
        _, first_scores = predictions[0]
        rows = rows[np.argsort(-first_scores[rows], kind="stable")][: args.top]
    columns = [(name, values[rows]) for name, values in columns]
    if is_ranked:
        columns.insert(1, ("rank", np.arange(len(rows)) + 1))

    # Reasons and loadings are costly, so they are found only for the rows that are written.
    selects_patients = (is_ranked or args.members) and not is_on_codes
    kept = Scoring(model, X[rows]) if selects_patients else scoring
    if args.reasons:
        descriptions = inputs.schema.descriptions | inputs.read_descriptions(inputs.modes)
        for output in outputs:
            columns += _tabulate_reasons(kept, output.name, args.reasons, descriptions)
    if args.loadings or not outputs:
        loadings = project_mode(model, X, mode)[rows] if is_on_codes else as_dense(kept.loadings)
        columns += zip(model.names, loadings.T, strict=True)
    _report_left_out(cohort.account, scoring)
    write_columns(sys.stdout, columns)


def _check_options(args: Namespace, model: Model, outputs: list[Output], is_on_codes: bool) -> None:
    """Refuse the options that need more than the chosen mode's `outputs`."""
    if model.head.tasks and not (outputs or args.loadings):
        modes = sorted({model.vocabulary.modes[task.mode] for task in model.head.tasks})
        raise ValueError(f"The model predicts for the modes {modes}: choose one with --mode.")
    if (args.reasons or args.members) and is_on_codes:
        raise ValueError("--reasons and --members are for patients, and not for codes.")
    if (args.reasons or args.ranked or args.top) and not outputs:
        raise ValueError("--reasons, --ranked and --top need a model that predicts for patients.")
    if args.times and not any(output.task.is_survival for output in outputs):
        raise ValueError("--times needs a model of a time to event.")


def _list_members(scoring: Scoring, name: str) -> Integers:
    """Return the rows of a phenotype's members. A number stands for "phenotype N"."""
    names = scoring.model.names
    name = find_phenotype(name, names)
    check_choice("--members", name, names)
    return find_members(scoring.loadings)[:, [names.index(name)]].nonzero()[0]


def _predict(scoring: Scoring, output: Output) -> tuple[str, Floats]:
    """Return the name and the values of an output's column."""
    values = scoring.expectations[output.key]
    if output.task.is_logged:  # undoing the logarithm gives no mean
        return f"typical({output.name})", np.expm1(values.clip(0, 700))  # exp overflows at 710
    return _name_risk(output) if output.is_risk else output.name, values


def _name_risk(output: Output, by: str = "") -> str:
    """Return a column name such as "p(stay=yes)" or "p(died=1 by 365)"."""
    # The output of a time to event has no class, so its task spells the event, or else 1 does.
    positive = output.spelling or (output.task.class_names or "01")[1]
    return f"p({output.task.name}={positive}{by})"


def _describe_records(scoring: Scoring) -> dict[str, NDArray]:
    """Return the columns that say how much of each record the model could use."""
    columns = {
        "events": scoring.tensor.all_events,
        "known_events": scoring.known.all_events,
        "no_known_event": 1 - _has_evidence(scoring),
    }
    covariates = scoring.model.head.covariates
    if not all(covariate.categories for covariate in covariates):
        is_clipped = map(Covariate.is_clipped, covariates, covariate_columns(covariates, scoring.X))
        columns["covariate_held"] = np.any(list(is_clipped), axis=0).astype(int)
    return columns


def _has_evidence(scoring: Scoring) -> Mask:
    """Return which patients have an event that the model can use."""
    if scoring.model.sparse:  # a known code counts even beside an unknown one
        return np.diff(scoring.code_totals.indptr) > 0
    return scoring.known.all_events > 0


def _tabulate_reasons(
    scoring: Scoring, output: str, top: int, descriptions: Mapping[str, Any]
) -> list[tuple[str, NDArray]]:
    """Return a column for each patient's first reason, second reason and so on."""
    cells = np.full((top, len(scoring.X)), "", object)
    for patient, reasons in enumerate(list_reasons(scoring, output, top, descriptions)):
        for place, reason in enumerate(reasons):
            cells[place, patient] = f"{reason} ({reason.contribution:+.2g})"
    return [(f"reason {n} for {output}", column) for n, column in enumerate(cells, 1)]


def _report_left_out(account: Account, scoring: Scoring) -> None:
    """Say on standard error what was left out in reading, and in scoring."""
    for step in account.steps:
        if step.cause and step.count:
            unit = step.unit.capitalize()
            note(f"{unit} left out ({step.cause}): {step.count:,} in {step.source}")
        elif step.count is None and step.source != "tensor":  # a remark on a file
            note(f"{step.source}: {step.what}")
    if scoring.model.sparse and any(part._unpaired for part in scoring.X.parts):
        note("Where a row lacks one code, its others still count.")
    events = scoring.tensor.all_events
    n_unknown = scoring.count_events_beyond(scoring.known)
    share = n_unknown / (events.sum() or 1)
    note(
        f"Events with unknown codes, ignored: {n_unknown:,.10g} of {events.sum():,.10g} "
        f"({share:.1%})"
    )
    note(f"Patients with no known event: {(~_has_evidence(scoring)).sum():,} of {len(events):,}")
