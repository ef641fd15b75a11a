"""Which of a table's rows are read: `where`, `without` and `first_rows`."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations
from typing import Any

import numpy as np

from ..._tables import (
    GROUPERS,
    ICD_SHAPE,
    NUMBER,
    UNKNOWN,
    Column,
    Labelled,
    TableError,
    as_text_list,
    differ_by_case,
    match_codes,
    may_differ_by_case,
    name_key,
    pad,
    read_keys,
    shorten,
    standardise,
    to_text,
)
from ..._types import Integers, Mask
from .._table import Table

ICD_START = re.compile(r"[A-Za-z]\d\w?\.?\w*\*?")  # a code or a pattern that begins with a letter
MAX_SEEN_VALUES = 1000  # that are remembered of a column, to explain a refusal
TYPO_SIMILARITY = 0.85  # difflib's ratio, from which a value may be a mistyped cell


def describe_values(column: str, values: Any, key: str) -> str:
    """Return a condition's values as text for the account, which must not show ids of `key`."""
    words = as_text_list(values)
    are_ids = name_key(column) == name_key(key) and not all("*" in word for word in words)
    return "one of those listed" if are_ids else shorten(" or ".join(words))


@dataclass
class Condition:
    """One entry of `where` (if `is_wanted`) or `without`: some columns, and the values to find.

    It remembers what the columns have held, so that a mistyped value can be refused at the end.
    """

    name: str  # of a column, or of a range
    columns: Sequence[str]
    values: list[str]
    is_wanted: bool
    verbatim: bool

    def __post_init__(self) -> None:
        keys, _ = read_keys(self.values, self.name, "code", self.verbatim)
        self.keys = dict(zip(keys, self.values, strict=True))  # each value as typed, by its key
        self.seen = set[str]()  # some of the columns' cells
        self.spellings = defaultdict[str, set[str]](set)  # the matching cells, by a value's key

    def test(self, column: Column, systems: Sequence[str]) -> Mask:
        """Return which rows hold one of the values."""
        if len(self.seen) < MAX_SEEN_VALUES:
            self.seen.update(column.texts[:MAX_SEEN_VALUES])
        keys, _ = read_keys(column.texts, column.name, "code", self.verbatim)
        found = self._match(keys, systems)

        # A number with a value label is found by either.
        cells = column.cells.tolist()
        labelled = [i for i, cell in enumerate(cells) if isinstance(cell, Labelled)]
        found[labelled] |= self._match([to_text(cells[i].number) for i in labelled], systems)

        # An ICD code may be spelled with or without its point. In a stated system either spelling
        # matches. Otherwise the user must say whether they are one code.
        may_be_icd = systems or "." in "".join([*self.keys, *keys])
        if may_be_icd and not self.verbatim:
            for system in systems or GROUPERS.values():
                unmatched = np.flatnonzero(~found).tolist()
                codes = [i for i in unmatched if systems or ICD_SHAPE.fullmatch(keys[i])]
                is_same = self._match_icd([keys[i] for i in codes], system)
                if not systems:
                    column.refuse_at(
                        np.compress(is_same, codes).tolist(),
                        "differs only by its point from a value that rows are chosen by. If they "
                        "are one ICD code, state `systems`, or spell them alike. If not, set "
                        "`verbatim`",
                    )
                found[codes] |= is_same
        return found[column.indices]

    def _match_icd(self, codes: list[str], system: str) -> Mask:
        """Return which codes match a value when respelled with or without their point."""
        dotted = [standardise(code, system) for code in codes]
        undotted = [code.replace(".", "") for code in dotted]
        matches_dotted = self._match(dotted, [system], is_respelled=True)
        return matches_dotted | self._match(undotted, [system], is_respelled=True)

    def _match(self, keys: list[str], systems: Sequence[str], is_respelled: bool = False) -> Mask:
        """Return which keys match a value or a pattern, and record their spellings.

        Respelled keys are matched more strictly: 7.0 is not 7, and no pattern starts with `*`.
        """
        by_casefold = {value.casefold(): value for value in self.keys}
        folded = [key.casefold() for key in keys]
        if is_respelled:
            found = list(map(by_casefold.get, folded))
        else:
            values = [*by_casefold.values(), None]  # position -1 means no match
            found = [values[i] for i in match_codes(folded, list(by_casefold)).tolist()]
        # Each match is the key's position, the value that it matches, and how the key spells that.
        matches = [(i, value, keys[i]) for i, value in enumerate(found) if value is not None]

        for value in self.keys:
            if "*" not in value or (is_respelled and value.startswith("*")):
                continue
            # The groups capture the text between the stars, as the cell spells it.
            pattern = re.compile(f"({re.escape(value)})".replace(r"\*", ").*("), re.IGNORECASE)
            for i, key in enumerate(keys):
                match = pattern.fullmatch(key)
                if match and key not in UNKNOWN:
                    matches.append((i, value, "*".join(match.groups())))

        is_found = np.zeros(len(keys), bool)
        for i, value, spelling in matches:
            if spelling in self.keys:
                value = spelling
            elif self.verbatim or differ_by_case(spelling, value):
                continue
            is_found[i] = True
            is_icd = systems and ICD_START.fullmatch(spelling)  # whose letter case means nothing
            self.spellings[value].add(value if is_icd else spelling)
        return is_found

    @property
    def unmatched(self) -> list[str]:
        """The values that no cell has matched."""
        return sorted(value for key, value in self.keys.items() if key not in self.spellings)

    def find_mistaken(self) -> list[str]:
        """Return the values that look like typing errors, or are numbers where cells are words."""
        if self.verbatim:
            return []
        are_numbers = all(map(NUMBER.fullmatch, self.values))
        has_only_words = bool(self.seen - UNKNOWN) and not any(map(NUMBER.fullmatch, self.seen))
        if are_numbers and has_only_words and not self.spellings:
            return self.values
        others = set(map(str.casefold, self.seen)) - set(map(str.casefold, self.values))
        words = filter(str.isalpha, self.unmatched)
        return [w for w in words if get_close_matches(w.casefold(), others, cutoff=TYPO_SIMILARITY)]


