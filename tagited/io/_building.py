"""Cohorts from dated tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._tensor import RollUp, Tally
from ._account import Ledger
from ._cohort import Cohort
from ._design import Dates, Events, Outcome, SameVisit, WithinDays, check_days
from ._events import TensorBuilder, add_rows
from ._numbering import Numbering
from ._pairing import Pairing
from ._scan import Scan, TableRows
from ._text import strings
from ._timeline import Timeline, read_outcome
from ._times import DAY, FOREVER, NO_DATE, check_zone


def build_cohort(
    events: Events | Sequence[Events],
    *,
    index_date: Any,
    observation_days: int,
    pairing: SameVisit | WithinDays | None = None,
    outcome: Outcome | None = None,
    gap_days: int = 0,
    prediction_days: int | None = None,
    follow_up_end: Any = None,
    timezone: str | None = None,
    rollup: RollUp | None = None,
    min_patients: int = 1,
    progress: bool = False,
) -> Cohort:
    """Count each patient's events up to an index date, and label them by what follows it.

    Nothing after a patient's index affects the tensor, its codes or who is in it. Times of day
    count wherever both the index and a row have one.

    Parameters
    ----------
    events : Events, or two of them
        One table whose rows hold all the codes, or two tables and a `pairing`.
    index_date : date or Dates
        With one date for all, the cohort is everyone with a row in the observation window.
        With `Dates`, it is everyone who has a date there.
    observation_days : int
        The observation window's length. Its last day is the index date.
    pairing : SameVisit or WithinDays, optional
    outcome : Outcome, optional
        Leave it out to score patients whose future is not known yet.
    gap_days, prediction_days : int
        The prediction window is the `prediction_days` days that follow the index date and the gap.
    follow_up_end : date or Dates
        The last day on which an outcome would have been recorded; needed with `outcome`. If it
        comes before the prediction window ends, a sum is unknown, and so is the lack of an event.
        The target's `survival` then keeps each patient's event, and the days to it or to that end.
    timezone : str, optional
        The zone of the dates and times that state none, such as "America/New_York". Those that
        state one are moved to it. By default each is read on the clock that it is written in.
    rollup, min_patients, progress
        As in `read_events`.
    """
    tables = [events] if isinstance(events, Events) else list(events)
    _check_tables(tables, pairing)
    check_days("observation_days", observation_days, 1)
    check_days("gap_days", gap_days, 0)
    check_zone(timezone)
    if isinstance(index_date, Dates) and (index_date.pick == "last" or index_date.start):
        raise ValueError(
            "index_date takes neither `start` nor pick='last': which date is a patient's last "
            "depends on what happens after it."
        )
    if outcome is not None:
        check_days("prediction_days", prediction_days, 1)
        if follow_up_end is None:
            raise ValueError(
                "An outcome needs follow_up_end: the day the records end, or each patient's Dates."
            )

    modes = [tables[0].patient, *(mode for table in tables for mode in table.code_columns)]
    builder = TensorBuilder(modes, rollup, min_patients)
    timeline = Timeline.read(index_date, builder.patients, timezone, builder.ledger)
    builder.admit(np.flatnonzero(timeline.index.local[:-1] != NO_DATE))
    observer = _Observer(builder, timeline, observation_days, progress)
    tally = observer.count(tables[0]) if pairing is None else observer.pair(tables, pairing)
    cohort = builder.finish(tally, once=pairing is not None and pairing.unit == "patient")
    if not cohort.X.nnz:
        raise builder.emptied("The cohort", " ".join(observer.date_ranges))
    if outcome is None or prediction_days is None:
        return cohort

    ledger = Ledger()
    timeline = timeline.among(builder.patients.add(strings(cohort.ids)))
    window = (gap_days, gap_days + prediction_days)
    target = read_outcome(outcome, cohort.ids, timeline, window, follow_up_end, ledger, progress)
    return replace(cohort, account=cohort.account + ledger.close(), targets={outcome.name: target})


def _check_tables(tables: list[Events], pairing: SameVisit | WithinDays | None) -> None:
    if len(tables) != (1 if pairing is None else 2):
        raise ValueError(
            "Give one table of events and no pairing, or two and a pairing such as "
            "SameVisit(unit='visit') or WithinDays(7, unit='day')."
        )
    if pairing is not None and any(table.count for table in tables):
        raise ValueError("Tables that are paired take no count column: the pairing's unit counts.")
    if isinstance(pairing, SameVisit) and not all(table.visit for table in tables):
        raise ValueError("SameVisit needs the visit column of both tables.")


class _Observer:
    """Reads tables of events through the observation window, before anything else sees them."""

    def __init__(self, builder: TensorBuilder, timeline: Timeline, days: int, progress: bool):
        self.builder, self.timeline, self.days, self.progress = builder, timeline, days, progress
        self.date_ranges: list[str] = []

    def count(self, events: Events) -> Tally:
        tally = Tally(len(self.builder.modes))
        for rows, patients, _, codes in self._observed(self._scan(events, events.count), events):
            add_rows(tally, rows, [patients, *codes], events.count)
        self.builder.settle(tally, events.code_columns, first=1)
        return tally

    def pair(self, tables: list[Events], rule: SameVisit | WithinDays) -> Tally:
        visits, sides, titles = Numbering(), [], []
        for events in tables:
            visit = events.visit if isinstance(rule, SameVisit) else None
            scan, side = self._scan(events, visit), Tally(2 + len(events.code_columns))
            for rows, patients, days_before, codes in self._observed(scan, events):
                key = rows.visits(visit, visits) if visit else days_before.astype(np.int32)
                add_rows(side, rows, [patients, key, *codes], None)
            self.builder.settle(side, events.code_columns, first=2)
            sides.append(side.finish())
            titles.append(scan.title)
        pairing = Pairing(sides[0], sides[1], rule)
        for title, entries, alone in zip(titles, sides, pairing.unpaired, strict=True):
            self.builder.ledger.leave_out(
                title, "nothing to pair with", entries[-1][alone].sum(), entries[0][alone]
            )
        return pairing.tally(self.progress)

    def _scan(self, events: Events, extra: str | None) -> Scan:
        columns = [events.patient, events.date, *events.code_columns.values()]
        role = " and ".join(events.code_columns)
        columns += [extra] if extra else []
        return Scan(events.table, columns, self.builder.ledger, role, self.progress)

    def _observed(
        self, scan: Scan, events: Events
    ) -> Iterator[tuple[TableRows, NDArray, NDArray, list[NDArray]]]:
        """Yield the rows with their patients, days before the index date, and codes."""
        earliest, latest = FOREVER, NO_DATE
        for rows in scan:
            patients = rows.keys(events.patient, self.builder.patients, events=True)
            index = self.timeline.of(patients)
            rows.leave_out(index.local == NO_DATE, "the patient has no index date")
            times = self.timeline.dated(rows, events.date, index)
            earliest = times.min(initial=earliest, where=rows.kept)
            latest = times.max(initial=latest, where=rows.kept)
            rows.leave_out(times > index.local, "after the index date")
            rows.leave_out(times <= index.local - self.days * DAY, "before the observation window")
            self.builder.admit(patients, rows)
            days_before = index.local // DAY - times // DAY
            yield rows, patients, days_before, self.builder.codes(rows, events.code_columns)
        scan.check()
        if earliest <= latest:
            first, last = (np.datetime64(int(time // DAY), "D") for time in (earliest, latest))
            self.date_ranges.append(f"The dates in {scan.name} run from {first} to {last}.")
