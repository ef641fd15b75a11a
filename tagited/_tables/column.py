"""Column: the one form in which cells are read, whether from a file, a frame or a cluster."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._types import Floats, Integers, Mask
from .errors import TableError, shorten
from .keys import NUMBER, UNKNOWN, Labelled, clean_texts, is_null, text_of

# For each run of rows, the name of its file or frame, and the numbers by which a user finds them.
Places = Sequence[tuple[str, Sequence[int]]]

# Sums of counts, and their ratios to small rates, must stay inside float32.
MAX_COUNT = 1e15

_NUMERAL = r"[+-]?((\d+|[1-9]\d{{0,2}}(\{1}\d{{3}})+)(\{0}\d*)?|\{0}\d+)(e[+-]?\d+)?"
_NUMERALS = {marks[0]: re.compile(_NUMERAL.format(*marks), re.ASCII) for marks in (".,", ",.")}
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.([0-9][0-9]?|[0-9]{4,})")  # the common case, found sooner
_CURRENCY = re.compile(r"^([+-]?)[$€£] ?| ?[$€£]$")
_SPACED = re.compile(r"[+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_TRUTHS = {"true": "1", "false": "0"}


@dataclass
class Notation:
    """How a column writes numbers as text. It is kept from one chunk of rows to the next."""

    decimal: str | None = None
    has_thousands_points: bool = False  # whether 1.234 is commonly a thousand, in this format


@dataclass(frozen=True, eq=False)
class Column:
    """Cells in their own types, each with the rows that hold it, so that each is read once."""

    name: str
    cells: NDArray  # numbers, datetime64 or objects
    indices: NDArray  # by row, into `cells`
    places: Places
    kept: Mask  # by row: those that are still in play, as the reader goes on
    notation: Notation = field(default_factory=Notation)
    zone: str | None = None  # of datetime64 cells, which are then in UTC

    @classmethod
    def of(cls, name: str, cells: NDArray, indices: NDArray, source: str) -> Self:
        """Return a whole column of a frame."""
        rows = range(1, len(indices) + 1)
        return cls(name, cells, indices, [(source, rows)], np.ones(len(rows), bool))

    @cached_property
    def texts(self) -> list[str]:
        """The cells as clean text."""
        try:
            return clean_texts(self.cells)
        except UnicodeError as error:
            raise TableError(
                f"{self.places[0][0]}: column {self.name!r} holds bytes that are not UTF-8. "
                "Decode them first."
            ) from error

    @property
    def is_numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    def count_rows(self) -> Integers:
        """Return how many of the rows in play hold each cell."""
        return np.bincount(self.indices[self.kept], minlength=len(self.cells))

    def is_among(self, values: Collection[str]) -> Mask:
        """Find the cells with one of these texts."""
        return np.array([text in values for text in self.texts], bool)

    def take_texts(self, rows: NDArray | list[int]) -> NDArray:
        """Return the text of a few rows, without spelling all the cells."""
        used, places = np.unique(self.indices[rows], return_inverse=True)
        return np.array(replace(self, cells=self.cells[used]).texts, object)[places]

    def without(self, missing: Sequence[str]) -> Self:
        """Return this column with an empty cell for each of these values, in any type."""
        numbers = [float(text) for text in missing if _PLAIN_NUMBER.fullmatch(text)]
        if self.cells.dtype.kind == "f":
            is_missing = np.isin(self.cells, np.array(numbers, self.cells.dtype))
            return replace(self, cells=np.where(is_missing, np.nan, self.cells))
        if self.cells.dtype.kind == "M":
            if not any(text[:4].isdigit() for text in missing):
                return self
            distinct, places = np.unique(self.cells, return_inverse=True)
            is_missing = replace(self, cells=distinct).is_among(missing)[places]
            return replace(self, cells=np.where(is_missing, np.datetime64("NaT"), self.cells))
        # pandas writes 9 as 9.0 in a column with a gap.
        is_missing = self.is_among({*missing, *(f"{n}.0" for n in missing if NUMBER.fullmatch(n))})
        is_missing |= np.array([_number_in(cell) in numbers for cell in self.cells.tolist()], bool)
        return replace(self, cells=np.where(is_missing, np.array(None), self.cells))

    def read_numbers(self, advice: str = "") -> Floats:
        """Return each cell's number, or NaN. Only text is parsed, and only if it is in play."""
        if self.cells.dtype in (np.float16, np.float32):
            numbers = self.cells.astype(str).astype(float)  # or 250.01 would be 250.00999…
        elif self.is_numeric:
            numbers = self.cells.astype(float)
        else:
            numbers = np.full(len(self.cells), np.nan)
            numerals = {}
            for i in np.flatnonzero(self.count_rows()).tolist():
                if (number := _number_in(self.cells[i])) is not None:
                    numbers[i] = number
                elif self.texts[i] not in UNKNOWN:
                    numerals[i] = _strip_numeral(self.texts[i])
            numbers[list(numerals)] = self._parse(numerals, advice)
        self.refuse(np.isinf(numbers), "is not a finite number")
        return numbers

    def read_counts(self) -> Floats:
        """Return each row's count."""
        counts = self.read_numbers()
        is_valid = (counts >= 0) & (counts <= MAX_COUNT)
        self.refuse(~is_valid, f"is not a count from 0 to {MAX_COUNT:g}")
        return counts[self.indices]

    def _parse(self, numerals: dict[int, str], advice: str) -> list[float]:
        """One value can be ambiguous, as 1,234 is, where another settles its column."""
        notation = self.notation
        marks = {i: _possible_marks(text) for i, text in numerals.items()}
        self.refuse_at([i for i in marks if not marks[i]], f"is not a number{advice}")
        if notation.decimal is None:
            notation.decimal = next((mark for mark in marks.values() if len(mark) == 1), None)
        if notation.decimal is None:
            unclear = re.compile("[.,]" if notation.has_thousands_points else ",")
            self.refuse_at(
                [i for i, text in numerals.items() if unclear.search(text)],
                "is ambiguous: its mark may be decimal or for thousands. Set `decimal`",
            )
            notation.decimal = "." if any("." in text for text in numerals.values()) else None
        decimal = notation.decimal or "."
        self.refuse_at(
            [i for i in marks if decimal not in marks[i]],
            f"is not a number with this column's decimal mark, {decimal!r}",
        )
        thousands = "," if decimal == "." else "."
        return [float(text.replace(thousands, "").replace(",", ".")) for text in numerals.values()]

    def refuse(self, is_bad: ArrayLike, cause: str) -> None:
        """Stop at the first row in play that holds one of these cells."""
        if np.any(is_bad) and (rows := np.asarray(is_bad)[self.indices] & self.kept).any():
            self.fail(int(rows.argmax()), cause)

    def refuse_at(self, positions: Sequence[int], cause: str) -> None:
        if positions:
            self.refuse(np.isin(np.arange(len(self.cells)), positions), cause)

    def fail(self, row: Any, cause: str) -> NoReturn:
        raise TableError(f"{self.locate(row)}: {self.name} {self.show(row)} {cause}.")

    def show(self, row: int) -> str:
        return repr(shorten(self.take_texts([row])[0]))

    def locate(self, row: int) -> str:
        for source, numbers in self.places:
            if row < len(numbers):
                return f"{source}, row {numbers[row]}"
            row -= len(numbers)
        raise IndexError(row)


def is_numeral(text: str) -> bool:
    return bool(_possible_marks(_strip_numeral(text)))


def _number_in(cell: Any) -> float | None:
    """Return the value of a cell whose type is a number."""
    if isinstance(cell, str):
        return None
    if isinstance(cell, Labelled):
        return cell.number
    if not isinstance(cell, Number | np.bool) or is_null(cell):
        return None
    return float(text_of(cell) if isinstance(cell, np.float32) else cell)  # type: ignore[arg-type]


def _possible_marks(numeral: str) -> str:
    """Return the decimal marks with which a text is a number."""
    if _PLAIN_FRACTION.fullmatch(numeral):
        return "."
    return "".join([mark for mark, pattern in _NUMERALS.items() if pattern.fullmatch(numeral)])


def _strip_numeral(text: str) -> str:
    """Remove currency signs, and spaces or apostrophes between thousands."""
    if NUMBER.fullmatch(text):
        return text
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    text = _CURRENCY.sub(r"\1", _TRUTHS.get(text, text))
    return re.sub("[ '’]", "", text) if _SPACED.fullmatch(text) else text
