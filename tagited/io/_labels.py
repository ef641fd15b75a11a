"""What a column of outcomes or covariates means.

Its `Coding` is worked out from sums over blocks of rows, so a cluster reads it as one machine does.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Local
from .._estimators import event_pairs
from .._tensor import (
    CountTensor,
    TableError,
    is_missing,
    likeness,
    matching_codes,
    name_key,
    shorten,
    sorted_keys,
    taken,
    text_of,
)
from ._account import Ledger
from ._lookups import Lookup
from ._numbers import is_absent, is_number
from ._scan import Scan
from ._text import matches, strings

Kind = Literal["binary", "multiclass", "numeric"]
Cells = Literal["numbers", "flags", "words", "one against the rest"]

FLAGS = dict.fromkeys(["1", "yes", "y", "true", "t", "positive", "case"], 1)
FLAGS |= dict.fromkeys(["0", "no", "n", "false", "f", "negative", "control"], 0)
# Missing among numbers or yes and no, but a class like any other among words.
VAGUE = ["none", "unknown", "missing"]
# Surveys write "refused" and "don't know" as 7, 8, 9, 77, 98, 999 or a negative number.
SENTINEL = re.compile(r"-[0-9]+|[789]+|9+[0-9]")
MANY_NUMBERS = 20  # more different ones than this are a measurement, whichever they are
THE_REST = "not {}"  # the name of all the other classes
PADDED = r"^0\d+$"  # a postcode, not a quantity
# Columns that say what an outcome is, where its values alone would not.
STATED_KIND, STATED_POSITIVE = "kind of {}", "positive class of {}"
# Columns that keep each patient's follow-up.
STATED_EVENT, STATED_TIME = "event of {}", "time of {}"


@dataclass(frozen=True, eq=False)
class Target:
    """One outcome, with a value for each of the tensor's patients.

    Attributes
    ----------
    kind : "binary", "multiclass" or "numeric"
    values : array of shape (patients,)
        Floats with NaN where unknown; if binary, 1 is the positive class and 0 the other.
        If multiclass, text with None where unknown.
    classes : tuple of str
        As the table spells them. If binary, the negative class and then the positive one.
    follow_up : array of shape (patients,), optional
        If binary: the time of the event, or minus that at which follow-up ended without one.
        `survival` has the same for `TaGiTeDSurvival`.
    time_columns : tuple of str
        The columns that hold the follow-up, which no covariate may be.
    """

    kind: Kind
    values: NDArray
    classes: tuple[str, ...] = ()
    follow_up: NDArray[np.float64] | None = None
    time_columns: tuple[str, ...] = ()

    @property
    def survival(self) -> NDArray:
        """A structured array of each patient's event and time; the time is NaN if unknown."""
        if self.follow_up is None:
            raise ValueError("This outcome has no times.")
        return event_pairs(self.follow_up)

    @property
    def is_censored(self) -> bool:
        """Whether some patients' follow-up ended, without an event, before that of others."""
        times = np.empty(0) if self.follow_up is None else self.follow_up[~np.isnan(self.follow_up)]
        return bool(((times < 0) & (-times < abs(times).max(initial=0))).any())

    @property
    def labeled(self) -> NDArray[np.bool_]:
        """Which patients have a known outcome."""
        return ~is_missing(self.values)

    @property
    def positive(self) -> str | None:
        return self.classes[1] if self.kind == "binary" else None

    def take(self, rows: NDArray[np.intp]) -> "Target":
        """Gather the values; row -1 is unknown."""
        follow_up = None if self.follow_up is None else taken(self.follow_up, rows)
        return replace(self, values=taken(self.values, rows), follow_up=follow_up)

    def describe(self, name: str, source: str, ledger: Ledger) -> None:
        kind = {
            "binary": f"binary, and the positive class is {self.positive!r}",
            "multiclass": f"one of {shorten(', '.join(map(repr, self.classes)), 200)}",
            "numeric": "numeric",
        }
        ledger.note(source, f"{name} is {kind[self.kind]}")
        ledger.count(source, f"with a known {name}", self.labeled.sum(), "patients")
        ledger.count(source, f"kept with an unknown {name}", (~self.labeled).sum(), "patients")


