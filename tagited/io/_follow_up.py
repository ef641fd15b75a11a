"""A 0/1 outcome when some patients leave before the window ends."""

import numpy as np
from numpy.typing import NDArray

from .._metrics import staying

FEWEST_EXCESS_EVENTS = 5  # fewer are within the chance of any small cohort


def binary_labels(times: NDArray, followed: NDArray[np.bool_], window: int) -> NDArray[np.float64]:
    """Return 1, 0 or NaN, so that the rate among the known is Kaplan and Meier's.

    A time is that of the event, or minus that at which follow-up ended without one. An event is
    known however soon follow-up ends, but its absence is not, so all known labels would overstate
    the risk. An event at t therefore counts with the chance of staying from t to the window's end.
    """
    seen = times > 0
    labels, early = np.where(seen | followed, seen, np.nan), np.flatnonzero(seen & ~followed)
    until = np.append(np.where(seen, times, window), window)
    chances = staying(times, np.ones(len(times)), until)
    excess = 1 - chances[-1] / np.maximum(chances[:-1], 1e-300)
    if chances[-1] and excess[early].sum() and excess[seen].sum() >= FEWEST_EXCESS_EVENTS:
        # Those whose own follow-up ended early go, evenly along the patients.
        odds = np.minimum(excess[early] * excess[seen].sum() / excess[early].sum(), 1)
        labels[early[np.diff(np.round(odds.cumsum()), prepend=0) > 0]] = np.nan
    return labels
