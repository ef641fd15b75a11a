"""What leaves a patient out of a cohort. Only what is known by the index date is looked at."""

from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from ..._tables import MANY_PATIENTS, shorten
from ..._types import Integers, Mask
from .._account import OUTSIDE
from ..cells import DAY, FOREVER, Numbering, Reading, Scan, describe_values
from .design import Dates, Exclusion
from .timeline import Timeline, choose_rows, read_members_rows, read_periods


def read_first_days(dates: Dates, ids: NDArray, timeline: Timeline, reading: Reading) -> Integers:
    """Return the day from which each patient was observed without a break until their index."""
    rows, patients, index = read_members_rows(dates, ids, timeline, "start of observation", reading)
    if dates.start:
        days, ends = read_periods(rows, dates, patients, index, timeline)
        rows.leave_out(ends // DAY < index.local // DAY, "the period ends before the index date")
    else:
        days = timeline.date_rows(rows, dates.date, index).last // DAY
    rows.leave_out(days > index.local // DAY, "it starts after the index date")
    is_latest = dates.pick == "last" and not dates.start
    chosen = choose_rows(rows, dates, patients, days * DAY, is_latest)
    since = np.full(len(ids), FOREVER // DAY)
    since[patients[chosen]] = days[chosen]
    return since


def find_excluded(
    exclusion: Exclusion, ids: NDArray, timeline: Timeline, reading: Reading
) -> tuple[Mask, str]:
    """Return which of the patients are excluded, and the cause as the account gives it."""
    scan = Scan(exclusion.table, [exclusion.patient, exclusion.date], "exclusion", reading)
    numbering = Numbering.of(ids)
    found = np.zeros(len(ids), bool)
    for rows in scan:
        patients = rows.read_keys(exclusion.patient, numbering)
        rows.leave_out(patients >= len(ids), OUTSIDE)
        index = timeline.of(patients)
        times = timeline.date_rows(rows, exclusion.date, index)
        rows.leave_out(times.local > index.local, "after the index date")
        if exclusion.days:
            is_old = index.local - times.last >= exclusion.days * DAY
            rows.leave_out(is_old, f"{exclusion.days:,} days old, or more")
        found[patients[rows.kept]] = True
    scan.check(must_share=min(len(ids), len(numbering) - len(ids)) >= MANY_PATIENTS)
    chosen = "".join(
        f" with {column} {describe_values(column, values, exclusion.patient)}"
        for column, values in scan.table.where.items()
    )
    return found, shorten(f"an earlier row in {PurePath(scan.name).name}{chosen}", 200)
