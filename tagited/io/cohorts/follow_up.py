"""What happens in the prediction window, and how long each patient was followed in it."""

import decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._survival import COMPETING, censoring_survival
from ..._tables import MANY_PATIENTS
from ..._types import Floats, Integers, Mask
from .._account import OUTSIDE
from ..cells import DAY, FOREVER, Numbering, Reading, Scan, day_end
from .design import Outcome
from .targets import STATED_EVENT, STATED_TIME, Target
from .timeline import Timeline

FEWEST_EXCESS_EVENTS = 5  # fewer are within the chance of any small cohort


class Window(NamedTuple):
    """How long after the index it opens, and how long it is."""

    opens: int
    length: int


class Occurrences(NamedTuple):
    """What a table has of each patient."""

    title: str
    days: Floats  # from the opening to the first row in the window, or infinity
    doubtful: Mask  # has a date that lies only partly in the window
    earlier: Mask  # has a row before the window
    totals: Floats


def read_outcome(
    outcome: Outcome,
    competing: Outcome | None,
    ids: NDArray,
    timeline: Timeline,
    window: Window,
    ends: Integers,
    reading: Reading,
) -> Target:
    """Return the outcome of these patients, whose follow-up has these ends."""
    opening = timeline.index.local[:-1] + window.opens
    n_days = window.length // DAY
    days_followed = np.floor((np.clip(ends, opening, opening + window.length) - opening) / DAY)
    found = _find_occurrences(outcome, ids, timeline, window, "outcome", reading)
    had_event = np.isfinite(found.days) & (not outcome.amount)
    events = had_event.astype(int)
    days = np.where(had_event, found.days, days_followed)
    unknown = {"with a date that is only partly in the window": found.doubtful & ~had_event}
    if competing is not None:
        rival = _find_occurrences(competing, ids, timeline, window, "competing event", reading)
        # After a gap in follow-up, the event itself could have come first. It also wins a tie.
        is_first = np.where(had_event, rival.days < days, rival.days <= days_followed + 1)
        events[is_first] = COMPETING
        days[is_first] = rival.days[is_first]
        unknown["with a competing event before the window"] = rival.earlier
        unknown["with a competing event only partly in the window"] = rival.doubtful & (events == 0)
    is_unknown = np.any(list(unknown.values()), axis=0)
    events[is_unknown] = 0
    days[is_unknown] = 0
    followed = days_followed == n_days
    counts = unknown | {
        "with a competing event first": events == COMPETING,
        "with too short a follow-up": (events == 0) & ~followed & ~is_unknown,
    }

    if outcome.amount:
        is_complete = (followed | (events == COMPETING)) & ~is_unknown
        target = Target("numeric", np.where(is_complete, found.totals, np.nan))
        counts[f"with an empty {outcome.amount}"] = is_complete & np.isnan(found.totals)
    else:
        thinned = _thin_early_events(events, days, followed, n_days)
        is_known = ((events > 0) | followed) & ~is_unknown & ~thinned
        target = Target(
            "binary",
            np.where(is_known, events == 1, np.nan),
            ("0", "1"),
            np.where(days == 0, np.nan, np.where(events == 1, days, -days)),
            (STATED_EVENT.format(outcome.name), STATED_TIME.format(outcome.name)),
            None if competing is None else events == COMPETING,
        )
        reason = "who left early, set to unknown in the 0/1 column so that its rate is unbiased"
        counts[f"with the event {reason}"] = thinned & (events == 1)
        counts[f"with a competing event {reason}"] = thinned & (events == COMPETING)
    for what, patients in counts.items():
        reading.ledger.count(found.title, what, patients.sum(), "patients")
    target.describe(outcome.name, found.title, reading.ledger)
    return target


def _find_occurrences(
    outcome: Outcome, ids: NDArray, timeline: Timeline, window: Window, role: str, reading: Reading
) -> Occurrences:
    columns = [outcome.patient, outcome.date, *filter(None, [outcome.amount])]
    scan = Scan(outcome.table, columns, role, reading)
    numbering = Numbering.of(ids)
    firsts = np.full(len(ids), FOREVER)
    doubtful, earlier = np.zeros((2, len(ids)), bool)
    totals = np.zeros(len(ids), object)
    for rows in scan:
        patients = rows.read_keys(outcome.patient, numbering)
        rows.leave_out(patients >= len(ids), OUTSIDE)
        index = timeline.of(patients)
        times = timeline.date_rows(rows, outcome.date, index)
        first = times.local - index.local - window.opens
        last = first + times.spans
        if not (window.opens or outcome.amount):
            # A death on the day of a timed index may have come after it. Midnight is no time.
            last += np.where(
                (times.local % DAY > 0) | (last > 0), 0, day_end(times.last) - times.last
            )
        earlier[patients[rows.kept & (last <= 0)]] = True
        rows.leave_out((last <= 0) | (first > window.length), "outside the prediction window")
        is_partial = (first <= 0) | (last > window.length)
        doubtful[patients[rows.kept & is_partial]] = True
        earlier[patients[rows.kept & is_partial & (first <= 0)]] = True
        rows.leave_out(is_partial, "its date is only partly in the prediction window")
        np.minimum.at(firsts, patients[rows.kept], (first + times.spans // 2)[rows.kept])
        if outcome.amount:
            # Decimals add up exactly and in any order, so a claim and its reversal leave 0.
            # A float's digits past the 15th are what its own arithmetic left.
            column = rows[outcome.amount]
            used, places = np.unique(column.indices[rows.kept], return_inverse=True)
            amounts = [decimal.Decimal(f"{x:.15g}") for x in column.read_numbers()[used].tolist()]
            with decimal.localcontext(decimal.Context(prec=1000)):
                np.add.at(totals, patients[rows.kept], np.array(amounts, object)[places])
    scan.check(must_share=role == "outcome" or len(ids) >= MANY_PATIENTS)
    days = np.where(firsts < FOREVER, np.ceil(firsts / DAY), np.inf)
    return Occurrences(scan.title, days, doubtful, earlier, totals.astype(float))


def _thin_early_events(events: NDArray, days: NDArray, followed: Mask, n_days: int) -> Mask:
    """Find the events to leave unknown, so that the rate among the known is Aalen and Johansen's.

    An event is known however soon follow-up ends, but its absence is not, so all known labels
    would overstate the risk. An event at t therefore counts with the chance of staying from t to
    the window's end. Without a competing event, that rate is Kaplan and Meier's.
    """
    thinned = np.zeros(len(events), bool)
    until = np.append(np.where(events > 0, days, n_days), n_days)
    chances = censoring_survival(np.where(events > 0, days, -days), np.ones(len(days)), until)
    excess = 1 - chances[-1] / np.maximum(chances[:-1], 1e-300)
    if not chances[-1] or excess[events > 0].sum() < FEWEST_EXCESS_EVENTS:
        return thinned
    for event in (1, COMPETING):
        # Those whose own follow-up ended early go, evenly along the patients.
        early = np.flatnonzero((events == event) & ~followed & (excess > 0))
        odds = np.minimum(excess[early] * excess[events == event].sum() / excess[early].sum(), 1)
        thinned[early[np.diff(np.round(odds.cumsum()), prepend=0) > 0]] = True
    return thinned
