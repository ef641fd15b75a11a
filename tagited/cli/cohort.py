"""`tagited cohort`: from dated tables to the events and labels that `fit` reads."""

import argparse
from pathlib import Path
from typing import Any

from ._console import say, shows_progress
from ._inputs import check_needs, read_rollup
from ._options import table
from ._results import check_folder

EVENTS, LABELS = "events.csv", "labels.csv"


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
