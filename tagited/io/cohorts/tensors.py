"""From rows of events to a tensor and its parts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import Labelled, TableError, name_key, pad
from ..._tensor import (
    BLANK,
    CountTensor,
    Entries,
    Origin,
    Tally,
    drop_unused_codes,
    join_parts,
    keep_entries,
    margin,
    regroup,
    restrict,
    select,
    split_unpaired,
)
from ..._types import Integers, Mask
from .._account import OTHER_DATES, Ledger
from ..cells import Chunk, Found, Numbering, Reading, RowReader, Scan
from .cohort import Cohort
from .notes import Notes

Part = tuple[str, ...]  # its code modes
EXCLUDED = "the code map excludes the {}"


def add_events(
    tally: Tally, rows: Chunk, keys: list[NDArray], found: Found, counts: NDArray | None = None
) -> None:
    """Add the events whose rows are still in play, after their rows' `keys`."""
    weights = found.counts if counts is None else found.counts * counts[found.rows]
    entries: Entries = [*(key[found.rows] for key in keys), *found.codes, weights]
    if not (kept := rows.kept[found.rows]).all():
        select(entries, kept)
    tally.add(entries[:-1], entries[-1])


class TensorBuilder:
    """The numberings, the tallies and the account that one or more tables of events share."""

    def __init__(
        self,
        modes: Iterable[str],
        rollup: Mapping[str, Any] | None = None,
        systems: Mapping[str, str] | None = None,
        min_patients: int = 1,
        progress: bool = False,
        notes: Notes | None = None,
    ) -> None:
        self.modes = list(modes)
        if isinstance(modes, str) or len(set(map(name_key, modes))) < max(len(self.modes), 2):
            raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
        if min_patients < 1:
            raise ValueError(f"min_patients must be at least 1, not {min_patients}.")
        self.min_patients = min_patients
        self.groupings = (notes or Notes()).plan_groupings(self.modes[1:], rollup, systems)
        stated = {grouping.system for grouping in self.groupings.values()}
        self.ledger = Ledger()
        self.reading = Reading(self.ledger, progress, sorted(filter(None, stated)))
        self.numberings = {mode: Numbering() for mode in modes}
        self.patients = self.numberings[self.modes[0]]
        self.tallies: dict[Part, Tally] = {}
        self.origin = Origin()  # what all the parts share
        self.verbatim_modes = set[str]()
        self._labelled: dict[str, list[Labelled]] = {}
        self._n_dropped = defaultdict[str, float](float)  # events, by the mode that lost its code
        self._members = self._expelled = np.empty(0, bool)

    def start(self, reader: RowReader, scan: Scan, is_paired: bool = False) -> None:
        reader.widen(scan)
        if scan.table.verbatim:
            self.verbatim_modes.update(reader.columns)
        for part in [] if is_paired else reader.parts:
            self.tallies.setdefault(part, Tally(1 + len(part)))

    def add(
        self, rows: Chunk, patients: NDArray, found: Iterable[tuple[Part, Found]], count: str | None
    ) -> None:
        counts = None
        if count:
            if rows.unpaired.any():  # an outer join leaves their count empty
                has_count = rows[count].read_numbers()[rows[count].indices] > 0
                rows.kept &= has_count | ~rows.unpaired
            counts = rows[count].read_counts()
            rows.leave_out(counts == 0, f"{count} is 0")
        for part, events in found:
            add_events(self.tallies[part], rows, [patients], events, counts)

    def members(self) -> Mask:
        """Return which patients get a row in the tensor."""
        self._members = pad(self._members, len(self.patients), False)
        return self._members

    def admit(self, patients: NDArray, rows: Chunk | None = None) -> None:
        self.members()[patients if rows is None or rows.kept.all() else patients[rows.kept]] = True

    def expel(self, patients: Integers, cause: str) -> None:
        """Take some members out of the cohort, before their codes count for anything."""
        self._expelled = pad(self._expelled, len(self.patients), False)
        self._expelled[patients] = True
        self.members()[patients] = False
        self.ledger.leave_out("cohort", cause, len(patients), unit="patients")
        for tally in self.tallies.values():
            tally.keep(self.members())

    def group(self, tally: Tally, modes: Sequence[str], first: int) -> None:
        """Spell and roll up the codes, from the tally's column `first` on, once all are known."""
        for axis, mode in enumerate(modes, first):
            grouping = self.groupings[mode]
            given = self.numberings[mode].to_array()
            used = np.flatnonzero(tally.used(axis, len(given)) & (given != BLANK))
            codes = given[used].tolist()
            groups = np.full(len(given), BLANK, object)
            groups[used] = grouping.find_groups(codes, mode in self.verbatim_modes)
            self._labelled[mode] = [code for code in codes if isinstance(code, Labelled)]
            # The account has dealt with the events that lack a code.
            paired = {n: self.numberings[m].to_array() != BLANK for n, m in enumerate(modes, first)}
            if unlisted := grouping.find_unlisted(codes):
                is_unlisted = np.isin(np.arange(len(given)), used[unlisted])
                what = f"with a {mode} that is not in the code map, and so stays as it is"
                self.ledger.count(
                    "codes", what, tally.find(paired | {axis: is_unlisted})[1], "events"
                )
            if BLANK in groups[used]:
                patients, n_events = tally.find(paired | {axis: paired[axis] & (groups == BLANK)})
                self._n_dropped[mode] += n_events
                self.ledger.leave_out("codes", EXCLUDED.format(mode), n_events, patients, "events")
            self.numberings[mode] = Numbering()
            places = self.numberings[mode].add(groups)
            if len(modes) == 1:  # no other code is left to count
                places[groups == BLANK] = -1
            if (places != np.arange(len(places))).any():
                tally.renumber(axis, places)

    def explain_empty(self, what: str, remark: str = "") -> TableError:
        """Return the refusal of a result without events, which names the last step to take any."""
        account = self.ledger.close()
        causes = [cause for cause in account.left_out if cause != OTHER_DATES]
        step = f" The last were left out because: {causes[-1]}." if causes else ""
        return TableError(f"{what} has no events.{step} {remark}".rstrip() + f"\n{account}")

    def finish(self, once: bool = False) -> Cohort:
        """Return the members' tensor. With `once`, every count is 1."""
        pa.default_memory_pool().release_unused()  # the sort below is the peak
        members = self.members()
        expelled = pad(self._expelled, len(members), False)
        ids, places = self.patients.sort(members)
        numbers = np.flatnonzero(members)[np.argsort(places[members])]
        for part, tally in self.tallies.items():
            if part[0] not in self._labelled:  # paired tables were grouped before they paired
                self.group(tally, part, first=1)
        X = join_parts([self._build(part, ids, places, numbers, once) for part in self.tallies])

        eventless = ~expelled
        eventless[numbers] = X.all_events == 0
        n_removed = (~members & ~expelled).sum()
        self.ledger.count("tensor", "removed by the steps above", n_removed, "patients")
        self.ledger.count("tensor", "kept", len(X), "patients")
        self.ledger.count("tensor", "kept with no event", eventless[numbers].sum(), "patients")
        unpaired = (part._unpaired.counts.sum() for part in X.parts if part._unpaired)
        what = "set aside for lack of a code; the default method still counts the other codes"
        self.ledger.count("tensor", what, sum(unpaired), "events")
        if len(X.parts) > 1:
            names = ", ".join(map(" × ".join, self.tallies))
            self.ledger.note("tensor", f"its parts, which are not paired, are {names}")
        rules = {m: r for part in X.parts for m, r in (part._origin.rollups or {}).items()}
        rollup = {mode: rules[mode][-1] for mode in rules if self.groupings[mode].rules}
        return Cohort(X, self.ledger.close(eventless), rollup)

    def _build(
        self, part: Part, ids: NDArray, patient_places: NDArray, numbers: NDArray, once: bool
    ) -> CountTensor:
        labels, places = zip(*(self.numberings[mode].sort() for mode in part), strict=True)
        entries = self.tallies[part].finish([patient_places, *places])
        counts = entries.pop()
        if once:
            counts[:] = 1
        coords = np.empty((len(counts), len(entries)), np.int32)
        for axis in range(len(entries)):  # each column is freed as it is copied
            coords[:, axis] = entries.pop(0)
        X = CountTensor(coords, counts, labels=[ids, *labels], modes=[self.modes[0], *part])
        del coords, counts
        X = drop_unused_codes(split_unpaired(self._blank_rare_codes(X, numbers)))
        rollups = {}
        for mode, codes in zip(part, X._code_labels, strict=True):
            rollups[mode] = self.groupings[mode].trim(codes)
            n_twins = len(codes) - len(set(map(str.casefold, codes)))
            what = f"of {mode} kept apart from another that differs only in letter case"
            self.ledger.count("tensor", what, n_twins, "codes")
        n_dropped = sum(self._n_dropped[mode] for mode in part)
        origin = replace(
            self.origin,
            rollups={mode: rules for mode, rules in rollups.items() if rules},
            dropped_share=float(n_dropped / (n_dropped + X.counts.sum() or 1)),
            systems={mode: system for mode in part if (system := self.groupings[mode].system)},
            labelled=self._labelled,
            is_verbatim=not self.verbatim_modes.isdisjoint(part),
        )
        return X._with(_origin=origin)

    def _blank_rare_codes(self, X: CountTensor, patient_numbers: NDArray) -> CountTensor:
        """Leaving out one code can make another rare, so repeat until every code has enough."""
        if self.min_patients == 1:
            return X
        is_kept = [labels != BLANK for labels in X._code_labels]
        paired = restrict(X, is_kept)
        n_entries = -1
        while n_entries != paired.nnz:
            n_entries = paired.nnz
            for axis, mode in enumerate(X.modes[1:]):
                n_patients = np.bincount(
                    margin(paired, axis + 1).codes[:, 0], minlength=len(is_kept[axis])
                )
                is_kept[axis] &= n_patients >= self.min_patients
                is_rare = ~is_kept[axis][paired.codes[:, axis]]
                n_events = paired.counts[is_rare].sum()
                self._n_dropped[mode] += n_events
                cause = f"fewer than {self.min_patients} patients have the {mode}"
                patients = patient_numbers[paired._entry_rows[is_rare]]
                self.ledger.leave_out("tensor", cause, n_events, patients, "events")
                paired = keep_entries(paired, ~is_rare)
        return regroup(
            X,
            [
                np.where(kept, labels, BLANK)
                for kept, labels in zip(is_kept, X._code_labels, strict=True)
            ],
        )
