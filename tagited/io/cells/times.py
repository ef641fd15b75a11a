"""Parse dates and times. The other values in its column decide what 01/02/2024 means."""

import calendar
import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._tables import MISSING, Column, TableError, factorise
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
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d\d)(?::?(?P<offset_minutes>\d\d))?)?$"
)
_ANY_CLOCK = re.sub(r"\?P<\w+>", "?:", _CLOCK.pattern)  # without the groups, for Arrow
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
_DAY_NUMBER = re.compile(r"\d{5}(\.\d*)?")  # how a spreadsheet stores a date
_INFINITIES = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}  # PostgreSQL's


class Times(NamedTuple):
    """Local times, in microseconds since 1970. A date, month or year is its first midnight."""

    local: Integers  # NO_DATE where missing
    offsets: Integers  # of local time from UTC, or NO_ZONE
    timed: Mask  # whether there is a time of day
    spans: Integers  # from the first day of a whole month or year to its last, or 0

    @classmethod
    def missing(cls, size: int) -> "Times":
        """Return so many times, all of them missing."""
        return cls(
            local=np.full(size, NO_DATE),
            offsets=np.full(size, NO_ZONE),
            timed=np.zeros(size, bool),
            spans=np.zeros(size, np.int64),
        )

    @property
    def last(self) -> Integers:
        """The last day of a whole month or year, and otherwise the time itself."""
        return self.local + self.spans

    def take(self, rows: NDArray) -> "Times":
        """Return the times in these rows."""
        return Times(*(array[rows] for array in self))

    def put(self, rows: NDArray, times: "Times") -> "Times":
        """Overwrite some rows in place, and return `self`."""
        for array, values in zip(self, times, strict=True):
            array[rows] = values
        return self

    def take_or_last(self, numbers: NDArray) -> "Times":
        """Like `take`, but any number that is out of range gets the last time."""
        return self.take(np.clip(numbers, -1, len(self.local) - 1))

    def on_clock_of(self, others: "Times") -> "Times":
        """Convert each time to the zone of its counterpart, where both have a zone."""
        zoned = (self.offsets != NO_ZONE) & (others.offsets != NO_ZONE)
        if not zoned.any():
            return self
        return self._replace(local=self.local + zoned * (others.offsets - self.offsets))

    def localise(self, zone: str | None) -> "Times":
        """Convert the times that have a zone to `zone`, overwriting `self.local`.

        If every time is midnight, they all become dates, which have no zone.
        """
        has_clock = (self.local[self.timed] % DAY).any()
        timed = self.timed & has_clock
        times = self._replace(timed=timed, offsets=np.where(timed, self.offsets, NO_ZONE))
        if zone:
            zoned = times.offsets != NO_ZONE
            times.put(zoned, _from_utc(times.local[zoned] - times.offsets[zoned], zone))
        return times


def day_end(times: Integers) -> Integers:
    """Return the last microsecond of each time's day."""
    return (times // DAY + 1) * DAY - 1


def find_zone(zone: str) -> datetime.tzinfo:
    """Return the zone for a name or an offset. Arrow's zones are not available on Windows."""
    with suppress(ValueError):
        return datetime.datetime.strptime(zone.replace("UTC", "Z"), "%z").tzinfo or datetime.UTC
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"timezone must be like 'America/New_York', not {zone!r}.") from error


def read_date_argument(date: object, name: str, zone: str | None) -> Times:
    """Return one date that was given as the argument `name`, as `Times` of length 1."""
    with suppress(TableError):
        column = Column.from_cells(name, *factorise([date]), name)
        times = DateParser(dayfirst=None).read(column, with_clock=True).take(column.indices)
        if times.local[0] != NO_DATE and not times.spans[0]:
            return times.localise(zone)
    raise ValueError(f"{name} must be a date such as '2024-01-31', not {date!r}.")


