"""Reading tables of events through the observation window, before anything else sees them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._tensor import Tally, name_key
from ._design import Events, SameVisit, WithinDays
from ._lookups import first_rows
from ._numbering import Numbering, padded
from ._pairing import Pairing
from ._scan import Scan, TableRows
from ._tensors import TensorBuilder, add_events
from ._text import to_numpy
from ._timeline import Timeline
from ._times import DAY, FOREVER, NO_DATE, Times, placed
from ._wide import Found, RowReader


class Observed(NamedTuple):
    """Rows, each one's patient and days before the index date, and each part's events."""

    rows: TableRows
    patients: NDArray[np.int32]
    days_before: NDArray[np.int64]
    found: list[Found]


class Observer:
    """Fills a builder's tallies."""

    def __init__(self, builder: TensorBuilder, timeline: Timeline, days: int, progress: bool):
        self.builder, self.timeline, self.days, self.progress = builder, timeline, days, progress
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
            for own in self._observed(scan, events, reader):
                found = dict(zip(reader.parts, own.found, strict=True))
                self.builder.add(own.rows, own.patients, found, events.count)

    def pair(self, tables: Sequence[Events], rule: SameVisit | WithinDays) -> None:
        builder, sides, titles = self.builder, [], []
        for events in tables:
            modes = list(events.code_columns)
            reader, side = RowReader(events.code_columns, [modes]), Tally(2 + len(modes))
            visit = events.visit if isinstance(rule, SameVisit) else None
            scan = self._scan(events, reader, visit)
            builder.start(reader, scan, is_paired=True)
            for rows, patients, days_before, [found] in self._observed(scan, events, reader):
                key = rows.visits(visit, self.visits) if visit else days_before.astype(np.int32)
                add_events(side, rows, [patients, key], found)
            builder.settle(side, modes, first=2)
            sides.append(side.finish())
            titles.append(scan.title)
        pairing = Pairing(sides[0], sides[1], rule)
        for title, entries, alone in zip(titles, sides, pairing.unpaired, strict=True):
            n_alone, patients = entries[-1][alone].sum(), entries[0][alone]
            builder.ledger.leave_out(title, "nothing to pair with", n_alone, patients)
        builder.tallies[tuple(builder.modes[1:])] = pairing.tally(self.progress)

    def members(self) -> tuple[NDArray[np.intp], NDArray, Timeline]:
        """Return the numbers and the ids of those who are in the cohort, and their timeline."""
        patients, numbers = self.builder.patients, np.flatnonzero(self.builder.members())
        self.first_times = padded(self.first_times, len(patients), FOREVER)
        return numbers, to_numpy(patients.texts.take(numbers)), self.timeline.among(numbers)

    def _scan(self, events: Events, reader: RowReader, extra: str | None) -> Scan:
        dating = events.date if events.dated_by is None else events.visit
        columns = list(filter(None, [events.patient, dating, *reader.named, extra]))
        role = " and ".join(events.code_columns)
        return Scan(events.table, columns, self.builder.ledger, role, self.progress)

    def _observed(self, scan: Scan, events: Events, reader: RowReader) -> Iterator[Observed]:
        builder, earliest, latest = self.builder, FOREVER, NO_DATE
        by_visit = None if events.dated_by is None else self._visit_times(events)
        for rows in scan:
            patients = rows.keys(events.patient, builder.patients, events=True)
            index = self.timeline.of(patients)
            rows.leave_out(index.local == NO_DATE, "the patient has no index date")
            if by_visit is None:
                times = self.timeline.dated(rows, events.date, index)
            else:
                visits = rows.visits(str(events.visit), self.visits)
                times = by_visit.of(patients, visits).on_clock_of(index).local
                rows.leave_out(times == NO_DATE, f"no {events.date} for its {events.visit}")
            earliest = times.min(initial=earliest, where=rows.kept)
            latest = times.max(initial=latest, where=rows.kept)
            rows.leave_out(times > index.local, "after the index date")
            self.first_times = padded(self.first_times, len(builder.patients), FOREVER)
            np.minimum.at(self.first_times, patients[rows.kept], times[rows.kept])
            rows.leave_out(times <= index.local - self.days * DAY, "before the observation window")
            builder.admit(patients, rows)
            found = reader.read(rows, builder.numberings, builder.rollup)
            yield Observed(rows, patients, index.local // DAY - times // DAY, found)
        scan.check()
        if earliest <= latest:
            first, last = (np.datetime64(int(time // DAY), "D") for time in (earliest, latest))
            self.date_ranges.append(f"The dates in {scan.name} run from {first} to {last}.")

    def _visit_times(self, events: Events) -> "VisitTimes":
        visit, role = str(events.visit), f"dates of {' and '.join(events.code_columns)}"
        scan = Scan(events.dated_by, [visit, events.date], self.builder.ledger, role)
        # Visit numbers may begin again with each patient.
        by_patient = name_key(events.patient) in map(name_key, scan.source.names)
        scan.columns += [events.patient] if by_patient else []
        rows = scan.whole()
        if by_patient:
            patients = rows.keys(events.patient, self.builder.patients)
            keys: NDArray = _pairs(patients, rows.visits(visit, self.visits))
        else:
            keys = rows.keys(visit, self.visits, "visit")
        scan.check()
        times = self.timeline.times(rows, events.date)
        dated = np.flatnonzero(rows.kept & (times.local != NO_DATE))
        chosen = first_rows(rows, visit, keys, events.date, times.local, dated)
        in_order = placed(times.take(chosen), np.arange(len(chosen)), len(chosen))
        return VisitTimes(keys[chosen], in_order, by_patient)


class VisitTimes(NamedTuple):
    keys: NDArray  # in order: the visits' numbers, or their `_pairs` with the patients'
    times: Times
    by_patient: bool

    def of(self, patients: NDArray, visits: NDArray) -> Times:
        wanted = _pairs(patients, visits) if self.by_patient else visits
        places = self.keys.searchsorted(wanted)
        return self.times.of(np.where(np.append(self.keys, -1)[places] == wanted, places, -1))


def _pairs(patients: NDArray, visits: NDArray) -> NDArray[np.int64]:
    return (patients.astype(np.int64) << 32) + visits
