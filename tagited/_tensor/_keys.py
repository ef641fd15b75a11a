"""The one set of rules by which a cell becomes a key: an id, a code or a category.

Files, frames and a cluster all come here, with each distinct cell once.
"""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# What a column holds. A code stays as typed; in an id, 501.0 is 501 and NULL is nobody.
Role = Literal["code", "id", "visit"]
# Why a cell gives no key.
EMPTY, UNMAPPED, HEADER, TOTAL, LOST_DIGITS = range(-1, -6, -1)
LOST_DIGITS_ADVICE = "has lost digits to a spreadsheet or a float. Export the column again, as text"

# How tools spell a missing value, in lower case.
NOT_AVAILABLE = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".", "-")
_NO_CODE = dict.fromkeys(["", "\\N"], EMPTY)
_NO_ID = dict.fromkeys([*NOT_AVAILABLE, *map(str.upper, NOT_AVAILABLE)], EMPTY)
_NO_ID |= dict.fromkeys(["NaN", "NaT", "None", "none", "NONE", "Null", "(blank)"], EMPTY)
_NO_ID |= dict.fromkeys(["(null)", "<null>", "[NULL]", "#NULL!", "#VALUE!", "#REF!"], EMPTY)
FILLERS = tuple({word.lower(): None for word in _NO_ID})  # what programs put in an empty slot
_NO_KEY = {"code": _NO_CODE, "id": _NO_ID, "visit": _NO_ID | {"0": EMPTY, "-1": EMPTY}}
_TOTALS = {
    f"{prefix}{word}{colon}"
    for prefix in ("", "grand ", "sub")
    for word in ("total", "totals", "sum")
    for colon in ("", ":")
}
BLANKS = " \t\r\n\0\ufeff\u200b"
NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FLOAT = re.compile(r"-?[0-9]+(?P<zeros>\.0+)|-?[0-9]([.,][0-9]+[eE][+-]?|[eE][+-])[0-9]{1,3}")
_EXACT_FLOATS = 2**53
_SPREADSHEET_DIGITS = 15


def name_key(name: str) -> str:
    """Return what a column's name is matched by: `Patient ID` finds `patient_id`."""
    return re.sub(r"[\s_\-\"'\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def is_null(cell: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA will not say.
    same = cell == cell
    return cell is None or not (isinstance(same, bool | np.bool) and same)


def text_of(cell: Any) -> str:
    """Return a cell as a text file would hold it, whatever its type: 250.0 is "250", None "".

    >>> [text_of(cell) for cell in (b"E11", Decimal("9201.000"), 250.5, float("nan"))]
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
    if isinstance(cell, np.float32) and abs(cell) >= 2**24:
        return f"{cell:.5E}"  # its last digits are gone, and the text must show that
    if (
        isinstance(cell, float | np.floating)
        and cell.is_integer()
        and abs(float(cell)) < _EXACT_FLOATS
    ):
        return str(int(cell))
    if isinstance(cell, Decimal):
        return re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", f"{cell:f}")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def texts(cells: Any) -> list[str]:
    """Return `text_of` each cell of a list or an array."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iu":
        return list(map(str, cells.tolist()))
    if isinstance(cells, np.ndarray) and cells.dtype != np.float32:
        cells = (cells.astype("datetime64[us]") if cells.dtype.kind == "M" else cells).tolist()
    return [cell if type(cell) is str else text_of(cell) for cell in cells]


def cleaned(text: str) -> str:
    """Remove what saving a file adds to a value, and nothing that could tell two codes apart."""
    if not text.isascii():
        text = re.sub(r"[^\S\r\n\t]", " ", unicodedata.normalize("NFC", text))
    return text.strip(BLANKS)


def read_keys(spellings: Sequence[str], column: str, role: Role) -> tuple[list[str], NDArray]:
    """Return the key of each of a column's distinct cells, and 0 or the reason why it has none."""
    is_concept = role == "code" and name_key(column).endswith("conceptid")  # OMOP's are numbers
    no_key = _NO_ID | {"0": UNMAPPED} if is_concept else _NO_KEY[role]
    keys, reasons = list(map(cleaned, spellings)), np.zeros(len(spellings), np.int32)
    header = name_key(column)
    for i in [i for i, key in enumerate(keys) if not key.isdigit() or key == "0"]:
        key = keys[i]
        if (as_float := _FLOAT.fullmatch(key)) and (
            is_concept or role != "code" or not as_float["zeros"]
        ):
            key = keys[i] = _without_float_notation(key)
            reasons[i] = 0 if key else LOST_DIGITS
        if key in no_key and not reasons[i]:
            reasons[i] = no_key[key]
        elif role == "id" and key.lower() in _TOTALS:
            reasons[i] = TOTAL
        elif role == "id" and key[-1:].lower() == header[-1:] and name_key(key) == header:
            reasons[i] = HEADER
    if role != "code":
        reasons[_zeroed(keys)] = LOST_DIGITS
    return keys, reasons


def _without_float_notation(text: str) -> str:
    """Return 501 for 501.0 and 100000 for R's 1e+05, but "" if digits were rounded away."""
    number = Decimal(text.replace(",", "."))
    _, digits, exponent = number.as_tuple()
    # Spreadsheets (E+) and printf (e+, six digits) round. R and Java drop only zeros.
    rounded = int(exponent) > 0 and ("E+" in text or ("e+" in text and len(digits) > 3))
    if rounded or abs(number) >= _EXACT_FLOATS:
        return ""
    return str(int(number)) if number == int(number) else text


def _zeroed(ids: list[str]) -> list[int]:
    """Find the long ids, if a spreadsheet has turned all their digits past the 15th into zeros."""
    long = [i for i, key in enumerate(ids) if len(key) > _SPREADSHEET_DIGITS and key.isdigit()]
    tails = "".join(ids[i].lstrip("0")[_SPREADSHEET_DIGITS:] for i in long)
    return long if len(tails) >= 8 and not tails.strip("0") else []  # one chance in 10⁸


def sort_order(keys: Sequence[str]) -> NDArray[np.intp]:
    """Return the one order of keys: as text, but with the numbers in order among themselves.

    >>> keys = ["10", "b", "9", "007", "a"]
    >>> [keys[i] for i in sort_order(keys)]
    ['007', '9', '10', 'a', 'b']
    """
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)
    by_text = [keys[i] for i in order.tolist()]
    slots = np.flatnonzero([key.isdecimal() or bool(NUMBER.fullmatch(key)) for key in by_text])
    numerals = [by_text[slot] for slot in slots.tolist()]
    values = [float(key) if "." in key or len(key) > 100 else int(key) for key in numerals]
    order[slots] = order[slots][sorted(range(len(values)), key=values.__getitem__)]
    return order


def sorted_keys(keys: set[str]) -> NDArray[np.object_]:
    listed = list(keys)
    return np.array(listed, dtype=object)[sort_order(listed)]
