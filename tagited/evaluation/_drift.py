"""How the shares of phenotypes and codes in a batch differ from those in training."""

from typing import NamedTuple

import numpy as np

from .._model import MEMBER_EVENTS, Scoring, as_sparse, list_phenotypes
from .._small_groups import SMALLEST_GROUP, is_small
from .._solvers import count_persons_by_column
from .._tables import to_shares, to_text
from .._tensor import compute_margins, stack_margins

CODES_PER_MODE = 10
TITLE_CODES = 10  # of each mode, among which a phenotype's title is chosen


class Drift(NamedTuple):
    """A code's or a phenotype's share of the events, as the model counts them."""

    kind: str  # "phenotype", or the code's mode
    name: str
    training: float  # the share in the training data
    new: float  # the share in this batch
    title: str = ""  # the phenotype's, or the code's name


def measure_phenotype_drift(scoring: Scoring) -> list[Drift]:
    """Return a row for every phenotype. Its new share is NaN if it rests on a small group."""
    loadings = as_sparse(scoring.loadings)
    shares = scoring.X._person_shares
    n_members = shares @ (loadings >= MEMBER_EVENTS)
    training = to_shares(scoring.model.weights.sum(axis=0))
    new = to_shares(loadings.sum(axis=0))
    new[is_small(n_members) | (shares.sum() < SMALLEST_GROUP)] = np.nan
    phenotypes = list_phenotypes(scoring.model.shareable(), None, TITLE_CODES)
    return [
        Drift("phenotype", phenotype.name, float(training[r]), float(new[r]), phenotype.title)
        for r, phenotype in enumerate(phenotypes)
    ]


def measure_code_drift(scoring: Scoring) -> list[Drift]:
    """Return the known codes of each mode whose shares moved most, on a square-root scale."""
    # A code that 1 to 10 patients have is left out. In a batch that small, the gaps in the list
    # would be just the codes that they have.
    if scoring.X._person_shares.sum() < SMALLEST_GROUP:
        return []
    model = scoring.model
    totals = scoring.code_totals
    n_patients = count_persons_by_column(scoring.X._persons, totals)
    # Count the events as the fit did.
    if not model.sparse:
        counted = model.counting.count(scoring.aligned, compute_margins(scoring.aligned))
        totals = stack_margins(compute_margins(counted))
    elif model.counting.repeats == "once":
        totals = totals.sign()
    events = totals.sum(axis=0)

    rows = []
    for n, mode in enumerate(model.vocabulary.code_modes):
        codes = slice(*model.vocabulary.starts[n : n + 2])
        titles = mode.describe(None)
        training = to_shares(model.code_shares[n])
        new = to_shares(events[codes])
        moves = abs(np.sqrt(new) - np.sqrt(training))
        moves[is_small(n_patients[codes]) | mode.unsaved] = 0
        for i in np.argsort(-moves, kind="stable")[:CODES_PER_MODE]:
            if moves[i]:
                name = to_text(mode.labels[i])
                rows.append(Drift(mode.name, name, float(training[i]), float(new[i]), titles[i]))
    return rows
