"""Priors and constraints on the code factors, and their update from the events by code."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from .._kernels import normalised_sum
from .layout import TINY, Layout

CODE_PRIOR = 0.01  # events added to each code of each component
MAX_PRIOR_SHARE = 0.1  # in a small cohort, no prior may add more than this share of its events
MAX_ROOT_STEPS = 50
MAX_HALVINGS = 10


class Penalty(Protocol):
    """A term of the objective that depends on the code factors alone."""

    def value(self, table: NDArray) -> float: ...

    def slope(self, table: NDArray) -> NDArray: ...

    def refit(self, table: NDArray) -> None:
        """Lower the value over the penalty's own parameters, if it has any."""


@dataclass(frozen=True)
class Structure:
    """While a model is fitted, its seeded components come first, then the background if any."""

    layout: Layout
    code_events: NDArray[np.float64]
    unit: float  # what counts as one event: 1, unless the counts are small fractions
    seeds: tuple[NDArray[np.intp], ...] = ()  # each seeded component's rows in the table
    background: bool = False
    penalties: tuple[Penalty, ...] = ()
    n_threads: int = 1
    code_prior: float = CODE_PRIOR
    n_frozen: int = 0  # leading components that updates leave alone
    least: NDArray[np.float64] | None = None  # by row, the lower bound on entries that are not 0
    _pseudo_events: dict[int, NDArray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_events(self) -> float:
        return float(self.layout.weights(self.code_events))

    @cached_property
    def frequencies(self) -> NDArray[np.float64]:
        """The table of a model with one component."""
        return self.layout.normalised(self.code_events[:, None])

    @property
    def n_special(self) -> int:
        return len(self.seeds) + self.background

    def changed(self, **fields: object) -> Self:
        return replace(self, **fields)  # type: ignore[arg-type]

    def pseudo_events(self, table: NDArray) -> NDArray:
        """Return the prior as events. A code that was never seen, or was cut, gets none."""
        rank = table.shape[1]
        if rank not in self._pseudo_events:
            seen = self.code_events[:, None] > 0
            most = MAX_PRIOR_SHARE * self.n_events / (seen.sum() * rank)
            events = np.repeat(seen * min(self.code_prior * self.unit, most), rank, axis=1)
            if self.background:
                # A component's worth of events ties the background to what everyone has.
                events[:, len(self.seeds)] += self.frequencies[:, 0] * self.n_events / rank
            self._pseudo_events[rank] = events
        events = self._pseudo_events[rank]
        return events if self.least is None else events * (table > 0)

    def value(self, table: NDArray) -> float:
        """Return the prior's and the penalties' part of the objective."""
        return self._surrogate(self.pseudo_events(table), table)

    def slope(self, table: NDArray) -> NDArray:
        """Return the penalties' gradient."""
        return sum((penalty.slope(table) for penalty in self.penalties), np.zeros_like(table))

    def refit(self, table: NDArray) -> None:
        for penalty in self.penalties:
            penalty.refit(table)

    def updated(self, table: NDArray, events: NDArray) -> NDArray:
        """Return code factors that lower −Σ events log(table) + `value`: the M-step."""
        prior = self.pseudo_events(table)
        if not self.penalties:
            return self.constrained(
                normalised_sum(events, prior, self.layout.edges, self.n_threads), table
            )
        events = events + prior
        # The solution for linearised penalties lies downhill, but may overshoot.
        goal = self.constrained(self._linearised(events, self.slope(table)), table)
        before = self._surrogate(events, table)
        for _ in range(MAX_HALVINGS):
            if self._surrogate(events, goal) <= before:
                return goal
            goal = (goal + table) / 2
        return table

    def extrapolated(self, table: NDArray, previous: NDArray, momentum: float) -> NDArray:
        """Carry the last step on, but at most halve an entry."""
        weights = 1 + momentum, -momentum
        ahead = normalised_sum(table, previous, self.layout.edges, self.n_threads, weights, 0.5)
        return self.constrained(ahead, table)

    def constrained(self, proposal: NDArray, table: NDArray) -> NDArray:
        """Return the proposal with the frozen components of `table`, and the lower bound kept."""
        proposal[:, : self.n_frozen] = table[:, : self.n_frozen]
        return proposal if self.least is None else self._raised(proposal)

    def cut(self, table: NDArray) -> NDArray:
        """Zero the entries below their bound, except the background's and each mode's largest."""
        keep = table >= self._bounds(table)
        for span in self.layout.spans:
            keep[span] |= table[span] == table[span].max(axis=0)
        return self._raised(self.layout.normalised(table * keep))

    def _bounds(self, table: NDArray) -> NDArray:
        """Bounds are shares of a mode, which with a side matrix is less than its segment."""
        assert self.least is not None
        bounds = np.zeros_like(table)
        for span in self.layout.spans:
            bounds[span] = self.least[span, None] * table[span].sum(axis=0)
        bounds[:, len(self.seeds)] = 0
        return bounds * (table > 0)

    def _raised(self, table: NDArray) -> NDArray:
        """Lift entries to their bound at the others' expense: the M-step under that constraint."""
        bounds, table = self._bounds(table), table.copy()
        for span in self.layout.spans:
            part, bound = table[span], bounds[span]
            mass = part.sum(axis=0)
            while (part < bound).any():
                low = part <= bound
                rest = np.maximum((part * ~low).sum(axis=0), TINY)
                part[:] = np.where(low, bound, part * (mass - (bound * low).sum(axis=0)) / rest)
        return table

    def _surrogate(self, events: NDArray, table: NDArray) -> float:
        penalties = sum(penalty.value(table) for penalty in self.penalties)
        return float(penalties - xlogy(events, np.maximum(table, TINY)).sum())

    def _linearised(self, events: NDArray, costs: NDArray) -> NDArray:
        """Minimise Σ costs × table − events log(table): table = events / (costs + μ)."""
        table = np.empty_like(events)
        for start, stop in zip(self.layout.edges[:-1], self.layout.edges[1:], strict=True):
            own = events[start:stop]
            cost = np.where(own > 0, costs[start:stop], np.inf)
            cost = cost - np.nan_to_num(cost.min(axis=0), posinf=0)
            # Here the column sum is at least one, and Newton's method on its inverse climbs to μ.
            multiplier = np.maximum((own - cost).max(axis=0), TINY)
            for _ in range(MAX_ROOT_STEPS):
                shares = own / (cost + multiplier)
                total = shares.sum(axis=0)
                if total.max() < 1 + 1e-9:
                    break
                fall = np.maximum((shares / (cost + multiplier)).sum(axis=0), TINY)
                multiplier = multiplier + total * (total - 1) / fall
            table[start:stop] = shares
        return self.layout.normalised(table)


@dataclass(frozen=True)
class Overlap:
    """The entropy of the phenotype given the code: zero when no two phenotypes share a code."""

    layout: Layout
    weight: float
    background: int | None

    def value(self, table: NDArray) -> float:
        return float((table * self.slope(table)).sum())

    def slope(self, table: NDArray) -> NDArray:
        counted = np.zeros(table.shape, bool)
        for span in self.layout.spans:
            counted[span] = True
        if self.background is not None:
            counted[:, self.background] = False
        entries = np.maximum(table * counted, TINY)
        return -self.weight * counted * np.log(entries / entries.sum(axis=1, keepdims=True))

    def refit(self, table: NDArray) -> None:
        """It has no parameters."""
