"""Reading tables of events through the observation window, before anything else sees them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._tensor import Tally
from ..._types import Integers
from .._account import pad
from ..cells import (
    DAY,
    FOREVER,
    NO_DATE,
    Found,
    Numbering,
    RowReader,
    Rows,
    Scan,
    Times,
    find_first_rows,
)
from .design import Events, SameVisit, WithinDays
from .pairing import Pairing, pack
from .tensors import TensorBuilder, add_events
from .timeline import Timeline


class Observed(NamedTuple):
    """Rows, each one's patient, time and index, and each part's events."""

    rows: Rows
    patients: Integers
    times: Times
    index_times: Times
    found: list[Found]


class VisitTimes(NamedTuple):
    keys: NDArray  # in order: the visits' numbers, or those packed with the patients'
    times: Times
    by_patient: bool

    def of(self, patients: NDArray, visits: NDArray) -> Times:
        wanted = pack(patients, visits) if self.by_patient else visits
        places = self.keys.searchsorted(wanted)
        return self.times.of(np.where(np.append(self.keys, -1)[places] == wanted, places, -1))


class Observer:
    """Fills a builder's tallies."""

    def __init__(self, builder: TensorBuilder, timeline: Timeline, days: int) -> None:
        self.builder = builder
        self.timeline = timeline
        self.days = days
        self.visits = Numbering()
        self.first_times = np.empty(0, np.int64)  # by patient: of their earliest row
        self.date_ranges: list[str] = []

    def count(self, tables: Sequence[Events]) -> None:
        readers = [RowReader(events.code_columns) for events in tables]
        parts = {part for reader in readers for part in reader.parts}
        if sum(map(len, parts)) > len(self.builder.modes) - 1:
            raise ValueError(
                f"Tables that share a mode must have the same modes, not {sorted(parts)}."
            )
        for events, reader in zip(tables, readers, strict=True):
            scan = self._scan(events, reader, events.count)
            self.builder.start(reader, scan)
            for rows, patients, _, _, found in self._observe(scan, events, reader):
                self.builder.add(
                    rows, patients, zip(reader.parts, found, strict=True), events.count
                )

    def pair(self, tables: Sequence[Events], rule: SameVisit | WithinDays) -> None:
        builder = self.builder
        sides = []
        titles = []
        for events in tables:
            modes = list(events.code_columns)
            reader = RowReader(events.code_columns, [modes])
            side = Tally(2 + len(modes))
            visit = events.visit if isinstance(rule, SameVisit) else None
            scan = self._scan(events, reader, visit)
            builder.start(reader, scan, is_paired=True)
            for rows, patients, times, index, [found] in self._observe(scan, events, reader):
                if visit:
                    key = rows.read_visits(visit, self.visits)
                else:
                    rows.leave_out(times.spans > 0, "its date has no day to pair by")
                    key = (index.local // DAY - times.local // DAY).astype(np.int32)
                add_events(side, rows, [patients, key], found)
            builder.group(side, modes, first=2)
            sides.append(side.finish())
            titles.append(scan.title)
        pairing = Pairing(sides[0], sides[1], rule)
        for title, entries, alone in zip(titles, sides, pairing.unpaired, strict=True):
            n_alone = entries[-1][alone].sum()
            builder.ledger.leave_out(title, "nothing to pair with", n_alone, entries[0][alone])
        builder.tallies[tuple(builder.modes[1:])] = pairing.tally(builder.reading.progress)

    def list_members(self) -> tuple[Integers, NDArray, Timeline]:
        """Return the numbers and the ids of those who are in the cohort, and their timeline."""
        numbers = np.flatnonzero(self.builder.members())
        self.first_times = pad(self.first_times, len(self.builder.patients), FOREVER)
        return numbers, self.builder.patients.to_array()[numbers], self.timeline.among(numbers)

    def _scan(self, events: Events, reader: RowReader, extra: str | None) -> Scan:
        dating = events.date if events.dated_by is None else events.visit
        columns = list(filter(None, [events.patient, dating, *reader.named, extra]))
        return Scan(events.table, columns, " and ".join(events.code_columns), self.builder.reading)

    def _observe(self, scan: Scan, events: Events, reader: RowReader) -> Iterator[Observed]:
        builder = self.builder
        earliest = FOREVER
        latest = NO_DATE
        by_visit = None if events.dated_by is None else self._read_visit_times(events)
        for rows in scan:
            patients = rows.read_keys(events.patient, builder.patients, events=True)
            index = self.timeline.of(patients)
            rows.leave_out(index.local == NO_DATE, "the patient has no index date")
            if by_visit is None:
                times = self.timeline.date_rows(rows, events.date, index)
            else:
                visits = rows.read_visits(str(events.visit), self.visits)
                times = by_visit.of(patients, visits).on_clock_of(index)
                rows.leave_out(times.local == NO_DATE, f"no {events.date} for its {events.visit}")
            earliest = times.local.min(initial=earliest, where=rows.kept)
            latest = times.local.max(initial=latest, where=rows.kept)
            last = times.last
            opening = index.local - self.days * DAY
            rows.leave_out(times.local > index.local, "after the index date")
            self.first_times = pad(self.first_times, len(builder.patients), FOREVER)
            np.minimum.at(self.first_times, patients[rows.kept], last[rows.kept])
            rows.leave_out(last <= opening, "before the observation window")
            is_partial = (last > index.local) | (times.local <= opening)
            rows.leave_out(is_partial, "its month or year is only partly in the observation window")
            builder.admit(patients, rows)
            yield Observed(rows, patients, times, index, reader.read(rows, builder.numberings))
        scan.check()
        if earliest <= latest:
            start, end = (np.datetime64(int(time // DAY), "D") for time in (earliest, latest))
            self.date_ranges.append(f"The dates in {scan.name} run from {start} to {end}.")

    def _read_visit_times(self, events: Events) -> VisitTimes:
        visit = str(events.visit)
        role = f"dates of {' and '.join(events.code_columns)}"
        scan = Scan(events.dated_by, [visit, events.date], role, self.builder.reading)
        by_patient = scan.has(events.patient)  # visit numbers may begin again with each patient
        scan.columns += [events.patient] if by_patient else []
        rows = scan.read_all()
        if by_patient:
            patients = rows.read_keys(events.patient, self.builder.patients)
            keys: NDArray = pack(patients, rows.read_visits(visit, self.visits))
        else:
            keys = rows.read_keys(visit, self.visits, "visit")
        scan.check()
        times = self.timeline.read_times(rows, events.date)
        dated = np.flatnonzero(rows.kept & (times.local != NO_DATE))
        chosen = find_first_rows(rows[visit], keys, rows[events.date], times.local, dated)
        in_order = Times.missing(len(chosen) + 1).put(np.arange(len(chosen)), times.take(chosen))
        return VisitTimes(keys[chosen], in_order, by_patient)
