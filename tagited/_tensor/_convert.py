"""Other libraries' frames and arrays as entries, without importing those libraries."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from ._columns import find_columns, missing_values, with_named_index
from ._joins import positions_of
from ._keys import EMPTY, LOST_DIGITS, LOST_DIGITS_ADVICE, Role, read_keys, sorted_keys, texts


def array_entries(X: Any) -> tuple[NDArray, NDArray, tuple[int, ...]]:
    """Return the coordinates, counts and shape of a dense, SciPy, pydata or pyttb array."""
    if hasattr(X, "subs") and hasattr(X, "vals"):
        return X.subs, np.ravel(X.vals), X.shape
    if scipy.sparse.issparse(X):
        X = X.tocoo()
        return np.stack(X.coords, axis=1), X.data, X.shape
    if hasattr(X, "fill_value") and hasattr(X, "nnz"):
        if X.fill_value != 0:
            raise ValueError(f"A sparse array's fill value must be 0, not {X.fill_value}.")
        X = X.asformat("coo")
        return X.coords.T, X.data, X.shape
    dense = check_array(X, dtype="numeric", allow_nd=True, ensure_all_finite=False, input_name="X")
    coords = np.argwhere(dense)
    return coords, dense[tuple(coords.T)], dense.shape


def frame_entries(
    frame: Any, modes: Sequence[str], count: str | None
) -> tuple[NDArray[np.int32], NDArray, list[NDArray]]:
    """Return the coordinates, the counts and each mode's sorted labels."""
    table = with_named_index(nw.from_native(frame, eager_only=True))
    if isinstance(modes, str) or len(modes) < 2:
        raise ValueError(f"modes must list the patient's column and a code's, not {modes!r}.")
    names = [*modes, *([] if count is None else [count])]
    places = find_columns(names, list(map(str, table.columns)), "The frame")
    columns = {name: table.get_column(table.columns[place]) for name, place in places.items()}
    for name, column in columns.items():
        _refuse_missing(name, missing_values(column))
    if count is not None and not (
        columns[count].dtype.is_numeric() or _are_numbers(columns[count])
    ):
        raise TypeError(f"Column {count!r} must hold numbers, not {columns[count].dtype}.")
    counts = np.ones(len(table)) if count is None else columns[count].cast(nw.Float64).to_numpy()

    coords, labels = np.empty((len(table), len(modes)), np.int32), []
    for mode, name in enumerate(modes):
        coords[:, mode], own = _numbered(columns[name], name, "code" if mode else "id")
        labels.append(own)
    kept = (coords >= 0).all(axis=1) & (counts != 0)
    if not kept.all():
        coords, counts = coords[kept], counts[kept]
        for mode in range(1, len(modes)):  # only the codes that some entry still has
            used, coords[:, mode] = np.unique(coords[:, mode], return_inverse=True)
            labels[mode] = labels[mode][used]
    return coords, counts, labels


def _numbered(column: nw.Series, name: str, role: Role) -> tuple[NDArray, NDArray]:
    """Return each row's place among the sorted labels, or -1, and those labels."""
    distinct, rows = _factorised(column)
    keys, reasons = read_keys(texts(distinct), name, role)
    _refuse_missing(name, (reasons == EMPTY)[rows])
    if (reasons == LOST_DIGITS).any():
        cell = distinct[np.argmax(reasons == LOST_DIGITS)]
        raise ValueError(f"In column {name!r}, {cell} {LOST_DIGITS_ADVICE}.")
    labels = sorted_keys({key for key, reason in zip(keys, reasons, strict=True) if not reason})
    places_of_keys = positions_of(keys, labels)
    if _are_numbers(distinct):  # they stay numbers, so that they index the user's other tables
        is_whole = all(label.lstrip("-").isdigit() for label in labels)
        numbers = list(map(int if is_whole else float, labels))
        labels = np.array(numbers, object if max(map(abs, numbers), default=0) >= 2**63 else None)
    return places_of_keys[rows], labels


def _factorised(column: nw.Series) -> tuple[NDArray, NDArray]:
    """Return the distinct cells, and each row's place among them."""
    if column.dtype == nw.Unknown:  # such as Arrow's UUID
        return np.unique(np.array(texts(column.to_list()), object), return_inverse=True)
    if column.implementation.is_pandas_like():
        rows, distinct = column.to_native().factorize()
        return np.asarray(distinct), rows
    if len(column) and column.dtype in (nw.String, nw.Categorical, nw.Enum):
        column = column.cast(nw.String)
        words = column.unique().to_list()
        rows = column.replace_strict(words, list(range(len(words))), return_dtype=nw.Int32)
        return np.array(words, dtype=object), rows.to_numpy()
    return np.unique(column.to_numpy(), return_inverse=True)


def _are_numbers(cells: Any) -> bool:
    kinds = int | float | Decimal | np.number
    return all(isinstance(cell, kinds) and not isinstance(cell, bool) for cell in cells)


def _refuse_missing(name: str, missing: NDArray[np.bool_]) -> None:
    if missing.any():
        raise ValueError(
            f"Column {name!r} has no value in row {missing.argmax()}. Drop such rows, or use "
            "tagited.io.read_events, which counts them and leaves them out."
        )
