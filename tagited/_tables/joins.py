"""Matching the keys of two sources, which may spell one value in several ways.

A key's *form* is what its spellings have in common, such as its `canonical_key`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._types import Integers
from .errors import TableError
from .icd import ICD_SHAPE, standardise
from .keys import NUMBER, clean_text, to_texts

# A few patients may all be absent from a table of events. If this many are, the ids do not match.
MANY_PATIENTS = 20

# Its groups are any minus sign, and the digits without leading zeros.
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?0*([0-9]+|[0-9]{1,3}(?:,[0-9]{3})+)(?:\.0+)?")
# An ICD code, whose case means nothing. Read's have five characters, and points only at the end.
_DIAGNOSIS = re.compile(r"[A-Za-z]\d\d(\d|\.\d+)?")
# A code whose case may matter: in Read's system XaAbc and XaABc, or 44q3. and 44Q3., differ.
_COMPACT_CODE = re.compile(r"[A-Za-z0-9.*]{1,7}")


def check_labels(labels: ArrayLike, size: int, mode: str) -> NDArray:
    """Return a read-only copy of one mode's labels, which must name each index once."""
    array = np.array(labels)
    if array.shape != (size,):
        raise ValueError(f"Mode {mode!r} has size {size}, but its labels have shape {array.shape}.")
    names = to_texts(array)
    if len(set(names)) < size:
        is_repeated = find_positions(names, names) != np.arange(size)
        repeated = names[is_repeated.argmax()]
        raise ValueError(f"Mode {mode!r} has the label {repeated!r} more than once.")
    if size and isinstance(array[0], bytes):
        array = np.array(names, object)
    array.flags.writeable = False
    return array


class CodeIndex:
    """Known keys, hashed once to be searched many times."""

    def __init__(self, known: Any, system: str | None = None) -> None:
        self._texts = to_texts(known)
        self._positions = {text: i for i, text in enumerate(self._texts)}
        self._standardise = partial(_standardise_code, system) if system else None
        self._form_positions: dict[Callable, dict[str, int]] = {}

    def positions(self, wanted: Any) -> Integers:
        """Return each key's position by its exact text, or -1."""
        return np.array([self._positions.get(text, -1) for text in to_texts(wanted)], np.intp)

    def matching(self, wanted: Any) -> Integers:
        """Return each key's position by the rules of `match_codes`, or -1."""
        wanted = to_texts(wanted)
        positions = self.positions(wanted)
        unmatched = np.flatnonzero(positions < 0).tolist()
        if not unmatched:
            return positions
        to_form = self._standardise or self._choose_form(wanted)
        by_form = self._index_by(to_form)
        matched_exactly = set(positions.tolist())
        for i in unmatched:
            position = by_form.get(to_form(wanted[i]), -1)
            if position >= 0 and not self._standardise:
                # If another key has the known spelling itself, the two may be meant to differ.
                is_case_sensitive = position in matched_exactly or self.uses_case
                are_two_codes = may_differ_by_case if is_case_sensitive else differ_by_case
                if are_two_codes(wanted[i], self._texts[position]):
                    continue
            positions[i] = position
        return positions

    @cached_property
    def uses_case(self) -> bool:
        """Whether some known code is short and in mixed case, as Read's are."""
        return any(_is_mixed_case(text) and _COMPACT_CODE.fullmatch(text) for text in self._texts)

    @cached_property
    def _number_style(self) -> tuple[bool, int, int]:
        return _find_number_style(self._texts)

    def _choose_form(self, wanted: list[str]) -> Callable[[str], str]:
        """Return the function that gives a key's form.

        It drops leading zeros only if both sides write their numbers in one regular way.
        """
        is_regular, padding, width = self._number_style
        is_other_regular, other_padding, other_width = _find_number_style(wanted)
        # Either neither side pads, or the padding is as wide as the longest number of both.
        padding_fits = max(padding, other_padding) in (0, max(width, other_width))
        return canonical_key if is_regular and is_other_regular and padding_fits else _fold

    def _index_by(self, to_form: Callable[[str], str]) -> dict[str, int]:
        """Return the position of each known key by its form, or -1 if several have that form."""
        if to_form not in self._form_positions:
            positions: dict[str, int] = {}
            for position, form in enumerate(map(to_form, self._texts)):
                positions[form] = -1 if form in positions else position
            self._form_positions[to_form] = positions
        return self._form_positions[to_form]


def find_positions(wanted: Any, known: Any) -> Integers:
    """Return each wanted key's position among the known ones, or -1. 250 finds "250"."""
    return CodeIndex(known).positions(wanted)


def canonical_key(key: str) -> str:
    """Return what a key's spellings have in common: 0098, 98.0 and 98 are "98", and P1 is "p1"."""
    if key.isdigit():
        return key.lstrip("0") or "0"
    key = _fold(key)
    number = _WHOLE_NUMBER.fullmatch(key)
    return "".join(number.groups("")).replace(",", "") if number else key


def match_codes(wanted: Any, known: Any, system: str | None = None) -> Integers:
    """Return each code's or category's position among the known ones, or -1.

    One that is not there takes the only one that differs from it in letter case, unless the case
    is in use to tell them apart. 117 finds 0117 only if each side writes all its numbers in one
    way: in ICD-9 they are different codes. In a stated system, every spelling finds its code.
    """
    return CodeIndex(known, system).matching(wanted) if len(wanted) else np.empty(0, np.intp)


