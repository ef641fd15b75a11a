"""Reading tables of events through the observation window, before anything else sees them."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._tables import pad
from ..._types import Integers
from ..cells import (
    DAY,
    FOREVER,
    NO_DATE,
    Chunk,
    EventFinder,
    Numbering,
    Scan,
    Times,
    find_first_rows,
    match_visits,
    read_visits,
)
from .design import Events
from .tensors import TensorBuilder
from .timeline import Timeline


class WindowReader:
    """Passes on to a `TensorBuilder` the rows that lie in their patient's observation window."""

    def __init__(self, builder: TensorBuilder, timeline: Timeline, days: int) -> None:
        self.builder = builder
        self.timeline = timeline
        self.days = days
        self.first_times = np.full(len(builder.patients), FOREVER)  # of each patient's earliest row
        self.date_ranges: list[str] = []  # a sentence for each table, to explain an empty cohort

    def count_events(self, tables: Sequence[Events]) -> None:
        """Add tables that are not paired to the builder."""
        _, *modes = self.builder.modes
        finders = []
        for events in tables:  # tables that name the same modes in another order share a part
            columns = events.code_columns
            finders.append(EventFinder({mode: columns[mode] for mode in modes if mode in columns}))
        parts = {part for finder in finders for part in finder.parts}
        if sum(map(len, parts)) > len(modes):
            raise ValueError(
                f"Tables that share a mode must have the same modes, not {sorted(parts)}."
            )
        for events, finder in zip(tables, finders, strict=True):
            scan = self.open_table(events, finder, events.count)
            for rows, patients, _, _ in self.read_window(scan, events):
                self.builder.add_rows(rows, patients, finder, events.count)

    def open_table(self, events: Events, finder: EventFinder, extra_column: str | None) -> Scan:
        """Open a table of events, register it with the builder, and return its scan."""
        date_column = events.date if events.dated_by is None else events.visit
        columns = filter(None, [events.patient, date_column, *finder.header_columns, extra_column])
        role = " and ".join(events.code_columns)
        scan = Scan(events.table, list(columns), role, self.builder.context)
        self.builder.start_table(finder, scan)
        return scan

    def read_window(
        self, scan: Scan, events: Events
    ) -> Iterator[tuple[Chunk, Integers, Times, Times]]:
        """Yield each chunk, with its rows' patients, times and index dates.

        The rows outside the window are left out. A patient with a row inside joins the cohort.
        """
        numbering = self.builder.patients
        visits = None if events.dated_by is None else VisitTimes(events, self.timeline, numbering)
        earliest = FOREVER
        latest = NO_DATE
        for rows in scan:
            patients = rows.read_keys(events.patient, numbering, tracks_patients=True)
            index_dates = self.timeline.index_dates.take_or_last(patients)
            rows.leave_out(index_dates.local == NO_DATE, "the patient has no index date")
            if visits is None:
                times = self.timeline.date_rows(rows, events.date, index_dates)
            else:
                times = visits.look_up(rows, patients).on_clock_of(index_dates)
                rows.leave_out(times.local == NO_DATE, f"no {events.date} for its {events.visit}")
            earliest = times.local.min(initial=earliest, where=rows.kept)
            latest = times.local.max(initial=latest, where=rows.kept)

            # A date that is a whole month or year runs from `times.local` to `last`.
            last = times.last
            opening = index_dates.local - self.days * DAY
            rows.leave_out(times.local > index_dates.local, "after the index date")
            self.first_times = pad(self.first_times, len(numbering), FOREVER)
            np.minimum.at(self.first_times, patients[rows.kept], last[rows.kept])
            rows.leave_out(last <= opening, "before the observation window")
            is_partial = (last > index_dates.local) | (times.local <= opening)
            rows.leave_out(is_partial, "its month or year is only partly in the observation window")
            self.builder.is_in_cohort[patients[rows.kept]] = True
            yield rows, patients, times, index_dates
        scan.check()
        if earliest <= latest:
            start, end = np.array([earliest // DAY, latest // DAY], "datetime64[D]")
            self.date_ranges.append(f"The dates in {scan.name} run from {start} to {end}.")

    def list_patients(self) -> tuple[Integers, Timeline]:
        """Return the numbers of the patients who are in the cohort so far, and their timeline."""
        included = np.flatnonzero(self.builder.is_in_cohort)
        return included, self.timeline.select(included, self.builder.patients.to_array()[included])


class VisitTimes:
    """The table `dated_by`, from which the rows without a date take their visit's."""

    def __init__(self, events: Events, timeline: Timeline, numbering: Numbering) -> None:
        self.column = str(events.visit)
        role = f"dates of {' and '.join(events.code_columns)}"
        scan = Scan(events.dated_by, [self.column, events.date], role, timeline.context)
        # Visit ids may begin again with each patient, so the patient is part of the key if given.
        self.has_patients = scan.has(events.patient)
        if self.has_patients:
            scan.columns.append(events.patient)
        rows = scan.read_all()
        visits = rows[self.column]
        patients: Integers = np.zeros(len(rows), np.int32)
        if self.has_patients:
            patients = rows.read_keys(events.patient, numbering)
        else:
            rows.apply_filters(self.column, visits.indices)
        self.ids = read_visits(rows, self.column)
        # Cells that are spelled differently may be one visit, which takes the first's position.
        keys = pack_keys(patients, match_visits(self.ids, self.ids, scan.name)[visits.indices])
        scan.check()

        times = timeline.read_times(rows, events.date)
        dated = np.flatnonzero(rows.kept & (times.local != NO_DATE))
        chosen = find_first_rows(visits, keys, rows[events.date], times.local, dated)
        # The keys are sorted. One more at the end, with no time, stands for an unknown visit.
        self.keys = np.append(keys[chosen], np.iinfo(np.int64).max)
        self.times = Times.missing(len(self.keys)).put(np.arange(len(chosen)), times.take(chosen))

    def look_up(self, rows: Chunk, patients: Integers) -> Times:
        """Return the time of each row's visit, which is NO_DATE if the visit is unknown."""
        visits = match_visits(read_visits(rows, self.column), self.ids, rows.scan.name)
        keys = visits[rows[self.column].indices]
        if self.has_patients:
            keys = pack_keys(patients, keys)
        positions = self.keys.searchsorted(keys)
        return self.times.take(np.where(self.keys[positions] == keys, positions, -1))


def pack_keys(patients: Integers, visits: Integers) -> Integers:
    """Return one sortable number for each pair of a patient and a visit, or a day."""
    return (patients.astype(np.int64) << 32) + visits
