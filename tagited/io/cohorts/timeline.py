"""Each patient's index time, and the periods in which they were observed.

Times count wherever both sides have them, and otherwise days do. One rule gives both: a row
without a time of day stands at its midnight, and an index without one at the end of its day.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._types import Integers
from .._account import OTHER_DATES, OUTSIDE
from ..cells import (
    DAY,
    FOREVER,
    NO_DATE,
    Chunk,
    Numbering,
    Reading,
    Scan,
    Times,
    day_end,
    find_first_rows,
    read_date_argument,
)
from .design import Dates


@dataclass(frozen=True)
class Timeline:
    """The index of each numbered patient, and last that of everyone else."""

    index: Times
    zone: str | None

    @classmethod
    def read(cls, dates: Any, patients: Numbering, zone: str | None, reading: Reading) -> Self:
        if not isinstance(dates, Dates):
            index = read_date_argument(dates, "index date", zone)
        else:
            rows = Scan(dates.table, [dates.patient, dates.date], "index date", reading).read_all()
            ids = rows.read_keys(dates.patient, patients, events=True)
            rows.scan.check()
            times = rows.read_times(dates.date, zone, with_clock=True)
            rows.leave_out(times.local == NO_DATE, f"no {dates.date}")
            chosen = choose_rows(rows, dates, ids, times.local)
            for row in chosen[times.spans[chosen] > 0]:
                rows[dates.date].fail(row, "has no day, which an index date needs")
            index = Times.missing(len(patients) + 1).put(ids[chosen], times.take(chosen))
        is_whole_day = ~index.timed & (index.local != NO_DATE)
        local = np.where(is_whole_day, day_end(index.local), index.local)
        return cls(index._replace(local=local), zone)

    def of(self, patients: NDArray) -> Times:
        return self.index.of(patients)

    def among(self, patients: NDArray) -> Self:
        """Return the timeline in which these patients have the numbers from 0."""
        return replace(self, index=self.of(np.append(patients, -1)))

    def read_times(self, rows: Chunk, column: str) -> Times:
        return rows.read_times(column, self.zone, bool(self.zone or self.index.timed.any()))

    def date_rows(self, rows: Chunk, column: str, index: Times) -> Times:
        """Return the rows' times on their index's clock, and leave out the rows without one."""
        times = self.read_times(rows, column).on_clock_of(index)
        rows.leave_out(times.local == NO_DATE, f"no {column}")
        return times


def read_follow_up_ends(
    dates: Any, ids: NDArray, timeline: Timeline, opens: int, reading: Reading
) -> Integers:
    """Return the last moment at which each patient's outcome would have been recorded."""
    if not isinstance(dates, Dates):
        end = read_date_argument(dates, "follow-up end", timeline.zone)
        return _close(end, timeline.of(np.arange(len(ids))))
    rows, patients, index = read_members_rows(dates, ids, timeline, "follow-up end", reading)
    if dates.start:
        first_days, ends = read_periods(rows, dates, patients, index, timeline)
        rows.leave_out(first_days > (index.local + opens) // DAY + 1, "the period starts too late")
    else:
        ends = _read_ends(rows, dates, index, timeline)
    chosen = choose_rows(rows, dates, patients, ends, latest=dates.pick != "first")
    by_patient = np.full(len(ids), NO_DATE)
    by_patient[patients[chosen]] = ends[chosen]
    return by_patient


def read_members_rows(
    dates: Dates, ids: NDArray, timeline: Timeline, role: str, reading: Reading
) -> tuple[Chunk, Integers, Times]:
    """Return a table's rows for these patients, with each row's patient and index."""
    columns = [dates.patient, dates.date, *filter(None, [dates.start])]
    rows = Scan(dates.table, columns, role, reading).read_all()
    patients = rows.read_keys(dates.patient, Numbering.of(ids))
    rows.scan.check()
    rows.leave_out(patients >= len(ids), OUTSIDE)
    return rows, patients, timeline.of(patients)


def read_periods(
    rows: Chunk, dates: Dates, patients: NDArray, index: Times, timeline: Timeline
) -> tuple[Integers, Integers]:
    """Return the first day of the unbroken run of periods that each is part of, and its own end."""
    ends = _read_ends(rows, dates, index, timeline)
    first_days = timeline.read_times(rows, str(dates.start)).on_clock_of(index).last // DAY
    rows.leave_out((ends == FOREVER) & (first_days == NO_DATE // DAY), "no period")

    order = np.flatnonzero(rows.kept)[np.lexsort([first_days[rows.kept], patients[rows.kept]])]
    shifts = patients[order].astype(np.int64) << 32  # so that no run reaches the next patient
    reach = np.maximum.accumulate(ends[order] // DAY + shifts)
    begins_run = np.append(True, (first_days[order] + shifts)[1:] > reach[:-1] + 1)[: len(order)]
    first_days[order] = first_days[order][begins_run][np.cumsum(begins_run) - 1]
    return first_days, ends


def _read_ends(rows: Chunk, dates: Dates, index: Times, timeline: Timeline) -> Integers:
    ends = _close(timeline.read_times(rows, dates.date).on_clock_of(index), index)
    if dates.empty == "missing":
        rows.leave_out(ends == FOREVER, f"no {dates.date}")
    elif dates.pick and not (dates.start or dates.empty):
        for row in np.flatnonzero(rows.kept & (ends == FOREVER)):
            cause = "may mean that follow-up goes on, or be a gap. Set empty to open or missing"
            rows[dates.date].fail(row, cause)
    return ends


def _close(ends: Times, index: Times) -> Integers:
    """An empty end is one that has not come yet."""
    moments = np.where(ends.timed & index.timed, ends.local, day_end(ends.local))
    return np.where(ends.local == NO_DATE, FOREVER, moments)


def choose_rows(
    rows: Chunk, dates: Dates, patients: NDArray, times: NDArray, latest: bool = False
) -> Integers:
    """Return each patient's row with the earliest or the latest time."""
    chosen = np.flatnonzero(rows.kept)
    if not (dates.pick or dates.start):
        closed = chosen[times[chosen] < FOREVER]
        find_first_rows(rows[dates.patient], patients, rows[dates.date], times // DAY, closed)
    chosen = chosen[np.argsort(-times[chosen] if latest else times[chosen])]
    chosen = chosen[np.unique(patients[chosen], return_index=True)[1]]
    rows.scan.ledger.leave_out(rows.scan.title, OTHER_DATES, rows.kept.sum() - len(chosen))
    return chosen
