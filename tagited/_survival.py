"""Times to event, encoded as one column so that they travel like any other outcome.

A *signed time* is t for the event at time t, −t for censoring at t, and the imaginary −ti for a
competing event at t. Its absolute value is always the time. NaN is unknown.
"""

import numpy as np
from numpy.typing import NDArray

from ._tables import is_missing
from ._types import Floats, Integers, Mask

COMPETING = 2  # as an event's number, beside 0 for censored and 1 for the event
EARLIEST_EVENT = 1e-300  # stands for an event at time 0, which would have no sign


def to_signed_times(events: NDArray, times: NDArray, name: str) -> NDArray:
    """Encode events (0, 1 or 2) and times as signed times. `name` is for the error message."""
    is_unknown = is_missing(events) | is_missing(times)
    events = np.where(is_unknown, 0, events)
    times = np.where(is_unknown, 0, times)
    are_times_valid = times.dtype.kind in "iuf" and ((times >= 0) & (times < np.inf)).all()
    if not (are_times_valid and np.isin(events, (0, 1, COMPETING)).all()):
        raise ValueError(
            f"In {name}, the event must be true or false, or 0 if censored, 1 for the event and 2 "
            "for a competing one; and the time must be finite and at least 0."
        )
    signs = np.array([-1, 1, -1j] if (events == COMPETING).any() else [-1, 1])  # by event
    times = np.maximum(times, np.where(events, EARLIEST_EVENT, 0), dtype=float)
    return np.where(is_unknown, np.nan, signs[events.astype(int)] * times)


def from_signed_times(signed_times: NDArray) -> NDArray:
    """Decode signed times into a structured array with the fields "event" and "time"."""
    event_type = int if np.iscomplexobj(signed_times) else bool  # scikit-survival needs bool
    pairs = np.empty(len(signed_times), [("event", event_type), ("time", float)])
    pairs["event"] = is_event(signed_times) + COMPETING * is_competing(signed_times)
    pairs["time"] = abs(signed_times)
    return pairs


def is_event(signed_times: NDArray) -> Mask:
    """Return which signed times are those of the event."""
    return np.real(signed_times) > 0


def is_competing(signed_times: NDArray) -> Mask:
    """Return which signed times are those of a competing event."""
    return np.imag(signed_times) != 0


def rank_times(signed_times: NDArray) -> tuple[Floats, Integers]:
    """Return the distinct absolute times, and each input's index among them."""
    # An event at 0 must tie with censoring at 0.
    return np.unique(np.maximum(abs(signed_times), EARLIEST_EVENT), return_inverse=True)


def censoring_survival(signed_times: NDArray, weights: NDArray, until: NDArray) -> Floats:
    """Kaplan–Meier estimate of P(censoring time ≥ t) at each t in `until`, for IPCW."""
    is_censored = ~is_event(signed_times) & ~is_competing(signed_times)
    distinct, ranks = rank_times(signed_times)
    leaving = np.bincount(ranks, weights)
    censored = np.bincount(ranks, weights * is_censored)
    # At a tie the events come first.
    at_risk_of_censoring = leaving[::-1].cumsum()[::-1] - leaving + censored
    survival = np.cumprod(1 - censored / np.maximum(at_risk_of_censoring, 1e-300))
    return np.append(1, survival)[distinct.searchsorted(until)]


def binarise_at(horizon: float, signed_times: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Return who had the event by a time, and inverse probability of censoring weights (IPCW).

    If anyone was followed that long, the weighted mean is the Aalen–Johansen cumulative incidence.
    """
    happened = is_event(signed_times) & (signed_times.real <= horizon)
    is_known = happened | is_competing(signed_times) | (abs(signed_times) >= horizon)
    survival = censoring_survival(signed_times, weights, np.minimum(abs(signed_times), horizon))
    return happened * 1.0, weights * is_known / np.maximum(survival, 1e-300)
