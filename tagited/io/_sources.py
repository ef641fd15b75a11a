"""What every source of rows offers, and the typed ones: Parquet, frames and Arrow streams."""

import glob
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import narwhals.stable.v2 as nw
import pyarrow as pa
import pyarrow.dataset as ds

from .._tensor import TableError, find_columns, name_key, shorten, texts, with_named_index
from ._text import as_text, strings

BATCH_ROWS = 1 << 17
MAX_ROWS_ABOVE_HEADER = 100
# These formats keep superseded files beside the live ones, and only a log tells them apart.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class RowBatch(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[str, pa.Array]
    file: str
    row_numbers: Sequence[int]
    source: "Source"


class Source:
    """The columns' names, and then their rows."""

    names: list[str]
    categorical: Sequence[str] = ()  # columns whose type says that they hold categories
    optional: Collection[str] = ()  # columns that count as empty in a file that lacks them
    notes: Sequence[str] = ()
    separator: str | None = None  # of a text file
    has_single_quotes = False
    has_thousands_points = False  # whether 1.234 is commonly a thousand and more, in this format
    has_merged_cells = is_hidden = False  # as a sheet may
    blank_lines = 0

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        raise NotImplementedError

    def unquoted(self, cell: str) -> str:
        """Remove the marks that the format puts round a cell's text."""
        return cell

    def set_aside(self) -> None:
        """Make way for other sources to be opened before this one is read."""

    def every_header(self) -> list[list[str]]:
        """Return the columns' names in each of its files."""
        return [self.names]

    def sliced(self, table: pa.Table, file: str, first_row: int = 1) -> Iterator[RowBatch]:
        """Yield a table whose columns are the wanted ones."""
        for batch in table.to_batches(BATCH_ROWS):
            columns = {name: _plain(batch[name], name, file) for name in batch.schema.names}
            yield RowBatch(columns, file, range(first_row, first_row + len(batch)), self)
            first_row += len(batch)


