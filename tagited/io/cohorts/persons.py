"""Covariates from a table of persons: age at the index date, and others as they are."""

from dataclasses import replace

import numpy as np

from ..._tables import (
    is_concept_column,
    listed,
    name_key,
    read_measurements,
    take_or_missing,
)
from ..._types import Integers
from ..cells import DAY, NO_DATE, Lookup, Reading, Scan
from .cohort import Cohort, add_covariates
from .design import Persons
from .timeline import Timeline

AGE = "age"
OLDEST = 125


def add_persons(cohort: Cohort, persons: Persons, timeline: Timeline, reading: Reading) -> Cohort:
    """The timeline is that of the cohort's patients."""
    names = listed(persons.covariates)
    dating = persons.birth or persons.age_date
    if dating and AGE in map(name_key, names):
        raise ValueError(f"The age at the index date is named {AGE!r}, as another covariate is.")
    columns = list(filter(None, [persons.patient, dating, persons.age, *names]))
    scan = Scan(persons.table, columns, "persons", reading)
    lookup = Lookup(scan, persons.patient).check()
    if dating:
        rows = lookup.find(cohort.ids)
        times = lookup.rows.read_times(dating, None, with_clock=False).local
        dates = lookup.by_key(dating, np.where(times == NO_DATE, np.nan, _to_digits(times)))
        ages = np.floor(
            (_to_digits(timeline.index.local[:-1]) - take_or_missing(dates, rows)) / 10_000
        )
        if persons.age:
            then = lookup.by_key(persons.age, read_measurements(lookup.rows[persons.age]))
            ages = np.where(take_or_missing(then, rows) < 0, -1, ages + take_or_missing(then, rows))
        is_impossible = (ages < 0) | (ages > OLDEST)
        scan.count(f"of unknown age, as it is not 0 to {OLDEST}", is_impossible.sum(), "patients")
        scan.count(f"with no {dating}", (np.isnan(ages) & (rows >= 0)).sum(), "patients")
        ages[is_impossible] = np.nan
        cohort = replace(cohort, X=cohort.X._with(covariates={AGE: ages}))
    concepts = filter(is_concept_column, names)
    text = [*listed(persons.text), *concepts]
    return add_covariates(cohort, lookup, names, text, listed(persons.numeric))


def _to_digits(times: Integers) -> Integers:
    """Return numbers that read like 20240131, so that a difference of 10,000 is a whole year."""
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    return (years + 1970) * 10_000 + (month + 1) * 100 + (days - months).astype(np.int64) + 1
