"""Which of a table's rows are read: `where`, `without` and `first_rows`."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._tensor import FILLERS, NUMBER, TableError, matching_codes, name_key, read_keys, shorten
from ._numbering import padded
from ._table import Table, listed
from ._text import is_among, matches, strings

KEPT_VALUES = 1000  # of a column that rows are chosen by, to explain a refusal
MANY_ROWS = 50  # fewer may well lack a value that is spelled rightly
# Gives a column's distinct cells, and each row's position among them.
Words = Callable[[str], tuple[list[str], NDArray[np.int32]]]


def said(column: str, values: Any, key: str) -> str:
    """Return the values that rows are chosen by, for the account. That must show no id."""
    words = listed(values)
    are_ids = name_key(column) == name_key(key) and not all("*" in word for word in words)
    return "one of those listed" if are_ids else shorten(" or ".join(words))


def is_filler(cells: pa.Array) -> NDArray[np.bool_]:
    return is_among(pc.utf8_lower(cells), FILLERS)


class Condition:
    """Whether a row has one of some values in one of some columns, and what those have held."""

    def __init__(self, name: str, columns: Sequence[str], values: Any, is_wanted: bool) -> None:
        self.name, self.columns, self.values, self.is_wanted = (
            name,
            columns,
            listed(values),
            is_wanted,
        )
        self.unmatched, self.held = set(self.values), set[str]()

    def holds(self, words_of: Words) -> NDArray[np.bool_]:
        found = []
        for column in self.columns:
            words, indices = words_of(column)
            keys, wanted = (read_keys(each, column, "code")[0] for each in (words, self.values))
            folded = [key.casefold() for key in wanted]
            known = [*dict.fromkeys(folded)]
            places = matching_codes(keys, known)
            is_chosen, seen = places >= 0, {known[i] for i in places[places >= 0].tolist()}
            for pattern, fits in _fitting(keys, [key for key in known if "*" in key]):
                is_chosen |= fits
                seen |= {pattern} if fits.any() else set()
            self.unmatched -= {
                own for own, key in zip(self.values, folded, strict=True) if key in seen
            }
            if len(self.held) < KEPT_VALUES:
                self.held.update(words[:KEPT_VALUES])
            found.append(is_chosen[indices])
        return np.any(found, axis=0)

    @property
    def has_matched(self) -> bool:
        return self.unmatched != set(self.values)

    def mistaken(self) -> list[str]:
        """Return the values that the column nearly spells, or that are numbers for its words."""
        others = {word.casefold() for word in self.held} - {word.casefold() for word in self.values}
        if not self.has_matched and are_numbers_for_words(self.values, self.held):
            return self.values
        absent = sorted(word for word in self.unmatched if word.isalpha())
        return [word for word in absent if get_close_matches(word.casefold(), others, 1, 0.85)]


def _fitting(keys: list[str], patterns: list[str]) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield each pattern, and which keys fit it. No filler does: N* must not find R's NA."""
    if not patterns:
        return
    cells = strings(keys)
    is_filled = ~is_filler(cells)
    for pattern in patterns:
        regex = "(?i)^" + re.escape(pattern).replace(r"\*", ".*") + "$"
        yield pattern, matches(cells, regex) & is_filled


def are_numbers_for_words(values: Sequence[str], held: Any) -> bool:
    """As when Stata's 1 is asked for, in a column that is read as its label."""
    return all(map(NUMBER.fullmatch, values)) and any(held) and not any(map(NUMBER.fullmatch, held))


class RowChoice:
    """A table's conditions. `columns` has the columns that each of their names stands for."""

    def __init__(self, table: Table, columns: Mapping[str, Sequence[str]]) -> None:
        self.conditions = [
            Condition(name, columns[name], values, is_wanted)
            for chosen, is_wanted in ((table.where, True), (table.without, False))
            for name, values in chosen.items()
        ]
        self.first_rows, self.key, self.n_rows, self.n_chosen = table.first_rows, "", 0, 0
        self._has_had_row = np.empty(0, bool)  # by patient

    def __add__(self, other: "RowChoice") -> "RowChoice":
        """Return what the choices in two partitions of one table have seen."""
        both = copy.deepcopy(self)
        both.n_rows, both.n_chosen = self.n_rows + other.n_rows, self.n_chosen + other.n_chosen
        for ours, theirs in zip(both.conditions, other.conditions, strict=True):
            ours.unmatched &= theirs.unmatched
            ours.held |= theirs.held
        return both

    def left_out(
        self, key: str, ids: NDArray[np.int32], kept: NDArray[np.bool_], words_of: Words
    ) -> Iterator[tuple[NDArray[np.bool_], str]]:
        """Yield the rows of a chunk to leave out, and why. The caller updates `kept` as it goes."""
        self.key, self.n_rows = key, self.n_rows + int(kept.sum())
        if self.first_rows:
            yield self._are_later(ids, kept), f"not the first of its {key}"
        for each in self.conditions:
            cause = f"{each.name} is {'not ' * each.is_wanted}{said(each.name, each.values, key)}"
            yield each.holds(words_of) != each.is_wanted, cause
        self.n_chosen += int(kept.sum())

    def check(self, source: str) -> None:
        """Refuse conditions that chose nothing, or that look mistaken."""
        # The column in which no row matched is the one to blame.
        for each in sorted(self.conditions, key=lambda each: each.has_matched):
            mistaken = each.mistaken() if each.is_wanted or self.n_rows >= MANY_ROWS else []
            if mistaken or (each.is_wanted and not self.n_chosen):
                asked = shorten(" or ".join(mistaken or each.values))
                held = shorten(", ".join(map(repr, sorted(each.held))), 400) or "nothing"
                raise TableError(
                    f"{source} has no row with {each.name} {asked}: {each.name} holds {held}."
                )

    def notes(self) -> Iterator[str]:
        for each in self.conditions:
            if each.unmatched and name_key(each.name) != name_key(self.key):
                yield f"no row has {each.name} {shorten(' or '.join(sorted(each.unmatched)))}"

    def _are_later(self, ids: NDArray[np.int32], kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Find the rows whose patient has had one before."""
        seen = self._has_had_row = padded(self._has_had_row, ids.max(initial=0) + 1, False)
        rows, later = np.flatnonzero(kept), np.ones(len(ids), bool)
        firsts = rows[np.unique(ids[rows], return_index=True)[1]]
        later[firsts] = seen[ids[firsts]]
        seen[ids[firsts]] = True
        return later
