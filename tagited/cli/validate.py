"""`tagited validate`: measure a saved model on new patients."""

from argparse import Namespace
from functools import partial
from typing import Any

from .._estimators import Supervised
from .._files import csv_writer
from ..evaluation import Drift, MetricRow, validate
from ..io import Cohort
from ..report import write_validation_page
from ._options import check_requires, given_options
from ._results import check_folder, publish
from ._saved import SavedInputs

METRICS = "metrics.csv"
DRIFT = "drift.csv"
PAGE = "validation.html"


def run(args: Namespace) -> None:
    check_requires(args, target="labels", group="labels", compare="labels", weight="labels")
    check_folder(args, [METRICS, DRIFT, PAGE])
    inputs = SavedInputs(args)
    if not isinstance(inputs.estimator, Supervised):
        raise ValueError("The model must predict outcomes of patients.")
    cohort, y = inputs.read_labelled() if args.labels else (inputs.read_unlabelled(), None)
    validation = validate(
        inputs.estimator,
        cohort.X,
        y,
        sample_weight=inputs.read_weights(cohort),
        groups=_read_columns(inputs, cohort, args.group, kind="text"),
        others=_read_columns(inputs, cohort, args.compare, kind="numeric"),
        **given_options(args, "thresholds horizon seed"),
    )
    writers = {
        METRICS: csv_writer([MetricRow._fields, *validation.metrics]) if y else None,
        DRIFT: csv_writer([Drift._fields, *validation.drift]),
        PAGE: partial(write_validation_page, validation, title=args.title),
    }
    publish(args.out, writers, f"{cohort.account}\n\n{validation}")


def _read_columns(inputs: SavedInputs, cohort: Cohort, names: list[str], kind: str) -> Any:
    """Return {name: values} as "text" or "numeric", from the labels or else the covariates."""
    columns = {}
    for name in names:
        table = inputs.labels
        if inputs.args.covariates and not inputs.has_column(table, name):
            covariates = inputs.patient_table(inputs.args.covariates)
            table = covariates if inputs.has_column(covariates, name) else table
        options: Any = {kind: name}
        columns[name] = cohort.with_covariates(table, name, **options).X.covariates[name]
    return columns or None
