"""From rows of events to a tensor and its parts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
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
    joined_parts,
    name_key,
    select,
    settled,
    trimmed,
)
from ._account import OTHER_DATES, Account, Ledger
from ._cohort import Cohort
from ._design import Columns
from ._numbering import Numbering, padded
from ._scan import EXCLUDED_CAUSE, Scan, TableRows
from ._text import strings, to_numpy
from ._wide import Found, RowReader

Part = tuple[str, ...]  # its code modes


def excluded_rows(left_out: Mapping[str, float]) -> float:
    return sum(count for cause, count in left_out.items() if cause.startswith(EXCLUDED_CAUSE))


def row_counts(rows: TableRows, count: str | None) -> NDArray[np.float64] | None:
    if count is None:
        return None
    counts = rows.numbers(count)
    valid = (counts >= 0) & (counts <= MAX_COUNT)
    rows.refuse(~valid, count, f"is not a count from 0 to {MAX_COUNT:g}")
    rows.leave_out(counts == 0, f"{count} is 0")
    return counts


def add_events(
    tally: Tally, rows: TableRows, keys: list[NDArray], found: Found, counts: NDArray | None = None
) -> None:
    """Add the events whose rows are still in play, after their rows' `keys`."""
    own = found.counts if counts is None else found.counts * counts[found.rows]
    entries: Entries = [*(key[found.rows] for key in keys), *found.codes, own]
    if not (kept := rows.kept[found.rows]).all():
        select(entries, kept)
    tally.add(entries[:-1], entries[-1])


