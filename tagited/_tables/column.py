"""Column: the one form in which cells are read, whether from a file, a frame or a cluster."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._types import Floats, Integers, Mask
from .errors import TableError, shorten
from .keys import NUMBER, UNKNOWN, Labelled, clean_texts, is_null, to_text
from .numerals import find_decimal_marks, strip_numeral

# Sums of counts, and their ratios to small rates, must stay inside float32.
MAX_COUNT = 1e15

_UNPADDED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


@dataclass
class Notation:
    """How a column writes numbers as text. It is kept from one chunk of rows to the next."""

    decimal: str | None = None
    may_have_thousands_points: bool = False  # whether 1.234 is commonly a thousand, in this format


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded column, so that each distinct cell is parsed once.

    Attributes
    ----------
    cells : (n_cells,) numbers, datetime64 or objects
    indices : (n_rows,) each row's position in `cells`
    locations : for each run of rows, the name of its source and the row numbers that a user sees
    kept : (n_rows,) the rows that the reader has not dropped. Only those can be refused.
    zone : the time zone of datetime64 cells, which are then in UTC
    """

    name: str
    cells: NDArray
    indices: NDArray
    locations: Sequence[tuple[str, Sequence[int]]]
    kept: Mask
    notation: Notation = field(default_factory=Notation)
    zone: str | None = None

    @classmethod
    def from_cells(cls, name: str, cells: NDArray, indices: NDArray, source: str) -> Self:
        """Return a frame's whole column, with every row kept and numbered from 1."""
        rows = range(1, len(indices) + 1)
        return cls(name, cells, indices, [(source, rows)], np.ones(len(rows), bool))

    @cached_property
    def texts(self) -> list[str]:
        """The cells as clean text."""
        try:
            return clean_texts(self.cells)
        except UnicodeError as error:
            raise TableError(
                f"{self.locations[0][0]}: column {self.name!r} holds bytes that are not UTF-8. "
                "Decode them first."
            ) from error

    @property
    def is_numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    def count_rows(self) -> Integers:
        """Return (n_cells,): how many kept rows hold each cell."""
        return np.bincount(self.indices[self.kept], minlength=len(self.cells))

    def is_among(self, values: Collection[str]) -> Mask:
        """Return (n_cells,): whether each cell's text is one of these."""
        return np.array([text in values for text in self.texts], bool)

    def take_texts(self, rows: NDArray | list[int]) -> NDArray:
        """Return the text of a few rows, without converting all the cells."""
        used, inverse = np.unique(self.indices[rows], return_inverse=True)
        subset = replace(self, cells=self.cells[used])
        return np.array(subset.texts, object)[inverse]

    def blank_out(self, missing: Sequence[str]) -> Self:
        """Return this column with an empty cell for each of these values, in any type."""
        cells = self.cells
        numbers = [float(text) for text in missing if _UNPADDED_NUMBER.fullmatch(text)]
        empty: Any = None  # in the type of the cells
        if cells.dtype.kind == "f":
            is_missing = np.isin(cells, np.array(numbers, cells.dtype))
            empty = np.nan
        elif cells.dtype.kind == "M":
            if not any(text[:4].isdigit() for text in missing):  # none starts with a year
                return self
            distinct, inverse = np.unique(cells, return_inverse=True)
            is_missing = replace(self, cells=distinct).is_among(missing)[inverse]
            empty = np.datetime64("NaT")
        else:
            # pandas writes 9 as 9.0 in a column with a gap.
            as_floats = [f"{text}.0" for text in missing if NUMBER.fullmatch(text)]
            is_missing = self.is_among({*missing, *as_floats})
            is_missing |= np.array([_get_number(cell) in numbers for cell in cells.tolist()], bool)
        return replace(self, cells=np.where(is_missing, empty, cells))

    def read_numbers(self, advice: str = "") -> Floats:
        """Return (n_cells,): each cell's number, or NaN. Text is parsed only in kept rows.

        `advice` ends the message that refuses a word.
        """
        if self.cells.dtype in (np.float16, np.float32):
            numbers = self.cells.astype(str).astype(float)  # or 250.01 would be 250.00999…
        elif self.is_numeric:
            numbers = self.cells.astype(float)
        else:
            numbers = np.full(len(self.cells), np.nan)
            numerals = {}  # the cells of text, by position
            for i in np.flatnonzero(self.count_rows()).tolist():
                number = _get_number(self.cells[i])
                if number is not None:
                    numbers[i] = number
                elif self.texts[i] not in UNKNOWN:
                    numerals[i] = strip_numeral(self.texts[i])
            numbers[list(numerals)] = self._parse(numerals, advice)
        self.refuse(np.isinf(numbers), "is not a finite number")
        return numbers

    def read_counts(self) -> Floats:
        """Return (n_rows,): each row's count."""
        counts = self.read_numbers()
        is_valid = (counts >= 0) & (counts <= MAX_COUNT)
        self.refuse(~is_valid, f"is not a count from 0 to {MAX_COUNT:g}")
        return counts[self.indices]

    def _parse(self, numerals: dict[int, str], advice: str) -> list[float]:
        """Parse {cell position: text} with one decimal mark, and record that mark in `notation`.

        A value such as 1,234 is ambiguous, so the first unambiguous value settles the column.
        """
        notation = self.notation
        # For each cell, the marks with which it is a number: "", ".", "," or ".,".
        marks = {i: find_decimal_marks(text) for i, text in numerals.items()}
        self.refuse_at([i for i in marks if not marks[i]], f"is not a number{advice}")
        if notation.decimal is None:
            notation.decimal = next((mark for mark in marks.values() if len(mark) == 1), None)
        if notation.decimal is None:
            ambiguous_mark = re.compile("[.,]" if notation.may_have_thousands_points else ",")
            self.refuse_at(
                [i for i, text in numerals.items() if ambiguous_mark.search(text)],
                "is ambiguous: its mark may be decimal or for thousands. Set `decimal`",
            )
            if any("." in text for text in numerals.values()):
                notation.decimal = "."
        decimal = notation.decimal or "."
        self.refuse_at(
            [i for i in marks if decimal not in marks[i]],
            f"is not a number with this column's decimal mark, {decimal!r}",
        )
        thousands = "," if decimal == "." else "."
        return [float(text.replace(thousands, "").replace(",", ".")) for text in numerals.values()]

    def refuse(self, is_bad: ArrayLike, cause: str) -> None:
        """Raise at the first kept row whose cell is marked in `is_bad`, (n_cells,)."""
        if np.any(is_bad):
            is_bad_row = np.asarray(is_bad)[self.indices] & self.kept
            if is_bad_row.any():
                self.fail(is_bad_row.argmax(), cause)

    def refuse_at(self, positions: Sequence[int], cause: str) -> None:
        """Raise at the first kept row that holds the cell at one of these positions."""
        if positions:
            self.refuse(np.isin(np.arange(len(self.cells)), positions), cause)

    def fail(self, row: Any, cause: str) -> NoReturn:
        """Raise a `TableError` that names the row and its value."""
        raise TableError(f"{self.locate(row)}: {self.name} {self.show(row)} {cause}.")

    def show(self, row: int) -> str:
        """Return a row's value, quoted for a message."""
        return repr(shorten(self.take_texts([row])[0]))

    def locate(self, row: int) -> str:
        """Return a row's source and number, for a message."""
        for source, numbers in self.locations:
            if row < len(numbers):
                return f"{source}, row {numbers[row]}"
            row -= len(numbers)
        raise IndexError(row)


def _get_number(cell: Any) -> float | None:
    """Return the value of a cell whose type is a number, and None for any other."""
    if isinstance(cell, str):  # a shortcut for the common case
        return None
    if isinstance(cell, Labelled):
        return cell.number
    if not isinstance(cell, Number | np.bool) or is_null(cell):
        return None
    return float(to_text(cell) if isinstance(cell, np.float32) else cell)  # type: ignore[arg-type]