@dataclass
class DateParser:
    """Parses one column, chunk by chunk, and remembers whether its day or month comes first."""

    dayfirst: bool | None  # None until a date shows it

    def read(self, column: Column, with_clock: bool) -> Times:
        """Return each cell's time. Times of day in text are slow, so need `with_clock`."""
        if column.cells.dtype.kind == "M":
            known = ~np.isnat(column.cells)
            stamps = column.cells[known].astype("datetime64[us]").astype(np.int64)
            return Times.missing(len(known)).put(known, _from_utc(stamps, column.zone))
        # The text of a typed date among other cells is ISO 8601, which no convention can change.
        texts = pc.utf8_lower(pa.array(column.texts, pa.string()))
        dates = pc.replace_substring_regex(texts, _ANY_CLOCK, "")
        days, spans = self._read_days(column, dates)
        clocks = offsets = np.full(len(texts), NO_ZONE)  # a negative clock is no time of day
        if with_clock:
            [clock_texts] = pc.extract_regex(texts, f"(?P<clock>{_ANY_CLOCK})").flatten()
            clocks, offsets = _parse_distinct(_read_clock, clock_texts.fill_null(""), n_fields=2)
            column.refuse(clocks > DAY, "has no such time of day")
        timed = (days != NO_DATE) & (clocks >= 0) & (spans == 0)
        return Times(days + np.where(timed, clocks, 0), offsets, timed, spans)

    def _read_days(self, column: Column, dates: pa.Array) -> tuple[NDArray, NDArray]:
        """Return each cell's first midnight and span, from its text without the time of day."""
        day_first, month_first, spans = _parse_distinct(_read_date, dates, n_fields=3)
        is_filled = ~np.asarray(pc.is_in(dates, pa.array(MISSING))) & (column.count_rows() > 0)
        no_day_first = is_filled & (day_first == NO_DATE)
        no_month_first = is_filled & (month_first == NO_DATE)

        unreadable = np.flatnonzero(no_day_first & no_month_first).tolist()
        column.refuse_at(
            [i for i in unreadable if _DAY_NUMBER.fullmatch(dates[i].as_py())],
            "looks like a spreadsheet's day number. Format the column as dates and save it again",
        )
        column.refuse_at(unreadable, "is not a date with a four-digit year, such as 2024-01-31")

        if self.dayfirst is None:
            decisive = np.flatnonzero(no_day_first | no_month_first)
            if len(decisive):
                self.dayfirst = bool(no_month_first[decisive[0]])
            else:
                cause = "is ambiguous: the day or the month may come first. Set `dayfirst`"
                column.refuse(day_first != month_first, cause)
        if self.dayfirst:
            column.refuse(no_day_first, "does not have the day first, as its column does")
            return day_first, spans
        column.refuse(no_month_first, "does not have the month first, as its column does")
        return month_first, spans


def _parse_distinct(parse: Callable[[str], tuple], texts: pa.Array, n_fields: int) -> Integers:
    """Parse each distinct text once, and return an array of shape (n_fields, len(texts))."""
    encoded = texts.dictionary_encode()
    fields = np.array(list(map(parse, encoded.dictionary.to_pylist())), np.int64)
    return fields.reshape(-1, n_fields)[encoded.indices.to_numpy()].T


def _from_utc(stamps: Integers, zone: str | None) -> Times:
    """Convert timestamps to local times in a zone. Without one, they are local already."""
    times = Times.missing(len(stamps))._replace(local=stamps, timed=np.ones(len(stamps), bool))
    if zone is None:
        return times
    # An offset changes on few days, so only on those is it looked up for each time.
    offsets = _find_offsets(stamps // DAY * DAY, zone)
    changes = offsets != _find_offsets(day_end(stamps), zone)
    offsets[changes] = _find_offsets(stamps[changes], zone)
    return times._replace(local=stamps + offsets, offsets=offsets)


def _find_offsets(stamps: Integers, zone: str) -> Integers:
    """Return a zone's offset from UTC at each timestamp, in microseconds."""
    tzinfo = find_zone(zone)
    stamps = stamps.clip(-719_000 * DAY, 2_932_000 * DAY)  # Python has only the years 1 to 9999
    distinct, positions = np.unique(stamps, return_inverse=True)
    moments = (EPOCH + datetime.timedelta(microseconds=stamp) for stamp in distinct.tolist())
    offsets = [moment.astimezone(tzinfo).utcoffset() for moment in moments]
    return np.array(offsets, "m8[us]").astype(np.int64)[positions]


def _read_clock(text: str) -> tuple[int, int]:
    """Return the microseconds since midnight, or -1, and the offset from UTC, or NO_ZONE."""
    match = _CLOCK.fullmatch(text)
    if not match:
        return -1, NO_ZONE
    hour = int(match["hour"] or match["whole_hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    minute = int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    clock = round((3600 * hour + 60 * minute + second) * SECOND)
    if not match["sign"]:
        return clock, 0 if match["utc"] else NO_ZONE
    offset = (3600 * int(match["offset_hours"]) + 60 * int(match["offset_minutes"] or 0)) * SECOND
    return clock, -offset if match["sign"] == "-" else offset


def _read_date(text: str) -> tuple[int, int, int]:
    """Return a date's midnight read day first, the same read month first, and its span."""
    text = _INFINITIES.get(text, text)
    if match := _EITHER_ORDER.fullmatch(text):
        first, second, year = match.groups()
        day_first, _ = _find_period(year, month=second, day=first)
        month_first, _ = _find_period(year, month=first, day=second)
        return day_first, month_first, 0
    for form in _DATE_FORMS:
        if match := form.fullmatch(text):
            start, span = _find_period(**match.groupdict())
            return start, start, span
    return NO_DATE, NO_DATE, 0


def _find_period(year: str, month: str = "", day: str = "") -> tuple[int, int]:
    """Return the first midnight of a day, a month or a year, and its span."""
    # A month is a number, or the start of a name. The empty month of a whole year finds January.
    named = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
    try:
        first = datetime.date(int(year), int(next(named, month)), int(day or 1))
    except ValueError:
        return NO_DATE, 0
    if day:
        n_days = 1
    elif month:
        n_days = calendar.monthrange(first.year, first.month)[1]
    else:
        n_days = 365 + calendar.isleap(first.year)
    return (first - EPOCH.date()).days * DAY, (n_days - 1) * DAY
