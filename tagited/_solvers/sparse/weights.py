"""Each code's weight on its cards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ... import _kernels as kernels
from ..._kernels import SparseTable
from ..._small_groups import SMALLEST_GROUP
from ..._types import Floats, Integers
from ..core.log import Iterate
from ..core.records import hash_to_uniform
from ..core.settings import Settings
from .cards import Cards
from .training import TrainingBlock, TrainingData

SHRINKAGE = 0.4  # a soft threshold on each entry's events, in standard errors
LEAST_WEIGHT = 0.01  # of a code on a card
LEAST_EVENTS = 3  # of an entry
LEAST_MODE = 0.1  # a mode's events on a card, over those of the card's heaviest mode
MAX_RAISES = 100  # rounds of raising seeds to `min_weight`
# Passes stop once they move this many times `Settings.least_gain` of the events: by default 10%.
# Further ones would fit what only these patients have.
MOVED_SHARE_PER_GAIN = 100
SAMPLE_PRIOR = 3  # events; an entry with fewer in a sample keeps most of its last estimate


def learn_weights(
    cards: Cards, training: TrainingData, settings: Settings, share: float = 1.0
) -> Iterator[Iterate[Cards]]:
    """Project the patients, give each entry the events that it took, and cut the slight ones.

    The objective is the entropy of a code given its card. Only a `share` of the patients is read.
    """
    unit = training.event_size
    blocks = training.blocks.map(_sample_block, share) if share < 1 else training.blocks
    while True:
        events = np.zeros(cards.events.nnz)
        if cards.events.nnz:
            events = blocks.sum(_entry_events, cards.projection(training).table)
        events /= share
        if settings.distinctness:  # favour the card that has most of a code's events
            events *= (events / training.code_events[cards.entry_codes]) ** settings.distinctness
        # Soft threshold, by a multiple of the Poisson standard error. A seed keeps one event.
        events = np.maximum(events - SHRINKAGE * np.sqrt(events * unit), unit * cards.entry_is_seed)
        if share < 1:  # an entry that the sample says little about stays near its last value
            expected = share * cards.events.data
            trust = expected / (expected + SAMPLE_PRIOR * unit)
            events = trust * events + (1 - trust) * cards.events.data
        total = max(events.sum(), unit)
        moved_share = abs(events - cards.events.data).sum() / total
        cards = _prune(cards.with_entries(events), training)
        entropy = -cards.events.data @ np.log(cards.weights) / total
        has_converged = moved_share < MOVED_SHARE_PER_GAIN * settings.least_gain
        yield Iterate(cards, objective=entropy, poisson=entropy, has_converged=has_converged)


def apply_min_weight(cards: Cards, training: TrainingData, settings: Settings) -> Cards:
    """Cut the codes below `min_weight` of their mode, but not its heaviest. Raise seeds to it."""
    bounds = settings.lower_bounds(training.n_modes)[training.modes[cards.entry_codes]]
    if not bounds.any():
        return cards
    events = cards.events.data
    is_seed = cards.entry_is_seed
    card_modes = _number_card_modes(cards, training)

    def sum_in_mode(values: NDArray) -> NDArray:
        """For each entry, add up the values of its card's entries of the same mode."""
        return np.bincount(card_modes, values)[card_modes]

    # Each entry's place in its card's mode: the seeds first, and then by their events.
    order = np.lexsort((-events, ~is_seed, card_modes))
    places = np.empty(len(order), int)
    places[order] = np.arange(len(order)) - card_modes[order].searchsorted(card_modes[order])
    has_room = (places + 1) * bounds <= 1
    if (is_seed & ~has_room).any():
        raise ValueError("A seed has too many codes of one mode for each to weigh min_weight.")
    heaviest = np.zeros(card_modes.max() + 1)
    np.maximum.at(heaviest, card_modes, events)
    is_heavy = events >= np.minimum(bounds * sum_in_mode(events), heaviest[card_modes])
    events = events * (has_room & (is_heavy | is_seed))
    for _ in range(MAX_RAISES):  # raising one raises the total, and so the bound
        least = (1 + 1e-9) * bounds * sum_in_mode(events)
        events = np.where(events > 0, np.maximum(events, least), 0)
    return cards.with_entries(events)


def _number_card_modes(cards: Cards, training: TrainingData) -> Integers:
    """Return for each entry its position in a flattened array of (modes, cards)."""
    return training.modes[cards.entry_codes] * cards.n_cards + cards.entry_cards


def _sample_block(block: TrainingBlock, share: float) -> TrainingBlock:
    """Keep the `events` of a share of the patients, who are chosen by a hash of their ids."""
    is_chosen = hash_to_uniform(block.ids) < share
    sampled = [(rows.select(is_chosen), numbers) for rows, numbers in block.events]
    return replace(block, events=sampled)


def _entry_events(block: TrainingBlock, table: SparseTable) -> Floats:
    """Project a block's patients, and return the events that each entry takes."""
    return kernels.entry_events(block.events, table, block.n_threads)


def _prune(cards: Cards, training: TrainingData) -> Cards:
    """Drop the entries, the modes of a card and the cards that have too few events."""
    events = cards.events.data
    is_kept = (cards.weights >= LEAST_WEIGHT) & (events >= LEAST_EVENTS * training.event_size)

    card_modes = _number_card_modes(cards, training)
    by_mode = np.bincount(card_modes, events * is_kept, training.n_modes * cards.n_cards)
    heaviest_mode = by_mode.reshape(training.n_modes, cards.n_cards).max(axis=0)
    is_kept &= by_mode[card_modes] >= LEAST_MODE * heaviest_mode[cards.entry_cards]
    cards = cards.with_entries(events * (is_kept | cards.entry_is_seed))

    is_large = cards.events.sum(axis=0) >= SMALLEST_GROUP * training.event_size
    return cards.select(is_large | cards.card_is_seeded)
