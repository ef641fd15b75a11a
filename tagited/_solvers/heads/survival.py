"""The baseline hazard of a time to event: constant on pieces, so that blocks can add up its sums.

A label is a signed time, as `_survival.py` defines it. No edge of a piece, and no horizon, is one
patient's time: it is rounded to two digits, or many patients share it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel

from ..._blocks import Blocks
from ..._model import BaselineHazard, Censoring, Hazard, Loss
from ..._small_groups import SMALLEST_GROUP
from ..._survival import censoring_survival, is_competing, is_event
from ..._types import Floats
from .design import Design

MAX_PIECES = 20
FOLLOWED_SHARE = 0.1  # a risk is stated by a time to which at least this share were followed
BIN_DIGITS = 4  # significant digits of the upper ends of the histogram's bins


@dataclass(frozen=True)
class FollowUp:
    """A histogram of times, which adds up across blocks. Its keys are the bins' upper ends."""

    exits: Counter[float]  # how many rows' follow-up ended in the bin, for any reason
    persons: Counter[float]  # the same, with each person's rows adding up to at most one
    events: Counter[float]
    competing: Counter[float]
    total_times: Counter[float]
    latest: Counter[float]  # the bin's greatest time

    @classmethod
    def from_times(cls, labels: NDArray, person_shares: Floats) -> Self:
        """Count signed times. `person_shares` has for each row 1 over its person's rows."""
        is_followed = labels != 0
        labels = labels[is_followed]
        times = abs(labels)
        ends, bins = np.unique(_round(times, BIN_DIGITS, np.ceil), return_inverse=True)
        latest = np.zeros(len(ends))
        np.maximum.at(latest, bins, times)

        def to_counter(by_bin: NDArray) -> Counter[float]:
            return Counter(dict(zip(ends.tolist(), by_bin.tolist(), strict=True)))

        return cls(
            exits=to_counter(np.bincount(bins)),
            persons=to_counter(np.bincount(bins, person_shares[is_followed])),
            events=to_counter(np.bincount(bins, is_event(labels))),
            competing=to_counter(np.bincount(bins, is_competing(labels))),
            total_times=to_counter(np.bincount(bins, times)),
            latest=to_counter(latest),
        )

    def __add__(self, other: Self) -> "FollowUp":
        return FollowUp(
            exits=self.exits + other.exits,
            persons=self.persons + other.persons,
            events=self.events + other.events,
            competing=self.competing + other.competing,
            total_times=self.total_times + other.total_times,
            latest=self.latest | other.latest,
        )

    @property
    def longest(self) -> float:
        """The longest follow-up, rounded up."""
        return float(_round(max(self.exits), 2, np.ceil))

    def default_horizon(self) -> float:
        """Return the end of follow-up if many share it, or else a well-followed round time."""
        end = self._reached_by(SMALLEST_GROUP)
        if self._is_shared(end):
            return self.latest[end]
        n_followed = max(SMALLEST_GROUP, FOLLOWED_SHARE * self.persons.total())
        return round_down(self._reached_by(n_followed))

    def initial_baseline(self, horizon: float) -> BaselineHazard:
        """Return a constant hazard, on pieces that have enough events each."""
        end = max(self._edge(self._reached_by(SMALLEST_GROUP)), horizon)
        times = np.array(sorted(self.events))
        n_events_by = np.append(0, np.cumsum([self.events[time] for time in times]))
        candidates = sorted({self._edge(time) for time in times} - {end})
        bins = _round(np.array([*candidates, end]), BIN_DIGITS, np.ceil)
        *counts, n_events = n_events_by[times.searchsorted(bins, "right")]  # up to each edge
        enough = max(SMALLEST_GROUP, n_events / MAX_PIECES)
        edges = [0.0]
        last_count = 0
        for edge, count in zip(candidates, counts, strict=True):
            if min(count - last_count, n_events - count) >= enough:
                edges.append(edge)
                last_count = count
        edges.append(end)
        exposure = sum(count * min(time, end) for time, count in self.exits.items())
        return BaselineHazard(edges, (np.array(edges) * max(n_events, 1) / exposure).tolist())

    def censoring(self) -> Censoring | None:
        """Return the distribution of censoring, if competing events make it matter."""
        if not self.competing.total():
            return None
        bins = sorted(self.exits)
        ends = np.array([self.latest[end] for end in bins])
        uncensored = np.array([self.events[end] + self.competing[end] for end in bins])
        censored = np.array([self.exits[end] for end in bins]) - uncensored
        survival = censoring_survival(np.append(ends, -ends), np.append(uncensored, censored), ends)
        # If the last patient's time is an event's, the others would have been followed on.
        last = 0 if censored[-1] else survival[-1]
        # One more point, beyond follow-up. It stays positive, since weights divide by it.
        return Censoring(np.append(ends, 2 * ends[-1]), np.append(survival, max(last, 1e-300)))

    def _reached_by(self, n_patients: float) -> float:
        """Return the last bin to which so many were followed, or else the very last."""
        ends = sorted(self.exits, reverse=True)
        place = np.cumsum([self.persons[end] for end in ends]).searchsorted(n_patients)
        return ends[place] if place < len(ends) else ends[0]

    def _is_shared(self, end: float) -> bool:
        """Whether a bin holds one time, and many patients."""
        if self.persons[end] < SMALLEST_GROUP:
            return False
        return self.total_times[end] / self.exits[end] > (1 - 1e-9) * self.latest[end]

    def _edge(self, end: float) -> float:
        """Return a bin's time if many patients share it, and else its end rounded up."""
        return self.latest[end] if self._is_shared(end) else float(_round(end, 2, np.ceil))


