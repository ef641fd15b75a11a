"""Reading `y` and `labeled` into one column per task, in the order of the tensor."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._metrics import is_competing
from .._model import Endpoint
from .._tensor import CountTensor, column_values, is_missing, name_key, named_columns, refuse_leaks
from .._types import Floats, Integers


def target_columns(
    X: CountTensor,
    y: Any,
    labeled: ArrayLike | None,
    names: list[str] | None,
    mode_of: Callable[[str], int],
    is_timed: Callable[[str], bool],
) -> dict[str, NDArray]:
    """Return y's columns, with a missing value wherever a label is unknown.

    Columns without names of their own take `names`. A vector is named "y". Labels that come with
    ids are joined by them, and the others go by position. A time to event becomes one column of
    `signed_times`.
    """
    # In a table, a column with the name of a mode holds ids.
    is_table = isinstance(y, Mapping) or hasattr(y, "columns")
    id_keys = set(map(name_key, X.modes if is_table else ()))
    refuse_leaks([name for name in outcome_names(y) if name_key(name) not in id_keys], X)
    y = _with_signed_times(y, names, is_timed)
    named = isinstance(y, Mapping) or hasattr(y, "columns")
    is_vector = not named and np.asarray(y).ndim == 1
    columns = {"y": column_values(y)} if is_vector else named_columns(y)
    modes = set(map(name_key, X.modes))
    id_names = [name for name in columns if name_key(name) in modes and name not in (names or [])]
    ids = {name: columns.pop(name) for name in id_names if named}
    if not columns:
        taken = f" but {id_names}, which are ids, as X has modes of those names" if ids else ""
        raise ValueError(f"y has no columns{taken}.")
    if not named and (names or not is_vector):
        names = names or [f"y{number}" for number in range(len(columns))]
        if len(names) != len(columns):
            raise ValueError(f"y has {len(columns)} columns, but the tasks are {names}.")
        columns = dict(zip(names, columns.values(), strict=True))

    masks = np.ones((1, 1), bool) if labeled is None else np.atleast_2d(np.asarray(labeled).T)
    if masks.dtype != bool or masks.ndim != 2 or len(masks) not in (1, len(columns)):
        raise ValueError("labeled must be True or False for each row, or for each row and task.")
    masks = np.broadcast_to(masks, (len(columns), masks.shape[1]))
    sources = {str(name): own for name, own in y.items()} if isinstance(y, Mapping) else {}
    for (name, column), mask in zip(columns.items(), masks, strict=True):
        mode = mode_of(name)
        rows = rows_of(X, sources.get(name, y), dict(ids), mode)
        if labeled is not None:
            mask_rows = rows_of(X, labeled, {}, mode)
            if mask_rows is None and len(mask) != len(column):
                raise ValueError(f"labeled has {len(mask)} rows, but {name} has {len(column)}.")
            mask = np.ma.filled(joined(mask, rows if mask_rows is None else mask_rows), False)
        column = joined(column, rows)
        # With one task a gap is more often a failed join than a choice, so it must be declared.
        if is_vector and (gaps := is_missing(column) & ~np.ma.getmaskarray(column) & mask).any():
            raise ValueError(
                f"Input y contains NaN or None, first in row {gaps.argmax()}. To fit with "
                "unlabelled rows, pass labeled=mask."
            )
        columns[name] = column if mask.all() else np.ma.masked_array(column, ~mask)
    return columns


def outcome_names(y: Any) -> list[str]:
    """Return the names that y gives its columns, if any."""
    if isinstance(y, Mapping):
        return [name for key, column in y.items() for name in (str(key), *outcome_names(column))]
    if hasattr(y, "columns"):
        return list(map(str, y.columns))
    fields = getattr(getattr(y, "dtype", None), "names", None)
    return list(fields or map(str, filter(None, [getattr(y, "name", None)])))


def _with_signed_times(y: Any, names: list[str] | None, is_timed: Callable[[str], bool]) -> Any:
    only = names[0] if names else "y"
    if len(names or "y") == 1 and is_timed(only):
        keys = set(
            map(name_key, map(str, y if isinstance(y, Mapping) else getattr(y, "columns", ())))
        )
        if not keys:
            return paired_times(y, only)
        if {"event", "time"} <= keys:
            columns = {name_key(name): own for name, own in named_columns(y).items()}
            times = signed_times(columns.pop("event"), columns.pop("time"), only)
            is_pandas = hasattr(y, "assign")  # whose index may hold the ids
            return (
                y.iloc[:, :0].assign(**columns, **{only: times})
                if is_pandas
                else columns | {only: times}
            )
    if isinstance(y, Mapping):
        timed = [name for name, own in y.items() if is_timed(str(name)) and is_pair(own)]
        if timed:
            return dict(y) | {name: paired_times(y[name], str(name)) for name in timed}
    if any(map(is_timed, names or ["y"])):
        raise ValueError("A time to event must be a structured array of the event and the time.")
    return y


def is_pair(values: Any) -> bool:
    fields = getattr(getattr(values, "dtype", None), "names", None)
    return len(fields or ()) == 2 or {"event", "time"} == set(
        map(name_key, map(str, getattr(values, "columns", ())))
    )


def paired_times(pairs: Any, name: str) -> Any:
    if not is_pair(pairs):
        raise ValueError(f"{name} must be a structured array of the event and the time.")
    if hasattr(pairs, "columns"):
        return _with_signed_times(pairs, [name], lambda _: True)[name]
    # The event is a field of truth values or of that name, wherever it stands, or else the first.
    fields = sorted(
        pairs.dtype.names, key=lambda f: (pairs.dtype[f].kind != "b", name_key(f) != "event")
    )
    return signed_times(pairs[fields[0]], pairs[fields[1]], name)


def signed_times(events: NDArray, times: NDArray, name: str) -> NDArray:
    """Return t for the event, −t for censoring, −ti for a competing event, and NaN if unknown."""
    unknown = is_missing(events) | is_missing(times)
    events, times = (np.where(unknown, 0, np.ma.getdata(each)) for each in (events, times))
    has_times = times.dtype.kind in "iuf" and ((times >= 0) & (times < np.inf)).all()
    if not (has_times and np.isin(events, (0, 1, 2)).all()):
        raise ValueError(
            f"In {name}, the event must be true or false, or 0 if censored, 1 for the event and 2 "
            "for a competing one; and the time must be finite and at least 0."
        )
    directions = np.array([-1, 1, -1j] if (events == 2).any() else [-1, 1])
    times = np.where(events, np.maximum(times, 1e-300), times)  # an event at 0 keeps its direction
    return np.where(unknown, np.nan, directions[events.astype(int)] * times)


def event_pairs(times: NDArray) -> NDArray:
    """Undo `signed_times`, into a structured array."""
    pairs = np.empty(len(times), [("event", int), ("time", float)])
    pairs["event"], pairs["time"] = (times.real > 0) + 2 * is_competing(times), abs(times)
    return pairs


def rows_of(X: CountTensor, table: Any, columns: dict[str, NDArray], mode: int) -> Integers | None:
    """Return the table's row for each of a mode's labels, or None if the table has no ids."""
    ids = X.ids_beside(table, columns, mode)
    if ids is None or X.labels is None:
        return None
    rows = X.rows_among(ids, "The table of labels", mode)
    if len(rows) == len(ids) and (rows < 0).any():
        raise ValueError(
            f"The labels have as many rows as X, but lack {(rows < 0).sum():,} of its ids. If both "
            "were split by position, first put the labels in the tensor's order. If not, drop the "
            "rows of other patients."
        )
    return rows


def joined(column: NDArray, rows: Integers | None) -> NDArray:
    """Gather a column, and mask row -1. Unlike NaN, a mask leaves whole numbers whole."""
    if rows is None:
        return column
    return np.ma.masked_array(column[rows], rows < 0) if (rows < 0).any() else column[rows]


def scored_labels(
    X: CountTensor, y: Any, sample_weight: ArrayLike | None, endpoint: Endpoint
) -> tuple[NDArray, ArrayLike | None]:
    """Return y and the weights for scikit-learn's `score`, in the order of the tensor."""
    mode, is_timed = endpoint.mode, endpoint.baseline is not None
    columns = list(target_columns(X, y, None, None, lambda _: mode, lambda _: is_timed).values())
    if any(map(np.ma.is_masked, columns)):
        raise ValueError(f"y has no label for some {X.modes[mode]!r} of X.")
    weights = patient_weights(X, y, sample_weight, mode)
    return columns[0] if len(columns) == 1 else np.column_stack(columns), weights


def patient_weights(X: CountTensor, y: Any, sample_weight: Any, mode: int = 0) -> Floats | None:
    """Return the weights in the order of the tensor. Without ids of their own they follow y."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    weights = np.full(X.shape[mode], weights) if weights.ndim == 0 else weights
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must have a finite number of at least 0 for each row.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight.")
    rows = rows_of(X, sample_weight, {}, mode)
    if rows is None:
        rows = rows_of(X, y, named_columns(y) if hasattr(y, "columns") else {}, mode)
        if len(weights) != (size := X.shape[mode] if rows is None else len(y)):
            raise ValueError(f"sample_weight has {len(weights)} rows, but y has {size}.")
    return np.ma.filled(joined(weights, rows), 0)
