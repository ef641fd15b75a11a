"""Number ids and codes as they are read."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._tables import canonical_key, count_shared, match_ids, sort_order
from ..._types import Integers, Mask

MAX_CACHED_CELLS = 1 << 21  # each chunk hashes them all again


class Numbering(dict[Any, int]):
    """Gives each distinct key a number, in order of arrival."""

    def add(self, keys: Iterable[Any]) -> Integers:
        """Return the number of each key, adding those that are new."""
        return np.array([self.setdefault(key, len(self)) for key in keys], np.int32)

    @classmethod
    def from_keys(cls, keys: Iterable[Any]) -> "Numbering":
        """Return the numbering of these distinct keys by their positions."""
        return cls((key, number) for number, key in enumerate(keys))

    def to_array(self) -> NDArray:
        return np.fromiter(self, object, len(self))

    def sort(self, chosen: Mask | None = None) -> tuple[NDArray, Integers]:
        """Return the chosen keys sorted, and each number's position among them, or -1."""
        keys = self.to_array()
        order = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        order = order[sort_order(keys[order].tolist())]
        positions = np.full(len(self), -1, np.int32)
        positions[order] = np.arange(len(order))
        return keys[order], positions


class CellCache:
    """The numbers of a column's latest distinct cells, so that a later chunk need not read them.

    Arrow looks them up several times faster than a dict would. Only text and integers are kept.
    """

    def __init__(self) -> None:
        self._texts = pa.array([], pa.large_string())
        self._numbers: Integers = np.empty(0, np.int32)

    def look_up(self, cells: NDArray, read: Callable[[NDArray], Integers]) -> Integers:
        """Return each cell's number. `read` gives those of the cells that are not known."""
        texts = pa.nulls(len(cells), pa.large_string())
        # Arrow refuses mixed types, integers above 64 bits and broken Unicode.
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            typed = pa.array(cells)
            if pa.types.is_string(typed.type) or pa.types.is_integer(typed.type):
                texts = typed.cast(texts.type)
        positions = pc.index_in(texts, self._texts, skip_nulls=True).fill_null(-1).to_numpy()
        is_new = positions < 0
        new_numbers = read(cells[is_new])
        numbers = np.empty(len(cells), np.int32)
        numbers[is_new] = new_numbers
        numbers[~is_new] = self._numbers[positions[~is_new]]
        self._texts = pa.concat_arrays([texts.filter(is_new), self._texts])[:MAX_CACHED_CELLS]
        self._numbers = np.append(new_numbers, self._numbers)[:MAX_CACHED_CELLS]
        return numbers


class IdJoin:
    """Joins a table's ids, chunk by chunk, to those of earlier tables, so that 98 finds 0098."""

    def __init__(self, earlier: list[str]) -> None:
        self.earlier = earlier
        self.seen = set[str]()
        self._by_likeness = {canonical_key(key): key for key in earlier}
        if len(self._by_likeness) < len(earlier):  # 98 and 0098 are two patients, so match exactly
            self._by_likeness = {}

    def respell(self, ids: list[str]) -> list[str]:
        """Return the ids as the earlier tables spell them. `check` says whether that was safe."""
        self.seen.update(ids)
        return [self._by_likeness.get(canonical_key(key), key) for key in ids]

    def check(self, source: str, must_share: bool) -> None:
        """Refuse an ambiguous join and, with `must_share`, one that matches no id."""
        seen = sorted(self.seen)
        rows = match_ids(self.earlier, seen, source, strict=True)
        if must_share:
            count_shared(self.earlier, seen, rows, source)


def expand_spans(starts: NDArray, lengths: NDArray) -> tuple[Integers, Integers]:
    """Concatenate the ranges from each start, and return each element's range and value.

    >>> expand_spans(np.array([5, 2]), np.array([2, 3]))
    (array([0, 0, 1, 1, 1]), array([5, 6, 2, 3, 4]))
    """
    spans = np.repeat(np.arange(len(starts)), lengths)
    offsets = lengths.cumsum() - lengths
    return spans, (starts - offsets)[spans] + np.arange(len(spans))
