"""Columns of covariates and outcomes, from frames, series, mappings and arrays."""

import re
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ._joins import MissingColumnError, TableError
from ._keys import cleaned, is_null, name_key, texts

# What pandas, R and Arrow call a saved index, and what people call a row number, as `name_key`s.
_SAVED_INDEX = re.compile(r"|unnamed:[0-9.]+|indexlevel[0-9]+|\.\.\.[0-9]+")
_ROW_NAMES = re.compile(r"index|level0|x|obs|#|row(id|no|nr|num|number|names?)?")
_MANY_ROWS = 20  # no measurement counts up from 0 or 1 for so long by chance


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> dict[str, int]:
    """Return the position of each wanted column among a table's own names."""
    keys, positions = [name_key(name) for name in names], {}
    for name in wanted:
        alike = [i for i, key in enumerate(keys) if key == name_key(name)]
        exact = [i for i in alike if names[i] == name]
        if not alike:
            listed = shorten(", ".join(map(repr, names)), 400)
            error = MissingColumnError(
                f"{source} has no column {name!r}. Its columns are: {listed}."
            )
            error.n_columns = len(names)
            raise error
        if len(exact or alike) > 1:
            raise TableError(f"{source} has more than one column named {name!r}.")
        positions[name] = (exact or alike)[0]
    return positions


def with_named_index(frame: nw.DataFrame) -> nw.DataFrame:
    """Return a frame in which the named levels of a pandas index are columns too."""
    index = nw.maybe_get_index(frame)
    levels = [] if index is None else [n for n in index.names if n and n not in frame.columns]
    return nw.from_native(frame.to_native().reset_index(levels)) if levels else frame


def named_columns(table: Any, categories_as_text: bool = False) -> dict[str, NDArray]:
    """Return a table's columns by name, each as `column_values` gives it."""
    native = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame):
        table = {name: native.get_column(name).to_native() for name in native.columns}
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
            columns[str(name)] = _as_text(columns[str(name)].tolist())
    return columns


def column_values(column: Any) -> NDArray:
    """Return numbers in their own type, with NaN where missing, or else text, with None."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _plain_values(series.to_list())
    array = _array(column)
    if array.ndim != 1:
        raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return np.asarray(array)
    return _plain_values(array.tolist())


def is_missing(column: NDArray) -> NDArray[np.bool_]:
    """Find the gaps in what `column_values` gave, masked or not."""
    values = np.ma.getdata(column)
    absent = values == np.array(None) if values.dtype == object else values != values
    return np.ma.getmaskarray(column) | absent


def taken(column: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Gather a column, with a missing value for row -1."""
    if not len(rows) or rows.min() >= 0:
        return column[rows]
    return np.append(column, [None] if column.dtype == object else [np.nan])[rows]


def is_row_number(name: str, column: NDArray) -> bool:
    """Whether a column is a saved index. In a file that is sorted by outcome, it would leak."""
    if _SAVED_INDEX.fullmatch(name_key(name)):
        return True
    if column.dtype.kind not in "iuf" or len(column) < _MANY_ROWS or (column % 1 != 0).any():
        return False
    counts_up = column[0] in (0, 1) and (np.diff(column) == 1).all()
    is_named_so = _ROW_NAMES.fullmatch(name_key(name))
    return bool(counts_up or (is_named_so and len(np.unique(column)) == len(column)))


def missing_values(series: nw.Series) -> NDArray[np.bool_]:
    missing = series.is_null()
    if series.dtype.is_float():
        missing = missing | series.fill_null(0).is_nan()
    return missing.to_numpy().astype(bool)


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _plain_values(values: list) -> NDArray:
    """Return numbers if all the values that are not missing are numbers, or else text."""
    values = [None if is_null(value) else value for value in values]
    if all(value is None or isinstance(value, Number | np.bool) for value in values):
        numbers = np.array([np.nan if value is None else value for value in values])
        return numbers.astype(np.float64) if numbers.dtype == object else numbers
    return _as_text(values)


def _as_text(values: list) -> NDArray[np.object_]:
    return np.array([text if cleaned(text) else None for text in texts(values)], dtype=object)


def _array(values: Any) -> NDArray:
    return values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)
