"""What happens in the prediction window, and how long each patient was followed in it."""

import decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._survival import COMPETING, censoring_survival, to_signed_times
from ..._tables import MANY_PATIENTS
from ..._types import Floats, Mask
from ..cells import DAY, FOREVER, Numbering, day_end
from .design import Outcome
from .periods import read_follow_up_ends
from .targets import Target, name_survival_columns
from .timeline import Timeline

CENSORED = 0
EVENT = 1  # the outcome itself. These two and COMPETING are the codes of `Target.survival`.
MIN_EXCESS_EVENTS = 5  # a smaller bias is within the sampling error of any small cohort


class Occurrences(NamedTuple):
    """What a table of outcomes shows. Each array has a value for each patient."""

    title: str  # of the table, in the account
    days: Floats  # from the window's opening to the first row in it, or infinity
    has_partial: Mask  # a date that lies only partly in the window
    has_earlier: Mask  # a row before the window
    totals: Floats  # of the amounts in the window


def read_outcome(
    outcome: Outcome,
    competing: Outcome | None,
    follow_up_end: Any,
    timeline: Timeline,
    gap_days: int,
    n_days: int,
) -> Target:
    """Return the outcome of the timeline's patients in the `n_days` days that follow the gap."""
    gap = gap_days * DAY
    length = n_days * DAY
    ends = read_follow_up_ends(follow_up_end, timeline, gap)
    days_followed = np.floor(np.clip(ends - timeline.index_times - gap, 0, length) / DAY)
    is_fully_followed = days_followed == n_days

    # `events` is CENSORED, EVENT or COMPETING, and `days` is the time of that, or 0 if unknown.
    found = _find_occurrences(outcome, timeline, gap, length, "outcome")
    had_event = np.isfinite(found.days) & (not outcome.amount)
    events = np.where(had_event, EVENT, CENSORED)
    days = np.where(had_event, found.days, days_followed)
    ambiguous = {"with a date that is only partly in the window": found.has_partial & ~had_event}
    if competing is not None:
        other = _find_occurrences(competing, timeline, gap, length, "competing event")
        # The outcome wins a tie. A competing event counts up to a day after follow-up ends: any
        # later, an unseen outcome could have come before it.
        is_first = np.where(had_event, other.days < days, other.days <= days_followed + 1)
        events[is_first] = COMPETING
        days[is_first] = other.days[is_first]
        ambiguous["with a competing event before the window"] = other.has_earlier
        is_doubtful = other.has_partial & (events == CENSORED)
        ambiguous["with a competing event only partly in the window"] = is_doubtful

    is_ambiguous = np.any(list(ambiguous.values()), axis=0)
    events[is_ambiguous] = CENSORED
    days[is_ambiguous] = 0
    is_competing = events == COMPETING
    is_known = ((events != CENSORED) | is_fully_followed) & ~is_ambiguous
    groups = dict(ambiguous)  # of patients, for the account to count
    groups["with a competing event first"] = is_competing
    groups["with too short a follow-up"] = ~is_known & ~is_ambiguous

    if outcome.amount:
        target = Target("numeric", np.where(is_known, found.totals, np.nan))
        groups[f"with an empty {outcome.amount}"] = is_known & np.isnan(found.totals)
    else:
        is_thinned = _thin_early_events(events, days, is_fully_followed, n_days)
        target = Target(
            "binary",
            values=np.where(is_known & ~is_thinned, events == EVENT, np.nan),
            classes=("0", "1"),
            follow_up=to_signed_times(events, np.where(days > 0, days, np.nan), outcome.name),
            time_columns=name_survival_columns(outcome.name),
        )
        reason = "set to unknown in the 0/1 column so that its rate is unbiased"
        groups[f"with the event, {reason}"] = is_thinned & ~is_competing
        groups[f"with a competing event, {reason}"] = is_thinned & is_competing
    account = timeline.context.account
    for what, patients in groups.items():
        account.count(found.title, what, patients.sum(), "patients")
    target._add_to_account(outcome.name, found.title, account)
    return target


