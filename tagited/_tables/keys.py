"""How a cell becomes a key: an id, a code or a category."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._types import Integers

# What a column holds. A code stays as typed; in an id, 501.0 is 501 and NULL is missing.
# A visit is an id for which 0 and -1 are missing too.
Role = Literal["code", "id", "visit"]
# Why a cell gives no key. These are negative, so that one array can hold them and keys' numbers.
EMPTY = -1
UNMAPPED = -2  # OMOP's concept 0
HEADER = -3  # the column's name, repeated
TOTAL = -4  # a row of totals
LOST_DIGITS = -5
LOST_DIGITS_ADVICE = "has lost digits to a spreadsheet or a float. Export the column again, as text"


def _in_all_cases(words: str) -> frozenset[str]:
    """Return the space-separated words as given, in lower case and in capitals."""
    return frozenset(f"{words} {words.lower()} {words.upper()}".split())


# How programs spell a missing value. Na and Nan are not among them, being an element and a name.
MISSING = {""} | _in_all_cases(
    r"NA N/a #N/A <NA> NaN NaT Null (null) <null> [null] #NULL! #VALUE! #REF! (blank) \N ? . -"
)
# These too stand for no id, number or answer. Among words, they are categories like any other.
UNKNOWN = MISSING | _in_all_cases("None Unknown Missing")

# By role, the cells that are empty.
_NO_KEY = {"code": {"", r"\N"}, "id": UNKNOWN, "visit": UNKNOWN | {"0", "-1"}}
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)
# An id that has been through a float: 501.0, 1e+05 or 1.23457E+11.
_WITH_ZEROS = r"-?[0-9]+(?P<zeros>\.0+)"
_SCIENTIFIC = r"-?[0-9]([.,][0-9]+[eE][+-]?|[eE][+-])[0-9]{1,3}"
_FLOAT = re.compile(f"{_WITH_ZEROS}|{_SCIENTIFIC}")
_MAX_EXACT_FLOAT = 2**53
_BLANKS = " \t\r\n\0\ufeff\u200b"
SPREADSHEET_DIGITS = 15
NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Labelled:
    """A number with a value label, as Stata keeps it. As text, it is the label."""

    number: float
    label: str

    def __str__(self) -> str:
        return self.label


def name_key(name: str) -> str:
    """Return what a column's name is matched by: `Patient ID` finds `patient_id`."""
    return re.sub(r"[\s_\-\"'\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def is_named(name: str, names: Iterable[str]) -> bool:
    """Whether a column's name is among some others, by its `name_key`."""
    return name_key(name) in map(name_key, names)


def is_null(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    # NaN and NaT differ from themselves, and comparing pandas' NA gives no bool.
    same = cell == cell
    return cell is None or not (isinstance(same, bool | np.bool) and same)


def to_text(cell: Any) -> str:
    """Return a cell as a text file would hold it, whatever its type: 250.0 is "250", None "".

    >>> [to_text(cell) for cell in (b"E11", Decimal("9201.000"), 250.5, float("nan"))]
    ['E11', '9201', '250.5', '']
    """
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode()
    if is_null(cell):
        return ""
    if isinstance(cell, bool | np.bool):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        n_bits = np.finfo(type(cell)).nmant + 1
        if abs(float(cell)) >= 2**n_bits:
            return f"{cell:.5E}"  # its last digits are gone, and the text must show that
        return str(int(cell)) if cell.is_integer() else str(cell)
    if isinstance(cell, Decimal):
        return re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", f"{cell:f}")  # no trailing zeros
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def to_texts(cells: Any) -> list[str]:
    """Return the `to_text` of each cell of a list or an array."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "iu":
            return list(map(str, cells.tolist()))
        if cells.dtype.kind in "mM":  # nanoseconds would be listed as integers
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        if cells.dtype not in (np.float16, np.float32):  # as doubles, they would gain digits
            cells = cells.tolist()
    return [cell if type(cell) is str else to_text(cell) for cell in cells]


def clean_text(text: str) -> str:
    """Remove what saving a file adds to a value, and nothing that could tell two codes apart."""
    if not text.isascii():
        text = re.sub(r"[^\S\r\n\t]", " ", unicodedata.normalize("NFC", text))
    return text.strip(_BLANKS)


def clean_texts(cells: Any) -> list[str]:
    """Return the `clean_text` of each cell of a list or an array."""
    # The ASCII case is inlined for speed.
    return [text.strip(_BLANKS) if text.isascii() else clean_text(text) for text in to_texts(cells)]


def read_keys(
    cells: Sequence[str], column: str, role: Role, verbatim: bool = False
) -> tuple[list[str], NDArray]:
    """Turn the cleaned cells of the named column into keys. `verbatim` keeps codes as spelled.

    Returns
    -------
    keys : one for each cell, which means nothing unless its reason is 0
    reasons : (n_cells,) 0, or why the cell has no key: EMPTY, UNMAPPED, HEADER, TOTAL, LOST_DIGITS
    """
    header = name_key(column)
    is_concept = role == "code" and is_concept_column(column)
    no_key = UNKNOWN if is_concept else _NO_KEY[role]
    is_code = role == "code" and not is_concept
    keys = list(cells)
    reasons = np.zeros(len(keys), np.int32)
    for i, key in enumerate(cells):
        if key.isdigit() and key != "0":  # a shortcut for the common case
            continue
        float_match = _FLOAT.fullmatch(key)
        # 250.0 and 250.00 are different codes.
        if float_match and not (is_code and (verbatim or float_match["zeros"])):
            key = _expand_float(key)
            keys[i] = key
        if float_match and not key:  # it could not be expanded
            reasons[i] = LOST_DIGITS
        elif key in no_key:
            reasons[i] = EMPTY
        elif is_concept and key == "0":
            reasons[i] = UNMAPPED
        elif role == "id" and _TOTAL.fullmatch(key):
            reasons[i] = TOTAL
        elif role == "id" and key[-1].lower() == header[-1:] and name_key(key) == header:
            reasons[i] = HEADER  # the last letters are compared first, for speed
    if role != "code":
        reasons[_find_zeroed(keys)] = LOST_DIGITS
    return keys, reasons


def _expand_float(text: str) -> str:
    """Return 501 for 501.0 and 100000 for R's 1e+05, but "" if digits may have been rounded."""
    number = Decimal(text.replace(",", "."))
    _, digits, exponent = number.as_tuple()
    # R writes an exponent only in place of zeros, whereas printf rounds to six digits.
    is_from_r = "e+" in text and len(digits) <= 3
    if (int(exponent) > 0 and not is_from_r) or abs(number) >= _MAX_EXACT_FLOAT:
        return ""
    return str(int(number)) if number == int(number) else text


def _find_zeroed(ids: list[str]) -> list[int]:
    """Return the positions of the long ids, if a spreadsheet zeroed their digits past the 15th."""
    long = [i for i, key in enumerate(ids) if len(key) > SPREADSHEET_DIGITS and key.isdigit()]
    tails = "".join(ids[i].lstrip("0")[SPREADSHEET_DIGITS:] for i in long)
    # Eight genuine digits are all zeros with one chance in 10⁸.
    return long if len(tails) >= 8 and not tails.strip("0") else []


def sort_order(keys: Sequence[str]) -> Integers:
    """Return the indices that sort keys as text, but with the numbers by value among themselves.

    >>> keys = ["10", "b", "9", "007", "a"]
    >>> [keys[i] for i in sort_order(keys)]
    ['007', '9', '10', 'a', 'b']
    """
    order = _argsort(keys)
    # The numbers then change places among the positions that they have in the order of text.
    by_text = [keys[i] for i in order.tolist()]
    positions = np.flatnonzero([key.isdecimal() or bool(NUMBER.fullmatch(key)) for key in by_text])
    numerals = [by_text[position] for position in positions.tolist()]
    # An int is exact for long ids, but Python refuses to parse a very long one.
    values = [float(key) if "." in key or len(key) > 100 else int(key) for key in numerals]
    order[positions] = order[positions][_argsort(values)]
    return order


def _argsort(values: Sequence[Any]) -> Integers:
    """Sort stably by Python's comparisons, without converting the values to one dtype."""
    return np.array(sorted(range(len(values)), key=values.__getitem__), np.intp)


def sort_keys(keys: Iterable[str]) -> NDArray:
    """Return the distinct keys in `sort_order`, as an object array."""
    unsorted = list(set(keys))
    return np.array(unsorted, object)[sort_order(unsorted)]


def as_text_list(values: Any) -> list[str]:
    """Return an option that takes one value or several as a list of text."""
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    is_several = isinstance(values, Collection) and not isinstance(values, str | bytes)
    return clean_texts(list(values) if is_several else [values])


def is_concept_column(name: str) -> bool:
    """Whether a column's name says that it holds OMOP's concepts, of which 0 is unmapped."""
    return name_key(name).endswith("conceptid")
