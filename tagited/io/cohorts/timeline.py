"""Each patient's index time, and the dating of rows against it.

Times of day count wherever both a row and the index have one, and otherwise whole days do. One
rule gives both: a row without a time stands at midnight, and an index without one at the day's end.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._types import Integers
from .._account import NOT_IN_COHORT, SURPLUS_DATE, AccountBuilder
from ..cells import (
    DAY,
    FOREVER,
    NO_DATE,
    Chunk,
    Numbering,
    ReadContext,
    Times,
    day_end,
    find_first_rows,
    read_date_argument,
)
from .design import Dates


@dataclass(frozen=True)
class Timeline:
    """Some patients' index times, and the settings with which their dated tables are read.

    `index_dates` has a time for each of the `ids`, and then a last one that stands for every other
    patient. That is the common index date if there is one, and is missing otherwise.
    """

    ids: NDArray
    index_dates: Times
    zone: str | None
    context: ReadContext

    @classmethod
    def read(cls, dates: Any, numbering: Numbering, zone: str | None, context: ReadContext) -> Self:
        """Read one date for all, or a `Dates` table, whose patients are added to the numbering."""
        if isinstance(dates, Dates):
            rows = dates._scan("index date", context).read_all()
            patients = rows.read_keys(dates.patient, numbering, tracks_patients=True)
            rows.scan.check()
            times = rows.read_times(dates.date, zone, with_clock=True)
            rows.leave_out(times.local == NO_DATE, f"no {dates.date}")
            chosen = choose_rows(rows, dates, patients, times.local)
            for row in chosen[times.spans[chosen] > 0]:
                rows[dates.date].fail(row, "has no day, which an index date needs")
            index_dates = Times.missing(len(numbering) + 1)
            index_dates.put(patients[chosen], times.take(chosen))
        else:
            index_dates = read_date_argument(dates, "index date", zone)
        is_whole_day = ~index_dates.timed & (index_dates.local != NO_DATE)
        local = np.where(is_whole_day, day_end(index_dates.local), index_dates.local)
        return cls(numbering.to_array(), index_dates._replace(local=local), zone, context)

    @property
    def index_times(self) -> Integers:
        """The index of each of the `ids`, in microseconds on its local clock."""
        return self.index_dates.local[:-1]

    def select(self, patients: NDArray, ids: NDArray) -> Self:
        """Return the timeline of the patients with these numbers and ids, renumbered from 0."""
        index_dates = self.index_dates.take_or_last(np.append(patients, -1))
        return replace(self, ids=ids, index_dates=index_dates)

    def with_new_account(self) -> Self:
        """Return this timeline with an empty account, for the tables that are read next."""
        return replace(self, context=replace(self.context, account=AccountBuilder()))

    def read_patients(
        self, rows: Chunk, column: str, numbering: Numbering
    ) -> tuple[Integers, Times]:
        """Return each row's patient and index date, and leave out the rows of other patients.

        The numbering must begin with the `ids`. Other patients are added to it.
        """
        patients = rows.read_keys(column, numbering)
        rows.leave_out(patients >= len(self.ids), NOT_IN_COHORT)
        return patients, self.index_dates.take_or_last(patients)

    def read_times(self, rows: Chunk, column: str) -> Times:
        """Parse a column of dates. Times of day are slow, so are parsed only if they can matter."""
        with_clock = bool(self.zone or self.index_dates.timed.any())
        return rows.read_times(column, self.zone, with_clock)

    def date_rows(self, rows: Chunk, column: str, index_dates: Times) -> Times:
        """Return the rows' times on their index's clock, and leave out the rows without one."""
        times = self.read_times(rows, column).on_clock_of(index_dates)
        rows.leave_out(times.local == NO_DATE, f"no {column}")
        return times


def choose_rows(
    rows: Chunk, dates: Dates, patients: NDArray, times: NDArray, latest: bool = False
) -> Integers:
    """Return each patient's row with the earliest time, or with the latest.

    `patients` and `times` have a value for each row. The account counts the rows not chosen.
    """
    kept = np.flatnonzero(rows.kept)
    if not (dates.pick or dates.start):  # refuse a patient with two different days
        dated = kept[times[kept] < FOREVER]
        find_first_rows(rows[dates.patient], patients, rows[dates.date], times // DAY, dated)
    best_first = kept[np.argsort(-times[kept] if latest else times[kept])]
    _, firsts = np.unique(patients[best_first], return_index=True)
    rows.scan.account.leave_out(rows.scan.title, SURPLUS_DATE, len(kept) - len(firsts))
    return best_first[firsts]
