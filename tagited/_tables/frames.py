"""Columns from frames, series, mappings and arrays, without importing their libraries."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from .._types import Integers
from .column import Column
from .errors import MissingColumnError, TableError, shorten
from .joins import find_positions
from .keys import (
    EMPTY,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    Role,
    clean_text,
    is_null,
    name_key,
    read_keys,
    sort_keys,
    to_texts,
)


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> dict[str, int]:
    """Return each wanted column's position in `names`, by exact name or else by `name_key`."""
    keys = [name_key(name) for name in names]
    positions = {}
    for name in wanted:
        wanted_key = name_key(name)
        alike = [i for i, key in enumerate(keys) if key == wanted_key]
        matches = [i for i in alike if names[i] == name] or alike
        if not matches:
            listing = shorten(", ".join(map(repr, names)), 400)
            error = MissingColumnError(
                f"{source} has no column {name!r}. Its columns are: {listing}."
            )
            error.n_columns = len(names)
            raise error
        if len(matches) > 1:
            raise TableError(f"{source} has more than one column named {name!r}.")
        positions[name] = matches[0]
    return positions


def split_columns(table: Any, with_index: bool = False) -> dict[str, Any]:
    """Return a table's columns by name, each in its own library's type.

    An array's are named x0, x1 and so on. `with_index` adds the named levels of a pandas index.
    """
    frame = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    columns = {}
    if isinstance(frame, nw.DataFrame):
        if with_index and nw.maybe_get_index(frame) is not None:
            for name in filter(None, table.index.names):
                columns[name] = table.index.get_level_values(name).to_series()
        for name in frame.columns:
            columns[name] = frame.get_column(name).to_native()
    elif isinstance(frame, nw.Series):
        columns[frame.name or "x0"] = table
    elif isinstance(table, Mapping):
        columns.update(table)
    else:
        array = _as_array(table)
        if array.ndim not in (1, 2):
            raise ValueError(f"A table must have rows and columns, not shape {array.shape}.")
        columns = {f"x{i}": column for i, column in enumerate(np.atleast_2d(array.T))}
    return {str(name): column for name, column in columns.items()}


def is_categorical(values: Any) -> bool:
    """Whether a column's type says that it holds categories."""
    series = _as_series(values)
    if series is None:
        return hasattr(values, "categories")
    return series.dtype in (nw.Categorical, nw.Enum)


def factorise(values: Any) -> tuple[NDArray, NDArray]:
    """Factorise a column: return its distinct cells, and each row's position among them."""
    series = _as_series(values)
    if series is None:
        array = _as_vector(values)
        if array.dtype.kind in "biufmM" and not np.ma.is_masked(array):
            return np.unique(np.asarray(array), return_inverse=True)
        return factorise_objects(array.tolist())
    dtype = series.dtype
    if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        return np.unique(series.to_numpy(), return_inverse=True)
    if series.implementation.is_pandas_like() and dtype not in (nw.Unknown, nw.Object):
        indices, distinct = values.factorize()
        cells = _as_objects([*distinct.tolist(), None])
        return cells, indices % len(cells)  # a missing value's -1 becomes the place of None
    if len(series) and dtype in (nw.String, nw.Categorical, nw.Enum):
        series = series.cast(nw.String).fill_null("")
        words = series.unique().to_list()
        indices = series.replace_strict(words, list(range(len(words))), return_dtype=nw.Int32)
        return _as_objects(words), indices.to_numpy()
    return factorise_objects(series.to_list())


def factorise_objects(cells: Iterable[Any]) -> tuple[NDArray, NDArray]:
    """Factorise Python objects, which keep the order of their first appearance."""
    positions: dict[Any, int] = {}
    try:
        indices = [positions.setdefault(cell, len(positions)) for cell in cells]
    except TypeError as error:
        raise TableError(f"A cell must hold text, a number or a date: {error}.") from error
    return _as_objects(positions), np.array(indices, np.int32)


