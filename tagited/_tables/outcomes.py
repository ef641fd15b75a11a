"""What a column of outcomes means.

Its `LabelFormat` follows from sums over blocks of rows, so a cluster reads it as one machine does.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .column import Column
from .covariates import Spellings, read_covariate, read_measurements
from .errors import TableError, shorten
from .joins import likeness
from .keys import UNKNOWN, Labelled, text_of

Kind = Literal["binary", "multiclass", "numeric"]
Cells = Literal["numbers", "flags", "words", "one against the rest"]

FLAGS = dict.fromkeys(["1", "yes", "y", "true", "t", "positive", "case"], 1)
FLAGS |= dict.fromkeys(["0", "no", "n", "false", "f", "negative", "control"], 0)
# Surveys write "refused" and "don't know" as 7, 8, 9, 77, 98, 999 or a negative number.
SENTINEL = re.compile(r"-[0-9]+|[789]+|9+[0-9]")
MAX_LEVELS = 20  # more different numbers than this are no classes to set one against
THE_REST = "not {}"  # the name of all the other classes


@dataclass(frozen=True)
class LabelFormat:
    """How a column's cells become values. A binary one has the negative class first."""

    kind: Kind
    classes: tuple[str, ...] = ()
    cells: Cells = "numbers"

    @classmethod
    def find(cls, columns: Blocks[Column], kind: Any, positive: Any, place: str) -> Self:
        if kind not in (None, *get_args(Kind)):
            raise ValueError(f"kind must be one of {get_args(Kind)}, not {kind!r}.")
        if positive is not None and kind not in (None, "binary"):
            raise ValueError(f"A {kind} target has no positive class.")
        spellings = columns.sum(Spellings.count)
        known = [text for text in spellings.all if text not in UNKNOWN]
        if not (known or spellings.labels or (kind == "multiclass" and spellings.words)):
            raise TableError(f"{place} has no values.")
        if kind == "numeric":
            return cls(kind)
        if kind == "multiclass":
            return cls(kind, spellings.find_classes(), "words")

        spellings.refuse_times(place, "kind")
        positive = None if positive is None else text_of(positive)
        is_open = kind is None and positive is None
        cells = _classify_cells(spellings, kind, positive)
        if cells == "flags":
            classes = _name_sides(known)
        elif cells == "numbers":
            classes = _find_levels(columns, kind, is_open, place)
        else:
            classes = spellings.find_classes()
            if len(classes) > 2 and kind is None:
                _refuse_strays(spellings, place)
        if is_open and len(classes) > 2:
            return cls("numeric") if cells == "numbers" else cls("multiclass", classes, cells)
        # A labelled class may be named by its number or by its label.
        aliases = columns.sum(_find_aliases, positive) if positive not in classes else ()
        found = f"{place} has {shorten(repr([*classes]), 200)}"
        return cls("binary", classes, cells)._choose(min(aliases, default=positive), found)

    def _choose(self, positive: str | None, found: str) -> Self:
        """Return this coding with two classes, of which the second is the positive one."""
        classes = self.classes
        chosen = [name for name in classes if positive and _interpret(name) == _interpret(positive)]
        if chosen and len(classes) > 2 and (self.cells == "words" or len(classes) < MAX_LEVELS):
            rest = [name for name in classes if name != chosen[0] and name not in UNKNOWN]
            negative = rest[0] if len(rest) == 1 else THE_REST.format(chosen[0])
            cells: Cells = "numbers" if self.cells == "numbers" else "one against the rest"
            return replace(self, classes=(negative, chosen[0]), cells=cells)
        if len(classes) != 2:
            raise TableError(f"{found}, which is not two classes.")
        if positive is None and self.cells == "words":
            raise TableError(f"{found}. Say which of them is the outcome: set `positive`.")
        if positive is not None and not chosen:
            raise TableError(f"{found}, so its positive class cannot be {positive!r}.")
        return replace(self, classes=classes[::-1]) if chosen == [classes[0]] else self

    def read(self, column: Column) -> NDArray:
        """Return each row's number or NaN; or if multiclass, its class or None."""
        if self.kind == "multiclass":
            return read_covariate(column, self.classes)
        if self.cells == "numbers":
            values = read_measurements(column, "kind")
            if self.kind == "numeric":
                return values
            return np.where(np.isnan(values), np.nan, values == float(self.classes[1]))
        interpret = _interpret if self.cells == "flags" else likeness
        sides = {interpret(name): side for side, name in enumerate(self.classes)}
        values = np.array([sides.get(interpret(text), np.nan) for text in column.texts], float)
        is_other = np.isnan(values) & ~column.is_among(UNKNOWN)
        if self.cells == "one against the rest":
            values[is_other] = 0
        else:
            cause = "is neither yes nor no, as others in its column are. Set `missing`, or `kind`"
            column.refuse(is_other, cause)
        return values[column.indices]


