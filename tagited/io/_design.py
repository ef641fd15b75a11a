"""The parts of a cohort's design: which tables hold what, and how two of them pair."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from .._checks import check_choice, check_whole


@dataclass(frozen=True, eq=False)
class Events:
    """A table of dated events.

    Parameters
    ----------
    table : path, frame or Table
    patient, date : column names
    codes : column name, several, or a mapping from mode name to column name
    count : column name, optional
        Add up this column instead of counting rows. Only for a table that is paired already.
    visit : column name, optional
        The visit's id, for `SameVisit`.
    """

    table: Any
    _: KW_ONLY
    patient: str
    date: str
    codes: str | Sequence[str] | Mapping[str, str]
    count: str | None = None
    visit: str | None = None

    @property
    def code_columns(self) -> dict[str, str]:
        """Each mode's column."""
        if isinstance(self.codes, Mapping):
            return dict(self.codes)
        return {
            name: name for name in ([self.codes] if isinstance(self.codes, str) else self.codes)
        }


@dataclass(frozen=True, eq=False)
class Outcome:
    """A dated table. The outcome is whether a patient has a row in the prediction window or,
    with `amount`, the sum of that column there. Choose the rows with `Table(where=...)`.
    """

    table: Any
    _: KW_ONLY
    patient: str
    date: str
    amount: str | None = None
    name: str = "outcome"


@dataclass(frozen=True, eq=False)
class Dates:
    """A table with a date for each patient: the index date, or the end of follow-up.

    Parameters
    ----------
    table : path, frame or Table
    patient, date : column names
    pick : "first" or "last", optional
        Which of a patient's several dates to take. By default two that differ are an error.
    start : column name, optional
        For follow-up given as periods. Those that overlap or adjoin are one, and it counts if it
        has begun by the day after the gap. An empty end means that follow-up goes on.
    """

    table: Any
    _: KW_ONLY
    patient: str
    date: str
    pick: Literal["first", "last"] | None = None
    start: str | None = None

    def __post_init__(self) -> None:
        check_choice("pick", self.pick, (None, "first", "last"))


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


MAX_DAYS = 1_000_000


def check_days(name: str, days: Any, least: int) -> None:
    check_whole(name, days, least, MAX_DAYS)
