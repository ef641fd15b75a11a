"""Cohorts from dated tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._tables import is_named
from ..cells import NO_DATE, find_zone
from .cohort import Cohort
from .design import Dates, Events, Exclusion, Outcome, Persons, SameVisit, WithinDays, check_days
from .eligibility import apply_exclusion, require_prior_days
from .follow_up import read_outcome
from .pairing import count_pairs
from .persons import add_persons
from .tensors import TensorBuilder
from .timeline import Timeline
from .window import WindowReader


def build_cohort(
    events: Events | Sequence[Events],
    *,
    index_date: Any,
    observation_days: int,
    pairing: SameVisit | WithinDays | None = None,
    outcome: Outcome | None = None,
    competing: Outcome | None = None,
    gap_days: int = 0,
    prediction_days: int | None = None,
    follow_up_end: Any = None,
    persons: Persons | None = None,
    prior_days: int | None = None,
    observed_from: Dates | None = None,
    exclude: Exclusion | Sequence[Exclusion] = (),
    timezone: Any = None,
    systems: Mapping[str, str] | None = None,
    rollup: Mapping[str, Any] | None = None,
    min_patients: int = 1,
    progress: bool = False,
) -> Cohort:
    """Count each patient's events up to an index date, and label them by what follows it.

    Nothing after a patient's index affects the tensor, its codes or who is in it. Times of day
    count wherever both the index and a row have one.

    Parameters
    ----------
    events : Events, or several
        Each table is a part of the tensor, and those with the same modes add up to one part.
    index_date : date or Dates
        With one date for all, the cohort is everyone with a row in the observation window.
        With `Dates`, it is everyone who has a date there.
    observation_days : int
        The observation window's length. Its last day is the index date.
    pairing : SameVisit or WithinDays, optional
        For two tables whose rows really are linked: they become one part.
    outcome : Outcome, optional
        Leave it out to score patients whose future is not known yet.
    competing : Outcome, optional
        An event after which the outcome cannot happen, such as death. If it comes first, the
        outcome is 0 and the event in the target's `survival` is 2, or a sum is taken as complete.
    gap_days, prediction_days : int
        The prediction window is the `prediction_days` days that follow the index date and the gap.
    follow_up_end : date or Dates
        The last day on which an outcome would have been recorded; needed with `outcome`. If it
        comes before the prediction window ends, a sum is unknown, and so is the lack of an event.
        The target's `survival` then keeps each patient's event, and the days to it or to that end.
    persons : Persons, optional
        For age at the index date, and other covariates.
    prior_days : int, optional
        Leave out those who were observed for fewer days, up to and including the index date.
    observed_from : Dates, optional
        When observation began, or its periods. By default it began with a patient's first row.
    exclude : Exclusion, or several
        Leave out those who had some event already.
    timezone : str or ZoneInfo, optional
        The zone of the dates and times that state none, such as "America/New_York". Those that
        state one are moved to it. By default each is read on the clock that it is written in.
    systems, rollup, min_patients, progress
        As in `read_events`.
    """
    tables = [events] if isinstance(events, Events) else list(events)
    _check_tables(tables, pairing)
    check_days("observation_days", observation_days, 1)
    check_days("gap_days", gap_days, 0)
    if timezone is not None:
        timezone = str(timezone)  # the name of a `ZoneInfo`
        find_zone(timezone)
    if isinstance(index_date, Dates) and (index_date.pick == "last" or index_date.start):
        raise ValueError(
            "index_date takes neither `start` nor pick='last': which date is a patient's last "
            "depends on what happens after it."
        )
    if prior_days is not None or observed_from is not None:
        check_days("prior_days", prior_days, 1)
    if competing and (not outcome or competing.amount):
        raise ValueError("A competing event needs an outcome, and takes no amount.")
    if outcome:
        check_days("prediction_days", prediction_days, 1)
        if is_named(outcome.name, [tables[0].patient]):
            raise ValueError(f"The outcome cannot be named {outcome.name!r}, as the ids are.")
        if follow_up_end is None:
            raise ValueError(
                "An outcome needs follow_up_end: the day the records end, or each patient's Dates."
            )

    modes = [mode for table in tables for mode in table.code_columns]
    if pairing is None:  # tables with the same modes add up
        modes = list(dict.fromkeys(modes))
    builder = TensorBuilder([tables[0].patient, *modes], rollup, systems, min_patients, progress)
    timeline = Timeline.read(index_date, builder.patients, timezone, builder.context)
    # With one date for all, no patient is numbered yet: each joins by a row in the window.
    builder.is_in_cohort[:] = timeline.index_times != NO_DATE
    window = WindowReader(builder, timeline, observation_days)
    if pairing is None:
        window.count_events(tables)
    else:
        count_pairs(window, tables, pairing)
    if prior_days:
        require_prior_days(window, prior_days, observed_from)
    for exclusion in [exclude] if isinstance(exclude, Exclusion) else exclude or ():
        apply_exclusion(window, exclusion)

    cohort = builder.finish(binary=pairing is not None and pairing.unit == "patient")
    cohort = replace(cohort, is_closed=bool(prior_days or exclude))
    empty_modes = [part.modes[1] for part in cohort.X.parts if not part.nnz]  # one for each part
    # A few patients to score may well lack a kind of event.
    if len(empty_modes) == len(cohort.X.parts) or (empty_modes and outcome):
        what = f"Of the cohort, {empty_modes[0]}" if cohort.X.all_events.any() else "The cohort"
        raise builder.make_empty_error(what, " ".join(window.date_ranges))

    patient_numbers = builder.patients.add(cohort.ids)  # all are there already
    timeline = timeline.select(patient_numbers, cohort.ids).with_new_account()
    if outcome and prediction_days:
        target = read_outcome(
            outcome, competing, follow_up_end, timeline, gap_days, prediction_days
        )
        account = cohort.account + timeline.context.account.build()
        cohort = replace(cohort, account=account, targets={outcome.name: target})
    if persons:
        cohort = add_persons(cohort, persons, timeline.with_new_account())
    return cohort


def _check_tables(tables: list[Events], pairing: SameVisit | WithinDays | None) -> None:
    """Refuse tables of events that do not suit the pairing."""
    if not all(isinstance(table, Events) for table in tables):
        raise TypeError("Describe each table of events as Events(table, patient=…, date=…, …).")
    if not tables or (pairing and len(tables) != 2):
        raise ValueError("Give at least one table of events, and exactly two for a pairing.")
    if pairing and any(table.count for table in tables):
        raise ValueError("Tables that are paired take no count column: the pairing's unit counts.")
    if isinstance(pairing, SameVisit) and not all(table.visit for table in tables):
        raise ValueError("SameVisit needs the visit column of both tables.")
