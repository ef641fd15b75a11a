"""From a command's files to a labelled cohort."""

import argparse
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ._console import note, shows_progress
from ._options import add_table_options, assignment, at_least, names, table, value_for

if TYPE_CHECKING:
    from ..io import Cohort


def add_cohort_options(parser: argparse.ArgumentParser, labels_required: bool = True) -> None:
    """Add the options that `load_cohort` reads."""
    parser.add_argument("events", metavar="EVENTS", help="CSV (also gzipped) or Parquet")
    add = parser.add_argument_group("events").add_argument
    add("--modes", type=names, required=True, metavar="A,B,C", help="the id column, then the codes")
    add("--count", metavar="COL", help="add up this column (default: count the rows)")
    add_rollup_option(add)
    add(
        "--min-patients",
        type=at_least(1),
        default=1,
        metavar="N",
        help="leave out the codes that fewer patients have",
    )

    add = parser.add_argument_group("outcomes").add_argument
    add("--labels", required=labels_required, metavar="FILE", help="outcomes by patient id")
    add(
        "--target",
        type=names,
        action="extend",
        required=labels_required,
        metavar="COL[,COL]",
        help="the outcome's column, or several",
    )
    add(
        "--kind",
        action="append",
        default=[],
        metavar="[COL=]KIND",
        help="binary, multiclass or numeric (default: by the values)",
    )
    add(
        "--positive",
        action="append",
        default=[],
        metavar="[COL=]CLASS",
        help="the positive class (default: yes, true or 1)",
    )

    add = parser.add_argument_group("covariates and a side matrix").add_argument
    add("--covariates", metavar="FILE", help="age, sex and the like, by patient id")
    add("--covariate-columns", type=names, metavar="A,B", help="which ones (default: all)")
    add("--text", type=names, default=[], metavar="A,B", help="numbers that are categories")
    add("--side", metavar="FILE", help="rows of patient id and one more kind of code")
    add("--side-code", metavar="COL", help="that code's column")
    add("--side-count", metavar="COL", help="add up this column (default: count the rows)")
    add_table_options(parser)


def add_study_options(add_argument: Any, horizon: bool = True) -> None:
    """Add the options that `with_times` and `read_weights` read."""
    add_argument(
        "--time",
        action="append",
        default=[],
        metavar="[OUTCOME=]COL",
        help="the labels' column of times to the event, or to the last contact",
    )
    if horizon:
        add_argument(
            "--horizon", type=float, metavar="T", help="the time by which risks are stated"
        )
    add_argument("--weight", metavar="COL", help="the labels' column of patients' weights")


def with_times(cohort: "Cohort", targets: Sequence[str], args: argparse.Namespace) -> "Cohort":
    for name in targets:
        if column := value_for(name, args.time, targets):
            cohort = cohort.with_times(table(args.labels, args), name, column)
    return cohort


def read_weights(cohort: "Cohort", args: argparse.Namespace) -> Any:
    if not args.weight:
        return None
    weights = cohort.numbers(table(args.labels, args), args.weight)
    is_unknown = weights != weights
    if any((is_unknown & target.labeled).any() for target in cohort.targets.values()):
        raise ValueError(f"Some patients have a label, but no {args.weight}.")
    weights[is_unknown] = 0
    return weights


def add_rollup_option(add_argument: Any) -> None:
    add_argument(
        "--rollup",
        type=assignment,
        action="append",
        default=[],
        metavar="MODE=N|FILE",
        help="group a mode's codes by their first N characters, or by a table of code and group",
    )


def read_rollup(args: argparse.Namespace) -> dict[str, Any]:
    from ..io import read_code_map

    return {
        mode: int(rule) if rule.isdecimal() else read_code_map(table(rule, args), value="group")
        for mode, rule in args.rollup
    }


def load_cohort(args: argparse.Namespace) -> "Cohort":
    """Return the events with the side matrix, the targets and the covariates that were given."""
    from ..io import has_column, read_events

    check_needs(args, labels="target", target="labels", side="side_code", side_code="side")
    check_needs(args, side_count="side", covariate_columns="covariates", text="covariates")
    rollup = read_rollup(args)
    side_rollup = {mode: rollup.pop(mode) for mode in [args.side_code] if mode in rollup}
    reading: dict[str, Any] = {"min_patients": args.min_patients, "progress": shows_progress()}
    cohort = read_events(table(args.events, args), args.modes, args.count, rollup=rollup, **reading)
    if not args.count and has_column(table(args.events, args), "count", beside=args.modes):
        note("Each row counts once. To add up the column count, give --count count.")
    if not cohort.X.nnz:
        raise ValueError(
            f"{args.events} has no events. Left out: {'; '.join(cohort.account.left_out)}."
        )
    if args.side:
        modes = [args.modes[0], args.side_code]
        cohort = cohort.with_side(
            read_events(
                table(args.side, args), modes, args.side_count, rollup=side_rollup, **reading
            )
        )
    for options, targets in groupby(args.target or [], lambda name: target_options(name, args)):
        cohort = cohort.with_labels(table(args.labels, args), list(targets), **options)
    if args.covariates:
        covariates = table(args.covariates, args)
        cohort = cohort.with_covariates(covariates, args.covariate_columns, text=args.text)
    return cohort


def target_options(target: str, args: argparse.Namespace) -> dict[str, Any]:
    """Return the `kind` and the `positive` class that were given for one outcome."""
    targets = [*(args.target or []), *(column for _, column in vars(args).get("code_target", []))]
    return {key: value_for(target, vars(args)[key], targets) for key in ("kind", "positive")}


def check_needs(args: argparse.Namespace, **needs: str) -> None:
    """Refuse an option that would do nothing without another."""
    for option, needed in needs.items():
        if vars(args)[option] and not vars(args)[needed]:
            raise ValueError(f"--{option} needs --{needed}.".replace("_", "-"))
