"""From the batches of a column to its distinct cells, each in its own type."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import TableError, encode_objects
from ..formats import Cells

FIRST_DAY = np.datetime64("0001-01-01")
LAST_DAY = np.datetime64("9999-12-31")
# Arrow cannot find the distinct values of these types. They are rare, and go by way of Python.
_UNHASHED = ("null", "halffloat", "binary_view", "decimal32", "decimal64", "run_end_encoded")


def encode_batches(batches: Sequence[Cells], name: str) -> tuple[NDArray, NDArray, str | None]:
    """Return the cells, each row's position among them, and their zone if they are timestamps."""
    runs = [(kind, list(run)) for kind, run in groupby(batches, lambda b: getattr(b, "type", None))]
    parts: list[tuple[NDArray, NDArray]] = []
    for kind, run in runs:
        parts += run if kind is None else [_encode(pa.chunked_array(run), name, len(runs) > 1)]
    if len(parts) == 1:
        return parts[0][0], parts[0][1], getattr(runs[0][0], "tz", None)
    cells = [np.empty(0, object)]
    indices = [np.empty(0, np.int32)]
    for distinct, positions in parts:
        indices.append(positions + sum(map(len, cells)))
        cells.append(
            np.fromiter(distinct if distinct.dtype == np.float32 else distinct.tolist(), object)
        )
    return np.concatenate(cells), np.concatenate(indices), None


def _encode(column: pa.ChunkedArray, name: str, is_mixed: bool) -> tuple[NDArray, NDArray]:
    kind = column.type
    if pa.types.is_dictionary(kind) or pa.types.is_string_view(kind):
        plain = column.cast(getattr(kind, "value_type", pa.large_string()))
        return _encode(plain, name, is_mixed)
    if not len(column) or str(kind).startswith(_UNHASHED):
        return encode_objects(column.to_pylist())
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
    has_gaps = pa.types.is_integer(kind) and distinct.null_count
    if stored.type != kind or has_gaps or (is_mixed and getattr(kind, "tz", None)):
        return np.fromiter(distinct.to_pylist(), object), indices
    cells = distinct.to_numpy(zero_copy_only=False)
    if cells.dtype.kind == "M":  # a database's infinity must not wrap round in a finer unit
        days = cells.astype("datetime64[D]")
        held = np.clip(days, FIRST_DAY, LAST_DAY)
        cells = np.where(days == held, cells.astype("datetime64[us]"), held)
    return cells, indices
