"""Typed sources, Parquet and frames, as batches of Arrow columns."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import narwhals.stable.v2 as nw
import pyarrow as pa
import pyarrow.parquet as pq

from .._tensor import TableError, find_columns, texts, with_named_index
from ._text import as_text, strings

BATCH_ROWS = 1 << 17
# These formats keep superseded files beside the live ones, and only a log tells them apart.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Batch(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[str, pa.Array]
    file: str
    row_numbers: Sequence[int]
    share_done: float


class Source:
    """The columns' names, and then their rows."""

    names: list[str]
    categorical: Sequence[str] = ()  # columns whose type says that they hold categories
    notes: Sequence[str] = ()
    separator: str | None = None  # of a text file
    blank_lines = 0

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        raise NotImplementedError

    def unquoted(self, cell: str) -> str:
        """Remove the marks that the format puts round a cell's text."""
        return cell


class ParquetSource(Source):
    """A Parquet file, or a folder of them. A subfolder `key=value` adds a column."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        if path.is_dir():
            refuse_logged_table(path.resolve().as_posix(), glob.glob)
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
                        name: _plain(batch[key], name, str(file))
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
            # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
            return pq.ParquetFile(file, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except pa.ArrowInvalid as error:
            raise TableError(f"{file} is not a readable Parquet file: {error}") from error


def refuse_logged_table(folder: str, has_match: Callable[[str], Any]) -> None:
    """Refuse the folder of a table that has a log, or a part of one."""
    root = re.sub(r"(/[^/]+=[^/]*)*/*$", "", folder)  # less any partitions
    for log, kind in TABLE_LOGS.items():
        places = {root, root.removesuffix("/data")} if kind == "Iceberg" else {root}
        if any(has_match(f"{glob.escape(place)}/{log}") for place in places):
            raise TableError(
                f"{folder} belongs to a {kind} table, whose folder also holds superseded rows. "
                f"Export it as plain Parquet, or read it with a {kind} library and pass the frame."
            )


class FrameSource(Source):
    """A pandas, Polars or Arrow frame, or a mapping of columns."""

    def __init__(self, native: Any, name: str) -> None:
        if isinstance(native, Mapping):
            native = pa.table({str(key): _arrow(cells) for key, cells in native.items()})
        frame = nw.from_native(native, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(f"A table must be a path or a frame, not {type(native).__name__}.")
        self.frame, self.name = with_named_index(frame), name
        self.names = [str(name) for name in self.frame.columns]
        types = self.frame.schema.items()
        self.categorical = [str(name) for name, kind in types if kind in (nw.Categorical, nw.Enum)]

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        positions = find_columns(wanted, self.names, self.name)
        for start in range(0, len(self.frame), BATCH_ROWS):
            part, columns = self.frame[start : start + BATCH_ROWS], {}
            for name, i in positions.items():
                series = part.get_column(part.columns[i])
                is_pandas = series.implementation.is_pandas_like()
                cells = series.to_native() if is_pandas else series.to_arrow()
                columns[name] = _plain(_arrow(cells), name, self.name)
            stop = start + len(part)
            yield Batch(columns, self.name, range(start + 1, stop + 1), stop / len(self.frame))


def _arrow(cells: Any) -> pa.Array:
    """Python's objects may be of mixed kinds, which only text can hold."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return pa.chunked_array([cells] if isinstance(cells, pa.Array) else cells).combine_chunks()
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(cells, from_pandas=True)
        # Beside a date, or one in another zone, Arrow would change a time of day.
        if (
            not pa.types.is_temporal(array.type)
            or str(getattr(cells, "dtype", "object")) != "object"
        ):
            return _arrow(array)
    return strings(texts(list(cells)))


def _plain(column: pa.Array, name: str, source: str) -> pa.Array:
    """Return a column in a type whose distinct values Arrow can find."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary, name, source).take(column.indices)
    if pa.types.is_nested(kind):
        raise TableError(f"{source}: column {name!r} holds {kind}, not text, numbers or dates.")
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_float16(kind):
        return as_text(column)
    if "string" in str(kind) or "binary" in str(kind) or pa.types.is_null(kind):
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid as error:
            raise TableError(
                f"{source}: column {name!r} holds bytes that are not UTF-8. Decode them first."
            ) from error
    return column
