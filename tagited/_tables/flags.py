"""Columns that each stand for one code. A cell that is not plainly yes or no is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import Floats
from .column import Column
from .errors import shorten
from .joins import canonical_key
from .keys import NUMBER, UNKNOWN, Labelled, as_text_list, to_text
from .numerals import is_numeral
from .outcomes import FLAGS

# By `canonical_key`, the words for yes (1) and no (0) in a column of flags.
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

    def _read(self, column: Column, unseen: set[str]) -> Floats:
        """Return (n_rows,): how often each row has the column's code.

        The values of `yes` that the column holds are removed from `unseen`.
        """
        # These lists and arrays have an item for each distinct cell.
        forms = list(map(canonical_key, column.texts))
        # 1 for a word that plainly means yes, 0 for no or nothing, and NaN for any other.
        marks = np.array([MARKS.get(form, np.nan) for form in forms], float)
        marks[column.is_among(UNKNOWN)] = 0
        is_other = np.isnan(marks)
        # The number behind a value label. Any other cell has its form again.
        aliases = forms.copy()
        is_number = np.array(list(map(is_numeral, column.texts)), bool)
        for i, cell in enumerate(column.cells.tolist()):
            if isinstance(cell, Labelled) and (number := to_text(cell.number)):
                aliases[i] = number
                is_number[i] = True

        if self.yes is not None:
            wanted = set(map(canonical_key, as_text_list(self.yes)))
            is_yes = np.array(
                [form in wanted or aliases[i] in wanted for i, form in enumerate(forms)], bool
            )
            seen = {*forms, *aliases}
            unseen -= {value for value in unseen if canonical_key(value) in seen}
            # A plain yes in other words, or a word for the number, must not pass for a no.
            wants_plain_yes = any(map(MARKS.get, wanted))
            may_mean_yes = (marks == 1) & wants_plain_yes
            if all(map(NUMBER.fullmatch, wanted)):
                may_mean_yes |= is_other & ~is_number
            column.refuse(
                may_mean_yes & ~is_yes,
                "is not among `yes`, but may mean it. Add it there, or to `missing`",
            )
            return is_yes[column.indices].astype(float)

        is_count = is_other & is_number & self.counted
        listing = shorten(", ".join(sorted(filter(None, column.texts))), 100)
        column.refuse(
            is_other & ~is_count,
            f"is neither yes nor no. Its column holds {listing}. Name the values that count in "
            "`yes` or, if they are counts, set `counted`",
        )
        has_count = column.kept & is_count[column.indices]
        counts = replace(column, kept=has_count).read_counts()
        return np.where(has_count, counts, marks[column.indices])
