"""Frames, mappings of columns, Arrow's streams and Arrow's own files."""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from ..._tables import TableError, encode, is_categorical, split_columns
from .source import Batch, Cells, Source
from .stored import Stored

FRAME_ROWS = 1 << 20
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def open_frame(native: Any, name: str) -> list[Source]:
    frame = nw.from_native(native, pass_through=True)
    if hasattr(native, "__arrow_c_stream__") and not isinstance(frame, nw.DataFrame):
        return [StreamSource(native, name)]
    if isinstance(frame, nw.LazyFrame):
        native = frame.collect().to_native()
    elif not isinstance(frame, nw.DataFrame | Mapping):
        raise TypeError(
            f"A table must be a path, a frame or a stream, not {type(native).__name__}."
        )
    return [FrameSource(native, name)]


def open_arrow_file(stored: Stored) -> list[Source]:
    with stored.open_seekable() as file:
        if stored.suffix != ".arrows":
            return [FrameSource(pa.ipc.open_file(file).read_all(), str(stored))]
        table = pa.ipc.open_stream(file).read_all()
        if file.tell() < file.size() or file.read_at(8, file.size() - 8) != END_OF_STREAM:
            raise TableError(f"{stored} is cut short, or holds more than one stream.")
    return [FrameSource(table, str(stored))]


class FrameSource(Source):
    """A pandas, Polars or Arrow frame, or a mapping of columns."""

    def __init__(self, frame: Any, name: str) -> None:
        columns = split_columns(frame, with_index=True)
        self.name = name
        self.names = list(columns)
        self.columns = list(columns.values())
        self.categorical = [name for name, values in columns.items() if is_categorical(values)]
        if len(lengths := set(map(len, self.columns))) > 1:
            raise TableError(f"The columns of {name} differ in length: {sorted(lengths)}.")

    def read(self, places: Mapping[str, int]) -> Iterator[Batch]:
        numbers = range(1, len(self.columns[0]) + 1)
        for start in range(0, len(numbers), FRAME_ROWS):
            rows = slice(start, start + FRAME_ROWS)
            columns = {name: _take_cells(self.columns[i], rows) for name, i in places.items()}
            yield Batch(columns, self.name, numbers[rows])


def _take_cells(values: Any, rows: slice) -> Cells:
    values = getattr(values, "iloc", values)[rows]
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    dtype = str(getattr(values, "dtype", "object")).lower()
    if dtype in ("datetime64[m]", "datetime64[y]"):  # Arrow has no whole months or years
        return encode(np.datetime_as_string(values))
    if not isinstance(values, pa.Array) and (
        dtype.startswith(("object", "period")) or is_categorical(values)
    ):
        return encode(values)
    array = values.to_arrow() if hasattr(values, "to_arrow") else pa.array(values, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class StreamSource(Source):
    """A database's result. Its connection serves one at a time, so it is open only while read."""

    def __init__(self, stream: Any, name: str) -> None:
        self.name = name
        self.is_query = isinstance(nw.from_native(stream, pass_through=True), nw.LazyFrame)
        if self.is_query:
            self.stream = stream
            schema = nw.from_native(stream).collect_schema()
            self.categorical = [
                n for n, kind in schema.items() if kind in (nw.Categorical, nw.Enum)
            ]
            self.names = list(schema)
        else:
            self.stream = pa.RecordBatchReader.from_stream(stream)
            self.categorical = [
                f.name for f in self.stream.schema if pa.types.is_dictionary(f.type)
            ]
            self.names = self.stream.schema.names

    def read(self, places: Mapping[str, int]) -> Iterator[Batch]:
        has_rows = self.is_query
        with pa.RecordBatchReader.from_stream(self.stream) as reader:
            chosen = ({name: batch.column(i) for name, i in places.items()} for batch in reader)
            for batch in self.number_rows(chosen):
                has_rows = True
                yield batch
        if not has_rows:
            raise TableError(
                f"{self.name} is a stream that has no rows, or was read before. To use it twice, "
                "give its read_all()."
            )
