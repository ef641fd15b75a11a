"""Dictionary-encode the batches of a column, keeping the type of each cell."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import TableError, factorise_objects
from ..formats import Cells

FIRST_DAY = np.datetime64("0001-01-01")
LAST_DAY = np.datetime64("9999-12-31")
# Arrow cannot find the distinct values of these types. They are rare, so Python does it.
_UNHASHED = ("null", "halffloat", "binary_view", "decimal32", "decimal64", "run_end_encoded")


def factorise_batches(batches: Sequence[Cells], name: str) -> tuple[NDArray, NDArray, str | None]:
    """Return the cells, each row's position among them, and the zone of any timestamps.

    Files may differ in a column's type. Each run of batches of one type is then encoded by itself,
    and the cells are Python objects.
    """
    runs = [(kind, list(run)) for kind, run in groupby(batches, _get_arrow_type)]
    pieces: list[tuple[NDArray, NDArray]] = []
    for kind, run in runs:
        if kind is None:
            pieces += run
        else:
            pieces.append(_factorise(pa.chunked_array(run), name, is_mixed=len(runs) > 1))
    if len(pieces) == 1:
        return *pieces[0], getattr(kind, "tz", None)

    cells: list[object] = []
    indices = [np.empty(0, np.int32)]
    for distinct, positions in pieces:
        indices.append(positions + len(cells))
        # As a Python float, the float32 250.01 would be spelled 250.00999…
        cells.extend(distinct if distinct.dtype == np.float32 else distinct.tolist())
    return np.fromiter(cells, object), np.concatenate(indices), None


def _get_arrow_type(batch: Cells) -> pa.DataType | None:
    """Return None for a batch that is already encoded."""
    return getattr(batch, "type", None)


def _factorise(column: pa.ChunkedArray, name: str, is_mixed: bool) -> tuple[NDArray, NDArray]:
    """Return the cells and each row's position. `is_mixed` says that other types will join them."""
    kind = column.type
    if pa.types.is_dictionary(kind) or pa.types.is_string_view(kind):
        plain = column.cast(getattr(kind, "value_type", pa.large_string()))
        return _factorise(plain, name, is_mixed)
    if not len(column) or str(kind).startswith(_UNHASHED):
        return factorise_objects(column.to_pylist())
    stored = column.cast(getattr(kind, "storage_type", kind))  # of an extension, such as UUID
    if pa.types.is_nested(stored.type):
        raise TableError(f"Column {name!r} holds {kind}, not single values. Give each item a row.")
    # Times of day seldom repeat, so finding the distinct ones would save no work.
    if pa.types.is_timestamp(kind):
        distinct = column.combine_chunks()
        indices = np.arange(len(column), dtype=np.int32)
    else:
        chunks = stored.dictionary_encode("encode").chunks
        distinct = chunks[0].dictionary.cast(kind)  # which the chunks share
        indices = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
    # NumPy would drop an extension's meaning, the digits of an id beside a null, or a zone.
    is_nullable_integer = pa.types.is_integer(kind) and distinct.null_count
    if stored.type != kind or is_nullable_integer or (is_mixed and getattr(kind, "tz", None)):
        return np.fromiter(distinct.to_pylist(), object), indices
    cells = distinct.to_numpy(zero_copy_only=False)
    if cells.dtype.kind == "M":  # a database's infinity must not wrap round in a finer unit
        days = cells.astype("datetime64[D]")
        clipped = np.clip(days, FIRST_DAY, LAST_DAY)
        cells = np.where(days == clipped, cells.astype("datetime64[us]"), clipped)
    return cells, indices
