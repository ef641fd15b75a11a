"""How a row's columns feed the modes: one column, several slots, or a column for each code."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._tables import EMPTY, UNKNOWN, UNMAPPED, Column, Flags, TableError, as_text_list, name_key
from ..._tensor import BLANK
from ..._types import Integers, Mask
from .._table import list_required_ends, split_column_range
from .numbering import Numbering, expand_spans
from .scan import Chunk, Scan

# A mode's columns: one name, a range such as "dx1..dx25", a list of either, or `Flags`.
Columns = str | Sequence[str] | Flags
PADDING = re.compile(r"-\d+|0+|[^\w\s]+|_+|[xX]{2,}")  # what some files put in an empty slot


class RowEvents(NamedTuple):
    """The events of a chunk: each one's row, its codes, and how many it stands for."""

    rows: Any  # an array of row indices, or a slice of all rows, whether or not they are kept
    codes: list[Integers]  # one array for each mode of the part
    counts: NDArray


class EventFinder:
    """Finds the events in one table's rows, for each of the `parts` that its modes make.

    Attributes
    ----------
    slots : by mode, its columns as they were given: each a 1-tuple of a name, or a range's two ends
    columns : by mode, the names of its columns
    """

    def __init__(
        self, columns: Mapping[str, Columns], parts: Sequence[Sequence[str]] | None = None
    ) -> None:
        self.flags = {mode: given for mode, given in columns.items() if isinstance(given, Flags)}
        self.slots = {mode: _list_slots(mode, given) for mode, given in columns.items()}
        # The modes that have several columns, a range or flags.
        self.wide_modes = [
            mode
            for mode, slots in self.slots.items()
            if mode in self.flags or len(slots) > 1 or len(slots[0]) > 1
        ]
        # Nothing links a slot of one mode to a slot of another, or a flag to any other code.
        n_slotted_modes = len(self.wide_modes) - len(self.flags)
        unlinked = columns if n_slotted_modes > 1 else self.flags
        linked = tuple(mode for mode in columns if mode not in unlinked)
        default_parts = dict.fromkeys((mode,) if mode in unlinked else linked for mode in columns)
        self.parts = [tuple(part) for part in parts or default_parts]
        if sorted(mode for part in self.parts for mode in part) != sorted(columns):
            raise ValueError(f"parts must have each of {[*columns]} once, not {parts!r}.")
        # Until `expand_ranges` is called, a range is represented by the ends that a file must have.
        self.columns = {mode: self._list_columns(mode, list_required_ends) for mode in columns}

    @property
    def header_columns(self) -> list[str]:
        """The columns by which the header is found."""
        return [name for names in self.columns.values() for name in names]

    def expand_ranges(self, scan: Scan) -> None:
        """Fill in the ranges of columns, now that the header is known, and add them to the scan."""
        # The scan's columns that serve no mode, such as the id and the date.
        others = Counter(map(name_key, scan.columns)) - Counter(map(name_key, self.header_columns))
        for mode in self.slots:
            names = self._list_columns(mode, scan.find_range)
            uses = Counter(map(name_key, names)) + others
            twice = [name for name in names if uses[name_key(name)] > 1]
            if twice and len(names) > 1:
                raise TableError(f"{scan.name}: the columns of {mode} take {twice[0]!r} twice.")
            self.columns[mode] = names
        scan.columns = [*dict.fromkeys([*scan.columns, *self.header_columns])]
        for flags in self.flags.values():
            if flags.yes is not None:
                scan.unseen_marks.update(as_text_list(flags.yes))

    def read(self, rows: Chunk, numberings: Mapping[str, Numbering]) -> list[RowEvents]:
        """Return each part's events. One that lacks a linked code has BLANK in its place."""
        if len(self.parts) == 1 and not self.wide_modes and not rows.scan.table.split:
            return [self._read_plain(rows, numberings)]

        found = {}
        has_code = {}
        for mode in self.columns:
            read_mode = self._read_flags if mode in self.flags else self._read_slots
            found[mode] = _concatenate(read_mode(rows, mode, numberings[mode]))
            has_code[mode] = np.bincount(found[mode].rows, minlength=len(rows)) > 0

        is_complete = np.zeros(len(rows), bool)  # whether a row has all the codes of some part
        for part in self.parts:
            masks = [has_code[mode] for mode in part]
            is_complete |= np.all(masks, axis=0)
            for mode in part:
                lacking = np.flatnonzero(np.any(masks, axis=0) & ~has_code[mode])
                if len(lacking):
                    blanks = numberings[mode].add([BLANK]).repeat(len(lacking))
                    padding = RowEvents(lacking, [blanks], np.ones(len(lacking)))
                    found[mode] = _concatenate([found[mode], padding])

        if len(self.parts) == 1:
            for mode in self.columns:
                rows.set_aside(~has_code[mode], f"no {mode}")
        else:
            rows.set_aside(~is_complete, f"no {' or '.join(self.columns)}")
        return [reduce(_join, [found[mode] for mode in part]) for part in self.parts]

    def _list_columns(self, mode: str, expand: Callable[..., Sequence[str]]) -> list[str]:
        """Return a mode's columns, with each name or range replaced by what `expand` gives."""
        by_number = mode not in self.flags  # a range of flags goes by position in the header
        return [name for ends in self.slots[mode] for name in expand(ends, by_number)]

    def _read_plain(self, rows: Chunk, numberings: Mapping[str, Numbering]) -> RowEvents:
        """Read the usual table, with one column for each mode and so one event for each row."""
        codes = {}
        for mode, [name] in self.columns.items():
            [column] = rows.split(name)
            ids = rows.encode_keys(column, numberings[mode], "code")
            rows.set_aside(ids == EMPTY, f"no {name}")
            rows.set_aside(ids == UNMAPPED, f"{name} is 0 (unmapped)")
            if ids.min() < 0:
                ids[ids < 0] = numberings[mode].add([BLANK])
            codes[mode] = ids
        [part] = self.parts
        return RowEvents(slice(None), [codes[mode] for mode in part], np.ones(len(rows), bool))

    def _read_flags(self, rows: Chunk, mode: str, numbering: Numbering) -> Iterator[RowEvents]:
        """Yield the events in each of a mode's columns, whose name is the code."""
        for name in self.columns[mode]:
            counts = self.flags[mode]._read(rows[name], rows.scan.unseen_marks)
            filled = np.flatnonzero(rows.kept & (counts > 0))
            yield RowEvents(filled, [numbering.add([name]).repeat(len(filled))], counts[filled])

    def _read_slots(self, rows: Chunk, mode: str, numbering: Numbering) -> Iterator[RowEvents]:
        """Yield the events in each of a mode's columns, whose cells hold the codes."""
        scan = rows.scan
        for name in self.columns[mode]:
            for column in rows.split(name):
                ids = rows.encode_keys(column, numbering, "code")
                lost = {f"{mode} is 0 (unmapped)": ids == UNMAPPED}
                if mode in self.wide_modes and not scan.table.verbatim:
                    lost[f"{mode} is NA, NULL or the like"] = _find_fillers(column, ids)
                for cause, is_lost in lost.items():
                    n_lost = (rows.kept & is_lost).sum()
                    scan.account.leave_out(scan.title, cause, n_lost, unit="cells")
                    ids[is_lost] = EMPTY
                filled = np.flatnonzero(rows.kept & (ids >= 0))
                yield RowEvents(filled, [ids[filled]], np.ones(len(filled)))


