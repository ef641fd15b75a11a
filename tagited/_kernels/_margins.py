"""A tensor's margins: each row's nonzeros by their code in one mode, which has `size` codes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from ._dispatch import compiled
from ._rows import Rows, allocate_tallies


def distinct_codes(rows: Rows, mode: int, size: int, n_threads: int) -> NDArray[np.int64]:
    """Return (rows,): how many codes each row has."""
    return _count_multiplicities(rows, mode, size, np.empty(0), n_threads)


def multiplicities(rows: Rows, sizes: Sequence[int], n_threads: int) -> Floats:
    """Return (nonzeros,): the product over the modes of how often its row has a nonzero's code."""
    products = np.ones(len(rows.counts))
    for mode, size in enumerate(sizes):
        _count_multiplicities(rows, mode, size, products, n_threads)
    return products


def totals_by_code(rows: Rows, mode: int, size: int, n_threads: int) -> Rows:
    """Return each row's total for each of its codes."""
    starts = np.append(0, distinct_codes(rows, mode, size, n_threads).cumsum())
    codes = np.empty(starts[-1], np.int32)
    totals = np.empty(starts[-1])
    if len(codes):
        entries = rows.indptr, rows.codes[:, mode], rows.counts
        tallies = allocate_tallies(size, rows.fine_bounds, n_threads)
        compiled.margins.totals(*entries, starts, codes, totals, tallies, rows.fine_bounds)
    return Rows.from_arrays(starts, codes, totals, size)


def _count_multiplicities(
    rows: Rows, mode: int, size: int, products: NDArray, n_threads: int
) -> NDArray:
    """Return each row's number of distinct codes.

    Unless `products` is empty, also multiply it, in place, by how often each nonzero's row has that
    nonzero's code.
    """
    distinct = np.zeros(len(rows), np.int64)
    tallies = allocate_tallies(size, rows.fine_bounds, n_threads)
    if len(rows.counts):
        codes = rows.codes[:, mode]
        bounds = rows.fine_bounds
        compiled.margins.multiplicities(rows.indptr, codes, distinct, products, tallies, bounds)
    return distinct
