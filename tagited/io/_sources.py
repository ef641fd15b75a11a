"""Typed sources, Parquet and frames, as batches of text."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

import narwhals.stable.v2 as nw
import pyarrow as pa
import pyarrow.parquet as pq

from ._text import TableError, as_text, find_columns

BATCH_ROWS = 1 << 17


class Batch(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[str, pa.Array]
    file: str
    row_numbers: Sequence[int]
    share_done: float


class Source(Protocol):
    names: list[str]
    separator: str | None
    notes: list[str]
    blank_lines: int

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]: ...


class ParquetSource:
    """A Parquet file, or a folder of them. A subfolder `key=value` adds a column."""

    separator: str | None = None
    blank_lines = 0

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        self.notes: list[str] = []
        if path.is_dir():
            self.files = [
                file
                for file in sorted(path.rglob("*"))
                if file.is_file()
                and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
            ]
        if not self.files:
            raise TableError(f"{path} is a folder without Parquet files.")
        with self._open(self.files[0]) as reader:
            self.names = [
                *(self._constants(self.files[0]) | dict.fromkeys(reader.schema_arrow.names))
            ]

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        for number, file in enumerate(self.files):
            with self._open(file) as reader:
                constants, stored = self._constants(file), reader.schema_arrow.names
                names = [*stored, *(name for name in constants if name not in stored)]
                own = {name: names[i] for name, i in find_columns(wanted, names, str(file)).items()}
                done = 0
                for batch in reader.iter_batches(
                    BATCH_ROWS, columns=[name for name in stored if name in own.values()]
                ):
                    columns = {
                        name: _text_of(batch[key], name, str(file))
                        if key in stored
                        else pa.repeat(constants[key], len(batch))
                        for name, key in own.items()
                    }
                    rows = range(done + 1, done + len(batch) + 1)
                    done += len(batch)
                    share = (number + done / max(reader.metadata.num_rows, 1)) / len(self.files)
                    yield Batch(columns, str(file), rows, share)

    def _constants(self, file: Path) -> dict[str, Any]:
        folders = (part.partition("=") for part in file.relative_to(self.path).parts[:-1])
        return {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in folders
            if equals
        }

    @staticmethod
    def _open(file: Path) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(file, pre_buffer=False)
        except pa.ArrowInvalid as error:
            raise TableError(f"{file} is not a readable Parquet file: {error}") from error


class FrameSource:
    """A pandas, Polars or Arrow frame, or a mapping of columns."""

    separator: str | None = None
    blank_lines = 0

    def __init__(self, native: Any, name: str) -> None:
        frame = nw.from_native(
            pa.table(dict(native)) if isinstance(native, Mapping) else native, pass_through=True
        )
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(f"A table must be a path or a frame, not {type(native).__name__}.")
        index = nw.maybe_get_index(frame)
        levels = [] if index is None else [n for n in index.names if n and n not in frame.columns]
        self.frame = nw.from_native(frame.to_native().reset_index(levels)) if levels else frame
        self.name, self.names = name, [str(name) for name in self.frame.columns]
        self.notes: list[str] = []

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        positions = find_columns(wanted, self.names, self.name)
        for start in range(0, len(self.frame), BATCH_ROWS):
            part = self.frame[start : start + BATCH_ROWS]
            columns = {
                name: _text_of(_arrow(part.get_column(part.columns[i])), name, self.name)
                for name, i in positions.items()
            }
            stop = start + len(part)
            yield Batch(columns, self.name, range(start + 1, stop + 1), stop / len(self.frame))


def _arrow(series: nw.Series) -> pa.Array:
    if series.dtype == nw.Object:  # may mix numbers and text, which no Arrow type can
        cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
        return pa.array(["" if absent else _cell_text(cell) for cell, absent in cells])
    array = series.to_arrow()
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _cell_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _text_of(column: pa.Array, name: str, source: str) -> pa.Array:
    try:
        return as_text(column)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise TableError(
            f"{source}: column {name!r} holds {column.type}, not text, numbers or dates."
        ) from error
