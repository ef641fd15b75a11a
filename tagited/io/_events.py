"""From rows of events to the tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from .._tensor import CountTensor
from .._tensor._entries import MAX_COUNT
from ._account import Ledger
from ._cohort import Cohort
from ._rollup import RollUp, checked_rollup, recoder, trim_rollup
from ._scan import Rows, Scan
from ._tally import Entries, Tally, select
from ._text import TableError, is_among, name_key
from ._vocabulary import Vocabulary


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
        Ids and codes are sorted text. A patient whose rows were all left out keeps an empty row.
    """
    builder = TensorBuilder(modes, rollup, min_patients)
    if count is not None and name_key(count) in map(name_key, modes):
        raise ValueError(f"Column {count!r} cannot be both a mode and the count.")
    scan = Scan(table, [*modes, *([count] if count else [])], builder.ledger, "events", progress)
    tally = Tally(len(modes))
    for rows in scan:
        patients = rows.keys(modes[0], builder.patients, events=True)
        builder.admit(patients, rows)
        codes = builder.codes(rows, {mode: mode for mode in modes[1:]})
        add_rows(tally, rows, [patients, *codes], count)
    if not builder.members().any():
        raise TableError(f"{scan.name} has no events.\n{builder.ledger.close()}")
    return builder.finish(tally)


def add_rows(tally: Tally, rows: Rows, columns: list[NDArray], count: str | None) -> None:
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
    """The vocabularies and the account that one or more tables of events share."""

    def __init__(self, modes: Sequence[str], rollup: RollUp | None, min_patients: int) -> None:
        if isinstance(modes, str) or len({name_key(mode) for mode in modes}) < max(len(modes), 2):
            raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
        if min_patients < 1:
            raise ValueError(f"min_patients must be at least 1, not {min_patients}.")
        self.modes, self.min_patients = list(modes), min_patients
        self.rollup = checked_rollup(rollup, self.modes[1:])
        self.vocabularies = {mode: Vocabulary() for mode in modes}
        self.patients = self.vocabularies[modes[0]]
        self.ledger = Ledger()
        self._members = np.empty(0, bool)

    def members(self) -> NDArray[np.bool_]:
        """Return which patients get a row in the tensor."""
        self._members = np.pad(self._members, (0, len(self.patients) - len(self._members)))
        return self._members

    def admit(self, patients: NDArray, rows: Rows | None = None) -> None:
        self.members()[patients if rows is None else patients[rows.kept]] = True

    def codes(self, rows: Rows, columns: Mapping[str, str]) -> list[NDArray[np.int32]]:
        """Number each mode's column, rolled up."""
        codes = [
            rows.codes(column, self.vocabularies[mode], recoder(self.rollup, mode))
            for mode, column in columns.items()
        ]
        for mode, column in columns.items():
            if isinstance(rule := self.rollup.get(mode), Mapping):
                values, indices = rows.distinct(column)
                unlisted = rows.kept & ~is_among(values, list(rule))[indices]
                what = f"with a {column} that is not in the code map, and so stays as it is"
                self.ledger.count(rows.scan.title, what, unlisted.sum())
        return codes

    def finish(self, tally: Tally, once: bool = False) -> Cohort:
        """Return the members' tensor. With `once`, every count is 1."""
        pa.default_memory_pool().release_unused()  # the sort below is the peak
        members = self.members()
        ids, patient_places = self.patients.sorted(members)
        codes, places = zip(*(self.vocabularies[m].sorted() for m in self.modes[1:]), strict=True)
        entries = tally.finish([patient_places, *places])
        if once:
            entries[-1][:] = 1
        numbers = np.flatnonzero(members)[np.argsort(patient_places[members])]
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
        return Cohort(X, self.ledger.close(eventless), trim_rollup(self.rollup, X))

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
