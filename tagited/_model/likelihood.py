"""How likely a model finds some patients' events."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from .. import _kernels as kernels
from .._tables import to_shares
from .._tensor import CountTensor, join_parts, recount
from .._types import Integers
from .counting import Counting
from .layout import normalise_factor
from .model import Model
from .scoring import Scoring, as_dense


def log_likelihood(scoring: Scoring) -> float:
    """Return Σ x log m − m per known event, with each patient's projected loadings."""
    model = _as_plain_cp(scoring.model)
    X = _known_events(scoring)
    loadings = as_dense(Scoring(model, X).loadings)
    return float((_sum_log_rates(model, X, loadings) - loadings.sum()) / X.all_events.sum())


def held_back_likelihood(scoring: Scoring) -> float:
    """Return the mean log-probability of an event's codes, given the patient's other events.

    Each patient's events fall into two halves, and each half is predicted from the other.
    """
    model = _as_plain_cp(scoring.model)
    X = _known_events(scoring)
    firsts, seconds = zip(*map(_split_in_halves, X.parts), strict=True)
    halves = join_parts(firsts), join_parts(seconds)
    total = 0.0
    for shown, hidden in (halves, halves[::-1]):
        loadings = as_dense(Scoring(model, shown).loadings) + model.prior
        loadings *= model.weights.any(axis=0)  # an empty phenotype gets no prior
        total += _sum_log_rates(model, hidden, to_shares(loadings, axis=1))
    return total / X.all_events.sum()


def mix_bits(keys: Integers) -> Integers:
    """Hash unsigned 64-bit integers, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> shift)) * np.uint64(factor)
    return keys ^ (keys >> 31)


def _known_events(scoring: Scoring) -> CountTensor:
    """Return the events with known codes, without labels so that they are matched by position."""
    X = scoring.aligned
    if not X.all_events.any():
        raise ValueError("X has no event with codes that the model knows.")
    return join_parts([part._with(labels=None) for part in X.parts])


def _as_plain_cp(model: Model) -> Model:
    """Return the phenotypes as a dense model of the counts as given."""
    weights = model.part_weights
    if not model.sparse:
        return replace(model, counting=Counting(), weights=weights)
    # Sparse phenotypes alone give most cells a rate of zero, so a background joins them.
    factors = [
        csc_array(np.column_stack([normalise_factor(factor, shares), shares]))
        for factor, shares in zip(model.dense_factors, model.code_shares, strict=True)
    ]
    return replace(
        model,
        counting=Counting(),
        factors=factors,
        weights=np.column_stack([weights, weights.sum(axis=1) + 1]),  # positive in every part
        names=[*model.names, "background"],
        sparse=None,
    )


def _sum_log_rates(model: Model, X: CountTensor, loadings: NDArray) -> float:
    """Return Σ x log m over X's entries, where m is the rate that these loadings give."""
    stack = replace(model, dtype="float64").padded_stack
    padded = kernels.pad_rank(loadings, float, fill=1)
    n_threads = kernels.thread_count(model.n_threads, X.nnz)
    return float(kernels.likelihood(model.layout.rows(X), stack, padded, n_threads).sum())


def _split_in_halves(X: CountTensor) -> tuple[CountTensor, CountTensor]:
    """Thin the counts binomially into two tensors, by a fair coin for each event.

    The coins are the bits of a hash of the cell and of its patient's whole record. So a patient is
    split in the same way in any batch.
    """
    cell_hashes: Integers = np.ones(X.nnz, np.uint64)
    for codes in X.codes.T:
        cell_hashes = mix_bits(cell_hashes + codes.astype(np.uint64))
    entry_hashes = mix_bits(cell_hashes + X.counts.view(np.uint64))
    running_sums = np.append(np.uint64(0), entry_hashes.cumsum())
    record_hashes = np.diff(running_sums[X.indptr])
    coins = mix_bits(cell_hashes + record_hashes[X._entry_rows])
    n_coins = np.minimum(np.ceil(X.counts), 64)
    excess_heads = np.bitwise_count(coins >> (64 - n_coins).astype(np.uint64)) - n_coins / 2
    # Past 64 events, the excess is scaled by the root so as to keep a binomial's variance.
    events_per_coin = X.counts / n_coins
    first = X.counts / 2 + excess_heads * np.minimum(events_per_coin, np.sqrt(events_per_coin))
    return recount(X, first), recount(X, X.counts - first)
