"""How a row's columns feed the modes: one column, several slots, or a column for each code."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._tables import EMPTY, UNKNOWN, UNMAPPED, Column, Flags, TableError, listed, name_key
from ..._tensor import BLANK
from ..._types import Integers, Mask
from .._table import ends_of, needed
from .numbering import Numbering, expand_spans
from .scan import Chunk, Scan

# A mode's column; or several, each of which may hold a code, where "dx1..dx25" is a range.
Columns = str | Sequence[str] | Flags
PADDING = re.compile(r"-\d+|0+|[^\w\s]+|_+|[xX]{2,}")  # what some files put in an empty slot


class Found(NamedTuple):
    """The events of a chunk: each one's row, its codes, and how many it stands for."""

    rows: Any  # an array, or a slice of all rows, whether or not they are still in play
    codes: list[Integers]
    counts: NDArray


class RowReader:
    """Finds the events in one table's rows, for each of the `parts` that its modes make."""

    def __init__(
        self, columns: Mapping[str, Columns], parts: Sequence[Sequence[str]] | None = None
    ) -> None:
        self.flagged = {mode: given for mode, given in columns.items() if isinstance(given, Flags)}
        self.slots = {mode: _list_slots(mode, given) for mode, given in columns.items()}
        wide = {mode for mode, slots in self.slots.items() if len(slots) > 1 or len(slots[0]) > 1}
        # Nothing links a slot of one mode to a slot of another, or a flag to any other code.
        apart = set(columns) if len(wide - self.flagged.keys()) > 1 else set(self.flagged)
        linked = tuple(mode for mode in columns if mode not in apart)
        found = dict.fromkeys((mode,) if mode in apart else linked for mode in columns)
        self.parts = [tuple(part) for part in parts or found]
        if sorted(mode for part in self.parts for mode in part) != sorted(columns):
            raise ValueError(f"parts must have each of {[*columns]} once, not {parts!r}.")
        self.wide = [mode for mode in columns if mode in wide or mode in self.flagged]
        self.columns = {
            mode: [name for slot in slots for name in needed(slot, mode not in self.flagged)]
            for mode, slots in self.slots.items()
        }

    @property
    def named(self) -> list[str]:
        """The columns by which the header is found."""
        return [name for names in self.columns.values() for name in names]

    def widen(self, scan: Scan) -> None:
        """Fill in the ranges of columns, now that the header is known."""
        others = Counter(map(name_key, scan.columns)) - Counter(map(name_key, self.named))
        for mode, slots in self.slots.items():
            names = [n for slot in slots for n in scan.find_range(slot, mode not in self.flagged)]
            uses = Counter(map(name_key, names)) + others
            if len(names) > 1 and (twice := [name for name in names if uses[name_key(name)] > 1]):
                raise TableError(f"{scan.name}: the columns of {mode} take {twice[0]!r} twice.")
            self.columns[mode] = names
        scan.columns = [*dict.fromkeys([*scan.columns, *self.named])]
        for flags in self.flagged.values():
            scan.unseen_marks.update([] if flags.yes is None else listed(flags.yes))

    def read(self, rows: Chunk, numberings: Mapping[str, Numbering]) -> list[Found]:
        """Return each part's events. One that lacks a linked code has BLANK in its place."""
        if len(self.parts) == 1 and not self.wide and not rows.scan.table.split:
            return [self._read_plain(rows, numberings)]
        found = {mode: self._read_slots(rows, mode, numberings[mode]) for mode in self.columns}
        has = {mode: np.bincount(found[mode].rows, minlength=len(rows)) > 0 for mode in found}
        is_complete = np.zeros(len(rows), bool)
        for part in self.parts:
            has_codes = [has[mode] for mode in part]
            is_complete |= np.all(has_codes, axis=0)
            for mode in part:
                if len(lacking := np.flatnonzero(np.any(has_codes, axis=0) & ~has[mode])):
                    blanks = numberings[mode].add([BLANK]).repeat(len(lacking))
                    found[mode] = _chain(
                        [found[mode], Found(lacking, [blanks], np.ones(len(lacking)))]
                    )
        steps = has if len(self.parts) == 1 else {" or ".join(has): is_complete}
        for name, has_code in steps.items():
            rows.leave_out(~has_code, f"no {name}", is_unpaired=True)
        return [reduce(_join, map(found.__getitem__, part)) for part in self.parts]

    def _read_plain(self, rows: Chunk, numberings: Mapping[str, Numbering]) -> Found:
        codes = {}
        for mode, [name] in self.columns.items():
            codes[mode] = ids = rows.number(rows.split(name)[0], numberings[mode], "code")
            rows.leave_out(ids == EMPTY, f"no {name}", is_unpaired=True)
            rows.leave_out(ids == UNMAPPED, f"{name} is 0 (unmapped)", is_unpaired=True)
            if ids.min() < 0:
                ids[ids < 0] = numberings[mode].add([BLANK])
        return Found(slice(None), [codes[mode] for mode in self.parts[0]], np.ones(len(rows), bool))

    def _read_slots(self, rows: Chunk, mode: str, numbering: Numbering) -> Found:
        scan = rows.scan
        found = []
        for name in self.columns[mode]:
            if flags := self.flagged.get(mode):
                counts = flags.read(rows[name], scan.unseen_marks)
                filled = np.flatnonzero(rows.kept & (counts > 0))
                found.append(
                    Found(filled, [numbering.add([name]).repeat(len(filled))], counts[filled])
                )
                continue
            for column in rows.split(name):
                ids = rows.number(column, numbering, "code")
                lost = {f"{mode} is 0 (unmapped)": ids == UNMAPPED}
                if mode in self.wide and not scan.table.verbatim:
                    lost[f"{mode} is NA, NULL or the like"] = (ids >= 0) & _find_fillers(
                        column, ids
                    )
                for cause, which in lost.items():
                    scan.ledger.leave_out(
                        scan.title, cause, (rows.kept & which).sum(), unit="cells"
                    )
                    ids[which] = EMPTY
                filled = np.flatnonzero(rows.kept & (ids >= 0))
                found.append(Found(filled, [ids[filled]], np.ones(len(filled))))
        return _chain(found)


