"""A column that stands for one code. What is neither plainly yes nor no is never guessed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._tensor import MAX_COUNT, likeness, shorten
from ._choosing import MANY_ROWS, are_numbers_for_words
from ._labels import FLAGS, are_unknown
from ._numbers import is_number
from ._scan import TableRows
from ._table import listed
from ._text import strings

MARKS = FLAGS | {"checked": 1, "present": 1, "x": 1, "unchecked": 0, "absent": 0}
ADVICE = "Name the values that count: set `yes`"


def flag_counts(rows: TableRows, column: str, yes: Any) -> NDArray[np.float64]:
    """Return how often each row has the column's code."""
    words, indices = rows.words(column)
    likenesses = list(map(likeness, words))
    marks = np.array([MARKS.get(own, np.nan) for own in likenesses], float)
    marks[are_unknown(words)] = 0
    if yes is not None:
        wanted = set(map(likeness, listed(yes)))
        is_yes = np.array([own in wanted for own in likenesses], bool)
        rows.scan.unseen_marks -= {mark for mark in listed(yes) if likeness(mark) in likenesses}
        # A plain yes in other words, or a label for the number, must not pass for a no.
        is_doubtful = (marks == 1) & (1 in map(MARKS.get, wanted))
        if are_numbers_for_words(listed(yes), words):
            is_doubtful |= np.isnan(marks)
        rows.refuse((is_doubtful & ~is_yes)[indices], column, "is not among `yes`, but may mean it")
        return is_yes[indices].astype(float)

    is_count = np.isnan(marks) & is_number(strings(words))
    held = shorten(", ".join(sorted(filter(None, words))), 100)
    cause = f"is neither yes nor no, nor a count. Its column holds {held}. {ADVICE}"
    rows.refuse((np.isnan(marks) & ~is_count)[indices], column, cause)
    counts = marks[indices]
    if is_count.any():
        numbers = rows.numbers(column, [word.lower() for word in np.compress(~is_count, words)])
        counts = np.nan_to_num(np.where(is_count[indices], numbers, counts))
        rows.refuse((counts < 0) | (counts > MAX_COUNT), column, f"is not a count. {ADVICE}")
        if _is_survey(counts[rows.kept]) and "0" not in map(likeness, words):
            rows.refuse(counts == 2, column, f"may be a count, or a survey's no. {ADVICE}")
    return counts


def _is_survey(counts: NDArray[np.float64]) -> bool:
    """Whether many rows answer 1 or 2, and the others only with a code for unknown."""
    n_answers = int(np.count_nonzero(counts))
    return n_answers >= max(MANY_ROWS, len(counts) / 2) and not np.isin(counts, [3, 4, 5, 6]).any()
