"""From meetings to cards."""

import numpy as np
from scipy.sparse import csr_array

from ..core.log import Log
from ..core.settings import Settings
from .cohort import Cohort
from .groups import add_guests, add_linked_guests, find_homes, merge_twins
from .meetings import Meetings
from .risks import Risks
from .seeds import plant_seeds
from .table import Cards
from .weights import LEAST_WEIGHT, learn_weights, raise_to_bounds

ROUNDS = 2  # of merging twins and finding linked guests


def find_cards(
    cohort: Cohort, meetings: Meetings, risks: Risks, settings: Settings, log: Log
) -> Cards:
    """Return groups of codes that meet. Those of a single code are no phenotypes."""
    if settings.init is None:
        cards = add_guests(Cards(find_homes(meetings, risks)), cohort, meetings)
    else:
        cards = _from_start(cohort, settings)
    for _ in range(ROUNDS):
        cards = log.run("search", learn_weights(cards, cohort, settings))
        cards = add_linked_guests(merge_twins(cards), cohort, meetings)
    cards = plant_seeds(cards, cohort, meetings, settings)
    cards = log.run("fit", learn_weights(cards, cohort, settings))
    return raise_to_bounds(cards, cohort, settings)


def _from_start(cohort: Cohort, settings: Settings) -> Cards:
    """Take the heavy codes of `init`."""
    factors = settings.checked_start([cohort.n_patients, *map(len, cohort.used)])[1:]
    weights = np.vstack([factor / np.maximum(factor.sum(axis=0), 1e-300) for factor in factors])
    weights = weights[cohort.declared] * (weights[cohort.declared] >= LEAST_WEIGHT)
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return Cards(csr_array(shares * cohort.code_events[:, None]))
