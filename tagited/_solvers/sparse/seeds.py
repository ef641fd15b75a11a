"""Cards that grow from the user's codes."""

import numpy as np
from scipy.sparse import csr_array, hstack

from ..core.records import find_seeds
from ..core.settings import Settings
from .cards import Cards
from .clusters import SHARED_START, add_shared_codes
from .cooccurrence import Cooccurrence
from .training import TrainingData

LEAST_SEED_WEIGHT = 0.15  # of a card that was found anyway, for it to be the seed's


def plant_seeds(
    cards: Cards, training: TrainingData, cooccurrence: Cooccurrence, settings: Settings
) -> Cards:
    """Put each seed's card first: the one that lists most of its codes, or else a new one."""
    seed_codes = find_seeds(training.vocabulary, settings, np.concatenate(training.used))
    if not seed_codes:
        return cards
    is_listed = np.column_stack([np.isin(training.declared, codes) for codes in seed_codes])
    seeds = csr_array(is_listed, dtype=float)  # (codes, seeds)

    # (seeds, cards). The seed's weight on a card breaks ties in the number of its codes there.
    n_listed = (seeds.T @ cards.events.sign()).toarray()
    weights = (seeds.T @ cards.with_entries(cards.weights).events).toarray()
    merits = (n_listed + weights) * (weights >= LEAST_SEED_WEIGHT) * (cards.sizes > 1)
    order = []  # of the cards that were found, which are followed by one grown from each seed
    for seed, row in enumerate(merits):
        card = row.argmax() if row.any() else cards.n_cards + seed
        order.append(card)
        merits[:, np.arange(cards.n_cards) == card] = 0  # no other seed may take it
    order += [card for card in range(cards.n_cards) if card not in order]
    grown = add_shared_codes(Cards(seeds), training, cooccurrence)
    events = hstack([cards.events, grown.events], format="csr")[:, order]

    # A seed's code that its card lacks starts like a shared one.
    initial = csr_array(seeds.multiply(SHARED_START * training.code_events[:, None]))
    initial.resize(events.shape)
    lacking = initial - initial.multiply(events.sign())
    return Cards(events, seeds).with_events(events + lacking)
