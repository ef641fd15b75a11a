"""Whether a card's codes also meet in patients who had no part in choosing them.

The saved model has seen every patient. So the test is of the card's twin in the second model, which
was fitted without the held-out ones.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack
from sklearn.preprocessing import normalize

from .. import _kernels as kernels
from .._kernels import Rows
from .._model import Model, length_strata
from .._small_groups import SMALLEST_GROUP
from .._types import Integers, Mask

N_LEADS = 3
LEAST_LIFT = 1.5
TWIN_COSINE = 0.6


class Meeting(NamedTuple):
    """A code meets its card if it meets one of its three heaviest other codes."""

    verdict: Literal["tested", "single code", "not found again", "too few"]
    share: float = np.nan  # of the twin's weight, that is on codes which meet it
    strangers: frozenset[tuple[str, Any]] = frozenset()  # the (mode, code) that do not


def check_meetings(model: Model, refit: Model | None, has: csr_array) -> list[Meeting]:
    """Return a verdict for each phenotype. `has` says which codes the held-out patients have."""
    ours = model.code_weights
    is_single = np.diff(ours.indptr) <= 1
    if refit is None or not has.nnz:
        return [Meeting("single code" if single else "too few") for single in is_single]
    codes = model.vocabulary.all_codes
    theirs = weights_on(codes, refit)
    meets = meets_its_card(
        theirs, Rows.of_sparse(has), kernels.thread_count(model.n_threads, has.nnz)
    )
    n_patients = has.sum(axis=0)

    def judge(is_single: bool, twin: int) -> Meeting:
        if is_single or twin < 0:
            return Meeting("single code" if is_single else "not found again")
        entries = slice(*theirs.indptr[twin : twin + 2])
        listed = theirs.indices[entries]
        if np.sort(n_patients[listed])[-2] < SMALLEST_GROUP:
            return Meeting("too few")
        strangers = frozenset(codes[code] for code in listed[~meets[entries]])
        return Meeting("tested", float(theirs.data[entries] @ meets[entries]), strangers)

    return list(map(judge, is_single, find_twins(ours, theirs)))


def weights_on(codes: list[tuple[str, Any]], model: Model) -> csc_array:
    """Return a model's `code_weights` over other codes. A saved model lacks the rare ones."""
    numbers = {code: number for number, code in enumerate(model.vocabulary.all_codes)}
    places = [numbers.get(code, len(numbers)) for code in codes]
    return vstack([model.code_weights, csr_array((1, model.rank))], format="csr")[places].tocsc()


def find_twins(ours: csc_array, theirs: csc_array) -> Integers:
    """Return each column's nearest in another matrix, or -1. A single code's is one too."""
    if not (ours.nnz and theirs.nnz):
        return np.full(ours.shape[1], -1)
    cosines = (normalize(ours, axis=0).T @ normalize(theirs, axis=0)).tocoo()
    is_card = [np.diff(weights.indptr) > 1 for weights in (ours, theirs)]
    cosines.data *= (is_card[0][cosines.row] == is_card[1][cosines.col]) & (
        cosines.data >= TWIN_COSINE
    )
    return np.where(cosines.sum(axis=1) > 0, cosines.argmax(axis=1), -1)


def meets_its_card(cards: csc_array, has: Rows, n_threads: int) -> Mask:
    """Answer for each entry. Chance is what the codes' rates give among records as long."""
    if not cards.nnz:
        return np.zeros(0, bool)
    columns = np.arange(cards.shape[1]).repeat(np.diff(cards.indptr))
    order = np.lexsort((-cards.data, columns))
    is_lead = np.empty(cards.nnz)
    is_lead[order] = np.arange(cards.nnz) - cards.indptr[columns] < N_LEADS
    leads = csr_array((is_lead, (cards.indices, columns)), cards.shape)
    leads.eliminate_zeros()
    pairs = csr_array(cards @ leads.T)

    strata = length_strata(np.diff(has.indptr))
    by_stratum = csr_array((np.ones(len(has)), (strata, np.arange(len(has)))))
    profiles = (by_stratum @ has.matrix).toarray().T / np.sqrt(np.maximum(np.bincount(strata), 1))
    pattern = Rows.of_sparse(pairs)
    observed = kernels.sampled_gram(pattern, has, has, np.ones(len(has)), n_threads)
    expected = kernels.sampled_product(pattern, profiles, profiles, n_threads)
    is_itself = pairs.indices == np.arange(len(pattern)).repeat(np.diff(pairs.indptr))
    pairs.data = 1.0 * ((observed >= LEAST_LIFT * expected) & (observed > 0) & ~is_itself)
    return (pairs @ leads)[cards.indices, columns] > 0
