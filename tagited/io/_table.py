"""Table: where rows come from, and how to read them."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import zip_longest
from typing import Any, Literal

from .._tables import name_key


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
        Of a text, Stata or SAS file. By default chardet detects that of text.
    quotes : bool, optional
        Whether double quotes enclose the cells of a text file. By default they do, except in
        OMOP's tab-separated vocabulary.
    decimal : "." or ",", optional
        Needed when no number in a column shows what 1,234 means.
    dayfirst : bool, optional
        Needed when no date in a column shows what 01/02/2024 means.
    missing : collection of str
        Values that stand for an empty cell, such as "?".
    where : mapping of column to value or values
        Read only the rows that have one of these values in each of these columns. In a value, *
        stands for any text. A range such as "dx1..dx25" matches if any of its columns does.
    without : mapping of column to value or values
        Leave out the rows that have one of these values in any of these columns.
    first_rows : bool
        Read only each patient's first row, before `where` and `without` choose among them.
    split : mapping of column to separator
        Columns whose cells list several codes, as in `{"icd9code": ","}`.
    verbatim : bool
        Take each cell of codes for one code, exactly as it is spelled, whatever it looks like.
    """

    source: Any
    _: KW_ONLY
    encoding: str | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    missing: Collection[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    without: Mapping[str, Any] = field(default_factory=dict)
    first_rows: bool = False
    split: Mapping[str, str] = field(default_factory=dict)
    verbatim: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        for name in ("where", "without", "split"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise ValueError(f"{name} must map columns to their values, not {value!r}.")
        if not all(isinstance(separator, str) and separator for separator in self.split.values()):
            raise ValueError(f"split must map columns to their separators, not {self.split!r}.")

    @property
    def sources(self) -> list[Any]:
        """The paths, frames or streams, as a list even if there is only one."""
        return list(self.source) if isinstance(self.source, list | tuple) else [self.source]


def as_table(source: Any) -> Table:
    """Wrap a bare source in a `Table` with the default options."""
    return source if isinstance(source, Table) else Table(source)


def split_column_range(name: str, allows_unnumbered: bool = False) -> tuple[str, ...]:
    """Split a range of columns such as "dx1..dx25" into its ends. Any other name comes back alone.

    R puts .. in single names too. So unless `allows_unnumbered` is set, the two ends must differ in
    exactly one number. A range from a name to itself is always that one column.
    """
    if single := re.fullmatch(r"(.+)\.\.\1", name):
        return (single[1],)
    first, _, last = name.partition("..")
    ends = first, last
    if first and last and (allows_unnumbered or find_numbered_columns(ends, ends)):
        return ends
    return (name,)


def find_numbered_columns(ends: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the names in a numbered range: for the ends dx1 and dx25, dx7 but not poa7 or dx26.

    The list is empty unless the ends differ in exactly one number.
    """
    first, last = map(_split_numbers, ends)
    differing = [i for i, (a, b) in enumerate(zip_longest(first, last)) if a != b]
    if len(differing) != 1 or not isinstance(first[differing[0]], int):
        return []
    [i] = differing
    low, high = sorted([first[i], last[i]])
    found = []
    for name in names:
        pieces = _split_numbers(name)
        if (
            pieces[:i] == first[:i]
            and pieces[i + 1 :] == first[i + 1 :]
            and low <= pieces[i] <= high
        ):
            found.append(name)
    return found


def _split_numbers(name: str) -> list[Any]:
    """Return a name's text and numbers in turn: "DX_12" gives ["dx", 12, ""]."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else name_key(piece) for i, piece in enumerate(pieces)]


def list_required_ends(ends: Sequence[str], by_number: bool = True) -> Sequence[str]:
    """Return the ends of a range that a file must have.

    Of a numbered range that is only the first, as one year's file may have fewer such columns.
    """
    is_numbered = by_number and len(ends) > 1 and find_numbered_columns(ends, ends)
    return ends[:1] if is_numbered else ends


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
