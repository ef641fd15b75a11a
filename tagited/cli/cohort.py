"""`tagited cohort`: from dated tables to the events and labels that `fit` reads."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from .._checks import check_choice
from .._tables import Flags
from ..io import Dates, Events, Exclusion, Outcome, Persons, SameVisit, WithinDays, build_cohort
from ._console import say, shows_progress
from ._inputs import Inputs
from ._options import check_needs
from ._results import check_folder

EVENTS = "events.csv"
LABELS = "labels.csv"
COVARIATES = "covariates.csv"


def run(args: Namespace) -> None:
    check_needs(args, outcome="prediction_days", prediction_days="outcome")
    check_needs(args, outcome="follow_up_end", follow_up_end="outcome", gap_days="outcome")
    check_needs(args, observed_from="prior_days", competing="outcome")
    check_folder(args, [EVENTS, LABELS, COVARIATES])
    for name, is_written in {LABELS: args.outcome, COVARIATES: args.persons}.items():
        if not is_written and (args.out / name).exists():
            what = name.removesuffix(".csv")
            raise ValueError(
                f"{args.out} holds the {what} of another cohort. Choose another --out."
            )
    outcome = args.outcome and Outcome(**_fields("--outcome", args.outcome, args, "name", "amount"))
    cohort = build_cohort(
        [_events(words, args) for words in args.events],
        pairing=_pairing(args),
        index_date=_dates("--index-date", args.index_date, args),
        observation_days=args.observation_days,
        outcome=outcome,
        competing=args.competing and Outcome(**_fields("--competing", args.competing, args)),
        gap_days=args.gap_days,
        prediction_days=args.prediction_days,
        follow_up_end=outcome and _dates("--follow-up-end", args.follow_up_end, args),
        persons=args.persons and _persons(args.persons, args),
        prior_days=args.prior_days,
        observed_from=args.observed_from and _dated("--observed-from", args.observed_from, args),
        exclude=[_exclusion(words, args) for words in args.exclude],
        timezone=args.timezone,
        systems=dict(args.systems),
        rollup=Inputs(args).read_rollup(),
        progress=shows_progress(),
    )
    args.out.mkdir(parents=True, exist_ok=True)
    events, labels, covariates = (args.out / name for name in (EVENTS, LABELS, COVARIATES))
    cohort.write(events, labels if outcome else None, covariates if args.persons else None)
    say(f"{cohort.account}\n")
    say(f"Wrote {events} with the columns {','.join(cohort.X.all_modes)} and count")
    if outcome:
        say(f"Wrote {labels} with the column {outcome.name}")
    if args.persons:
        say(f"Wrote {covariates} with the columns {','.join(cohort.X.covariates)}")


def _events(words: list[str], args: Namespace) -> Any:
    keys = "codes", "flags", "yes", "counted", "count", "visit", "dated-by"
    fields = _fields("--events", words, args, *keys)
    codes, flags = (_by_mode(fields.pop(key, "")) for key in ("codes", "flags"))
    if not (codes or flags):
        raise ValueError(f"--events {words[0]} needs codes=COL.")
    if "dated_by" in fields:
        fields["dated_by"] = Inputs(args).table(fields["dated_by"])
    columns: dict[str, Any] = {
        m: names if len(names) > 1 else names[0] for m, names in codes.items()
    }
    yes = fields.pop("yes").split(",") if "yes" in fields else None
    counted = fields.pop("counted", "no").lower()
    check_choice("counted", counted, ("yes", "no"))
    columns |= {mode: Flags(names, yes, counted == "yes") for mode, names in flags.items()}
    return Events(codes=columns, **fields)


def _by_mode(text: str) -> dict[str, list[str]]:
    """Parse `COL,MODE:COL,MODE:COL`, in which a mode may come again."""
    columns: dict[str, list[str]] = {}
    for mode, _, column in (part.strip().partition(":") for part in text.split(",") if part):
        columns.setdefault(mode, []).append(column or mode)
    return columns


def _persons(words: list[str], args: Namespace) -> Any:
    keys = "birth", "age", "age-date", "covariates", "text", "numeric"
    fields = _fields("--persons", words, args, *keys, needed=["patient"])
    lists = {key: fields[key].split(",") for key in keys[3:] if key in fields}
    return Persons(**fields | lists)


def _exclusion(words: list[str], args: Namespace) -> Any:
    fields = _fields("--exclude", words, args, "days")
    days = fields.pop("days", None)
    return Exclusion(**fields, days=int(days) if days and days.isdecimal() else days)


def _pairing(args: Namespace) -> Any:
    has_rule = args.same_visit or args.within_days is not None
    has_both = args.same_visit and args.within_days is not None
    if has_both or has_rule != bool(args.unit) or (has_rule and len(args.events) != 2):
        raise ValueError(
            "To pair, give --events twice, with --unit and either --same-visit or --within-days."
        )
    if not has_rule:
        return None
    return SameVisit(args.unit) if args.same_visit else WithinDays(args.within_days, args.unit)


def _dates(option: str, words: list[str], args: Namespace) -> Any:
    is_date = len(words) == 1 and not Path(words[0]).exists()
    return words[0] if is_date else _dated(option, words, args)


def _dated(option: str, words: list[str], args: Namespace) -> Any:
    return Dates(**_fields(option, words, args, "pick", "start", "empty"))


def _fields(
    option: str,
    words: list[str],
    args: Namespace,
    *optional: str,
    needed: Sequence[str] = ("patient", "date"),
) -> dict:
    """Parse `FILE ... KEY=VALUE ...` into the arguments of a table's class."""
    paths = [words[0], *takewhile(lambda word: "=" not in word or Path(word).exists(), words[1:])]
    fields = dict[str, Any]()
    chosen = dict[str, dict[str, list[str]]](where={}, without={})
    keys = [*needed, *optional, *chosen]
    for setting in words[len(paths) :]:
        key, _, value = setting.partition("=")
        column, _, values = value.partition(":")
        if key not in keys or key.replace("-", "_") in fields or not value:
            raise ValueError(f"{option} takes KEY=VALUE for each of {keys}, not {setting!r}.")
        if key not in chosen:
            fields[key.replace("-", "_")] = value
        elif values and column not in chosen[key]:
            chosen[key][column] = values.split(",")
        else:
            raise ValueError(
                f"{option} takes {key}=COL:VALUE,VALUE once a column, not {setting!r}."
            )
    if not set(needed) <= fields.keys():
        raise ValueError(f"{option} {paths[0]} needs {' and '.join(f'{k}=COL' for k in needed)}.")
    return {"table": Inputs(args).table(paths, **chosen), **fields}
