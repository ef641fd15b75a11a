"""Tables with one row for each patient or code, read whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._tensor import Role, TableError, is_missing, name_key
from ._account import Ledger
from ._numbering import Numbering
from ._scan import Scan, TableRows
from ._table import ends_of, needed


class Lookup:
    """A table that gives one value per key and column."""

    def __init__(self, scan: Scan, key: str, role: Role = "id") -> None:
        self.key, self.scan, self.rows = key, scan, scan.whole()
        numbering = Numbering()
        numbers = self.rows.keys(key, numbering, role)
        used = np.bincount(numbers[self.rows.kept], minlength=len(numbering)) > 0
        self.keys, places = numbering.sorted(used)
        self._places = np.append(places, -1)[np.maximum(numbers, -1)]
        repeats = self.rows.kept.sum() - len(self.keys)
        scan.ledger.count(scan.title, f"merged with another of the same {key}", repeats)

    def checked(self) -> "Lookup":
        """Return this table, which must have rows."""
        self.scan.check()
        if not len(self.keys):
            raise TableError(f"{self.scan.name} has no rows to use.\n{self.scan.ledger.close()}")
        return self

    def by_key(self, column: str, values: NDArray) -> NDArray:
        """Return each key's one known value, and refuse two that differ."""
        known = np.flatnonzero(self.rows.kept & ~is_missing(values))
        first = first_rows(self.rows, self.key, self._places, column, values, known)
        result = np.full(len(self.keys), None if values.dtype == object else np.nan, values.dtype)
        result[self._places[first]] = values[first]
        return result


def first_rows(
    rows: TableRows, key: str, keys: NDArray, column: str, values: NDArray, among: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return each key's first row among some, having checked that its others agree with it."""
    _, firsts, groups = np.unique(keys[among], return_index=True, return_inverse=True)
    first = among[firsts]
    conflicts = np.flatnonzero(values[among] != values[first][groups])
    if len(conflicts):
        row, earlier = among[conflicts[0]], first[groups[conflicts[0]]]
        rows.fail(
            row,
            column,
            f"conflicts with {rows.cell(earlier, column)!r} for the same {key}, "
            f"{rows.cell(row, key)!r}, in {rows.place(earlier)}",
        )
    return first


def read_code_map(table: Any, code: str = "code", value: str = "description") -> dict[str, str]:
    """Return a table's `value` for each `code`: descriptions, or the groups of a roll-up.

    A code with an empty value gets no entry. A code with two different values is an error.
    """
    lookup = Lookup(Scan(table, [code, value], Ledger(), "codes"), code, "code").checked()
    words, indices = lookup.rows.words(value)
    values = np.array([word or None for word in words], dtype=object)[indices]
    pairs = zip(lookup.keys, lookup.by_key(value, values), strict=True)
    return {key: text for key, text in pairs if text is not None}


def has_column(table: Any, column: str, beside: Sequence[str]) -> bool:
    """Return whether a table has a column. Those `beside` it are needed to find the header."""
    names = Scan(table, beside, Ledger(), "given").source.names
    return set(map(name_key, needed(ends_of(column)))) <= set(map(name_key, names))


def read_columns(table: Any, columns: Sequence[str]) -> pa.Table:
    """Return some columns as an Arrow table of cleaned text, with null in empty cells.

    Use it to prepare a table by hand. Rows without a value in the first column are left out.
    """
    rows = Scan(table, columns, Ledger(), "given").whole()
    rows.keys(columns[0], Numbering(), "code")
    rows.scan.check()
    result = {}
    for column in columns:
        words, indices = rows.words(column)
        values = pa.array([word or None for word in words], pa.string())
        result[column] = values.take(indices[rows.kept])
    return pa.table(result)
