"""The parts of a cohort's design: which tables hold what, and how two of them pair."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ..._checks import check_choice, check_whole
from ..cells import Columns, ReadContext, Scan

MAX_DAYS = 1_000_000


@dataclass(frozen=True, eq=False)
class DatedTable:
    """A table, with the names of its columns of patients and of dates."""

    table: Any
    _: KW_ONLY
    patient: str
    date: str

    def _scan(self, role: str, context: ReadContext, extra_column: str | None = None) -> Scan:
        """Open the table's patients and dates, and one more column if it is given."""
        columns = [self.patient, self.date, *filter(None, [extra_column])]
        return Scan(self.table, columns, role, context)


@dataclass(frozen=True, eq=False)
class Events(DatedTable):
    """A table of dated events.

    Parameters
    ----------
    table : path, frame or Table
    patient, date : column names
    codes : column name, one for each mode, or a mapping from each mode to its columns
        As in `{"diagnosis": ["dx1", "dx2"], "medicine": Flags("aspirin..warfarin")}`.
    count : column name, optional
        Add up this column instead of counting rows. Not with a pairing.
    visit : column name, optional
        The visit's id, for `SameVisit` or `dated_by`.
    dated_by : table, optional
        For rows without a date: a table of visits, which has the columns `visit` and `date`.
    """

    _: KW_ONLY
    codes: str | Sequence[str] | Mapping[str, Columns]
    count: str | None = None
    visit: str | None = None
    dated_by: Any = None

    def __post_init__(self) -> None:
        if self.dated_by is not None and not self.visit:
            raise ValueError("dated_by needs the visit column, which both tables have.")

    @property
    def code_columns(self) -> dict[str, Columns]:
        """The columns of each mode."""
        if isinstance(self.codes, Mapping):
            return dict(self.codes)
        names = [self.codes] if isinstance(self.codes, str) else self.codes
        return {name: name for name in names}


@dataclass(frozen=True, eq=False)
class Persons:
    """A table with a row for each patient, which gives the cohort its covariates.

    Parameters
    ----------
    table : path, frame or Table
    patient : column name
    birth : column name, optional
        Dates or years. It gives the covariate "age": whole years at the index date.
    age, age_date : column names, optional
        Instead of `birth`: an age, and the date or the year in which the patient had it.
    covariates : column names
        Others to take as they are. They must not depend on what follows the index date.
    text, numeric : column names
        The covariates to read as categories, and those to read as numbers, however they look.
    """

    table: Any
    _: KW_ONLY
    patient: str
    birth: str | None = None
    age: str | None = None
    age_date: str | None = None
    covariates: str | Sequence[str] = ()
    text: str | Sequence[str] = ()
    numeric: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if bool(self.age) != bool(self.age_date) or (self.age and self.birth):
            raise ValueError("For the age at the index date, give birth, or else age and age_date.")
        if not (self.birth or self.age or self.covariates):
            raise ValueError("A table of persons needs birth, age or covariates.")


@dataclass(frozen=True, eq=False)
class Exclusion(DatedTable):
    """A dated table. A patient with a row up to the index date is left out.

    With `days`, only the rows of that many days up to the index date count.
    """

    _: KW_ONLY
    days: int | None = None

    def __post_init__(self) -> None:
        if self.days is not None:
            check_days("days", self.days, 1)


@dataclass(frozen=True, eq=False)
class Outcome(DatedTable):
    """A dated table. The outcome is whether a patient has a row in the prediction window or,
    with `amount`, the sum of that column there. Choose the rows with `Table(where=...)`.
    """

    _: KW_ONLY
    amount: str | None = None
    name: str = "outcome"


@dataclass(frozen=True, eq=False)
class Dates(DatedTable):
    """A table with a date for each patient: the index date, or an end of observation.

    Parameters
    ----------
    table : path, frame or Table
    patient, date : column names
    pick : "first" or "last", optional
        Which of a patient's several dates to take. By default two that differ are an error.
    start : column name, optional
        The start of each period of follow-up. Periods that overlap or adjoin are merged, and one
        counts if it has begun by the first day of the prediction window.
    empty : "open" or "missing", optional
        What an empty end of follow-up means. By default "open": it goes on. It is required if
        `pick` is given without `start`, as that may be a table of visits.
    """

    _: KW_ONLY
    pick: Literal["first", "last"] | None = None
    start: str | None = None
    empty: Literal["open", "missing"] | None = None

    def __post_init__(self) -> None:
        check_choice("pick", self.pick, (None, "first", "last"))
        check_choice("empty", self.empty, (None, "open", "missing"))


@dataclass(frozen=True)
class SameVisit:
    """Pair the rows of two tables that have the same patient and visit id.

    `unit` says what the tensor counts: each "pair" of rows, each "visit" that has both codes, or
    each "patient" once.
    """

    unit: Literal["pair", "visit", "patient"]

    def __post_init__(self) -> None:
        check_choice("unit", self.unit, ("pair", "visit", "patient"))


@dataclass(frozen=True)
class WithinDays:
    """Pair a patient's rows of two tables that are at most `days` apart, in either order.

    `unit` says what the tensor counts: each "pair" of rows, each "day" of the first table's code
    that has the second's nearby, or each "patient" once.
    """

    days: int
    unit: Literal["pair", "day", "patient"]

    def __post_init__(self) -> None:
        check_days("days", self.days, 0)
        check_choice("unit", self.unit, ("pair", "day", "patient"))


def check_days(name: str, days: Any, minimum: int) -> None:
    """Refuse a number of days that is not whole, or so large that a time could overflow."""
    check_whole(name, days, minimum, MAX_DAYS)
