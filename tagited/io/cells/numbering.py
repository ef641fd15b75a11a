"""Number ids and codes as they are read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._tables import canonical_key, count_shared, match_ids, sort_order
from ..._types import Integers, Mask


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
