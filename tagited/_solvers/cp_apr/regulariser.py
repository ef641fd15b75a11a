"""Priors and constraints on the code factors, and their update from the events by code.

Every stack, array of events and slope here has the shape (codes, rank).
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..._kernels import TINY, add_and_normalise
from ..._model import Layout
from ..._types import Floats, Integers

EM_CODE_PRIOR = 0.01  # events added to each entry: too few to cost likelihood, but a zero can grow
MAX_PRIOR_SHARE = 0.1  # in a small cohort, no prior may add more than this share of its events
MAX_ROOT_STEPS = 50  # only rounding would reach this
MAX_PENALTY_HALVINGS = 10


class Penalty(Protocol):
    """A term of the objective that depends on the code factors alone."""

    def value(self, stack: NDArray) -> float: ...

    def slope(self, stack: NDArray) -> NDArray: ...

    def refit(self, stack: NDArray) -> None:
        """Lower the value over the penalty's own parameters, if it has any."""


@dataclass(frozen=True)
class Regulariser:
    """The priors, penalties and constraints on the stack, and the M-step that respects them.

    During a fit the seeded components come first, then the background if any, then the free ones.
    """

    layout: Layout
    code_events: Floats  # (codes,)
    event_size: float  # what counts as one event: 1, unless the counts are small fractions
    seeds: tuple[Integers, ...] = ()  # each seeded component's rows in the stack
    has_background: bool = False
    penalties: tuple[Penalty, ...] = ()
    n_threads: int = 1
    code_prior: float = EM_CODE_PRIOR
    n_frozen: int = 0  # leading components that updates leave alone
    lower_bounds: Floats | None = None  # (codes,): on the entries that are not 0
    # `pseudo_events` by rank, which the search keeps changing.
    _pseudo_events: dict[int, NDArray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def n_events(self) -> float:
        return float(self.layout.component_events(self.code_events))

    @cached_property
    def frequencies(self) -> Floats:
        """The stack of a model with one component."""
        return self.layout.normalise(self.code_events[:, None])

    @property
    def n_reserved(self) -> int:
        """The number of leading components that are seeded, or the background."""
        return len(self.seeds) + self.has_background

    def pseudo_events(self, stack: NDArray) -> NDArray:
        """Return the events that the prior adds to each entry: none if it is unseen or was cut."""
        rank = stack.shape[1]
        if rank not in self._pseudo_events:
            seen = self.code_events[:, None] > 0
            most = MAX_PRIOR_SHARE * self.n_events / (seen.sum() * rank)
            events = np.repeat(seen * min(self.code_prior * self.event_size, most), rank, axis=1)
            if self.has_background:
                # A component's worth of events ties the background to what everyone has.
                events[:, len(self.seeds)] += self.frequencies[:, 0] * self.n_events / rank
            self._pseudo_events[rank] = events
        events = self._pseudo_events[rank]
        return events if self.lower_bounds is None else events * (stack > 0)

    def value(self, stack: NDArray) -> float:
        """Return the prior's and the penalties' part of the objective."""
        return self._surrogate(self.pseudo_events(stack), stack)

    def refit(self, stack: NDArray) -> None:
        """Let each penalty update its own parameters, in place."""
        for penalty in self.penalties:
            penalty.refit(stack)

    def update(self, stack: NDArray, events: NDArray) -> NDArray:
        """Return code factors that lower −Σ events log(stack) + `value`: the M-step."""
        prior = self.pseudo_events(stack)
        if not self.penalties:
            goal = add_and_normalise(events, prior, self.layout.edges, self.n_threads)
            return self._constrain(goal, stack)
        events = events + prior
        slope = np.sum([penalty.slope(stack) for penalty in self.penalties], axis=0)
        # The solution for linearised penalties lies downhill, but may overshoot.
        goal = self._constrain(self._solve_linearised(events, slope), stack)
        before = self._surrogate(events, stack)
        for _ in range(MAX_PENALTY_HALVINGS):
            if self._surrogate(events, goal) <= before:
                return goal
            goal = (goal + stack) / 2
        return stack

    def extrapolate(self, stack: NDArray, previous: NDArray, momentum: float) -> NDArray:
        """Continue the step from `previous` to `stack`, but never to below half of an entry."""
        weights = 1 + momentum, -momentum
        ahead = add_and_normalise(
            stack, previous, self.layout.edges, self.n_threads, weights, least_share=0.5
        )
        return self._constrain(ahead, stack)

    def cut(self, stack: NDArray) -> NDArray:
        """Zero the entries below their bound, except the background's and each mode's largest."""
        keep = stack >= self._bounds(stack)
        for span in self.layout.spans:
            # Of tied entries only one is spared, since all of them might not fit above the bound.
            np.put_along_axis(keep[span], stack[span].argmax(axis=0)[None], True, axis=0)
        return self._raise_to_bounds(self.layout.normalise(stack * keep))

    def _constrain(self, proposal: NDArray, stack: NDArray) -> NDArray:
        """Overwrite the proposal's frozen components with those of `stack`, and keep the bounds."""
        proposal[:, : self.n_frozen] = stack[:, : self.n_frozen]
        return proposal if self.lower_bounds is None else self._raise_to_bounds(proposal)

    def _bounds(self, stack: NDArray) -> NDArray:
        """Return each entry's bound, as a share of its mode's total, or 0 if it has none."""
        assert self.lower_bounds is not None
        bounds = np.zeros_like(stack)
        for span in self.layout.spans:
            bounds[span] = self.lower_bounds[span, None] * stack[span].sum(axis=0)
        bounds[:, len(self.seeds)] = 0  # the background
        return bounds * (stack > 0) * (1 + 1e-12)  # so that normalising cannot round below them

    def _raise_to_bounds(self, stack: NDArray) -> NDArray:
        """Lift entries to their bound at the others' expense: the M-step under that constraint."""
        bounds = self._bounds(stack)
        stack = stack.copy()
        for span in self.layout.spans:
            weights = stack[span]  # a view, which is written to
            bound = bounds[span]
            mass = weights.sum(axis=0)
            while (weights < bound).any():
                low = weights <= bound
                rest = np.maximum((weights * ~low).sum(axis=0), TINY)
                left_for_rest = mass - (bound * low).sum(axis=0)
                weights[:] = np.where(low, bound, weights * left_for_rest / rest)
        return stack

    def _surrogate(self, events: NDArray, stack: NDArray) -> float:
        """Return what the M-step minimises: the penalties − Σ events × log(stack)."""
        penalties = sum(penalty.value(stack) for penalty in self.penalties)
        return float(penalties - (events * np.log(np.maximum(stack, TINY))).sum())

    def _solve_linearised(self, events: NDArray, costs: NDArray) -> NDArray:
        """Return the stack that minimises Σ costs × stack − events × log(stack).

        It is events / (costs + μ), with the Lagrange multiplier μ that makes a column sum to one.
        """
        stack = np.empty_like(events)
        for start, stop in pairwise(self.layout.edges):
            segment = events[start:stop]
            cost = np.where(segment > 0, costs[start:stop], np.inf)
            cost = cost - np.nan_to_num(cost.min(axis=0), posinf=0)
            # Here the column sum is at least one, and Newton's method on its inverse climbs to μ.
            multiplier = np.maximum((segment - cost).max(axis=0), TINY)
            for _ in range(MAX_ROOT_STEPS):
                shares = segment / (cost + multiplier)
                total = shares.sum(axis=0)
                if total.max() < 1 + 1e-9:
                    break
                fall = np.maximum((shares / (cost + multiplier)).sum(axis=0), TINY)
                multiplier = multiplier + total * (total - 1) / fall
            stack[start:stop] = shares
        return self.layout.normalise(stack)


@dataclass(frozen=True)
class Overlap:
    """The entropy of the phenotype given the code: zero when no two phenotypes share a code."""

    layout: Layout
    scale: float
    background: int | None  # its column, which may overlap freely

    def value(self, stack: NDArray) -> float:
        return float((stack * self.slope(stack)).sum())

    def slope(self, stack: NDArray) -> NDArray:
        counted = np.zeros(stack.shape, bool)
        counted[self.layout.code_rows] = True
        if self.background is not None:
            counted[:, self.background] = False
        entries = np.maximum(stack * counted, TINY)
        return -self.scale * counted * np.log(entries / entries.sum(axis=1, keepdims=True))

    def refit(self, stack: NDArray) -> None:
        """Do nothing: this penalty has no parameters."""
