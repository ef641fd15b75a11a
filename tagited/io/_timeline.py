"""Each patient's index time and follow-up, and what happens in the prediction window.

Times count wherever both sides have them, and otherwise days do. One rule gives both: a row
without a time of day stands at its midnight, and an index without one at the end of its day.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._account import OTHER_DATES, OUTSIDE, Ledger
from ._design import Dates, Outcome
from ._follow_up import binary_labels
from ._labels import STATED_EVENT, STATED_TIME, Target
from ._lookups import first_rows
from ._numbering import Numbering
from ._scan import Scan, TableRows
from ._text import strings
from ._times import DAY, FOREVER, NO_DATE, Times, placed, time_of

# Among a patient's many rows, fewer empty dates than this are gaps in the record, not open periods.
OPEN_SHARE = 0.05


@dataclass(frozen=True)
class Timeline:
    """The index of each numbered patient, and last that of everyone else."""

    index: Times
    zone: str | None

    @classmethod
    def read(cls, dates: Any, patients: Numbering, zone: str | None, ledger: Ledger) -> Self:
        if not isinstance(dates, Dates):
            index = time_of(dates, "index date", zone)
        else:
            rows = Scan(dates.table, [dates.patient, dates.date], ledger, "index date").whole()
            ids = rows.keys(dates.patient, patients, events=True)
            rows.scan.check()
            times = rows.times(dates.date, zone, with_clock=True)
            rows.leave_out(times.local == NO_DATE, f"no {dates.date}")
            chosen = chosen_rows(rows, dates, ids, times.local)
            index = placed(times.take(chosen), ids[chosen], len(patients))
        whole_days = ~index.timed & (index.local != NO_DATE)
        return cls(
            index._replace(local=np.where(whole_days, _day_end(index.local), index.local)), zone
        )

    def of(self, patients: NDArray) -> Times:
        return self.index.of(patients)

    def among(self, patients: NDArray) -> Self:
        """Return the timeline in which these patients have the numbers from 0."""
        return replace(self, index=self.of(np.append(patients, -1)))

    def times(self, rows: TableRows, column: str) -> Times:
        return rows.times(column, self.zone, bool(self.zone or self.index.timed.any()))

    def dated(self, rows: TableRows, column: str, index: Times) -> NDArray[np.int64]:
        """Return the rows' times, and leave out the rows without one."""
        times = self.times(rows, column).on_clock_of(index).local
        rows.leave_out(times == NO_DATE, f"no {column}")
        return times


