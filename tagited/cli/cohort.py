"""`tagited cohort`: from dated tables to the events and labels that `fit` reads."""

from argparse import Namespace
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._checks import check_choice
from .._tables import Flags
from ..io import (
    Dates,
    Events,
    Exclusion,
    Outcome,
    Persons,
    SameVisit,
    Table,
    WithinDays,
    build_cohort,
)
from ._console import say, shows_progress
from ._inputs import Inputs
from ._options import as_option, check_requires, given_options
from ._results import check_folder

FILES = ["events.csv", "labels.csv", "covariates.csv"]


def run(args: Namespace) -> None:
    check_requires(args, outcome="prediction_days", prediction_days="outcome")
    check_requires(args, outcome="follow_up_end", follow_up_end="outcome", gap_days="outcome")
    check_requires(args, observed_from="prior_days", competing="outcome")
    check_folder(args, FILES)
    events, labels, covariates = (args.out / name for name in FILES)
    for path, source in [(labels, args.outcome), (covariates, args.persons)]:
        if not source and path.exists():
            raise ValueError(
                f"{args.out} holds the {path.stem} of another cohort. Choose another --out."
            )

    inputs = Inputs(args)
    given = given_options(args, "index_date outcome competing follow_up_end persons observed_from")
    tables = {name: _parse_table(name, words, inputs) for name, words in given.items()}
    cohort = build_cohort(
        [_parse_table("events", words, inputs) for words in args.events],
        pairing=_choose_pairing(args),
        exclude=[_parse_table("exclude", words, inputs) for words in args.exclude],
        systems=inputs.systems,
        rollup=inputs.read_rollup(),
        progress=shows_progress(),
        **given_options(args, "observation_days gap_days prediction_days prior_days timezone"),
        **tables,
    )
    outcome = tables.get("outcome")
    args.out.mkdir(parents=True, exist_ok=True)
    cohort.write(events, labels if outcome else None, covariates if args.persons else None)
    say(f"{cohort.account}\n")
    say(f"Wrote {events} with the columns {','.join(cohort.X.all_modes)} and count")
    if outcome:
        say(f"Wrote {labels} with the column {outcome.name}")
    if args.persons:
        say(f"Wrote {covariates} with the columns {','.join(cohort.X.covariates)}")


def _choose_pairing(args: Namespace) -> SameVisit | WithinDays | None:
    """Return the rule that pairs two tables' rows, or None if they stay unlinked."""
    n_rules = [args.same_visit, args.within_days is not None].count(True)
    if not n_rules and not args.unit:
        return None
    if n_rules != 1 or not args.unit or len(args.events) != 2:
        raise ValueError(
            "To pair, give --events twice, with --unit and either --same-visit or --within-days."
        )
    return SameVisit(args.unit) if args.same_visit else WithinDays(args.within_days, args.unit)


def _make_events(
    table: Table,
    codes: str = "",
    flags: str = "",
    yes: Any = None,
    counted: str = "no",
    **rest: Any,
) -> Events:
    """Return `Events` from the KEY=VALUE words of --events."""
    code_columns = _parse_modes(codes)
    flag_columns = _parse_modes(flags)
    if not (code_columns or flag_columns):
        raise ValueError(f"--events {table.sources[0]} needs codes=COL.")
    if both := code_columns.keys() & flag_columns.keys():
        raise ValueError(f"{min(both)} cannot have both codes= and flags=.")
    if not flag_columns and (yes or counted != "no"):
        raise ValueError("yes= and counted= need flags=.")
    check_choice("counted", counted.lower(), ("yes", "no"))
    columns: dict[str, Any] = {}
    for mode, names in code_columns.items():
        # A single name goes as text, so that dx1..dx25 is a range but a..b is one column.
        columns[mode] = names if len(names) > 1 else names[0]
    for mode, names in flag_columns.items():
        columns[mode] = Flags(names, yes, counted=counted.lower() == "yes")
    return Events(table, codes=columns, **rest)


def _parse_modes(text: str) -> dict[str, list[str]]:
    """Return each mode's columns from `COL,MODE:COL,MODE:COL`, in which a mode may come again."""
    columns: dict[str, list[str]] = {}
    for item in filter(None, text.split(",")):
        mode, _, column = item.strip().partition(":")
        if not mode:
            raise ValueError(f"{item!r} has no mode before its colon.")
        columns.setdefault(mode, []).append(column or mode)
    return columns


# For each option that takes a table: the factory of its argument, and its optional keys.
TABLE_OPTIONS: dict[str, tuple[Any, str]] = {
    "events": (_make_events, "codes flags yes counted count visit dated-by"),
    "index_date": (Dates, "pick start empty"),
    "follow_up_end": (Dates, "pick start empty"),
    "observed_from": (Dates, "pick start empty"),
    "outcome": (Outcome, "name amount"),
    "competing": (Outcome, ""),
    "persons": (Persons, "birth age age-date covariates text numeric"),
    "exclude": (Exclusion, "days"),
}


def _parse_table(name: str, words: list[str], inputs: Inputs) -> Any:
    """Parse the `FILE ... KEY=VALUE ...` of one of the `TABLE_OPTIONS`, or a date in its place."""
    first, *others = words
    if name in ("index_date", "follow_up_end") and not (others or Path(first).exists()):
        return first  # one date for all patients
    option = as_option(name)
    make, optional = TABLE_OPTIONS[name]
    required = ["patient"] if name == "persons" else ["patient", "date"]
    paths = [first, *takewhile(lambda word: "=" not in word or Path(word).exists(), others)]
    fields: dict[str, Any] = {}
    filters: dict[str, dict] = {"where": {}, "without": {}}
    keys = [*required, *optional.split(), *filters]
    for setting in words[len(paths) :]:
        key, _, value = setting.partition("=")
        field = key.replace("-", "_")
        if key not in keys or field in fields or not value:
            raise ValueError(f"{option} takes KEY=VALUE for each of {keys}, not {setting!r}.")
        if key in filters:
            column, _, values = value.partition(":")
            if not values or column in filters[key]:
                raise ValueError(
                    f"{option} takes {key}=COL:VALUE,VALUE once a column, not {setting!r}."
                )
            filters[key][column] = values.split(",")
        elif key in ("yes", "covariates", "text", "numeric"):
            fields[field] = value.split(",")
        elif key == "dated-by":
            fields[field] = inputs.table(value)
        elif key == "days" and value.isdecimal():  # `Exclusion` refuses any other text
            fields[field] = int(value)
        else:
            fields[field] = value
    if not fields.keys() >= set(required):
        settings = " and ".join(f"{key}=COL" for key in required)
        raise ValueError(f"{option} {first} needs {settings}.")
    return make(inputs.table(paths, **filters), **fields)
