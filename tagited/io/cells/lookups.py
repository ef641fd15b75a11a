"""Tables with one row for each patient or code, read whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import (
    Column,
    Role,
    TableError,
    as_text_list,
    is_missing,
    match_ids,
    read_measurements,
    take_or_missing,
    to_texts,
)
from ..._types import Floats, Integers
from .._table import list_required_ends, split_column_range
from .numbering import Numbering
from .scan import Scan


class Lookup:
    """A table that gives one value per key and column. `keys` holds its distinct keys, sorted."""

    def __init__(self, scan: Scan, key: str, role: Role = "id") -> None:
        self.key = key
        self.scan = scan
        self.rows = scan.read_all()
        by_cell = Numbering()
        cell_numbers = self.rows.read_keys(key, by_cell, role)  # negative in a row without a key
        # Codes with value labels are numbered apart even if the labels agree, so merge by text.
        by_text = Numbering()
        # Here and below, a row without a key has -1, and so looks up the -1 that is appended.
        key_of_row = np.append(by_text.add(to_texts(by_cell)), -1)[np.maximum(cell_numbers, -1)]
        is_used = np.bincount(key_of_row[self.rows.kept], minlength=len(by_text)) > 0
        self.keys, positions = by_text.sort(is_used)
        self._positions = np.append(positions, -1)[key_of_row]  # of each row's key in `keys`, or -1
        scan.count(f"merged with another of the same {key}", self.rows.kept.sum() - len(self.keys))

    def check(self) -> "Lookup":
        """Run the scan's checks, refuse a table without rows, and return `self`."""
        self.scan.check()
        if not len(self.keys):
            raise TableError(f"{self.scan.name} has no rows to use.\n{self.scan.account.build()}")
        return self

    def get_column(self, name: str) -> Column:
        """Return a column of the rows. It is a method so that `Blocks.map` can send it."""
        return self.rows[name]

    def find(self, ids: NDArray) -> Integers:
        """Return the position of each id in `keys`, or -1."""
        return match_ids(ids, self.keys, self.scan.name)

    def take(self, name: str, values: NDArray, positions: Integers) -> NDArray:
        """Return a value for each of some `positions` in `keys`; None or NaN if unknown, or for -1.

        `values` has a value for each row, read from the column `name`. Two that differ for one key
        are refused.
        """
        rows = self.rows
        known = np.flatnonzero(rows.kept & ~is_missing(values))
        first = find_first_rows(rows[self.key], self._positions, rows[name], values, known)
        key_rows = np.full(len(self.keys) + 1, -1)  # the last is for position -1
        key_rows[self._positions[first]] = first
        return take_or_missing(values, key_rows[positions])

    def read_numbers(self, name: str, positions: Integers) -> Floats:
        """Return a numeric column's value for each of some `positions` in `keys`, or NaN."""
        return self.take(name, read_measurements(self.rows[name]), positions)


def find_first_rows(
    key: Column, key_of_row: NDArray, column: Column, values: NDArray, candidate_rows: Integers
) -> Integers:
    """Return each key's first candidate row, and refuse a later one with another value.

    `key_of_row` and `values` hold each row's key and value. `key` and `column` serve the message.
    """
    _, firsts, groups = np.unique(
        key_of_row[candidate_rows], return_index=True, return_inverse=True
    )
    first = candidate_rows[firsts]
    is_conflict = values[candidate_rows] != values[first][groups]
    if is_conflict.any():
        conflict = is_conflict.argmax()
        row = candidate_rows[conflict]
        earlier = first[groups[conflict]]
        column.fail(
            row,
            f"conflicts with {column.show(earlier)} for the same {key.name}, {key.show(row)}, "
            f"in {column.locate(earlier)}",
        )
    return first


def read_code_map(table: Any, code: str = "code", value: str = "description") -> dict[str, str]:
    """Return a table's `value` for each `code`: descriptions, or the groups of a roll-up.

    A code with an empty value gets no entry. A code with two different values is an error.
    """
    lookup = Lookup(Scan(table, [code, value], "codes"), code, "code").check()
    values = lookup.take(value, _read_texts(lookup.rows[value]), np.arange(len(lookup.keys)))
    return {key: text for key, text in zip(lookup.keys, values, strict=True) if text}


def has_column(table: Any, column: str, beside: Sequence[str]) -> bool:
    """Return whether a table has a column. Those `beside` it are needed to find the header."""
    scan = Scan(table, beside, "given")
    return all(map(scan.has, list_required_ends(split_column_range(column))))


def read_columns(table: Any, columns: str | Sequence[str]) -> pa.Table:
    """Return some columns as an Arrow table of cleaned text, with null in empty cells.

    Use it to prepare a table by hand. Rows without a value in the first column are left out.
    """
    columns = as_text_list(columns)
    if not columns:
        raise ValueError("Name at least one column.")
    rows = Scan(table, columns, "given").read_all()
    rows.read_keys(columns[0], Numbering(), "code")
    rows.scan.check()
    return pa.table({n: pa.array(_read_texts(rows[n])[rows.kept], pa.string()) for n in columns})


def _read_texts(column: Column) -> NDArray:
    """Return each row's text, or None if it is empty."""
    return np.array([text or None for text in column.texts], object)[column.indices]
