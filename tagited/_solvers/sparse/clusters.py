"""Which codes are on which cards.

Agglomerative clustering puts each code in one cluster, and each cluster becomes a card. A code may
then be *shared* with other cards, as furosemide is with several.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, triu

from ... import _kernels as kernels
from ..._kernels import Rows
from .cards import Cards, make_singletons
from .cooccurrence import Cooccurrence, poisson_evidence
from .risks import CodeEffects
from .training import TrainingData

LEAST_LIFT = 1.5  # observed / expected, from which two clusters may merge
MISFIT_WEIGHT = 2  # of the likelihood that a merge loses by giving all its pairs one lift
# Clusters stay apart if the χ² between their risks is so many standard deviations above its mean.
MOST_RISK_GAP = 1.4  # for one output, a χ² of 3
SHARED_LIFT = 2  # from which a code is shared, by presence; with counts, LEAST_LIFT suffices
SHARED_START = 0.3  # a shared code starts with this share of the events that it might bring
PURE_SHARE = 0.8  # of the highest `n_companions` in a cluster, below which a code gets a singleton
DUPLICATE_OVERLAP = 0.6  # the Bhattacharyya coefficient from which two cards merge


def cluster_codes(cooccurrence: Cooccurrence, code_effects: CodeEffects) -> Cards:
    """Return the clusters, with entries of 1. A code that co-occurs with no other is in none."""
    rule = {
        "least_gain": cooccurrence.threshold,
        "least_lift": LEAST_LIFT,
        "misfit_weight": MISFIT_WEIGHT,
        "most_risk_gap": MOST_RISK_GAP,
    }
    excess = Rows.from_sparse(cooccurrence.excess)
    # By code, the first code of its cluster.
    first_codes = kernels.merge_codes(
        excess, cooccurrence.profiles, code_effects.effects, code_effects.precisions, rule
    )
    codes = np.flatnonzero(np.diff(excess.indptr))
    firsts, clusters = np.unique(first_codes[codes], return_inverse=True)
    return Cards(csr_array((np.ones(len(codes)), (codes, clusters)), (len(excess), len(firsts))))


def add_shared_codes(clusters: Cards, training: TrainingData, cooccurrence: Cooccurrence) -> Cards:
    """Give each code's events to its cluster, and share it with each that it co-occurs with."""
    excess = csr_array(cooccurrence.excess @ clusters.events)  # (codes, clusters)
    profiles = cooccurrence.profiles
    pattern = Rows.from_sparse(excess)
    expected = kernels.sampled_product(pattern, profiles, clusters.events.T @ profiles, n_threads=1)
    observed = expected + excess.data
    least_lift = SHARED_LIFT if training.counting.by_code else LEAST_LIFT
    is_shared = observed >= least_lift * expected
    is_shared &= poisson_evidence(observed, expected) > cooccurrence.threshold
    cards = clusters.with_entries(training.code_events[clusters.entry_codes])

    # A shared code might bring the share of its pairs with the card that is beyond chance.
    shared = excess.tocoo()
    card_events = cards.sum_by_card(cards.events.data)
    most_events = np.minimum(training.code_events[shared.row], card_events[shared.col])
    shared.data = is_shared * SHARED_START * most_events * excess.data / observed
    cards = add_linked_codes(cards, training, cooccurrence)
    return cards.with_events(cards.events.maximum(shared.tocsr()))


def add_singletons(
    cards: Cards, clusters: Cards, training: TrainingData, cooccurrence: Cooccurrence
) -> Cards:
    """Add a singleton card for each code that often comes without the rest of its cluster.

    That card takes the code's other events, which would inflate its weight in the cluster.
    """
    # By code: how many more codes of its cluster its patients have than chance would give.
    excess = (cooccurrence.excess @ clusters.events).multiply(clusters.events).sum(axis=1)
    n_companions = excess / training.code_patients
    most_by_cluster = np.zeros(clusters.n_cards)
    np.maximum.at(most_by_cluster, clusters.entry_cards, n_companions[clusters.entry_codes])
    most = clusters.events @ most_by_cluster  # by code
    impure = np.flatnonzero(n_companions + 1 < PURE_SHARE * most)
    kept_shares = np.ones(training.n_codes)
    kept_shares[impure] = (n_companions[impure] + 0.1) / most[impure]  # never quite 0
    other_events = training.code_events * (1 - kept_shares)
    singletons = make_singletons(impure, other_events[impure], training.n_codes)
    return cards.with_events(hstack([cards.events.multiply(kept_shares[:, None]), singletons]))


def add_linked_codes(cards: Cards, training: TrainingData, cooccurrence: Cooccurrence) -> Cards:
    """Share a code with each card to whose main codes it is linked more often than by chance."""
    links = cooccurrence.links
    if not links.nnz:
        return cards
    # A card's main codes have most of their events on it. It needs two of them.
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

    # Passes over linked cells can tell whether even a common code belongs, so any lift will do.
    least_lift = SHARED_LIFT if training.counting.by_code else 1
    is_shared = linked.data >= least_lift * expected
    is_shared &= poisson_evidence(linked.data, expected) > cooccurrence.threshold
    linked.data *= is_shared * SHARED_START * training.code_events[codes] / code_links[codes]
    return cards.with_events(cards.events.maximum(linked.tocsr()))


def merge_duplicates(cards: Cards) -> Cards:
    """Merge pairs of cards that have much the same weights, the nearest first, until none do."""
    while True:
        roots = cards.with_entries(np.sqrt(cards.weights)).events
        overlaps = triu(roots.T @ roots, 1).tocoo()
        duplicates = np.flatnonzero(overlaps.data > DUPLICATE_OVERLAP)
        if not len(duplicates):
            return cards
        merged_into = np.arange(cards.n_cards)
        is_paired = np.zeros(cards.n_cards, bool)
        for duplicate in duplicates[np.argsort(-overlaps.data[duplicates], kind="stable")]:
            pair = [overlaps.row[duplicate], overlaps.col[duplicate]]
            if not is_paired[pair].any():
                merged_into[pair] = pair[0]
                is_paired[pair] = True
        kept, columns = np.unique(merged_into, return_inverse=True)
        pooling = make_singletons(columns, 1, len(kept)).T  # (old cards, new cards), of ones
        cards = cards.with_events(cards.events @ pooling)
