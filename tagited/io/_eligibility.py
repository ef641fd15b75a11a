"""What leaves a patient out of a cohort. Only what is known by the index date is looked at."""

from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from .._tensor import MANY_PATIENTS, shorten
from ._account import OUTSIDE, Ledger
from ._choosing import said
from ._design import Dates, Exclusion
from ._scan import Scan
from ._timeline import Timeline, chosen_rows, members_rows, numbered, periods
from ._times import DAY, FOREVER


def observed_since(
    dates: Dates, ids: NDArray, timeline: Timeline, ledger: Ledger
) -> NDArray[np.int64]:
    """Return the day from which each patient was observed without a break until their index."""
    rows, patients, index = members_rows(dates, ids, timeline, ledger, "start of observation")
    if dates.start:
        days, ends = periods(rows, dates, patients, index, timeline)
        rows.leave_out(ends // DAY < index.local // DAY, "the period ends before the index date")
    else:
        days = timeline.dated(rows, dates.date, index) // DAY
    rows.leave_out(days > index.local // DAY, "it starts after the index date")
    is_latest = dates.pick == "last" and not dates.start
    chosen = chosen_rows(rows, dates, patients, days * DAY, is_latest)
    since = np.full(len(ids), FOREVER // DAY)
    since[patients[chosen]] = days[chosen]
    return since


def have_earlier_rows(
    exclusion: Exclusion, ids: NDArray, timeline: Timeline, ledger: Ledger, progress: bool
) -> tuple[NDArray[np.bool_], str]:
    """Return which of the patients are excluded, and the cause as the account gives it."""
    columns, found = [exclusion.patient, exclusion.date], np.zeros(len(ids), bool)
    scan, numbering = Scan(exclusion.table, columns, ledger, "exclusion", progress), numbered(ids)
    for rows in scan:
        patients = rows.keys(exclusion.patient, numbering)
        rows.leave_out(patients >= len(ids), OUTSIDE)
        index = timeline.of(patients)
        elapsed = index.local - timeline.dated(rows, exclusion.date, index)
        rows.leave_out(elapsed < 0, "after the index date")
        if exclusion.days:
            rows.leave_out(elapsed >= exclusion.days * DAY, f"{exclusion.days:,} days old, or more")
        found[patients[rows.kept]] = True
    # A list of past events may well have none of a small cohort's patients.
    scan.check(must_share=len(ids) >= MANY_PATIENTS and len(numbering) - len(ids) >= MANY_PATIENTS)
    chosen = (f" with {c} {said(c, v, exclusion.patient)}" for c, v in scan.table.where.items())
    return found, shorten(f"an earlier row in {PurePath(scan.name).name}{''.join(chosen)}", 200)
