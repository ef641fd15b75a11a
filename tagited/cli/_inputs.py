"""From a command's files to a labelled cohort."""

import argparse
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ._console import note, shows_progress
from ._options import (
    add_row_options,
    add_table_options,
    assignment,
    at_least,
    names,
    patient_table,
    table,
    value_for,
)

if TYPE_CHECKING:
    from ..io import Cohort, Table

FORMATS = "CSV, Parquet, Excel, Stata, SAS or a zip; several files, or a glob, are one table"


def add_cohort_options(parser: argparse.ArgumentParser, labels_required: bool = True) -> None:
    """Add the options that `load_cohort` reads."""
    parser.add_argument("events", nargs="+", metavar="EVENTS", help=FORMATS)
    add = parser.add_argument_group("events").add_argument
    add("--modes", type=names, required=True, metavar="A,B,C", help="the id column, then the codes")
    wide: dict[str, Any] = {
        "type": assignment,
        "action": "append",
        "default": [],
        "metavar": "MODE=COLS",
    }
    add("--columns", **wide, help="columns that each hold a code, as dx1,dx2 or dx1..dx25")
    add("--flags", **wide, help="a column for each code, as aspirin..warfarin")
    add(
        "--yes",
        type=names,
        metavar="V,V",
        help="the values of those that count (default: all but no)",
    )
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

    add = parser.add_argument_group("covariates and more tables of events").add_argument
    add("--covariates", metavar="FILE", help="age, sex and the like, by patient id")
    add("--covariate-columns", type=names, metavar="A,B", help="which ones (default: all)")
    add("--text", type=names, default=[], metavar="A,B", help="numbers that are categories")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--side",
        **repeated,
        metavar="FILE",
        help="one more kind of code by patient; may be repeated",
    )
    add("--side-code", **repeated, metavar="COL", help="that code's column, for each --side")
    add("--side-count", **repeated, metavar="[CODE=]COL", help="add up this column")
    add_row_options(parser)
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


def table_for(cohort: "Cohort", path: str, args: argparse.Namespace) -> "Table":
    return patient_table(path, cohort.X.modes[0], args)


def with_times(cohort: "Cohort", targets: Sequence[str], args: argparse.Namespace) -> "Cohort":
    for name in targets:
        if column := value_for(name, args.time, targets):
            cohort = cohort.with_times(table_for(cohort, args.labels, args), name, column)
    return cohort


def read_weights(cohort: "Cohort", args: argparse.Namespace) -> Any:
    if not args.weight:
        return None
    weights = cohort.numbers(table_for(cohort, args.labels, args), args.weight)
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


def wide_columns(args: argparse.Namespace) -> dict[str, Any]:
    """Return what --columns, --flags and --yes say, as plain data that a model can keep."""
    wide = dict[str, dict[str, list[str]]](columns={}, flags={})
    for option, own in wide.items():
        for mode, columns in vars(args)[option]:
            if mode not in [*args.modes[1:], *args.side_code]:
                raise ValueError(f"--{option} names {mode!r}, which is not a code in --modes.")
            own.setdefault(mode, []).extend(names(columns))
    if both := wide["columns"].keys() & wide["flags"].keys():
        raise ValueError(f"{min(both)} cannot have both --columns and --flags.")
    return wide | {"yes": args.yes}


def columns_of(modes: Sequence[str], wide: dict[str, Any]) -> dict[str, Any]:
    """Return the `modes` of `read_events`."""
    from ..io import Flags

    if len(set(modes)) < len(modes):
        raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
    flags = {mode: Flags(own, wide.get("yes")) for mode, own in wide.get("flags", {}).items()}
    return {mode: (wide.get("columns", {}) | flags).get(mode, mode) for mode in modes}


def load_cohort(args: argparse.Namespace) -> "Cohort":
    """Return the events with the other parts, the targets and the covariates that were given."""
    check_needs(args, labels="target", target="labels", side="side_code", side_code="side")
    check_needs(args, side_count="side", covariate_columns="covariates", text="covariates")
    check_needs(args, yes="flags")
    if len(args.side) != len(args.side_code):
        raise ValueError("Give one --side-code for each --side.")
    patient, rollup = args.modes[0], read_rollup(args)
    side_rollups = [{m: rollup.pop(m) for m in [mode] if m in rollup} for mode in args.side_code]
    events = patient_table(args.events, patient, args, is_events=True)
    cohort = _events(events, args.modes, args.count, rollup, args)
    for path, mode, own in zip(args.side, args.side_code, side_rollups, strict=True):
        count = value_for(mode, args.side_count, args.side_code)
        side = _events(table_for(cohort, path, args), [patient, mode], count, own, args)
        cohort = cohort.with_side(side)
    for options, targets in groupby(args.target or [], lambda name: target_options(name, args)):
        cohort = cohort.with_labels(table_for(cohort, args.labels, args), list(targets), **options)
    if args.covariates:
        covariates = table_for(cohort, args.covariates, args)
        cohort = cohort.with_covariates(covariates, args.covariate_columns, text=args.text)
    return cohort


def _events(
    source: "Table", modes: list[str], count: str | None, rollup: dict, args: argparse.Namespace
) -> "Cohort":
    from ..io import read_events

    options = {"rollup": rollup, "min_patients": args.min_patients, "progress": shows_progress()}
    cohort = read_events(source, columns_of(modes, wide_columns(args)), count, **options)
    if cohort.X.origin.count == "":
        option = "--count" if modes is args.modes else "--side-count"
        note(f"Each row counts once. To add up the column count, give {option} count.")
    for part in (part for part in cohort.X.parts if not part.nnz):
        causes = "; ".join(cohort.account.left_out)
        raise ValueError(
            f"{source.sources[0]} has no events of {part.modes[1]}. Left out: {causes}."
        )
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
