"""A column that stands for one code. What is neither plainly yes nor no is never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import Floats
from .column import Column, is_numeral
from .errors import shorten
from .joins import likeness
from .keys import NUMBER, UNKNOWN, Labelled, listed, text_of
from .outcomes import FLAGS

MARKS = FLAGS | {"checked": 1, "present": 1, "x": 1, "unchecked": 0, "absent": 0}


@dataclass(frozen=True)
class Flags:
    """A column for each code, named like it. Its cells are 0 or 1, or words for yes and no.

    For any other values, such as a survey's 1 and 2, `yes` names those that count. With `counted`,
    a number says how many times.
    """

    columns: str | Sequence[str]
    yes: Any = None
    counted: bool = False

    def read(self, column: Column, unseen: set[str]) -> Floats:
        """Return how often each row has the column's code, and strike the `yes` that it shows."""
        forms = list(map(likeness, column.texts))
        marks = np.array([MARKS.get(form, np.nan) for form in forms], float)
        marks[column.is_among(UNKNOWN)] = 0
        cells = column.cells.tolist()
        numbers = [text_of(cell.number) if isinstance(cell, Labelled) else None for cell in cells]
        is_number = np.array(list(map(is_numeral, column.texts)), bool)
        is_number |= np.array(list(map(bool, numbers)), bool)
        if self.yes is not None:
            wanted = set(map(likeness, listed(self.yes)))
            is_yes = np.array([not wanted.isdisjoint(p) for p in zip(forms, numbers, strict=True)])
            unseen -= {mark for mark in unseen if likeness(mark) in {*forms, *numbers}}
            # A plain yes in other words, or a word for the number, must not pass for a no.
            is_doubtful = (marks == 1) & (1 in map(MARKS.get, wanted))
            if all(map(NUMBER.fullmatch, wanted)):
                is_doubtful |= np.isnan(marks) & ~is_number
            cause = "is not among `yes`, but may mean it. Add it there, or to `missing`"
            column.refuse(is_doubtful & ~is_yes, cause)
            return is_yes[column.indices].astype(float)

        is_count = np.isnan(marks) & is_number & self.counted
        held = shorten(", ".join(sorted(filter(None, column.texts))), 100)
        column.refuse(
            np.isnan(marks) & ~is_count,
            f"is neither yes nor no. Its column holds {held}. Name the values that count in `yes` "
            "or, if they are counts, set `counted`",
        )
        counted = replace(column, kept=column.kept & is_count[column.indices])
        return np.where(counted.kept, counted.read_counts(), marks[column.indices])
