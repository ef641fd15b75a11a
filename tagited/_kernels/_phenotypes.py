"""The kernels of sparse phenotypes: pairs of codes, groups of them, and patients' loadings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled
from ._passes import adding_to, busy_threads
from ._rows import BLOCK_WORK_PER_CODE, MIN_BLOCK_WORK, Rows, split_work, waves

# A part's cells, and for each of its codes a row of a `SparseTable`, or -1.
NumberedRows = tuple[Rows, NDArray[np.int32]]


@dataclass(frozen=True)
class SparseTable:
    """What a cell is split by. `assign.hpp` has the arithmetic."""

    lifts: Rows  # (codes, phenotypes), all positive
    priors: Floats  # (phenotypes,), all positive
    n_passes: int
    step: float
    least_share: float


def sparse_loadings(
    parts: Sequence[NumberedRows], table: SparseTable, n_shown: int, n_threads: int
) -> Rows:
    """Return (patients, n_shown): the events that each of the first phenotypes takes."""
    lengths = np.zeros(len(parts[0][0]), np.int64)
    pieces = [
        compiled.assign.loadings(
            parts, table, n_shown, lengths, wave, busy_threads(wave, n_threads)
        )
        for wave in waves(_patient_bounds(parts, 0), n_threads)
        if n_shown
    ]
    return _joined(pieces, lengths, n_shown)


def entry_events(parts: Sequence[NumberedRows], table: SparseTable, n_threads: int) -> Floats:
    """Return the events that each entry of the table takes from all the patients."""
    total = np.zeros((len(table.lifts.counts), 1))
    if len(total):
        bounds = _patient_bounds(parts, len(table.lifts))
        for wave, sums in adding_to(total, np.float64, bounds, n_threads):
            compiled.assign.entry_events(parts, table, sums, wave, busy_threads(wave, n_threads))
    return total[:, 0]


def cooccurrence(by_row: Rows, by_code: Rows, codes: range, n_threads: int) -> Rows:
    """Return these codes' rows of TᵀT, above its diagonal, from T and Tᵀ."""
    lengths = np.zeros(by_row.n_codes, np.int64)
    least_work = max(MIN_BLOCK_WORK, by_row.n_codes)  # a block zeroes a sum for each code
    starts = by_code.indptr[codes.start : codes.stop + 1]
    bounds = codes.start + split_work(starts - starts[0], least_work)
    pieces = [
        compiled.pairs.cooccurrence(by_row, by_code, lengths, wave, busy_threads(wave, n_threads))
        for wave in waves(bounds, n_threads)
    ]
    return _joined(pieces, lengths[codes.start : codes.stop], by_row.n_codes)


def sampled_product(pattern: Rows, left: NDArray, right: NDArray, n_threads: int) -> Floats:
    """Return left rightᵀ at the nonzeros of a pattern."""
    values = np.empty(len(pattern.counts))
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    compiled.pairs.sampled_product(pattern, left, right, values, n_threads)
    return values


def merge_codes(
    excess: Rows, profiles: NDArray, risks: NDArray, precisions: NDArray, rule: Mapping[str, float]
) -> NDArray[np.int32]:
    """Return for each code the first code of its group. `merge.hpp` explains the arguments."""
    homes = np.arange(len(excess), dtype=np.int32)
    if len(excess.counts):
        sizes = profiles @ profiles.sum(axis=0) - (profiles**2).sum(axis=1)
        sums = [np.array(array, order="C") for array in (profiles, risks * precisions, precisions)]
        compiled.merge.merge(excess, sums[0], sums[1], sums[2], sizes, dict(rule), homes)
    return homes


def _patient_bounds(parts: Sequence[NumberedRows], n_codes: int) -> NDArray[np.int64]:
    indptr = np.sum([rows.indptr for rows, _ in parts], axis=0)
    return split_work(indptr, max(BLOCK_WORK_PER_CODE * n_codes, MIN_BLOCK_WORK))


def _joined(pieces: list[tuple[NDArray, NDArray]], lengths: NDArray, n_columns: int) -> Rows:
    columns = np.concatenate([np.empty(0, np.int32), *(piece[0] for piece in pieces)])
    values = np.concatenate([np.empty(0), *(piece[1] for piece in pieces)])
    return Rows.of_matrix(np.append(0, lengths.cumsum()), columns, values, n_columns)
