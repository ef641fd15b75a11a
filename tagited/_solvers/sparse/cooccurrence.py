"""How much more often than by chance each two codes share a patient, or a cell.

With T for patients × codes, codes i and j are observed together Σ T_i T_j times. The expected
number follows from their rates among records of the same length. That is a product of two short
profiles, so only the pairs with an excess are stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from ... import _kernels as kernels
from ..._kernels import PairIndex, Rows
from ..._model import length_strata, mix_bits
from ..._tables import to_shares
from ..._types import Floats, Integers
from .training import TrainingBlock, TrainingData

MAX_STRATA = 48
LISTED_NATS = 3  # a pair with less evidence is taken to be independent
LEAST_THRESHOLD = 6
FALSE_PAIRS_PER_CODE = 0.1  # that are risked for each code that surely has a partner
LONGEST_RECORD = 256  # a longer one is cut into pieces, so that its pairs follow its length
STRIPE_ENTRIES = 2**23  # of codes × codes, counted at a time


@dataclass(frozen=True)
class Cooccurrence:
    """The pairs of codes that share more patients than by chance."""

    excess: csr_array  # (codes, codes), symmetric: observed − expected
    profiles: Floats  # (codes, strata): expected = profiles profilesᵀ
    threshold: float  # the evidence, in nats, that is beyond chance among so many pairs
    links: csr_array  # (codes, codes), symmetric: the number of cells that have both


class Weighting(NamedTuple):
    """How counts become T, where repeats matter."""

    frequencies: Floats  # each code's share of all events
    event_size: float
    scales: Floats | None = None  # by code; None until `_choose_weighting` has found them


def count_cooccurrence(training: TrainingData) -> Cooccurrence:
    """Count all pairs of codes, a stripe of rows at a time, and keep those with an excess."""
    n_codes = training.n_codes
    indexes, (totals, n_pairs) = training.blocks.step(_index_block, _choose_weighting(training))
    # In a stratum, chance spreads its pairs in proportion to the product of the codes' totals.
    has_pairs = n_pairs > 0  # by stratum
    totals = totals[:, has_pairs]  # (codes, strata)
    n_possible = np.maximum(totals.sum(axis=0) ** 2 - (totals**2).sum(axis=0), 1e-100)
    profiles = np.ascontiguousarray(totals * np.sqrt(n_pairs[has_pairs] / n_possible))

    stripes = [csr_array((0, n_codes))]
    has_partner = np.zeros(n_codes, bool)
    height = max(STRIPE_ENTRIES // max(n_codes, 1), 1)
    for first in range(0, n_codes, height):
        codes = range(first, min(first + height, n_codes))
        stripe = indexes.sum_jointly(_count_stripe, codes, training.n_threads)
        n_threads = kernels.thread_count(training.n_threads, stripe.nnz)
        expected = kernels.sampled_product(
            Rows.from_sparse(stripe), profiles[first : codes.stop], profiles, n_threads
        )
        evidence = poisson_evidence(stripe.data, expected)
        sure_pairs = np.flatnonzero(evidence > _bonferroni_threshold(n_codes, n_with_partner=0))
        sure_rows = stripe.indptr.searchsorted(sure_pairs, "right") - 1
        has_partner[first + sure_rows] = True
        has_partner[stripe.indices[sure_pairs]] = True
        stripe.data = np.where(evidence > LISTED_NATS, stripe.data - expected, 0)
        stripe.eliminate_zeros()
        stripes.append(stripe.sorted_indices())
    upper = vstack(stripes, format="csr")
    links = training.blocks.sum(_count_links)
    threshold = _bonferroni_threshold((~has_partner).sum(), has_partner.sum())
    return Cooccurrence(upper + upper.T, profiles, threshold, links + links.T)


def poisson_evidence(observed: NDArray, expected: NDArray) -> Floats:
    """Return the log-likelihood ratio for a Poisson rate above the expected one."""
    expected = np.maximum(expected, 1e-100)
    observed = np.maximum(observed, expected)
    return observed * np.log(observed / expected) - observed + expected


def _bonferroni_threshold(n_alone: int, n_with_partner: int) -> float:
    """Return the evidence that a pair needs. Only codes without a sure partner make false cards."""
    n_risked = 1 + FALSE_PAIRS_PER_CODE * n_with_partner
    return max(np.log1p(n_alone**2 / n_risked), LEAST_THRESHOLD)


def _choose_weighting(training: TrainingData) -> Weighting | None:
    """Return how counts become T, or None if T is presence alone."""
    if training.counting.repeats == "once":
        return None
    totals = training.blocks.sum(_sum_totals)
    weighting = Weighting(to_shares(totals), training.event_size)
    # Like presence, each code's values get a mean square that equals their mean. The sums for
    # independent codes then vary as a Poisson count does.
    sums, squares = training.blocks.sum(_sum_values, weighting)
    return weighting._replace(scales=sums / np.maximum(squares, kernels.TINY))


def _weigh_block(block: TrainingBlock, weighting: Weighting | None) -> tuple[Rows, NDArray]:
    """Return a block of T, and the length of each record.

    T is presence, or else log1p of a code's events beyond its usual share of the record, since a
    long record has most codes anyway.
    """
    totals = block.totals
    if weighting is None:
        return totals.with_counts(np.ones(len(totals.counts))), np.diff(totals.indptr)
    codes = totals.codes[:, 0]
    usual_shares = totals.with_counts(weighting.frequencies.take(codes))
    usual = usual_shares.scale_rows(totals.sums_by_row(totals.counts))
    values = np.log1p(np.maximum(totals.counts - usual.counts, 0) / weighting.event_size)
    if weighting.scales is not None:
        values *= weighting.scales.take(codes)
    matrix = totals.with_counts(values).matrix.copy()
    matrix.eliminate_zeros()
    n_events = block.sizes[:, 0]
    return Rows.from_sparse(matrix), n_events / weighting.event_size


def _sum_totals(block: TrainingBlock) -> Floats:
    """Return each code's events in a block."""
    return kernels.rmatvec(block.totals, np.ones(len(block.totals)), block.n_threads)


