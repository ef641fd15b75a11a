"""`tagited predict`: score new patients with a saved model."""

import sys
from argparse import Namespace
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from .._estimators import load
from .._files import write_csv
from .._model import Model, Output, held_values
from .._tensor import CountTensor
from ._console import note
from ._saved import read_records, with_covariates

Columns = list[tuple[str, NDArray]]


def run(args: Namespace) -> None:
    estimator = load(args.model)
    model = replace(estimator.model_, n_threads=args.threads, allow_drift=args.allow_drift)
    mode, predicted = model.vocabulary.mode_number(args.mode or 0), model.head.endpoints
    if predicted and not args.loadings and mode not in {endpoint.mode for endpoint in predicted}:
        modes = sorted({model.vocabulary.modes[endpoint.mode] for endpoint in predicted})
        raise ValueError(f"The model predicts for the modes {modes}: choose one with --mode.")
    cohort = with_covariates(read_records(estimator, args), model.head.covariates, args)
    X = cohort.X
    assert X.labels is not None

    columns = [(X.modes[mode], X.labels[mode]), *_predictions(model, X, mode)]
    known, events = model.known(X).all_events, X.all_events
    if mode == 0:
        columns += [("events", events), ("known_events", known)]
        columns.append(("no_known_event", (known == 0).astype(int)))
        if any(covariate.categories is None for covariate in model.head.covariates):
            is_held = np.any(list(held_values(model.head.covariates, X).values()), axis=0)
            columns.append(("covariate_held", is_held.astype(int)))
    if args.times:
        columns += _risks(model, X, args.times)
    if args.reasons:
        columns += _reasons(model, X, args.reasons)
    if args.loadings or not predicted:
        columns += zip(model.names, model.loadings(X, mode).T, strict=True)

    for step in cohort.account.steps:
        if step.cause and step.count:
            lost = f"{step.unit.capitalize()} left out ({step.cause})"
            note(f"{lost}: {step.count:,} in {step.source}")
        elif step.count is None and step.source != "tensor":
            note(f"{step.source}: {step.what}")
    unknown = (events - known)[~np.isclose(events, known, 1e-12, 0)].sum()
    share = unknown / (events.sum() or 1)
    note(
        f"Events with unknown codes, ignored: {unknown:,.10g} of {events.sum():,.10g} ({share:.1%})"
    )
    note(f"Patients with no known event: {(known == 0).sum():,} of {len(X):,}")
    header, values = zip(*columns, strict=True)
    write_csv(sys.stdout, chain([header], zip(*(v.tolist() for v in values), strict=True)))


def _predictions(model: Model, X: CountTensor, mode: int) -> Columns:
    outputs = [output for output in model.head.outputs if output.endpoint.mode == mode]
    values, columns = model.expectations(X) if outputs else {}, []
    for output in outputs:
        name, column = output.endpoint.name, values[output.key]
        if output.endpoint.is_logged:  # undoing the logarithm gives no mean
            name, column = f"typical({name})", np.expm1(column.clip(0, 700))
        columns.append((_risk_name(output) if output.is_risk else name, column))
    return columns


def _risk_name(output: Output, by: str = "") -> str:
    positive = output.spelling or (output.endpoint.class_names or "01")[1]
    return f"p({output.endpoint.name}={positive}{by})"


def _risks(model: Model, X: CountTensor, times: list[float]) -> Columns:
    outputs = [each for each in model.head.outputs if each.endpoint.baseline]
    scores = model.scores(X)
    if not outputs:
        raise ValueError("--times needs a model of a time to event.")
    return [
        (_risk_name(output, f" by {time:g}"), column)
        for output in outputs
        for time, column in zip(
            times, output.endpoint.risks(scores[output.name], times).T, strict=True
        )
    ]


def _reasons(model: Model, X: CountTensor, top: int) -> Columns:
    outputs, columns = [output for output in model.head.outputs if not output.endpoint.mode], []
    if not outputs:
        raise ValueError("--reasons needs a model that predicts for patients.")
    for output in outputs:
        cells = np.full((top, len(X)), "", object)
        for patient, reasons in enumerate(model.reasons(X, output.name, top)):
            for place, (name, contribution, codes) in enumerate(reasons):
                behind = f": {', '.join(codes)}" if codes else ""
                cells[place, patient] = f"{name} ({contribution:+.2g}){behind}"
        columns += [
            (f"reason {place} for {output.name}", own) for place, own in enumerate(cells, 1)
        ]
    return columns
