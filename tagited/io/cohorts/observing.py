"""Reading tables of events through the observation window, before anything else sees them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import pad
from ..._tensor import BLANK, Tally
from ..._types import Integers
from ..cells import (
    DAY,
    FOREVER,
    NO_DATE,
    Chunk,
    Found,
    RowReader,
    Scan,
    Times,
    find_first_rows,
    match_visits,
    read_visits,
)
from .design import Events, SameVisit, WithinDays
from .pairing import Pairing, pack
from .tensors import TensorBuilder, add_events
from .timeline import Timeline


class Observed(NamedTuple):
    """Rows, each one's patient, time and index, and each part's events."""

    rows: Chunk
    patients: Integers
    times: Times
    index_times: Times
    found: list[Found]


class VisitTimes(NamedTuple):
    """A table of visits, by which rows without a date get one."""

    ids: pa.Array
    keys: NDArray  # in order: places among the ids, packed with the patients if the table has them
    times: Times
    by_patient: bool

    def of(self, rows: Chunk, patients: NDArray, column: str) -> Times:
        visits = match_visits(read_visits(rows, column), self.ids, rows.scan.name)
        wanted = pack(patients * self.by_patient, visits[rows[column].indices])
        places = self.keys.searchsorted(wanted)
        return self.times.of(np.where(np.append(self.keys, -2)[places] == wanted, places, -1))


class Observer:
    """Fills a builder's tallies."""

    def __init__(self, builder: TensorBuilder, timeline: Timeline, days: int) -> None:
        self.builder = builder
        self.timeline = timeline
        self.days = days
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
        """Fill one tally with the pairs of two tables' rows."""
        builder = self.builder
        visits = list[pa.Array]()
        sides = []
        titles = []
        for events in tables:
            n_earlier = sum(map(len, visits))
            modes = list(events.code_columns)
            reader = RowReader(events.code_columns, [modes])
            side = Tally(2 + len(modes))
            visit = events.visit if isinstance(rule, SameVisit) else None
            scan = self._scan(events, reader, visit)
            builder.start(reader, scan, is_paired=True)
            for rows, patients, times, index, [found] in self._observe(scan, events, reader):
                rows.kept &= ~rows.unpaired
                if visit:  # numbered chunk by chunk, until all are known
                    keys = rows[visit].indices + sum(map(len, visits))
                    visits.append(read_visits(rows, visit))
                else:
                    rows.leave_out(times.spans > 0, "its date has no day to pair by")
                    keys = (index.local // DAY - times.local // DAY).astype(np.int32)
                add_events(side, rows, [patients, keys], found)
            builder.group(side, modes, first=2)
            sides.append(side)
            titles.append(scan.title)
        if visits:
            ids = pa.chunked_array(visits)
            left = ids[:n_earlier].combine_chunks().dictionary_encode()
            right = match_visits(ids[n_earlier:].combine_chunks(), left.dictionary, scan.name)
            numbers = np.append(left.indices, np.where(right < 0, n_earlier, right))
            del visits, ids, left
            for side in sides:
                side.renumber(1, numbers)
        pairing = Pairing(sides[0].finish(), sides[1].finish(), rule)
        tally = pairing.tally(builder.reading.progress)
        for n, events in enumerate(tables):
            patients, _, *codes, counts = (array[pairing.unpaired[n]] for array in pairing.sides[n])
            builder.ledger.leave_out(titles[n], "nothing to pair with", counts.sum(), patients)
            by_mode = dict(zip(events.code_columns, codes, strict=True))
            for mode in builder.modes[1:]:
                by_mode.setdefault(mode, builder.numberings[mode].add([BLANK]).repeat(len(counts)))
            counts = counts if rule.unit == "pair" else np.ones(len(counts))
            tally.add([patients, *map(by_mode.__getitem__, builder.modes[1:])], counts)
        builder.tallies[tuple(builder.modes[1:])] = tally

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
                times = by_visit.of(rows, patients, str(events.visit)).on_clock_of(index)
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
        patients: Integers = np.zeros(len(rows), np.int32)
        if by_patient:
            patients = rows.read_keys(events.patient, self.builder.patients)
        else:
            rows.choose(visit, rows[visit].indices)
        ids = read_visits(rows, visit)
        keys = pack(patients, match_visits(ids, ids, scan.name)[rows[visit].indices])
        scan.check()
        times = self.timeline.read_times(rows, events.date)
        dated = np.flatnonzero(rows.kept & (times.local != NO_DATE))
        chosen = find_first_rows(rows[visit], keys, rows[events.date], times.local, dated)
        in_order = Times.missing(len(chosen) + 1).put(np.arange(len(chosen)), times.take(chosen))
        return VisitTimes(ids, keys[chosen], in_order, by_patient)
