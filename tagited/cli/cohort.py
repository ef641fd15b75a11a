"""`tagited cohort`: from dated tables to the events and labels that `fit` reads."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._checks import check_choice
from .._tables import Flags
from ..io import Dates, Events, Exclusion, Outcome, Persons, SameVisit, WithinDays, build_cohort
from ._console import say, shows_progress
from ._inputs import Inputs
from ._options import check_needs, pick
from ._results import check_folder

FILES = ["events.csv", "labels.csv", "covariates.csv"]


def run(args: Namespace) -> None:
    check_needs(args, outcome="prediction_days", prediction_days="outcome")
    check_needs(args, outcome="follow_up_end", follow_up_end="outcome", gap_days="outcome")
    check_needs(args, observed_from="prior_days", competing="outcome")
    check_folder(args, FILES)
    events, labels, covariates = (args.out / name for name in FILES)
    for path, is_written in {labels: args.outcome, covariates: args.persons}.items():
        if not is_written and path.exists():
            raise ValueError(
                f"{args.out} holds the {path.stem} of another cohort. Choose another --out."
            )

    inputs = Inputs(args)
    tables = {
        name: parse(f"--{name.replace('_', '-')}", vars(args)[name], inputs)
        for name, parse in PARSERS.items()
        if vars(args)[name]
    }
    cohort = build_cohort(
        [_parse_events(words, inputs) for words in args.events],
        pairing=_choose_pairing(args),
        exclude=[_parse_exclusion(words, inputs) for words in args.exclude],
        systems=dict(args.systems),
        rollup=inputs.read_rollup(),
        progress=shows_progress(),
        **pick(args, "observation_days gap_days prediction_days prior_days timezone"),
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
    n_rules = [args.same_visit, args.within_days is not None].count(True)
    if not n_rules and not args.unit:
        return None
    if n_rules != 1 or not args.unit or len(args.events) != 2:
        raise ValueError(
            "To pair, give --events twice, with --unit and either --same-visit or --within-days."
        )
    return SameVisit(args.unit) if args.same_visit else WithinDays(args.within_days, args.unit)


def _parse_events(words: list[str], inputs: Inputs) -> Events:
    keys = "codes", "flags", "yes", "counted", "count", "visit", "dated-by"
    fields = _parse_table("--events", words, inputs, *keys)
    codes = _parse_modes(fields.pop("codes", ""))
    flags = _parse_modes(fields.pop("flags", ""))
    if not (codes or flags):
        raise ValueError(f"--events {words[0]} needs codes=COL.")
    if "dated_by" in fields:
        fields["dated_by"] = inputs.table(fields["dated_by"])
    yes = fields.pop("yes").split(",") if "yes" in fields else None
    counted = fields.pop("counted", "no").lower()
    check_choice("counted", counted, ("yes", "no"))
    columns: dict[str, Any] = {}
    for mode, names in codes.items():
        columns[mode] = names if len(names) > 1 else names[0]
    for mode, names in flags.items():
        columns[mode] = Flags(names, yes, counted == "yes")
    return Events(codes=columns, **fields)


def _parse_modes(text: str) -> dict[str, list[str]]:
    """Return each mode's columns from `COL,MODE:COL,MODE:COL`, in which a mode may come again."""
    columns: dict[str, list[str]] = {}
    for item in filter(None, text.split(",")):
        mode, _, column = item.strip().partition(":")
        columns.setdefault(mode, []).append(column or mode)
    return columns


def _parse_outcome(option: str, words: list[str], inputs: Inputs) -> Outcome:
    keys = ("name", "amount") if option == "--outcome" else ()
    return Outcome(**_parse_table(option, words, inputs, *keys))


def _parse_persons(option: str, words: list[str], inputs: Inputs) -> Persons:
    list_keys = "covariates", "text", "numeric"
    fields = _parse_table(
        option, words, inputs, "birth", "age", "age-date", *list_keys, required=["patient"]
    )
    for key in fields.keys() & list_keys:
        fields[key] = fields[key].split(",")
    return Persons(**fields)


def _parse_exclusion(words: list[str], inputs: Inputs) -> Exclusion:
    fields = _parse_table("--exclude", words, inputs, "days")
    if fields.get("days", "").isdecimal():  # `Exclusion` refuses any other text
        fields["days"] = int(fields["days"])
    return Exclusion(**fields)


def _parse_date_or_dates(option: str, words: list[str], inputs: Inputs) -> str | Dates:
    is_date = len(words) == 1 and not Path(words[0]).exists()
    return words[0] if is_date else _parse_dates(option, words, inputs)


def _parse_dates(option: str, words: list[str], inputs: Inputs) -> Dates:
    return Dates(**_parse_table(option, words, inputs, "pick", "start", "empty"))


def _parse_table(
    option: str,
    words: list[str],
    inputs: Inputs,
    *optional: str,
    required: Sequence[str] = ("patient", "date"),
) -> dict[str, Any]:
    """Parse `FILE ... KEY=VALUE ...` into the arguments of a class such as `Events`."""
    paths = [words[0], *takewhile(lambda word: "=" not in word or Path(word).exists(), words[1:])]
    fields: dict[str, Any] = {}
    filters: dict[str, dict] = {"where": {}, "without": {}}
    keys = [*required, *optional, *filters]
    for setting in words[len(paths) :]:
        key, _, value = setting.partition("=")
        name = key.replace("-", "_")
        if key not in keys or name in fields or not value:
            raise ValueError(f"{option} takes KEY=VALUE for each of {keys}, not {setting!r}.")
        if key in filters:
            column, _, values = value.partition(":")
            if not values or column in filters[key]:
                raise ValueError(
                    f"{option} takes {key}=COL:VALUE,VALUE once a column, not {setting!r}."
                )
            filters[key][column] = values.split(",")
        else:
            fields[name] = value
    if not fields.keys() >= set(required):
        settings = " and ".join(f"{key}=COL" for key in required)
        raise ValueError(f"{option} {paths[0]} needs {settings}.")
    return {"table": inputs.table(paths, **filters), **fields}


# By argument of `build_cohort`, what parses the option of that name.
PARSERS: dict[str, Callable[[str, list[str], Inputs], Any]] = {
    "index_date": _parse_date_or_dates,
    "outcome": _parse_outcome,
    "competing": _parse_outcome,
    "follow_up_end": _parse_date_or_dates,
    "persons": _parse_persons,
    "observed_from": _parse_dates,
}
