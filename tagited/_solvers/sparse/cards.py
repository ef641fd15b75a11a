"""Cards while they are fitted: a sparse table of each code's events on each card.

An entry is one code on one card. Arrays "by entry" are in the order of `events.data`.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..._model import NO_CODE, SparseProjection
from ..._types import Floats, Integers, Mask
from .training import TrainingData

PRIOR = 0.1  # a pseudo-count in an average card's loading, when cells are allocated to cards
MIN_RELATIVE_CELLS = 1e-6  # so that even an empty card has a positive prior


@dataclass(frozen=True)
class Cards:
    """A table of cards, with the seeded ones first. No step takes a seed's code off its card."""

    events: csr_array  # (codes, cards), with sorted and positive entries
    # (codes, seeded cards): 1 where the user put the code on the card
    seeds: csr_array = field(default_factory=lambda: csr_array((0, 0)))

    def with_events(self, events: scipy.sparse.sparray) -> Self:
        """Return the cards of another (codes, cards) matrix, with the same seeds."""
        events = csr_array(events)
        events.eliminate_zeros()
        events.sort_indices()
        return replace(self, events=events)

    def with_entries(self, values: NDArray) -> Self:
        """Give each entry another number of events, and drop those that get none."""
        entries = values, self.events.indices.copy(), self.events.indptr.copy()
        return self.with_events(csr_array(entries, self.events.shape))

    def select(self, is_kept: Mask) -> Self:
        """Return some of the cards, which must include every seeded one."""
        return self.with_events(self.events[:, np.flatnonzero(is_kept)])

    @property
    def n_cards(self) -> int:
        return self.events.shape[1]

    @property
    def entry_codes(self) -> Integers:
        return np.arange(self.events.shape[0]).repeat(np.diff(self.events.indptr))

    @property
    def entry_cards(self) -> Integers:
        return self.events.indices

    @property
    def card_is_seeded(self) -> Mask:
        """Whether each card has seeds, which are codes that the user put on it."""
        return np.arange(self.n_cards) < self.seeds.shape[1]

    @property
    def entry_is_seed(self) -> Mask:
        """Whether each entry is a seed."""
        codes, cards = self.seeds.nonzero()
        keys = self.entry_codes * self.n_cards + self.entry_cards
        return np.isin(keys, codes.astype(np.intp) * self.n_cards + cards)

    def sum_by_card(self, values: NDArray) -> NDArray:
        """Add up values by entry into a total for each card."""
        return np.bincount(self.entry_cards, values, self.n_cards)

    @property
    def sizes(self) -> Integers:
        """The number of codes on each card."""
        return np.bincount(self.entry_cards, minlength=self.n_cards)

    @property
    def weights(self) -> Floats:
        """By entry, its share of its card's events."""
        return self.events.data / self.sum_by_card(self.events.data)[self.entry_cards]

    def projection(self, training: TrainingData) -> SparseProjection:
        """Return the projection on these cards.

        A lift is a code's share of a card's cells, over its share of all cells.
        """
        codes = self.entry_codes
        # A cell is an event of each of its codes, so dividing by their number counts it once.
        card_cells = self.sum_by_card(self.events.data / training.codes_per_cell[codes])
        all_cells = (training.code_events / training.codes_per_cell).sum()
        overall_shares = training.code_events / all_cells
        lifts = self.events.data / card_cells[self.entry_cards] / overall_shares[codes]
        # The prior grows only with the root of a card's cells, so that a small one keeps its cells.
        mean_cells = card_cells.sum() / np.count_nonzero(card_cells) if card_cells.any() else 1
        relative_cells = np.maximum(card_cells / mean_cells, MIN_RELATIVE_CELLS)
        return SparseProjection(
            self.with_entries(lifts).events,  # the same pattern, with lifts as its values
            priors=PRIOR * training.event_size * np.sqrt(relative_cells),
            lone_codes=np.full(self.n_cards, NO_CODE),
            counts_repeats=np.zeros(self.n_cards, bool),
        )


def make_singletons(codes: Integers, events: NDArray | float, n_codes: int) -> csr_array:
    """Return an (n_codes, len(codes)) matrix in which card j has `events[j]` of `codes[j]`."""
    entries = events * np.ones(len(codes)), (codes, np.arange(len(codes)))
    return csr_array(entries, (n_codes, len(codes)))