def _sum_values(block: TrainingBlock, weighting: Weighting) -> list[Floats]:
    """Return the sums of T's columns, and of their squares."""
    rows, _ = _weigh_block(block, weighting)
    ones = np.ones(len(rows))
    return [kernels.rmatvec(rows, ones, block.n_threads, squared) for squared in (False, True)]


def _index_block(block: TrainingBlock, weighting: Weighting | None) -> tuple[PairIndex, tuple]:
    """Index a block of T. Also return each stratum's totals by code, and its number of pairs."""
    rows, lengths = _weigh_block(block, weighting)
    rows, patients = _cut_long_records(rows)
    strata = np.minimum(length_strata(lengths[patients]), MAX_STRATA - 1)
    n_pairs = rows.sums_by_row(rows.counts) ** 2 - rows.sums_by_row(rows.counts**2)
    keys = strata.repeat(np.diff(rows.indptr)) * rows.n_codes + rows.codes[:, 0]
    totals = np.bincount(keys, rows.counts, MAX_STRATA * rows.n_codes).reshape(MAX_STRATA, -1).T
    return PairIndex.from_rows(rows), (totals, np.bincount(strata, n_pairs.clip(min=0), MAX_STRATA))


def _cut_long_records(rows: Rows) -> tuple[Rows, Integers]:
    """Cut each record of over LONGEST_RECORD codes into pieces, by a hash of each code.

    Return the short records and then the pieces, and for each of those the row that it came from.
    """
    is_long = np.diff(rows.indptr) > LONGEST_RECORD
    if not is_long.any():
        return rows, np.arange(len(rows))
    long_rows = rows.select(is_long)
    lengths = np.diff(long_rows.indptr)
    n_pieces = -(-lengths // LONGEST_RECORD)
    codes = long_rows.codes[:, 0]
    # The hash is of the record's sum of codes, in the high bits, and the code, in the low ones.
    record_keys = long_rows.sums_by_row(codes).astype(np.uint64).repeat(lengths) << 32
    hashes = mix_bits(record_keys + codes.astype(np.uint64)) >> 33
    first_pieces = (n_pieces.cumsum() - n_pieces).repeat(lengths)
    numbers = first_pieces + hashes.astype(np.int64) % n_pieces.repeat(lengths)
    pieces = csr_array((long_rows.counts, (numbers, codes)), (n_pieces.sum(), rows.n_codes))
    patients = np.append(np.flatnonzero(~is_long), np.flatnonzero(is_long).repeat(n_pieces))
    return Rows.from_sparse(vstack([rows.select(~is_long).matrix, pieces], format="csr")), patients


def _count_stripe(indexes: Sequence[PairIndex], codes: range, n_threads: int | None) -> csr_array:
    """Return the rows for `codes` of TᵀT, above its diagonal."""
    n_threads = kernels.thread_count(n_threads, sum(len(index.codes) for index in indexes))
    return kernels.cooccurrence(indexes, codes, n_threads).matrix


def _count_links(block: TrainingBlock) -> csr_array:
    """Return (codes, codes): how many of a block's cells have each pair, in one order."""
    n_codes = block.totals.n_codes
    links = csr_array((n_codes + 1, n_codes + 1))  # the last stands for the codes not in use
    for cells, numbers in block.links:
        numbers = np.where(numbers < 0, n_codes, numbers).astype(np.int32)
        columns = [numbers[start:].take(cells.codes[:, n]) for n, start in enumerate(cells.offsets)]
        ones = np.ones(len(cells.counts))
        for first, second in combinations(columns, 2):
            # A transpose sorts the cells by their first code, in linear time.
            by_cell = Rows.from_arrays(np.arange(len(first) + 1), first, second, n_codes + 1)
            by_first = by_cell.matrix.tocsc()
            grouped = Rows.from_arrays(by_first.indptr, by_first.data, ones, n_codes + 1)
            links += kernels.totals_by_code(grouped, 0, n_codes + 1, block.n_threads).matrix
    return links[:n_codes, :n_codes]
