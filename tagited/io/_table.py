"""Table: where rows come from, and how to read them."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from .._tensor import TableError, cleaned, texts
from ._csv import CsvSource
from ._sources import FrameSource, ParquetSource, Source

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
PARQUET_CODECS = (".gzip", ".gz", ".snappy", ".zstd", ".zst", ".brotli", ".br", ".lz4")


@dataclass(frozen=True, eq=False)
class Table:
    """A file or a frame, with options. Wherever a table is asked for, a bare source will do.

    Parameters
    ----------
    source : path or frame
        Delimited text (also .gz, .bz2 or .zst), a Parquet file or folder, a pandas, Polars or
        Arrow frame, or a mapping of columns.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 or Western Windows.
    decimal : "." or ",", optional
        Needed when no number in a column shows what 1,234 means.
    dayfirst : bool, optional
        Needed when no date in a column shows what 01/02/2024 means.
    missing : collection of str
        Values that stand for an empty cell, such as "?".
    where : mapping of column to value or values
        Read only the rows that have one of these values in each of these columns.
    """

    source: Any
    _: KW_ONLY
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    missing: Collection[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)


def name_of(table: Table, role: str) -> str:
    is_file = isinstance(table.source, str | os.PathLike)
    return os.fspath(table.source) if is_file else f"the {role} frame"


def open_source(table: Table, wanted: Sequence[str], role: str) -> Source:
    if not isinstance(table.source, str | os.PathLike):
        return FrameSource(table.source, name_of(table, role))
    path = existing_path(table.source)
    if path.is_dir() or is_parquet(path):
        return ParquetSource(path)
    return CsvSource(path, wanted, table.encoding)


def is_parquet(path: str | os.PathLike) -> bool:
    """In `x.parquet.gzip` the last suffix only names the codec that is used inside the file."""
    suffixes = Path(Path(path).name.lower()).suffixes
    if suffixes and suffixes[-1] in PARQUET_CODECS:
        suffixes.pop()
    return bool(suffixes) and suffixes[-1] in PARQUET_SUFFIXES


def existing_path(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (path.is_file() or path.is_dir()):
        raise TableError(f"{path} is a pipe or a device. Save the table to a file first.")
    return path


def listed(values: Any) -> list[str]:
    """Return an option that takes one value or several as a list of text."""
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    several = isinstance(values, Collection) and not isinstance(values, str | bytes)
    return list(map(cleaned, texts(list(values) if several else [values])))
