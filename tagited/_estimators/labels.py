"""Reading `y`, `labeled` and `sample_weight` into columns in the order of the tensor."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model import Model, Vocabulary
from .._solvers import Records
from .._survival import to_signed_times
from .._tables import (
    column_values,
    is_missing,
    is_named,
    known_values,
    name_key,
    named_columns,
    split_columns,
)
from .._tensor import CountTensor, as_tensor, match_rows, pop_ids, refuse_leaks
from .._types import Floats, Integers, Mask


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
    y, timed = _with_signed_times(
        y, names or ["y"], lambda name: find_task(name).loss == "survival"
    )
    is_vector = not is_table(y) and np.asarray(y).ndim == 1
    columns, ids = _separate_ids(named_columns(y), id_names, names or [])
    if not is_table(y):
        columns = _name_array_columns(columns.values(), names, is_vector)
    masks = _split_masks(labeled, len(columns))
    for (name, column), mask in zip(columns.items(), masks, strict=True):
        task = find_task(name)
        # Plain numbers would pass for signed times.
        if task.loss == "survival" and name in (names or columns) and name not in timed:
            raise ValueError(f"{name} must be a structured array of the event and the time.")
        mode = Vocabulary.from_tensor(X).mode_number(task.mode)
        # Each series in a mapping has its own index, which may hold the ids.
        source = y[name] if isinstance(y, Mapping) else y
        rows = find_rows(X, source, mode, ids)
        aligned = take_or_mask(column, rows)
        if mask is not None:
            # The mask goes by its own ids or, if it has none, with the column.
            mask_rows = _find_own_rows(X, labeled, source, mode)
            if mask_rows is None:
                mask_rows = rows
                if len(mask) != len(column):
                    raise ValueError(f"labeled has {len(mask)} rows, but {name} has {len(column)}.")
            is_labelled = np.ma.filled(take_or_mask(mask, mask_rows), False)
            if not is_labelled.all():
                aligned = np.ma.masked_array(aligned, ~is_labelled)
        # With one task a gap is more often a failed join than a choice, so it must be declared.
        gaps = np.flatnonzero(is_missing(aligned) & ~np.ma.getmaskarray(aligned))
        if is_vector and len(gaps):
            first = gaps[0] if rows is None else rows[gaps].min()
            raise ValueError(
                f"Input y contains NaN or None, first in row {first}. To fit with unlabelled rows, "
                "pass labeled=mask."
            )
        columns[name] = aligned
    return columns


def _split_masks(labeled: ArrayLike | None, n_tasks: int) -> list[Mask | None]:
    """Return each task's mask, from one that all share or from a column for each."""
    if labeled is None:
        return [None] * n_tasks
    masks = np.atleast_2d(np.asarray(labeled).T)  # (1 or tasks, rows)
    if masks.dtype != bool or masks.ndim != 2 or len(masks) not in (1, n_tasks):
        raise ValueError("labeled must be True or False for each row, or for each row and task.")
    return list(np.broadcast_to(masks, (n_tasks, masks.shape[1])))


