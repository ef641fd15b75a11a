"""Each code's weight on its cards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._kernels import NumberedRows, SparseTable
from ..._small_groups import SMALLEST_GROUP
from ..._types import Floats
from ..core.log import Iterate
from ..core.records import uniform_hashes
from ..core.settings import Settings
from .cards import Cards
from .training import TrainingBlock, TrainingData

SHRINKAGE = 0.4  # a soft threshold on each entry's events, in standard errors
LEAST_WEIGHT = 0.01  # of a code on a card
LEAST_EVENTS = 3
LEAST_MODE = 0.1  # a mode's events on a card, over those of the card's heaviest mode
# Passes stop once they move this many times `Settings.least_gain` of the events: by default 10%.
# Further ones would fit what only these patients have.
ROUGHNESS = 100
# The search passes over a large cohort read a sample with at least so many cells.
SEARCH_CELLS = 500_000
SEARCH_CELLS_PER_CODE = 200
SAMPLE_PRIOR = 3  # events; an entry with fewer in a sample keeps most of its last estimate


class Sample(NamedTuple):
    cells: Blocks[tuple[list[NumberedRows], int]]  # with each block's number of threads
    share: float  # of the patients


def sample_patients(training: TrainingData, n_cells: float = np.inf) -> Sample:
    """Choose patients by a hash of their ids, or take all if that would save little."""
    share = n_cells / training.n_cells if training.n_cells > 2 * n_cells else 1.0
    return Sample(training.blocks.map(_sample_block, share), share)


def learn_weights(
    cards: Cards, training: TrainingData, settings: Settings, sample: Sample | None = None
) -> Iterator[Iterate[Cards]]:
    """Project the patients, give each entry the events that it took, and cut the slight ones.

    The objective is the entropy of a code given its card.
    """
    unit = training.event_size
    cells, share = sample or sample_patients(training)
    while True:
        events = np.zeros(cards.events.nnz)
        if cards.events.nnz:
            events = cells.sum(_entry_events, cards.projection(training).table)
        events /= share
        if settings.distinctness:
            events *= (events / training.code_events[cards.entry_codes]) ** settings.distinctness
        events = np.maximum(events - SHRINKAGE * np.sqrt(events * unit), unit * cards.is_seed)
        if share < 1:
            expected = share * cards.events.data
            trust = expected / (expected + SAMPLE_PRIOR * unit)
            events = trust * events + (1 - trust) * cards.events.data
        total = max(events.sum(), unit)
        moved_share = abs(events - cards.events.data).sum() / total
        cards = _prune(cards.with_entries(events), training)
        entropy = -cards.events.data @ np.log(cards.weights) / total
        yield Iterate(cards, entropy, entropy, moved_share < ROUGHNESS * settings.least_gain)


def raise_to_bounds(cards: Cards, training: TrainingData, settings: Settings) -> Cards:
    """Cut the codes below `min_weight` of their mode, but not its heaviest. Lift seeds to it."""
    bounds = settings.lower_bounds(len(training.used))[training.modes[cards.entry_codes]]
    if not bounds.any():
        return cards
    events = cards.events.data
    keys = training.modes[cards.entry_codes] * cards.n_cards + cards.entry_cards  # a card's mode
    least = bounds * np.bincount(keys, events)[keys]
    heaviest = np.zeros(keys.max() + 1)
    np.maximum.at(heaviest, keys, events)
    events = events * ((events >= np.minimum(least, heaviest[keys])) | cards.is_seed)
    for _ in range(100):  # lifting one raises the total, and so the bound
        least = (1 + 1e-9) * bounds * np.bincount(keys, events)[keys]
        events = np.where(events > 0, np.maximum(events, least), 0)
    return cards.with_entries(events)


def _sample_block(block: TrainingBlock, share: float) -> tuple[list[NumberedRows], int]:
    if share == 1:
        return block.events, block.n_threads
    is_chosen = uniform_hashes(block.ids) < share
    return [(rows.select(is_chosen), numbers) for rows, numbers in block.events], block.n_threads


def _entry_events(block: tuple[list[NumberedRows], int], table: SparseTable) -> Floats:
    cells, n_threads = block
    return kernels.entry_events(cells, table, n_threads)


def _prune(cards: Cards, training: TrainingData) -> Cards:
    """Drop the entries, the modes of a card and the cards that have too few events."""
    events = cards.events.data
    is_kept = (cards.weights >= LEAST_WEIGHT) & (events >= LEAST_EVENTS * training.event_size)

    card_modes = training.modes[cards.entry_codes], cards.entry_cards
    by_mode = np.zeros((len(training.used), cards.n_cards))
    np.add.at(by_mode, card_modes, events * is_kept)
    is_kept &= (by_mode >= LEAST_MODE * by_mode.max(axis=0))[card_modes]
    cards = cards.with_entries(events * (is_kept | cards.is_seed))

    is_large = cards.events.sum(axis=0) >= SMALLEST_GROUP * training.event_size
    return cards.select(is_large | cards.is_seeded)
