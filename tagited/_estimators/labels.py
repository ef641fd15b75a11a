"""Reading `y`, `labeled` and `sample_weight` into columns in the order of the tensor."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model import Model, Vocabulary
from .._solvers import Records
from .._survival import to_signed_times
from .._tables import column_values, is_missing, is_named, known_values, name_key, named_columns
from .._tensor import CountTensor, as_tensor, match_rows, pop_ids, refuse_leaks
from .._types import Floats, Integers


def read_labels(
    X: CountTensor,
    y: Any,
    labeled: ArrayLike | None,
    names: list[str] | None,
    find_task: Callable[[str], Any],
) -> dict[str, NDArray]:
    """Return y's columns in the order of the tensor, with a missing value for an unknown label.

    Labels that come with ids are joined by them, and the others go by position. A time to event
    becomes a signed time. `names` are those of the tasks, if known, and `find_task` returns a
    column's task, for its loss and its mode.
    """
    id_names = X.modes if is_table(y) else ()
    refuse_leaks([name for name in outcome_names(y) if not is_named(name, id_names)], X)
    y = _with_signed_times(y, names or ["y"], lambda name: find_task(name).loss == "survival")
    is_vector = not is_table(y) and np.asarray(y).ndim == 1
    if is_table(y):
        columns, ids = _separate_ids(named_columns(y), X.modes, names or [])
    else:
        columns = _name_array_columns(y, names, is_vector)
        ids = {}
    masks = np.ones((1, 1), bool) if labeled is None else np.atleast_2d(np.asarray(labeled).T)
    if masks.dtype != bool or masks.ndim != 2 or len(masks) not in (1, len(columns)):
        raise ValueError("labeled must be True or False for each row, or for each row and task.")
    # Each series in a mapping has its own index, which may hold the ids.
    series = {str(name): column for name, column in y.items()} if isinstance(y, Mapping) else {}
    for (name, column), mask in zip(columns.items(), cycle(masks)):
        mode = Vocabulary.from_tensor(X).mode_number(find_task(name).mode)
        rows = find_rows(X, series.get(name, y), dict(ids), mode)
        if labeled is not None:
            mask_rows = find_rows(X, labeled, {}, mode)
            if mask_rows is None and len(mask) != len(column):
                raise ValueError(f"labeled has {len(mask)} rows, but {name} has {len(column)}.")
            mask = np.ma.filled(take_or_mask(mask, rows if mask_rows is None else mask_rows), False)
        column = take_or_mask(column, rows)
        # With one task a gap is more often a failed join than a choice, so it must be declared.
        is_gap = is_missing(column) & ~np.ma.getmaskarray(column) & mask
        if is_vector and is_gap.any():
            raise ValueError(
                f"Input y contains NaN or None, first in row {is_gap.argmax()}. To fit with "
                "unlabelled rows, pass labeled=mask."
            )
        columns[name] = column if mask.all() else np.ma.masked_array(column, ~mask)
    return columns


def _separate_ids(
    columns: dict[str, NDArray], modes: Sequence[str], task_names: list[str]
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Return a table's outcomes, and its ids: the other columns that are named like a mode."""
    ids = {
        name: columns.pop(name)
        for name in list(columns)
        if is_named(name, modes) and name not in task_names
    }
    if not columns:
        but_ids = f" but {[*ids]}, which are ids, as X has modes of those names" if ids else ""
        raise ValueError(f"y has no columns{but_ids}.")
    return columns, ids


def _name_array_columns(y: Any, names: list[str] | None, is_vector: bool) -> dict[str, NDArray]:
    """Return an array's columns under the tasks' names, or else as y, or as y0, y1 and so on."""
    columns = [column_values(y)] if is_vector else list(named_columns(y).values())
    if not columns:
        raise ValueError("y has no columns.")
    if not names:
        names = ["y"] if is_vector else [f"y{number}" for number in range(len(columns))]
    if len(names) != len(columns):
        raise ValueError(f"y has {len(columns)} columns, but the tasks are {names}.")
    return dict(zip(names, columns, strict=True))


def read_records(
    model: Model, X: Any, y: Any, labeled: Any, sample_weight: Any, any_name: bool = False
) -> Records:
    """Return patients with a column for each of a fitted model's tasks.

    A single task takes a column that has no name or, with `any_name`, whatever its name.
    """
    X = as_tensor(X)
    tasks = {task.name: task for task in model.head.tasks}
    first_task = model.head.tasks[0]
    columns = read_labels(X, y, labeled, [*tasks], lambda name: tasks.get(name, first_task))
    if len(columns) == len(tasks) == 1 and (any_name or "y" in {*columns, *tasks}):
        columns = dict(zip(tasks, columns.values(), strict=True))
    for name, task in tasks.items():
        if len(columns.get(name, ())) != X.shape[task.mode]:
            raise ValueError(f"y needs a column {name!r} of {X.shape[task.mode]} rows.")
        others = task.classes and set(known_values(columns[name]).tolist()) - set(task.classes)
        if others:
            raise ValueError(f"{name} holds {others.pop()!r}, but its classes are {task.classes}.")
    return Records(X, columns, read_weights(X, y, sample_weight))


