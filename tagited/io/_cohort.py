"""Cohort: a tensor with its outcomes and its account."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._tensor import CountTensor, positions_of
from ._account import Account, Ledger
from ._lookups import Kind, Lookup, Target, check_ids
from ._rollup import RollUp
from ._scan import Scan
from ._table import texts
from ._text import TableError, name_key
from ._writing import write_cohort


@dataclass(frozen=True, eq=False)
class Cohort:
    """What `read_events` and `build_cohort` return.

    Attributes
    ----------
    X : CountTensor
        With ids and codes as sorted text.
    account : Account
        Every row left out, and the patients that each step took. Print it.
    rollup : dict
        The roll-up as JSON data, with only the entries that lead to the codes of `X`.
    targets : dict of Target
        The outcomes by name, in the order of the patients of `X`.
    """

    X: CountTensor
    account: Account
    rollup: RollUp = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)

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

        A patient with no label stays, unlabelled. One with no events gets an empty row.

        Parameters
        ----------
        table : path, frame or Table
        targets : column name, or several
        patient : column name, optional
            By default the name of the tensor's first mode.
        kind : "binary", "multiclass" or "numeric", optional
            By default two values are binary, more numbers numeric, and more words multiclass.
        positive : str, optional
            The positive class. By default yes, true or 1; else the larger number or later word.
        """
        patient, names, ledger = patient or self.X.modes[0], texts(targets), Ledger()
        if name_key(patient) in map(name_key, names):
            raise ValueError(f"Column {patient!r} cannot be both the id and an outcome.")
        scan = Scan(table, [patient, *names], ledger, "labels")
        lookup = Lookup(scan, patient)
        read = {name: lookup.target(name, kind, positive) for name in names}
        check_ids(self.ids, lookup.keys, scan.name)

        ids = np.array(sorted({*self.ids, *lookup.keys}), dtype=object)
        added = len(ids) - len(self.ids)
        ledger.count(scan.title, "added with no event", added, "patients")
        old_rows, new_rows = positions_of(ids, self.ids), positions_of(ids, lookup.keys)
        joined = {name: target.take(old_rows) for name, target in self.targets.items()}
        for name, target in read.items():
            joined[name] = target.take(new_rows)
            joined[name].describe(name, scan.title, ledger)
        X = self.X.reindex(ids) if added else self.X
        return replace(self, X=X, account=self.account + ledger.close(), targets=joined)

    def with_covariates(
        self,
        table: Any,
        columns: str | Sequence[str] | None = None,
        *,
        patient: str | None = None,
        text: str | Sequence[str] = (),
    ) -> Self:
        """Return this cohort with covariates in `X.covariates`, joined by patient id.

        Call it after `with_labels`, which may add patients.

        Parameters
        ----------
        table : path, frame or Table
        columns : column names, optional
            By default all but the patient's. A table that also holds a target needs them named.
        patient : column name, optional
            By default the name of the tensor's first mode.
        text : column names
            Columns that hold categories, even where these look like numbers.
        """
        patient, ledger = patient or self.X.modes[0], Ledger()
        names = [] if columns is None else texts(columns)
        scan = Scan(table, [patient, *names], ledger, "covariates")
        id_keys, target_keys = {"", name_key(patient)}, set(map(name_key, self.targets))
        if columns is None:
            names = [name for name in scan.source.names if name_key(name) not in id_keys]
            scan.columns += names
        if not names or (id_keys | target_keys) & set(map(name_key, names)):
            raise TableError(
                f"{scan.name}: name the covariates' columns. Neither the id nor an outcome may be "
                f"among them, and they are now {names}."
            )
        lookup = Lookup(scan, patient)
        as_text = set(map(name_key, texts(text)))
        values = {name: lookup.covariate(name, name_key(name) in as_text) for name in names}
        check_ids(self.ids, lookup.keys, scan.name)

        found = (positions_of(self.ids, lookup.keys) >= 0).sum()
        ledger.note(scan.title, f"the covariates are {', '.join(names)}")
        ledger.leave_out(scan.title, "the patient is not in the cohort", len(lookup.keys) - found)
        ledger.count(scan.title, "kept without covariates", len(self.ids) - found, "patients")
        X = self.X.with_covariates({self.X.modes[0]: lookup.keys, **values})
        return replace(self, X=X, account=self.account + ledger.close())

    def with_side(self, side: "Cohort") -> Self:
        """Return this cohort with a patient × code cohort as its side matrix, joined by id.

        A patient who is in only one of the two gets an empty row in the other.
        """
        if self.targets or self.X.covariates:
            raise ValueError("Join the side matrix first, as it may add patients.")
        check_ids(self.ids, side.ids, "The side matrix")
        ids, ledger = np.array(sorted({*self.ids, *side.ids}), dtype=object), Ledger()
        ledger.count(
            "side matrix", "added, who have only side events", len(ids) - len(self.ids), "patients"
        )
        own = (
            replace(s, source="side matrix") if s.source == "tensor" else s
            for s in side.account.steps
        )
        return replace(
            self,
            X=self.X.reindex(ids).with_side(side.X),
            account=self.account + Account(tuple(own)) + ledger.close(),
            rollup={**self.rollup, **side.rollup},
        )

    def write(self, events: str | os.PathLike, labels: str | os.PathLike | None = None) -> None:
        """Write the events, with a column "count", and the targets, as .csv, .csv.gz or .parquet.

        `read_events` and `with_labels` read them back to the same tensor and outcomes.
        """
        if labels is not None and not self.targets:
            raise ValueError("The cohort has no outcome to write as labels.")
        write_cohort(self.X, self.targets, events, labels)
