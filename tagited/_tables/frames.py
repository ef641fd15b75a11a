"""Columns from frames, series, mappings and arrays, without importing their libraries."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from .._types import Integers, Mask
from .column import Column
from .errors import MissingColumnError, TableError, shorten
from .joins import positions_of
from .keys import (
    EMPTY,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    Role,
    cleaned,
    is_null,
    name_key,
    read_keys,
    sorted_keys,
    texts,
)


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> dict[str, int]:
    """Return the position of each wanted column among a table's own names."""
    keys = [name_key(name) for name in names]
    positions = {}
    for name in wanted:
        key = name_key(name)
        alike = [i for i in range(len(keys)) if keys[i] == key]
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


def split_columns(table: Any, with_index: bool = False) -> dict[str, Any]:
    """Return a table's columns by name, and `with_index` the named levels of a pandas index too."""
    frame = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        columns = {name: frame.get_column(name).to_native() for name in frame.columns}
        index = nw.maybe_get_index(frame) if with_index else None
        levels = [] if index is None else filter(None, index.names)
        table = {name: table.index.get_level_values(name).to_series() for name in levels} | columns
    elif isinstance(frame, nw.Series):
        table = {frame.name or "x0": table}
    elif not isinstance(table, Mapping):
        array = _as_array(table)
        if array.ndim not in (1, 2):
            raise ValueError(f"A table must have rows and columns, not shape {array.shape}.")
        table = {f"x{i}": column for i, column in enumerate(np.atleast_2d(array.T))}
    return {str(name): column for name, column in table.items()}


def is_categorical(values: Any) -> bool:
    """Whether a column's type says that it holds categories."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.dtype in (nw.Categorical, nw.Enum)
    return hasattr(values, "categories")


def encode(values: Any) -> tuple[NDArray, NDArray]:
    """Return a column's distinct cells, and each row's position among them."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        array = _as_array(values)
        if array.ndim != 1:
            raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
        if array.dtype.kind in "biufM" and not np.ma.is_masked(array):
            return np.unique(np.asarray(array), return_inverse=True)
        return encode_objects(array.tolist())
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return np.unique(series.to_numpy(), return_inverse=True)
    if series.implementation.is_pandas_like() and series.dtype not in (nw.Unknown, nw.Object):
        indices, distinct = values.factorize()  # -1 where missing
        return _as_objects([*distinct.tolist(), None]), indices % (len(distinct) + 1)
    if len(series) and series.dtype in (nw.String, nw.Categorical, nw.Enum):
        series = series.cast(nw.String).fill_null("")
        words = series.unique().to_list()
        numbered = series.replace_strict(words, list(range(len(words))), return_dtype=nw.Int32)
        return _as_objects(words), numbered.to_numpy()
    return encode_objects(series.to_list())


def encode_objects(cells: Iterable[Any]) -> tuple[NDArray, NDArray]:
    positions: dict[Any, int] = {}
    try:
        indices = [positions.setdefault(cell, len(positions)) for cell in cells]
    except TypeError as error:
        raise TableError(f"A cell must hold text, a number or a date: {error}.") from error
    return _as_objects(list(positions)), np.array(indices, np.int32)


def read_entries(
    frame: Any, modes: Sequence[str], count: str | None
) -> tuple[Integers, NDArray, list[NDArray]]:
    """Return a frame's rows as coordinates and counts, and each mode's sorted labels."""
    if isinstance(modes, str) or len(modes) < 2:
        raise ValueError(f"modes must list the patient's column and a code's, not {modes!r}.")
    table = split_columns(frame, with_index=True)
    places = find_columns([*modes, *filter(None, [count])], list(table), "The frame")
    values = list(table.values())
    columns = {name: Column.of(name, *encode(values[i]), "The frame") for name, i in places.items()}
    numbered = [_number(columns[name], "code" if i else "id") for i, name in enumerate(modes)]
    coords = np.column_stack([rows for rows, _ in numbered])
    labels = [names for _, names in numbered]
    counts = columns[count].read_counts() if count else np.ones(len(coords))
    kept = (coords >= 0).all(axis=1) & (counts != 0)
    if not kept.all():
        coords = coords[kept]
        counts = counts[kept]
        for mode in range(1, len(modes)):  # only the codes that some entry still has
            used, coords[:, mode] = np.unique(coords[:, mode], return_inverse=True)
            labels[mode] = labels[mode][used]
    return coords, counts, labels


def _number(column: Column, role: Role) -> tuple[NDArray, NDArray]:
    """Return each row's place among the sorted labels, or -1, and those labels."""
    keys, reasons = read_keys(column.texts, column.name, role)
    column.refuse(reasons == LOST_DIGITS, LOST_DIGITS_ADVICE)
    column.refuse(
        reasons == EMPTY,
        "is no value. Drop such rows, or use tagited.io.read_events, which leaves them out",
    )
    labels = sorted_keys({key for key, reason in zip(keys, reasons, strict=True) if not reason})
    places = positions_of(keys, labels).astype(np.int32)
    cells = column.cells[reasons == 0].tolist()
    # Numbers stay numbers, so that they index the user's other tables.
    if all(isinstance(cell, Number) and not isinstance(cell, bool) for cell in cells):
        is_whole = all(label.lstrip("-").isdigit() for label in labels)
        numbers = list(map(int if is_whole else float, labels))
        labels = np.array(numbers, object if max(map(abs, numbers), default=0) >= 2**63 else None)
    return places[column.indices], labels


def named_columns(table: Any) -> dict[str, NDArray]:
    """Return a table's columns by name, each as `column_values` gives it."""
    return {name: column_values(column) for name, column in split_columns(table).items()}


def column_values(column: Any) -> NDArray:
    """Return numbers in their own type, with NaN where missing, or else text, with None."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    array = _as_objects(series.to_list()) if isinstance(series, nw.Series) else _as_array(column)
    if array.ndim != 1:
        raise ValueError(f"A column must have one value per row, not shape {array.shape}.")
    if array.dtype.kind in "biufc" and not np.ma.is_masked(array):
        return np.asarray(array)
    values = [None if is_null(value) else value for value in array.tolist()]
    if all(value is None or isinstance(value, Number | np.bool) for value in values):
        numbers = np.array([np.nan if value is None else value for value in values])
        return numbers.astype(np.float64) if numbers.dtype == object else numbers
    return _as_objects([text if cleaned(text) else None for text in texts(values)])


def is_missing(column: NDArray) -> Mask:
    """Find the gaps in what `column_values` gave, masked or not."""
    values = np.ma.getdata(column)
    absent = values == np.array(None) if values.dtype == object else values != values
    return np.ma.getmaskarray(column) | absent


def take_or_missing(column: NDArray, rows: Integers) -> NDArray:
    """Gather a column, with a missing value for row -1."""
    if not len(rows) or rows.min() >= 0:
        return column[rows]
    return np.append(column, [None] if column.dtype == object else [np.nan])[rows]


def _as_array(values: Any) -> NDArray:
    return values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)


def _as_objects(values: list) -> NDArray:
    return np.fromiter(values, object, len(values))


def pad(array: NDArray, size: int, fill: float) -> NDArray:
    """Return a copy of an array that is extended to at least this size."""
    return np.concatenate([array, np.full(max(size - len(array), 0), fill, array.dtype)])


def known_values(column: NDArray) -> NDArray:
    return np.ma.getdata(column)[~is_missing(column)]
