"""Table: where rows come from, and how to read them."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from .._tensor import cleaned, name_key, texts

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
PARQUET_CODECS = (".gzip", ".gz", ".snappy", ".zstd", ".zst", ".brotli", ".br", ".lz4")


@dataclass(frozen=True, eq=False)
class Table:
    """A file or a frame, with options. Wherever a table is asked for, a bare source will do.

    Parameters
    ----------
    source : path, glob, frame or Arrow stream, or a list of them
        Delimited text (also .gz, .bz2 or .zst), Parquet, a workbook, a Stata or SAS file, or a zip
        of one; a pandas, Polars or Arrow frame, or a mapping of columns. "book.xlsx::2023" names a
        sheet, or a member of a zip.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 or Western Windows.
    decimal : "." or ",", optional
        Needed when no number in a column shows what 1,234 means.
    dayfirst : bool, optional
        Needed when no date in a column shows what 01/02/2024 means.
    missing : collection of str
        Values that stand for an empty cell, such as "?".
    where : mapping of column to value or values
        Read only the rows that have one of these values in each of these columns. In a value, *
        stands for any text. The column "dx1..dx25" is any of those.
    without : mapping of column to value or values
        Leave out the rows that have one of these values in any of these columns.
    first_rows : bool
        Read only each patient's first row, before `where` and `without` choose among them.
    """

    source: Any
    _: KW_ONLY
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    missing: Collection[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    without: Mapping[str, Any] = field(default_factory=dict)
    first_rows: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    @property
    def sources(self) -> list[Any]:
        return list(self.source) if isinstance(self.source, list | tuple) else [self.source]

    @property
    def choosing(self) -> list[str]:
        """The columns that rows are chosen by."""
        return [*dict.fromkeys([*self.where, *self.without])]


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)


def ends_of(name: str, any_range: bool = False) -> tuple[str, ...]:
    """Return the two ends of a range of columns, or else the name alone.

    R puts .. in single names too. Where any range may stand, such a name is a range to itself.
    """
    if alone := re.fullmatch(r"(.+)\.\.\1", name):
        return (alone[1],)
    ends = tuple(name.split("..", 1))
    is_range = len(ends) > 1 and all(ends) and (any_range or numbered_between(ends, ends))
    return ends if is_range else (name,)


def numbered_between(ends: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return dx1 to dx25 wherever they stand, and no poa1; or none, unless one number differs."""
    first, last = map(_pieces, ends)
    differing = [i for i, (a, b) in enumerate(zip_longest(first, last)) if a != b]
    if len(differing) != 1 or not isinstance(first[place := differing[0]], int):
        return []
    low, high = sorted([first[place], last[place]])
    return [
        name
        for name, own in zip(names, map(_pieces, names), strict=True)
        if own[:place] == first[:place]
        and own[place + 1 :] == first[place + 1 :]
        and low <= own[place] <= high
    ]


def _pieces(name: str) -> list[Any]:
    """Return text and numbers in turn, which start and end with text."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else name_key(piece) for i, piece in enumerate(pieces)]


def needed(ends: Sequence[str], by_number: bool = True) -> Sequence[str]:
    """Return the ends that a file must have. One year's may have fewer slots than another's."""
    return ends[:1] if by_number and len(ends) > 1 and numbered_between(ends, ends) else ends


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def name_of(table: Table, role: str) -> str:
    first, *others = table.sources or [None]
    if not is_path(first):
        return f"the {role} frame"
    return os.fspath(first) + (f" and {len(others):,} more" if others else "")


def is_parquet(path: str | os.PathLike) -> bool:
    """In `x.parquet.gzip` the last suffix only names the codec that is used inside the file."""
    suffixes = Path(Path(path).name.lower()).suffixes
    if suffixes and suffixes[-1] in PARQUET_CODECS:
        suffixes.pop()
    return bool(suffixes) and suffixes[-1] in PARQUET_SUFFIXES


def listed(values: Any) -> list[str]:
    """Return an option that takes one value or several as a list of text."""
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    several = isinstance(values, Collection) and not isinstance(values, str | bytes)
    return list(map(cleaned, texts(list(values) if several else [values])))
