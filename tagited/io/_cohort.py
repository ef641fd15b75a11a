"""Cohort: a tensor with its outcomes and its account."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._blocks import Local
from .._estimators import signed_times
from .._tensor import (
    CountTensor,
    RollUp,
    TableError,
    check_shared,
    is_row_number,
    matching_ids,
    name_key,
    positions_of,
    sort_order,
    taken,
)
from ._account import OUTSIDE, Account, Ledger
from ._labels import STATED_EVENT, STATED_TIME, Coding, Kind, Target, numbers_at, stating_columns
from ._lookups import Lookup
from ._scan import Scan
from ._table import listed
from ._writing import write_cohort

Joined = TypeVar("Joined", bound="Cohort")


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
    """

    X: CountTensor
    account: Account
    rollup: RollUp = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    is_closed: bool = False

    @property
    def ids(self) -> NDArray:
        """The patients' ids."""
        assert self.X.labels is not None
        return self.X.labels[0]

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
            By default two values are binary, more numbers numeric, and more words multiclass.
        positive : str, optional
            The positive class, against all others. By default yes, true, case or the larger number.
        """
        patient, names, ledger = patient or self.X.modes[0], listed(targets), Ledger()
        if name_key(patient) in map(name_key, names):
            raise ValueError(f"Column {patient!r} cannot be both the id and an outcome.")
        scan = Scan(table, [patient, *names], ledger, "labels")
        scan.columns += stating_columns(names, scan.source.names)
        lookup = Lookup(scan, patient).checked()
        codings = [
            Coding.of_outcome(Local(lookup), name, kind, positive, scan.name) for name in names
        ]
        X, targets_read, n_shared = joined_labels(
            self.X, self.targets, lookup, codings, self.is_closed
        )
        check_shared(self.ids, lookup.keys, n_shared, scan.name)
        n_added = len(X) - len(self.X)
        ledger.count(scan.title, "added with no event", n_added, "patients")
        ledger.leave_out(scan.title, OUTSIDE, len(lookup.keys) - n_shared - n_added)
        for name in names:
            targets_read[name].describe(name, scan.title, ledger)
        cohort = replace(self, X=X, account=self.account + ledger.close(), targets=targets_read)
        for name in names:
            event, time = STATED_EVENT.format(name), STATED_TIME.format(name)
            if {name_key(event), name_key(time)} <= set(map(name_key, scan.source.names)):
                cohort = cohort.with_times(table, name, time, event=event, patient=patient)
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
        """Return this cohort with a binary target's times: of its event, or of the last contact."""
        own = self.targets[target]
        if own.kind != "binary":
            raise ValueError(f"A time needs a binary outcome, but {target} is {own.kind}.")
        columns = (time, event) if event else (time,)
        _refuse_leaks(columns, self.X)
        events = own.values if event is None else self.numbers(table, event, patient)
        times = self.numbers(table, time, patient)
        if (times < 0).any():
            raise TableError(f"Column {time!r} has a negative time.")
        own = replace(own, follow_up=signed_times(events, times, target), time_columns=columns)
        return replace(self, targets=self.targets | {target: own})

    def numbers(self, table: Any, column: str, patient: str | None = None) -> NDArray[np.float64]:
        """Return a table's column, such as weights, for these patients; NaN where it is unknown."""
        patient = patient or self.X.modes[0]
        lookup = Lookup(Scan(table, [patient, column], Ledger(), "labels"), patient).checked()
        rows = matching_ids(self.ids, lookup.keys, lookup.scan.name)
        return numbers_at(lookup, column, rows)

    def with_covariates(
        self,
        table: Any,
        columns: str | Sequence[str] | None = None,
        *,
        patient: str | None = None,
        text: str | Sequence[str] = (),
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
        text : column names
            Columns that hold categories, even where these look like numbers.
        """
        patient, ledger = patient or self.X.modes[0], Ledger()
        names = [] if columns is None else listed(columns)
        scan = Scan(table, [patient, *names], ledger, "covariates")
        times = [column for target in self.targets.values() for column in target.time_columns]
        id_keys, target_keys = {"", name_key(patient)}, set(map(name_key, [*self.targets, *times]))
        if columns is None:
            stating = set(map(name_key, stating_columns(scan.source.names, scan.source.names)))
            names = [name for name in scan.source.names if name_key(name) not in id_keys | stating]
            scan.columns += names
        if not names or (id_keys | target_keys) & set(map(name_key, names)):
            raise TableError(
                f"{scan.name}: name the covariates' columns. Neither the id nor an outcome or its "
                f"time may be among them, and they are now {names}."
            )
        lookup = Lookup(scan, patient).checked()
        if columns is None:
            names = [name for name in names if not _is_row_number(lookup, name)]
        return joined_covariates(self, lookup, names, listed(text))

    def with_side(self, side: "Cohort") -> Self:
        """Return this cohort with another's tensor as one more part, joined by id.

        A patient who is in only one of the two gets an empty row in the other.
        """
        if self.targets or self.X.covariates:
            raise ValueError("Join the side matrix first, as it may add patients.")
        ledger = Ledger()
        ids, _, n_shared = _union(
            self.ids, side.ids, self.is_closed, "The side matrix", strict=True
        )
        check_shared(self.ids, side.ids, n_shared, "The side matrix")
        n_added, n_others = len(ids) - len(self.ids), len(side.ids) - n_shared
        ledger.count("side matrix", "added, who have only side events", n_added, "patients")
        ledger.leave_out("side matrix", OUTSIDE, n_others - n_added, unit="patients")
        own = (
            replace(s, source="side matrix") if s.source == "tensor" else s
            for s in side.account.steps
        )
        return replace(
            self,
            X=reduce(CountTensor.with_side, side.X.parts, self.X.reindex(ids)),
            account=self.account + Account(tuple(own)) + ledger.close(),
            rollup={**self.rollup, **side.rollup},
        )

    def write(
        self,
        events: str | os.PathLike,
        labels: str | os.PathLike | None = None,
        covariates: str | os.PathLike | None = None,
    ) -> None:
        """Write the events with a column "count", the targets and the covariates: CSV or Parquet.

        `read_events`, `with_labels` and `with_covariates` read them back to the same cohort. A
        roll-up and `is_closed` go into a small file beside the events.
        """
        if labels is not None and not self.targets:
            raise ValueError("The cohort has no outcome to write as labels.")
        if covariates is not None and not self.X.covariates:
            raise ValueError("The cohort has no covariates to write.")
        write_cohort(self.X, self.targets, self.is_closed, events, labels, covariates)


def joined_labels(
    X: CountTensor,
    earlier: dict[str, Target],
    lookup: Lookup,
    codings: Sequence[Coding],
    is_closed: bool,
) -> tuple[CountTensor, dict[str, Target], int]:
    """Return X with the table's other patients too, its outcomes, and how many were in both."""
    _refuse_leaks([each.column for each in codings], X)
    ids, rows, n_shared = _union(X.ids, lookup.keys, is_closed, lookup.scan.name)
    old_rows = positions_of(ids, X.ids)
    targets = {name: target.take(old_rows) for name, target in earlier.items()}
    targets |= {coding.column: coding.read(lookup).take(rows) for coding in codings}
    return X if len(ids) == len(X) else X.reindex(ids), targets, n_shared


def _refuse_leaks(outcomes: Sequence[str], X: CountTensor) -> None:
    wide = {f"columns of {m}": own for part in X.parts for m, own in part.origin.columns.items()}
    for what, names in {"covariates": list(X.covariates), **wide}.items():
        if leaked := [name for name in outcomes if name_key(name) in map(name_key, names)]:
            raise ValueError(
                f"An outcome cannot be among the {what}, but {leaked[0]!r} is. If the two only "
                "share a name, rename one."
            )


def joined_covariates(cohort: Joined, lookup: Lookup, names: list[str], text: list[str]) -> Joined:
    scan, ledger = lookup.scan, lookup.scan.ledger
    stated = [name for name in names if stating_columns([name], scan.source.names)]
    as_text = set(map(name_key, [*text, *stated, *scan.source.categorical]))
    codings = [Coding.of_covariate(Local(lookup), n, name_key(n) in as_text) for n in names]
    X, found = with_covariates(cohort.X, lookup, codings)
    check_shared(cohort.ids, lookup.keys, found, scan.name)
    ledger.note(scan.title, f"the covariates are {', '.join(X.covariates) or 'none'}")
    ledger.leave_out(scan.title, OUTSIDE, len(lookup.keys) - found)
    ledger.count(scan.title, "kept without covariates", len(X) - found, "patients")
    return replace(cohort, X=X, account=cohort.account + ledger.close())


def with_covariates(
    X: CountTensor, lookup: Lookup, codings: Sequence[Coding]
) -> tuple[CountTensor, int]:
    """Return X with the table's covariates, and how many of its patients the table has."""
    rows = matching_ids(X.ids, lookup.keys, lookup.scan.name)
    columns = {coding.column: taken(coding.read(lookup).values, rows) for coding in codings}
    return X.with_covariates(X.covariates | columns), int((rows >= 0).sum())


def _union(
    ids: NDArray, others: NDArray, is_closed: bool, source: str, strict: bool = False
) -> tuple[NDArray, NDArray[np.intp], int]:
    """Return all patients in order, their rows among the others, and how many are in both."""
    rows = matching_ids(ids, others, source, strict)
    added = np.setdiff1d(np.arange(len(others)), rows)
    n_shared = len(others) - len(added)
    if is_closed or not len(added):
        return ids, rows, n_shared
    everyone = np.concatenate([ids, others[added]])
    order = sort_order(everyone.tolist())
    return everyone[order], np.concatenate([rows, added])[order], n_shared


def _is_row_number(lookup: Lookup, column: str) -> bool:
    words, indices = lookup.rows.words(column)
    values = np.array([float(word) if word.isdecimal() else np.nan for word in words])
    return is_row_number(column, values[indices[lookup.rows.kept]])
