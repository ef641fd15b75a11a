"""The kernels of sparse phenotypes: pairs of codes, groups of them, and patients' loadings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled
from ._passes import sum_in_waves
from ._rows import BLOCK_WORK_PER_CODE, MIN_BLOCK_WORK, Rows, busy_threads, split_work, waves

# A part's cells, and each of its codes' row in a `SparseTable`, or -1 if it has none.
NumberedRows = tuple[Rows, NDArray[np.int32]]


@dataclass(frozen=True)
class SparseTable:
    """The weights and settings by which a cell's events are split among sparse phenotypes.

    `assign.hpp` has the arithmetic.
    """

    lifts: Rows  # (codes, phenotypes), all positive
    priors: Floats  # (phenotypes,), all positive
    n_passes: int
    step: float
    least_share: float


def sparse_loadings(
    parts: Sequence[NumberedRows], table: SparseTable, n_shown: int, n_threads: int
) -> Rows:
    """Return (patients, n_shown): the events that each of the first phenotypes takes."""
    bounds = _patient_bounds(parts, n_codes=0)
    lengths = np.zeros(bounds[-1], np.int64)  # the kernel stores each patient's number of loadings
    pieces = [
        compiled.assign.loadings(
            parts, table, n_shown, lengths, wave, busy_threads(wave, n_threads)
        )
        for wave in waves(bounds, n_threads)
        if n_shown
    ]
    return _join_pieces(pieces, lengths, n_shown)


def entry_events(parts: Sequence[NumberedRows], table: SparseTable, n_threads: int) -> Floats:
    """Return the events that each entry of the table takes from all the patients."""
    total = np.zeros((len(table.lifts.counts), 1))
    if len(total):
        bounds = _patient_bounds(parts, len(table.lifts))
        for wave, sums in sum_in_waves(total, np.float64, bounds, n_threads):
            compiled.assign.entry_events(parts, table, sums, wave, busy_threads(wave, n_threads))
    return total[:, 0]


class PairIndex(NamedTuple):
    """A matrix with positive values, indexed so that a code's partners are quick to list."""

    codes: NDArray[np.int32]  # row by row, in order; each row's last has its bits inverted
    values: NDArray[np.float32]
    starts: NDArray[np.int64]  # (codes + 1,), in `positions`
    positions: NDArray[np.uint32]  # of the entries, code by code

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        codes = rows.codes[:, 0].copy()
        row_ends = rows.indptr[1:][np.diff(rows.indptr) > 0]
        codes[row_ends - 1] ^= -1
        # Transposing a matrix of the entries' positions sorts those by code.
        by_code = rows.with_counts(np.arange(len(codes), dtype=np.uint32)).matrix.tocsc()
        values = np.maximum(rows.counts.astype(np.float32), np.finfo(np.float32).tiny)
        return cls(codes, values, by_code.indptr.astype(np.int64), by_code.data)


def cooccurrence(indexes: Sequence[PairIndex], codes: range, n_threads: int) -> Rows:
    """Return these codes' rows of TᵀT above its diagonal, where T stacks the indexed matrices."""
    n_codes = len(indexes[0].starts) - 1
    lengths = np.zeros(n_codes, np.int64)
    starts = np.sum([index.starts[codes.start : codes.stop + 1] for index in indexes], axis=0)
    least_work = max(MIN_BLOCK_WORK, n_codes // 4)  # a block zeroes a sum for each code
    bounds = codes.start + split_work(starts - starts[0], least_work)
    pieces = [
        compiled.pairs.cooccurrence(indexes, lengths, wave, busy_threads(wave, n_threads))
        for wave in waves(bounds, n_threads)
    ]
    return _join_pieces(pieces, lengths[codes.start : codes.stop], n_codes)


def sampled_product(pattern: Rows, left: NDArray, right: NDArray, n_threads: int) -> Floats:
    """Return left rightᵀ at the nonzeros of a pattern."""
    values = np.empty(len(pattern.counts))
    left = np.ascontiguousarray(left)
    right = np.ascontiguousarray(right)
    compiled.pairs.sampled_product(pattern, left, right, values, n_threads)
    return values


def merge_codes(
    excess: Rows, profiles: NDArray, risks: NDArray, precisions: NDArray, rule: Mapping[str, float]
) -> NDArray[np.int32]:
    """Return for each code the first code of its group. `merge.hpp` explains the arguments."""
    clusters = np.arange(len(excess), dtype=np.int32)
    if len(excess.counts):
        sizes = profiles @ profiles.sum(axis=0) - (profiles**2).sum(axis=1)
        # Copies, since the kernel adds up each cluster's rows in place.
        profiles, weighted_risks, precisions = (
            np.array(array, order="C") for array in (profiles, risks * precisions, precisions)
        )
        compiled.merge.merge(
            excess, profiles, weighted_risks, precisions, sizes, dict(rule), clusters
        )
    return clusters


def _patient_bounds(parts: Sequence[NumberedRows], n_codes: int) -> NDArray[np.int64]:
    """Return the edges of blocks of patients, each large enough to keep sums for `n_codes`."""
    indptr = np.sum([rows.indptr for rows, _ in parts], axis=0)
    return split_work(indptr, max(BLOCK_WORK_PER_CODE * n_codes, MIN_BLOCK_WORK))


def _join_pieces(pieces: list[tuple[NDArray, NDArray]], lengths: NDArray, n_columns: int) -> Rows:
    """Return the matrix whose nonzeros came wave by wave, as (columns, values), and may be none."""
    columns = np.concatenate([np.empty(0, np.int32), *(columns for columns, _ in pieces)])
    values = np.concatenate([np.empty(0), *(values for _, values in pieces)])
    return Rows.from_arrays(np.append(0, lengths.cumsum()), columns, values, n_columns)
