"""Matching the keys of two sources, which may spell one value in several ways."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._keys import NUMBER, cleaned, read_keys, texts

_WHOLE_NUMBER = re.compile(r"\+?0*([0-9]+|[0-9]{1,3}(,[0-9]{3})+)(\.0+)?")


class TableError(ValueError):
    """A table cannot be read as asked. The message names the file, the row and the cause."""


class MissingColumnError(TableError):
    """A table lacks a column that was asked for."""

    n_columns = 0  # that it has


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

    def __init__(self, known: Any) -> None:
        self._texts = texts(known)
        self._positions = {text: i for i, text in enumerate(self._texts)}
        self._loosened: dict[Callable[[str], str], dict[str, int]] = {}

    def positions(self, wanted: Any) -> NDArray[np.intp]:
        return np.array([self._positions.get(text, -1) for text in texts(wanted)], dtype=np.intp)

    def matching(self, wanted: Any) -> NDArray[np.intp]:
        """See `matching_codes`."""
        wanted = texts(wanted)
        positions = self.positions(wanted)
        if (positions < 0).any():
            loosen = likeness if _are_numbered_alike(_one_style(wanted), self._style) else _folded
            if loosen not in self._loosened:
                only: dict[str, int] = {}
                for position, form in enumerate(map(loosen, self._texts)):
                    only[form] = -1 if form in only else position
                self._loosened[loosen] = only
            for i in np.flatnonzero(positions < 0).tolist():
                positions[i] = self._loosened[loosen].get(loosen(wanted[i]), -1)
        return positions

    @cached_property
    def _style(self) -> tuple:
        return _one_style(self._texts)


def positions_of(wanted: Any, known: Any) -> NDArray[np.intp]:
    """Return where each wanted key stands among the known ones, or -1. 250 finds "250"."""
    return CodeIndex(known).positions(wanted)


def likeness(key: str) -> str:
    """Return what a key's spellings have in common: 0098, 98.0 and 98 are "98", and P1 is "p1"."""
    if key.isdigit():
        return key.lstrip("0") or "0"
    key = _folded(key)
    return number[1].replace(",", "") if (number := _WHOLE_NUMBER.fullmatch(key)) else key


def matching_codes(wanted: Any, known: Any) -> NDArray[np.intp]:
    """Return where each code or category stands among the known ones, or -1.

    One that is not there takes the only one that differs from it in letter case. 117 finds 0117
    only if each side writes all its numbers in one way: in ICD-9 they are different codes.
    """
    return CodeIndex(known).matching(wanted) if len(wanted) else np.empty(0, np.intp)


def matching_ids(ids: Any, others: Any, source: str, strict: bool = False) -> NDArray[np.intp]:
    """Return where each id stands among those of another source, or -1.

    Ids that are spelled differently are joined if nothing is ambiguous, and else refused. In a
    table with a row per patient, 7 beside 007 is another patient. In one with many rows it could
    be the same, and `strict` refuses that too.
    """
    ids, others = texts(ids), texts(others)
    rows = positions_of(ids, others)
    if not strict and (rows >= 0).all():
        return rows
    everyone = {*ids, *others}
    if len(set(map(likeness, everyone))) == len(everyone):
        return rows
    ours, theirs = _spellings(ids), _spellings(others)
    twins = [form for form, spellings in ours.items() if len(spellings) > 1]
    case_counts = any(ours[form] == theirs.get(form) and not form.isdigit() for form in twins)
    respelled = {}
    for form, own in ours.items():
        other = theirs.get(form, own)
        if own == other or (case_counts and not form.isdigit()):
            continue
        if not twins and len(other) == 1:
            respelled[min(own)] = min(other)
        elif strict or (own - other and other - own):
            ambiguity = sorted(other if len(other) > 1 else ours[twins[0]])
            raise TableError(
                f"{source} has the id {min(other - own or other)!r} where the cohort has "
                f"{min(own - other or own)!r}. They may be one or two, as {ambiguity} are both in "
                "use. Save all tables with the ids as text, spelled alike."
            )
    return positions_of([respelled.get(key, key) for key in ids], others) if respelled else rows


