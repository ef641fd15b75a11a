"""Reading events out of pandas, Polars and Arrow frames."""

from collections.abc import Sequence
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
        missing = missing_values(table[name])
        if missing.any():
            raise ValueError(f"Column {name!r} has no value in row {missing.argmax()}.")
    if count is not None and not table[count].dtype.is_numeric():
        raise TypeError(f"Column {count!r} must hold numbers, not {table[count].dtype}.")

    coords, labels = np.empty((len(table), len(modes)), np.int32), []
    for mode, name in enumerate(modes):
        column = _codes(table[name])
        distinct = column.unique().sort()
        if len(distinct):
            coords[:, mode] = column.replace_strict(
                distinct.to_list(), list(range(len(distinct))), return_dtype=nw.Int32
            ).to_numpy()
        labels.append(distinct.to_numpy())
    counts = np.ones(len(table)) if count is None else table[count].cast(nw.Float64).to_numpy()
    return coords, counts, labels


def _codes(column: nw.Series) -> nw.Series:
    """Return numbers as numbers, even in a categorical or object column, and the rest as text."""
    if column.dtype.is_numeric() or column.dtype == nw.String:
        return column
    kinds = {type(value) for value in column.unique().to_list()}
    return column.cast(
        nw.Int64 if kinds == {int} else nw.Float64 if kinds == {float} else nw.String
    )


def missing_values(series: nw.Series) -> NDArray[np.bool_]:
    missing = series.is_null()
    if series.dtype.is_float():
        missing = missing | series.fill_null(0).is_nan()
    return missing.to_numpy().astype(bool)
