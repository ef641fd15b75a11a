"""When each patient's observation began, and when their follow-up ended."""

from typing import Any

import numpy as np

from ..._types import Integers
from ..cells import DAY, FOREVER, NO_DATE, Chunk, Numbering, Times, day_end, read_date_argument
from .design import Dates
from .timeline import Timeline, choose_rows


def read_observation_starts(dates: Dates, timeline: Timeline) -> Integers:
    """Return the day from which each patient was observed without a break until their index.

    Days count from 1970. A patient without such a day gets one that is after every date.
    """
    rows, patients, index_dates = _read_rows(dates, timeline, "start of observation")
    index_days = index_dates.local // DAY
    if dates.start:
        days, ends = _read_periods(rows, dates, patients, index_dates, timeline)
        rows.leave_out(ends // DAY < index_days, "the period ends before the index date")
    else:
        days = timeline.date_rows(rows, dates.date, index_dates).last // DAY
    rows.leave_out(days > index_days, "it starts after the index date")
    latest = dates.pick == "last" and not dates.start
    chosen = choose_rows(rows, dates, patients, days * DAY, latest)
    by_patient = np.full(len(timeline.ids), FOREVER // DAY)
    by_patient[patients[chosen]] = days[chosen]
    return by_patient


def read_follow_up_ends(dates: Any, timeline: Timeline, gap: int) -> Integers:
    """Return the last moment at which each patient's outcome would have been recorded.

    It is on the clock of their index: FOREVER if follow-up goes on, and NO_DATE if there was none.
    `dates` is a `Dates` or one date, and `gap` is in microseconds.
    """
    if not isinstance(dates, Dates):
        end = read_date_argument(dates, "follow-up end", timeline.zone)
        return _find_last_moments(end, timeline.index_dates)[:-1]  # without "every other patient"
    rows, patients, index_dates = _read_rows(dates, timeline, "follow-up end")
    if dates.start:
        first_days, ends = _read_periods(rows, dates, patients, index_dates, timeline)
        opening_days = (index_dates.local + gap) // DAY + 1  # of the prediction window
        rows.leave_out(first_days > opening_days, "the period starts too late")
    else:
        ends = _read_ends(rows, dates, index_dates, timeline)
    chosen = choose_rows(rows, dates, patients, ends, latest=dates.pick != "first")
    by_patient = np.full(len(timeline.ids), NO_DATE)
    by_patient[patients[chosen]] = ends[chosen]
    return by_patient


def _read_rows(dates: Dates, timeline: Timeline, role: str) -> tuple[Chunk, Integers, Times]:
    """Return a table's rows for the timeline's patients, with each row's patient and index."""
    rows = dates._scan(role, timeline.context, dates.start).read_all()
    numbering = Numbering.from_keys(timeline.ids)
    patients, index_dates = timeline.read_patients(rows, dates.patient, numbering)
    rows.scan.check()
    return rows, patients, index_dates


def _read_periods(
    rows: Chunk, dates: Dates, patients: Integers, index_dates: Times, timeline: Timeline
) -> tuple[Integers, Integers]:
    """Return for each period the first day of its unbroken run of periods, and its last moment."""
    ends = _read_ends(rows, dates, index_dates, timeline)
    first_days = timeline.read_times(rows, str(dates.start)).on_clock_of(index_dates).last // DAY
    rows.leave_out((ends == FOREVER) & (first_days == NO_DATE // DAY), "no period")

    kept = np.flatnonzero(rows.kept)
    order = kept[np.lexsort([first_days[kept], patients[kept]])]
    sorted_days = first_days[order]
    shifts = patients[order].astype(np.int64) << 32  # so that no run reaches the next patient
    covered_until = np.maximum.accumulate(ends[order] // DAY + shifts)
    begins_run = np.ones(len(order), bool)
    begins_run[1:] = (sorted_days + shifts)[1:] > covered_until[:-1] + 1
    first_days[order] = sorted_days[begins_run][begins_run.cumsum() - 1]
    return first_days, ends


def _read_ends(rows: Chunk, dates: Dates, index_dates: Times, timeline: Timeline) -> Integers:
    """Return each row's last moment, and treat the empty ones as `dates.empty` says."""
    ends = _find_last_moments(timeline.read_times(rows, dates.date), index_dates)
    if dates.empty == "missing":
        rows.leave_out(ends == FOREVER, f"no {dates.date}")
    elif dates.pick and not (dates.start or dates.empty):
        for row in np.flatnonzero(rows.kept & (ends == FOREVER)):
            rows[dates.date].fail(
                row, "may mean that follow-up goes on, or be a gap. Set empty to open or missing"
            )
    return ends


def _find_last_moments(ends: Times, index_dates: Times) -> Integers:
    """Return each end on its index's clock, or FOREVER if it is empty.

    Unless both the end and the index have a time of day, follow-up lasts to the end of that day.
    """
    ends = ends.on_clock_of(index_dates)
    moments = np.where(ends.timed & index_dates.timed, ends.local, day_end(ends.local))
    return np.where(ends.local == NO_DATE, FOREVER, moments)
