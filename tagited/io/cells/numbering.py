"""Numbering ids and codes as they stream past."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._tables import count_shared, likeness, matching_ids, sort_order
from ..._types import Integers, Mask


class Numbering(dict[Any, int]):
    """Gives each distinct key a number, in order of arrival."""

    def add(self, keys: Iterable[Any]) -> Integers:
        """Return the number of each key."""
        return np.array([self.setdefault(key, len(self)) for key in keys], np.int32)

    @classmethod
    def of(cls, keys: Iterable[Any]) -> "Numbering":
        return cls((key, number) for number, key in enumerate(keys))

    def to_array(self) -> NDArray:
        return np.fromiter(self, object, len(self))

    def sort(self, chosen: Mask | None = None) -> tuple[NDArray, Integers]:
        """Return the chosen keys in order, and each number's place among them, or -1."""
        keys = self.to_array()
        order = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        order = order[sort_order(keys[order].tolist())]
        places = np.full(len(self), -1, np.int32)
        places[order] = np.arange(len(order))
        return keys[order], places


class Roster:
    """The ids of earlier tables, to which one more is joined while it streams past."""

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids
        self.seen = set[str]()
        by_likeness = dict(zip(map(likeness, ids), ids, strict=True))
        self._only = by_likeness if len(by_likeness) == len(ids) else {}

    def respell(self, ids: list[str]) -> list[str]:
        """Return the ids as the earlier tables spell them. `check` says whether that was safe."""
        self.seen.update(ids)
        return [self._only.get(likeness(key), key) for key in ids]

    def check(self, source: str, must_share: bool) -> None:
        seen = sorted(self.seen)
        rows = matching_ids(self.ids, seen, source, strict=True)
        if must_share:
            count_shared(self.ids, seen, rows, source)


def expand_spans(starts: NDArray, lengths: NDArray) -> tuple[Integers, Integers]:
    """Return, for each place in some runs of places, the number of its run and the place."""
    runs = np.repeat(np.arange(len(starts)), lengths)
    return runs, (starts - (lengths.cumsum() - lengths))[runs] + np.arange(len(runs))