def header_rank(cells: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """Return how many of the wanted names a row has, and how many cells."""
    found = set(map(name_key, wanted)) & set(map(name_key, cells))
    return len(found), sum(bool(cell.strip()) for cell in cells)


class SourceList(Source):
    """Several sources as one table. Each is opened when it is needed, and let go after."""

    def __init__(self, sources: Iterator[Source]) -> None:
        self._opened, self._rest = deque([next(sources)]), sources
        self.names, self.categorical = self._opened[0].names, self._opened[0].categorical
        self.notes: list[str] = []

    def every_header(self) -> list[list[str]]:
        self._opened[-1].set_aside()
        for source in self._rest:
            source.set_aside()
            self._opened.append(source)
        return [source.names for source in self._opened]

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        n_sources, lacking = 0, defaultdict[str, set[str]](set)  # files, by the slots they lack
        while source := self._opened.popleft() if self._opened else next(self._rest, None):
            self.notes += source.notes
            keys = set(map(name_key, source.names))
            absent = [
                name for name in wanted if name in self.optional and name_key(name) not in keys
            ]
            for batch in source.batches([name for name in wanted if name not in absent]):
                if absent:
                    lacking[", ".join(absent)].add(batch.file)
                    empty = pa.nulls(len(batch.row_numbers), pa.string())
                    batch.columns.update(dict.fromkeys(absent, empty))
                yield batch
            self.blank_lines, n_sources = self.blank_lines + source.blank_lines, n_sources + 1
        self.notes += [f"{n_sources:,} tables are read as one"] if n_sources > 1 else []
        for slots, files in lacking.items():
            more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
            self.notes += [f"there is no {shorten(slots)} in {Path(min(files)).name}{more}"]


class ParquetSource(Source):
    """A Parquet file, with a constant column for each folder `key=value` that it lies in."""

    def __init__(self, file: ds.ParquetFileFragment) -> None:
        self.file, self.constants = file, ds.get_partition_keys(file.partition_expression)

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        """Read on demand, as a look at a folder's columns needs only its first file."""
        stored = self.file.physical_schema.names
        return [*(name for name in self.constants if name not in stored), *stored]

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        path, done = self.file.path, 0
        own = {name: self.names[i] for name, i in find_columns(wanted, self.names, path).items()}
        columns = [name for name in self.file.physical_schema.names if name in own.values()]
        for batch in self.file.to_batches(
            columns=columns, batch_size=BATCH_ROWS, batch_readahead=2
        ):
            cells = {
                name: batch[key]
                if key in columns
                else pa.repeat(self.constants[key] or "", len(batch))
                for name, key in own.items()
            }
            rows, done = range(done + 1, done + len(batch) + 1), done + len(batch)
            yield RowBatch({n: _plain(cells[n], n, path) for n in cells}, path, rows, self)


def parquet_sources(path: Path) -> list[Source]:
    """Return a Parquet file, or each of a folder's."""
    if path.is_dir():
        refuse_logged_table(path.resolve().as_posix(), glob.glob)
    # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
    parquet = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", pre_buffer=False)
    # Given a schema, Arrow leaves each file its own columns and types.
    files = ds.dataset(path, pa.schema([]), parquet).files
    if not files:
        raise TableError(f"{path} is a folder without Parquet files.")
    keys = partition_schema(files, path.as_posix())
    dataset = ds.dataset(path, keys, parquet, partitioning=ds.partitioning(keys, flavor="hive"))
    return list(map(ParquetSource, dataset.get_fragments()))


def partition_schema(files: Sequence[str], root: str) -> pa.Schema:
    """Return the subfolders' keys as text. Left to itself, Arrow reads diagnosis=0389 as 389."""
    keys = {
        key for file in files for key in re.findall(r"([^/=]+)=[^/]*/", file.partition(root)[2])
    }
    return pa.schema([(unquote(key), pa.string()) for key in sorted(keys)])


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
            raise TypeError(
                f"A table must be a path, a frame or a stream, not {type(native).__name__}."
            )
        self.frame, self.name = with_named_index(frame), name
        self.names = [str(name) for name in self.frame.columns]
        types = self.frame.schema.items()
        self.categorical = [str(name) for name, kind in types if kind in (nw.Categorical, nw.Enum)]

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        positions = find_columns(wanted, self.names, self.name)
        for start in range(0, len(self.frame), BATCH_ROWS):
            part, columns = self.frame[start : start + BATCH_ROWS], {}
            for name, i in positions.items():
                series = part.get_column(part.columns[i])
                is_pandas = series.implementation.is_pandas_like()
                cells = series.to_native() if is_pandas else series.to_arrow()
                columns[name] = _plain(_arrow(cells), name, self.name)
            stop = start + len(part)
            yield RowBatch(columns, self.name, range(start + 1, stop + 1), self)


class StreamSource(Source):
    """Whatever gives an Arrow stream, such as a DuckDB relation or a database's result."""

    def __init__(self, stream: Any, name: str) -> None:
        self.reader, self.name = pa.RecordBatchReader.from_stream(stream), name
        self.names, self.is_spent_by_reading = self.reader.schema.names, hasattr(stream, "read_all")
        self.categorical = [f.name for f in self.reader.schema if pa.types.is_dictionary(f.type)]

    def set_aside(self) -> None:
        """A database's connection serves one result at a time."""
        self.reader = self.reader.read_all().to_reader()

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        places, done = find_columns(wanted, self.names, self.name), 0
        for batch in self.reader:
            table = pa.table({name: batch.column(i) for name, i in places.items()})
            yield from self.sliced(table, self.name, done + 1)
            done += len(batch)
        if not done and self.is_spent_by_reading:
            raise TableError(
                f"{self.name} is a stream that has no rows, or was read before. To use it twice, "
                "give its read_all()."
            )


def frame_source(native: Any, name: str) -> Source:
    is_whole = isinstance(nw.from_native(native, pass_through=True), nw.DataFrame)
    is_stream = hasattr(native, "__arrow_c_stream__") and not is_whole
    return StreamSource(native, name) if is_stream else FrameSource(native, name)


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
