"""Numbers and dates in their many spellings.

One value can be ambiguous (1,234 or 01/02/2024) where its column is not. Each parser follows one
column, takes its convention from the values that allow only one reading, and never guesses.
"""

import datetime
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ._text import is_among, matches, to_numpy

NOT_AVAILABLE = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".", "-"]
NO_DATE = np.iinfo(np.int32).min
EPOCH = datetime.date(1970, 1, 1)

_MONTHS = "january february march april may june july august september october november december"
_TIME = r"[t :_]\s*\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*(z|utc|gmt)?\s*([+-]\d\d(:?\d\d)?)?$"
_DATE_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(19|2[0-2])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)[-/. ]*(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})[-/. ]*(?P<day>\d\d?)[-/., ]+(?P<year>\d{4})",
        r"(?P<year>\d{4})[-/. ](?P<month>[a-z]{3,9})[-/. ](?P<day>\d\d?)",
    )
]
_EITHER_ORDER = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})")


class BadValue(Exception):
    """Which of the given values cannot be read, and why."""

    def __init__(self, which: NDArray[np.bool_], cause: str) -> None:
        self.which, self.cause = which, cause


def is_absent(values: pa.Array) -> NDArray[np.bool_]:
    return is_among(pc.utf8_lower(values), NOT_AVAILABLE)


def is_number(values: pa.Array) -> NDArray[np.bool_]:
    values = _bare_numbers(values)
    return _spelled_with(values, ".") | _spelled_with(values, ",")


class NumberParser:
    """Text to float64, with NaN where a value is missing."""

    def __init__(self, decimal: str | None, separator: str | None) -> None:
        self.decimal, self.separator = decimal, separator

    def __call__(self, values: pa.Array) -> NDArray[np.float64]:
        absent, values = is_absent(values), _bare_numbers(values)
        point, comma = _spelled_with(values, "."), _spelled_with(values, ",")
        _refuse(~(absent | point | comma), "is not a finite number")
        if self.decimal is None:
            self.decimal = self._decimal_mark(values, point, comma)
        mark = self.decimal or "."
        fits = point if mark == "." else comma
        _refuse(~absent & ~fits, f"is not a number with this column's decimal mark, {mark!r}")
        values = pc.replace_substring(values, "," if mark == "." else ".", "")
        values = pc.if_else(absent, "nan", pc.replace_substring(values, ",", "."))
        numbers = to_numpy(values.cast(pa.float64()))
        _refuse(np.isinf(numbers), "is not a finite number")
        return numbers

    def _decimal_mark(self, values: pa.Array, point: NDArray, comma: NDArray) -> str | None:
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
        # Only files with semicolons commonly put a point between thousands.
        unclear = point & matches(values, "[.,]" if self.separator == ";" else ",")
        _refuse(unclear, "is ambiguous: its mark may be decimal or for thousands. Set `decimal`")
        return "." if (point & matches(values, r"\.")).any() else None


class DateParser:
    """Text to days since 1970, with NO_DATE where missing. A time of day is ignored."""

    def __init__(self, dayfirst: bool | None) -> None:
        self.dayfirst = dayfirst

    def __call__(self, values: pa.Array) -> NDArray[np.int32]:
        dates = pc.replace_substring_regex(pc.utf8_lower(values), _TIME, "").dictionary_encode()
        try:
            return self._days(dates.dictionary)[to_numpy(dates.indices)]
        except BadValue as bad:
            raise BadValue(bad.which[to_numpy(dates.indices)], bad.cause) from None

    def _days(self, dates: pa.Array) -> NDArray[np.int32]:
        readings = [_readings(text) for text in dates.to_pylist()]
        day_first, month_first = np.array(readings, np.int32).reshape(-1, 2).T
        absent = is_absent(dates)
        unreadable = ~absent & (day_first == NO_DATE) & (month_first == NO_DATE)
        _refuse(
            unreadable & matches(dates, r"^\d{5}(\.\d*)?$"),
            "looks like a spreadsheet's day number. Format the column as dates and save it again",
        )
        _refuse(unreadable, "is not a date with a four-digit year, such as 2024-01-31")
        if self.dayfirst is None:
            against_day, against_month = (
                (day_first == NO_DATE).sum(),
                (month_first == NO_DATE).sum(),
            )
            if max(against_day, against_month) > absent.sum():
                self.dayfirst = bool(against_month >= against_day)
            else:
                _refuse(
                    day_first != month_first,
                    "is ambiguous: the day or the month may come first. Set `dayfirst`",
                )
        days, first = (day_first, "day") if self.dayfirst else (month_first, "month")
        _refuse(~absent & (days == NO_DATE), f"does not have the {first} first, as its column does")
        return days


def day_number(date: object, name: str) -> int:
    """Return a date that was given as an argument as days since 1970."""
    with suppress(BadValue):
        if (day := int(DateParser(None)(pa.array([str(date).strip()]))[0])) != NO_DATE:
            return day
    raise ValueError(f"{name} must be a date such as '2024-01-31', not {date!r}.")


def _readings(text: str) -> tuple[int, int]:
    """Return a date's day number if the day comes first, and if the month does."""
    if parts := _EITHER_ORDER.fullmatch(text):
        first, second, year = parts.groups()
        return _day(year, second, first), _day(year, first, second)
    for form in _DATE_FORMS:
        if parts := form.fullmatch(text):
            day = _day(parts["year"], parts["month"], parts["day"])
            return day, day
    return NO_DATE, NO_DATE


def _day(year: str, month: str, day: str) -> int:
    named = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
    try:
        return (datetime.date(int(year), int(next(named, month)), int(day)) - EPOCH).days
    except ValueError:
        return NO_DATE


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


def _refuse(which: NDArray[np.bool_], cause: str) -> None:
    if which.any():
        raise BadValue(which, cause)
