"""Dates and times in their many spellings. As with numbers, a column settles 01/02/2024."""

import calendar
import datetime
import re
from contextlib import suppress
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._tables import MISSING, Column, TableError, encode
from ..._types import Integers, Mask

SECOND = 10**6
DAY = 86_400 * SECOND
# Far from any date, and from overflow in a sum or a difference.
NO_DATE = NO_ZONE = -(2**61)
FOREVER = 2**61
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"(?:[t :_]\s*(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*"
    r"(?P<half>[ap]m)?|t(?P<whole_hour>\d\d))\s*(?P<utc>z|utc|gmt)?\s*"
    r"(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)
_ANY_CLOCK = re.sub(r"\?P<\w+>", "?:", _CLOCK.pattern)
_DATE_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(1[89]|[2-9]\d)\d\d)(?P<month>\d\d)(?P<day>\d\d)(\.0+)?",
        r"(?P<day>\d\d?)[-/. ]*(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})[-/. ]*(?P<day>\d\d?)[-/., ]+(?P<year>\d{4})",
        r"(?P<year>\d{4})[-/. ](?P<month>[a-z]{3,9})[-/. ](?P<day>\d\d?)",
        # A whole month or year. CDISC writes 2003---15 for a day of an unknown month.
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)(-(unk?|uk|xx|nk))?",
        r"(?P<month>\d\d?(?=[-/])|[a-z]{3,9})[-/., ]*(?P<year>\d{4})",
        r"(?P<year>(1[5-9]|2[0-2])\d\d|9999)(\.0+|---\d\d|(-(unk?|uk|xx|nk)){1,2})?",
    )
]
_EITHER_ORDER = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})")
_INFINITIES = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}  # PostgreSQL's


class Times(NamedTuple):
    """Microseconds since 1970 on each value's own clock. A date stands at its first midnight."""

    local: Integers  # NO_DATE where missing
    offsets: Integers  # of that clock from UTC, or NO_ZONE
    timed: Mask  # whether there is a time of day
    spans: Integers  # from the first day of a whole month or year to its last, or 0

    @classmethod
    def missing(cls, size: int) -> "Times":
        return cls(
            np.full(size, NO_DATE),
            np.full(size, NO_ZONE),
            np.zeros(size, bool),
            np.zeros(size, np.int64),
        )

    @property
    def last(self) -> Integers:
        return self.local + self.spans

    def take(self, rows: NDArray) -> "Times":
        return Times(*(array[rows] for array in self))

    def put(self, rows: NDArray, times: "Times") -> "Times":
        for array, values in zip(self, times, strict=True):
            array[rows] = values
        return self

    def of(self, numbers: NDArray) -> "Times":
        """Gather by the numbers of patients or visits. The last time is that of all others."""
        return self.take(np.clip(numbers, -1, len(self.local) - 1))

    def on_clock_of(self, others: "Times") -> "Times":
        """Move each time to the other's clock, if both state a zone."""
        zoned = (self.offsets != NO_ZONE) & (others.offsets != NO_ZONE)
        if not zoned.any():
            return self
        return self._replace(local=self.local + zoned * (others.offsets - self.offsets))

    def localise(self, zone: str | None) -> "Times":
        """Move the times that state a zone to this one. A column of only midnights is dates."""
        timed = self.timed & (self.local[self.timed] % DAY).any()
        times = self._replace(timed=timed, offsets=np.where(timed, self.offsets, NO_ZONE))
        if zone:
            zoned = times.offsets != NO_ZONE
            times.put(zoned, _from_utc(times.local[zoned] - times.offsets[zoned], zone))
        return times


def day_end(times: Integers) -> Integers:
    return (times // DAY + 1) * DAY - 1


def find_zone(zone: str) -> datetime.tzinfo:
    """Python's zones serve on every platform, where Arrow has none on Windows."""
    with suppress(ValueError):
        return datetime.datetime.strptime(zone.replace("UTC", "Z"), "%z").tzinfo or datetime.UTC
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"timezone must be like 'America/New_York', not {zone!r}.") from error


def read_date_argument(date: object, name: str, zone: str | None) -> Times:
    with suppress(TableError):
        column = Column.of(name, *encode([date]), name)
        times = DateParser(None).read(column, with_clock=True).take(column.indices)
        if times.local[0] != NO_DATE and not times.spans[0]:
            return times.localise(zone)
    raise ValueError(f"{name} must be a date such as '2024-01-31', not {date!r}.")


