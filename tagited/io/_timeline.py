"""Each patient's windows, and what happens in the prediction window."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._account import Ledger
from ._design import Dates, Outcome
from ._lookups import Target, check_ids, first_rows
from ._scan import Rows, Scan
from ._values import NO_DATE, day_number
from ._vocabulary import Vocabulary


@dataclass(frozen=True)
class PatientDays:
    """A day for each patient: the listed one, or else `default`."""

    listed: NDArray[np.int64]
    default: int = NO_DATE

    def __getitem__(self, patients: NDArray) -> NDArray[np.int64]:
        return np.append(self.listed, self.default)[np.clip(patients, -1, len(self.listed))]


def read_days(
    dates: Any,
    role: str,
    patients: Vocabulary,
    ledger: Ledger,
    begun_by: PatientDays | None = None,
) -> PatientDays:
    """Return the one date for all, or each patient's from a table."""
    if not isinstance(dates, Dates):
        return PatientDays(np.empty(0, np.int64), day_number(dates, role))
    columns = [dates.patient, dates.date, *([dates.start] if dates.start else [])]
    rows = Scan(dates.table, columns, ledger, role).whole()
    ids = rows.keys(dates.patient, patients, events=begun_by is None)
    days = dated(rows, dates.date)
    if dates.start and begun_by is not None:
        late = dated(rows, dates.start) > begun_by[ids]
        rows.leave_out(late & (begun_by[ids] > NO_DATE), "the period starts too late")
    chosen = np.flatnonzero(rows.kept)
    if dates.pick or dates.start:
        chosen = chosen[np.argsort(days[chosen] if dates.pick == "first" else -days[chosen])]
        chosen = chosen[np.unique(ids[chosen], return_index=True)[1]]
    else:
        chosen = first_rows(rows, dates.patient, ids, dates.date, days, chosen)
    others = rows.kept.sum() - len(chosen)
    ledger.leave_out(rows.scan.title, "another row gives the patient's date", others)
    listed = np.full(len(patients), NO_DATE, np.int64)
    listed[ids[chosen]] = days[chosen]
    return PatientDays(listed)


def dated(rows: Rows, column: str) -> NDArray[np.int32]:
    days = rows.days(column)
    rows.leave_out(days == NO_DATE, f"no {column}")
    return days


def read_outcome(
    outcome: Outcome,
    ids: NDArray,
    index: NDArray[np.int64],
    window: tuple[int, int],
    follow_up_end: Any,
    ledger: Ledger,
    progress: bool,
) -> Target:
    """Return the outcome of these patients from the first to the last day after their index."""
    patients, n = Vocabulary(), len(ids)
    patients.add(pa.array(ids, pa.string()))  # so that the cohort has the numbers below n
    first_day, last_day = (PatientDays(index + days) for days in window)
    ends = read_days(follow_up_end, "follow-up end", patients, ledger, first_day)
    followed = ends[np.arange(n)] >= last_day.listed

    columns = [outcome.patient, outcome.date, *([outcome.amount] if outcome.amount else [])]
    scan = Scan(outcome.table, columns, ledger, "outcome", progress)
    owners, amounts = [np.empty(0, np.int32)], [np.empty(0)]
    for rows in scan:
        numbers = rows.keys(outcome.patient, patients)
        rows.leave_out(numbers >= n, "the patient is not in the cohort")
        days = dated(rows, outcome.date)
        outside = (days < first_day[numbers]) | (days > last_day[numbers])
        rows.leave_out(outside, "outside the prediction window")
        owners.append(numbers[rows.kept])
        if outcome.amount:
            amounts.append(rows.numbers(outcome.amount)[rows.kept])
    check_ids(ids, scan.values(outcome.patient, patients), scan.name)

    owner = np.concatenate(owners)
    if outcome.amount:
        amount = np.concatenate(amounts)
        order = np.argsort(amount)  # sums must not depend on the order of the rows
        totals = np.bincount(owner[order], amount[order], minlength=n).astype(np.float64)
        blank = followed & np.isnan(totals)
        ledger.count(scan.title, f"with an empty {outcome.amount}", blank.sum(), "patients")
        target = Target("numeric", np.where(followed, totals, np.nan))
    else:
        # An event that was seen is known, however soon follow-up ended. Its absence is not.
        seen = np.bincount(owner, minlength=n) > 0
        target = Target("binary", np.where(seen | followed, seen, np.nan), ("0", "1"))
    short = ~followed & ~target.labeled
    ledger.count(scan.title, "with too short a follow-up", short.sum(), "patients")
    target.describe(outcome.name, scan.title, ledger)
    return target
