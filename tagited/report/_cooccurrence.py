"""Whether a card's codes also co-occur in held-out patients.

The saved model has seen every patient. So the test is of the card's *match*: the most similar
phenotype of the refit, a second model that was fitted without the held-out patients.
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

N_TOP_CODES = 3
MIN_LIFT = 1.5  # patients with both codes, observed over expected
MIN_MATCH_COSINE = 0.6


class CooccurrenceTest(NamedTuple):
    """A card's test. A code passes if it co-occurs with another among the three heaviest."""

    verdict: Literal["tested", "single code", "not found again", "too few"]
    share: float = np.nan  # of the match's weight, that is on codes which pass
    failing_codes: frozenset[tuple[str, Any]] = frozenset()  # the (mode, code) that fail


def check_cooccurrence(
    model: Model, refit: Model | None, has_code: csr_array
) -> list[CooccurrenceTest]:
    """Test each phenotype on `has_code`, a binary matrix of (held-out patients, codes).

    `refit` is None if no second model could be fitted. Then no phenotype is tested.
    """
    weights = model.code_weights
    has_several = _has_several_codes(weights)
    tests = [CooccurrenceTest("too few" if several else "single code") for several in has_several]
    if refit is None or not has_code.nnz:
        return tests

    codes = model.vocabulary.all_codes
    refit_weights = align_weights(refit, codes)
    matches = find_matches(weights, refit_weights)
    n_threads = kernels.thread_count(model.n_threads, has_code.nnz)
    passes = cooccurs_with_card(refit_weights, Rows.from_sparse(has_code), n_threads)
    n_patients = has_code.sum(axis=0)
    for card in np.flatnonzero(has_several):
        match = matches[card]
        if match < 0:
            tests[card] = CooccurrenceTest("not found again")
            continue
        entries = slice(*refit_weights.indptr[match : match + 2])
        tested_codes = refit_weights.indices[entries]
        n_common = np.sum(n_patients[tested_codes] >= SMALLEST_GROUP)
        if n_common >= 2:
            share = float(refit_weights.data[entries] @ passes[entries])
            failing_codes = frozenset(codes[code] for code in tested_codes[~passes[entries]])
            tests[card] = CooccurrenceTest("tested", share, failing_codes)
    return tests


def align_weights(model: Model, codes: list[tuple[str, Any]]) -> csc_array:
    """Return (len(codes), rank): a model's weights on these codes, and 0 on any that it lacks."""
    positions = {code: i for i, code in enumerate(model.vocabulary.all_codes)}
    # A code that the model lacks takes row -1: an appended row of zeros.
    with_zero_row = vstack([model.code_weights, csr_array((1, model.rank))], format="csr")
    return with_zero_row[[positions.get(code, -1) for code in codes]].tocsc()


def find_matches(weights: csc_array, others: csc_array) -> Integers:
    """Return for each column of `weights` the nearest of `others` by cosine, or -1 if none is near.

    A column with a single code can only match another such column.
    """
    if not (weights.nnz and others.nnz):
        return np.full(weights.shape[1], -1)
    cosines = (normalize(weights, axis=0).T @ normalize(others, axis=0)).tocoo()
    are_alike = _has_several_codes(weights)[cosines.row] == _has_several_codes(others)[cosines.col]
    cosines.data *= are_alike & (cosines.data >= MIN_MATCH_COSINE)
    return np.where(cosines.sum(axis=1) > 0, cosines.argmax(axis=1), -1)


def cooccurs_with_card(cards: csc_array, has_code: Rows, n_threads: int) -> Mask:
    """Return (cards.nnz,): whether each code co-occurs with another top code of its card.

    `cards` holds weights, (codes, phenotypes), and `has_code` is binary, (patients, codes). The
    expected number with two codes assumes independence within strata of record length.
    """
    if not cards.nnz:
        return np.zeros(0, bool)
    codes, columns = cards.tocoo().coords
    by_weight = np.lexsort((-cards.data, columns))
    rank_in_card = np.arange(cards.nnz) - cards.indptr[columns]
    top = by_weight[rank_in_card < N_TOP_CODES]
    top_codes = csr_array((np.ones(len(top)), (codes[top], columns[top])), cards.shape)
    pairs = csr_array(cards @ top_codes.T)  # (codes, codes): the pairs to test

    strata = length_strata(np.diff(has_code.indptr))
    ones = np.ones(len(has_code))
    in_stratum = csr_array((ones, (strata, np.arange(len(has_code)))))
    counts = (in_stratum @ has_code.matrix).toarray().T  # (codes, strata)
    # Two codes' expected number is Σ count × count / size over the strata: a product of such rows.
    scaled = counts / np.sqrt(np.bincount(strata).clip(1))
    pattern = Rows.from_sparse(pairs)
    observed = kernels.sampled_gram(pattern, has_code, has_code, ones, n_threads)
    expected = kernels.sampled_product(pattern, scaled, scaled, n_threads)

    first, second = pairs.tocoo().coords
    do_cooccur = (observed >= MIN_LIFT * expected) & (observed > 0) & (first != second)
    pairs.data = do_cooccur.astype(float)
    return (pairs @ top_codes)[codes, columns] > 0


def _has_several_codes(weights: csc_array) -> Mask:
    """Return whether each column of (codes, phenotypes) has more than one entry."""
    return np.diff(weights.indptr) > 1
