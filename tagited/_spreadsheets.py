"""Writing CSV that a spreadsheet shows as it is."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA = r"('*[=+\-@])"
_RUNS = re.compile(rf"\s*{FORMULA}")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def as_cell(text: str) -> str:
    """Mark a would-be formula as text. A signed number is none, so such an id still joins."""
    return f"'{text}" if _RUNS.match(text) and not _NUMBER.fullmatch(text) else text


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Write text as text, floats in full, and NaN as an empty cell."""
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_cell(value)
    return value if value == value else ""
