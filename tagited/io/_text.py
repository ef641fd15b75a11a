"""Arrow's columns as text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import texts


def as_text(column: pa.Array) -> pa.Array:
    """Return `text_of` each cell. For text and whole numbers, Arrow does the same sooner."""
    if pa.types.is_string(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("")
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return strings(
        texts(to_numpy(column) if pa.types.is_floating(column.type) else column.to_pylist())
    )


def strings(values: Sequence[str] | NDArray) -> pa.Array:
    return pa.array(values, pa.string())


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(values, pattern))


def is_among(values: pa.Array, choices: Sequence[str]) -> NDArray[np.bool_]:
    return to_numpy(pc.is_in(values, strings(choices)))


def to_numpy(values: pa.Array) -> NDArray:
    return values.to_numpy(zero_copy_only=False)
