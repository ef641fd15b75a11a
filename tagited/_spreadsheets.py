"""Writing CSV that a spreadsheet shows as it is."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, TextIO

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Under
# other regional settings, a new cell also starts after a semicolon, a tab or a line break.
_CELL_START, _FORMULA = r"(^|[;\t\r\n])", r"""(?=[ "]*'*[=+\-@＝＋－＠])"""
_UNMARKED, _MARKED = re.compile(_CELL_START + _FORMULA), re.compile(f"{_CELL_START}'{_FORMULA}")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def as_cell(text: str) -> str:
    """Mark would-be formulas as text. A signed number is none, so such an id still joins."""
    return text if _NUMBER.fullmatch(text) else _UNMARKED.sub(r"\1'", text)


def from_cell(text: str) -> str:
    """Undo `as_cell`."""
    return _MARKED.sub(r"\1", text)


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Write text as text, floats in full, and NaN as an empty cell."""
    # The csv module quotes a carriage return only if its lines end with one.
    lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    csv.writer(lines).writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_cell(value)
    return value if value == value else ""
