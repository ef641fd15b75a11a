"""Each patient's index time, and the dating of rows against it.

Times of day count wherever both a row and the index have one, and otherwise whole days do. One
rule gives both: a row without a time stands at midnight, and an index without one at the day's end.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._types import Integers
from .._account import SURPLUS_DATE, AccountBuilder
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

    `index_dates` has a time for each of the `ids`, and then one for every other patient.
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
            index_dates = Times.missing(len(numbering) + 1).put(
                patients[chosen], times.take(chosen)
            )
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
        return replace(
            self, ids=ids, index_dates=self.index_dates.take_or_last(np.append(patients, -1))
        )

    def with_new_account(self) -> Self:
        return replace(self, context=replace(self.context, account=AccountBuilder()))

    def read_times(self, rows: Chunk, column: str) -> Times:
        """Parse a column. Times of day are slow to parse, so only if they can matter."""
        return rows.read_times(column, self.zone, bool(self.zone or self.index_dates.timed.any()))

    def date_rows(self, rows: Chunk, column: str, index_dates: Times) -> Times:
        """Return the rows' times on their index's clock, and leave out the rows without one."""
        times = self.read_times(rows, column).on_clock_of(index_dates)
        rows.leave_out(times.local == NO_DATE, f"no {column}")
        return times


def choose_rows(
    rows: Chunk, dates: Dates, patients: NDArray, times: NDArray, latest: bool = False
) -> Integers:
    """Return each patient's row with the earliest time, or with the latest."""
    chosen = np.flatnonzero(rows.kept)
    if not (dates.pick or dates.start):  # refuse a patient with two different days
        dated = chosen[times[chosen] < FOREVER]
        find_first_rows(rows[dates.patient], patients, rows[dates.date], times // DAY, dated)
    chosen = chosen[np.argsort(-times[chosen] if latest else times[chosen])]
    _, firsts = np.unique(patients[chosen], return_index=True)
    rows.scan.account.leave_out(rows.scan.title, SURPLUS_DATE, len(chosen) - len(firsts))
    return chosen[firsts]
