"""Checking and ordering (coordinate, count) entries. Kernels trust what passes here."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._tables import MAX_COUNT
from .._types import Floats, Integers, Mask
from .tally import merge

MAX_MODE_SIZE = np.iinfo(np.int32).max
MAX_PATIENTS = 10**8  # each costs memory, even with no events


def check_entries(
    coords: NDArray, counts: NDArray, shape: Sequence[int] | None
) -> tuple[Integers, Floats, tuple[int, ...]]:
    """Return int32 coordinates, float64 counts and the shape, or name the first bad entry."""
    if coords.size == 0 and shape is not None:
        coords = coords.reshape(0, len(shape))
    if coords.ndim != 2 or coords.shape[1] < 2:
        raise ValueError(
            f"coords must have shape (entries, order) with order >= 2, not {coords.shape}."
        )
    if counts.shape != (len(coords),):
        raise ValueError(
            f"counts must hold one value for each of {len(coords)} entries, not {counts.shape}."
        )
    for name, array in (("coords", coords), ("counts", counts)):
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")

    def refuse(is_bad: Mask, cause: str) -> None:
        """Raise at the first entry that is marked, in a mask of the counts or the coordinates."""
        if is_bad.any():
            entry = np.nonzero(is_bad)[0][0]
            raise ValueError(
                f"{cause}: entry {entry} at {tuple(coords[entry].tolist())} "
                f"with count {counts[entry]}."
            )

    if coords.dtype.kind == "f":
        refuse(~np.isfinite(coords) | (coords != np.floor(coords)), "An index is not whole")
    refuse(coords < 0, "An index is negative")
    if shape is None:
        if not len(coords):
            raise ValueError("The tensor has no events, so its shape must be given.")
        shape = [int(column.max()) + 1 for column in coords.T]
    shape = tuple(map(operator.index, shape))
    if len(shape) != coords.shape[1]:
        raise ValueError(f"shape {shape} does not fit coords of order {coords.shape[1]}.")
    if min(shape) < 0 or max(shape) > MAX_MODE_SIZE:
        raise ValueError(f"Each mode's size must be from 0 to {MAX_MODE_SIZE}, not {shape}.")
    if shape[0] > MAX_PATIENTS:
        raise ValueError(f"{shape[0]:,} patients are above the limit of {MAX_PATIENTS:,}.")
    for column, size in zip(coords.T, shape, strict=True):
        refuse(column >= size, f"An index is out of range for shape {shape}")

    counts = counts.astype(np.float64, copy=False)
    refuse(~np.isfinite(counts), "A count is NaN or infinite")
    refuse(counts < 0, "Negative values in data are not counts")
    refuse(counts > MAX_COUNT, f"A count is above the limit of {MAX_COUNT:g}")
    return coords.astype(np.int32, copy=False), counts, shape


def canonicalise_entries(coords: Integers, counts: Floats) -> tuple[Integers, Floats]:
    """Sort the entries, add up duplicates and drop zeros. The inputs are left as they are."""
    if not counts.all():
        coords = coords[counts > 0]
        counts = counts[counts > 0]
    if _is_strictly_sorted(coords):  # as a reader's are, which spares a sort and its copies
        return coords, counts.copy()
    entries = [*coords.T, counts]
    merge(entries, whole=False)
    *columns, totals = entries
    return np.column_stack(columns), totals


def _is_strictly_sorted(coords: Integers) -> bool:
    """Whether each row comes after the one before it, in lexicographic order."""
    ahead = np.zeros(len(coords[1:]), bool)
    for column in coords.T[::-1]:
        ahead = (column[1:] > column[:-1]) | (ahead & (column[1:] == column[:-1]))
    return bool(ahead.all())
