"""Which codes are on which cards.

Agglomerative clustering gives each code one group, its home. It is a guest on any other card.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, triu

from ... import _kernels as kernels
from ..._kernels import Rows
from .cards import Cards, one_card_each
from .cooccurrence import Cooccurrence, poisson_evidence
from .risks import CodeEffects
from .training import Training

LEAST_LIFT = 1.5  # observed / expected, from which two groups may merge
DILUTION = 2  # the weight of the likelihood that a merge loses by giving all its pairs one lift
# Groups stay apart if the χ² between their risks is so many standard deviations above its mean.
VETO = 1.4  # for one output, a χ² of 3
GUEST_LIFT = 2  # of presence; counts say more, and a guest then needs only LEAST_LIFT
GUEST_START = 0.3  # of the events that a guest might bring
PURE_SHARE = 0.8  # of the most companions that a code of the same home has
TWIN_OVERLAP = 0.6  # the Bhattacharyya coefficient from which two cards merge


def find_homes(cooccurrence: Cooccurrence, code_effects: CodeEffects) -> Cards:
    """Return the groups, with entries of 1. A code that meets no other is in none."""
    rule = {
        "least_gain": cooccurrence.threshold,
        "least_lift": LEAST_LIFT,
        "dilution": DILUTION,
        "veto": VETO,
    }
    effects = code_effects.effects
    precisions = code_effects.guidance * code_effects.precisions
    if not effects.size:  # equal risks veto nothing
        precisions = effects = np.ones((len(effects), 1))
    excess = Rows.of_sparse(cooccurrence.excess)
    first_codes = kernels.merge_codes(excess, cooccurrence.profiles, effects, precisions, rule)
    codes = np.flatnonzero(np.diff(excess.indptr))
    groups, homes = np.unique(first_codes[codes], return_inverse=True)
    return Cards(csr_array((np.ones(len(codes)), (codes, homes)), (len(effects), len(groups))))


def add_guests(homes: Cards, training: Training, cooccurrence: Cooccurrence) -> Cards:
    """Give each home code its events, and let it also join each group that it clearly meets."""
    excess = csr_array(cooccurrence.excess @ homes.events)
    expected = kernels.sampled_product(
        Rows.of_sparse(excess), cooccurrence.profiles, homes.events.T @ cooccurrence.profiles, 1
    )
    observed = expected + excess.data
    is_guest = observed >= (GUEST_LIFT if training.counting.by_code else LEAST_LIFT) * expected
    is_guest &= poisson_evidence(observed, expected) > cooccurrence.threshold
    cards = homes.with_entries(training.code_events[homes.entry_codes])
    codes = np.arange(training.n_codes).repeat(np.diff(excess.indptr))
    most = np.minimum(
        training.code_events[codes], cards.sum_by_card(cards.events.data)[excess.indices]
    )
    excess.data = is_guest * GUEST_START * most * excess.data / observed
    return cards.with_events(
        add_linked_guests(cards, training, cooccurrence).events.maximum(excess)
    )


def add_backgrounds(
    cards: Cards, homes: Cards, training: Training, cooccurrence: Cooccurrence
) -> Cards:
    """Give a card of its own to each code that often comes without the rest of its home.

    That card takes the code's stray events, which would inflate its weight at home.
    """
    # How many more codes of its home a code's patients have than chance gives them
    excess = (cooccurrence.excess @ homes.events).multiply(homes.events).sum(axis=1)
    companions = excess / training.code_patients
    most = np.zeros(homes.n_cards)
    np.maximum.at(most, homes.entry_cards, companions[homes.entry_codes])
    most = homes.events @ most
    strays = np.flatnonzero(companions + 1 < PURE_SHARE * most)
    kept = np.ones(training.n_codes)
    kept[strays] = (companions[strays] + 0.1) / most[strays]
    backgrounds = one_card_each(strays, (training.code_events * (1 - kept))[strays], len(kept))
    return cards.with_events(hstack([cards.events.multiply(kept[:, None]), backgrounds]))


def add_linked_guests(cards: Cards, training: Training, cooccurrence: Cooccurrence) -> Cards:
    """Let a code join each card to whose main codes it is linked more often than by chance."""
    links = cooccurrence.links
    if not links.nnz:
        return cards
    is_main = cards.events.data > cards.events.sum(axis=1)[cards.entry_codes] / 2
    is_main &= cards.sum_by_card(is_main)[cards.entry_cards] > 1
    linked = (links @ cards.with_entries(1.0 * is_main).events).tocoo()  # (codes, cards)
    codes, columns = linked.coords

    # By chance, a card's links to a mode would fall on its codes in proportion to all their links.
    code_links = links.sum(axis=1)
    modes = training.modes[codes]
    card_modes = modes * cards.n_cards + columns
    expected = np.bincount(card_modes, linked.data)[card_modes] * code_links[codes]
    expected /= np.bincount(training.modes, code_links)[modes]

    # Passes over linked cells can tell whether even a common code belongs, so they get to try.
    least_lift = GUEST_LIFT if training.counting.by_code else 1
    is_guest = linked.data >= least_lift * expected
    is_guest &= poisson_evidence(linked.data, expected) > cooccurrence.threshold
    linked.data *= is_guest * GUEST_START * training.code_events[codes] / code_links[codes]
    return cards.with_events(cards.events.maximum(linked.tocsr()))


def merge_twins(cards: Cards) -> Cards:
    """Merge pairs of cards that have much the same weights, the nearest first, until none do."""
    while True:
        roots = cards.with_entries(np.sqrt(cards.weights)).events
        overlaps = triu(roots.T @ roots, 1).tocoo()
        twins = np.flatnonzero(overlaps.data > TWIN_OVERLAP)
        if not len(twins):
            return cards
        owners = np.arange(cards.n_cards)
        is_paired = np.zeros(cards.n_cards, bool)
        for twin in twins[np.argsort(-overlaps.data[twins], kind="stable")]:
            pair = [overlaps.row[twin], overlaps.col[twin]]
            if not is_paired[pair].any():
                owners[pair] = pair[0]
                is_paired[pair] = True
        kept, columns = np.unique(owners, return_inverse=True)
        pooling = one_card_each(columns, 1, len(kept)).T
        cards = cards.with_events(cards.events @ pooling)