def _find_occurrences(
    outcome: Outcome, timeline: Timeline, gap: int, length: int, role: str
) -> Occurrences:
    """Find each patient's rows in the window that opens `gap` after the index, for `length`.

    Both are in microseconds. `role` names the table in the account.
    """
    scan = outcome._scan(role, timeline.context, outcome.amount)
    numbering = Numbering.from_keys(timeline.ids)
    n_patients = len(timeline.ids)
    first_times = np.full(n_patients, FOREVER)
    has_partial = np.zeros(n_patients, bool)
    has_earlier = np.zeros(n_patients, bool)
    totals = np.zeros(n_patients, object)
    for rows in scan:
        patients, index_dates = timeline.read_patients(rows, outcome.patient, numbering)
        times = timeline.date_rows(rows, outcome.date, index_dates)
        # A row's first and last possible moments, counted from the window's opening.
        first = times.local - index_dates.local - gap
        last = first + times.spans
        if not (gap or outcome.amount):
            # A death dated on the day of a timed index may have come after it. Midnight is no time.
            may_be_later = (times.local % DAY == 0) & (last <= 0)
            last += np.where(may_be_later, day_end(times.last) - times.last, 0)
        has_earlier[patients[rows.kept & (first <= 0)]] = True
        rows.leave_out((last <= 0) | (first > length), "outside the prediction window")
        is_partial = (first <= 0) | (last > length)
        has_partial[patients[rows.kept & is_partial]] = True
        rows.leave_out(is_partial, "its date is only partly in the prediction window")

        midpoints = first + times.spans // 2
        np.minimum.at(first_times, patients[rows.kept], midpoints[rows.kept])
        if outcome.amount:
            # Decimals add up exactly and in any order, so a claim and its reversal leave 0.
            # A float's digits past the 15th are rounding error.
            column = rows[outcome.amount]
            used, inverse = np.unique(column.indices[rows.kept], return_inverse=True)
            amounts = [decimal.Decimal(f"{x:.15g}") for x in column.read_numbers()[used].tolist()]
            with decimal.localcontext(decimal.Context(prec=1000)):
                np.add.at(totals, patients[rows.kept], np.array(amounts, object)[inverse])
    # A few patients may well have no competing event at all.
    scan.check(must_share=role == "outcome" or n_patients >= MANY_PATIENTS)
    days = np.where(first_times < FOREVER, np.ceil(first_times / DAY), np.inf)
    return Occurrences(scan.title, days, has_partial, has_earlier, totals.astype(float))


def _thin_early_events(
    events: NDArray, days: NDArray, is_fully_followed: Mask, n_days: int
) -> Mask:
    """Find the events to set to unknown, so that the known labels have the Aalen–Johansen rate.

    An event is known however soon follow-up ends, but its absence is not, so all known labels
    would overstate the risk. An event at t therefore counts with the probability of remaining
    uncensored from t to the window's end. Without a competing event, the rate is Kaplan–Meier's.
    """
    is_thinned = np.zeros(len(events), bool)
    has_event = events != CENSORED
    times = np.append(np.where(has_event, days, n_days), n_days)
    uncensored = censoring_survival(np.where(has_event, days, -days), np.ones(len(days)), times)
    fully_followed_share = uncensored[-1]
    # Of each event, the share that counts too much.
    excess = 1 - fully_followed_share / np.maximum(uncensored[:-1], 1e-300)
    if fully_followed_share == 0 or excess[has_event].sum() < MIN_EXCESS_EVENTS:
        return is_thinned
    for event in (EVENT, COMPETING):
        # Systematic sampling among the patients whose follow-up ended early.
        has_excess = (events == event) & (excess > 0)
        total_excess = excess[has_excess].sum()
        early = np.flatnonzero(has_excess & ~is_fully_followed)
        # If they are too few, as when the event itself prolongs follow-up, among the others too.
        candidates = early if len(early) + 1 > total_excess else np.flatnonzero(has_excess)
        probabilities = excess[candidates] * total_excess / excess[candidates].sum()
        n_sampled = np.round(np.minimum(probabilities, 1).cumsum())
        is_thinned[candidates] = np.diff(n_sampled, prepend=0) > 0
    return is_thinned
