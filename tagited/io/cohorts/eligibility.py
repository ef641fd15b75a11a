"""What leaves a patient out of a cohort. Only what is known by the index date is looked at."""

from pathlib import PurePath

import numpy as np

from ..._tables import MANY_PATIENTS, shorten
from ..cells import DAY, Numbering, describe_values
from .design import Dates, Exclusion
from .periods import read_observation_starts
from .window import WindowReader


def require_prior_days(window: WindowReader, days: int, observed_from: Dates | None) -> None:
    """Remove the patients who were observed for fewer days, up to and including the index date."""
    included, timeline = window.list_patients()
    if observed_from is None:
        first_days = window.first_times[included] // DAY
    else:
        first_days = read_observation_starts(observed_from, timeline)
    days_observed = timeline.index_times // DAY - first_days + 1
    cause = f"observed for fewer than {days:,} days by the index date"
    window.builder.remove_patients(included[days_observed < days], cause)


def apply_exclusion(window: WindowReader, exclusion: Exclusion) -> None:
    """Remove the patients who have a row in the exclusion's table by the index date."""
    included, timeline = window.list_patients()
    scan = exclusion._scan("exclusion", timeline.context)
    numbering = Numbering.from_keys(timeline.ids)
    is_excluded = np.zeros(len(included), bool)
    for rows in scan:
        patients, index_dates = timeline.read_patients(rows, exclusion.patient, numbering)
        times = timeline.date_rows(rows, exclusion.date, index_dates)
        rows.leave_out(times.local > index_dates.local, "after the index date")
        if exclusion.days:
            is_old = index_dates.local - times.last >= exclusion.days * DAY
            rows.leave_out(is_old, f"{exclusion.days:,} days old, or more")
        is_excluded[patients[rows.kept]] = True
    # Two short lists of patients may well have none in common.
    n_outsiders = len(numbering) - len(included)
    scan.check(must_share=min(len(included), n_outsiders) >= MANY_PATIENTS)

    cause = f"an earlier row in {PurePath(scan.name).name}"
    for column, values in scan.table.where.items():
        cause += f" with {column} {describe_values(column, values, exclusion.patient)}"
    window.builder.remove_patients(included[is_excluded], shorten(cause, 200))
