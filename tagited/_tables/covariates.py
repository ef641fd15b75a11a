"""Whether a covariate is a number or a category, from sums over blocks of its rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .._types import Floats
from .column import Column
from .errors import TableError
from .joins import canonical_key
from .keys import MISSING, UNKNOWN, Labelled, name_key, sort_keys
from .numerals import is_numeral

# A column with more distinct numbers is a measurement, so a block need not send them all.
_MAX_NUMERALS = 1000
_PADDED = re.compile(r"0\d+")  # a postcode, not a quantity
# What pandas, R and Arrow call a saved index, and what people call a row number, as `name_key`s.
_SAVED_INDEX = re.compile(r"|unnamed:[0-9.]+|indexlevel[0-9]+|\.\.\.[0-9]+")
_ROW_NAMES = re.compile(r"index|level0|obs|#|row(id|no|nr|num|number|names?)?")
_DATE_OR_DURATION = re.compile(r"\d{4}-\d\d-\d\d\b.*|-?\d+ days?,? [+]?\d+:\d\d.*|\d+:\d\d:\d\d.*")
_LONG_RUN = 20  # no measurement counts up from 0 or 1 for so long by chance
# Surveys write "refused" and "don't know" as a negative number, or as 77, 98 or 999.
_NO_ANSWER = re.compile(r"-[0-9]+|77+|88+|9+[789]")


@dataclass(frozen=True)
class TextCounts:
    """How many kept rows hold each text that is not missing. Those of blocks can be summed."""

    numerals: Counter[str]
    labels: Counter[str]  # Stata's value labels
    words: Counter[str]

    @classmethod
    def count(cls, column: Column) -> Self:
        """Count one block's texts. Of a measurement's many numerals, only some are counted."""
        counts = cls(Counter(), Counter(), Counter())
        sizes = column.count_rows()
        used = np.flatnonzero(sizes)
        if column.is_numeric:
            used = used[: _MAX_NUMERALS + 1]  # one may be NaN
        column = replace(column, cells=column.cells[used])
        for cell, text, size in zip(column.cells, column.texts, sizes[used].tolist(), strict=True):
            if isinstance(cell, Labelled):
                counts.labels[text] += size
            elif column.is_numeric or is_numeral(text):
                if text and (len(counts.numerals) < _MAX_NUMERALS or _PADDED.fullmatch(text)):
                    counts.numerals[text] += size
            elif text not in MISSING:
                counts.words[text] += size
        return counts

    def __add__(self, other: "TextCounts") -> "TextCounts":
        return TextCounts(
            self.numerals + other.numerals, self.labels + other.labels, self.words + other.words
        )

    @property
    def non_missing(self) -> Counter[str]:
        """The counts of all three kinds, without the labels that stand for a missing value."""
        labels = Counter({text: n for text, n in self.labels.items() if text not in MISSING})
        return self.numerals + labels + self.words

    def refuse_times(self, subject: str, option: str) -> None:
        """Refuse a column of dates or durations. `option` is what a user sets to allow them."""
        if self.words and all(map(_DATE_OR_DURATION.fullmatch, self.words)):
            raise TableError(
                f"{subject} holds dates or durations, such as {min(self.words)}. Make them "
                f"numbers, such as days; or if they are classes, set `{option}`."
            )

    def find_classes(self) -> tuple[str, ...]:
        """Return the sorted classes, each under one of its spellings: F and f are one."""
        # The spelling that sorts first is written last, and so names the class. 2.0 is named 2.
        names = {canonical_key(text): text for text in sorted(self.non_missing, reverse=True)}
        return tuple(re.sub(r"^(-?\d+)\.0+$", r"\1", names[form]) for form in sort_keys(names))


def find_categories(
    columns: Blocks[Column], name: str, is_text: bool, is_numeric: bool
) -> tuple[str, ...] | None:
    """Return a covariate's categories, or None if it holds numbers.

    `is_text` and `is_numeric` are what the user has stated. Otherwise a mix of numbers and words
    counts as numbers, so that reading it refuses the words.
    """
    if is_numeric:
        return None
    counts = columns.sum(TextCounts.count)
    if not is_text:
        counts.refuse_times(f"Covariate {name!r}", "text")
    are_words = counts.non_missing and not counts.numerals
    are_padded = any(map(_PADDED.fullmatch, counts.numerals))
    return counts.find_classes() if is_text or are_words or are_padded else None


def read_covariate(column: Column, categories: tuple[str, ...] | None) -> NDArray:
    """Return (n_rows,): floats with NaN if `categories` is None, and else text with None."""
    if categories is None:
        return read_measurements(column, "text")
    names = {canonical_key(name): name for name in categories}
    values = [
        None if text in MISSING else names.get(canonical_key(text), text) for text in column.texts
    ]
    return np.array(values, object)[column.indices]


def read_measurements(column: Column, option: str = "") -> Floats:
    """Return each row's number. `option` is what a user sets if the values are classes."""
    advice = f"; if these are classes, set `{option}`" if option else ""
    numbers = column.read_numbers(f". If it is missing, set `missing`{advice}")
    if column.cells.dtype == object:
        column.refuse(
            [_is_no_answer(cell) for cell in column.cells.tolist()],
            "labels a number that often stands for no answer. If it does, set `missing`; if it is "
            "a measurement, remove the label",
        )
    return numbers[column.indices]


def _is_no_answer(cell: object) -> bool:
    """Whether a cell is a labelled number that probably stands for a refusal or for unknown."""
    if not isinstance(cell, Labelled) or re.search(r"\d", cell.label):  # as in "99 or older"
        return False
    says_unknown = cell.label.lower() in UNKNOWN - {"none"}
    return says_unknown or bool(_NO_ANSWER.fullmatch(f"{cell.number:.12g}"))


def is_row_number(column: Column) -> bool:
    """Whether a column is a saved index. In a file that is sorted by outcome, it would leak.

    Raise for a column that counts the rows, but is not named like a row number.
    """
    name = name_key(column.name)
    if _SAVED_INDEX.fullmatch(name):
        return True
    rows = np.flatnonzero(column.kept)
    # These two tests spare most columns their conversion to text.
    starts_with_digits = all(map(str.isdecimal, column.take_texts(rows[:1])))
    if not starts_with_digits or column.count_rows().max(initial=0) > 1:
        return False
    values = column.take_texts(rows)
    if not all(map(str.isdecimal, values)):
        return False
    if column.name == "X" or _ROW_NAMES.fullmatch(name):  # X is R's
        return True
    if len(values) < _LONG_RUN or int(values[0]) > 1:
        return False
    if all(np.diff(list(map(int, values))) == 1):
        raise TableError(
            f"Column {column.name!r} counts the rows. Leave it out or, if it is a covariate, "
            "name it in `numeric`."
        )
    return False
