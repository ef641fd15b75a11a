"""Adding up counts by coordinates, in memory that follows the distinct coordinates."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MIN_ROWS_TO_MERGE = 1 << 22

# One int32 array of nonnegative numbers per mode, then the float64 counts. The functions here
# replace the arrays in the list one by one, so that no second copy of them all ever exists.
Entries = list[NDArray]


class Tally:
    """Collects entries. Its result does not depend on their order, down to the last bit."""

    def __init__(self, order: int) -> None:
        empty: Entries = [*(np.empty(0, np.int32) for _ in range(order)), np.empty(0)]
        self._parts = [[array] for array in empty]
        # Sums of fractions depend on their order, so these wait until they can be sorted.
        self._fractions = [[array] for array in empty]
        self._merged = self._waiting = 0

    def add(self, columns: Sequence[NDArray], counts: NDArray[np.float64]) -> None:
        entries = [*columns, counts]
        fractional = counts != np.floor(counts)
        if fractional.any():
            for parts, array in zip(self._fractions, entries, strict=True):
                parts.append(array[fractional])
            select(entries, ~fractional)
        for parts, array in zip(self._parts, entries, strict=True):
            parts.append(array)
        self._waiting += len(entries[-1])
        if self._waiting >= max(MIN_ROWS_TO_MERGE, 2 * self._merged):
            entries = _joined(self._parts)
            merge(entries)
            self._parts = [[array] for array in entries]
            self._merged, self._waiting = len(entries[-1]), 0

    def finish(self, places: Sequence[NDArray[np.int32] | None] = ()) -> Entries:
        """Return the sorted totals, after renumbering the first modes through `places`."""
        entries, fractions = _joined(self._parts), _joined(self._fractions)
        if len(fractions[-1]):
            merge(entries)
            select(fractions, np.argsort(fractions[-1]))
            entries = _joined([[entries.pop(0), fractions.pop(0)] for _ in range(len(entries))])
        for mode, place in enumerate(places):
            if place is not None:
                entries[mode] = place[entries[mode]]
        merge(entries)
        return entries


def merge(entries: Entries) -> None:
    """Sort the entries, and add up those with the same coordinates in the order given."""
    n = len(entries[-1])
    if not n:
        return
    select(entries, _stable_order(entries[:-1]))
    first = np.zeros(n, bool)
    first[0] = True
    for mode in range(len(entries) - 1):
        first[1:] |= entries[mode][1:] != entries[mode][:-1]
    if not first.all():
        starts = np.flatnonzero(first)
        totals = np.add.reduceat(entries.pop(), starts)
        select(entries, starts)
        entries.append(totals)


def select(entries: Entries, rows: NDArray) -> None:
    for i in range(len(entries)):
        entries[i] = entries[i][rows]


def _stable_order(columns: list[NDArray]) -> NDArray[np.intp]:
    """Return what `np.lexsort` would, several times sooner.

    Sorting integers is much faster than sorting by them, so each row's position rides in the low
    bits of its key. Modes that do not fit in one key take a pass each, the last ones first.
    """
    n = len(columns[0])
    bits = n.bit_length()
    sizes = [int(column.max()) + 1 for column in columns]
    order, stop = None, len(columns)
    while stop:
        start = stop - 1
        while start and math.prod(sizes[start - 1 : stop]) << bits <= 1 << 63:
            start -= 1
        keys = columns[start].astype(np.int64)
        for mode in range(start + 1, stop):
            keys *= sizes[mode]
            keys += columns[mode]
        if order is not None:
            keys = keys[order]
        keys <<= bits
        keys |= np.arange(n, dtype=np.uint32)
        keys.sort()
        keys &= (1 << bits) - 1
        order, stop = keys if order is None else order[keys], start
        if stop:
            order = order.astype(np.uint32)
        del keys
    assert order is not None
    return order


def _joined(parts: list[list[NDArray]]) -> Entries:
    """Concatenate each list of parts, and let go of it."""
    return [np.concatenate(parts.pop(0)) for _ in range(len(parts))]