class RowFilter:
    """A table's conditions. `columns` maps each one's name, which may be a range, to columns."""

    def __init__(
        self, table: Table, columns: Mapping[str, Sequence[str]], systems: Sequence[str]
    ) -> None:
        self.conditions = [
            Condition(name, columns[name], as_text_list(values), is_wanted, table.verbatim)
            for chosen, is_wanted in ((table.where, True), (table.without, False))
            for name, values in chosen.items()
        ]
        self.systems = systems
        self.first_rows = table.first_rows
        self.key = ""  # the name of the id column
        self.n_chosen = 0  # rows that have met all the conditions
        self._has_had_row = np.empty(0, bool)  # by patient

    def __add__(self, other: "RowFilter") -> "RowFilter":
        """Merge what was seen in two partitions of one table."""
        both = copy.deepcopy(self)
        both.n_chosen += other.n_chosen
        for ours, theirs in zip(both.conditions, other.conditions, strict=True):
            ours.seen |= theirs.seen
            for value, spellings in theirs.spellings.items():
                ours.spellings[value] |= spellings
        return both

    def find_unwanted(
        self, key: str, ids: Integers, kept: Mask, split: Callable[[str], list[Column]]
    ) -> Iterator[tuple[Mask, str]]:
        """Yield masks of the rows to leave out, with causes. The caller must update `kept`.

        `key` names the id column, and `ids` has each row's number for it. `split` returns the
        column of a name, or one for each item of its lists.
        """
        self.key = key
        if self.first_rows:
            yield self._find_later_rows(ids, kept), f"not the first of its {key}"
        for condition in self.conditions:
            columns = [column for name in condition.columns for column in split(name)]
            matches = np.any([condition.test(column, self.systems) for column in columns], axis=0)
            values = describe_values(condition.name, condition.values, key)
            if condition.is_wanted:
                yield ~matches, f"{condition.name} is not {values}"
            else:
                yield matches, f"{condition.name} is {values}"
        self.n_chosen += int(kept.sum())

    def check(self, source: str) -> None:
        """Refuse conditions that chose nothing, or that look mistaken."""
        # Conditions that matched nothing come first, so that the message names one of them.
        for condition in sorted(self.conditions, key=lambda condition: bool(condition.spellings)):
            name = condition.name
            mistaken = condition.find_mistaken()
            if mistaken or (condition.is_wanted and not self.n_chosen):
                asked = shorten(" or ".join(mistaken or condition.values))
                held = shorten(", ".join(map(repr, sorted(condition.seen))), 400) or "nothing"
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
        """Yield a note on the values that no row has, unless they are ids."""
        for condition in self.conditions:
            if condition.unmatched and name_key(condition.name) != name_key(self.key):
                yield f"no row has {condition.name} {shorten(' or '.join(condition.unmatched))}"

    def _find_later_rows(self, ids: Integers, kept: Mask) -> Mask:
        """Return which rows are not their patient's first, in this chunk or an earlier one."""
        self._has_had_row = pad(self._has_had_row, ids.max(initial=0) + 1, False)
        rows = np.flatnonzero(kept)
        patients, firsts = np.unique(ids[rows], return_index=True)
        is_later = np.ones(len(ids), bool)
        is_later[rows[firsts]] = self._has_had_row[patients]
        self._has_had_row[patients] = True
        return is_later
