"""From rows of events to the tensor."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from .._tensor import (
    MAX_COUNT,
    CountTensor,
    Entries,
    Origin,
    RollUp,
    TableError,
    Tally,
    checked_rollup,
    matching_codes,
    name_key,
    select,
    settled,
    trimmed,
)
from ._account import Account, Ledger
from ._cohort import Cohort
from ._numbering import Numbering
from ._scan import EXCLUDED_CAUSE, Scan, TableRows
from ._text import strings, to_numpy
from ._writing import earlier_rollups


def read_events(
    table: Any,
    modes: Sequence[str],
    count: str | None = None,
    *,
    rollup: RollUp | None = None,
    min_patients: int = 1,
    progress: bool = False,
) -> Cohort:
    """Count a table's rows by patient and codes.

    Parameters
    ----------
    table : path, frame or Table
    modes : column names
        The patient's column, then the codes'. The tensor's modes get these names.
    count : column name, optional
        Add up this column instead of counting rows.
    rollup : dict, optional
        By mode, a prefix length or a map from code to group, as in `{"diagnosis": 3}`.
    min_patients : int
        Leave out the codes that fewer patients have, after the roll-up.
    progress : bool
        Draw a progress bar on standard error.

    Returns
    -------
    Cohort
        Ids and codes are sorted text, with numbers in the order of their values. A patient whose
        rows were all left out keeps an empty row.
    """
    builder = TensorBuilder(modes, rollup, min_patients)
    builder.earlier_rollups = earlier_rollups(table, modes[1:])
    scan, tally, has_codes = builder.read(table, count, progress)
    scan.check()
    builder.settle(tally, modes[1:], first=1)
    cohort = builder.finish(tally)
    # Ids alone are how patients without events are given for scoring.
    if not cohort.X.nnz and (has_codes or not len(cohort.X)):
        raise builder.emptied(scan.name)
    return cohort


def read_partition(
    table: Any, modes: Sequence[str], count: str | None, rollup: RollUp | None
) -> Cohort:
    """Read some of a table's rows. What only the whole table can show is left to the caller."""
    builder = TensorBuilder(modes, rollup, min_patients=1)
    return builder.finish(builder.read(table, count, progress=False)[1])


def excluded_rows(left_out: Mapping[str, float]) -> float:
    return sum(count for cause, count in left_out.items() if cause.startswith(EXCLUDED_CAUSE))


def trim_rollup(rollup: RollUp, X: CountTensor) -> RollUp:
    """Return the part of a roll-up that leads to the codes of `X`.

    It sends the same codes to the numbering of `X` as the whole did, and names no other group.
    """
    if X.labels is None:
        raise ValueError("The tensor has no labels to trim a roll-up by.")
    codes = dict(zip(X.modes, X.labels, strict=True))
    return {mode: trimmed([rule], codes[mode])[0] for mode, rule in rollup.items()}


def add_rows(tally: Tally, rows: TableRows, columns: list[NDArray], count: str | None) -> None:
    counts = np.ones(len(rows))
    if count is not None:
        counts = rows.numbers(count)
        valid = (counts >= 0) & (counts <= MAX_COUNT)
        rows.refuse(~valid, count, f"is not a count from 0 to {MAX_COUNT:g}")
        rows.leave_out(counts == 0, f"{count} is 0")
    entries = [*columns, counts]
    if not rows.kept.all():
        select(entries, rows.kept)
    tally.add(entries[:-1], entries[-1])


