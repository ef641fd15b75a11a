"""Each code's weight on its cards."""

from collections.abc import Iterator

import numpy as np

from ... import _kernels as kernels
from ..._kernels import SparseTable
from ..._small_groups import SMALLEST_GROUP
from ..._types import Floats
from ..core.log import Iterate
from ..core.settings import Settings
from .table import Cards
from .training import Block, Training

SHRINKAGE = 0.4  # standard errors off each entry's events, so that chance company drops out
LEAST_WEIGHT = 0.01  # of a code that is mostly elsewhere
LEAST_MAIN_WEIGHT = 0.005  # of one that is not
LEAST_EVENTS = 3
LEAST_MODE = 0.1  # of the events of a card's heaviest mode, which any other must have
ROUGHNESS = 50  # further passes fit what only these patients have, so they stop at this many `tol`


def learn_weights(cards: Cards, training: Training, settings: Settings) -> Iterator[Iterate[Cards]]:
    """Project the patients, give each entry the events that it took, and cut the slight ones.

    The objective is the entropy of a code given its card.
    """
    last, unit = np.inf, training.event_size
    while True:
        events = np.zeros(cards.events.nnz)
        if cards.events.nnz:
            events = training.blocks.sum(_entry_events, cards.projection(training).table)
        if settings.distinctness:
            shares = events / training.code_events[cards.entry_codes]
            events = events * shares**settings.distinctness
        events = np.maximum(events - SHRINKAGE * np.sqrt(events * unit), unit * cards.is_seed)
        cards = _prune(cards.with_entries(events), training)
        weights = cards.events.data / cards.sum_by_card(cards.events.data)[cards.entry_cards]
        entropy = -cards.events.data @ np.log(weights) / max(events.sum(), unit)
        yield Iterate(
            cards, entropy, entropy, abs(last - entropy) < ROUGHNESS * settings.least_gain
        )
        last = entropy


def raise_to_bounds(cards: Cards, training: Training, settings: Settings) -> Cards:
    """Cut the codes below `min_weight` of their mode, but not its heaviest. Lift seeds to it."""
    bounds = settings.lower_bounds(len(training.used))[training.modes[cards.entry_codes]]
    if not bounds.any():
        return cards
    events, keys = (
        cards.events.data,
        training.modes[cards.entry_codes] * cards.n_cards + cards.entry_cards,
    )
    least = bounds * np.bincount(keys, events)[keys]
    heaviest = np.zeros(keys.max() + 1)
    np.maximum.at(heaviest, keys, events)
    events = events * ((events >= np.minimum(least, heaviest[keys])) | cards.is_seed)
    for _ in range(100):  # lifting one raises the total, and so the bound
        least = (1 + 1e-9) * bounds * np.bincount(keys, events)[keys]
        events = np.where(events > 0, np.maximum(events, least), 0)
    return cards.with_entries(events)


def _entry_events(block: Block, table: SparseTable) -> Floats:
    return kernels.entry_events(block.events, table, block.n_threads)


def _prune(cards: Cards, training: Training) -> Cards:
    """Cut slight guests, slight modes and slight cards."""
    events, codes, columns = cards.events.data, cards.entry_codes, cards.entry_cards
    is_main = events >= cards.events.sum(axis=1)[codes] / 2
    least = np.where(is_main, LEAST_MAIN_WEIGHT, LEAST_WEIGHT)
    is_kept = events >= least * cards.sum_by_card(events)[columns]
    is_kept &= events >= LEAST_EVENTS * training.event_size
    by_mode = np.zeros((len(training.used), cards.n_cards))
    np.add.at(by_mode, (training.modes[codes], columns), events * is_kept)
    is_kept &= (by_mode >= LEAST_MODE * by_mode.max(axis=0))[training.modes[codes], columns]
    cards = cards.with_entries(events * (is_kept | cards.is_seed))
    is_large = cards.sum_by_card(cards.events.data) >= SMALLEST_GROUP * training.event_size
    return cards.only(is_large | cards.is_seeded)