def _list_slots(mode: str, columns: Columns) -> list[tuple[str, ...]]:
    """Return each column's name, or the two ends of a range."""
    if isinstance(columns, str):
        return [ends_of(columns)]
    if not (names := listed(columns.columns if isinstance(columns, Flags) else columns)):
        raise ValueError(f"The mode {mode!r} needs a column.")
    return [ends_of(name, any_range=True) for name in names]


def _find_fillers(column: Column, ids: Integers) -> Mask:
    """Find the slots that a program has marked as empty. What might also be a code is refused."""
    is_filler = column.is_among(UNKNOWN)
    is_doubtful = np.array([bool(PADDING.fullmatch(text)) for text in column.texts]) & ~is_filler
    is_doubtful[column.indices[ids == UNMAPPED]] = False
    cause = "may mark an empty slot. If it does, set `missing`; if it is a code, `verbatim`"
    column.refuse(is_doubtful, cause)
    return is_filler[column.indices]


def _chain(found: Sequence[Found]) -> Found:
    rows, codes, counts = zip(*((f.rows, f.codes[0], f.counts) for f in found), strict=True)
    return Found(np.concatenate(rows), [np.concatenate(codes)], np.concatenate(counts))


def _join(left: Found, right: Found) -> Found:
    """Pair each event with each of the other's in its row."""
    order = np.argsort(right.rows, kind="stable")
    sizes = np.bincount(right.rows, minlength=left.rows.max(initial=0) + 1)
    first, places = expand_spans((sizes.cumsum() - sizes)[left.rows], sizes[left.rows])
    second = order[places]
    codes = [*(ids[first] for ids in left.codes), *(ids[second] for ids in right.codes)]
    return Found(left.rows[first], codes, left.counts[first] * right.counts[second])
