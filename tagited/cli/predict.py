"""`tagited predict`: score new patients with a saved model."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._estimators import load
from .._files import write_csv
from .._model import Covariate, Model, UnknownCodesWarning
from .._tensor import CountTensor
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
    add("--side", action="append", default=[], metavar="FILE", help="once for each side matrix")
    add("--count", metavar="COL", help="add up this column (default: the model's)")
    add("--mode", metavar="MODE", help="score this mode's codes instead of the patients")
    add("--loadings", action="store_true", help="add each phenotype's events as columns")
    add_run_options(parser, seed=False)
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    model = replace(load(args.model).model_, n_threads=args.threads)
    mode, predicted = model.vocabulary.mode_number(args.mode or 0), model.head.endpoints
    if predicted and not args.loadings and mode not in {endpoint.mode for endpoint in predicted}:
        modes = sorted({model.vocabulary.modes[endpoint.mode] for endpoint in predicted})
        raise ValueError(f"The model predicts for the modes {modes}: choose one with --mode.")
    cohort = _read(model, args)
    X = cohort.X
    assert X.labels is not None

    with warnings.catch_warnings(action="ignore", category=UnknownCodesWarning):
        columns = [(X.modes[mode], X.labels[mode]), *_predictions(model, X, mode)]
        known, events = model.known_events(X), X.all_events
        if mode == 0:
            columns += [("events", events), ("known_events", known)]
            columns.append(("no_known_event", (known == 0).astype(int)))
        if args.loadings or not predicted:
            columns += zip(model.names, model.loadings(X, mode).T, strict=True)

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


def _read(model: Model, args: argparse.Namespace) -> "Cohort":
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
    cohort = reduce(lambda cohort, side: cohort.with_side(side), parts)
    return _with_covariates(cohort, covariates, args) if covariates else cohort


def _events(args: argparse.Namespace, path: str, modes: list[str], count: str | None) -> "Cohort":
    from ..io import has_column, read_events

    source = table(path, args)
    is_absent = count is None or (count and not has_column(source, count, beside=modes))
    if is_absent and not args.count and has_column(source, "count", beside=modes):
        count = "count"  # as `cohort` writes it
        note(f"{path}: adding up the column count")
    return read_events(source, modes, count or None, progress=shows_progress())


def _with_covariates(
    cohort: "Cohort", covariates: Sequence[Covariate], args: argparse.Namespace
) -> "Cohort":
    """Read each covariate as it was in training."""
    names = [covariate.name for covariate in covariates]
    text = [covariate.name for covariate in covariates if covariate.categories is not None]
    cohort = cohort.with_covariates(table(args.covariates, args), names, text=text)
    for covariate, column in zip(covariates, cohort.X.covariates.values(), strict=True):
        n_known, n_strange, _ = covariate.strangers(column)
        if n_unusable := len(column) - n_known + n_strange:
            note(f"Patients whose {covariate.name} is missing or new to the model: {n_unusable:,}")
    return cohort


def _predictions(model: Model, X: CountTensor, mode: int) -> Columns:
    outputs = [output for output in model.head.outputs if output.endpoint.mode == mode]
    values, columns = model.expectations(X) if outputs else {}, []
    for output in outputs:
        name, column = output.endpoint.name, values[output.key]
        name = f"p({name}={output.spelling})" if output.is_class else name
        columns.append(
            (name, np.expm1(column.clip(0, 700)) if output.endpoint.is_logged else column)
        )
    return columns
