"""Lining up the rows of a user's table with a tensor's patients, or with one mode's codes."""

from itertools import compress
from typing import Any

import numpy as np

from .._tables import (
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    Role,
    check_labels,
    clean_texts,
    count_shared,
    find_ids_in_index,
    match_codes,
    match_ids,
    name_key,
    read_keys,
    to_texts,
)
from .._types import Integers
from .storage import PATIENT_MODE, Storage


def pop_ids(X: Storage, table: Any, columns: dict[str, Any], mode: int = PATIENT_MODE) -> Any:
    """Return the ids that come with a table, or None if its rows go by position.

    They are the one of `columns` that is named like the mode, which is removed from that dict, or
    else the table's pandas index.
    """
    name = X.modes[mode]
    for column in columns:
        if name_key(column) == name_key(name):
            return columns.pop(column)
    has_keys = X._has_ids if mode == PATIENT_MODE else X.labels is not None
    if has_keys:
        return find_ids_in_index(table, X._get_labels(mode), name)
    index = getattr(table, "index", None)
    return np.asarray(index) if getattr(index, "name", None) == name else None


def match_rows(
    X: Storage, ids: Any, source: str, mode: int = PATIENT_MODE, must_share: bool = True
) -> Integers:
    """Return where each of a mode's labels stands among the ids of another table, or -1.

    With `must_share`, a table that has none of the labels is refused.
    """
    name = X.modes[mode]
    ids = to_texts(ids)
    labels = to_texts(X._get_labels(mode))
    if labels == ids:
        return np.arange(len(ids))
    if X.labels is None:
        raise ValueError(f"{source} cannot be joined by id: the tensor has no labels.")
    role: Role = "id" if mode == PATIENT_MODE else "code"
    keys, reasons = read_keys(clean_texts(ids), name, role)
    if damaged := list(compress(ids, reasons == LOST_DIGITS)):
        raise ValueError(f"{source}: {damaged[0]} {LOST_DIGITS_ADVICE}.")
    present = np.flatnonzero(reasons == 0)
    keys = check_labels([keys[i] for i in present], len(present), name).tolist()
    if role == "code":
        rows = match_codes(labels, keys, X._origin.systems.get(name))
    else:
        rows = match_ids(labels, keys, source)
    if must_share:
        count_shared(labels, keys, rows, source)
    return np.append(present, -1)[rows]  # so that row -1 stays -1