def _classify_cells(spellings: Spellings, kind: Any, positive: str | None) -> Cells:
    """An odd cell beside yes and no, or a word beside numbers, is refused unless it is meant."""
    if spellings.numerals and spellings.labels:  # a label then only describes one of the numbers
        return "numbers"
    sides = {FLAGS.get(likeness(text)) for text in spellings.all if text not in UNKNOWN}
    if sides and None not in sides:
        return "flags"
    words = spellings.words.keys() - UNKNOWN
    if spellings.numerals and not words:
        return "numbers"
    is_odd_word = positive in words and likeness(str(positive)) not in FLAGS
    if is_odd_word or (kind == "binary" and positive is not None):
        return "words"
    if {0, 1} <= sides:
        return "flags"
    return "numbers" if spellings.numerals else "words"


def _name_sides(known: list[str]) -> tuple[str, ...]:
    """Return the column's spelling of no, and of yes."""
    sides = ([text for text in known if FLAGS.get(likeness(text)) == side] for side in (0, 1))
    return tuple(re.sub(r"\.0+$", "", min(texts, default=str(n))) for n, texts in enumerate(sides))


def _count_levels(column: Column) -> Counter[float]:
    numbers = read_measurements(column, "kind")[column.kept]
    return Counter(np.unique(numbers[~np.isnan(numbers)])[:MAX_LEVELS].tolist())


def _find_levels(columns: Blocks[Column], kind: Any, is_open: bool, place: str) -> tuple[str, ...]:
    """Return the least few of a column's numbers."""
    levels = set(columns.sum(_count_levels))
    if len(levels) > 2 and kind is None:
        _refuse_sentinels(levels, place)
    pair = next((pair for pair in ({0, 1}, {-1, 1}) if levels <= pair), None)
    names = tuple(map(text_of, sorted(pair or levels)))
    if is_open and len(levels) <= 2 and not pair:
        raise TableError(
            f"{place} has only {' and '.join(names)}. If one is the outcome, set `positive`; "
            "otherwise set `kind`."
        )
    return names


def _find_aliases(column: Column, name: str | None) -> Counter[str]:
    labelled = (cell for cell in column.cells.tolist() if isinstance(cell, Labelled))
    pairs = ({text_of(cell.number), cell.label} for cell in labelled)
    return Counter(alias for pair in pairs if name in pair for alias in pair - {name})


def _refuse_sentinels(levels: set[float], place: str) -> None:
    for pair in ({0, 1}, {1, 2}, {-1, 1}):
        others = [text_of(level) for level in sorted(levels - pair)]
        if pair < levels and all(map(SENTINEL.fullmatch, others)):
            raise TableError(
                f"{place} is {min(pair)} or {max(pair)}, but for {', '.join(others)}. "
                "If that stands for unknown, set `missing`; otherwise set `kind`."
            )


def _refuse_strays(spellings: Spellings, place: str) -> None:
    """One patient's class cannot be learned, and may be a note that must not be published."""
    sizes = Counter[str]()
    for text, count in spellings.all.items():
        sizes[likeness(text)] += count
    strays = [text for text in sorted(spellings.all) if sizes[likeness(text)] == 1]
    if strays and sizes.total() >= 100:
        raise TableError(
            f"{place} has {shorten(strays[0])!r} only once. If that stands for unknown, set "
            "`missing`; if it is a class, set `kind`."
        )


def _interpret(name: str) -> str:
    return str(FLAGS.get(likeness(name), likeness(name)))
