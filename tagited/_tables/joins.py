"""Matching the keys of two sources, which may spell one value in several ways."""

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
from .keys import NUMBER, clean_texts, cleaned, name_key, texts

# A few patients may all be absent from a table of events. So many are absent only under other ids.
MANY_PATIENTS = 20

_WHOLE_NUMBER = re.compile(r"\+?0*([0-9]+|[0-9]{1,3}(,[0-9]{3})+)(\.0+)?")
# As in Read's codes, of which XaAbc and XaABc, or 44q3. and 44Q3., are different ones.
_COMPACT_CODE = re.compile(r"[A-Za-z0-9.*]{1,7}")


def checked_labels(labels: ArrayLike, size: int, mode: str) -> NDArray:
    """Return a read-only copy of one mode's labels, which must name each index once."""
    array = np.array(labels)
    if array.shape != (size,):
        raise ValueError(f"Mode {mode!r} has size {size}, but its labels have shape {array.shape}.")
    names = texts(array)
    if len(set(names)) < size:
        repeated = names[np.argmax(positions_of(names, names) != np.arange(size))]
        raise ValueError(f"Mode {mode!r} has the label {repeated!r} more than once.")
    if array.dtype.kind in "SO" and any(isinstance(label, bytes) for label in array[:1]):
        array = np.array(names, dtype=object)
    array.flags.writeable = False
    return array


class CodeIndex:
    """Known keys, ready to be searched many times."""

    def __init__(self, known: Any, system: str | None = None) -> None:
        self._texts = texts(known)
        self._positions = {text: i for i, text in enumerate(self._texts)}
        self._standardise = partial(_standardise_code, system) if system else None
        self._loosened: dict[Callable[[str], str], dict[str, int]] = {}

    def positions(self, wanted: Any) -> Integers:
        return np.array([self._positions.get(text, -1) for text in texts(wanted)], dtype=np.intp)

    def matching(self, wanted: Any) -> Integers:
        """See `matching_codes`."""
        wanted = texts(wanted)
        positions = self.positions(wanted)
        if (positions >= 0).all():
            return positions
        are_alike = _are_numbered_alike(_find_style(wanted), self._style)
        loosen = self._standardise or (likeness if are_alike else _fold)
        if loosen not in self._loosened:
            only = self._loosened[loosen] = {}
            for position, form in enumerate(map(loosen, self._texts)):
                only[form] = -1 if form in only else position
        exact = set(positions.tolist())
        for i in np.flatnonzero(positions < 0).tolist():
            position = self._loosened[loosen].get(loosen(wanted[i]), -1)
            if position >= 0 and not self._standardise:
                pair = wanted[i], self._texts[position]
                is_doubtful = (position in exact or self.uses_case) and may_differ_by_case(*pair)
                position = -1 if is_doubtful or differ_by_case(*pair) else position
            positions[i] = position
        return positions

    @cached_property
    def uses_case(self) -> bool:
        return any(_is_mixed_case(text) and _COMPACT_CODE.fullmatch(text) for text in self._texts)

    @cached_property
    def _style(self) -> tuple:
        return _find_style(self._texts)


def positions_of(wanted: Any, known: Any) -> Integers:
    """Return where each wanted key stands among the known ones, or -1. 250 finds "250"."""
    return CodeIndex(known).positions(wanted)


def likeness(key: str) -> str:
    """Return what a key's spellings have in common: 0098, 98.0 and 98 are "98", and P1 is "p1"."""
    if key.isdigit():
        return key.lstrip("0") or "0"
    key = _fold(key)
    return number[1].replace(",", "") if (number := _WHOLE_NUMBER.fullmatch(key)) else key


def matching_codes(wanted: Any, known: Any, system: str | None = None) -> Integers:
    """Return where each code or category stands among the known ones, or -1.

    One that is not there takes the only one that differs from it in letter case, unless the case
    is in use to tell them apart. 117 finds 0117 only if each side writes all its numbers in one
    way: in ICD-9 they are different codes. In a stated system, every spelling finds its code.
    """
    return CodeIndex(known, system).matching(wanted) if len(wanted) else np.empty(0, np.intp)


def may_differ_by_case(first: str, second: str) -> bool:
    """Whether two spellings that differ only in letter case could be two codes. Words cannot."""
    are_words = first.replace("*", "").isalpha() and not any(map(_is_mixed_case, (first, second)))
    is_compact = bool(_COMPACT_CODE.fullmatch(first))
    return first != second and first.lower() == second.lower() and is_compact and not are_words


def differ_by_case(first: str, second: str) -> bool:
    """Whether they must be two codes, as no change of case would give either spelling."""
    return _is_mixed_case(first) and _is_mixed_case(second) and may_differ_by_case(first, second)


def refuse_other_points(unmatched: Iterable[str], known: Iterable[str], what: str) -> None:
    """Refuse codes that differ only by a point. I11.0 is I110, but 38.9 is not 389."""
    pointless = {code.replace(".", "").upper(): code for code in known if ICD_SHAPE.fullmatch(code)}
    for code in filter(ICD_SHAPE.fullmatch, unmatched):
        other = pointless.get(code.replace(".", "").upper(), code)
        if ("." in code) != ("." in other):
            raise TableError(
                f"{what} has both {code!r} and {other!r}. If they are one ICD code, state "
                "`systems`, or spell them alike. If they are two, set `verbatim`."
            )


