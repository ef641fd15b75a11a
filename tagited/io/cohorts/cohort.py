"""Cohort: a tensor with its outcomes and its account."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._survival import COMPETING
from ..._tables import (
    Kind,
    LabelFormat,
    RollUp,
    Spellings,
    TableError,
    count_shared,
    find_categories,
    is_named,
    is_row_number,
    likeness,
    listed,
    matching_ids,
    name_key,
    positions_of,
    read_covariate,
    read_measurements,
    sort_order,
    take_or_missing,
)
from ..._tensor import CountTensor, refuse_leaks
from ..._types import FilePath, Floats, Integers
from .._account import OUTSIDE, Account, Ledger
from ..cells import Lookup, Scan
from .targets import (
    STATED_EVENT,
    STATED_KIND,
    STATED_POSITIVE,
    STATED_TIME,
    Target,
    find_stating_columns,
    read_target,
)
from .writing import write_cohort

Joined = TypeVar("Joined", bound="Cohort")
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
        names = listed(targets)
        if is_named(patient, names):
            raise ValueError(f"Column {patient!r} cannot be both the id and an outcome.")
        scan = Scan(table, [patient, *names], "labels")
        timed = [
            n for n in names if scan.has(STATED_EVENT.format(n)) and scan.has(STATED_TIME.format(n))
        ]
        scan.columns += find_stating_columns(names, scan.sources.names)
        scan.columns += [form.format(n) for n in timed for form in (STATED_EVENT, STATED_TIME)]
        lookup = Lookup(scan, patient).check()
        formats = find_formats(Local(lookup), names, kind, positive, scan.name)
        cohort = join_labels(self, lookup, formats)
        n_shared = count_shared(self.ids, lookup.keys, lookup.find(self.ids), scan.name)
        n_added = len(cohort.X) - len(self.X)
        scan.count("added with no event", n_added, "patients")
        scan.ledger.leave_out(scan.title, OUTSIDE, len(lookup.keys) - n_shared - n_added)
        for name in names:
            cohort.targets[name].describe(name, scan.title, scan.ledger)
        cohort = replace(cohort, account=self.account + scan.ledger.close())
        for name in timed:
            cohort = cohort._add_times(
                lookup, name, STATED_TIME.format(name), STATED_EVENT.format(name)
            )
        return cohort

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
        lookup = self._look_up(table, [time, *filter(None, [event])], patient)
        return self._add_times(lookup, target, time, event)

    def numbers(self, table: Any, column: str, patient: str | None = None) -> Floats:
        """Return a table's column, such as weights, for these patients; NaN where it is unknown."""
        return self._read_numbers(self._look_up(table, [column], patient), column)

    def _look_up(self, table: Any, columns: list[str], patient: str | None) -> Lookup:
        patient = patient or self.X.modes[0]
        return Lookup(Scan(table, [patient, *columns], "labels"), patient).check()

    def _read_numbers(self, lookup: Lookup, column: str) -> Floats:
        values = lookup.by_key(column, read_measurements(lookup.rows[column]))
        return take_or_missing(values, lookup.find(self.ids))

    def _add_times(self, lookup: Lookup, name: str, time: str, event: str | None) -> Self:
        target = self.targets[name]
        if target.kind == "multiclass" or (event and target.kind != "binary"):
            raise ValueError(f"A time needs a binary outcome, but {name} is {target.kind}.")
        columns = (time, event) if event else (time,)
        refuse_leaks(columns, self.X)
        times = self._read_numbers(lookup, time)
        if (times < 0).any():
            raise TableError(f"Column {time!r} has a negative time.")
        events = self._read_numbers(lookup, event) if event else target.values
        is_competing = events == COMPETING
        # R writes 1 for censored and 2 for the event, which the target's values give away.
        if (
            not np.isin(np.nan_to_num(events), (0, 1, COMPETING)).all()
            or (target.values[is_competing] == 1).any()
        ):
            raise TableError(
                f"With a time, {event or name} must be 0 if censored, 1 for the event, or 2 for a "
                "competing event."
            )
        # An event at time 0 must keep its sign.
        follow_up = np.where(events == 1, np.maximum(times, 1e-300), -times)
        follow_up[np.isnan(events)] = np.nan
        target = Target(
            "binary",
            target.values if event else np.where(is_competing, 0, events),
            target.classes or ("0", "1"),
            follow_up,
            columns,
            is_competing if is_competing.any() else None,
        )
        return replace(self, targets=self.targets | {name: target})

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
        names = [] if columns is None else listed(columns)
        scan = Scan(table, [patient, *names], "covariates")
        if columns is None:
            header = scan.sources.names
            others = set(map(name_key, ["", patient, *find_stating_columns(header, header)]))
            names = [name for name in header if name_key(name) not in others]
            scan.columns += names
        if not names or is_named(patient, names):
            raise TableError(f"{scan.name}: name the covariates, without the id, not {names}.")
        lookup = Lookup(scan, patient).check()
        if columns is None:
            named = set(map(name_key, [*listed(text), *listed(numeric)]))
            names = [n for n in names if name_key(n) in named or not is_row_number(lookup.rows[n])]
        return add_covariates(self, lookup, names, listed(text), listed(numeric))

    def with_side(self, side: "Cohort") -> Self:
        """Return this cohort with another's tensor as one more part, joined by id.

        A patient who is in only one of the two gets an empty row in the other.
        """
        if self.targets or self.X.covariates:
            raise ValueError("Join the side matrix first, as it may add patients.")
        rows = matching_ids(self.ids, side.ids, "The side matrix", strict=True)
        n_shared = count_shared(self.ids, side.ids, rows, "The side matrix")
        ids = _unite(self, side.ids, rows)[0]
        n_added = len(ids) - len(self.ids)
        ledger = Ledger()
        ledger.count("side matrix", "added, who have only side events", n_added, "patients")
        ledger.leave_out(
            "side matrix", OUTSIDE, len(side.ids) - n_shared - n_added, unit="patients"
        )
        steps = tuple(
            replace(step, source="side matrix") if step.source == "tensor" else step
            for step in side.account.steps
        )
        return replace(
            self,
            X=reduce(CountTensor.with_side, side.X.parts, self.X.reindex(ids)),
            account=self.account + Account(steps) + ledger.close(),
            rollup={**self.rollup, **side.rollup},
        )

    def write(
        self,
        events: FilePath,
        labels: FilePath | None = None,
        covariates: FilePath | None = None,
    ) -> None:
        """Write the events with a column "count", the targets and the covariates: CSV or Parquet.

        `read_events`, `with_labels` and `with_covariates` read them back to the same cohort. A
        roll-up, the systems and `is_closed` go into a small file beside the events.
        """
        if labels is not None and not self.targets:
            raise ValueError("The cohort has no outcome to write as labels.")
        if covariates is not None and not self.X.covariates:
            raise ValueError("The cohort has no covariates to write.")
        write_cohort(self.X, self.targets, self.is_closed, events, labels, covariates)