class DateParser:
    """Follows one column, and keeps the order of day and month that it has shown."""

    def __init__(self, dayfirst: bool | None) -> None:
        self.dayfirst = dayfirst

    def read(self, column: Column, with_clock: bool) -> Times:
        """Return each cell's time. A clock in text takes longer, so it is read only on request."""
        if column.cells.dtype.kind == "M":
            known = ~np.isnat(column.cells)
            stamps = column.cells[known].astype("datetime64[us]").astype(np.int64)
            return Times.missing(len(known)).put(known, _from_utc(stamps, column.zone))
        # The text of a typed date among other cells is ISO 8601, which no convention can change.
        texts = pc.utf8_lower(pa.array(column.texts, pa.string()))
        dates = pc.replace_substring_regex(texts, _ANY_CLOCK, "").dictionary_encode()
        days, spans = self._read_days(column, dates)
        clocks = offsets = np.full(len(texts), NO_ZONE)
        if with_clock:
            found = pc.extract_regex(texts, f"(?P<clock>{_ANY_CLOCK})").flatten()[0]
            found = found.fill_null("").dictionary_encode()
            read = np.array(list(map(_read_clock, found.dictionary.to_pylist())), np.int64)
            clocks, offsets = read.reshape(-1, 2)[found.indices.to_numpy()].T
            column.refuse(clocks > DAY, "has no such time of day")
        timed = (days != NO_DATE) & (clocks >= 0) & (spans == 0)
        return Times(days + np.where(timed, clocks, 0), offsets, timed, spans)

    def _read_days(self, column: Column, dates: pa.DictionaryArray) -> tuple[NDArray, NDArray]:
        texts = dates.dictionary.to_pylist()
        places = dates.indices.to_numpy()
        readings = np.array(list(map(_read_date, texts)), np.int64).reshape(-1, 3)
        day_first, month_first, spans = readings[places].T
        is_filled = np.array([text not in MISSING for text in texts], bool)[places]
        is_filled &= column.count_rows() > 0
        unreadable = is_filled & (day_first == NO_DATE) & (month_first == NO_DATE)
        is_serial = np.array([bool(re.fullmatch(r"\d{5}(\.\d*)?", text)) for text in texts], bool)
        column.refuse(
            unreadable & is_serial[places],
            "looks like a spreadsheet's day number. Format the column as dates and save it again",
        )
        column.refuse(unreadable, "is not a date with a four-digit year, such as 2024-01-31")
        telling = np.flatnonzero(is_filled & ((day_first == NO_DATE) | (month_first == NO_DATE)))
        if self.dayfirst is None and len(telling):
            self.dayfirst = bool(month_first[telling[0]] == NO_DATE)
        if self.dayfirst is None:
            cause = "is ambiguous: the day or the month may come first. Set `dayfirst`"
            column.refuse(day_first != month_first, cause)
        days = day_first if self.dayfirst else month_first
        cause = f"does not have the {'day' if self.dayfirst else 'month'} first, as its column does"
        column.refuse(is_filled & (days == NO_DATE), cause)
        return days, spans


def _from_utc(stamps: Integers, zone: str | None) -> Times:
    times = Times.missing(len(stamps))._replace(local=stamps, timed=np.ones(len(stamps), bool))
    if zone is None:
        return times
    clock = find_zone(zone)

    def find_offsets(moments: Integers) -> Integers:
        distinct, places = np.unique(
            moments.clip(-719_000 * DAY, 2_932_000 * DAY), return_inverse=True
        )
        local = ((EPOCH + datetime.timedelta(0, 0, t)).astimezone(clock) for t in distinct.tolist())
        return np.array([time.utcoffset() for time in local], "m8[us]").astype(np.int64)[places]

    # An offset changes on few days, so only those need a look at each time.
    offsets = find_offsets(stamps // DAY * DAY)
    changes = offsets != find_offsets(day_end(stamps))
    offsets[changes] = find_offsets(stamps[changes])
    return times._replace(local=stamps + offsets, offsets=offsets)


def _read_clock(text: str) -> tuple[int, int]:
    """Return a time of day, or -1, and its offset from UTC."""
    if not (parts := _CLOCK.fullmatch(text)):
        return -1, NO_ZONE
    hour = int(parts["hour"] or parts["whole_hour"])
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    second = float((parts["second"] or "0").replace(",", "."))
    clock = round(((60 * hour + int(parts["minute"] or 0)) * 60 + second) * SECOND)
    if not (offset := parts["offset"] or (parts["utc"] and "+00")):
        return clock, NO_ZONE
    minutes = 60 * int(offset[1:3]) + int(offset[3:].lstrip(":") or 0)
    return clock, (-1 if offset[0] == "-" else 1) * minutes * 60 * SECOND


def _read_date(text: str) -> tuple[int, int, int]:
    """Return a date's midnight if the day comes first, and if the month does, and its span."""
    text = _INFINITIES.get(text, text)
    if parts := _EITHER_ORDER.fullmatch(text):
        first, second, year = parts.groups()
        return _find_period(year, second, first)[0], _find_period(year, first, second)[0], 0
    for form in _DATE_FORMS:
        if parts := form.fullmatch(text):
            start, span = _find_period(**parts.groupdict())
            return start, start, span
    return NO_DATE, NO_DATE, 0


def _find_period(year: str, month: str = "", day: str = "") -> tuple[int, int]:
    """Return the first midnight of a day, a month or a year, and its span."""
    named = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
    try:
        first = datetime.date(int(year), int(next(named, month)), int(day or 1))
    except ValueError:
        return NO_DATE, 0
    n_days = (
        calendar.monthrange(first.year, first.month)[1]
        if month
        else 365 + calendar.isleap(first.year)
    )
    return (first - EPOCH.date()).days * DAY, 0 if day else (n_days - 1) * DAY
