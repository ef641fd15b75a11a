"""Cells and column names as text."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._spreadsheets import FORMULA


class TableError(ValueError):
    """A table cannot be read as asked. The message names the file, the row and the cause."""


def name_key(name: str) -> str:
    """Return what a column's name is matched by: `Patient ID` finds `patient_id`."""
    return re.sub(r"[\s_\-\"\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> dict[str, int]:
    """Return the position of each wanted column among a table's own names."""
    keys, positions = [name_key(name) for name in names], {}
    for name in wanted:
        alike = [i for i, key in enumerate(keys) if key == name_key(name)]
        exact = [i for i in alike if names[i] == name]
        if not alike:
            listed = shorten(", ".join(map(repr, names)), 400)
            raise TableError(f"{source} has no column {name!r}. Its columns are: {listed}.")
        if len(exact or alike) > 1:
            raise TableError(f"{source} has more than one column named {name!r}.")
        positions[name] = (exact or alike)[0]
    return positions


def as_text(column: pa.Array) -> pa.Array:
    """Return a typed column as a text file would hold it, with "" where a value is missing."""
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices).fill_null("")
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.date32(), safe=False)
    if pa.types.is_floating(column.type):
        # One missing value turns a frame's whole-number ids into floats.
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        integers = pc.if_else(whole, column, None).cast(pa.int64()).cast(pa.string())
        others = pc.if_else(pc.or_(whole, pc.is_nan(column)), None, column).cast(pa.string())
        column = pc.coalesce(integers, others)
    return column.cast(pa.string()).fill_null("")


def cleaned(values: pa.Array, from_csv: bool) -> pa.Array:
    """Remove what saving a file adds to a value, and nothing that could tell two codes apart."""
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        composed = [unicodedata.normalize("NFC", value) for value in values.to_pylist()]
        values = pc.replace_substring_regex(pa.array(composed), r"\p{Zs}", " ")
    if from_csv:
        values = pc.replace_substring_regex(values, r'^ +"(.*)" *$', r"\1")
        values = pc.replace_substring_regex(values, f"^'{FORMULA}", r"\1")
    return pc.utf8_trim(values, " \t\r\n\0\ufeff\u200b")


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(values, pattern))


def is_among(values: pa.Array, choices: Sequence[str]) -> NDArray[np.bool_]:
    return to_numpy(pc.is_in(values, pa.array(choices, pa.string())))


def to_numpy(values: pa.Array) -> NDArray:
    return values.to_numpy(zero_copy_only=False)


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
