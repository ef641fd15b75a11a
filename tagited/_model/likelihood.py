"""How likely a model finds some patients' events."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from .. import _kernels as kernels
from .._tensor import CountTensor, join_parts, recount
from .._types import Integers
from .counting import Counting
from .layout import with_unit_columns
from .model import Model
from .scoring import Scoring, as_dense


def log_likelihood(scoring: Scoring) -> float:
    """Return Σ x log m − m per known event, with each patient's own loadings."""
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
    halves = list(map(join_parts, zip(*map(_split_in_halves, X.parts), strict=True)))
    total = 0.0
    for shown, hidden in (halves, halves[::-1]):
        mixes = (as_dense(Scoring(model, shown).loadings) + model.prior) * model.weights.any(axis=0)
        total += _sum_log_rates(model, hidden, mixes / mixes.sum(axis=1, keepdims=True))
    return total / X.all_events.sum()


def mix_bits(keys: Integers) -> Integers:
    """SplitMix64's hash."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def _known_events(scoring: Scoring) -> CountTensor:
    """Return them without labels, so that they are matched by position from here on."""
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
        csc_array(np.column_stack([with_unit_columns(factor, shares), shares]))
        for factor, shares in zip(model.dense_factors, model.code_shares, strict=True)
    ]
    return replace(
        model,
        counting=Counting(),
        factors=factors,
        weights=np.column_stack([weights, weights.sum(axis=1) + 1]),
        names=[*model.names, "background"],
        sparse=None,
    )


def _sum_log_rates(model: Model, X: CountTensor, loadings: NDArray) -> float:
    """Return Σ x log m."""
    stack = replace(model, dtype="float64").padded_stack
    padded = kernels.padded(loadings, float, fill=1)
    n_threads = kernels.thread_count(model.n_threads, X.nnz)
    return float(kernels.likelihood(model.layout.rows(X), stack, padded, n_threads).sum())


def _split_in_halves(X: CountTensor) -> tuple[CountTensor, CountTensor]:
    """Toss a coin for each event. The coins hash the patient's record, and not the batch."""
    cells: Integers = np.ones(X.nnz, np.uint64)
    for codes in X.codes.T:
        cells = mix_bits(cells + codes.astype(np.uint64))
    running = np.append(np.uint64(0), np.cumsum(mix_bits(cells + X.counts.view(np.uint64))))
    coins = mix_bits(cells + np.diff(running[X.indptr])[X._entry_rows])
    n_coins = np.minimum(np.ceil(X.counts), 64)  # past 64 events, their spread is scaled up
    excess = np.bitwise_count(coins >> (64 - n_coins).astype(np.uint64)) - n_coins / 2
    first = X.counts / 2 + excess * np.minimum(X.counts / n_coins, np.sqrt(X.counts / n_coins))
    return recount(X, first), recount(X, X.counts - first)
