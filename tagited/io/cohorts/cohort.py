"""Cohort: a tensor with its outcomes and its account."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._survival import COMPETING, to_signed_times
from ..._tables import (
    Kind,
    LabelFormat,
    RollUp,
    TableError,
    as_text_list,
    canonical_key,
    count_shared,
    find_categories,
    find_positions,
    is_named,
    is_row_number,
    match_ids,
    name_key,
    read_covariate,
    sort_order,
)
from ..._tensor import CountTensor, refuse_leaks
from ..._types import FilePath, Floats, Integers
from .._account import NOT_IN_COHORT, Account, AccountBuilder
from ..cells import Lookup, Scan
from .targets import (
    Target,
    find_format_columns,
    find_label_formats,
    name_survival_columns,
    read_stated_kind,
    read_target,
)
from .writing import write_cohort

Categories = Mapping[str, tuple[str, ...] | None]  # by covariate; None if it holds numbers


@dataclass(frozen=True, eq=False)
class Cohort:
    """What `read_events` and `build_cohort` return.

    Attributes
    ----------
    X : CountTensor
        With ids and codes as sorted text, and numbers in the order of their values.
    account : Account
        Every row left out, and the patients that each step took. Print it.
    rollup : dict
        The roll-up as JSON data, with only the entries that lead to the codes of `X`.
    targets : dict of Target
        The outcomes by name, in the order of the patients of `X`.
    is_closed : bool
        Whether its patients met `prior_days` or `exclude`. Then no later join adds another.
    unchosen : array
        The ids whose rows were all left out by `where`, `without` or `first_rows`.
    barred : array
        The ids that no later join adds.
    """

    X: CountTensor
    account: Account
    rollup: RollUp = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    is_closed: bool = False
    unchosen: NDArray = field(default_factory=lambda: np.empty(0, object))
    barred: NDArray = field(default_factory=lambda: np.empty(0, object))

    @property
    def ids(self) -> NDArray:
        """The patients' ids."""
        return self.X.ids

    def with_labels(
        self,
        table: Any,
        targets: str | Sequence[str],
        *,
        patient: str | None = None,
        kind: Kind | None = None,
        positive: str | None = None,
    ) -> Self:
        """Return this cohort with outcomes, joined by patient id.

        A patient with no label stays, unlabelled. One with no events gets an empty row, unless the
        cohort is closed.

        Parameters
        ----------
        table : path, frame or Table
        targets : column name, or several
        patient : column name, optional
            By default the name of the tensor's first mode.
        kind : "binary", "multiclass" or "numeric", optional
            By default 0 and 1, or two words, are binary; more are numeric, or multiclass.
        positive : str, optional
            The positive class, against all others. By default yes, true, case or 1.
        """
        patient = patient or self.X.modes[0]
        names = as_text_list(targets)
        if is_named(patient, names):
            raise ValueError(f"Column {patient!r} cannot be both the id and an outcome.")
        scan = Scan(table, [patient, *names], "labels")
        scan.columns += find_format_columns(names, scan.sources.names)
        # A written cohort has columns for the event and the time of an outcome with follow-up.
        timed = [name for name in names if all(map(scan.has, name_survival_columns(name)))]
        for name in timed:
            scan.columns += name_survival_columns(name)
        lookup = Lookup(scan, patient).check()
        formats = find_label_formats(Local(lookup), names, kind, positive, scan.name)
        cohort = self._join_labels(lookup, formats)

        n_shared = self._count_shared(lookup)
        n_added = len(cohort.X) - len(self.X)
        scan.count("added with no event", n_added, "patients")
        scan.account.leave_out(scan.title, NOT_IN_COHORT, len(lookup.keys) - n_shared - n_added)
        for name in names:
            cohort.targets[name]._add_to_account(name, scan.title, scan.account)
        for name in timed:
            cohort = cohort._add_times(lookup, name, *name_survival_columns(name))
        return replace(cohort, account=self.account + scan.account.build())

    def with_times(
        self,
        table: Any,
        target: str,
        time: str,
        *,
        event: str | None = None,
        patient: str | None = None,
    ) -> Self:
        """Return this cohort with a target's times: of its event, or of the last contact.

        The event is the column `event`, or else the target itself. It is 0 or 1, or 2 for a
        competing event. A target with such a 2 becomes binary, with 0 in its place.
        """
        lookup = self._read_lookup(table, [time, event] if event else [time], patient)
        return self._add_times(lookup, target, event, time)

    def _read_numbers(self, table: Any, column: str, patient: str | None = None) -> Floats:
        """Return a table's column, such as weights, for these patients; NaN where it is unknown."""
        lookup = self._read_lookup(table, [column], patient)
        return lookup.read_numbers(column, lookup.find(self.ids))

    def with_covariates(
        self,
        table: Any,
        columns: str | Sequence[str] | None = None,
        *,
        patient: str | None = None,
        text: str | Sequence[str] = (),
        numeric: str | Sequence[str] = (),
    ) -> Self:
        """Return this cohort with more covariates in `X.covariates`, joined by patient id.

        Call it after `with_labels`, which may add patients.

        Parameters
        ----------
        table : path, frame or Table
        columns : column names, optional
            By default all but the patient's and a saved row number. A table that also holds a
            target needs them named.
        patient : column name, optional
            By default the name of the tensor's first mode.
        text, numeric : column names
            Columns that hold categories, and columns that hold numbers, however they look.
        """
        patient = patient or self.X.modes[0]
        names = [] if columns is None else as_text_list(columns)
        scan = Scan(table, [patient, *names], "covariates")
        if columns is None:
            names = [name for name in scan.sources.names if not is_named(name, ["", patient])]
            scan.columns += names
        scan.columns += find_format_columns(names, scan.sources.names)
        if not names or is_named(patient, names):
            raise TableError(f"{scan.name}: name the covariates, without the id, not {names}.")
        lookup = Lookup(scan, patient).check()
        text = as_text_list(text)
        numeric = as_text_list(numeric)
        if columns is None:
            described = [name for name in names if read_stated_kind(Local(lookup), name)]
            skipped = find_format_columns(described, names)
            names = [name for name in names if not is_named(name, skipped)]
            typed = set(map(name_key, text + numeric))
            names = [n for n in names if name_key(n) in typed or not is_row_number(lookup.rows[n])]
        return self._add_covariates(lookup, names, text, numeric)

    def with_side(self, side: "Cohort") -> Self:
        """Return this cohort with another's tensor as one more part, joined by id.

        A patient who is in only one of the two gets an empty row in the other.
        """
        if self.targets or self.X.covariates:
            raise ValueError("Join the side matrix first, as it may add patients.")
        rows = match_ids(self.ids, side.ids, "The side matrix", strict=True)
        n_shared = count_shared(self.ids, side.ids, rows, "The side matrix")
        ids, _ = self._merge_ids(side.ids, rows)
        n_added = len(ids) - len(self.ids)
        account = AccountBuilder()
        account.count("side matrix", "added, who have only side events", n_added, "patients")
        n_outside = len(side.ids) - n_shared - n_added
        account.leave_out("side matrix", NOT_IN_COHORT, n_outside, unit="patients")
        steps = tuple(
            replace(step, source="side matrix") if step.source == "tensor" else step
            for step in side.account.steps
        )
        return replace(
            self,
            X=self.X.reindex(ids).with_side(side.X),
            account=self.account + Account(steps) + account.build(),
            rollup={**self.rollup, **side.rollup},
        )

    def write(
        self,
        events: FilePath,
        labels: FilePath | None = None,
        covariates: FilePath | None = None,
    ) -> None:
        """Write the events with a column "count", the targets and the covariates: CSV or Parquet.

        `read_events(…, count="count")`, `with_labels` and `with_covariates` read them back to the
        same cohort. A roll-up, the systems and `is_closed` go into a file beside the events.
        """
        if labels is not None and not self.targets:
            raise ValueError("The cohort has no outcome to write as labels.")
        if covariates is not None and not self.X.covariates:
            raise ValueError("The cohort has no covariates to write.")
        write_cohort(self.X, self.targets, self.is_closed, events, labels, covariates)

    def _read_lookup(self, table: Any, columns: list[str], patient: str | None) -> Lookup:
        """Read some columns of a table of labels, and refuse it if it has none of the patients."""
        patient = patient or self.X.modes[0]
        lookup = Lookup(Scan(table, [patient, *columns], "labels"), patient).check()
        self._count_shared(lookup)
        return lookup

    def _count_shared(self, lookup: Lookup) -> int:
        """Return how many of the patients a table has, and refuse it if none."""
        return count_shared(self.ids, lookup.keys, lookup.find(self.ids), lookup.scan.name)

    def _merge_ids(self, other_ids: NDArray, rows: Integers) -> tuple[NDArray, Integers]:
        """Return the sorted ids after a join, and each one's position in `other_ids`, or -1.

        `rows` has those positions for the patients that the cohort has already. The other ids are
        added, unless the cohort is closed or they are barred.
        """
        added = np.setdiff1d(np.arange(len(other_ids)), rows)
        if len(self.barred):
            barred = set(map(canonical_key, self.barred))
            added = added[[canonical_key(key) not in barred for key in other_ids[added]]]
        if self.is_closed or not len(added):
            return self.ids, rows
        ids = np.append(self.ids, other_ids[added])
        order = sort_order(ids.tolist())
        return ids[order], np.append(rows, added)[order]

    def _join_labels(self, lookup: Lookup, formats: Mapping[str, LabelFormat]) -> Self:
        """Add a table's outcomes and its new patients. A cluster does this in each block."""
        refuse_leaks(list(formats), self.X)
        ids, rows = self._merge_ids(lookup.keys, lookup.find(self.ids))
        old_rows = find_positions(ids, self.ids)
        targets = {name: target._take(old_rows) for name, target in self.targets.items()}
        for name in formats:
            targets[name] = read_target(lookup, name, formats[name], rows)
        X = self.X if len(ids) == len(self.X) else self.X.reindex(ids)
        return replace(self, X=X, targets=targets)

    def _add_times(self, lookup: Lookup, name: str, event: str | None, time: str) -> Self:
        """Give a target the follow-up in two columns. Without `event`, its values say that."""
        target = self.targets[name]
        if target.kind == "multiclass" or (event and target.kind != "binary"):
            raise ValueError(f"A time needs a binary outcome, but {name} is {target.kind}.")
        columns = (time, event) if event else (time,)
        refuse_leaks(columns, self.X)
        rows = lookup.find(self.ids)
        times = lookup.read_numbers(time, rows)
        if (times < 0).any():
            raise TableError(f"Column {time!r} has a negative time.")
        events = lookup.read_numbers(event, rows) if event else target.values
        is_competing = events == COMPETING
        is_valid = np.isin(np.nan_to_num(events), (0, 1, COMPETING))  # or unknown
        # R writes 1 for censored and 2 for the event, which the target's values give away.
        if not is_valid.all() or (target.values[is_competing] == 1).any():
            raise TableError(
                f"With a time, {event or name} must be 0 if censored, 1 for the event, or 2 for a "
                "competing event."
            )
        target = Target(
            "binary",
            values=target.values if event else np.where(is_competing, 0, events),
            classes=target.classes or ("0", "1"),
            follow_up=to_signed_times(events, times, name),
            time_columns=columns,
        )
        return replace(self, targets=self.targets | {name: target})

    def _add_covariates(
        self, lookup: Lookup, names: list[str], text: list[str], numeric: list[str]
    ) -> Self:
        """Decide which covariates hold categories, join them, and extend the account."""
        scan = lookup.scan
        text = [*text, *scan.sources.categorical]
        categories = find_covariate_categories(Local(lookup), names, text, numeric)
        cohort = self._join_covariates(lookup, categories)
        n_shared = self._count_shared(lookup)
        joined = ", ".join(cohort.X.covariates) or "none"
        scan.account.note(scan.title, f"the covariates are {joined}")
        scan.account.leave_out(scan.title, NOT_IN_COHORT, len(lookup.keys) - n_shared)
        scan.count("kept without covariates", len(self.X) - n_shared, "patients")
        return replace(cohort, account=self.account + scan.account.build())

    def _join_covariates(self, lookup: Lookup, categories: Categories) -> Self:
        """Add a table's covariates. A cluster does this in each block."""
        rows = lookup.find(self.ids)
        covariates = dict(self.X.covariates)
        for name in categories:
            values = read_covariate(lookup.rows[name], categories[name])
            covariates[name] = lookup.take(name, values, rows)
        X = self.X._with(covariates=covariates)
        outcome_columns = list(self.targets)
        for target in self.targets.values():
            outcome_columns += target.time_columns
        refuse_leaks(outcome_columns, X)
        return replace(self, X=X)


def find_covariate_categories(
    lookups: Blocks[Lookup],
    names: list[str],
    text: list[str],
    numeric: list[str],
) -> Categories:
    """Return each covariate's categories. One with a format column is text, however it looks."""
    categories = {}
    for name in names:
        is_text = is_named(name, text) or read_stated_kind(lookups, name) == "multiclass"
        columns = lookups.map(Lookup.get_column, name)
        categories[name] = find_categories(columns, name, is_text, is_named(name, numeric))
    return categories
