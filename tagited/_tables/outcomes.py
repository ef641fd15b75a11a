"""What a column of outcomes means.

Its `LabelFormat` follows from sums over blocks of rows, so a cluster reads it as one machine does.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .column import Column
from .covariates import TextCounts, read_covariate, read_measurements
from .errors import TableError, shorten
from .joins import canonical_key
from .keys import UNKNOWN, Labelled, to_text

Kind = Literal["binary", "multiclass", "numeric"]
# What the cells hold, which decides how they are read.
Coding = Literal["numbers", "flags", "words", "one against the rest"]

# By `canonical_key`, the words for yes (1) and no (0).
FLAGS = dict.fromkeys(["1", "yes", "y", "true", "t", "positive", "case"], 1)
FLAGS |= dict.fromkeys(["0", "no", "n", "false", "f", "negative", "control"], 0)
_LETTERS_FOR_NO = {"f", "n"}  # if one is the positive class, the other is another class
THE_REST = "not {}"  # the name of all the other classes

# Surveys write "refused" and "don't know" as 7, 8, 9, 77, 98, 999 or a negative number.
_SENTINEL = re.compile(r"-[0-9]+|[789]+|9+[0-9]")
_MAX_LEVELS = 20  # this many different numbers are a measurement, and not classes


@dataclass(frozen=True)
class LabelFormat:
    """How a column's cells become values. A binary one has the negative class first."""

    kind: Kind
    classes: tuple[str, ...] = ()
    coding: Coding = "numbers"

    @classmethod
    def infer(cls, blocks: Blocks[Column], kind: Any, positive: Any, subject: str) -> "LabelFormat":
        """Infer the format of one column, given in blocks of rows, from it and the user's options.

        `subject` names the column at the start of each error message.
        """
        if kind not in (None, *get_args(Kind)):
            raise ValueError(f"kind must be one of {get_args(Kind)}, not {kind!r}.")
        if positive is not None:
            if kind not in (None, "binary"):
                raise ValueError(f"A {kind} target has no positive class.")
            positive = to_text(positive)
        counts = blocks.sum(TextCounts.count)
        known = counts.non_missing.keys() - UNKNOWN  # the texts, less words such as "Unknown"
        # Among stated classes, a word such as "Unknown" is a value too.
        if not (known or counts.labels or (kind == "multiclass" and counts.words)):
            raise TableError(f"{subject} has no values.")
        if kind == "numeric":
            return cls(kind)
        if kind == "multiclass":
            return cls(kind, counts.find_classes(), "words")

        counts.refuse_times(subject, "kind")
        must_infer = kind is None and positive is None
        coding = _choose_coding(counts, known, kind, positive)
        if coding == "flags":
            classes: tuple[str, ...] = _find_flag_text(known, 0), _find_flag_text(known, 1)
        elif coding == "numbers":
            classes = _find_levels(blocks, kind, must_infer, subject)
        else:
            classes = counts.find_classes()
            if len(classes) > 2 and kind is None:
                _refuse_singletons(counts, subject)
        if must_infer and len(classes) > 2:
            return cls("numeric") if coding == "numbers" else cls("multiclass", classes, coding)

        if positive not in classes:  # a labelled class may be named by its number or by its label
            aliases = blocks.sum(_find_aliases, positive)
            positive = min(aliases, default=positive)
        return _binarise(classes, coding, positive, subject)

    def read(self, column: Column) -> NDArray:
        """Return (n_rows,): each row's number or NaN; or if multiclass, its class or None."""
        if self.kind == "multiclass":
            return read_covariate(column, self.classes)
        if self.coding == "numbers":
            values = read_measurements(column, "kind")
            if self.kind == "numeric":
                return values
            return np.where(np.isnan(values), np.nan, values == float(self.classes[1]))
        to_form = _to_flag_form if self.coding == "flags" else canonical_key
        by_form = {to_form(name): value for value, name in enumerate(self.classes)}
        values = np.array([by_form.get(to_form(text), np.nan) for text in column.texts], float)
        is_other = np.isnan(values) & ~column.is_among(UNKNOWN)
        if self.coding == "one against the rest":
            values[is_other] = 0
        else:
            column.refuse(
                is_other,
                "is neither yes nor no, as others in its column are. Set `missing`, or `kind`",
            )
        return values[column.indices]


def _choose_coding(counts: TextCounts, known: set[str], kind: Any, positive: str | None) -> Coding:
    """Decide whether to read the cells as numbers, as yes and no, or as words.

    A mixed column is read as flags or numbers, so that its odd cells are refused later, unless
    `positive` shows that they are meant.
    """
    if counts.numerals and counts.labels:  # a label then only describes one of the numbers
        return "numbers"
    keys = set(map(canonical_key, known))
    if positive and canonical_key(positive) in _LETTERS_FOR_NO and keys >= _LETTERS_FOR_NO:
        return "words"
    flags = set(map(FLAGS.get, keys))  # None for any other value
    if flags and None not in flags:
        return "flags"
    words = counts.words.keys() - UNKNOWN
    if counts.numerals and not words:
        return "numbers"
    if positive is not None:
        is_odd_word = positive in words and canonical_key(positive) not in FLAGS
        if is_odd_word or kind == "binary":
            return "words"
    if {0, 1} <= flags:
        return "flags"
    return "numbers" if counts.numerals else "words"


