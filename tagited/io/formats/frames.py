"""Frames, mappings of columns, Arrow streams and Arrow IPC files."""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from ..._tables import TableError, factorise, is_categorical, split_columns
from .source import Batch, Cells, Source
from .stored import StoredFile

FRAME_ROWS = 1 << 20  # in a batch
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"  # the last 8 bytes of a complete stream


def open_frame(native: Any, name: str) -> list[Source]:
    """Open a table that is in memory or in a database. A lazy frame is collected."""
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


def open_arrow_file(stored: StoredFile) -> list[Source]:
    """Read a file in Arrow's IPC file format or, if it is .arrows, in its stream format."""
    with stored.open_seekable() as file:
        if stored.suffix != ".arrows":
            return [FrameSource(pa.ipc.open_file(file).read_all(), str(stored))]
        table = pa.ipc.open_stream(file).read_all()
        has_more = file.tell() < file.size()
        if has_more or file.read_at(8, file.size() - 8) != END_OF_STREAM:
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
        lengths = set(map(len, self.columns))
        if len(lengths) > 1:
            raise TableError(f"The columns of {name} differ in length: {sorted(lengths)}.")

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        row_numbers = range(1, len(self.columns[0]) + 1)
        for start in range(0, len(row_numbers), FRAME_ROWS):
            rows = slice(start, start + FRAME_ROWS)
            columns = {name: _slice_column(self.columns[i], rows) for name, i in positions.items()}
            yield Batch(columns, self.name, row_numbers[rows])


def _slice_column(values: Any, rows: slice) -> Cells:
    """Return some rows of a column: as an Arrow array, unless Arrow would change their values."""
    values = getattr(values, "iloc", values)[rows]  # by position, also in pandas
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        dtype = str(getattr(values, "dtype", "object")).lower()
        if dtype in ("datetime64[m]", "datetime64[y]"):  # Arrow has no whole months or years
            return factorise(np.datetime_as_string(values))
        if dtype.startswith(("object", "period")) or is_categorical(values):
            return factorise(values)
        is_polars = hasattr(values, "to_arrow")
        values = values.to_arrow() if is_polars else pa.array(values, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


class StreamSource(Source):
    """An Arrow stream, or a query that produces one.

    A connection serves one result at a time, so a query's stream is opened only to be read.
    """

    def __init__(self, stream: Any, name: str) -> None:
        self.name = name
        frame = nw.from_native(stream, pass_through=True)
        self.is_query = isinstance(frame, nw.LazyFrame)
        if self.is_query:
            self.stream = stream
            schema = frame.collect_schema()
            self.names = list(schema)
            self.categorical = [n for n in schema if schema[n] in (nw.Categorical, nw.Enum)]
        else:
            self.stream = pa.RecordBatchReader.from_stream(stream)
            schema = self.stream.schema
            self.names = schema.names
            self.categorical = [f.name for f in schema if pa.types.is_dictionary(f.type)]

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        may_be_spent = not self.is_query  # a query runs again, but a stream is read only once
        with pa.RecordBatchReader.from_stream(self.stream) as reader:
            chosen = ({name: batch[i] for name, i in positions.items()} for batch in reader)
            for batch in self.number_rows(chosen):
                may_be_spent = False
                yield batch
        if may_be_spent:
            raise TableError(
                f"{self.name} is a stream that has no rows, or was read before. To use it twice, "
                "give its read_all()."
            )
