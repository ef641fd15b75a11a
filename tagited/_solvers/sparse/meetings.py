"""How much more often than by chance each two codes share a patient, or a cell.

T is patients × codes, and two codes are observed to meet Σ T_i T_j times. Chance is what their
rates give among records of the same length. That is a product of two short profiles, so only the
pairs with an excess are stored.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from ... import _kernels as kernels
from ..._kernels import Rows
from ..._model import length_strata, mix_bits
from ..._types import Floats, Integers
from .training import Block, Training

MAX_STRATA = 48
LISTED_NATS = 3  # a pair with less evidence is taken to meet by chance
LEAST_BAR = 6
TOLERANCE = 0.1  # false pairs that are risked for each code that surely has a partner
LONGEST_RECORD = 256  # a longer one is dealt into pieces, so that its pairs follow its length
STRIPE_ENTRIES = 2**23  # the pairs of so many codes × codes are counted at a time


@dataclass(frozen=True)
class Cooccurrence:
    excess: csr_array  # (codes, codes), symmetric: observed − expected
    profiles: Floats  # (codes, strata): expected = profiles profilesᵀ
    bar: float  # the evidence, in nats, that is beyond chance among so many pairs
    links: csr_array  # (codes, codes), symmetric: the cells that have both


class Values(NamedTuple):
    """A block of T, and the length of each record."""

    rows: Rows
    lengths: NDArray
    n_threads: int


class Incidence(NamedTuple):
    """A block of T and of Tᵀ, in which long records are several rows."""

    by_record: Rows
    by_code: Rows
    n_threads: int


def count_meetings(training: Training) -> Cooccurrence:
    n_codes = training.n_codes
    if training.counting.repeats == "once":
        records = training.blocks.map(_presence)
    else:
        totals = training.blocks.sum(_code_totals)
        frequencies = totals / (totals.sum() or 1)
        records, (sums, squares) = training.blocks.step(_excess, frequencies, training.event_size)
        # Like presence, each code's values get a mean square that equals their mean. By chance,
        # the meetings then vary as a Poisson count does.
        records = records.map(_rescale, sums / np.maximum(squares, kernels.TINY))
    blocks, (totals, pairs) = records.step(_stratify)
    totals, pairs = totals[:, pairs > 0], pairs[pairs > 0]
    possible = np.maximum(totals.sum(axis=0) ** 2 - (totals**2).sum(axis=0), 1e-100)
    profiles = np.ascontiguousarray(totals * np.sqrt(pairs / possible))

    stripes, has_partner = [csr_array((0, n_codes))], np.zeros(n_codes, bool)
    height = max(STRIPE_ENTRIES // max(n_codes, 1), 1)
    for first in range(0, n_codes, height):
        codes = range(first, min(first + height, n_codes))
        stripe = blocks.sum(_cooccurrence, codes)
        expected = kernels.sampled_product(
            Rows.of_sparse(stripe), profiles[first : codes.stop], profiles, training.n_threads
        )
        evidence = poisson_evidence(stripe.data, expected)
        sure = np.flatnonzero(evidence > _bar(n_codes, 0))
        has_partner[first + stripe.indptr.searchsorted(sure, "right") - 1] = True
        has_partner[stripe.indices[sure]] = True
        stripe.data = np.where(evidence > LISTED_NATS, stripe.data - expected, 0)
        stripe.eliminate_zeros()
        stripes.append(stripe.sorted_indices())
    upper = vstack(stripes, format="csr")
    links = training.blocks.sum(_links)
    bar = _bar((~has_partner).sum(), has_partner.sum())
    return Cooccurrence(upper + upper.T, profiles, bar, links + links.T)


def poisson_evidence(observed: NDArray, expected: NDArray) -> Floats:
    """Return the log-likelihood ratio for a rate above the expected one."""
    expected = np.maximum(expected, 1e-100)
    observed = np.maximum(observed, expected)
    return observed * np.log(observed / expected) - observed + expected


def _bar(n_alone: int, n_with_partner: int) -> float:
    """Bonferroni's threshold, over the pairs of codes that are alone: those make false cards."""
    return max(np.log1p(n_alone**2 / (1 + TOLERANCE * n_with_partner)), LEAST_BAR)


