"""`tagited validate`: measure a saved model on new labelled patients."""

from argparse import Namespace
from functools import partial

from .._estimators import load
from .._files import Writer, csv_writer, write_folder
from ..evaluation import THRESHOLDS, MetricRow, validate
from ..io import has_column
from ..report import write_validation_page
from ._console import say
from ._inputs import read_weights, table_for
from ._results import check_folder, missing_for_pages
from ._saved import read_labelled

METRICS, PAGE = "metrics.csv", "validation.html"


def run(args: Namespace) -> None:
    check_folder(args, [METRICS, PAGE])
    estimator = load(args.model).set_params(n_threads=args.threads)
    cohort, y = read_labelled(estimator, args)
    groups: dict = {}
    for name in args.group:
        sources = [table_for(cohort, path, args) for path in (args.labels, args.covariates) if path]
        source = next(
            (own for own in sources if has_column(own, name, beside=cohort.X.modes[:1])), sources[0]
        )
        groups[name] = cohort.with_covariates(source, name, text=name).X.covariates[name]
    validation = validate(
        estimator,
        cohort.X,
        y,
        sample_weight=read_weights(cohort, args),
        groups=groups or None,
        thresholds=args.thresholds or THRESHOLDS,
        horizon=args.horizon,
        seed=args.seed,
    )
    writers: dict[str, Writer] = {METRICS: csv_writer([MetricRow._fields, *validation.metrics])}
    if not (no_page := missing_for_pages()):
        writers[PAGE] = partial(write_validation_page, validation, title=args.title)
    write_folder(args.out, writers)
    say(f"{cohort.account}\n\n{validation}\n\nWrote {', '.join(writers)} to {args.out}")
    if no_page:
        (args.out / PAGE).unlink(missing_ok=True)  # it would describe an earlier validation
        say(f"No page was written. {no_page}")