@dataclass(frozen=True)
class Coding:
    """How a column's cells become values. `option` is what a user sets if they are classes."""

    column: str
    kind: Kind
    cells: Cells
    classes: tuple[str, ...] = ()
    option: str = "kind"

    @classmethod
    def of_covariate(cls, lookups: Blocks[Lookup], column: str, as_text: bool) -> Self:
        spellings = lookups.sum(_spellings, column, MANY_NUMBERS)
        if as_text or matches(strings(list(spellings)), PADDED).any() or not _numeric(spellings):
            return cls(column, "multiclass", "words", _classes(lookups, column))
        return cls(column, "numeric", "numbers", option="text")

    @classmethod
    def of_outcome(
        cls, lookups: Blocks[Lookup], column: str, kind: Any, positive: Any, source: str
    ) -> Self:
        if kind is None and positive is None:
            kind, positive = (min(said, default=None) for said in lookups.sum(_stated, column))
        if kind not in (None, *get_args(Kind)):
            raise ValueError(f"kind must be one of {get_args(Kind)}, not {kind!r}.")
        if positive is not None and kind not in (None, "binary"):
            raise ValueError(f"A {kind} target has no positive class.")
        spellings = lookups.sum(_spellings, column, MANY_NUMBERS)
        place = f"{source}: column {column!r}"
        if not spellings or (kind == "numeric" and set(map(likeness, spellings)) <= set(VAGUE)):
            raise TableError(f"{place} has no values.")
        is_open = kind is None and positive is None

        cells: Cells
        if kind == "numeric":
            return cls(column, "numeric", "numbers")
        if kind != "multiclass" and _are_flags(spellings):
            sides = ([w for w in spellings if FLAGS.get(likeness(w)) == side] for side in (0, 1))
            cells, classes = "flags", [_name(own or [str(k)]) for k, own in enumerate(sides)]
        elif kind != "multiclass" and _numeric(spellings):
            levels = lookups.sum(_levels, column)
            cells, classes = "numbers", [text_of(level) for level in sorted(levels)]
            if is_open and len(classes) > 2:
                _refuse_sentinels(levels, place)
                return cls(column, "numeric", "numbers")
            if positive is not None and len(classes) > 2:
                _refuse_sentinels(levels, place)
            classes = ["-1", "1"] if classes == ["-1"] else classes
            classes = ["0", "1"] if classes in (["0"], ["1"]) else classes
        else:
            cells, classes = "words", list(_classes(lookups, column))
            if (is_open or positive is not None) and len(classes) > 2:
                _refuse_strays(spellings, place)
            if kind == "multiclass" or (is_open and len(classes) > 2):
                return cls(column, "multiclass", "words", tuple(classes))

        own = [name for name in classes if likeness(name) == likeness(text_of(positive))]
        if own and len(classes) > 2 and (cells == "words" or len(classes) < MANY_NUMBERS):
            rest = [name for name in classes if name not in own and likeness(name) not in VAGUE]
            others = rest[0] if len(rest) == 1 else THE_REST.format(own[0])
            return cls(column, "binary", "one against the rest", (others, own[0]))
        found = f"{place} has {shorten(repr(classes), 200)}"
        if len(classes) != 2:
            raise TableError(f"{found}, which is not two classes.")
        if positive is None and cells == "words":
            raise TableError(f"{found}. Say which of them is the outcome: set `positive`.")
        if positive is not None:
            meanings = [_meaning(name) for name in (*classes, text_of(positive))]
            if meanings[-1] not in meanings[:2]:
                raise TableError(f"{found}, so its positive class cannot be {positive!r}.")
            classes = classes[::-1] if meanings[-1] == meanings[0] else classes
        return cls(column, "binary", cells, tuple(classes))

    def read(self, lookup: Lookup) -> Target:
        """Return a value for each of the table's keys."""
        values = lookup.by_key(self.column, self.cell_values(lookup))
        if self.kind == "multiclass":
            values = np.array([*self.classes, None])[np.nan_to_num(values, nan=-1).astype(int)]
        return Target(self.kind, values, self.classes)

    def cell_values(self, lookup: Lookup) -> NDArray[np.float64]:
        """Return each row's number, or that of its class."""
        if self.cells == "numbers":
            values = _numbers(lookup, self.column, self.option)
            if self.kind == "numeric":
                return values
            return np.where(np.isnan(values), np.nan, values == float(self.classes[1]))
        words, indices = lookup.rows.words(self.column)
        meaning = _meaning if self.cells == "flags" else likeness
        number = {meaning(name): k for k, name in enumerate(self.classes)}
        numbers = np.array([number.get(meaning(word), np.nan) for word in words], float)
        if self.cells == "one against the rest":
            numbers = np.where(are_unknown(words), np.nan, numbers == 1)
        cause = "is neither yes nor no, as most of its column is. Set `missing`, or else `kind`"
        lookup.rows.refuse((np.isnan(numbers) & ~are_unknown(words))[indices], self.column, cause)
        return numbers[indices]


