"""Numbering ids and codes as they stream past."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import sort_order
from ._text import to_numpy


class Numbering:
    """Gives each distinct text a number, in order of arrival."""

    def __init__(self) -> None:
        self.texts = pa.array([], pa.string())

    def __len__(self) -> int:
        return len(self.texts)

    def add(self, values: pa.Array) -> NDArray[np.int32]:
        """Return the number of each value."""
        encoded = values.dictionary_encode()
        return self.add_distinct(encoded.dictionary)[to_numpy(encoded.indices)]

    def add_distinct(self, values: pa.Array) -> NDArray[np.int32]:
        numbers = np.full(len(values), -1, np.int32)
        if len(values):
            # Hash the new values, which are usually few, and pass the known ones by them.
            found = pc.index_in(self.texts, values)
            numbers[to_numpy(found.drop_null())] = np.flatnonzero(to_numpy(found.is_valid()))
            new = numbers < 0
            numbers[new] = len(self) + np.arange(new.sum())
            self.texts = pa.concat_arrays([self.texts, values.filter(new)])
        return numbers

    def sorted(self, chosen: NDArray[np.bool_] | None = None) -> tuple[NDArray, NDArray[np.int32]]:
        """Return the chosen texts in order, and each number's place among them, or -1."""
        order = to_numpy(pc.sort_indices(self.texts))  # which leaves Python's sort little to do
        if chosen is not None:
            order = order[chosen[order]]
        texts = to_numpy(self.texts.take(order))
        moves = sort_order(texts.tolist())
        order, texts = order[moves], texts[moves]
        places = np.full(len(self), -1, np.int32)
        places[order] = np.arange(len(order))
        return texts, places


def padded(array: NDArray, size: int, fill: float) -> NDArray:
    """Extend an array over a numbering to the size that the numbering has grown to."""
    return np.concatenate([array, np.full(max(size - len(array), 0), fill, array.dtype)])