def read_coordinates(
    frame: Any, modes: Sequence[str], count: str | None
) -> tuple[Integers, NDArray, list[NDArray]]:
    """Read a frame of events: coordinates (entries, modes), counts and each mode's sorted labels.

    A row gives no entry if its count is 0, or if `read_keys` leaves out its id or a code.
    """
    if isinstance(modes, str) or len(modes) < 2:
        raise ValueError(f"modes must list the patient's column and a code's, not {modes!r}.")
    table = split_columns(frame, with_index=True)
    names = list(table)
    wanted = [*modes, count] if count else modes
    columns = {
        name: Column.from_cells(name, *factorise(table[names[position]]), "The frame")
        for name, position in find_columns(wanted, names, "The frame").items()
    }
    encoded = [_encode_keys(columns[name], "code" if i else "id") for i, name in enumerate(modes)]
    indices, labels = map(list, zip(*encoded, strict=True))
    coords = np.column_stack(indices)
    counts = columns[count].read_counts() if count else np.ones(len(coords))

    kept = (coords >= 0).all(axis=1) & (counts != 0)
    if not kept.all():
        coords = coords[kept]
        counts = counts[kept]
        for mode in range(1, len(modes)):  # Drop the unused codes, and keep every patient.
            used, coords[:, mode] = np.unique(coords[:, mode], return_inverse=True)
            labels[mode] = labels[mode][used]
    return coords, counts, labels


def _encode_keys(column: Column, role: Role) -> tuple[NDArray, NDArray]:
    """Return each row's position among the column's sorted keys, or -1, and those keys."""
    keys, reasons = read_keys(column.texts, column.name, role)
    column.refuse(reasons == LOST_DIGITS, LOST_DIGITS_ADVICE)
    column.refuse(
        reasons == EMPTY,
        "is no value. Drop such rows, or use tagited.io.read_events, which leaves them out",
    )
    has_key = reasons == 0
    labels = sort_keys(compress(keys, has_key))
    positions = find_positions(keys, labels).astype(np.int32)
    cells = column.cells[has_key].tolist()
    # Numbers stay numbers, so that they index the user's other tables.
    if all(isinstance(cell, Number) and not isinstance(cell, bool) for cell in cells):
        are_whole = all(label.lstrip("-").isdigit() for label in labels)
        numbers = list(map(int if are_whole else float, labels))
        overflows = max(map(abs, numbers), default=0) >= 2**63
        labels = np.array(numbers, object if overflows else None)
    return positions[column.indices], labels


def named_columns(table: Any) -> dict[str, NDArray]:
    """Return a table's columns by name, each as `column_values` gives it."""
    return {name: column_values(column) for name, column in split_columns(table).items()}


def column_values(column: Any) -> NDArray:
    """Return a column as numbers, with NaN where missing, or else as text, with None."""
    series = _as_series(column)
    array = _as_vector(column) if series is None else _as_objects(series.to_list())
    if array.dtype.kind in "biufc" and not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind in "mM":
        array = _as_objects(to_texts(array))
    values = [np.nan if is_null(value) else value for value in array.tolist()]
    if all(isinstance(value, Number | np.bool) for value in values):
        numbers = np.array(values)
        return numbers.astype(float) if numbers.dtype == object else numbers
    return _as_objects(text if clean_text(text) else None for text in to_texts(values))


def _as_series(values: Any) -> nw.Series | None:
    """Wrap a pandas, Polars or Arrow series, and return None for anything else."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _as_array(values: Any) -> NDArray:
    """Convert to objects, so that NumPy does not turn the numbers among words into text."""
    return values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)


def _as_vector(values: Any) -> NDArray:
    """Return `_as_array` of one column, which must be one-dimensional."""
    array = _as_array(values)
    if array.ndim != 1:
        raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
    return array


def _as_objects(values: Iterable[Any]) -> NDArray:
    """Return a 1-D object array, even if the values are sequences."""
    return np.fromiter(values, object)