def _list_slots(mode: str, columns: Columns) -> list[tuple[str, ...]]:
    """Return each column's name, or the two ends of a range."""
    if isinstance(columns, str):
        return [split_column_range(columns)]
    names = as_text_list(columns.columns if isinstance(columns, Flags) else columns)
    if not names:
        raise ValueError(f"The mode {mode!r} needs a column.")
    return [split_column_range(name, allows_unnumbered=True) for name in names]


def _find_fillers(column: Column, ids: Integers) -> Mask:
    """Return the rows whose code is NA or the like. Refuse padding, such as -1, as unclear."""
    is_filler = column.is_among(UNKNOWN)
    is_doubtful = np.array([bool(PADDING.fullmatch(text)) for text in column.texts]) & ~is_filler
    is_doubtful[column.indices[ids == UNMAPPED]] = False
    cause = "may mark an empty slot. If it does, set `missing`; if it is a code, `verbatim`"
    column.refuse(is_doubtful, cause)
    return is_filler[column.indices] & (ids >= 0)


def _concatenate(events: Iterable[RowEvents]) -> RowEvents:
    """Concatenate events of one mode."""
    rows, codes, counts = zip(*events, strict=True)
    all_codes = np.concatenate([ids for [ids] in codes])
    return RowEvents(np.concatenate(rows), [all_codes], np.concatenate(counts))


def _join(left: RowEvents, right: RowEvents) -> RowEvents:
    """Return every pair of a left and a right event that come from the same row."""
    order = np.argsort(right.rows, kind="stable")
    sizes = np.bincount(right.rows, minlength=left.rows.max(initial=0) + 1)
    starts = sizes.cumsum() - sizes
    in_left, positions = expand_spans(starts[left.rows], sizes[left.rows])
    in_right = order[positions]
    codes = [ids[in_left] for ids in left.codes] + [ids[in_right] for ids in right.codes]
    return RowEvents(left.rows[in_left], codes, left.counts[in_left] * right.counts[in_right])
