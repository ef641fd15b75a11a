"""`tagited export`: a saved model as one SQL query."""

from argparse import Namespace

from .._estimators import Supervised, load
from ._options import given_options
from ._schema import FileSchema


def run(args: Namespace) -> None:
    estimator = load(args.model)
    schema = FileSchema.from_metadata(estimator.metadata_)
    if not isinstance(estimator, Supervised):
        raise ValueError("The model predicts nothing, so it has no score to write in SQL.")
    if schema.split:
        raise ValueError(
            "The model cannot be written exactly in SQL: its cells list several codes."
        )
    for mode, names in schema.found.items():  # SQL has no ranges of columns
        columns_by_mode = schema.flags if mode in schema.flags else schema.columns
        columns_by_mode[mode] = names
    options = given_options(args, "covariates count loadings")
    query = estimator.to_sql(
        args.table, args.sql, columns=schema.wide_modes, missing=schema.missing, **options
    )
    print(query)
