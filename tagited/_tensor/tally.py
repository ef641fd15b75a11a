"""Adding up counts by coordinates, in memory that follows the distinct coordinates."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from .._types import Integers, Mask

MIN_ROWS_TO_MERGE = 1 << 22

# One int32 array of nonnegative numbers per mode, then the float64 counts. The functions here
# replace the arrays in the list one by one, so that no second copy of them all ever exists.
Entries = list[NDArray]


class Tally:
    """Collects entries. Its result does not depend on their order, down to the last bit."""

    def __init__(self, order: int) -> None:
        self._wholes = _no_entries(order)
        self._next_merge = MIN_ROWS_TO_MERGE
        # Sums of fractions depend on their order, so these wait until they can be sorted.
        self._fractions = _no_entries(order)

    def add(self, columns: Sequence[NDArray], counts: NDArray) -> None:
        entries = [*columns, counts]
        if counts.dtype != bool and (fractional := counts != np.floor(counts)).any():
            _extend(self._fractions, [array[fractional] for array in entries])
            select(entries, ~fractional)
        _extend(self._wholes, entries)
        if (n_rows := len(self._wholes[-1])) >= self._next_merge:
            merge(self._wholes)
            # A merge that saved next to nothing is not soon worth repeating.
            growth = 3 if len(self._wholes[-1]) < 0.9 * n_rows else 8
            self._next_merge = max(MIN_ROWS_TO_MERGE, growth * len(self._wholes[-1]))

    def used(self, mode: int, size: int) -> Mask:
        """Return which of a mode's numbers some entry has."""
        used = np.zeros(size, bool)
        used[self._wholes[mode]] = used[self._fractions[mode]] = True
        return used

    def keep(self, is_kept: Mask) -> None:
        """Drop the entries whose first number is not kept."""
        for entries in (self._wholes, self._fractions):
            select(entries, is_kept[entries[0]])

    def renumber(self, mode: int, places: Integers) -> None:
        """Move each of a mode's numbers to its place, and drop its entries if that is -1."""
        for entries in (self._wholes, self._fractions):
            entries[mode] = places[entries[mode]]
            if places.min(initial=0) < 0:
                select(entries, entries[mode] >= 0)

    def find(self, masks: Mapping[int, Mask]) -> tuple[NDArray, float]:
        """Return the first number of each entry that is in every mode's mask, and their total."""
        firsts = []
        total = 0.0
        for entries in (self._wholes, self._fractions):
            rows = np.all([mask[entries[mode]] for mode, mask in masks.items()], axis=0)
            firsts.append(entries[0][rows])
            total += entries[-1][rows].sum()
        return np.concatenate(firsts), total

    def finish(self, places: Sequence[Integers] = ()) -> Entries:
        """Hand over the sorted totals, after renumbering the first modes through `places`."""
        entries = self._wholes
        fractions = self._fractions
        whole = not len(fractions[-1])
        if not whole:
            merge(entries)
            select(fractions, np.argsort(fractions[-1]))
            _extend(entries, fractions)
            fractions.clear()
        for mode, place in enumerate(places):
            entries[mode] = place[entries[mode]]
        merge(entries, whole)
        return entries


def merge(entries: Entries, whole: bool = True) -> None:
    """Sort the entries, and add up those with the same coordinates; unless `whole`, in order."""
    if not len(entries[-1]):
        return
    widths = [int(array.max()).bit_length() for array in entries]
    if whole and sum(widths) < 64:
        _merge_packed(entries, widths)
    else:
        _merge_in_order(entries)


def _merge_packed(entries: Entries, widths: list[int]) -> None:
    """The usual case: a whole entry fits in one integer, and integers sort without gathering."""
    keys = np.zeros(len(entries[-1]), np.int64)
    for width in widths:
        keys <<= width
        np.bitwise_or(keys, entries.pop(0), out=keys, dtype=np.int64, casting="unsafe")
    keys.sort()
    counts = _pop_bits(keys, widths[-1], np.float64)
    first = np.concatenate([[True], keys[1:] != keys[:-1]])
    counts = np.add.reduceat(counts, np.flatnonzero(first))
    keys = keys[first]
    columns = [_pop_bits(keys, width, np.int32) for width in widths[-2::-1]]
    entries += [*columns[::-1], counts]


def _pop_bits(keys: Integers, width: int, dtype: type) -> NDArray:
    low: NDArray = np.empty(len(keys), dtype)
    np.bitwise_and(keys, (1 << width) - 1, out=low, casting="unsafe")
    keys >>= width
    return low


def _merge_in_order(entries: Entries) -> None:
    select(entries, _stable_order(entries[:-1]))
    first = np.zeros(len(entries[-1]), bool)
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


def _stable_order(columns: list[NDArray]) -> Integers:
    """Return what `np.lexsort` would, several times sooner.

    Sorting integers is much faster than sorting by them, so each row's position rides in the low
    bits of its key. Modes that do not fit in one key take a pass each, the last ones first.
    """
    n = len(columns[0])
    bits = n.bit_length()
    sizes = [int(column.max()) + 1 for column in columns]
    order = None
    stop = len(columns)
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
        order = keys if order is None else order[keys]
        stop = start
        if stop:
            order = order.astype(np.uint32)
        del keys
    assert order is not None
    return order


def _no_entries(order: int) -> Entries:
    return [*(np.empty(0, np.int32) for _ in range(order)), np.empty(0)]


def _extend(entries: Entries, more: Entries) -> None:
    """Append, keeping each array as the start of a larger one whose rest costs nothing until used.

    Many small parts, joined later, would leave their memory with the allocator.
    """
    for i, tail in enumerate(more):
        start = len(entries[i])
        stop = len(entries[i]) + len(tail)
        room = entries[i].base
        if room is None or len(room) < stop:
            room = np.empty(2 * stop, entries[i].dtype)
            room[:start] = entries[i]
        room[start:stop] = tail
        entries[i] = room[:stop]