def _presence(block: Block) -> Values:
    ones = block.totals.with_counts(np.ones(len(block.totals.counts)))
    return Values(ones, np.diff(ones.indptr), block.n_threads)


def _code_totals(block: Block) -> Floats:
    return kernels.rmatvec(block.totals, np.ones(len(block.totals)), block.n_threads)


def _excess(
    block: Block, frequencies: NDArray, event_size: float
) -> tuple[Values, tuple[NDArray, NDArray]]:
    """Take log1p of a code's events beyond its usual share: a long record has most codes anyway.

    Also return each code's sum and sum of squares.
    """
    totals, n_threads = block.totals, block.n_threads
    usual = totals.with_counts(frequencies.take(totals.codes[:, 0]))
    usual = usual.scaled(totals.sums_by_row(totals.counts))
    excess = (totals.matrix - usual.matrix).maximum(0)
    rows, ones = Rows.of_sparse((excess / event_size).log1p()), np.ones(len(totals))
    sums = kernels.rmatvec(rows, ones, n_threads)
    squares = kernels.rmatvec(rows, ones, n_threads, is_squared=True)
    return Values(rows, block.sizes[:, 0] / event_size, n_threads), (sums, squares)


def _rescale(values: Values, scales: NDArray) -> Values:
    rows = values.rows
    return values._replace(rows=rows.with_counts(rows.counts * scales.take(rows.codes[:, 0])))


def _stratify(values: Values) -> tuple[Incidence, tuple[NDArray, NDArray]]:
    """Also return each stratum's totals by code, and its pairs."""
    records, lengths, n_threads = values
    records, patients = _deal_long_records(records)
    strata = np.minimum(length_strata(lengths[patients]), MAX_STRATA - 1)
    sums = records.sums_by_row(records.counts)
    pairs = np.maximum(sums**2 - records.sums_by_row(records.counts**2), 0)

    by_code = records.matrix.tocsc()
    cells = np.arange(records.n_codes).repeat(np.diff(by_code.indptr)) * MAX_STRATA
    cells += strata.take(by_code.indices)
    totals = np.bincount(cells, by_code.data, records.n_codes * MAX_STRATA).reshape(-1, MAX_STRATA)
    both = Incidence(records, Rows.of_sparse(by_code.T), n_threads)
    return both, (totals, np.bincount(strata, pairs, MAX_STRATA))


def _deal_long_records(records: Rows) -> tuple[Rows, Integers]:
    """Return the pieces, and each one's patient. The deal depends on the record alone."""
    lengths = np.diff(records.indptr)
    n_pieces = np.maximum(-(-lengths // LONGEST_RECORD), 1)
    patients = np.arange(len(records)).repeat(n_pieces)
    if len(patients) == len(records):
        return records, patients
    codes = records.codes[:, 0]
    keys = records.sums_by_row(codes).astype(np.uint64).repeat(lengths) << np.uint64(32)
    hashes = mix_bits(keys + codes.astype(np.uint64)) >> np.uint64(33)
    pieces = (n_pieces.cumsum() - n_pieces).repeat(lengths)
    pieces += hashes.astype(np.int64) % n_pieces.repeat(lengths)
    entries = records.counts, (pieces, codes)
    return Rows.of_sparse(csr_array(entries, (len(patients), records.n_codes))), patients


def _cooccurrence(block: Incidence, codes: range) -> csr_array:
    return kernels.cooccurrence(block.by_record, block.by_code, codes, block.n_threads).matrix


def _links(block: Block) -> csr_array:
    n_codes = block.totals.n_codes
    links = csr_array((n_codes, n_codes))
    for cells, places in block.links:
        n_cells = len(cells.counts)
        # Codes that are not in use go to one more column.
        places = np.where(places < 0, n_codes, places).astype(np.int32)
        incidences = [
            Rows.of_matrix(
                np.arange(n_cells + 1), places.take(offset + codes), np.ones(n_cells), n_codes + 1
            ).matrix
            for offset, codes in zip(cells.offsets, cells.codes.T, strict=True)
        ]
        for first, second in combinations(incidences, 2):
            links += (first.T.tocsr() @ second)[:n_codes, :n_codes]
    return links