def find_formats(
    lookups: Blocks[Lookup], names: list[str], kind: Any, positive: Any, source: str
) -> dict[str, LabelFormat]:
    """Return how to read each outcome: as the user says, or else as a written cohort does."""
    formats = {}
    for name in names:
        stated = [kind, positive]
        if kind is None and positive is None:
            forms = STATED_KIND, STATED_POSITIVE
            found = (lookups.sum(_count_spellings, form.format(name)) for form in forms)
            stated = [min(spellings, default=None) for spellings in found]
        columns = lookups.map(Lookup.get_column, name)
        formats[name] = LabelFormat.find(
            columns, stated[0], stated[1], f"{source}: column {name!r}"
        )
    return formats


def _count_spellings(lookup: Lookup, name: str) -> Counter[str]:
    return Spellings.count(lookup.rows[name]).all if name in lookup.scan.columns else Counter()


def join_labels(cohort: Joined, lookup: Lookup, formats: Mapping[str, LabelFormat]) -> Joined:
    """Return a cohort with the table's outcomes, and with its other patients too."""
    refuse_leaks(list(formats), cohort.X)
    ids, rows = _unite(cohort, lookup.keys, lookup.find(cohort.ids))
    old_rows = positions_of(ids, cohort.ids)
    targets = {name: target.take(old_rows) for name, target in cohort.targets.items()}
    targets |= {name: read_target(lookup, name, formats[name]).take(rows) for name in formats}
    X = cohort.X if len(ids) == len(cohort.X) else cohort.X.reindex(ids)
    return replace(cohort, X=X, targets=targets)


def add_covariates(
    cohort: Joined, lookup: Lookup, names: list[str], text: list[str], numeric: list[str]
) -> Joined:
    """Join covariates, and account for them."""
    scan = lookup.scan
    text = [*text, *scan.sources.categorical]
    categories = find_covariates(Local(lookup), names, scan.sources.names, text, numeric)
    cohort = join_covariates(cohort, lookup, categories)
    n_shared = count_shared(cohort.ids, lookup.keys, lookup.find(cohort.ids), scan.name)
    scan.ledger.note(scan.title, f"the covariates are {', '.join(cohort.X.covariates) or 'none'}")
    scan.ledger.leave_out(scan.title, OUTSIDE, len(lookup.keys) - n_shared)
    scan.count("kept without covariates", len(cohort.X) - n_shared, "patients")
    return replace(cohort, account=cohort.account + scan.ledger.close())


def find_covariates(
    lookups: Blocks[Lookup],
    names: list[str],
    header: list[str],
    text: list[str],
    numeric: list[str],
) -> Categories:
    text = [*text, *(name for name in names if find_stating_columns([name], header))]
    return {
        name: find_categories(
            lookups.map(Lookup.get_column, name),
            name,
            is_named(name, text),
            is_named(name, numeric),
        )
        for name in names
    }


def join_covariates(cohort: Joined, lookup: Lookup, categories: Categories) -> Joined:
    rows = lookup.find(cohort.ids)
    covariates = dict(cohort.X.covariates)
    for name in categories:
        values = lookup.by_key(name, read_covariate(lookup.rows[name], categories[name]))
        covariates[name] = take_or_missing(values, rows)
    X = cohort.X._with(covariates=covariates)
    times = (column for target in cohort.targets.values() for column in target.time_columns)
    refuse_leaks([*cohort.targets, *times], X)
    return replace(cohort, X=X)


def _unite(cohort: Cohort, others: NDArray, rows: Integers) -> tuple[NDArray, Integers]:
    """Return all patients in order, and their rows in `others`, given the cohort's `rows`."""
    added = np.setdiff1d(np.arange(len(others)), rows)
    if len(cohort.barred):
        barred = set(map(likeness, cohort.barred))
        added = added[[likeness(key) not in barred for key in others[added]]]
    if cohort.is_closed or not len(added):
        return cohort.ids, rows
    everyone = np.concatenate([cohort.ids, others[added]])
    order = sort_order(everyone.tolist())
    return everyone[order], np.concatenate([rows, added])[order]
