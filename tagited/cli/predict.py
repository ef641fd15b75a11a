"""`tagited predict`: score new patients with a saved model."""

import argparse
import sys
import warnings
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._estimators import UnknownCodesWarning, load
from .._spreadsheets import write_csv
from .._tensor import CountTensor
from ..report import outputs_of, predicted
from ._console import note, shows_progress
from ._options import add_run_options, add_table_options, table

if TYPE_CHECKING:
    from ..io import Cohort

Columns = list[tuple[str, NDArray]]


def register(subparsers: Any) -> None:
    summary = "score patients with a saved model; writes CSV to standard output"
    parser = subparsers.add_parser("predict", help=summary, description=summary)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model.npz")
    add("events", metavar="EVENTS", help="a table with the columns that the model was fitted on")
    add("--covariates", metavar="FILE", help="needed if the model has covariates")
    add("--side", metavar="FILE", help="needed if the model has a side matrix")
    add("--count", metavar="COL", help="add up this column (default: the model's)")
    add("--mode", metavar="MODE", help="score this mode's codes instead of the patients")
    add("--loadings", action="store_true", help="add each phenotype's events as columns")
    add_run_options(parser, seed=False)
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    model = load(args.model).set_params(n_threads=args.threads)
    mode = model.vocabulary_.mode_number(args.mode or 0)
    if outputs_of(model) and not args.loadings and mode not in {o.mode for o in outputs_of(model)}:
        modes = sorted({model.vocabulary_.modes[output.mode] for output in outputs_of(model)})
        raise ValueError(f"The model predicts for the modes {modes}: choose one with --mode.")
    cohort = _read(model, args)
    X = cohort.X
    assert X.labels is not None

    with warnings.catch_warnings(action="ignore", category=UnknownCodesWarning):
        columns = [(X.modes[mode], X.labels[mode]), *_predictions(model, X, mode)]
        known, events = model.known_events(X), X.events + (0 if X.side is None else X.side.events)
        if mode == 0:
            columns += [("events", events), ("known_events", known)]
            columns.append(("no_known_event", (known == 0).astype(int)))
        if args.loadings or not outputs_of(model):
            columns += zip(model.phenotype_names_, model.transform(X, mode).T, strict=True)

    for cause, count in cohort.account.left_out.items():
        note(f"Rows left out ({cause}): {count:,}")
    unknown = (events - known)[~np.isclose(events, known, 1e-12, 0)].sum()
    share = unknown / (events.sum() or 1)
    note(
        f"Events with unknown codes, ignored: {unknown:,.10g} of {events.sum():,.10g} ({share:.1%})"
    )
    note(f"Patients with no known event: {(known == 0).sum():,} of {len(X):,}")
    header, values = zip(*columns, strict=True)
    write_csv(sys.stdout, chain([header], zip(*(v.tolist() for v in values), strict=True)))


def _read(model: Any, args: argparse.Namespace) -> "Cohort":
    vocabulary, covariates = model.vocabulary_, getattr(model, "covariates_", [])
    if vocabulary.codes[0] is None:
        raise ValueError("The model was fitted on a tensor without labels, so it knows no codes.")
    if bool(args.side) != vocabulary.has_side:
        has = "a side matrix: give" if vocabulary.has_side else "no side matrix: leave out"
        raise ValueError(f"The model has {has} --side.")
    if covariates and not args.covariates:
        raise ValueError(f"The model needs --covariates with {[c.name for c in covariates]}.")

    patient, *modes = vocabulary.modes
    tensor_modes, side_modes = modes[: vocabulary.order - 1], modes[vocabulary.order - 1 :]
    counts = model.metadata_ | ({"count": args.count} if args.count else {})
    cohort = _events(args.events, [patient, *tensor_modes], counts.get("count", ...), args)
    if args.side:
        count = counts.get("side_count", ...)
        cohort = cohort.with_side(_events(args.side, [patient, *side_modes], count, args))
    return _with_covariates(cohort, covariates, args) if covariates else cohort


def _events(path: str, modes: list[str], count: Any, args: argparse.Namespace) -> "Cohort":
    from ..io import has_column, read_events

    source = table(path, args)
    if count is ...:  # a model saved from Python does not say how its table was counted
        count = "count" if has_column(source, "count", beside=modes) else None
        note(f"{path}: {'adding up the column count' if count else 'counting each row once'}")
    return read_events(source, modes, count, progress=shows_progress())


def _with_covariates(cohort: "Cohort", covariates: list[Any], args: argparse.Namespace) -> "Cohort":
    """Read each covariate as it was in training."""
    names = [covariate.name for covariate in covariates]
    text = [covariate.name for covariate in covariates if covariate.categories is not None]
    cohort = cohort.with_covariates(table(args.covariates, args), names, text=text)
    for covariate, column in zip(covariates, cohort.X.covariates.values(), strict=True):
        n_known, n_strange, _ = covariate.strangers(column)
        if n_unusable := len(column) - n_known + n_strange:
            note(f"Patients whose {covariate.name} is missing or new to the model: {n_unusable:,}")
    return cohort


def _predictions(model: Any, X: CountTensor, mode: int) -> Columns:
    outputs = [output for output in outputs_of(model) if output.mode == mode]
    values, columns = predicted(model, X) if outputs else {}, []
    for output in outputs:
        column = values[output.key]
        name = f"p({output.outcome}={output.spelling})" if output.is_class else output.outcome
        columns.append((name, np.expm1(column.clip(0, 700)) if output.logged else column))
    return columns
