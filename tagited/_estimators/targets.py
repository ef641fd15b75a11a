"""Reading `y` and `labeled` into one column per task."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._tensor import CountTensor, column_values, index_named, named_columns, texts
from .covariates import is_missing


def target_columns(
    X: CountTensor, y: Any, labeled: ArrayLike | None, names: list[str] | None
) -> dict[str, NDArray]:
    """Return y's columns, with a missing value wherever a label is unknown.

    Columns without names of their own take `names`. A vector is named "y".
    """
    named = isinstance(y, Mapping) or hasattr(y, "columns")
    is_vector = not named and np.asarray(y).ndim == 1
    columns = {"y": column_values(y)} if is_vector else named_columns(y)
    ids = {mode: columns.pop(mode) for mode in X.modes if mode in columns.keys() - set(names or [])}
    check_order(X, ids, y, labeled, *(y.values() if isinstance(y, Mapping) else []))
    if not columns:
        raise ValueError("y has no columns.")
    if not named and (names or not is_vector):
        names = names or [f"y{number}" for number in range(len(columns))]
        if len(names) != len(columns):
            raise ValueError(f"y has {len(columns)} columns, but the tasks are {names}.")
        columns = dict(zip(names, columns.values(), strict=True))

    masks = np.ones((1, 1), bool) if labeled is None else np.atleast_2d(np.asarray(labeled).T)
    if masks.dtype != bool or masks.ndim != 2 or len(masks) not in (1, len(columns)):
        raise ValueError("labeled must be True or False for each row, or for each row and task.")
    masks = np.broadcast_to(masks, (len(columns), masks.shape[1]))
    for (name, column), mask in zip(columns.items(), masks, strict=True):
        if labeled is not None and len(mask) != len(column):
            raise ValueError(f"labeled has {len(mask)} rows, but {name} has {len(column)}.")
        # With one task a gap is more often a failed join than a choice, so it must be declared.
        if is_vector and (gaps := is_missing(column) & mask).any():
            raise ValueError(
                f"Input y contains NaN or None, first in row {gaps.argmax()}. To fit with "
                "unlabelled rows, pass labeled=mask."
            )
        if not mask.all():
            columns[name] = np.ma.masked_array(column, ~mask)
    return columns


def check_order(X: CountTensor, ids: dict[str, NDArray], *tables: Any) -> None:
    """Labels go by position, as everywhere in scikit-learn. Ids that come with them must agree."""
    for mode, own in zip(X.modes, X.labels or (), strict=False):
        for given in (ids.get(mode), *(index_named(table, mode) for table in tables)):
            if given is not None and texts(given) != texts(own):
                raise ValueError(
                    f"The labels come with {mode!r} values that differ from the tensor's, or are "
                    "in another order. Order them as X.labels, or use X.reindex(ids)."
                )