def refit_baseline(designs: Blocks[Design], k: int, loss: Loss, coef: NDArray) -> Loss:
    """Take an EM step on the baseline hazard, if the loss has one."""
    if not isinstance(loss, Hazard):
        return loss
    events, exposures = designs.sum(_events_and_exposures, k, loss, coef)
    increments = np.maximum(events, 1e-6) / np.maximum(exposures, 1e-100)
    hazards = np.append(0, increments.cumsum()).tolist()
    return replace(loss, baseline=BaselineHazard(loss.baseline.times, hazards))


def round_down(time: float) -> float:
    """Round down to two significant digits."""
    return float(_round(time, 2, np.floor))


def _round(times: NDArray | float, digits: int, direction: np.ufunc) -> Floats:
    """Round to some significant digits, by `np.floor` or `np.ceil`. The result is positive."""
    exponents = digits - 1 - np.floor(np.log10(np.maximum(times, 1e-100)))
    # Whole powers of ten are exact, and their inverses are not.
    up = 10 ** exponents.clip(min=0)
    down = 10 ** (-exponents).clip(min=0)
    return np.maximum(direction(np.round(times * up / down, 6)), 1) * down / up


def _events_and_exposures(
    design: Design, k: int, loss: Hazard, coef: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each piece's weighted events, and its Σ weight × rate × the share of it at risk."""
    survived, pieces, has_event = loss.locate(design.response.values[:, k])
    weights = design.response.weights[:, k]
    rates = loss.inverse_link(design.matvec(coef))
    edges = np.array(loss.baseline.times)
    increments = np.maximum(rates * np.diff(loss.baseline.hazards)[pieces], 1e-6)
    # The expected share of its piece that had passed when an event came is 1/x − 1/(eˣ − 1).
    until_event = (1 - 1 / exprel(increments)) / increments
    shares = np.where(has_event, until_event, (survived - edges[pieces]) / np.diff(edges)[pieces])
    events, ending, partial = (
        np.bincount(pieces, weights * values, len(edges) - 1)
        for values in (has_event, rates, rates * shares)
    )
    rows, later_shares = loss.after_competing(design.response.values[:, k])
    after_competing = (weights * rates)[rows] @ later_shares
    passing = ending[::-1].cumsum()[::-1] - ending  # of the rows that end in a later piece
    return events, passing + partial + after_competing
