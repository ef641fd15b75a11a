"""Whether a card's codes also meet in patients who had no part in choosing them.

The saved model has seen every patient. So the test is of the card's twin in the second model, which
was fitted without the held-out ones.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack, vstack

from .. import _kernels as kernels
from .._kernels import Rows
from .._model import SMALLEST_GROUP, Model, length_strata
from .._tensor import CountTensor
from .._types import Mask

N_LEADS = 3
LEAST_LIFT = 1.5
TWIN_COSINE = 0.6


class Meeting(NamedTuple):
    """A code meets its card if it meets one of its three heaviest other codes."""

    verdict: Literal["tested", "single code", "not found again", "too few"]
    share: float = np.nan  # of the twin's weight, that is on codes which meet it
    strangers: frozenset[tuple[str, Any]] = frozenset()  # the (mode, code) that do not


def check_meetings(model: Model, refit: Model | None, held_out: CountTensor) -> list[Meeting]:
    """Return a verdict for each of the model's phenotypes."""
    ours = event_shares(model)
    is_single = np.diff(ours.indptr) <= 1
    if refit is None or not len(held_out):
        return [Meeting("single code" if single else "too few") for single in is_single]
    theirs, has = _on_codes_of(model, refit), presence(model, held_out)
    meets = meets_its_card(theirs, has, kernels.thread_count(model.n_threads, len(has.counts)))
    patients = np.bincount(has.codes[:, 0], minlength=has.n_codes)
    cosines = csr_array(_unit_columns(ours).T @ _unit_columns(theirs))
    codes = all_codes(model)

    def verdict(r: int) -> Meeting:
        if is_single[r]:
            return Meeting("single code")
        row = slice(cosines.indptr[r], cosines.indptr[r + 1])
        candidates = cosines.data[row] * (np.diff(theirs.indptr)[cosines.indices[row]] > 1)
        if candidates.max(initial=0) < TWIN_COSINE:
            return Meeting("not found again")
        twin = cosines.indices[row][candidates.argmax()]
        entries = slice(theirs.indptr[twin], theirs.indptr[twin + 1])
        if np.sort(patients[theirs.indices[entries]])[-2] < SMALLEST_GROUP:
            return Meeting("too few")
        strangers = frozenset(codes[code] for code in theirs.indices[entries][~meets[entries]])
        return Meeting("tested", float(theirs.data[entries] @ meets[entries]), strangers)

    return list(map(verdict, range(len(is_single))))


def all_codes(model: Model) -> list[tuple[str, Any]]:
    modes = model.vocabulary.code_modes
    return [(mode.name, code) for mode in modes for code in mode.labels.tolist()]


def event_shares(model: Model) -> csc_array:
    """Return (codes, rank): each phenotype's weights over all the modes, which sum to one."""
    weights = model.weights[model.layout.part_of_mode]
    scaled = [
        factor.multiply(events) for factor, events in zip(model.factors, weights, strict=True)
    ]
    events = vstack(scaled, format="csc")
    shares = events.multiply(1 / np.maximum(events.sum(axis=0), 1e-300)).tocsc()
    shares.eliminate_zeros()
    return shares


def presence(model: Model, X: CountTensor) -> Rows:
    """Return (patients, the model's codes with the modes side by side)."""
    return Rows.of_sparse(hstack(model.code_totals(X), format="csr").sign())


def _on_codes_of(model: Model, refit: Model) -> csc_array:
    """Return the refit's `event_shares` over the model's codes. A saved model lacks the rare."""
    numbers = {code: number for number, code in enumerate(all_codes(model))}
    places = np.array([numbers.get(code, -1) for code in all_codes(refit)])
    entries = event_shares(refit).tocoo()
    rows, columns = places[entries.coords[0]], entries.coords[1]
    shape = sum(mode.size for mode in model.vocabulary.code_modes), entries.shape[1]
    return csc_array((entries.data[rows >= 0], (rows[rows >= 0], columns[rows >= 0])), shape)


def _unit_columns(matrix: csc_array) -> csc_array:
    return matrix.multiply(np.maximum((matrix**2).sum(axis=0), 1e-300) ** -0.5).tocsc()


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
