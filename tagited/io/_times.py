"""Dates and times in their many spellings. As with numbers, a column settles 01/02/2024."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import text_of
from ._numbers import BadValue, is_absent, refuse
from ._text import matches, strings, to_numpy

SECOND, DAY = 10**6, 86_400 * 10**6
# Far from any date, and from overflow in a sum or a difference.
NO_DATE = NO_ZONE = -(2**61)
FOREVER = 2**61
EPOCH = datetime.date(1970, 1, 1)

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"[t :_]\s*(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*"
    r"(?P<half>[ap]m)?\s*(?P<utc>z|utc|gmt)?\s*(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)
_ANY_CLOCK = re.sub(r"\?P<\w+>", "?:", _CLOCK.pattern)
_DATE_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(1[89]|[2-9]\d)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)[-/. ]*(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})[-/. ]*(?P<day>\d\d?)[-/., ]+(?P<year>\d{4})",
        r"(?P<year>\d{4})[-/. ](?P<month>[a-z]{3,9})[-/. ](?P<day>\d\d?)",
    )
]
_EITHER_ORDER = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})")


class Times(NamedTuple):
    """Microseconds since 1970 on each value's own clock. A date alone stands at its midnight."""

    local: NDArray[np.int64]  # NO_DATE where missing
    offsets: NDArray[np.int64]  # of that clock from UTC, or NO_ZONE
    timed: NDArray[np.bool_]  # whether there is a time of day

    def take(self, rows: NDArray) -> "Times":
        return Times(self.local[rows], self.offsets[rows], self.timed[rows])

    def of(self, numbers: NDArray) -> "Times":
        """Gather by the numbers of patients or visits. The last time is that of all others."""
        return self.take(np.clip(numbers, -1, len(self.local) - 1))

    def on_clock_of(self, others: "Times") -> "Times":
        """Move each time to the other's clock, if both state a zone."""
        zoned = (self.offsets != NO_ZONE) & (others.offsets != NO_ZONE)
        if not zoned.any():
            return self
        return self._replace(local=self.local + zoned * (others.offsets - self.offsets))


def placed(times: Times, numbers: NDArray, size: int) -> Times:
    """Return times for `Times.of`: these at their numbers, and none for the rest."""
    result = Times(np.full(size + 1, NO_DATE), np.full(size + 1, NO_ZONE), np.zeros(size + 1, bool))
    for by_number, own in zip(result, times, strict=True):
        by_number[numbers] = own
    return result


def typed_times(values: pa.Array) -> Times:
    """Read Arrow's dates or timestamps."""
    zone, known = getattr(values.type, "tz", None), to_numpy(values.is_valid())
    stamps = values.cast(pa.timestamp("us", zone), safe=False)
    utc = to_numpy(stamps.cast(pa.int64()).fill_null(0))
    local = _on_clock(utc, zone) if zone else utc
    offsets = local - utc if zone else np.full(len(utc), NO_ZONE)
    return Times(np.where(known, local, NO_DATE), offsets, known)


def localised(times: Times, zone: str | None) -> Times:
    """Move the times that state a zone to this one. A column of nothing but midnights is dates."""
    local, offsets, timed = times
    if zone and (local[timed] % DAY).any():
        moved, local, offsets = timed & (offsets != NO_ZONE), local.copy(), offsets.copy()
        utc = local[moved] - offsets[moved]
        local[moved] = _on_clock(utc, zone)
        offsets[moved] = local[moved] - utc
    timed = timed & (local[timed] % DAY).any()
    return Times(local, np.where(timed, offsets, NO_ZONE), timed)


def check_zone(zone: str | None) -> None:
    try:
        _on_clock(np.zeros(1, np.int64), zone or "UTC")
    except (pa.ArrowInvalid, TypeError) as error:
        raise ValueError(f"timezone must be like 'America/New_York', not {zone!r}.") from error


def time_of(date: object, name: str, zone: str | None) -> Times:
    """Read a date that was given as an argument."""
    with suppress(BadValue):
        times = DateParser(None, with_clock=True)(strings([text_of(date).strip()]))
        if times.local[0] != NO_DATE:
            return localised(times, zone)
    raise ValueError(f"{name} must be a date such as '2024-01-31', not {date!r}.")


