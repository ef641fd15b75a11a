"""Covariates from a table of persons: age at the index date, and others as they are."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._tensor import matching_ids, name_key, taken
from ._account import Ledger
from ._cohort import Cohort, joined_covariates
from ._design import Persons
from ._labels import numbers_at
from ._lookups import Lookup
from ._numbers import is_absent
from ._scan import Scan
from ._table import listed
from ._text import matches, strings
from ._timeline import Timeline
from ._times import DAY, NO_DATE

AGE, OLDEST = "age", 125


def with_persons(cohort: Cohort, persons: Persons, timeline: Timeline) -> Cohort:
    """The timeline is that of the cohort's patients."""
    names, dating = listed(persons.covariates), persons.birth or persons.age_date
    if dating and AGE in map(name_key, names):
        raise ValueError(f"The age at the index date is named {AGE!r}, as another covariate is.")
    columns = list(filter(None, [persons.patient, dating, persons.age, *names]))
    lookup = Lookup(Scan(persons.table, columns, Ledger(), "persons"), persons.patient).checked()
    if dating:
        rows = matching_ids(cohort.ids, lookup.keys, lookup.scan.name)
        ages = _years_since(lookup, dating, rows, timeline.index.local[:-1])
        if persons.age:
            then = numbers_at(lookup, persons.age, rows)
            ages = np.where(then < 0, -1, ages + then)
        is_impossible = (ages < 0) | (ages > OLDEST)
        ledger, title = lookup.scan.ledger, lookup.scan.title
        ledger.count(
            title, f"of unknown age, as it is not 0 to {OLDEST}", is_impossible.sum(), "patients"
        )
        ledger.count(title, f"with no {dating}", (np.isnan(ages) & (rows >= 0)).sum(), "patients")
        cohort = replace(
            cohort, X=cohort.X.with_covariates({AGE: np.where(is_impossible, np.nan, ages)})
        )
    concepts = [name for name in names if name_key(name).endswith("conceptid")]  # OMOP's categories
    return joined_covariates(cohort, lookup, names, [*listed(persons.text), *concepts])


def _years_since(lookup: Lookup, column: str, rows: NDArray, index: NDArray) -> NDArray[np.float64]:
    """Return the whole years from a column of years or of dates, to each patient's index time."""
    words, now = strings(lookup.rows.words(column)[0]), _calendar_numbers(index)
    if (matches(words, r"^\d{4}(\.0)?$") | is_absent(words)).all():
        return now // 10_000 - taken(lookup.by_key(column, lookup.rows.numbers(column)), rows)
    times = lookup.rows.times(column, None, with_clock=False).local
    days = np.where(times == NO_DATE, np.nan, _calendar_numbers(times))
    return np.floor((now - taken(lookup.by_key(column, days), rows)) / 10_000)


def _calendar_numbers(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return numbers that read like 20240131, so that a difference of 10,000 is a whole year."""
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    return (years + 1970) * 10_000 + (month + 1) * 100 + (days - months).astype(np.int64) + 1
