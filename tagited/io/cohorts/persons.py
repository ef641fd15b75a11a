"""Covariates from a table of persons: age at the index date, and others as they are."""

from dataclasses import replace

import numpy as np

from ..._tables import as_text_list, is_concept_column, is_named, take_or_missing
from ..._types import Integers
from ..cells import DAY, NO_DATE, Lookup, Scan
from .cohort import Cohort, read_numbers
from .design import Persons
from .timeline import Timeline

AGE = "age"
MAX_AGE = 125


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
        times = lookup.rows.read_times(date_column, None, with_clock=False).local
        dates = np.where(times == NO_DATE, np.nan, _to_yyyymmdd(times))
        dates = take_or_missing(lookup.by_key(date_column, dates), rows)
        ages = np.floor((_to_yyyymmdd(timeline.index_times) - dates) / 10_000)
        if persons.age:
            stated_ages = read_numbers(lookup, persons.age, rows)
            ages = np.where(stated_ages < 0, -1, ages + stated_ages)
        is_impossible = (ages < 0) | (ages > MAX_AGE)
        scan.count(f"of unknown age, as it is not 0 to {MAX_AGE}", is_impossible.sum(), "patients")
        scan.count(f"with no {date_column}", np.isnan(ages[rows >= 0]).sum(), "patients")
        ages[is_impossible] = np.nan
        cohort = replace(cohort, X=cohort.X._with(covariates={AGE: ages}))
    text = [*as_text_list(persons.text), *filter(is_concept_column, names)]
    return cohort._add_covariates(lookup, names, text, as_text_list(persons.numeric))


def _to_yyyymmdd(times: Integers) -> Integers:
    """Return numbers that read like 20240131, so that a difference of 10,000 is a whole year."""
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    day = (days - months).astype(np.int64)
    return (year + 1970) * 10_000 + (month + 1) * 100 + day + 1
