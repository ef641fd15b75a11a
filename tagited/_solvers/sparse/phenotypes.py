"""The phenotypes that a model shows, and the projection that gives their loadings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from ..._model import NO_CODE, SparseProjection
from ..._tables import pad
from ..._types import Integers
from .cards import Cards, make_singletons
from .lone_codes import LoneCodes
from .training import TrainingData


@dataclass(frozen=True)
class SparsePhenotypes:
    """The cards, and then the lone codes.

    A card that is not kept goes on taking its events, or they would fall to the cards that are.
    """

    cards: Cards
    lone: LoneCodes
    hidden: csr_array  # (codes, the cards that were not kept)

    @property
    def rank(self) -> int:
        return self.cards.n_cards + len(self.lone.codes)

    def keep_best(self, merits: NDArray, n_kept: int) -> tuple[Self, Integers]:
        """Keep the seeded cards and then those with most merit. Also return their old numbers."""
        merits = np.where(pad(self.cards.card_is_seeded, self.rank, False), np.inf, merits)
        kept = np.sort(np.argsort(-merits, kind="stable")[:n_kept])
        is_shown = np.isin(np.arange(self.cards.n_cards), kept)
        hidden = hstack([self.hidden, self.cards.select(~is_shown).events], format="csr")
        lone = self.lone.take(kept[kept >= self.cards.n_cards] - self.cards.n_cards)
        return replace(self, cards=self.cards.select(is_shown), lone=lone, hidden=hidden), kept

    def projection(self, training: TrainingData) -> SparseProjection:
        """Return the projection. A code that is mostly off the cards gets a hidden singleton."""
        on_cards = self.cards.events.sum(axis=1) + self.hidden.sum(axis=1)
        leftover = np.flatnonzero((on_cards > 0) & (on_cards < training.code_events / 2))
        other_events = training.code_events - on_cards
        columns = [
            self.cards.events,
            csr_array((training.n_codes, len(self.lone.codes))),  # lone codes take no cells
            self.hidden,
            make_singletons(leftover, other_events[leftover], training.n_codes),
        ]
        table = self.cards.with_events(hstack(columns, format="csr"))
        return replace(
            table.projection(training),
            lone_codes=np.append(np.full(self.cards.n_cards, NO_CODE), self.lone.codes),
            counts_repeats=np.append(np.zeros(self.cards.n_cards, bool), self.lone.counts_repeats),
        )