class DateParser:
    """Text to `Times`. Reading the time of day takes longer, and is done only `with_clock`."""

    def __init__(self, dayfirst: bool | None, with_clock: bool) -> None:
        self.dayfirst, self.with_clock = dayfirst, with_clock

    def __call__(self, values: pa.Array) -> Times:
        values = pc.utf8_lower(values)
        days = _by_distinct(self._days, pc.replace_substring_regex(values, _ANY_CLOCK, ""))
        clocks, offsets = np.full((2, len(values)), NO_ZONE)
        if self.with_clock:
            found = pc.extract_regex(values, f"(?P<clock>{_ANY_CLOCK})").flatten()[0]
            clocks, offsets = _by_distinct(_clocks, found.fill_null("")).T
        timed = (days != NO_DATE) & (clocks >= 0)
        return Times(days + np.where(timed, clocks, 0), offsets, timed)

    def _days(self, dates: pa.Array) -> NDArray[np.int64]:
        readings = [_readings(text) for text in dates.to_pylist()]
        day_first, month_first = np.array(readings, np.int64).reshape(-1, 2).T
        absent = is_absent(dates)
        unreadable = ~absent & (day_first == NO_DATE) & (month_first == NO_DATE)
        refuse(
            unreadable & matches(dates, r"^\d{5}(\.\d*)?$"),
            "looks like a spreadsheet's day number. Format the column as dates and save it again",
        )
        refuse(unreadable, "is not a date with a four-digit year, such as 2024-01-31")
        if self.dayfirst is None:
            against_day = (day_first == NO_DATE).sum()
            against_month = (month_first == NO_DATE).sum()
            if max(against_day, against_month) > absent.sum():
                self.dayfirst = bool(against_month >= against_day)
            else:
                refuse(
                    day_first != month_first,
                    "is ambiguous: the day or the month may come first. Set `dayfirst`",
                )
        days, first = (day_first, "day") if self.dayfirst else (month_first, "month")
        refuse(~absent & (days == NO_DATE), f"does not have the {first} first, as its column does")
        return days


def _by_distinct(parse: Callable[[pa.Array], NDArray], values: pa.Array) -> NDArray:
    encoded = values.dictionary_encode()
    try:
        return parse(encoded.dictionary)[to_numpy(encoded.indices)]
    except BadValue as bad:
        raise BadValue(bad.which[to_numpy(encoded.indices)], bad.cause) from None


def _on_clock(utc: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    return to_numpy(pc.local_timestamp(pa.array(utc, pa.timestamp("us", zone))).cast(pa.int64()))


def _clocks(values: pa.Array) -> NDArray[np.int64]:
    """Return a row for each text: its time of day, or -1, and its offset from UTC."""
    clocks = np.tile([-1, NO_ZONE], (len(values), 1))
    for i, parts in enumerate(map(_CLOCK.fullmatch, values.to_pylist())):
        if parts:
            hour, second = int(parts["hour"]), float((parts["second"] or "0").replace(",", "."))
            hour = hour % 12 + 12 * (parts["half"] == "pm") if parts["half"] else hour
            clocks[i, 0] = round(((60 * hour + int(parts["minute"])) * 60 + second) * SECOND)
            if offset := parts["offset"] or (parts["utc"] and "+00"):
                minutes = 60 * int(offset[1:3]) + int(offset[3:].lstrip(":") or 0)
                clocks[i, 1] = (-1 if offset[0] == "-" else 1) * minutes * 60 * SECOND
    refuse(clocks[:, 0] > DAY, "has no such time of day")
    return clocks


def _readings(text: str) -> tuple[int, int]:
    """Return a date's midnight if the day comes first, and if the month does."""
    text = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}.get(text, text)  # PostgreSQL's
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
        return (datetime.date(int(year), int(next(named, month)), int(day)) - EPOCH).days * DAY
    except ValueError:
        return NO_DATE
