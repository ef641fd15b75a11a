"""Options that several commands share, and the types of their values."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..io import Table


def names(text: str) -> list[str]:
    """Parse `a,b,c`."""
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of names with commas between")
    return parts


def assignment(text: str) -> tuple[str, str]:
    """Parse `name=value`."""
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def split_name(text: str, among: Sequence[str], mark: str = "=") -> tuple[str, str]:
    """Parse `[NAME=]VALUE`. Only a known name counts, as the value may hold the mark too."""
    name, found, value = text.partition(mark)
    return (name, value) if found and name in among else ("", text)


def value_for(name: str, settings: Iterable[str], among: Sequence[str]) -> str | None:
    """Pick from repeated `[NAME=]VALUE` options. A value without a name is for every name."""
    values = dict(split_name(text, among) for text in settings)
    return values.get(name, values.get(""))


def add_run_options(parser: argparse.ArgumentParser, seed: bool = True) -> None:
    """Add `--seed` and `--threads`."""
    if seed:
        parser.add_argument(
            "--seed", type=at_least(0), default=0, metavar="N", help="random seed (default: 0)"
        )
    parser.add_argument(
        "--threads", type=at_least(1), metavar="N", help="threads to use (default: all allowed)"
    )


def add_table_options(parser: argparse.ArgumentParser, dates: bool = False) -> None:
    """Add the options that `table` applies to every file."""
    group = parser.add_argument_group("files that are ambiguous")
    group.add_argument("--encoding", metavar="NAME", help="code page of text files, as cp1251")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="a value that stands for an empty cell; may be repeated",
    )
    parser.set_defaults(dayfirst=None)
    if dates:
        group.add_argument(
            "--dayfirst", action=argparse.BooleanOptionalAction, help="01/02/2024 is in February"
        )


def add_row_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `patient_table` applies."""
    add = parser.add_argument_group("choosing rows, in each table that has the column").add_argument
    rows: dict[str, Any] = {
        "type": assignment,
        "action": "append",
        "default": [],
        "metavar": "COL=V,V",
    }
    add("--where", **rows, help="read only these rows; * stands for any text")
    add("--without", **rows, help="leave out these rows")
    add("--first-rows", action="store_true", help="read only each patient's first row")


def patient_table(
    paths: str | list[str], patient: str, args: argparse.Namespace, is_events: bool = False
) -> "Table":
    """Return a table of patients with its chosen rows. Only the events must have those columns."""
    from ..io import has_column

    plain, chosen = table(paths, args), dict[str, dict[str, list[str]]](where={}, without={})
    for option, own in chosen.items():
        for column, values in vars(args)[option]:
            if is_events or has_column(plain, column, beside=[patient]):
                own.setdefault(column, []).extend(values.split(","))
    return table(paths, args, first_rows=args.first_rows, **chosen)


def table(path: str | list[str], args: argparse.Namespace, **more: Any) -> "Table":
    from ..io import Table

    options = {name: vars(args)[name] for name in ("encoding", "decimal", "dayfirst", "missing")}
    return Table(path, **options | more)
