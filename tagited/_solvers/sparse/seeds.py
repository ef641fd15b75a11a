"""Cards that grow from the user's codes."""

import numpy as np
from scipy.sparse import csr_array, hstack

from ..core.records import find_seeds
from ..core.settings import Settings
from .cooccurrence import Cooccurrence
from .groups import GUEST_START, add_guests
from .table import Cards
from .training import Training

LEAST_SEED_WEIGHT = 0.15  # of a card that was found anyway, for it to be the seed's


def plant_seeds(
    cards: Cards, training: Training, cooccurrence: Cooccurrence, settings: Settings
) -> Cards:
    """Put each seed's card first: the one that lists most of its codes, or else a new one."""
    found = find_seeds(training.vocabulary, settings, training.used)
    if not found:
        return cards
    columns = np.column_stack([np.isin(training.declared, codes) for codes in found])
    seeds = csr_array(columns, dtype=float)
    n_listed = (seeds.T @ cards.events.sign()).toarray()
    weights = (seeds.T @ cards.events).toarray() / np.maximum(cards.events.sum(axis=0), 1e-300)
    merits = (n_listed + weights) * (weights >= LEAST_SEED_WEIGHT) * (cards.sum_by_card() > 1)

    new = add_guests(Cards(seeds), training, cooccurrence).events
    order = list(range(cards.n_cards, cards.n_cards + len(found)))
    for seed, row in enumerate(merits):
        if row.any():
            order[seed] = int(row.argmax())
            merits[:, order[seed]] = 0
    order += [card for card in range(cards.n_cards) if card not in order]
    events = hstack([cards.events, new], format="csr")[:, order]
    least = hstack([seeds, csr_array((training.n_codes, len(order) - len(found)))])
    least = least.multiply(GUEST_START * training.code_events[:, None])
    missing = least - least.multiply(events.sign())
    return Cards(events, seeds).with_events(events + missing)
