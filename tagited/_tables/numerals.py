"""Numbers that are written as text, with either decimal mark."""

import re
import unicodedata

from .keys import NUMBER

# By decimal mark. The other mark may separate thousands.
_NUMERALS = {
    ".": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?", re.ASCII),
}
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.([0-9][0-9]?|[0-9]{4,})")
_CURRENCY = re.compile(r"^([+-]?)[$€£] ?| ?[$€£]$")
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?")
_BOOLEANS = {"true": "1", "false": "0"}


def is_numeral(text: str) -> bool:
    """Whether a text is a number with either decimal mark."""
    return bool(find_decimal_marks(strip_numeral(text)))


def find_decimal_marks(numeral: str) -> str:
    """Return the decimal marks with which a stripped text is a number: "", ".", "," or ".,"."""
    if _PLAIN_FRACTION.fullmatch(numeral):  # a shortcut for the common case
        return "."
    return "".join([mark for mark, pattern in _NUMERALS.items() if pattern.fullmatch(numeral)])


def strip_numeral(text: str) -> str:
    """Remove currency signs, and spaces or apostrophes between thousands. True is "1"."""
    if NUMBER.fullmatch(text):
        return text
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    text = _CURRENCY.sub(r"\1", _BOOLEANS.get(text, text))
    return re.sub("[ '’]", "", text) if _SPACED_THOUSANDS.fullmatch(text) else text