def check_shared(ids: Any, others: Any, n_shared: int, source: str) -> None:
    """Refuse a join that found nobody."""
    if len(ids) and len(others) and not n_shared:
        raise TableError(
            f"{source} shares no patient with the cohort: its ids look like {str(others[0])!r}, "
            f"and the cohort's like {str(ids[0])!r}."
        )


class Roster:
    """The ids of earlier tables, to which one more is joined while it streams past."""

    def __init__(self, ids: list[str]) -> None:
        self.ids, self.seen = ids, set[str]()
        by_likeness = dict(zip(map(likeness, ids), ids, strict=True))
        self._only = by_likeness if len(by_likeness) == len(ids) else {}

    def respelled(self, ids: list[str]) -> list[str]:
        """Return the ids as the earlier tables spell them. `check` says whether that was safe."""
        self.seen.update(ids)
        return [self._only.get(likeness(key), key) for key in ids]

    def check(self, source: str, must_share: bool) -> None:
        seen = sorted(self.seen)
        rows = matching_ids(self.ids, seen, source, strict=True)
        if must_share:
            check_shared(self.ids, seen, (rows >= 0).sum(), source)


def is_default_index(index: Any) -> bool:
    return index.name is None and getattr(index, "step", 0) == 1 and not index.start


def ids_in_index(table: Any, ids: NDArray, mode: str) -> list[str] | None:
    """Return the keys in a pandas index, if they are of the same kind as a mode's `ids`."""
    index: Any = getattr(table, "index", None)
    for level in range(getattr(index, "nlevels", 0)):
        values = index.get_level_values(level)
        if is_default_index(values):
            continue
        keys, own = read_keys(texts(values.to_numpy()), mode, "code")[0], texts(ids)
        shared = len(set(map(likeness, keys)) & set(map(likeness, own)))
        if values.name == mode:
            are_ids = True
        elif values.dtype.kind not in "iu":
            are_ids = shared > 0
        elif values.name in (None, "index"):
            are_ids = _numbers_are_ids(values.to_numpy(), own, shared)
        else:
            are_ids = 2 * shared > min(len(set(keys)), len(set(own)))
        if are_ids:
            return keys
    return None


def _numbers_are_ids(index: NDArray, ids: list[str], shared: int) -> bool:
    """Tell ids from the row numbers that sorting or filtering a frame leaves in its index."""
    n_index, n_ids = len(np.unique(index)), len(set(ids))
    if 2 * shared <= min(n_index, n_ids) or (index.min() == 0 and "0" not in ids):
        return False
    if len(index) != len(ids):  # so the rows cannot go by position
        return True
    if shared == n_index == n_ids and (index.min(), index.max()) != (0, n_index - 1):
        return True
    # Row numbers run parallel to the ids, or meet them about as often as chance would have it.
    numbers = np.array([float(key) if NUMBER.fullmatch(key) else np.nan for key in ids])
    chance = n_index / (index.max() - index.min() + 1)
    if not np.ptp(numbers - index) or shared / n_index <= min((1 + chance) / 2, 0.95):
        return False
    raise ValueError(
        "The table's index may hold ids or row numbers. Name it like the tensor's mode to join by "
        "id, or call reset_index(drop=True) to go by position."
    )


def _folded(key: str) -> str:
    return cleaned(key).casefold()


def _spellings(ids: Iterable[str]) -> dict[str, set[str]]:
    spellings = defaultdict(set)
    for key in ids:
        spellings[likeness(key)].add(key)
    return dict(spellings)


def _one_style(codes: list[str]) -> tuple[bool, int, int]:
    """Say if some codes' numbers are whole and padded alike, their padded width, and the widest."""
    parts = [code.partition(".") for code in codes if NUMBER.fullmatch(code)]
    widths, fractions = {len(whole) for whole, _, _ in parts}, {part[2] for part in parts} - {""}
    is_padded = any(whole[0] == "0" and len(whole) > 1 for whole, _, _ in parts)
    are_whole = len(fractions) < 2 and not "".join(fractions).strip("0")
    widest = max(widths, default=0)
    return are_whole and not (is_padded and len(widths) > 1), widest * is_padded, widest


def _are_numbered_alike(*styles: tuple) -> bool:
    are_regular, padded_widths, widths = zip(*styles, strict=True)
    return all(are_regular) and max(padded_widths) in (0, max(widths))
