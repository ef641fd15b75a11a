"""Columns as plain arrays, in which a missing value is NaN, None or masked."""

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Integers, Mask


def is_missing(column: NDArray) -> Mask:
    """Return whether each value is NaN, None or masked."""
    values = np.ma.getdata(column)
    is_null = values == np.array(None) if values.dtype == object else values != values
    return np.ma.getmaskarray(column) | is_null


def known_values(column: NDArray) -> NDArray:
    """Return the values that are not missing."""
    return np.ma.getdata(column)[~is_missing(column)]


def take_or_missing(column: NDArray, rows: Integers) -> NDArray:
    """Return `column[rows]`, with a missing value for row -1."""
    if rows.min(initial=0) < 0:
        column = np.append(column, [None if column.dtype == object else np.nan])
    return column[rows]


def pad(array: NDArray, size: int, fill: float) -> NDArray:
    """Return a copy of an array that is extended to at least this size."""
    n_more = max(size - len(array), 0)
    return np.concatenate([array, np.full(n_more, fill, array.dtype)])


def to_shares(values: NDArray, axis: int = 0) -> Floats:
    """Scale to a sum of one along an axis. Where the sum is zero, the values stay zero."""
    sums = values.sum(axis=axis, keepdims=True)
    return values / np.where(sums, sums, 1)
