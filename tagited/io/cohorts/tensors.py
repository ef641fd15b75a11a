"""From rows of events to a tensor and its parts."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csc_array

from ..._tables import Labelled, TableError, name_key
from ..._tensor import CountTensor, Entries, Origin, Tally, joined_parts, select
from ..._types import Integers, Mask
from .._account import OTHER_DATES, Ledger, pad
from ..cells import Found, Numbering, Reading, RowReader, Rows, Scan
from .cohort import Cohort
from .notes import Notes

Part = tuple[str, ...]  # its code modes
EXCLUDED = "the code map excludes the {}"


def add_events(
    tally: Tally, rows: Rows, keys: list[NDArray], found: Found, counts: NDArray | None = None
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
        self.count_column: str | None = None
        self.wide_columns: dict[str, list[str]] = {}
        self.verbatim_modes = set[str]()
        self._labelled: dict[str, list[Labelled]] = {}
        self._kept_shares: dict[str, float] = {}  # of the events, by each grouped mode
        self._members = self._expelled = np.empty(0, bool)

    def start(self, reader: RowReader, scan: Scan, is_paired: bool = False) -> None:
        reader.widen(scan)
        if scan.table.verbatim:
            self.verbatim_modes.update(reader.columns)
        for part in [] if is_paired else reader.parts:
            self.tallies.setdefault(part, Tally(1 + len(part)))

    def add(
        self, rows: Rows, patients: NDArray, found: Iterable[tuple[Part, Found]], count: str | None
    ) -> None:
        counts = rows[count].read_counts() if count else None
        if counts is not None:
            rows.leave_out(counts == 0, f"{count} is 0")
        for part, events in found:
            add_events(self.tallies[part], rows, [patients], events, counts)

    def members(self) -> Mask:
        """Return which patients get a row in the tensor."""
        self._members = pad(self._members, len(self.patients), False)
        return self._members

    def admit(self, patients: NDArray, rows: Rows | None = None) -> None:
        self.members()[patients if rows is None or rows.kept.all() else patients[rows.kept]] = True

    def expel(self, patients: Integers, cause: str) -> None:
        """Take some members out of the cohort, before their codes count for anything."""
        self._expelled = pad(self._expelled, len(self.patients), False)
        self._expelled[patients] = True
        self.members()[patients] = False
        self.ledger.leave_out("cohort", cause, len(patients), unit="patients")
        for tally in self.tallies.values():
            tally.keep(self.members())

    def group(self, tally: Tally, modes: Iterable[str], first: int) -> None:
        """Spell and roll up the codes, from the tally's column `first` on, once all are known."""
        for axis, mode in enumerate(modes, first):
            grouping = self.groupings[mode]
            used = np.flatnonzero(tally.used(axis, len(self.numberings[mode])))
            places = np.full(len(self.numberings[mode]), -1, np.int32)
            codes = self.numberings[mode].to_array()[used].tolist()
            groups = np.array(grouping.find_groups(codes, mode in self.verbatim_modes), object)
            self._labelled[mode] = [code for code in codes if isinstance(code, Labelled)]
            self._kept_shares[mode] = 1
            if unlisted := grouping.find_unlisted(codes):
                n_unlisted = tally.find(axis, np.isin(np.arange(len(places)), used[unlisted]))[1]
                what = f"with a {mode} that is not in the code map, and so stays as it is"
                self.ledger.count("codes", what, n_unlisted, "events")
            if groups.tolist() == self.numberings[mode].to_array().tolist():
                continue
            self.numberings[mode] = Numbering()
            places[used[groups != ""]] = self.numberings[mode].add(groups[groups != ""])
            if (groups == "").any():
                patients, n_excluded = tally.find(axis, places < 0)
                self._kept_shares[mode] = 1 - n_excluded / tally.total
                self.ledger.leave_out(
                    "codes", EXCLUDED.format(mode), n_excluded, patients, "events"
                )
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
            if part[0] not in self._kept_shares:  # paired tables were grouped before they paired
                self.group(tally, part, first=1)
        X = joined_parts([self._build(part, ids, places, numbers, once) for part in self.tallies])

        eventless = ~expelled
        eventless[numbers] = X.all_events == 0
        n_removed = (~members & ~expelled).sum()
        self.ledger.count("tensor", "removed by the steps above", n_removed, "patients")
        self.ledger.count("tensor", "kept", len(X), "patients")
        self.ledger.count("tensor", "kept with no event", eventless[numbers].sum(), "patients")
        if len(X.parts) > 1:
            names = ", ".join(map(" × ".join, self.tallies))
            self.ledger.note("tensor", f"its parts, which are not paired, are {names}")
        rules = {m: r for part in X.parts for m, r in (part.origin.rollups or {}).items()}
        rollup = {mode: rules[mode][-1] for mode in rules if self.groupings[mode].rules}
        return Cohort(X, self.ledger.close(eventless), rollup)

    def _build(
        self, part: Part, ids: NDArray, patient_places: NDArray, numbers: NDArray, once: bool
    ) -> CountTensor:
        codes, places = zip(*(self.numberings[mode].sort() for mode in part), strict=True)
        entries = self.tallies[part].finish([patient_places, *places])
        if once:
            entries[-1][:] = 1
        n_events = entries[-1].sum()
        self._drop_rare_codes(entries, part, numbers)

        labels = {}
        coords = np.empty((len(entries[-1]), 1 + len(part)), np.int32)
        coords[:, 0] = entries.pop(0)
        for axis, (mode, texts) in enumerate(zip(part, codes, strict=True), 1):
            used = np.zeros(len(texts), bool)  # only the codes that some entry still has
            used[entries[0]] = True
            coords[:, axis] = (np.cumsum(used, dtype=np.int32) - 1)[entries.pop(0)]
            labels[mode] = texts[used]
            twins = used.sum() - len({code.casefold() for code in labels[mode]})
            what = f"of {mode} kept apart from another that differs only in letter case"
            self.ledger.count("tensor", what, twins, "codes")
        modes = [self.modes[0], *part]
        X = CountTensor(coords, entries.pop(), labels=[ids, *labels.values()], modes=modes)
        kept_share = (
            X.counts.sum() / (n_events or 1) * np.prod([self._kept_shares[m] for m in part])
        )
        X.origin = Origin(
            {mode: rules for mode in part if (rules := self.groupings[mode].trim(labels[mode]))},
            self.count_column,
            1 - float(kept_share),
            self.wide_columns,
            systems={mode: system for mode in part if (system := self.groupings[mode].system)},
            labelled={mode: self._labelled[mode] for mode in part if self._labelled[mode]},
            is_verbatim=not self.verbatim_modes.isdisjoint(part),
        )
        return X

    def _drop_rare_codes(self, entries: Entries, part: Part, patient_numbers: NDArray) -> None:
        """Leaving out one code can make another rare, so repeat until every code has enough."""
        unchecked = len(part) if self.min_patients > 1 else 0
        axis = 0
        while unchecked and len(entries[-1]):
            axis = axis % len(part) + 1
            has_code = np.ones(len(entries[0]), bool), (entries[0], entries[axis])
            n_patients = np.diff(csc_array(has_code).indptr)
            rare = (n_patients < self.min_patients)[entries[axis]]
            cause = f"fewer than {self.min_patients} patients have the {part[axis - 1]}"
            patients = patient_numbers[entries[0][rare]]
            self.ledger.leave_out("tensor", cause, entries[-1][rare].sum(), patients, "events")
            if rare.any():
                select(entries, ~rare)
                unchecked = len(part)
            unchecked -= 1