def stating_columns(outcomes: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return those of a table's columns that say what these outcomes are."""
    stating = (form.format(name) for name in outcomes for form in (STATED_KIND, STATED_POSITIVE))
    return [name for name in stating if name_key(name) in map(name_key, names)]


def read_code_labels(
    table: Any,
    X: CountTensor,
    mode: str,
    target: str,
    *,
    kind: Kind | None = None,
    positive: str | None = None,
) -> Target:
    """Return a label for each code of a mode of `X`, from a table with a column named like it.

    The labels are read as in `Cohort.with_labels`. A code that is not listed is unlabelled.
    """
    if X.labels is None or mode not in X.modes:
        raise ValueError(f"The tensor has no labelled mode {mode!r}.")
    lookup = Lookup(Scan(table, [mode, target], Ledger(), "code labels"), mode, "code").checked()
    rows = matching_codes(X.labels[X.modes.index(mode)], lookup.keys)
    if (rows < 0).all():
        raise TableError(f"{lookup.scan.name} shares no {mode} with the events.")
    coding = Coding.of_outcome(Local(lookup), target, kind, positive, lookup.scan.name)
    return coding.read(lookup).take(rows)


def _spellings(lookup: Lookup, column: str, most_numbers: int | None) -> Counter[str]:
    """Count the rows by spelling. Past the first few, all plain numbers count as the last one."""
    words, indices = lookup.rows.words(column)
    values = strings(words)
    counts = np.bincount(indices[lookup.rows.kept], minlength=len(words)) * ~is_absent(values)
    if most_numbers is not None:
        numbers = np.flatnonzero((counts > 0) & is_number(values) & ~matches(values, PADDED))
        if len(numbers) > most_numbers:
            counts[numbers[most_numbers]] = counts[numbers[most_numbers:]].sum()
            counts[numbers[most_numbers + 1 :]] = 0
    spellings: Counter[str] = Counter()
    for i in np.flatnonzero(counts).tolist():
        spellings[words[i]] += int(counts[i])
    return spellings


def _stated(lookup: Lookup, column: str) -> list[Counter[str]]:
    names = [form.format(column) for form in (STATED_KIND, STATED_POSITIVE)]
    return [_spellings(lookup, n, None) if n in lookup.scan.columns else Counter() for n in names]


def _levels(lookup: Lookup, column: str) -> Counter[float]:
    numbers = _numbers(lookup, column, "kind")[lookup.rows.kept]
    levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    return Counter(dict(zip(levels[:MANY_NUMBERS].tolist(), counts.tolist(), strict=False)))


def numbers_at(lookup: Lookup, column: str, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Gather a column that can only be numbers, such as weights or ages; row -1 is unknown."""
    return Coding(column, "numeric", "numbers", option="").read(lookup).take(rows).values


def _numbers(lookup: Lookup, column: str, option: str) -> NDArray[np.float64]:
    classes = f"; if these are classes, set `{option}`" if option else ""
    return lookup.rows.numbers(column, VAGUE, f". If it is missing, set `missing`{classes}")


def _classes(lookups: Blocks[Lookup], column: str) -> tuple[str, ...]:
    """Return the sorted classes, each under one of its spellings."""
    spellings: dict[str, list[str]] = {}
    for word in lookups.sum(_spellings, column, None):
        spellings.setdefault(likeness(word), []).append(word)
    return tuple(_name(spellings[form]) for form in sorted_keys(set(spellings)))


def _name(spellings: list[str]) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", min(spellings))


def _are_flags(spellings: Counter[str]) -> bool:
    """Whether a column says yes or no. A few other values are likelier errors than classes."""
    sides: Counter[int | None] = Counter()
    for word, count in spellings.items():
        sides[FLAGS.get(likeness(word))] += count * (likeness(word) not in VAGUE)
    if not sides[None]:
        return bool(sides[0] or sides[1])
    has_words = not is_number(strings([w for w in spellings if likeness(w) not in VAGUE])).all()
    return bool(has_words and sides[0] and sides[1] and 2 * sides[None] < sides[0] + sides[1])


def _numeric(spellings: Counter[str]) -> bool:
    """Tell numbers from words. A few words among numbers are likelier errors than classes."""
    words, counts = list(spellings), np.array(list(spellings.values()))
    numbers = is_number(strings(words))
    return bool(
        numbers.any() and counts[numbers].sum() >= counts[~numbers & ~are_unknown(words)].sum()
    )


def _refuse_sentinels(levels: Counter[float], place: str) -> None:
    for pair in ({0, 1}, {1, 2}, {-1, 1}):
        others = [text_of(level) for level in sorted(levels.keys() - pair)]
        is_mostly_pair = 2 * sum(levels[level] for level in pair) > levels.total()
        if pair < levels.keys() and is_mostly_pair and all(map(SENTINEL.fullmatch, others)):
            raise TableError(
                f"{place} is mostly {min(pair)} or {max(pair)}, but also has {', '.join(others)}. "
                "If that stands for unknown, set `missing`; otherwise set `kind`."
            )


def _refuse_strays(spellings: Counter[str], place: str) -> None:
    """One patient's class cannot be learned, and may be a note that must not be published."""
    sizes = Counter[str]()
    for word, count in spellings.items():
        sizes[likeness(word)] += count
    strays = [word for word in sorted(spellings) if sizes[likeness(word)] == 1]
    if strays and sizes.total() >= 100:
        raise TableError(
            f"{place} has {shorten(strays[0])!r} only once. If that stands for unknown, set "
            "`missing`; if it is a class, set `kind`."
        )


def are_unknown(words: list[str]) -> NDArray[np.bool_]:
    return is_absent(strings(words)) | np.isin([word.lower() for word in words], VAGUE)


def _meaning(name: str) -> str:
    return str(FLAGS.get(likeness(name), likeness(name)))