def read_outcome(
    outcome: Outcome,
    ids: NDArray,
    timeline: Timeline,
    window: tuple[int, int],
    follow_up_end: Any,
    ledger: Ledger,
    progress: bool,
) -> Target:
    """Return these patients' outcome. The window opens and closes some days after the index."""
    n, (opens, closes) = len(ids), (days * DAY for days in window)
    ends = _follow_up_ends(follow_up_end, ids, timeline, opens, ledger)
    followed = ends >= timeline.index.local[:n] + closes

    columns = [outcome.patient, outcome.date, *([outcome.amount] if outcome.amount else [])]
    scan, patients = Scan(outcome.table, columns, ledger, "outcome", progress), numbered(ids)
    owners, amounts = [np.empty(0, np.int32)], [np.empty(0)]
    firsts = np.full(n, FOREVER)
    for rows in scan:
        numbers = rows.keys(outcome.patient, patients)
        rows.leave_out(numbers >= n, OUTSIDE)
        index = timeline.of(numbers)
        elapsed = timeline.dated(rows, outcome.date, index) - index.local
        rows.leave_out((elapsed <= opens) | (elapsed > closes), "outside the prediction window")
        owners.append(numbers[rows.kept])
        np.minimum.at(firsts, owners[-1], elapsed[rows.kept] - opens)
        if outcome.amount:
            amounts.append(rows.numbers(outcome.amount)[rows.kept])
    scan.check()

    owner = np.concatenate(owners)
    if outcome.amount:
        amount = np.concatenate(amounts)
        order = np.argsort(amount)  # sums must not depend on the order of the rows
        totals = np.bincount(owner[order], amount[order], minlength=n).astype(np.float64)
        blank = followed & np.isnan(totals)
        ledger.count(scan.title, f"with an empty {outcome.amount}", blank.sum(), "patients")
        target = Target("numeric", np.where(followed, totals, np.nan))
    else:
        opening, length = timeline.index.local[:n] + opens, closes - opens
        stays = np.clip(ends, opening, opening + length) - opening
        times = np.where(firsts < FOREVER, np.ceil(firsts / DAY), -np.floor(stays / DAY))
        labels = binary_labels(times, followed, length // DAY)
        written = STATED_EVENT.format(outcome.name), STATED_TIME.format(outcome.name)
        target = Target("binary", labels, ("0", "1"), np.where(times == 0, np.nan, times), written)
    short = ~followed & ~target.labeled
    ledger.count(scan.title, "with too short a follow-up", short.sum(), "patients")
    target.describe(outcome.name, scan.title, ledger)
    return target


def _follow_up_ends(
    dates: Any, ids: NDArray, timeline: Timeline, opens: int, ledger: Ledger
) -> NDArray[np.int64]:
    """Return the last moment at which each patient's outcome would have been recorded."""
    n = len(ids)
    if not isinstance(dates, Dates):
        return _closing(time_of(dates, "follow-up end", timeline.zone), timeline.of(np.arange(n)))
    rows, patients, index = members_rows(dates, ids, timeline, ledger, "follow-up end")
    if dates.start:
        first_days, ends = periods(rows, dates, patients, index, timeline)
        rows.leave_out(first_days > (index.local + opens) // DAY + 1, "the period starts too late")
    else:
        ends = _closing(timeline.times(rows, dates.date).on_clock_of(index), index)
        if dates.pick and (ends == FOREVER)[rows.kept].sum() < OPEN_SHARE * rows.kept.sum():
            rows.leave_out(ends == FOREVER, f"no {dates.date}")
    chosen = chosen_rows(rows, dates, patients, ends, latest=dates.pick != "first")
    by_patient = np.full(n, NO_DATE)
    by_patient[patients[chosen]] = ends[chosen]
    return by_patient


def members_rows(
    dates: Dates, ids: NDArray, timeline: Timeline, ledger: Ledger, role: str
) -> tuple[TableRows, NDArray[np.int32], Times]:
    """Return a table's rows for these patients, with each row's patient and index."""
    columns = [dates.patient, dates.date, *([dates.start] if dates.start else [])]
    rows = Scan(dates.table, columns, ledger, role).whole()
    patients = rows.keys(dates.patient, numbered(ids))
    rows.scan.check()
    rows.leave_out(patients >= len(ids), OUTSIDE)
    return rows, patients, timeline.of(patients)


def periods(
    rows: TableRows, dates: Dates, patients: NDArray, index: Times, timeline: Timeline
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the first day of the unbroken run of periods that each is part of, and its own end."""
    ends = _closing(timeline.times(rows, dates.date).on_clock_of(index), index)
    starts = timeline.times(rows, str(dates.start)).on_clock_of(index).local
    rows.leave_out((ends == FOREVER) & (starts == NO_DATE), "no period")
    return _joined_starts(patients, starts // DAY, ends // DAY, rows.kept), ends


def _closing(ends: Times, index: Times) -> NDArray[np.int64]:
    """An empty end is one that has not come yet."""
    moments = np.where(ends.timed & index.timed, ends.local, _day_end(ends.local))
    return np.where(ends.local == NO_DATE, FOREVER, moments)


def _joined_starts(
    patients: NDArray, first_days: NDArray, last_days: NDArray, kept: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Return, for each period, the first day of the unbroken run of periods that it is part of."""
    order = np.flatnonzero(kept)[np.lexsort([first_days[kept], patients[kept]])]
    shifts = patients[order].astype(np.int64) << 32  # so that no run reaches the next patient
    reach = np.maximum.accumulate(last_days[order] + shifts)
    begins_run = np.append(True, (first_days[order] + shifts)[1:] > reach[:-1] + 1)[: len(order)]
    joined = first_days.copy()
    joined[order] = first_days[order][begins_run][np.cumsum(begins_run) - 1]
    return joined


def chosen_rows(
    rows: TableRows, dates: Dates, patients: NDArray, times: NDArray, latest: bool = False
) -> NDArray[np.intp]:
    """Return each patient's row with the earliest or the latest time."""
    chosen = np.flatnonzero(rows.kept)
    if not (dates.pick or dates.start):
        closed = chosen[times[chosen] < FOREVER]
        first_rows(rows, dates.patient, patients, dates.date, times // DAY, closed)
    chosen = chosen[np.argsort(-times[chosen] if latest else times[chosen])]
    chosen = chosen[np.unique(patients[chosen], return_index=True)[1]]
    others = rows.kept.sum() - len(chosen)
    rows.scan.ledger.leave_out(rows.scan.title, OTHER_DATES, others)
    return chosen


def _day_end(times: NDArray[np.int64]) -> NDArray[np.int64]:
    return (times // DAY + 1) * DAY - 1


def numbered(ids: NDArray) -> Numbering:
    patients = Numbering()
    patients.add(strings(ids))
    return patients
