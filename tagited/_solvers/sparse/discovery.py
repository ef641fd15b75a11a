"""The steps that find the cards, from the codes' co-occurrence."""

import numpy as np
from scipy.sparse import csr_array

from ..._tables import to_shares
from ..core.log import Log
from ..core.settings import Settings
from .cards import Cards
from .clusters import (
    add_linked_codes,
    add_shared_codes,
    add_singletons,
    cluster_codes,
    merge_duplicates,
)
from .cooccurrence import Cooccurrence
from .risks import CodeEffects
from .seeds import plant_seeds
from .training import TrainingData
from .weights import LEAST_WEIGHT, apply_min_weight, learn_weights

# The search passes over a large cohort read a sample with at least so many cells.
SEARCH_CELLS = 500_000
SEARCH_CELLS_PER_CODE = 200


def find_cards(
    training: TrainingData,
    cooccurrence: Cooccurrence,
    code_effects: CodeEffects,
    settings: Settings,
    log: Log,
) -> Cards:
    """Return cards of codes that co-occur, with their weights. Some have a single code."""
    if settings.init is None:
        clusters = cluster_codes(cooccurrence, code_effects)
        cards = add_shared_codes(clusters, training, cooccurrence)
        cards = add_singletons(cards, clusters, training, cooccurrence)
    else:
        cards = _make_cards_from_init(training, settings)

    # Rough weights, from a sample of a large cohort, show which cards are duplicates.
    sample_cells = max(SEARCH_CELLS, SEARCH_CELLS_PER_CODE * training.n_codes)
    halves_the_work = 2 * sample_cells < training.n_cells
    sample_fraction = sample_cells / training.n_cells if halves_the_work else 1.0
    cards = log.run_stage("search", learn_weights(cards, training, settings, sample_fraction))
    cards = merge_duplicates(cards)
    cards = add_linked_codes(cards, training, cooccurrence)
    cards = plant_seeds(cards, training, cooccurrence, settings)

    cards = log.run_stage("fit", learn_weights(cards, training, settings))
    return apply_min_weight(cards, training, settings)


def _make_cards_from_init(training: TrainingData, settings: Settings) -> Cards:
    """Return a card for each column of `init`, with that column's heavy codes."""
    n_declared = map(len, training.used)  # by mode: a mask has an item for each declared code
    _, *code_factors = settings.check_init([training.n_patients, *n_declared])
    weights = np.vstack(list(map(to_shares, code_factors)))[training.declared]
    weights[weights < LEAST_WEIGHT] = 0
    shares = to_shares(weights, axis=1)  # of each code's events
    return Cards(csr_array(shares * training.code_events[:, None]))
