"""What leaves a patient out of a cohort. Only what is known by the index date is looked at."""

from pathlib import PurePath

import numpy as np

from ..._tables import MANY_PATIENTS, shorten
from .._account import NOT_IN_COHORT
from ..cells import DAY, Numbering, describe_values
from .design import Dates, Exclusion
from .observing import Observer
from .periods import read_observation_starts


def require_prior_days(observer: Observer, days: int, observed_from: Dates | None) -> None:
    """Remove the patients who were observed for fewer days, up to and including the index date."""
    members, timeline = observer.list_members()
    if observed_from is None:
        first_days = observer.first_times[members] // DAY
    else:
        first_days = read_observation_starts(observed_from, timeline)
    days_observed = timeline.index_times // DAY - first_days + 1
    cause = f"observed for fewer than {days:,} days by the index date"
    observer.builder.remove_patients(members[days_observed < days], cause)


def apply_exclusion(observer: Observer, exclusion: Exclusion) -> None:
    """Remove the patients who have a row in the exclusion's table by the index date."""
    members, timeline = observer.list_members()
    scan = exclusion._scan("exclusion", timeline.reading)
    numbering = Numbering.of(timeline.ids)
    is_excluded = np.zeros(len(members), bool)
    for rows in scan:
        patients = rows.read_keys(exclusion.patient, numbering)
        rows.leave_out(patients >= len(members), NOT_IN_COHORT)
        index = timeline.index.of(patients)
        times = timeline.date_rows(rows, exclusion.date, index)
        rows.leave_out(times.local > index.local, "after the index date")
        if exclusion.days:
            is_old = index.local - times.last >= exclusion.days * DAY
            rows.leave_out(is_old, f"{exclusion.days:,} days old, or more")
        is_excluded[patients[rows.kept]] = True
    # Two short lists of patients may well have none in common.
    n_outsiders = len(numbering) - len(members)
    scan.check(must_share=min(len(members), n_outsiders) >= MANY_PATIENTS)

    cause = f"an earlier row in {PurePath(scan.name).name}"
    for column, values in scan.table.where.items():
        cause += f" with {column} {describe_values(column, values, exclusion.patient)}"
    observer.builder.remove_patients(members[is_excluded], shorten(cause, 200))