def _binarise(
    classes: tuple[str, ...], coding: Coding, positive: str | None, subject: str
) -> LabelFormat:
    """Return the binary format that has this positive class, and any others as the negative."""
    chosen = None  # the column's name for the positive class
    if positive:
        # The class of that very name comes before a synonym: F and N are both words for no.
        alike = [name for name in classes if _to_flag_form(name) == _to_flag_form(positive)]
        same = [name for name in alike if canonical_key(name) == canonical_key(positive)]
        chosen = min(same or alike, default=None)

    found = f"{subject} has {shorten(repr(list(classes)), 200)}"
    is_measurement = coding != "words" and len(classes) >= _MAX_LEVELS
    if chosen and len(classes) > 2 and not is_measurement:  # one class against the rest
        if any(name.lower() == "none" and name != chosen for name in classes):
            raise TableError(
                f"{found}. If None stands for unknown, set `missing`; if it is a class, rename it."
            )
        rest = [name for name in classes if name != chosen and name not in UNKNOWN]
        negative = rest[0] if len(rest) == 1 else THE_REST.format(chosen)
        coding = "numbers" if coding == "numbers" else "one against the rest"
        return LabelFormat("binary", (negative, chosen), coding)

    if positive is not None and not chosen and len(classes) > 1:
        raise TableError(f"{found}, so its positive class cannot be {positive!r}.")
    if len(classes) != 2:
        raise TableError(f"{found}, which is not two classes.")
    if positive is None and coding == "words":
        raise TableError(f"{found}. Say which of them is the outcome: set `positive`.")
    return LabelFormat("binary", classes[::-1] if chosen == classes[0] else classes, coding)


def _find_flag_text(known: set[str], value: int) -> str:
    """Return the column's spelling of no (0) or of yes (1)."""
    spellings = [text for text in known if FLAGS.get(canonical_key(text)) == value]
    return re.sub(r"\.0+$", "", min(spellings, default=str(value)))


def _to_flag_form(name: str) -> str:
    """Return "1" for any word for yes, "0" for any word for no, and else the `canonical_key`."""
    form = canonical_key(name)
    return str(FLAGS.get(form, form))


def _list_levels(column: Column) -> Counter[float]:
    """Return a block's smallest distinct numbers, in a Counter so that blocks can be summed."""
    numbers = read_measurements(column, "kind")[column.kept]
    levels = np.unique(numbers[~np.isnan(numbers)])
    return Counter(levels[:_MAX_LEVELS].tolist())


def _find_levels(
    blocks: Blocks[Column], kind: Any, must_infer: bool, subject: str
) -> tuple[str, ...]:
    """Return a column's smallest distinct numbers as text.

    A column that has only one of 0 and 1, or of -1 and 1, gets both.
    """
    levels = set(blocks.sum(_list_levels))
    if levels <= {0, 1}:
        return "0", "1"
    if levels <= {-1, 1}:
        return "-1", "1"
    if kind is None:
        _refuse_sentinels(levels, subject)
    names = tuple(map(to_text, sorted(levels)))
    if must_infer and len(levels) <= 2:
        raise TableError(
            f"{subject} has only {' and '.join(names)}. If one is the outcome, set `positive`; "
            "otherwise set `kind`."
        )
    return names


def _find_aliases(column: Column, name: str | None) -> Counter[str]:
    """Return the labels of the number `name`, or the numbers of the label `name`."""
    aliases = Counter[str]()
    for cell in column.cells.tolist():
        if isinstance(cell, Labelled):
            names = {to_text(cell.number), cell.label}
            if name in names:
                aliases.update(names - {name})
    return aliases


def _refuse_sentinels(levels: set[float], subject: str) -> None:
    """Refuse a column that is binary apart from numbers that often stand for no answer."""
    for pair in ({0, 1}, {1, 2}, {-1, 1}):
        others = [to_text(level) for level in sorted(levels - pair)]
        if pair < levels and all(map(_SENTINEL.fullmatch, others)):
            raise TableError(
                f"{subject} has {min(pair)} and {max(pair)}, and also {', '.join(others)}. "
                "If that stands for unknown, set `missing`; otherwise set `kind`."
            )


def _refuse_singletons(counts: TextCounts, subject: str) -> None:
    """Refuse a class that one of 100 or more patients has: it may be a private note."""
    sizes = Counter[str]()
    for text, count in counts.non_missing.items():
        sizes[canonical_key(text)] += count
    singletons = [text for text in counts.non_missing if sizes[canonical_key(text)] == 1]
    if singletons and sizes.total() >= 100:
        raise TableError(
            f"{subject} has {shorten(min(singletons))!r} only once. If that stands for unknown, "
            "set `missing`; if it is a class, set `kind`."
        )
