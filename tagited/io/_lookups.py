"""Tables with one row for each patient or code: labels, covariates, descriptions and code maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import CountTensor, positions_of
from ._account import Ledger
from ._scan import Rows, Scan
from ._text import TableError, is_among, matches, name_key, shorten, to_numpy
from ._values import is_absent, is_number
from ._vocabulary import Vocabulary

Kind = Literal["binary", "multiclass", "numeric"]

YES = ["1", "yes", "y", "true", "t", "positive", "case"]
NO = ["0", "no", "n", "false", "f", "negative", "control"]
# Missing among numbers or yes and no, but a class like any other among words.
VAGUE = ["none", "unknown", "missing"]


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
    """

    kind: Kind
    values: NDArray
    classes: tuple[str, ...] = ()

    @property
    def labeled(self) -> NDArray[np.bool_]:
        """Which patients have a known outcome."""
        return ~_unknown(self.values)

    @property
    def positive(self) -> str | None:
        return self.classes[1] if self.kind == "binary" else None

    def take(self, rows: NDArray[np.intp]) -> "Target":
        """Gather the values; row -1 is unknown."""
        unknown = None if self.values.dtype == object else np.nan
        return Target(self.kind, np.append(self.values, np.array([unknown]))[rows], self.classes)

    def describe(self, name: str, source: str, ledger: Ledger) -> None:
        kind = {
            "binary": f"binary, and the positive class is {self.positive!r}",
            "multiclass": f"one of {shorten(', '.join(map(repr, self.classes)), 200)}",
            "numeric": "numeric",
        }
        ledger.note(source, f"{name} is {kind[self.kind]}")
        ledger.count(source, f"with a known {name}", self.labeled.sum(), "patients")
        ledger.count(source, f"kept with an unknown {name}", (~self.labeled).sum(), "patients")


class Lookup:
    """A table read whole, to give one value per key and column."""

    def __init__(self, scan: Scan, key: str) -> None:
        self.key, self.rows = key, scan.whole()
        vocabulary = Vocabulary()
        numbers = self.rows.keys(key, vocabulary)
        if not self.rows.kept.any():
            raise TableError(f"{scan.name} has no rows to use.\n{scan.ledger.close()}")
        used = np.bincount(numbers[self.rows.kept], minlength=len(vocabulary)) > 0
        self.keys, places = vocabulary.sorted(used)
        self._places = places[np.maximum(numbers, 0)]
        repeats = self.rows.kept.sum() - len(self.keys)
        scan.ledger.count(scan.title, f"merged with another of the same {key}", repeats)

    def by_key(self, column: str, values: NDArray) -> NDArray:
        """Return each key's one known value, and refuse two that differ."""
        known = np.flatnonzero(self.rows.kept & ~_unknown(values))
        first = first_rows(self.rows, self.key, self._places, column, values, known)
        result = np.full(len(self.keys), None if values.dtype == object else np.nan, values.dtype)
        result[self._places[first]] = values[first]
        return result

    def target(self, column: str, kind: Kind | None, positive: str | None) -> Target:
        if kind not in (None, *get_args(Kind)):
            raise ValueError(f"kind must be one of {get_args(Kind)}, not {kind!r}.")
        if positive is not None and kind not in (None, "binary"):
            raise ValueError(f"A {kind} target has no positive class.")
        words, absent, vague = self._words(column)
        lower = pc.utf8_lower(words)
        yes, no = is_among(lower, YES), is_among(lower, NO)
        others = ~(yes | no | absent | vague)
        flags = (yes | no).any() and not others.any()
        if kind is None and yes.any() and no.any() and 0 < 2 * others.sum() < (yes | no).sum():
            cause = "is neither yes nor no, as most of its column is. If it is a class, set `kind`"
            self.rows.refuse(others & ~is_number(words), column, cause)
        if kind == "numeric" or (
            kind != "multiclass" and not flags and self._numeric(column, "kind")
        ):
            numbers = self.rows.numbers(column, VAGUE)
            levels = np.unique(numbers[~np.isnan(numbers)])
            if kind == "numeric" or (kind is None and positive is None and len(levels) > 2):
                return self._checked(column, Target("numeric", self.by_key(column, numbers)))
            classes = [f"{level:.15g}" for level in levels]
            numbered = np.where(np.isnan(numbers), np.nan, np.searchsorted(levels, numbers))
            if classes == ["1"]:
                classes, numbered = ["0", "1"], numbered + 1
            elif classes in (["0"], ["-1"]):
                classes.append("1")
        elif flags and kind != "multiclass":
            classes = [min(words.filter(side).to_pylist(), default="") for side in (no, yes)]
            classes = [classes[0] or "0", classes[1] or "1"]
            numbered = np.select([yes, no], [1.0, 0.0], np.nan)
        else:
            classes, numbered = _classes(words, absent)
        numbered = self.by_key(column, numbered)
        self._checked(column, Target("numeric", numbered))
        if kind == "multiclass" or (kind is None and positive is None and len(classes) > 2):
            names = np.array([*classes, None])[np.nan_to_num(numbered, nan=-1).astype(int)]
            return Target("multiclass", names, tuple(classes))
        return self._binary(column, classes, numbered, positive)

    def covariate(self, column: str, as_text: bool) -> NDArray:
        words, absent, _ = self._words(column)
        is_code = matches(words, r"^0\d+$").any()  # a postcode, not a quantity
        if not as_text and not is_code and self._numeric(column, "text"):
            return self.by_key(column, self.rows.numbers(column, VAGUE))
        classes, numbered = _classes(words, absent)
        return self.by_key(
            column, np.array([*classes, None])[np.nan_to_num(numbered, nan=-1).astype(int)]
        )

    def _words(self, column: str) -> tuple[pa.Array, NDArray[np.bool_], NDArray[np.bool_]]:
        values, indices = self.rows.distinct(column)
        words = pc.if_else(self.rows.kept, values.take(indices), "")
        return words, is_absent(words), is_among(pc.utf8_lower(words), VAGUE)

    def _numeric(self, column: str, option: str) -> bool:
        """Tell numbers from words. A few words among numbers are likelier errors than classes."""
        words, absent, vague = self._words(column)
        numbers = is_number(words)
        others = ~(numbers | absent | vague)
        if numbers.sum() < others.sum() or not numbers.any():
            return False
        cause = f"is not a number, as most of its column is. If these are classes, set `{option}`"
        self.rows.refuse(others, column, cause)
        return True

    def _checked(self, column: str, target: Target) -> Target:
        if not target.labeled.any():
            raise TableError(f"{self.rows.scan.name}: column {column!r} has no values.")
        return target

    def _binary(
        self, column: str, classes: list[str], numbered: NDArray, positive: str | None
    ) -> Target:
        found = f"{self.rows.scan.name}: column {column!r} has {shorten(repr(classes), 200)}"
        if len(classes) != 2:
            raise TableError(f"{found}, which is not two classes.")
        if positive is not None:
            meanings = [_meaning(name) for name in classes]
            if _meaning(str(positive)) not in meanings:
                raise TableError(f"{found}, so its positive class cannot be {positive!r}.")
            if meanings.index(_meaning(str(positive))) == 0:
                classes, numbered = classes[::-1], 1 - numbered
        return Target("binary", numbered, tuple(classes))


