"""Whether a pandas index holds ids to join by, or only row numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import TableError
from .joins import canonical_key
from .keys import NUMBER, clean_texts, name_key, to_texts


def is_default_index(index: Any) -> bool:
    """Whether it is an unnamed RangeIndex of 0, 1, 2 and so on."""
    return index.name is None and getattr(index, "step", 0) == 1 and not index.start


def find_ids_in_index(table: Any, ids: NDArray, mode: str) -> list[str] | None:
    """Return the level of a table's index that shares keys with `ids`, or None to go by position.

    A level that is named like the mode is tried first. An index of other ids is refused.
    """
    index: Any = getattr(table, "index", None)
    levels = [index.get_level_values(level) for level in range(getattr(index, "nlevels", 0))]
    levels = [level for level in levels if not is_default_index(level)]
    if not levels:
        return None
    levels.sort(key=lambda level: name_key(str(level.name)) != name_key(mode))
    id_texts = to_texts(ids)
    forms = set(map(canonical_key, id_texts))
    unmatched = []  # the first key of each level that holds other ids
    for level in levels:
        values = level.to_numpy()
        keys = clean_texts(values)
        may_number_rows = level.dtype.kind in "iu" and level.name in (None, "index")
        is_shared = not forms.isdisjoint(map(canonical_key, keys))
        if is_shared and not (may_number_rows and _are_row_numbers(values, id_texts)):
            return keys
        if not may_number_rows:
            unmatched += keys[:1]
    if unmatched:
        raise TableError(
            f"The table's index shares no id with {mode}: it holds {unmatched[0]!r}, where the "
            f"tensor has {id_texts[0]!r}. To go by position, call reset_index(drop=True)."
        )
    return None


def _are_row_numbers(index: NDArray, ids: list[str]) -> bool:
    """Whether an index holds the row numbers that sorting or filtering left. Raise if unclear."""
    if len(index) != len(ids):  # so the rows cannot go by position
        return False
    numbers = np.array([float(key) if NUMBER.fullmatch(key) else np.nan for key in ids])
    if set(index.tolist()) == set(numbers.tolist()):
        # These are the ids, unless they are also the row numbers in another order.
        is_permutation = np.array_equal(np.sort(index), np.arange(len(index)))
        if not is_permutation or np.array_equal(index, numbers):
            return False
    else:
        # From one row of a sorted cohort to a later one, the id grows at least as the row does.
        order = np.argsort(numbers)
        row_steps = np.diff(index[order])
        offset_steps = np.diff((numbers - index)[order])
        is_in_step = np.all((row_steps >= 0) & (offset_steps >= 0))
        if is_in_step or (index.min() == 0 and 0 not in numbers):
            return True
    raise ValueError(
        "The table's index may hold ids or row numbers. Name it like the tensor's mode to join by "
        "id, or call reset_index(drop=True) to go by position."
    )