class TensorBuilder:
    """The numberings and the account that one or more tables of events share."""

    def __init__(self, modes: Sequence[str], rollup: RollUp | None, min_patients: int) -> None:
        if isinstance(modes, str) or len({name_key(mode) for mode in modes}) < max(len(modes), 2):
            raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
        if min_patients < 1:
            raise ValueError(f"min_patients must be at least 1, not {min_patients}.")
        self.modes, self.min_patients = list(modes), min_patients
        self.rollup = checked_rollup(rollup, self.modes[1:])
        self.numberings = {mode: Numbering() for mode in modes}
        self.patients = self.numberings[modes[0]]
        self.ledger = Ledger()
        self.earlier_rollups: dict[str, tuple] = {}  # those that the table's codes have had
        self.count_column: str | None = None
        self._members = np.empty(0, bool)
        self._n_coded = 0

    def read(self, table: Any, count: str | None, progress: bool) -> tuple[Scan, Tally, bool]:
        """Count the rows of an undated table, and say whether any of them had a code."""
        modes, tally, has_codes = self.modes, Tally(len(self.modes)), False
        if count is not None and name_key(count) in map(name_key, modes):
            raise ValueError(f"Column {count!r} cannot be both a mode and the count.")
        scan = Scan(table, [*modes, *([count] if count else [])], self.ledger, "events", progress)
        has_count = "count" in map(name_key, scan.source.names)
        self.count_column = count or ("" if has_count else None)
        for rows in scan:
            patients = rows.keys(modes[0], self.patients, events=True)
            self.admit(patients, rows)
            has_codes = has_codes or not rows.are_empty(modes[1:])[rows.kept].all()
            codes = self.codes(rows, {mode: mode for mode in modes[1:]})
            add_rows(tally, rows, [patients, *codes], count)
        return scan, tally, has_codes

    def members(self) -> NDArray[np.bool_]:
        """Return which patients get a row in the tensor."""
        self._members = np.pad(self._members, (0, len(self.patients) - len(self._members)))
        return self._members

    def admit(self, patients: NDArray, rows: TableRows | None = None) -> None:
        self.members()[patients if rows is None or rows.kept.all() else patients[rows.kept]] = True

    def codes(self, rows: TableRows, columns: Mapping[str, str]) -> list[NDArray[np.int32]]:
        """Number each mode's column, rolled up."""
        codes = [
            rows.codes(column, self.numberings[mode], self.rollup.get(mode))
            for mode, column in columns.items()
        ]
        for mode, column in columns.items():
            if isinstance(rule := self.rollup.get(mode), Mapping):
                words, indices = rows.words(column)
                unlisted = rows.kept & (matching_codes(words, list(rule)) < 0)[indices]
                what = f"with a {column} that is not in the code map, and so stays as it is"
                self.ledger.count(rows.scan.title, what, unlisted.sum())
        self._n_coded += int(rows.kept.sum())
        return codes

    def settle(self, tally: Tally, modes: Iterable[str], first: int) -> None:
        """Finish the roll-ups that depend on all of a mode's codes, from the tally's `first` on."""
        for column, mode in enumerate(modes, first):
            if isinstance(rule := self.rollup.get(mode), int):
                numbering = self.numberings[mode]
                used = tally.used(column, len(numbering))
                groups = to_numpy(numbering.texts)[used].tolist()
                if (final := settled(groups, rule)) != groups:
                    places = np.zeros(len(used), np.int32)
                    places[used] = numbering.add(strings(final))
                    tally.renumber(column, places)

    def emptied(self, what: str, remark: str = "") -> TableError:
        """Return the refusal of a result without events, which names the last step to take any."""
        account = self.ledger.close()
        causes = [
            cause for cause in account.left_out if cause != "another row gives the patient's date"
        ]
        step = f" The last were left out because: {causes[-1]}." if causes else ""
        return TableError(f"{what} has no events.{step} {remark}".rstrip() + f"\n{account}")

    def finish(self, tally: Tally, once: bool = False) -> Cohort:
        """Return the members' tensor. With `once`, every count is 1."""
        pa.default_memory_pool().release_unused()  # the sort below is the peak
        members = self.members()
        ids, patient_places = self.patients.sorted(members)
        codes, places = zip(*(self.numberings[m].sorted() for m in self.modes[1:]), strict=True)
        entries = tally.finish([patient_places, *places])
        if once:
            entries[-1][:] = 1
        numbers = np.flatnonzero(members)[np.argsort(patient_places[members])]
        n_events = entries[-1].sum()
        self._drop_rare_codes(entries, numbers)

        labels = [ids]
        coords = np.empty((len(entries[-1]), len(self.modes)), np.int32)
        coords[:, 0] = entries.pop(0)
        for mode, texts in enumerate(codes, 1):  # only the codes that some entry still has
            used = np.zeros(len(texts), bool)
            used[entries[0]] = True
            coords[:, mode] = (np.cumsum(used, dtype=np.int32) - 1)[entries.pop(0)]
            labels.append(texts[used])
            twins = used.sum() - len({code.casefold() for code in labels[-1]})
            what = f"of {self.modes[mode]} kept apart from another that differs only in letter case"
            self.ledger.count("tensor", what, twins, "codes")
        X = CountTensor(coords, entries.pop(), labels=labels, modes=self.modes)

        eventless = np.ones(len(members), bool)
        eventless[numbers] = X.events == 0
        self.ledger.count("tensor", "removed by the steps above", (~members).sum(), "patients")
        self.ledger.count("tensor", "kept", len(X), "patients")
        self.ledger.count("tensor", "kept with no event", (X.events == 0).sum(), "patients")
        account = self.ledger.close(eventless)

        X.origin = self._origin(X, account, n_events)
        rollup = {mode: (X.origin.rollups or {})[mode][-1] for mode in self.rollup}
        return Cohort(X, account, rollup)

    def _origin(self, X: CountTensor, account: Account, n_events: float) -> Origin:
        """`n_events` is the total before the rare codes were left out."""
        assert X.labels is not None
        rollups = {}
        for mode, kept in zip(self.modes[1:], X.labels[1:], strict=True):
            own = [self.rollup[mode]] if mode in self.rollup else []
            if rules := [*self.earlier_rollups.get(mode, ()), *own]:
                rollups[mode] = trimmed(rules, kept)
        n_excluded = excluded_rows(account.left_out)
        kept_share = (
            X.counts.sum() / (n_events or 1) * self._n_coded / (self._n_coded + n_excluded or 1)
        )
        return Origin(rollups, self.count_column, dropped_share=1 - float(kept_share))

    def _drop_rare_codes(self, entries: Entries, patient_numbers: NDArray) -> None:
        """Leaving out one code can make another rare, so repeat until every code has enough."""
        unchecked = len(self.modes) - 1 if self.min_patients > 1 else 0
        mode = 0
        while unchecked and len(entries[-1]):
            mode = mode % (len(self.modes) - 1) + 1
            rare = (_patients_per_code(entries[0], entries[mode]) < self.min_patients)[
                entries[mode]
            ]
            cause = f"fewer than {self.min_patients} patients have the {self.modes[mode]}"
            patients = patient_numbers[entries[0][rare]]
            self.ledger.leave_out("tensor", cause, entries[-1][rare].sum(), patients, "events")
            if rare.any():
                select(entries, ~rare)
                unchecked = len(self.modes) - 1
            unchecked -= 1


def _patients_per_code(patients: NDArray, codes: NDArray) -> NDArray:
    has_code = scipy.sparse.csc_array((np.ones(len(codes), bool), (patients, codes)))
    return np.diff(has_code.indptr)