def first_rows(
    rows: Rows, key: str, keys: NDArray, column: str, values: NDArray, among: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return each key's first row among some, having checked that its others agree with it."""
    _, firsts, groups = np.unique(keys[among], return_index=True, return_inverse=True)
    first = among[firsts]
    conflicts = np.flatnonzero(values[among] != values[first][groups])
    if len(conflicts):
        row, earlier = among[conflicts[0]], first[groups[conflicts[0]]]
        rows.fail(
            row,
            column,
            f"conflicts with {rows.cell(earlier, column)!r} for the same {key}, "
            f"{rows.cell(row, key)!r}, in {rows.place(earlier)}",
        )
    return first


def check_ids(ours: NDArray, theirs: NDArray, source: str) -> None:
    """Refuse a join by patient id that can only be a mistake."""
    own, other = set(ours), set(theirs)
    unmatched = {_as_number(text): text for text in sorted(own - other)}
    for text in sorted(other - own):
        if twin := unmatched.get(_as_number(text)):
            raise TableError(
                f"{source} has the id {text!r} where the cohort has {twin!r}. A spreadsheet may "
                "have taken the ids for numbers; save both tables with the ids as text."
            )
    if other and not own & other:
        raise TableError(
            f"{source} shares no patient with the cohort: its ids look like {theirs[0]!r}, "
            f"and the cohort's like {ours[0]!r}."
        )


def _as_number(text: str) -> str:
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", text)


def read_code_map(table: Any, code: str = "code", value: str = "description") -> dict[str, str]:
    """Return a table's `value` for each `code`: descriptions, or the groups of a roll-up.

    A code with an empty value gets no entry. A code with two different values is an error.
    """
    lookup = Lookup(Scan(table, [code, value], Ledger(), "codes"), code)
    values, indices = lookup.rows.distinct(value)
    texts = to_numpy(pc.if_else(is_among(values, [""]), None, values))[indices]
    pairs = zip(lookup.keys, lookup.by_key(value, texts), strict=True)
    return {key: text for key, text in pairs if text is not None}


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
    lookup = Lookup(Scan(table, [mode, target], Ledger(), "code labels"), mode)
    rows = positions_of(X.labels[X.modes.index(mode)], lookup.keys)
    if (rows < 0).all():
        raise TableError(f"{lookup.rows.scan.name} shares no {mode} with the events.")
    return lookup.target(target, kind, positive).take(rows)


def has_column(table: Any, column: str, beside: Sequence[str]) -> bool:
    """Return whether a table has a column. Those `beside` it are needed to find the header."""
    return name_key(column) in map(name_key, Scan(table, beside, Ledger(), "given").source.names)


def read_columns(table: Any, columns: Sequence[str]) -> pa.Table:
    """Return some columns as an Arrow table of cleaned text, with null in empty cells.

    Use it to prepare a table by hand. Rows without a value in the first column are left out.
    """
    rows = Scan(table, columns, Ledger(), "given").whole()
    rows.keys(columns[0], Vocabulary())
    result = {}
    for column in columns:
        values, indices = rows.distinct(column)
        result[column] = pc.if_else(is_among(values, [""]), None, values).take(indices[rows.kept])
    return pa.table(result)


def _classes(words: pa.Array, absent: NDArray[np.bool_]) -> tuple[list[str], NDArray[np.float64]]:
    """Return the sorted classes, whatever their letter case, and each word's class or NaN."""
    spellings = sorted(words.filter(~absent).unique().to_pylist(), reverse=True)
    lowered = pc.utf8_lower(pa.array(spellings, pa.string())).to_pylist()
    names = dict(sorted(dict(zip(lowered, spellings, strict=True)).items()))
    numbered = pc.index_in(pc.utf8_lower(words), pa.array(list(names), pa.string()))
    return list(names.values()), to_numpy(numbered).astype(np.float64)


def _meaning(name: str) -> str:
    name = name.strip().lower()
    return "1" if name in YES else "0" if name in NO else name


def _unknown(values: NDArray) -> NDArray[np.bool_]:
    return values == np.array(None) if values.dtype == object else np.isnan(values)
