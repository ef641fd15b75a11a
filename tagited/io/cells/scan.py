"""One pass over a table, in chunks of rows."""

import re
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, compress, groupby, zip_longest
from typing import Any

import numpy as np

from ..._progress import Progress
from ..._tables import (
    CODE_SHAPE,
    EMPTY,
    HEADER,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    SEVERAL_CODES,
    TOTAL,
    Column,
    Labelled,
    Notation,
    Role,
    TableError,
    as_text_list,
    find_columns,
    is_named,
    name_key,
    read_keys,
)
from ..._types import Integers, Mask
from .._account import AccountBuilder
from .._table import (
    as_table,
    find_numbered_columns,
    is_path,
    list_required_ends,
    split_column_range,
)
from ..formats import Batch, TableReader
from .factorising import factorise_batches
from .filters import RowFilter
from .numbering import CellCache, IdJoin, Numbering
from .times import DateParser, Times

CHUNK_ROWS = 3 << 20
MAX_CHUNK_CELLS = 1 << 25
LINE_BREAK = LOST_DIGITS - 1  # one more reason why a cell gives no key, after those of `read_keys`
# Drug names contain spaces too, so each item between spaces must look like an ICD code.
_ICD_SHAPES = r"([A-Z]\d\d(\.?\d\w{0,3})?)", r"(\d{3}(\.?\d\d?)?)"
CODE_LIST = re.compile(
    rf"{CODE_SHAPE}(\s*[,;|]\s*{CODE_SHAPE})+[,;|]?"
    + "".join(f"|{shape}( +{shape})+" for shape in _ICD_SHAPES)
)


@dataclass(frozen=True)
class ReadContext:
    """The account and the options that all the tables of one call share."""

    account: AccountBuilder = field(default_factory=AccountBuilder)
    progress: bool = False
    systems: Sequence[str] = ()  # the stated code systems, which `where` and `without` use too