class TensorBuilder:
    """The numberings, the tallies and the account that one or more tables of events share."""

    def __init__(self, modes: Iterable[str], rollup: RollUp | None, min_patients: int) -> None:
        self.modes, self.min_patients = list(modes), min_patients
        if isinstance(modes, str) or len(set(map(name_key, modes))) < max(len(self.modes), 2):
            raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
        if min_patients < 1:
            raise ValueError(f"min_patients must be at least 1, not {min_patients}.")
        self.rollup = checked_rollup(rollup, self.modes[1:])
        self.numberings = {mode: Numbering() for mode in modes}
        self.patients = self.numberings[self.modes[0]]
        self.tallies: dict[Part, Tally] = {}
        self.readers: list[RowReader] = []
        self.ledger = Ledger()
        self.earlier_rollups: dict[str, tuple] = {}  # those that the table's codes have had
        self.count_column: str | None = None
        self.wide_columns: dict[str, list[str]] = {}
        self._members = self._expelled = np.empty(0, bool)

    def read(
        self,
        table: Any,
        modes: Sequence[str] | Mapping[str, Columns],
        count: str | None,
        parts: Sequence[Sequence[str]] | None,
        progress: bool,
    ) -> tuple[Scan, set[Part]]:
        """Count an undated table. If no row gives an event, also return the modes they fill."""
        columns = dict(modes) if isinstance(modes, Mapping) else {mode: mode for mode in modes}
        if not isinstance(patient := columns.pop(self.modes[0]), str):
            raise ValueError(f"The patient's id must be one column, not {patient!r}.")
        reader, together = RowReader(columns, parts), set[Part]()
        if count is not None and name_key(count) in map(name_key, [patient, *reader.named]):
            raise ValueError(f"Column {count!r} cannot be both a mode and the count.")
        wanted = [patient, *reader.named, *([count] if count else [])]
        scan = Scan(table, wanted, self.ledger, "events", progress)
        self.start(reader, scan)
        self.wide_columns = {mode: reader.columns[mode] for mode in reader.wide}
        has_count = "count" in map(name_key, scan.source.names)
        self.count_column = count or ("" if has_count else None)
        for rows in scan:
            patients = rows.keys(patient, self.patients, events=True)
            self.admit(patients, rows)
            with_ids, found = rows.kept.copy(), reader.read(rows, self.numberings, self.rollup)
            self.add(rows, patients, dict(zip(reader.parts, found, strict=True)), count)
            if not rows.kept.any():
                together |= _filled_together(rows, with_ids, reader.columns)
        return scan, together

    def start(self, reader: RowReader, scan: Scan, is_paired: bool = False) -> None:
        reader.widen(scan)
        self.readers.append(reader)
        if not is_paired:
            self.tallies |= {p: Tally(1 + len(p)) for p in reader.parts if p not in self.tallies}

    def add(
        self, rows: TableRows, patients: NDArray, found: Mapping[Part, Found], count: str | None
    ) -> None:
        counts = row_counts(rows, count)
        for part, own in found.items():
            add_events(self.tallies[part], rows, [patients], own, counts)

    def members(self) -> NDArray[np.bool_]:
        """Return which patients get a row in the tensor."""
        self._members = padded(self._members, len(self.patients), False)
        return self._members

    def admit(self, patients: NDArray, rows: TableRows | None = None) -> None:
        self.members()[patients if rows is None or rows.kept.all() else patients[rows.kept]] = True

    def expel(self, patients: NDArray[np.intp], cause: str) -> None:
        """Take some members out of the cohort, before their codes count for anything."""
        self._expelled = padded(self._expelled, len(self.patients), False)
        self.members()[patients], self._expelled[patients] = False, True
        self.ledger.leave_out("cohort", cause, len(patients), unit="patients")
        for tally in self.tallies.values():
            tally.keep(self.members())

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
        causes = [cause for cause in account.left_out if cause != OTHER_DATES]
        step = f" The last were left out because: {causes[-1]}." if causes else ""
        return TableError(f"{what} has no events.{step} {remark}".rstrip() + f"\n{account}")

    def finish(self, once: bool = False, settles: bool = True) -> Cohort:
        """Return the members' tensor. With `once`, every count is 1. `settles` is for `settle`."""
        pa.default_memory_pool().release_unused()  # the sort below is the peak
        members = self.members()
        expelled = padded(self._expelled, len(members), False)
        ids, places = self.patients.sorted(members)
        numbers = np.flatnonzero(members)[np.argsort(places[members])]
        if settles:
            for part, tally in self.tallies.items():
                self.settle(tally, part, first=1)
        built = [self._part(part, ids, places, numbers, once) for part in self.tallies]
        X = joined_parts([part for part, _ in built])

        eventless = ~expelled
        eventless[numbers] = X.all_events == 0
        n_removed = (~members & ~expelled).sum()
        self.ledger.count("tensor", "removed by the steps above", n_removed, "patients")
        self.ledger.count("tensor", "kept", len(X), "patients")
        self.ledger.count("tensor", "kept with no event", eventless[numbers].sum(), "patients")
        if len(X.parts) > 1:
            names = ", ".join(map(" × ".join, self.tallies))
            self.ledger.note("tensor", f"its parts, which are not paired, are {names}")
        account, rollups = self.ledger.close(eventless), dict[str, tuple]()
        for own, (_, n_events) in zip(X.parts, built, strict=True):
            own.origin = self._origin(own, account, n_events)
            rollups |= own.origin.rollups or {}
        rollup = {mode: rollups[mode][-1] for mode in self.rollup}
        return Cohort(X, account, rollup)

    def _part(
        self, part: Part, ids: NDArray, patient_places: NDArray, numbers: NDArray, once: bool
    ) -> tuple[CountTensor, float]:
        """Return one part, and its events before the rare codes were left out."""
        codes, places = zip(*(self.numberings[mode].sorted() for mode in part), strict=True)
        entries = self.tallies[part].finish([patient_places, *places])
        if once:
            entries[-1][:] = 1
        n_events = entries[-1].sum()
        self._drop_rare_codes(entries, part, numbers)

        labels = [ids]
        coords = np.empty((len(entries[-1]), 1 + len(part)), np.int32)
        coords[:, 0] = entries.pop(0)
        for axis, (mode, texts) in enumerate(zip(part, codes, strict=True), 1):
            used = np.zeros(len(texts), bool)  # only the codes that some entry still has
            used[entries[0]] = True
            coords[:, axis] = (np.cumsum(used, dtype=np.int32) - 1)[entries.pop(0)]
            labels.append(texts[used])
            twins = used.sum() - len({code.casefold() for code in labels[-1]})
            what = f"of {mode} kept apart from another that differs only in letter case"
            self.ledger.count("tensor", what, twins, "codes")
        modes = [self.modes[0], *part]
        return CountTensor(coords, entries.pop(), labels=labels, modes=modes), n_events

    def _origin(self, X: CountTensor, account: Account, n_events: float) -> Origin:
        assert X.labels is not None
        rollups = {}
        for mode, kept in zip(X.modes[1:], X.labels[1:], strict=True):
            own = [self.rollup[mode]] if mode in self.rollup else []
            if rules := [*self.earlier_rollups.get(mode, ()), *own]:
                rollups[mode] = trimmed(rules, kept)
        n_coded, n_excluded = sum(r.n_coded for r in self.readers), excluded_rows(account.left_out)
        kept_share = X.counts.sum() / (n_events or 1) * n_coded / (n_coded + n_excluded or 1)
        return Origin(rollups, self.count_column, 1 - float(kept_share), self.wide_columns)

    def _drop_rare_codes(self, entries: Entries, part: Part, patient_numbers: NDArray) -> None:
        """Leaving out one code can make another rare, so repeat until every code has enough."""
        unchecked, axis = len(part) if self.min_patients > 1 else 0, 0
        while unchecked and len(entries[-1]):
            axis = axis % len(part) + 1
            patients_by_code = _patients_per_code(entries[0], entries[axis])
            rare = (patients_by_code < self.min_patients)[entries[axis]]
            cause = f"fewer than {self.min_patients} patients have the {part[axis - 1]}"
            patients = patient_numbers[entries[0][rare]]
            self.ledger.leave_out("tensor", cause, entries[-1][rare].sum(), patients, "events")
            if rare.any():
                select(entries, ~rare)
                unchecked = len(part)
            unchecked -= 1


def _filled_together(
    rows: TableRows, among: NDArray, columns: Mapping[str, list[str]]
) -> set[Part]:
    """Return each set of modes that some row has codes of."""
    filled = np.array([~rows.are_empty(own)[among] for own in columns.values()])
    firsts = np.unique((1 << np.arange(len(filled))) @ filled, return_index=True)[1]
    return {tuple(compress(columns, own)) for own in filled.T[firsts] if own.any()}


def _patients_per_code(patients: NDArray, codes: NDArray) -> NDArray:
    has_code = scipy.sparse.csc_array((np.ones(len(codes), bool), (patients, codes)))
    return np.diff(has_code.indptr)
