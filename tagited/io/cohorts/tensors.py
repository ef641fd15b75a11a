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
    Origin,
    Tally,
    compute_margin,
    drop_unused_codes,
    join_parts,
    keep_entries,
    merge_unpaired,
    regroup,
    restrict,
    select,
    split_unpaired,
)
from ..._types import Integers, Mask
from .._account import SURPLUS_DATE, AccountBuilder
from ..cells import Chunk, EventFinder, Numbering, ReadContext, RowEvents, Scan
from .cohort import Cohort
from .sidecar import Sidecar

Part = tuple[str, ...]  # the names of its code modes


def add_events(
    tally: Tally, rows: Chunk, keys: list[NDArray], found: RowEvents, counts: NDArray | None = None
) -> None:
    """Add the kept rows' events. `keys`, the tally's first columns, and `counts` are by row."""
    weights = found.counts if counts is None else found.counts * counts[found.rows]
    entries = [key[found.rows] for key in keys] + [*found.codes, weights]
    is_kept = rows.kept[found.rows]
    if not is_kept.all():
        select(entries, is_kept)  # in place
    tally.add(entries[:-1], entries[-1])


class TensorBuilder:
    """The numberings, the tallies and the account that one or more tables of events share.

    `modes` begins with the patient's. Call `start_table` and `add_rows` for each table, and then
    `finish`. Until then ids and codes are numbered in order of arrival, and not yet rolled up.
    """

    def __init__(
        self,
        modes: Iterable[str],
        rollup: Mapping[str, Any] | None = None,
        systems: Mapping[str, str] | None = None,
        min_patients: int = 1,
        progress: bool = False,
        sidecar: Sidecar | None = None,
    ) -> None:
        self.modes = list(modes)
        n_distinct = len(set(map(name_key, modes)))
        if isinstance(modes, str) or n_distinct < max(len(self.modes), 2):
            raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
        if min_patients < 1:
            raise ValueError(f"min_patients must be at least 1, not {min_patients}.")
        self.min_patients = min_patients
        self.groupings = (sidecar or Sidecar()).plan_groupings(self.modes[1:], rollup, systems)
        self.systems = {mode: each.system for mode, each in self.groupings.items() if each.system}
        self.account = AccountBuilder()
        self.context = ReadContext(self.account, progress, sorted(set(self.systems.values())))
        self.numberings = {mode: Numbering() for mode in modes}
        self.patients = self.numberings[self.modes[0]]
        self.tallies: dict[Part, Tally] = {}
        self.origin = Origin()  # the fields that all the parts share
        self.verbatim_modes: set[str] = set()
        # For each mode that has been grouped so far, its codes that have value labels.
        self._labelled: dict[str, list[Labelled]] = {}
        self._n_dropped: dict[str, float] = defaultdict(float)  # events, by the code that they lost
        self._is_in_cohort = np.empty(0, bool)
        self._removed = np.empty(0, int)  # the patients given to `remove_patients`

    @property
    def is_in_cohort(self) -> Mask:
        """Which of the numbered patients get a row in the tensor. Set an element to add one."""
        self._is_in_cohort = pad(self._is_in_cohort, len(self.patients), False)
        return self._is_in_cohort

    def start_table(self, finder: EventFinder, scan: Scan) -> None:
        """Resolve the finder's ranges of columns, and make a tally for each of its new parts."""
        finder.expand_ranges(scan)
        if scan.table.verbatim:
            self.verbatim_modes.update(finder.columns)
        for part in finder.parts:
            self.tallies.setdefault(part, Tally(1 + len(part)))

    def add_rows(
        self, rows: Chunk, patients: NDArray, finder: EventFinder, count: str | None
    ) -> None:
        """Add a chunk's events to the tallies, weighted by the column `count` if there is one."""
        found = finder.read(rows, self.numberings)
        counts = None
        if count:
            column = rows[count]
            if rows.unpaired.any():  # an outer join leaves their count empty
                has_count = column.read_numbers()[column.indices] > 0
                rows.kept &= has_count | ~rows.unpaired
            counts = column.read_counts()
            rows.leave_out(counts == 0, f"{count} is 0")
        for part, events in zip(finder.parts, found, strict=True):
            add_events(self.tallies[part], rows, [patients], events, counts)

    def add_tensor(self, X: CountTensor) -> None:
        """Add the patients and the events of a tensor that was read from some other rows."""
        for part in merge_unpaired(X).parts:
            axes = zip(part.modes, part.labels or (), part.coords.T, strict=True)
            numbers = [self.numberings[mode].add(labels)[indices] for mode, labels, indices in axes]
            self.tallies.setdefault(part.modes[1:], Tally(part.ndim)).add(numbers, part.counts)
        self._is_in_cohort = np.ones(len(self.patients), bool)

    def remove_patients(self, patients: Integers, cause: str) -> None:
        """Take some patients out of the cohort, before their codes count for anything."""
        self._removed = np.append(self._removed, patients)
        self.is_in_cohort[patients] = False
        self.account.leave_out("cohort", cause, len(patients), unit="patients")
        for tally in self.tallies.values():
            tally.keep(self.is_in_cohort)

    def group_codes(self, tally: Tally, modes: Sequence[str], first_axis: int) -> None:
        """Standardise and roll up a full tally's codes, whose columns start at `first_axis`."""
        for axis, mode in enumerate(modes, first_axis):
            grouping = self.groupings[mode]
            labels = self.numberings[mode].to_array()
            used = np.flatnonzero(tally.used(axis, len(labels)) & (labels != BLANK))
            codes = labels[used].tolist()
            groups = np.full(len(labels), BLANK, object)
            groups[used] = grouping.find_groups(codes, mode in self.verbatim_modes)
            self._labelled[mode] = [code for code in codes if isinstance(code, Labelled)]

            # Count only the events with all their codes: the account has the others already.
            # `tally.find` takes a mask of codes for each axis.
            has_code = {
                other_axis: self.numberings[other].to_array() != BLANK
                for other_axis, other in enumerate(modes, first_axis)
            }
            if unlisted := grouping.find_unlisted(codes):
                is_unlisted = np.isin(np.arange(len(labels)), used[unlisted])
                _, n_events = tally.find(has_code | {axis: is_unlisted})
                what = f"with a {mode} that is not in the code map, and so stays as it is"
                self.account.count("codes", what, n_events, "events")
            if BLANK in groups[used]:
                is_excluded = has_code[axis] & (groups == BLANK)
                patients, n_events = tally.find(has_code | {axis: is_excluded})
                self._n_dropped[mode] += n_events
                cause = f"the code map excludes the {mode}"
                self.account.leave_out("codes", cause, n_events, patients, "events")

            self.numberings[mode] = Numbering()
            numbers = self.numberings[mode].add(groups)
            if len(modes) == 1:  # without this code, nothing is left of an event
                numbers[groups == BLANK] = -1
            if (numbers != np.arange(len(numbers))).any():
                tally.renumber(axis, numbers)

    def make_empty_error(self, what: str, remark: str) -> TableError:
        """Return the error for a result without events. It names the last step that dropped any."""
        account = self.account.build()
        causes = [cause for cause in account.left_out if cause != SURPLUS_DATE]
        step = f" The last were left out because: {causes[-1]}." if causes else ""
        return TableError(f"{what} has no events.{step} {remark}".rstrip() + f"\n{account}")

    def finish(self, binary: bool = False) -> Cohort:
        """Return the cohort of those who are in it. With `binary`, every count is 1."""
        pa.default_memory_pool().release_unused()  # the sort below is the peak
        is_in_cohort = self.is_in_cohort
        ids, row_of_number = self.patients.sort(is_in_cohort)
        # The number of each row's patient, by which the account knows them.
        patients = np.flatnonzero(is_in_cohort)[np.argsort(row_of_number[is_in_cohort])]
        for part, tally in self.tallies.items():
            is_grouped = part[0] in self._labelled  # as paired tables are, before they are paired
            if not is_grouped:
                self.group_codes(tally, part, first_axis=1)
        parts = []
        for part in self.tallies:
            X = self._blank_rare_codes(self._build_part(part, ids, row_of_number, binary), patients)
            X = drop_unused_codes(split_unpaired(X))
            parts.append(self._record_origin(X))
        X = join_parts(parts)

        # By number. A removed patient is in the account already, under the cause of their removal.
        is_eventless = np.ones(len(is_in_cohort), bool)
        is_eventless[self._removed] = False
        is_eventless[patients] = X.all_events == 0
        count = self.account.count
        count("tensor", "removed by the steps above", is_eventless[~is_in_cohort].sum(), "patients")
        count("tensor", "kept", len(X), "patients")
        count("tensor", "kept with no event", is_eventless[patients].sum(), "patients")
        n_unpaired = sum(part._unpaired.counts.sum() for part in parts if part._unpaired)
        what = "set aside for lack of a code; the default method still counts the other codes"
        count("tensor", what, n_unpaired, "events")
        if len(parts) > 1:
            names = ", ".join(map(" × ".join, self.tallies))
            self.account.note("tensor", f"its parts, which are not paired, are {names}")
        rollups = Sidecar.from_tensor(X).rollups
        # The last rule is this call's. Those before it came with a written cohort.
        rollup = {mode: rules[-1] for mode, rules in rollups.items() if self.groupings[mode].rules}
        return Cohort(X, self.account.build(is_eventless), rollup)

    def _build_part(
        self, part: Part, ids: NDArray, row_of_number: NDArray, binary: bool
    ) -> CountTensor:
        """Turn a part's tally into a tensor with sorted labels, among which BLANK may be."""
        codes, code_positions = zip(*(self.numberings[mode].sort() for mode in part), strict=True)
        labels = [ids, *codes]
        entries = self.tallies[part].finish([row_of_number, *code_positions])
        counts = entries.pop()
        if binary:
            counts[:] = 1
        coords = np.empty((len(counts), len(labels)), np.int32)
        for axis in range(len(labels)):  # each column is freed as it is copied
            coords[:, axis] = entries.pop(0)
        return CountTensor(coords, counts, labels=labels, modes=[self.modes[0], *part])

    def _blank_rare_codes(self, X: CountTensor, patients: NDArray) -> CountTensor:
        """Relabel as BLANK the codes that fewer than `min_patients` patients have.

        `patients` has the number by which the account knows each row of `X`.
        """
        if self.min_patients == 1:
            return X
        masks = [labels != BLANK for labels in X._code_labels]
        paired = restrict(X, masks)
        previous_nnz = -1
        while paired.nnz != previous_nnz:  # leaving out one code can make another rare
            previous_nnz = paired.nnz
            for axis, mode in enumerate(X.modes[1:]):
                is_kept = masks[axis]  # narrowed in place
                # A margin lists a code once for each patient who has it.
                codes = compute_margin(paired, axis + 1).codes[:, 0]
                is_kept &= np.bincount(codes, minlength=len(is_kept)) >= self.min_patients
                is_rare = ~is_kept[paired.codes[:, axis]]
                n_events = paired.counts[is_rare].sum()
                self._n_dropped[mode] += n_events
                cause = f"fewer than {self.min_patients} patients have the {mode}"
                affected = patients[paired._entry_rows[is_rare]]
                self.account.leave_out("tensor", cause, n_events, affected, "events")
                paired = keep_entries(paired, ~is_rare)
        pairs = zip(masks, X._code_labels, strict=True)
        return regroup(X, [np.where(is_kept, labels, BLANK) for is_kept, labels in pairs])

    def _record_origin(self, X: CountTensor) -> CountTensor:
        """Return a part with the `Origin` by which a model reads new patients in the same way."""
        modes = X.modes[1:]
        rollups = {}
        for mode, codes in zip(modes, X._code_labels, strict=True):
            if rules := self.groupings[mode].trim(codes):
                rollups[mode] = rules
            n_case_variants = len(codes) - len(set(map(str.casefold, codes)))
            what = f"of {mode} kept apart from another that differs only in letter case"
            self.account.count("tensor", what, n_case_variants, "codes")
        n_dropped = sum(self._n_dropped[mode] for mode in modes)
        origin = replace(
            self.origin,
            rollups=rollups,
            dropped_share=float(n_dropped / (n_dropped + X.counts.sum() or 1)),
            systems={mode: self.systems[mode] for mode in modes if mode in self.systems},
            labelled=self._labelled,
            is_verbatim=not self.verbatim_modes.isdisjoint(modes),
        )
        return X._with(_origin=origin)