def _separate_ids(
    columns: dict[str, NDArray], modes: Collection[str], task_names: list[str]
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


def _name_array_columns(
    columns: Collection[NDArray], names: list[str] | None, is_vector: bool
) -> dict[str, NDArray]:
    """Return an array's columns under the tasks' names, or else as y, or as y0, y1 and so on."""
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
    takes_any_column = any_name or "y" in columns or "y" in tasks
    if len(columns) == len(tasks) == 1 and takes_any_column:
        columns = dict(zip(tasks, columns.values(), strict=True))
    for name, task in tasks.items():
        if len(columns.get(name, ())) != X.shape[task.mode]:
            raise ValueError(f"y needs a column {name!r} of {X.shape[task.mode]} rows.")
        if task.classes:
            new = set(known_values(columns[name]).tolist()) - set(task.classes)
            if new:
                raise ValueError(f"{name} holds {new.pop()!r}, but its classes are {task.classes}.")
    return Records(X, columns, read_weights(X, y, sample_weight))


def read_weights(X: CountTensor, y: Any, sample_weight: Any, mode: int = 0) -> Floats | None:
    """Return the weights in the order of the tensor. If they have no ids, they follow y's rows."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.ndim > 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must have a finite number of at least 0 for each row.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight.")
    if weights.ndim == 0:
        return np.full(X.shape[mode], weights)
    columns = split_columns(y) if is_table(y) else {}
    if isinstance(y, Mapping):  # the weights follow its first column of as many rows
        y = next((column for column in columns.values() if len(column) == len(weights)), ())
    rows = _find_own_rows(X, sample_weight, y, mode)
    if rows is None:
        rows = find_rows(X, y, mode, columns)
        size = X.shape[mode] if rows is None else len(y)
        if len(weights) != size:
            raise ValueError(f"sample_weight has {len(weights)} rows, but y has {size}.")
    return np.ma.filled(take_or_mask(weights, rows), 0)


def find_rows(
    X: CountTensor, table: Any, mode: int, columns: Mapping[str, Any] | None = None
) -> Integers | None:
    """Return the table's row for each of a mode's labels, or None if the table has no ids.

    The ids are one of `columns` that is named like the mode, or else the table's pandas index.
    """
    ids = pop_ids(X, table, dict(columns or {}), mode)
    if ids is None or X.labels is None:
        return None
    rows = match_rows(X, column_values(ids), "The table of labels", mode)
    n_lacking = (rows < 0).sum()
    if len(rows) == len(ids) and n_lacking:
        raise ValueError(
            f"The labels have as many rows as X, but lack {n_lacking:,} of its ids. If both "
            "were split by position, first put the labels in the tensor's order. If not, drop the "
            "rows of other patients."
        )
    return rows


def _find_own_rows(X: CountTensor, values: Any, y: Any, mode: int) -> Integers | None:
    """Return `find_rows` of a mask or of weights, or None if they go with y's rows.

    They do if they have y's pandas index, which beside a column of ids is only row numbers.
    """
    index: Any = getattr(values, "index", None)
    has_same_index = hasattr(index, "identical") and index.identical(getattr(y, "index", None))
    return None if has_same_index else find_rows(X, values, mode)


def take_or_mask(column: NDArray, rows: Integers | None) -> NDArray:
    """Gather a column, and mask row -1. Unlike NaN, a mask leaves whole numbers whole."""
    if rows is None:
        return column
    return np.ma.masked_array(column[rows], rows < 0) if (rows < 0).any() else column[rows]


def is_table(values: Any) -> bool:
    """Whether this is a frame or a mapping of columns, and not an array or a series."""
    return isinstance(values, Mapping) or hasattr(values, "columns")


def outcome_names(y: Any) -> list[str]:
    """Return the names that y gives its columns, if any."""
    if isinstance(y, Mapping):
        return [name for key, column in y.items() for name in (str(key), *outcome_names(column))]
    if hasattr(y, "columns"):
        return list(map(str, y.columns))
    fields = getattr(getattr(y, "dtype", None), "names", None)  # of a structured array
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
        return _merge_event_and_time(pairs, name)[name]
    # The event is a field of truth values or of that name, wherever it stands, or else the first.
    fields = pairs.dtype.names
    event = max(fields, key=lambda f: (pairs.dtype[f].kind == "b", name_key(f) == "event"))
    [time] = set(fields) - {event}
    return to_signed_times(pairs[event], pairs[time], name)


def _with_signed_times(
    y: Any, names: list[str], is_timed: Callable[[str], bool]
) -> tuple[Any, list[str]]:
    """Return y with a column of signed times for each time to event, and those columns' names."""
    name = names[0]
    if len(names) == 1 and is_timed(name):
        if not is_table(y):
            return read_times(y, name), names
        if {"event", "time"} <= set(map(name_key, split_columns(y))):
            return _merge_event_and_time(y, name), names
    if isinstance(y, Mapping):
        y = split_columns(y)
        timed = [key for key in y if is_timed(key) and is_time_to_event(y[key])]
        if timed:
            return y | {key: read_times(y[key], key) for key in timed}, timed
    if any(map(is_timed, names)):
        raise ValueError("A time to event must be a structured array of the event and the time.")
    return y, []


def _merge_event_and_time(table: Any, name: str) -> Any:
    """Return a table with one column of signed times in place of "event" and "time"."""
    columns = {name_key(key): column for key, column in named_columns(table).items()}
    columns[name] = to_signed_times(columns.pop("event"), columns.pop("time"), name)
    is_pandas = hasattr(table, "assign")  # its index may hold the ids, and so is kept
    return table.iloc[:, :0].assign(**columns) if is_pandas else columns
