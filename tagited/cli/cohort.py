"""`tagited cohort`: from dated tables to the events and labels that `fit` reads."""

import argparse
from pathlib import Path
from typing import Any

from ._console import say, shows_progress
from ._inputs import add_rollup_option, check_needs, read_rollup
from ._options import add_table_options, at_least, table
from ._results import check_folder

EVENTS, LABELS = "events.csv", "labels.csv"
EXAMPLE = """\
A table is its file, then KEY=VALUE words. Each needs patient=COL and date=COL, and may have
where=COL:VALUE,VALUE to read only some rows.

  --events         codes=COL,COL or codes=MODE:COL; optionally count=COL, visit=COL
  --outcome        optionally name=NAME, and amount=COL for a sum
  --index-date     optionally pick=first
  --follow-up-end  optionally pick=last, or start=COL for periods

example:
  tagited cohort --events claims.csv patient=id date=day codes=diagnosis,medicine \\
    --index-date 2023-12-31 --observation-days 365 \\
    --outcome stays.csv patient=id date=admitted name=stay \\
    --prediction-days 180 --follow-up-end 2024-12-31 --out cohort
"""


def register(subparsers: Any) -> None:
    summary = "build events and labels from dated tables"
    parser = subparsers.add_parser(
        "cohort",
        help=summary,
        description=summary,
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the two files")
    a_table = {"nargs": "+", "metavar": ("FILE", "KEY=VALUE")}
    a_date = {"nargs": "+", "metavar": ("DATE|FILE", "KEY=VALUE")}

    group = parser.add_argument_group("events")
    add = group.add_argument
    add("--events", **a_table, action="append", required=True, help="one table, or two to pair")
    add("--index-date", **a_date, required=True, help="the last day that is observed")
    add("--observation-days", type=at_least(1), required=True, metavar="N", help="days observed")
    pairing = group.add_mutually_exclusive_group().add_argument
    pairing("--same-visit", action="store_true", help="pair the rows of one visit")
    pairing("--within-days", type=at_least(0), metavar="K", help="pair rows at most K days apart")
    add("--unit", choices=["pair", "visit", "day", "patient"], help="what a pairing counts")
    add("--timezone", metavar="ZONE", help="of the times that state none, as America/New_York")
    add_rollup_option(add)

    add = parser.add_argument_group("outcome (leave it out for patients to score)").add_argument
    add("--outcome", **a_table, help="a row for each occurrence")
    add("--gap-days", type=at_least(0), default=0, metavar="N", help="days skipped (default: 0)")
    add("--prediction-days", type=at_least(1), metavar="N", help="days in which it counts")
    add("--follow-up-end", **a_date, help="the last day on which it would be recorded")
    add_table_options(parser, dates=True)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from ..io import Outcome, build_cohort

    check_needs(args, outcome="prediction_days", prediction_days="outcome")
    check_needs(args, outcome="follow_up_end", follow_up_end="outcome", gap_days="outcome")
    check_folder(args, [EVENTS, LABELS])
    if not args.outcome and (args.out / LABELS).exists():
        raise ValueError(f"{args.out} holds the labels of another cohort. Choose another --out.")
    outcome = args.outcome and Outcome(**_fields("--outcome", args.outcome, args, "name", "amount"))
    cohort = build_cohort(
        [_events(words, args) for words in args.events],
        pairing=_pairing(args),
        index_date=_dates("--index-date", args.index_date, args),
        observation_days=args.observation_days,
        outcome=outcome,
        gap_days=args.gap_days,
        prediction_days=args.prediction_days,
        follow_up_end=outcome and _dates("--follow-up-end", args.follow_up_end, args),
        timezone=args.timezone,
        rollup=read_rollup(args),
        progress=shows_progress(),
    )
    args.out.mkdir(parents=True, exist_ok=True)
    cohort.write(args.out / EVENTS, args.out / LABELS if outcome else None)
    say(f"{cohort.account}\n")
    say(f"Wrote {args.out / EVENTS} with the columns {','.join(cohort.X.modes)} and count")
    if outcome:
        say(f"Wrote {args.out / LABELS} with the column {outcome.name}")


def _events(words: list[str], args: argparse.Namespace) -> Any:
    from ..io import Events

    fields = _fields("--events", words, args, "codes", "count", "visit")
    if "codes" not in fields:
        raise ValueError(f"--events {words[0]} needs codes=COL.")
    pairs = (part.strip().partition(":") for part in fields["codes"].split(","))
    fields["codes"] = {mode: column or mode for mode, _, column in pairs}
    return Events(**fields)


def _pairing(args: argparse.Namespace) -> Any:
    from ..io import SameVisit, WithinDays

    has_rule = args.same_visit or args.within_days is not None
    if (len(args.events), has_rule, bool(args.unit)) not in ((1, False, False), (2, True, True)):
        raise ValueError(
            "Give --events once, or twice with --unit and either --same-visit or --within-days."
        )
    if not has_rule:
        return None
    return SameVisit(args.unit) if args.same_visit else WithinDays(args.within_days, args.unit)


def _dates(option: str, words: list[str], args: argparse.Namespace) -> Any:
    from ..io import Dates

    if len(words) == 1 and not Path(words[0]).exists():
        return words[0]
    return Dates(**_fields(option, words, args, "pick", "start"))


def _fields(option: str, words: list[str], args: argparse.Namespace, *optional: str) -> dict:
    """Parse `FILE KEY=VALUE ...` into the arguments of a table's class."""
    (path, *settings), fields, where = words, {}, {}
    keys = ["patient", "date", *optional, "where"]
    for setting in settings:
        key, _, value = setting.partition("=")
        column, _, values = value.partition(":")
        if key not in keys or key in fields or not value:
            raise ValueError(f"{option} takes KEY=VALUE for each of {keys}, not {setting!r}.")
        if key != "where":
            fields[key] = value
        elif values and column not in where:
            where[column] = values.split(",")
        else:
            raise ValueError(
                f"{option} takes where=COL:VALUE,VALUE once a column, not {setting!r}."
            )
    if not {"patient", "date"} <= fields.keys():
        raise ValueError(f"{option} {path} needs patient=COL and date=COL.")
    return {"table": table(path, args, where=where), **fields}