def may_differ_by_case(first: str, second: str) -> bool:
    """Whether two spellings differ only in letter case, and could be two codes. Words cannot."""
    if first == second or first.lower() != second.lower() or not _COMPACT_CODE.fullmatch(first):
        return False
    if _DIAGNOSIS.fullmatch(first):
        return False
    return _is_mixed_case(first) or _is_mixed_case(second) or not first.replace("*", "").isalpha()


def differ_by_case(first: str, second: str) -> bool:
    """Whether two spellings must be two codes: both are in a mixed case, and otherwise equal."""
    return _is_mixed_case(first) and _is_mixed_case(second) and may_differ_by_case(first, second)


def remove_point(code: str) -> str:
    """Return a code in capitals and without its point."""
    return code.replace(".", "").upper()


def refuse_dotted_and_undotted(unmatched: Iterable[str], known: Iterable[str], what: str) -> None:
    """Refuse an ICD code that is a known one but for its point. I11.0 is I110; 38.9 is not 389."""
    known_by_form = {remove_point(code): code for code in known if ICD_SHAPE.fullmatch(code)}
    for code in filter(ICD_SHAPE.fullmatch, unmatched):
        other = known_by_form.get(remove_point(code), code)
        if ("." in code) != ("." in other):
            raise TableError(
                f"{what} has both {code!r} and {other!r}. If they are one ICD code, state "
                "`systems`, or spell them alike. If they are two, set `verbatim`."
            )


def match_ids(ids: Any, others: Any, source: str, strict: bool = False) -> Integers:
    """Return each id's position among those of another source, or -1.

    Ids that are spelled differently are joined if nothing is ambiguous, and else refused. In a
    table with a row per patient, 7 beside 007 is another patient. In one with many rows it could
    be the same, and `strict` refuses that too.
    """
    ids = to_texts(ids)
    others = to_texts(others)
    rows = find_positions(ids, others)
    if not strict and (rows >= 0).all():
        return rows
    all_ids = {*ids, *others}
    if len(set(map(canonical_key, all_ids))) == len(all_ids):  # no id has a second spelling
        return rows

    in_cohort = _group_spellings(ids)
    in_source = _group_spellings(others)
    # The forms that the cohort itself spells in several ways.
    ambiguous = [form for form, spellings in in_cohort.items() if len(spellings) > 1]
    # If both sides have both p1 and P1, then letter case tells patients apart.
    is_case_sensitive = any(
        in_cohort[form] == in_source.get(form) and not form.isdigit() for form in ambiguous
    )
    respelled = {}
    for form, ours in in_cohort.items():
        theirs = in_source.get(form, ours)
        if ours == theirs or (is_case_sensitive and not form.isdigit()):
            continue
        if not ambiguous and len(theirs) == 1:
            respelled[min(ours)] = min(theirs)
        elif strict or not (ours <= theirs or theirs <= ours):  # each has a spelling of its own
            example = sorted(theirs if len(theirs) > 1 else in_cohort[ambiguous[0]])
            raise TableError(
                f"{source} has the id {min(theirs - ours or theirs)!r} where the cohort has "
                f"{min(ours - theirs or ours)!r}. They may be one or two, as {example} are both "
                "in use. Save all tables with the ids as text, spelled alike."
            )
    return find_positions([respelled.get(key, key) for key in ids], others) if respelled else rows


def count_shared(ids: Any, others: Any, rows: Integers, source: str) -> int:
    """Return how many ids were found, given their `rows` among the others. Raise if none was."""
    n_shared = int((rows >= 0).sum())
    if len(ids) and len(others) and not n_shared:
        raise TableError(
            f"{source} shares no patient with the cohort: its ids look like {str(others[0])!r}, "
            f"and the cohort's like {str(ids[0])!r}."
        )
    return n_shared


def _fold(key: str) -> str:
    """Return a key's form regardless of letter case."""
    return clean_text(key).casefold()


def _standardise_code(system: str, code: str) -> str:
    """Return a code's form in a stated system."""
    return _fold(standardise(code, system))


def _is_mixed_case(text: str) -> bool:
    """Whether a text is neither in lower case, nor in capitals, nor capitalised like a word."""
    return text not in (text.lower(), text.upper(), text.capitalize())


def _group_spellings(ids: Iterable[str]) -> dict[str, set[str]]:
    """Return the ids by their `canonical_key`."""
    spellings = defaultdict(set)
    for key in ids:
        spellings[canonical_key(key)].add(key)
    return spellings


def _find_number_style(codes: list[str]) -> tuple[bool, int, int]:
    """Describe how the numbers among some codes are written.

    Returns
    -------
    is_regular : whether all are whole, with at most one ending such as .0, and padded alike
    padding : the width to which leading zeros fill them, or 0
    width : the most digits before a point
    """
    numerals = [code.partition(".") for code in codes if NUMBER.fullmatch(code)]
    widths = {len(whole) for whole, _, _ in numerals}
    fractions = {fraction for _, _, fraction in numerals if fraction}
    are_whole = len(fractions) < 2 and not "".join(fractions).strip("0")
    width = max(widths, default=0)
    if any(whole[0] == "0" and len(whole) > 1 for whole, _, _ in numerals):
        return are_whole and len(widths) == 1, width, width
    return are_whole, 0, width