def read_weights(X: CountTensor, y: Any, sample_weight: Any, mode: int = 0) -> Floats | None:
    """Return the weights in the order of the tensor. If they have no ids, they follow y's rows."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.ndim == 0:
        weights = np.full(X.shape[mode], weights)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must have a finite number of at least 0 for each row.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight.")
    rows = find_rows(X, sample_weight, {}, mode)
    if rows is None:
        rows = find_rows(X, y, named_columns(y) if hasattr(y, "columns") else {}, mode)
        size = X.shape[mode] if rows is None else len(y)
        if len(weights) != size:
            raise ValueError(f"sample_weight has {len(weights)} rows, but y has {size}.")
    return np.ma.filled(take_or_mask(weights, rows), 0)


def find_rows(
    X: CountTensor, table: Any, columns: dict[str, NDArray], mode: int
) -> Integers | None:
    """Return the table's row for each of a mode's labels, or None if the table has no ids."""
    ids = pop_ids(X, table, columns, mode)
    if ids is None or X.labels is None:
        return None
    rows = match_rows(X, ids, "The table of labels", mode)
    if len(rows) == len(ids) and (rows < 0).any():
        raise ValueError(
            f"The labels have as many rows as X, but lack {(rows < 0).sum():,} of its ids. If both "
            "were split by position, first put the labels in the tensor's order. If not, drop the "
            "rows of other patients."
        )
    return rows


def take_or_mask(column: NDArray, rows: Integers | None) -> NDArray:
    """Gather a column, and mask row -1. Unlike NaN, a mask leaves whole numbers whole."""
    if rows is None:
        return column
    return np.ma.masked_array(column[rows], rows < 0) if (rows < 0).any() else column[rows]


def is_table(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(values, "columns")


def outcome_names(y: Any) -> list[str]:
    """Return the names that y gives its columns, if any."""
    if isinstance(y, Mapping):
        return [name for key, column in y.items() for name in (str(key), *outcome_names(column))]
    if hasattr(y, "columns"):
        return list(map(str, y.columns))
    fields = getattr(getattr(y, "dtype", None), "names", None)
    name = getattr(y, "name", None)  # of a series
    return list(fields or ([str(name)] if name else []))


def is_time_to_event(values: Any) -> bool:
    """Whether this is a structured array of two fields, or a frame of "event" and "time"."""
    if hasattr(values, "columns"):
        return set(map(name_key, outcome_names(values))) == {"event", "time"}
    return not is_table(values) and len(outcome_names(values)) == 2


def read_times(pairs: Any, name: str) -> Any:
    """Return the `to_signed_times` of a time to event."""
    if not is_time_to_event(pairs):
        raise ValueError(f"{name} must be a structured array of the event and the time.")
    if is_table(pairs):
        return _with_signed_times(pairs, [name], lambda _: True)[name]
    # The event is a field of truth values or of that name, wherever it stands, or else the first.
    event, time = sorted(
        pairs.dtype.names, key=lambda f: (pairs.dtype[f].kind != "b", name_key(f) != "event")
    )
    return to_signed_times(pairs[event], pairs[time], name)


def _with_signed_times(y: Any, names: list[str], is_timed: Callable[[str], bool]) -> Any:
    """Return y with the event and the time of each survival task as one column of signed times."""
    name = names[0]
    if len(names) == 1 and is_timed(name):
        if not is_table(y):
            return read_times(y, name)
        keys = {name_key(str(column)) for column in getattr(y, "columns", y)}
        if {"event", "time"} <= keys:
            columns = {name_key(key): column for key, column in named_columns(y).items()}
            columns[name] = to_signed_times(columns.pop("event"), columns.pop("time"), name)
            is_pandas = hasattr(y, "assign")  # whose index may hold the ids
            return y.iloc[:, :0].assign(**columns) if is_pandas else columns
    if isinstance(y, Mapping):
        timed = [key for key in y if is_timed(str(key)) and is_time_to_event(y[key])]
        if timed:
            return {**y, **{key: read_times(y[key], str(key)) for key in timed}}
    if any(map(is_timed, names)):
        raise ValueError("A time to event must be a structured array of the event and the time.")
    return y
