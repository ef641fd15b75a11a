"""Columns of covariates and outcomes, from frames, series, mappings and arrays."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ._frames import missing_values
from ._labels import texts


def named_columns(table: Any, categories_as_text: bool = False) -> dict[str, NDArray]:
    """Return a table's columns by name, each as `column_values` gives it."""
    native = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame):
        table = {name: native[name].to_native() for name in native.columns}
    elif isinstance(native, nw.Series):
        table = {native.name or "x0": table}
    elif not isinstance(table, Mapping):
        array = _array(table)
        if array.ndim not in (1, 2):
            raise ValueError(f"A table must have rows and columns, not shape {array.shape}.")
        table = {f"x{i}": column for i, column in enumerate(np.atleast_2d(array.T))}
    columns = {str(name): column_values(column) for name, column in table.items()}
    for name, column in table.items():
        if categories_as_text and str(getattr(column, "dtype", "")) == "category":
            values = columns[str(name)].tolist()
            pairs = zip(values, texts(columns[str(name)]), strict=True)
            columns[str(name)] = _plain_values([None if _absent(v) else text for v, text in pairs])
    return columns


def column_values(column: Any) -> NDArray:
    """Return numbers in their own type, with NaN where missing, or else text, with None."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        values = zip(series.to_list(), missing_values(series), strict=True)
        return _plain_values([None if absent else value for value, absent in values])
    array = _array(column)
    if array.ndim != 1:
        raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return np.asarray(array)
    return _plain_values(array.tolist())


def _plain_values(values: list) -> NDArray:
    """Return numbers if all the values that are not missing are numbers, or else text."""
    values = [None if _absent(value) else value for value in values]
    if all(value is None or isinstance(value, Number | np.bool) for value in values):
        numbers = np.array([np.nan if value is None else value for value in values])
        return numbers.astype(np.float64) if numbers.dtype == object else numbers
    return np.array([None if value is None else str(value) for value in values], dtype=object)


def index_named(table: Any, name: str) -> NDArray | None:
    """Return the values of a pandas index that has this name."""
    index = getattr(table, "index", None)
    return np.asarray(index) if getattr(index, "name", None) == name else None


def _absent(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA will not say.
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool) and same)


def _array(values: Any) -> NDArray:
    return values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)
