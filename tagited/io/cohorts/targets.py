"""Target: one outcome of a cohort's patients, or of a mode's codes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._survival import from_signed_times
from ..._tables import (
    Kind,
    LabelFormat,
    TableError,
    TextCounts,
    is_missing,
    match_codes,
    name_key,
    refuse_dotted_and_undotted,
    shorten,
    take_or_missing,
    to_texts,
)
from ..._tensor import CountTensor
from ..._types import Integers, Mask
from .._account import AccountBuilder
from ..cells import Lookup, Scan

# The format columns of a written cohort say what an outcome is, where its values alone would not.
KIND_COLUMN = "kind of {}"
POSITIVE_COLUMN = "positive class of {}"


@dataclass(frozen=True, eq=False)
class Target:
    """One outcome, with a value for each of the tensor's patients.

    Attributes
    ----------
    kind : "binary", "multiclass" or "numeric"
    values : array of shape (patients,)
        Floats with NaN where unknown; if binary, 1 is the positive class and 0 the other.
        If multiclass, text with None where unknown.
    classes : tuple of str
        As the table spells them. If binary, the negative class and then the positive one.
    follow_up : array of shape (patients,), optional
        If binary: signed times, which are positive for the event, negative if censored, and
        imaginary for a competing event. `survival` has the same in a plainer form.
    time_columns : tuple of str
        The columns that hold the follow-up, which no covariate may be.
    """

    kind: Kind
    values: NDArray
    classes: tuple[str, ...] = ()
    follow_up: NDArray | None = None
    time_columns: tuple[str, ...] = ()

    @property
    def survival(self) -> NDArray:
        """A structured array of each patient's event and time; the time is NaN if unknown.

        The event is true or false. Where one competes, it is 0 if censored, 1 for the event and 2
        for the competing one.
        """
        if self.follow_up is None:
            raise ValueError("This outcome has no times.")
        return from_signed_times(self.follow_up)

    @property
    def is_censored(self) -> bool:
        """Whether some patients' follow-up ended, without any event, before that of others."""
        if self.follow_up is None:
            return False
        known = self.survival[~np.isnan(self.follow_up)]
        ended_early = known["time"] < known["time"].max(initial=0)
        return bool((known["event"][ended_early] == 0).any())

    @property
    def labeled(self) -> Mask:
        """Which patients have a known outcome."""
        return ~is_missing(self.values)

    @property
    def positive(self) -> str | None:
        """The positive class, if the outcome is binary."""
        return self.classes[1] if self.kind == "binary" else None

    def _take(self, rows: Integers) -> "Target":
        """Return the outcome of the patients in these rows; row -1 is unknown."""
        return replace(
            self,
            values=take_or_missing(self.values, rows),
            follow_up=None if self.follow_up is None else take_or_missing(self.follow_up, rows),
        )

    def _add_to_account(self, name: str, source: str, account: AccountBuilder) -> None:
        """Add to the account what the outcome is, and how many patients have it."""
        descriptions = {
            "binary": f"binary, and the positive class is {self.positive!r}",
            "multiclass": f"one of {shorten(', '.join(map(repr, self.classes)), 200)}",
            "numeric": "numeric",
        }
        account.note(source, f"{name} is {descriptions[self.kind]}")
        account.count(source, f"with a known {name}", self.labeled.sum(), "patients")
        account.count(source, f"kept with an unknown {name}", (~self.labeled).sum(), "patients")


def read_target(lookup: Lookup, name: str, label_format: LabelFormat, rows: Integers) -> Target:
    """Return a column's outcome for these positions among the lookup's keys; -1 is unknown."""
    values = lookup.take(name, label_format.read(lookup.rows[name]), rows)
    return Target(label_format.kind, values, label_format.classes)


def name_survival_columns(outcome: str) -> tuple[str, str]:
    """Return the columns in which a written cohort keeps an outcome's event and its time."""
    return f"event of {outcome}", f"time of {outcome}"


def find_format_columns(outcomes: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return the format columns of these outcomes that a table has, less any among them."""
    columns = (form.format(name) for name in outcomes for form in (KIND_COLUMN, POSITIVE_COLUMN))
    keys = set(map(name_key, header)) - set(map(name_key, outcomes))
    return [column for column in columns if name_key(column) in keys]


def find_label_formats(
    lookups: Blocks[Lookup], names: list[str], kind: Any, positive: Any, source: str
) -> dict[str, LabelFormat]:
    """Return how to read each outcome: as the user says, or else as its format columns do."""
    reads_format_columns = kind is None and positive is None
    formats = {}
    for name in names:
        if reads_format_columns:
            kind = read_stated_kind(lookups, name)
            positive = min(lookups.sum(_count_values, POSITIVE_COLUMN.format(name)), default=None)
        columns = lookups.map(Lookup.get_column, name)
        subject = f"{source}: column {name!r}"
        formats[name] = LabelFormat.infer(columns, kind, positive, subject)
    return formats


def read_stated_kind(lookups: Blocks[Lookup], name: str) -> str | None:
    """Return the kind that a column's format column states, or None.

    A column such as "kind of stay" that holds anything else is the user's own data.
    """
    values = set(lookups.sum(_count_values, KIND_COLUMN.format(name)))
    return min(values) if values and values <= set(get_args(Kind)) else None


def _count_values(lookup: Lookup, column: str) -> Counter[str]:
    """Count a column's values that are not missing. A column that was not read has none."""
    key = name_key(column)
    for name in lookup.scan.columns:
        if name_key(name) == key:
            return TextCounts.count(lookup.rows[name]).non_missing
    return Counter()


def read_code_labels(
    table: Any,
    X: CountTensor,
    mode: str,
    target: str,
    *,
    kind: Kind | None = None,
    positive: str | None = None,
) -> Target:
    """Return a label for each code of a mode of `X`, from a table with a column named like it.

    The labels are read as in `Cohort.with_labels`. A code that is not listed is unlabelled.
    """
    if X.labels is None or mode not in X.modes:
        raise ValueError(f"The tensor has no labelled mode {mode!r}.")
    lookup = Lookup(Scan(table, [mode, target], "code labels"), mode, "code").check()
    codes = X.labels[X.modes.index(mode)]
    rows = match_codes(codes, lookup.keys, X._origin.systems.get(mode))
    if not lookup.scan.table.verbatim:
        refuse_dotted_and_undotted(
            to_texts(codes[rows < 0]), lookup.keys, f"{mode}, with its labels,"
        )
    if (rows < 0).all():
        raise TableError(f"{lookup.scan.name} shares no {mode} with the events.")
    formats = find_label_formats(Local(lookup), [target], kind, positive, lookup.scan.name)
    return read_target(lookup, target, formats[target], rows)
