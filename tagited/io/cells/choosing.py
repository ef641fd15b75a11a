"""Which of a table's rows are read: `where`, `without` and `first_rows`."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._tables import (
    GROUPERS,
    ICD_SHAPE,
    NUMBER,
    UNKNOWN,
    Column,
    Labelled,
    TableError,
    differ_by_case,
    listed,
    matching_codes,
    may_differ_by_case,
    name_key,
    pad,
    read_keys,
    shorten,
    standardise,
    text_of,
)
from ..._types import Integers, Mask
from .._table import Table

ICD_START = re.compile(r"[A-Za-z]\d\w?\.?\w*\*?")  # a code or a pattern that begins with a letter
KEPT_VALUES = 1000  # of a column that rows are chosen by, to explain a refusal


def describe_values(column: str, values: Any, key: str) -> str:
    """Return the values that rows are chosen by, for the account. That must show no id."""
    words = listed(values)
    are_ids = name_key(column) == name_key(key) and not all("*" in word for word in words)
    return "one of those listed" if are_ids else shorten(" or ".join(words))


class Condition:
    """Whether a row has one of some values in one of some columns, and what those have held."""

    def __init__(
        self, name: str, columns: Sequence[str], values: Any, is_wanted: bool, verbatim: bool
    ) -> None:
        self.name = name
        self.columns = columns
        self.values = listed(values)
        self.is_wanted = is_wanted
        self.verbatim = verbatim
        self.keys = dict(zip(read_keys(self.values, name, "code")[0], self.values, strict=True))
        self.held = set[str]()
        self.spellings = defaultdict[str, set[str]](set)  # those that each value has found

    def test(self, column: Column, systems: Sequence[str]) -> Mask:
        """Return which rows hold one of the values."""
        keys = read_keys(column.texts, column.name, "code")[0]
        found = self._match(keys, systems)
        if len(self.held) < KEPT_VALUES:
            self.held.update(column.texts[:KEPT_VALUES])
        cells = column.cells.tolist()
        if labelled := [i for i, cell in enumerate(cells) if isinstance(cell, Labelled)]:
            found[labelled] |= self._match([text_of(cells[i].number) for i in labelled], systems)
        may_be_icd = systems or "." in "".join([*self.keys, *keys])
        for system in (systems or GROUPERS.values()) if may_be_icd and not self.verbatim else ():
            others = np.flatnonzero(~found).tolist()
            codes = [i for i in others if systems or ICD_SHAPE.fullmatch(keys[i])]
            dotted = [standardise(keys[i], system) for i in codes]
            undotted = [code.replace(".", "") for code in dotted]
            is_same = self._match(dotted, [system], False) | self._match(undotted, [system], False)
            if not systems:
                column.refuse_at(
                    np.compress(is_same, codes).tolist(),
                    "differs only by its point from a value that rows are chosen by. If they are "
                    "one ICD code, state `systems`, or spell them alike. If not, set `verbatim`",
                )
            found[codes] |= is_same
        return found[column.indices]

    def _match(self, keys: list[str], systems: Sequence[str], as_typed: bool = True) -> NDArray:
        """Find the keys that a value or a pattern stands for. Only `as_typed` does 7.0 find 7."""
        by_fold = {value.casefold(): value for value in self.keys}
        folded = [key.casefold() for key in keys]
        if as_typed:
            values = [*by_fold.values(), None]
            found = [values[place] for place in matching_codes(folded, list(by_fold)).tolist()]
        else:
            found = list(map(by_fold.get, folded))
        matches = [(i, value, keys[i]) for i, value in enumerate(found) if value is not None]
        for value in [v for v in self.keys if "*" in v and (as_typed or v[0] != "*")]:
            pattern = re.compile(f"({re.escape(value)})".replace(r"\*", ").*("), re.IGNORECASE)
            fits = ((i, pattern.fullmatch(key)) for i, key in enumerate(keys) if key not in UNKNOWN)
            matches += [(i, value, "*".join(fit.groups())) for i, fit in fits if fit]

        is_found = np.zeros(len(keys), bool)
        for i, value, spelling in matches:
            value = spelling if spelling in self.keys else value
            if spelling == value or not (self.verbatim or differ_by_case(spelling, value)):
                is_found[i] = True
                is_icd = systems and ICD_START.fullmatch(spelling)
                self.spellings[value].add(value if is_icd else spelling)
        return is_found

    @property
    def unmatched(self) -> list[str]:
        return sorted(value for key, value in self.keys.items() if key not in self.spellings)

    def find_mistaken(self) -> list[str]:
        """Return the values that the column nearly spells, or that are numbers for its words."""
        if self.verbatim:
            return []
        are_numbers = all(map(NUMBER.fullmatch, self.values))
        has_words = bool(self.held - UNKNOWN) and not any(map(NUMBER.fullmatch, self.held))
        if are_numbers and has_words and not self.spellings:
            return self.values
        others = {word.casefold() for word in self.held} - {word.casefold() for word in self.values}
        words = filter(str.isalpha, self.unmatched)
        return [word for word in words if get_close_matches(word.casefold(), others, 1, 0.85)]


class RowChoice:
    """A table's conditions. `columns` has the columns that each of their names stands for."""

    def __init__(
        self, table: Table, columns: Mapping[str, Sequence[str]], systems: Sequence[str]
    ) -> None:
        self.conditions = [
            Condition(name, columns[name], values, is_wanted, table.verbatim)
            for chosen, is_wanted in ((table.where, True), (table.without, False))
            for name, values in chosen.items()
        ]
        self.systems = systems
        self.first_rows = table.first_rows
        self.key = ""
        self.n_chosen = 0
        self._has_had_row = np.empty(0, bool)  # by patient

    def __add__(self, other: "RowChoice") -> "RowChoice":
        """Return what the choices in two partitions of one table have seen."""
        both = copy.deepcopy(self)
        both.n_chosen += other.n_chosen
        for ours, theirs in zip(both.conditions, other.conditions, strict=True):
            ours.held |= theirs.held
            for value, spellings in theirs.spellings.items():
                ours.spellings[value] |= spellings
        return both

    def find_unwanted(
        self,
        key: str,
        ids: Integers,
        kept: Mask,
        split: Callable[[str], list[Column]],
    ) -> Iterator[tuple[Mask, str]]:
        """Yield the rows of a chunk to leave out, and why. The caller updates `kept` as it goes."""
        self.key = key
        if self.first_rows:
            yield self._find_later(ids, kept), f"not the first of its {key}"
        for condition in self.conditions:
            columns = [column for name in condition.columns for column in split(name)]
            holds = np.any([condition.test(column, self.systems) for column in columns], axis=0)
            values = describe_values(condition.name, condition.values, key)
            cause = f"{condition.name} is {'not ' * condition.is_wanted}{values}"
            yield holds != condition.is_wanted, cause
        self.n_chosen += int(kept.sum())

    def check(self, source: str) -> None:
        """Refuse conditions that chose nothing, or that look mistaken."""
        # The column in which no row matched is the one to blame.
        for condition in sorted(self.conditions, key=lambda condition: bool(condition.spellings)):
            name = condition.name
            mistaken = condition.find_mistaken()
            if mistaken or (condition.is_wanted and not self.n_chosen):
                asked = shorten(" or ".join(mistaken or condition.values))
                held = shorten(", ".join(map(repr, sorted(condition.held))), 400) or "nothing"
                advice = " Correct that value, or set `verbatim`." if mistaken else ""
                raise TableError(
                    f"{source} has no row with {name} {asked}: {name} holds {held}.{advice}"
                )
            for spellings in condition.spellings.values():
                for first, second in combinations(sorted(spellings), 2):
                    if may_differ_by_case(first, second):
                        raise TableError(
                            f"{source}: {name} has both {first!r} and {second!r}. If they are two "
                            "codes, set `verbatim`. If they are one, list both, or state `systems`."
                        )

    def list_notes(self) -> Iterator[str]:
        for condition in self.conditions:
            if condition.unmatched and name_key(condition.name) != name_key(self.key):
                yield f"no row has {condition.name} {shorten(' or '.join(condition.unmatched))}"

    def _find_later(self, ids: Integers, kept: Mask) -> Mask:
        """Find the rows whose patient has had one before."""
        seen = self._has_had_row = pad(self._has_had_row, ids.max(initial=0) + 1, False)
        rows = np.flatnonzero(kept)
        firsts = rows[np.unique(ids[rows], return_index=True)[1]]
        is_later = np.ones(len(ids), bool)
        is_later[firsts] = seen[ids[firsts]]
        seen[ids[firsts]] = True
        return is_later
