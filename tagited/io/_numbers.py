"""Numbers in their many spellings.

One value can be ambiguous (1,234) where its column is not. A parser follows one column, takes its
convention from the values that allow only one reading, and never guesses.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import NOT_AVAILABLE
from ._text import is_among, matches, to_numpy


class BadValue(Exception):
    """Which of the given values cannot be read, and why."""

    def __init__(self, which: NDArray[np.bool_], cause: str) -> None:
        self.which, self.cause = which, cause


def is_absent(values: pa.Array) -> NDArray[np.bool_]:
    return is_among(pc.utf8_lower(values), NOT_AVAILABLE)


def is_number(values: pa.Array, decimal_marks: str = ".,") -> NDArray[np.bool_]:
    values = _bare_numbers(values)
    return np.any([_spelled_with(values, mark) for mark in decimal_marks], axis=0)


class NumberParser:
    """Text to float64, with NaN where a value is missing."""

    def __init__(self, decimal: str | None, has_thousands_points: bool, advice: str = "") -> None:
        self.decimal, self.has_thousands_points, self.advice = decimal, has_thousands_points, advice

    def __call__(self, values: pa.Array) -> NDArray[np.float64]:
        absent, values = is_absent(values), _bare_numbers(values)
        point, comma = _spelled_with(values, "."), _spelled_with(values, ",")
        refuse(~(absent | point | comma), f"is not a number{self.advice}")
        if self.decimal is None:
            self.decimal = self._decimal_mark(values, point, comma)
        mark = self.decimal or "."
        fits = point if mark == "." else comma
        refuse(~absent & ~fits, f"is not a number with this column's decimal mark, {mark!r}")
        values = pc.replace_substring(values, "," if mark == "." else ".", "")
        values = pc.if_else(absent, "nan", pc.replace_substring(values, ",", "."))
        numbers = to_numpy(values.cast(pa.float64()))
        refuse(np.isinf(numbers), "is not a finite number")
        return numbers

    def _decimal_mark(self, values: pa.Array, point: NDArray, comma: NDArray) -> str | None:
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
        unclear = point & matches(values, "[.,]" if self.has_thousands_points else ",")
        refuse(unclear, "is ambiguous: its mark may be decimal or for thousands. Set `decimal`")
        return "." if (point & matches(values, r"\.")).any() else None


def _bare_numbers(values: pa.Array) -> pa.Array:
    """Remove currency signs, and spaces or apostrophes between thousands."""
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))
    values = pc.replace_substring(values, "−", "-")
    values = pc.replace_substring_regex(values, r"^([+-]?)[$€£] ?| ?[$€£]$", r"\1")
    grouped = matches(values, r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(values, "[ '’]", ""), values)


def _spelled_with(values: pa.Array, decimal: str) -> NDArray[np.bool_]:
    thousands = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
    return matches(values, rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?$")


def refuse(which: NDArray[np.bool_], cause: str) -> None:
    if which.any():
        raise BadValue(which, cause)