def matching_ids(ids: Any, others: Any, source: str, strict: bool = False) -> Integers:
    """Return where each id stands among those of another source, or -1.

    Ids that are spelled differently are joined if nothing is ambiguous, and else refused. In a
    table with a row per patient, 7 beside 007 is another patient. In one with many rows it could
    be the same, and `strict` refuses that too.
    """
    ids = texts(ids)
    others = texts(others)
    rows = positions_of(ids, others)
    if not strict and (rows >= 0).all():
        return rows
    everyone = {*ids, *others}
    if len(set(map(likeness, everyone))) == len(everyone):
        return rows
    ours = _group_spellings(ids)
    theirs = _group_spellings(others)
    twins = [form for form, spellings in ours.items() if len(spellings) > 1]
    case_counts = any(ours[form] == theirs.get(form) and not form.isdigit() for form in twins)
    respelled = {}
    for form, here in ours.items():
        there = theirs.get(form, here)
        if here == there or (case_counts and not form.isdigit()):
            continue
        if not twins and len(there) == 1:
            respelled[min(here)] = min(there)
        elif strict or (here - there and there - here):
            ambiguity = sorted(there if len(there) > 1 else ours[twins[0]])
            raise TableError(
                f"{source} has the id {min(there - here or there)!r} where the cohort has "
                f"{min(here - there or here)!r}. They may be one or two, as {ambiguity} are both "
                "in use. Save all tables with the ids as text, spelled alike."
            )
    return positions_of([respelled.get(key, key) for key in ids], others) if respelled else rows


def count_shared(ids: Any, others: Any, rows: Integers, source: str) -> int:
    """Return how many of the ids a join found among the others, and refuse it if none."""
    n_shared = int((rows >= 0).sum())
    if len(ids) and len(others) and not n_shared:
        raise TableError(
            f"{source} shares no patient with the cohort: its ids look like {str(others[0])!r}, "
            f"and the cohort's like {str(ids[0])!r}."
        )
    return n_shared


def is_default_index(index: Any) -> bool:
    return index.name is None and getattr(index, "step", 0) == 1 and not index.start


def ids_in_index(table: Any, ids: NDArray, mode: str) -> list[str] | None:
    """Return the keys in a pandas index, unless it holds row numbers."""
    index: Any = getattr(table, "index", None)
    levels = [index.get_level_values(level) for level in range(getattr(index, "nlevels", 0))]
    levels = [level for level in levels if not is_default_index(level)]
    if not levels:
        return None
    names = texts(ids)
    forms = set(map(likeness, names))
    strangers = None
    for level in sorted(levels, key=lambda level: name_key(str(level.name)) != name_key(mode)):
        keys = clean_texts(level.to_numpy())
        is_shared = not forms.isdisjoint(map(likeness, keys))
        if level.dtype.kind in "iu" and level.name in (None, "index"):
            if is_shared and not _are_row_numbers(level.to_numpy(), names):
                return keys
        elif is_shared:
            return keys
        else:
            strangers = strangers or keys
    if strangers:
        raise TableError(
            f"The table's index shares no id with {mode}: it holds {strangers[0]!r}, where the "
            f"tensor has {names[0]!r}. To go by position, call reset_index(drop=True)."
        )
    return None


def _are_row_numbers(index: NDArray, ids: list[str]) -> bool:
    """Tell ids from the row numbers that sorting, filtering or splitting leaves in an index."""
    if len(index) != len(ids):  # so the rows cannot go by position
        return False
    numbers = np.array([float(key) if NUMBER.fullmatch(key) else np.nan for key in ids])
    is_every_row = np.array_equal(np.sort(index), np.arange(len(index)))
    if set(index.tolist()) != set(numbers.tolist()):
        # From one row of a sorted cohort to a later one, the id grows at least as the row does.
        lead = (numbers - index)[np.argsort(numbers)]
        is_in_step = (np.diff(index[np.argsort(numbers)]) >= 0).all() and (np.diff(lead) >= 0).all()
        if is_in_step or (index.min() == 0 and 0 not in numbers):
            return True
    elif not is_every_row or np.array_equal(index, numbers):
        return False
    raise ValueError(
        "The table's index may hold ids or row numbers. Name it like the tensor's mode to join by "
        "id, or call reset_index(drop=True) to go by position."
    )


def _fold(key: str) -> str:
    return cleaned(key).casefold()


def _standardise_code(system: str, code: str) -> str:
    return _fold(standardise(code, system))


def _is_mixed_case(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.capitalize())


def _group_spellings(ids: Iterable[str]) -> dict[str, set[str]]:
    spellings = defaultdict(set)
    for key in ids:
        spellings[likeness(key)].add(key)
    return dict(spellings)


def _find_style(codes: list[str]) -> tuple[bool, int, int]:
    """Say if some codes' numbers are whole and padded alike, their padded width, and the widest."""
    parts = [code.partition(".") for code in codes if NUMBER.fullmatch(code)]
    widths = {len(whole) for whole, _, _ in parts}
    fractions = {fraction for _, _, fraction in parts if fraction}
    is_padded = any(whole[0] == "0" and len(whole) > 1 for whole, _, _ in parts)
    are_whole = len(fractions) < 2 and not "".join(fractions).strip("0")
    widest = max(widths, default=0)
    return are_whole and not (is_padded and len(widths) > 1), widest * is_padded, widest


def _are_numbered_alike(*styles: tuple) -> bool:
    are_regular, padded_widths, widths = zip(*styles, strict=True)
    return all(are_regular) and max(padded_widths) in (0, max(widths))
