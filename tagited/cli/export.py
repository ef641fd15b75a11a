"""`tagited export`: a saved model as one SQL query."""

from argparse import Namespace
from dataclasses import replace

from .._estimators import Supervised, load
from .._tables import Flags
from ._inputs import describe_columns
from ._options import pick
from ._saved import LAYOUT


def run(args: Namespace) -> None:
    estimator = load(args.model)
    layout = estimator.metadata_.get(LAYOUT, {})
    if not isinstance(estimator, Supervised):
        raise ValueError("The model predicts nothing, so it has no score to write in SQL.")
    if layout.get("split"):
        raise ValueError(
            "The model cannot be written exactly in SQL: its cells list several codes."
        )
    columns = describe_columns(layout)
    for mode, found in layout.get("found", {}).items():  # with the ranges spelled out
        flags = columns.get(mode)
        columns[mode] = replace(flags, columns=found) if isinstance(flags, Flags) else found
    options = pick(args, "covariates count loadings")
    print(
        estimator.to_sql(
            args.table, args.sql, columns=columns, missing=layout.get("missing", ()), **options
        )
    )
