"""Times to event as one column of signed times, and their weights under censoring.

A signed time's size says when follow-up ended, and its direction how: t for the event, −t for
censoring, and −ti (imaginary) for a competing event. NaN is unknown.
"""

import numpy as np
from numpy.typing import NDArray

from ._tables import is_missing
from ._types import Floats, Mask

COMPETING = 2  # as an event's number, beside 0 for censored and 1 for the event


def signed_times(events: NDArray, times: NDArray, name: str) -> NDArray:
    is_unknown = is_missing(events) | is_missing(times)
    events = np.where(is_unknown, 0, events)
    times = np.where(is_unknown, 0, times)
    has_times = times.dtype.kind in "iuf" and ((times >= 0) & (times < np.inf)).all()
    if not (has_times and np.isin(events, (0, 1, COMPETING)).all()):
        raise ValueError(
            f"In {name}, the event must be true or false, or 0 if censored, 1 for the event and 2 "
            "for a competing one; and the time must be finite and at least 0."
        )
    directions = np.array([-1, 1, -1j] if (events == COMPETING).any() else [-1, 1])
    times = np.where(events, np.maximum(times, 1e-300), times)  # an event at 0 keeps its direction
    return np.where(is_unknown, np.nan, directions[events.astype(int)] * times)


def event_pairs(times: NDArray) -> NDArray:
    """Undo `signed_times`, into a structured array."""
    pairs = np.empty(len(times), [("event", int), ("time", float)])
    pairs["event"] = (times.real > 0) + COMPETING * is_competing(times)
    pairs["time"] = abs(times)
    return pairs


def is_competing(times: NDArray) -> Mask:
    return np.imag(times) != 0


def censoring_survival(times: NDArray, weights: NDArray, until: NDArray) -> Floats:
    """Kaplan–Meier estimate of P(censoring time ≥ t) at each t in `until`, for IPCW."""
    is_censored = (times.real <= 0) & ~is_competing(times)
    levels, places = np.unique(abs(times), return_inverse=True)
    ending = np.bincount(places, weights)
    censored = np.bincount(places, weights * is_censored)
    at_risk = ending[::-1].cumsum()[::-1] - ending + censored  # at a tie the events come first
    survival = np.cumprod(1 - censored / np.maximum(at_risk, 1e-300))
    return np.append(1, survival)[levels.searchsorted(until)]


def events_by(horizon: float, times: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Return who had the event by a time, and inverse probability of censoring weights (IPCW).

    The weighted mean is the Aalen–Johansen cumulative incidence.
    """
    happened = (times.real > 0) & (times.real <= horizon)
    is_known = happened | is_competing(times) | (abs(times) >= horizon)
    survival = censoring_survival(times, weights, np.minimum(abs(times), horizon))
    return happened * 1.0, weights * is_known / np.maximum(survival, 1e-300)