class Scan:
    """One pass over some columns of a table. Iterate over it for chunks, or call `read_all`."""

    def __init__(
        self, source: Any, columns: Sequence[str], role: str, context: ReadContext | None = None
    ) -> None:
        self.table = as_table(source)
        self.context = context or ReadContext()
        self.account = self.context.account
        self.columns = [*columns]
        ends = {name: split_column_range(name) for name in [*self.table.where, *self.table.without]}
        in_conditions = chain.from_iterable(map(list_required_ends, ends.values()))
        self.sources = TableReader(self.table, [*columns, *in_conditions], role)
        self.name = self.sources.name
        # A table that serves twice, as Synthea's encounters do, gets an account for each use.
        self.title = f"{self.name} ({role})" if is_path(self.table.sources[0]) else self.name
        self.notes = list[str]()
        self.unseen_marks = set[str]()  # the values of `Flags.yes` that no cell has had
        ranges = {name: self.find_range(ends[name]) for name in ends}
        self.row_filter = RowFilter(self.table, ranges, self.context.systems)
        # The state of each column, which is carried from one chunk to the next.
        self.caches = defaultdict[tuple[str, int], CellCache](CellCache)
        self.joins: dict[tuple[str, Role], IdJoin] = {}
        self.date_parsers: dict[str, DateParser] = {}
        self._notations: dict[tuple[str, bool], Notation] = {}

    @property
    def wanted(self) -> list[str]:
        """The columns to read: those asked for, and those that rows are chosen by."""
        in_conditions = (condition.columns for condition in self.row_filter.conditions)
        return list(dict.fromkeys(chain(self.columns, *in_conditions)))

    def has(self, column: str) -> bool:
        return is_named(column, self.sources.names)

    def count(self, what: str, count: float, unit: str = "rows") -> None:
        self.account.count(self.title, what, count, unit)

    def __iter__(self) -> Iterator["Chunk"]:
        # While one chunk is used, the next is encoded and the one after that is parsed.
        with (
            closing(self._group_batches()) as chunks,
            Progress(f"reading {self.name}", None, self.context.progress, " rows") as progress,
            ThreadPoolExecutor(1) as parser,
            ThreadPoolExecutor(1) as encoder,
        ):

            def request() -> Future[Chunk]:
                parsed = parser.submit(next, chunks, list[Batch]())
                return encoder.submit(lambda: self._encode(parsed.result()))

            pending = deque([request(), request()])
            while rows := pending.popleft().result():
                pending.append(request())
                self.count("read", len(rows))
                yield rows
                progress.advance(len(rows))
        self._finish()

    def read_all(self) -> "Chunk":
        """Return all rows at once, for a table with about one row per patient or code."""
        rows = self._encode(list(self.sources.read(self.wanted)))
        self.count("read", len(rows))
        self._finish()
        return rows

    def check(self, must_share: bool = True) -> None:
        """After the last row, refuse a mistaken condition or an unsafe join, and write notes."""
        self.row_filter.check(self.name)
        unseen = (f"no flag has the value {mark}" for mark in sorted(self.unseen_marks))
        for note in chain(self.notes, self.row_filter.list_notes(), unseen):
            self.account.note(self.title, note)
        for (name, _), join in self.joins.items():
            join.check(f"{self.name}, column {name!r},", must_share)

    def find_range(self, ends: Sequence[str], by_number: bool = True) -> list[str]:
        """Return the columns of a range, in any of the files. A single end stands for itself.

        With `by_number`, a range such as dx1..dx25 goes by the numbers in the names. Any other
        goes by the positions of its ends in the header.
        """
        if len(ends) == 1:
            return [*ends]
        required = list_required_ends(ends, by_number)
        is_numbered = len(required) == 1
        found = dict[str, str]()  # by `name_key`
        outside = set[str]()
        for names in self.sources.list_headers():
            positions = find_columns(required, names, self.name).values()
            if is_numbered:
                inside = find_numbered_columns(ends, names)
            else:
                inside = names[min(positions) : max(positions) + 1]
            found = {name_key(name): name for name in inside if name_key(name)} | found
            outside |= set(map(name_key, names)) - set(map(name_key, inside))
        for key, name in found.items():
            if key in outside:
                raise TableError(
                    f"{self.name}: {name!r} stands between {ends[0]} and {ends[1]} in only some of "
                    "the files. List the columns instead."
                )
        if not found:
            raise TableError(
                f"{self.name} spells {ends[0]} otherwise. Use its header's exact names."
            )
        if is_numbered:
            self.sources.optional.update(found.values())
            if name_key(ends[1]) not in found:
                self.notes.append(f"there is no {ends[1]}. Slots read: {len(found)}")
        return list(found.values())

    def _finish(self) -> None:
        """Add the sources' notes and blank rows to the account."""
        for note in self.sources.notes:
            self.account.note(self.title, note)
        self.count("read", self.sources.n_blank_rows)
        self.account.leave_out(self.title, "blank", self.sources.n_blank_rows)

    def _group_batches(self) -> Generator[list[Batch]]:
        """Yield the batches of each chunk. Files that may differ in notation never share one."""
        with closing(self.sources.read(self.wanted)) as batches:
            filled = (batch for batch in batches if batch.row_numbers)
            for _, alike in groupby(filled, lambda batch: batch.may_have_thousands_points):
                chunk = []
                n_rows = 0
                for batch in alike:
                    chunk.append(batch)
                    n_rows += len(batch.row_numbers)
                    if n_rows >= min(CHUNK_ROWS, MAX_CHUNK_CELLS // len(batch.columns)):
                        yield chunk
                        chunk = []
                        n_rows = 0
                if chunk:
                    yield chunk

    def _encode(self, batches: list[Batch]) -> "Chunk":
        """Join batches into a chunk. Their columns are removed, to free each as it is encoded."""
        locations = [(batch.source, batch.row_numbers) for batch in batches]
        kept = np.ones(sum(len(numbers) for _, numbers in locations), bool)
        has_points = any(batch.may_have_thousands_points for batch in batches)
        missing = as_text_list(self.table.missing)
        columns = {}
        for name in self.wanted:
            cells, indices, zone = factorise_batches([b.columns.pop(name) for b in batches], name)
            notation = Notation(self.table.decimal, has_points)
            notation = self._notations.setdefault((name, has_points), notation)
            column = Column(name, cells, indices, locations, kept, notation, zone)
            columns[name] = column.blank_out(missing) if missing else column
        return Chunk(self, columns, kept)


class Chunk:
    """A chunk of rows. `kept` marks those that have not been left out so far."""

    def __init__(self, scan: Scan, columns: dict[str, Column], kept: Mask) -> None:
        self.scan = scan
        self.columns = columns
        self.kept = kept
        self.unpaired = np.zeros(len(kept), bool)  # kept, but in the account as lacking a code
        self._patients: Integers | None = None

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def leave_out(self, which: Mask, cause: str) -> None:
        """Drop some rows from `kept`, and count them in the account."""
        self.kept[self._count_lost(which, cause)] = False

    def set_aside(self, which: Mask, cause: str) -> None:
        """Count some rows as lacking a code. They stay in `kept`, as their other codes count."""
        self.unpaired[self._count_lost(which, cause)] = True

    def _count_lost(self, which: Mask, cause: str) -> Integers:
        """Return the kept rows among these, and count those that the account lacks so far."""
        rows = np.flatnonzero(which)
        rows = rows[self.kept[rows]]
        lost = rows[~self.unpaired[rows]]
        self.unpaired[rows] = False
        patients = None if self._patients is None else self._patients[lost]
        self.scan.account.leave_out(self.scan.title, cause, len(lost), patients)
        return rows

    def read_keys(
        self, name: str, numbering: Numbering, role: Role = "id", tracks_patients: bool = False
    ) -> Integers:
        """Return each row's number for its id or code, and leave out the rows not to be read.

        With `tracks_patients`, the account says how many patients each step leaves with no event.
        """
        ids = self.encode_keys(self[name], numbering, role)
        self.leave_out(self.are_empty(self.scan.columns, ids == EMPTY), "blank")
        self._refuse_other_headers(name, np.flatnonzero(ids == HEADER))
        self.leave_out(ids == HEADER, "the header again")
        self.leave_out(ids == TOTAL, "a row of totals")
        self.leave_out(ids < 0, f"no {name}")
        self.apply_filters(name, ids, tracks_patients)
        return ids

    def apply_filters(self, name: str, ids: Integers, tracks_patients: bool = False) -> None:
        """Leave out a repeated header, and the rows that the table's options do not want."""
        self.leave_out(self._find_headers(), "the header again")
        self._patients = ids if tracks_patients else None
        for which, cause in self.scan.row_filter.find_unwanted(name, ids, self.kept, self.split):
            self.leave_out(which, cause)

    def read_times(self, name: str, zone: str | None, with_clock: bool) -> Times:
        """Read a column of dates. Without `with_clock`, a time of day may be ignored."""
        parser = self.scan.date_parsers.setdefault(name, DateParser(self.scan.table.dayfirst))
        column = self[name]
        return parser.read(column, with_clock).localise(zone).take(column.indices)

    def split(self, name: str) -> list[Column]:
        """Return a column of codes or, if its cells are lists, a column for each item of them."""
        column = self[name]
        for key, separator in self.scan.table.split.items():
            if _covers(key, name):
                lists = (_split_list(text, separator) for text in column.texts)
                items = [np.array(cells, object) for cells in zip_longest(*lists)]
                return [replace(column, cells=cells) for cells in items] or [column]
        if column.cells.dtype == object and not self.scan.table.verbatim:
            is_list = [bool(CODE_LIST.fullmatch(text)) for text in column.texts]
            column.refuse(is_list, f"{SEVERAL_CODES}, or else set `verbatim`")
        return [column]

    def are_empty(self, names: Sequence[str], among: Mask) -> Mask:
        """Return which of the rows in `among` are empty in all of these columns."""
        empty = among.copy()
        rows = np.flatnonzero(among)
        for name in names:
            empty[rows] &= self[name].take_texts(rows) == ""
        return empty

    def encode_keys(self, column: Column, numbering: Numbering, role: Role) -> Integers:
        """Return each row's number in the numbering, or a negative error code."""
        use = column.name, id(numbering)  # one column may feed several modes
        # Ids that the numbering holds already are an earlier table's, to which this one joins.
        if use not in self.scan.caches and role != "code" and numbering:
            self.scan.joins[column.name, role] = IdJoin(list(numbering))
        numbers = self.scan.caches[use].look_up(
            column.cells,
            lambda new: self._number_cells(replace(column, cells=new), numbering, role),
        )
        column.refuse(numbers == LOST_DIGITS, LOST_DIGITS_ADVICE)
        column.refuse(
            numbers == LINE_BREAK,
            "holds a line break. Look for a stray quote, or set `split` or `verbatim`",
        )
        return numbers.take(column.indices)

    def _number_cells(self, column: Column, numbering: Numbering, role: Role) -> Integers:
        """Add each cell's key to the numbering, and return its number or an error code."""
        keys, numbers = read_keys(column.texts, column.name, role, self.scan.table.verbatim)
        if not self.scan.table.verbatim:
            numbers[["\n" in key or "\r" in key for key in keys]] = LINE_BREAK
        has_key = numbers == 0
        if role == "code":  # the roll-up decides later between a value label and its number
            pairs = zip(column.cells, keys, strict=True)
            codes = (cell if isinstance(cell, Labelled) else key for cell, key in pairs)
            numbers[has_key] = numbering.add(compress(codes, has_key))
            return numbers
        keys = list(compress(keys, has_key))
        join = self.scan.joins.get((column.name, role))
        numbers[has_key] = numbering.add(join.respell(keys) if join else keys)
        return numbers

    def _find_headers(self) -> Mask:
        """Return which rows repeat the header, and refuse one that has it in another order."""
        columns = [self[name] for name in dict.fromkeys(self.scan.columns)]
        # The column with the fewest distinct cells is the quickest to search for candidates.
        probe = min(columns, key=lambda column: len(column.cells))
        if len(columns) == 1 or probe.cells.dtype != object:
            return np.zeros(len(self), bool)
        names = set(map(name_key, self.scan.sources.names)) - {""}
        is_name = np.array([name_key(text) in names for text in probe.texts], bool)
        is_header = is_name[probe.indices]

        candidates = np.flatnonzero(is_header)
        texts = [column.take_texts(candidates) for column in columns]
        header = [name_key(column.name) for column in columns]
        for row, *cells in zip(candidates, *texts, strict=True):
            cells = list(map(name_key, cells))
            is_header[row] = cells == header
            if cells != header and len(names.intersection(cells)) == len(cells):
                probe.fail(row, "is in a header in another order. Save each table by itself")
        return is_header

    def _refuse_other_headers(self, key: str, rows: Integers) -> None:
        """Refuse a row that has the id's name, and beside it words that name other columns."""
        others = [self[name] for name in self.scan.columns if name != key]
        for row in rows:
            cells = [column.take_texts([row])[0] for column in others]
            is_new = not all(is_named(cell, self.scan.sources.names) for cell in cells)
            if cells and is_new and all(cell[:1].isalpha() for cell in cells):
                others[0].fail(row, "is in the header of a second table. Save each table by itself")


def _split_list(text: str, separator: str) -> list[str]:
    """Return a list's items, without the brackets and quotes that databases and pandas write."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text.split(separator)
    return [item.strip(" '\"") for item in text[1:-1].split(separator)]


def _covers(key: str, name: str) -> bool:
    """Whether `key`, a column's name or a range such as dx1..dx25, includes the column `name`."""
    ends = split_column_range(key)
    if len(ends) > 1:
        return bool(find_numbered_columns(ends, [name]))
    return is_named(key, [name])
