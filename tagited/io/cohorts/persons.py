"""Covariates from a table of persons: age at the index date, and others as they are."""

from dataclasses import replace

import numpy as np

from ..._tables import as_text_list, is_concept_column, is_named
from ..._types import Integers
from ..cells import DAY, NO_DATE, Lookup, Scan
from .cohort import Cohort
from .design import Persons
from .timeline import Timeline

AGE = "age"
MAX_AGE = 125
PADDED_MONTH = 31  # days
PADDED_YEAR = 12 * PADDED_MONTH


def add_persons(cohort: Cohort, persons: Persons, timeline: Timeline) -> Cohort:
    """Return the cohort with the table's covariates. The timeline is that of its patients."""
    names = as_text_list(persons.covariates)
    date_column = persons.birth or persons.age_date
    if date_column and is_named(AGE, names):
        raise ValueError(f"The age at the index date is named {AGE!r}, as another covariate is.")
    columns = list(filter(None, [persons.patient, date_column, persons.age, *names]))
    scan = Scan(persons.table, columns, "persons", timeline.context)
    lookup = Lookup(scan, persons.patient).check()
    if date_column:
        rows = lookup.find(cohort.ids)
        times = lookup.rows.read_times(date_column, zone=None, with_clock=False).local
        row_dates = np.where(times == NO_DATE, np.nan, _to_padded_days(times))
        dates = lookup.take(date_column, row_dates, rows)
        ages = (_to_padded_days(timeline.index_times) - dates) // PADDED_YEAR
        if persons.age:  # so far, these are the whole years since the age was stated
            stated_ages = lookup.read_numbers(persons.age, rows)
            ages = np.where(stated_ages < 0, stated_ages, ages + stated_ages)
        is_impossible = (ages < 0) | (ages > MAX_AGE)
        scan.count(f"of unknown age, as it is not 0 to {MAX_AGE}", is_impossible.sum(), "patients")
        scan.count(f"with no {date_column}", np.isnan(ages[rows >= 0]).sum(), "patients")
        ages[is_impossible] = np.nan
        cohort = replace(cohort, X=cohort.X._with(covariates={AGE: ages}))
    # OMOP's concepts are categories, though they look like numbers.
    text = [*as_text_list(persons.text), *filter(is_concept_column, names)]
    return cohort._add_covariates(lookup, names, text, as_text_list(persons.numeric))


def _to_padded_days(times: Integers) -> Integers:
    """Return the days since 1970 as if every month had 31, so that all years are equally long."""
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return PADDED_MONTH * months.astype(np.int64) + (days - months).astype(np.int64)
