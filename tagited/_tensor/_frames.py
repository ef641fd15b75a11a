"""Reading columns out of pandas, Polars and Arrow frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray


def frame_entries(
    frame: Any, modes: Sequence[str], count: str | None
) -> tuple[NDArray[np.int32], NDArray, list[NDArray]]:
    """Return the coordinates, the counts and each mode's sorted labels."""
    table = nw.from_native(frame, eager_only=True)
    if isinstance(modes, str) or len(modes) < 2:
        raise ValueError(f"modes must list the patient's column and a code's, not {modes!r}.")
    for name in [*modes, *([] if count is None else [count])]:
        if name not in table.columns:
            raise ValueError(f"The frame has no column {name!r}; it has {table.columns}.")
        missing = _missing(table[name])
        if missing.any():
            raise ValueError(f"Column {name!r} has no value in row {missing.argmax()}.")
    if count is not None and not table[count].dtype.is_numeric():
        raise TypeError(f"Column {count!r} must hold numbers, not {table[count].dtype}.")

    coords, labels = np.empty((len(table), len(modes)), np.int32), []
    for mode, name in enumerate(modes):
        column = table[name] if table[name].dtype.is_numeric() else table[name].cast(nw.String)
        distinct = column.unique().sort()
        if len(distinct):
            coords[:, mode] = column.replace_strict(
                distinct.to_list(), list(range(len(distinct))), return_dtype=nw.Int32
            ).to_numpy()
        labels.append(distinct.to_numpy())
    counts = np.ones(len(table)) if count is None else table[count].cast(nw.Float64).to_numpy()
    return coords, counts, labels


def named_columns(table: Any) -> dict[str, NDArray]:
    """Return a frame's, a mapping's or an array's columns by name.

    Numbers keep their type, with NaN where missing; anything else is text, with None.
    """
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return {str(name): _series_values(frame[name]) for name in frame.columns}
    if not isinstance(table, Mapping):
        array = np.asarray(table, dtype=None if isinstance(table, np.ndarray) else object)
        if array.ndim not in (1, 2):
            raise ValueError(f"A table must have rows and columns, not shape {array.shape}.")
        table = {f"x{i}": column for i, column in enumerate(np.atleast_2d(array.T))}
    return {str(name): column_values(column) for name, column in table.items()}


def column_values(column: Any) -> NDArray:
    """Return one column in the form that `named_columns` gives."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _series_values(series)
    array = np.asarray(column, dtype=None if isinstance(column, np.ndarray) else object)
    if array.ndim != 1:
        raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
    if array.dtype.kind in "biuf":
        return array
    return _plain_values([None if value != value else value for value in array.tolist()])


def _series_values(series: nw.Series) -> NDArray:
    missing = _missing(series)
    if series.dtype.is_numeric() and not missing.any() and series.dtype != nw.Decimal:
        return np.array(series.to_list())
    if series.dtype.is_numeric():
        return series.cast(nw.Float64).to_numpy()
    values = zip(series.to_list(), missing, strict=True)
    return _plain_values([None if absent else value for value, absent in values])


def _plain_values(values: list) -> NDArray:
    if all(
        value is None or isinstance(value, int | float | np.number | np.bool) for value in values
    ):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([None if value is None else str(value) for value in values], dtype=object)


def _missing(series: nw.Series) -> NDArray[np.bool_]:
    missing = series.is_null()
    if series.dtype.is_float():
        missing = missing | series.fill_null(0).is_nan()
    return missing.to_numpy().astype(bool)
