"""Options that several commands share, and the types of their values."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import Any

FORMATS = "CSV, Parquet, Excel, Stata, SAS or a zip; several files, or a glob, are one table"


def names(text: str) -> list[str]:
    """Parse `a,b,c`."""
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of names with commas between")
    return parts


def assignment(text: str) -> tuple[str, str]:
    """Parse `name=value`."""
    name, _, value = (part.strip() or part for part in text.partition("="))  # a mark may be a space
    if not name.strip() or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


# For an option that may be given again and again.
REPEATED: dict[str, Any] = {"action": "append", "default": []}
ASSIGNMENTS: dict[str, Any] = REPEATED | {"type": assignment}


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
    add = parser.add_argument_group("files that are ambiguous").add_argument
    add("--encoding", metavar="NAME", help="code page of text files, as cp1251")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--missing", **REPEATED, metavar="TEXT", help="a value that stands for an empty cell")
    add("--quotes", action=argparse.BooleanOptionalAction, help="double quotes enclose cells")
    add("--split", **ASSIGNMENTS, metavar="COL=MARK", help="its cells list several codes")
    add("--verbatim", action="store_true", help="each cell is one code, exactly as it is spelled")
    parser.set_defaults(dayfirst=None)
    if dates:
        add("--dayfirst", action=argparse.BooleanOptionalAction, help="01/02/2024 is in February")


def add_row_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `patient_table` applies."""
    add = parser.add_argument_group("choosing rows, in each table that has the column").add_argument
    add("--where", **ASSIGNMENTS, metavar="COL=V,V", help="read only these rows; * is any text")
    add("--without", **ASSIGNMENTS, metavar="COL=V,V", help="leave out these rows")
    add("--first-rows", action="store_true", help="read only each patient's first row of EVENTS")


def add_cohort_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_cohort` reads."""
    parser.add_argument("events", nargs="+", metavar="EVENTS", help=FORMATS)
    add = parser.add_argument_group("events").add_argument
    add("--modes", type=names, required=True, metavar="A,B,C", help="the id column, then the codes")
    add("--columns", **ASSIGNMENTS, metavar="MODE=COLS", help="each holds a code, as dx1..dx25")
    add("--flags", **ASSIGNMENTS, metavar="MODE=COLS", help="each is a code, as aspirin..warfarin")
    add("--yes", type=names, metavar="V,V", help="the values of those flags that count")
    add("--counted", action="store_true", help="a number in those flags is a count")
    add("--unpaired", action="store_true", help="the codes of one row are not linked")
    add("--count", metavar="COL", help="add up this column (default: count the rows)")
    add_rollup_option(add)
    add("--min-patients", type=at_least(1), default=1, metavar="N", help="leave out rarer codes")

    add = parser.add_argument_group("outcomes").add_argument
    add("--labels", metavar="FILE", help="outcomes by patient id")
    add("--target", type=names, action="extend", metavar="COL[,COL]", help="the outcomes' columns")
    add("--kind", **REPEATED, metavar="[COL=]KIND", help="binary, multiclass or numeric")
    add("--positive", **REPEATED, metavar="[COL=]CLASS", help="default: yes, true or 1")

    add = parser.add_argument_group("covariates and more tables of events").add_argument
    add("--covariates", metavar="FILE", help="age, sex and the like, by patient id")
    add("--covariate-columns", type=names, metavar="A,B", help="which ones (default: all)")
    add("--text", type=names, default=[], metavar="A,B", help="numbers that are categories")
    add("--numeric", type=names, default=[], metavar="A,B", help="numbers, however they look")
    add("--side", **REPEATED, metavar="FILE", help="one more kind of code, by patient id")
    add("--side-code", **REPEATED, metavar="COL", help="that code's column, for each --side")
    add("--side-count", **REPEATED, metavar="[CODE=]COL", help="add up this column")
    add_row_options(parser)
    add_table_options(parser)


def add_study_options(add: Any, horizon: bool = True) -> None:
    """Add the options that `with_times` and `read_weights` read."""
    add("--time", **REPEATED, metavar="[OUTCOME=]COL", help="times to the event or last contact")
    if horizon:
        add("--horizon", type=float, metavar="T", help="the time by which risks are stated")
    add("--weight", metavar="COL", help="the labels' column of patients' weights")


def add_rollup_option(add: Any) -> None:
    add_systems_option(add)
    summary = "group codes by their first N characters, by AHRQ's, or by a table of code and group"
    add("--rollup", **ASSIGNMENTS, metavar="MODE=N|CCS|CCSR|FILE", help=summary)


def add_systems_option(add: Any) -> None:
    add("--systems", **ASSIGNMENTS, metavar="MODE=SYSTEM", help="ICD-9-CM or ICD-10-CM")
