"""Streaming a table's rows. This is the one place where cells become keys, numbers and times."""

import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, groupby
from typing import Any, NamedTuple, NoReturn
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._progress import Progress
from .._tensor import (
    BLANKS,
    EMPTY,
    HEADER,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    TOTAL,
    UNMAPPED,
    Role,
    Roster,
    Rule,
    TableError,
    cleaned,
    find_columns,
    name_key,
    read_keys,
    rolled_up,
    shorten,
)
from ._account import Ledger
from ._choosing import RowChoice
from ._numbering import Numbering
from ._numbers import BadValue, NumberParser, is_number
from ._opening import open_source
from ._sources import RowBatch, Source
from ._table import as_table, ends_of, is_path, listed, name_of, needed, numbered_between
from ._text import as_text, is_among, matches, strings, to_numpy
from ._times import DateParser, Times, localised, typed_times

CHUNK_ROWS, MAX_CHUNK_CELLS = 1 << 20, 1 << 25
# Two more reasons why a cell gives no key.
EXCLUDED, BROKEN = LOST_DIGITS - 1, LOST_DIGITS - 2
EXCLUDED_CAUSE = "the code map excludes the"


class Chunk(NamedTuple):
    """Each column as its distinct cells and each row's position among them."""

    columns: dict[str, tuple[pa.Array, NDArray[np.int32]]]
    spans: list[RowBatch]  # emptied of their cells, to say where a row came from


class KeyColumn:
    """What a column of keys has held so far, so that each spelling is read only once."""

    def __init__(self, numbering: Numbering, role: Role) -> None:
        self.spellings, self.meanings = Numbering(), np.empty(0, np.int32)
        # Ids that the numbering holds already are an earlier table's, to which this one joins.
        joins = role != "code" and len(numbering)
        self.roster = Roster(to_numpy(numbering.texts).tolist()) if joins else None


class Scan:
    """One pass over some columns of a table, in chunks of `TableRows`."""

    def __init__(
        self, source: Any, columns: Sequence[str], ledger: Ledger, role: str, progress: bool = False
    ) -> None:
        self.table, self.ledger, self.progress = as_table(source), ledger, progress
        self.name = name_of(self.table, role)
        self.columns = [*columns]
        ends = {name: ends_of(name) for name in self.table.choosing}
        with self._naming_the_file():
            wanted = [*columns, *chain(*map(needed, ends.values()))]
            self.source = open_source(self.table, wanted, role)
        self.notes: list[str] = []
        self.unseen_marks = set[str]()  # the values of `Flags.yes` that no cell has had
        self.choice = RowChoice(self.table, {name: self.between(own) for name, own in ends.items()})
        # A table that serves twice, as Synthea's encounters do, gets an account for each use.
        self.title = f"{self.name} ({role})" if is_path(self.table.sources[0]) else self.name
        self.chunk_rows = CHUNK_ROWS
        self.key_columns: dict[tuple[str, Role], KeyColumn] = {}
        self.parsers: dict[tuple[str, type, bool], Callable[..., Any]] = {}
        # pandas writes 9 as 9.0 in a column with a gap.
        missing = listed(self.table.missing)
        self.missing = [*missing, *(f"{text}.0" for text in missing if text.lstrip("-").isdigit())]

    @property
    def wanted(self) -> list[str]:
        choosing = (condition.columns for condition in self.choice.conditions)
        return [*dict.fromkeys(chain(self.columns, *choosing))]

    def __iter__(self) -> Iterator["TableRows"]:
        # While one chunk is used, the next is encoded and the one after that is parsed.
        with (
            closing(self._chunks()) as chunks,
            Progress(f"reading {self.name}", None, self.progress, " rows") as progress,
            ThreadPoolExecutor(1) as parser,
            ThreadPoolExecutor(1) as encoder,
        ):

            def request() -> Future[Chunk]:
                parsed = parser.submit(next, chunks, list[RowBatch]())
                return encoder.submit(lambda: self._encoded(parsed.result()))

            coming = deque([request(), request()])
            while (chunk := coming.popleft().result()).spans:
                coming.append(request())
                rows = TableRows(self, chunk)
                yield rows
                progress.advance(len(rows))
        self._finish()

    def whole(self) -> "TableRows":
        """Return all rows at once, for a table with about one row per patient or code."""
        rows = TableRows(self, self._encoded(list(self._batches())))
        self._finish()
        return rows

    def check(self, must_share: bool = True) -> None:
        """Refuse what shows only once all rows are read: an idle `where`, or an unsafe join."""
        self.choice.check(self.name)
        unseen = (f"no flag has the value {mark}" for mark in sorted(self.unseen_marks))
        for note in chain(self.notes, self.choice.notes(), unseen):
            self.ledger.note(self.title, note)
        for (name, role), column in self.key_columns.items():
            if column.roster:
                column.roster.check(f"{self.name}, column {name!r},", must_share and role == "id")

    def between(self, ends: Sequence[str], by_number: bool = True) -> list[str]:
        """Return one column, or those from one to another in any of the files."""
        if len(ends) == 1:
            return [*ends]
        required = needed(ends, by_number)
        is_numbered = len(required) == 1
        found, outside = dict[str, str](), set[str]()
        with self._naming_the_file():
            for names in self.source.every_header():
                places = find_columns(required, names, self.name).values()
                own = (
                    numbered_between(ends, names)
                    if is_numbered
                    else names[min(places) : max(places) + 1]
                )
                found = {name_key(name): name for name in own if name_key(name)} | found
                outside |= set(map(name_key, names)) - set(map(name_key, own))
        if torn := [name for key, name in found.items() if key in outside]:
            raise TableError(
                f"{self.name}: {torn[0]!r} stands between {ends[0]} and {ends[1]} in only some of "
                "the files. List the columns instead."
            )
        if not found:
            raise TableError(f"{self.name} spells {ends[0]} otherwise. Give the range as it does.")
        if is_numbered:
            self.source.optional = {*self.source.optional, *found.values()}
            if name_key(ends[1]) not in found:
                self.notes.append(f"there is no {ends[1]}. Slots read: {len(found)}")
        return list(found.values())

    def _finish(self) -> None:
        for note in self.source.notes:
            self.ledger.note(self.title, note)
        self.ledger.count(self.title, "read", self.source.blank_lines)
        self.ledger.leave_out(self.title, "blank", self.source.blank_lines)

    def _batches(self) -> Iterator[RowBatch]:
        with self._naming_the_file():
            yield from self.source.batches(self.wanted)

    def _encoded(self, batches: list[RowBatch]) -> Chunk:
        columns = {}
        for name in self.wanted:
            arrays = [batch.columns.pop(name) for batch in batches]
            if len({array.type for array in arrays}) != 1:
                arrays = [strings([]), *map(as_text, arrays)]
            parts = pa.chunked_array(arrays).dictionary_encode("encode").chunks
            distinct = parts[0].dictionary if parts else strings([])  # which the parts share
            indices = [np.empty(0, np.int32), *(to_numpy(part.indices) for part in parts)]
            columns[name] = distinct, np.concatenate(indices)
        return Chunk(columns, batches)

    def _chunks(self) -> Generator[list[RowBatch]]:
        """Gather batches. Files that spell their cells in different ways never share a chunk."""

        def kind(batch: RowBatch) -> tuple:
            return _dialect(batch.source), [
                pa.types.is_string(c.type) for c in batch.columns.values()
            ]

        for _, batches in groupby(self._batches(), kind):
            chunk, n_rows = [], 0
            for batch in batches:
                chunk.append(batch)
                n_rows += len(batch.row_numbers)
                if n_rows >= min(self.chunk_rows, MAX_CHUNK_CELLS // len(batch.columns)):
                    yield chunk
                    chunk, n_rows = [], 0
            if chunk:
                yield chunk

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except (OSError, EOFError, UnicodeError, pa.ArrowInvalid, BadZipFile, zlib.error) as error:
            raise TableError(f"{self.name} cannot be read: {error}") from error


class TableRows:
    """A chunk of rows. Every array has one value per row; `kept` marks those still in play."""

    def __init__(self, scan: Scan, chunk: Chunk) -> None:
        self.scan, self.chunk = scan, chunk
        self.kept = np.ones(sum(len(span.row_numbers) for span in chunk.spans), bool)
        self._patients: NDArray[np.int32] | None = None
        # In a table that is read whole, text files set the rules, as typed cells need none.
        sources = [span.source for span in chunk.spans] or [scan.source]
        self.source = max(sources, key=_dialect)
        scan.ledger.count(scan.title, "read", len(self))

    def __len__(self) -> int:
        return len(self.kept)

    def leave_out(self, which: NDArray[np.bool_], cause: str) -> None:
        lost = np.flatnonzero(which)
        lost = lost[self.kept[lost]]
        self.kept[lost] = False
        patients = None if self._patients is None else self._patients[lost]
        self.scan.ledger.leave_out(self.scan.title, cause, len(lost), patients)

    def keys(
        self, column: str, numbering: Numbering, role: Role = "id", events: bool = False
    ) -> NDArray[np.int32]:
        """Number the column that says whom or what a row is about, and choose the rows to read.

        With `events`, the account will tell how many patients each later step leaves eventless.
        """
        ids = self.numbered(column, numbering, role)
        blank = ids == EMPTY
        if blank.any():
            blank &= self.are_empty(self.scan.columns)
        self.leave_out(blank, "blank")
        if role == "code":  # a code may be spelled like its column, but a whole row cannot
            ids[self._are_headers()] = HEADER
        self.leave_out(ids == HEADER, "the header again")
        self.leave_out(ids == TOTAL, "a row of totals")
        if self.source.has_merged_cells and (ids[self.kept] < 0).sum() > max(len(self) / 5, 2):
            self.refuse(
                ids < 0, column, "is empty, as in many rows. Unmerge its cells, and fill each"
            )
        self.leave_out(ids < 0, f"no {column}")
        self._patients = ids if events else None
        for which, cause in self.scan.choice.left_out(column, ids, self.kept, self.words):
            self.leave_out(which, cause)
        return ids

    def codes(
        self, column: str, numbering: Numbering, rule: Rule | None = None
    ) -> NDArray[np.int32]:
        """Number a column of codes, rolled up, and leave out the rows without one."""
        ids = self.numbered(column, numbering, "code", rule)
        self.leave_out(ids == EMPTY, f"no {column}")
        self.leave_out(ids == UNMAPPED, f"{column} is 0 (unmapped)")
        self.leave_out(ids == EXCLUDED, f"{EXCLUDED_CAUSE} {column}")
        return ids

    def visits(self, column: str, numbering: Numbering) -> NDArray[np.int32]:
        """Number a column of visit ids, and leave out the rows without one."""
        ids = self.numbered(column, numbering, "visit")
        self.leave_out(ids < 0, f"no {column}")
        return ids

    def words(self, column: str) -> tuple[list[str], NDArray[np.int32]]:
        """Return a column's distinct cells as clean text, and each row's position among them."""
        distinct, indices = self.chunk.columns[column]
        return list(map(cleaned, self._spellings(as_text(distinct)))), indices

    def are_empty(self, columns: Sequence[str]) -> NDArray[np.bool_]:
        """Find the rows that have nothing in any of these columns."""
        empty = np.ones(len(self), bool)
        for column in columns:
            empty &= is_among(self._trimmed(column), [""])[self.chunk.columns[column][1]]
        return empty

    def numbers(
        self, column: str, absent: Sequence[str] = (), advice: str = ""
    ) -> NDArray[np.float64]:
        distinct, indices = self.chunk.columns[column]
        if not _is_numeric(distinct.type):
            parser = NumberParser(self.scan.table.decimal, self.source.has_thousands_points, advice)
            return self._parsed(column, parser, absent)[indices]
        # By way of text, a decimal or a float32 becomes the number that a CSV file would give.
        numbers = np.array(to_numpy(distinct.cast(pa.string()).cast(pa.float64())))
        missing = strings(self.scan.missing)
        missing = NumberParser(".", False)(missing.filter(is_number(missing, ".")))
        numbers[np.isin(numbers, missing)] = np.nan
        self.refuse(np.isinf(numbers)[indices], column, "is not a finite number")
        return numbers[indices]

    def times(self, column: str, zone: str | None, with_clock: bool) -> Times:
        """Read a column of dates. Without `with_clock`, a time of day may be ignored."""
        distinct, indices = self.chunk.columns[column]
        is_typed = pa.types.is_timestamp(distinct.type) or pa.types.is_date(distinct.type)
        if is_typed and not any(text[:4].isdigit() for text in self.scan.missing):
            times = typed_times(distinct)
        else:
            times = self._parsed(column, DateParser(self.scan.table.dayfirst, with_clock))
        return localised(times, zone).take(indices)

    def refuse(self, which: NDArray[np.bool_], column: str, cause: str) -> None:
        """Stop at the first of these rows that is still in play."""
        if which.any() and (which := which & self.kept).any():
            self.fail(int(which.argmax()), column, cause)

    def fail(self, row: int, column: str, cause: str) -> NoReturn:
        raise TableError(f"{self.place(row)}: {column} {self.cell(row, column)!r} {cause}.")

    def place(self, row: int) -> str:
        for span in self.chunk.spans:
            if row < len(span.row_numbers):
                break
            row -= len(span.row_numbers)
        return f"{span.file}, row {span.row_numbers[row]}"

    def cell(self, row: int, column: str) -> str:
        distinct, indices = self.chunk.columns[column]
        return shorten(as_text(distinct.slice(indices[row], 1))[0].as_py().strip())

    def numbered(
        self, column: str, numbering: Numbering, role: Role, rule: Rule | None = None
    ) -> NDArray[np.int32]:
        """Return each cell's number in the numbering, or the negative reason why it has none."""
        if (column, role) not in self.scan.key_columns:
            self.scan.key_columns[column, role] = KeyColumn(numbering, role)
        seen, (distinct, indices) = self.scan.key_columns[column, role], self.chunk.columns[column]
        spelled = seen.spellings.add_distinct(as_text(distinct))
        keys, reasons = read_keys(
            self._spellings(seen.spellings.texts[len(seen.meanings) :]), column, role
        )
        if self.source.separator:
            reasons[matches(strings(keys), r"[\r\n]")] = BROKEN
        if rule is not None:
            keys = rolled_up(keys, [rule])
            reasons[(reasons == 0) & is_among(strings(keys), [""])] = EXCLUDED
        new = strings(keys).filter(reasons == 0)
        if seen.roster:
            new = strings(seen.roster.respelled(to_numpy(new).tolist()))
        reasons[reasons == 0] = numbering.add(new)
        seen.meanings = np.concatenate([seen.meanings, reasons])
        # Adding takes time for every known text, so chunks grow to keep the whole pass linear.
        known = len(numbering)
        self.scan.chunk_rows = max(self.scan.chunk_rows, known, min(8 * known, 3 * CHUNK_ROWS))

        meanings = seen.meanings[spelled]
        causes = {
            BROKEN: "holds a line break. Look for a stray quote",
            LOST_DIGITS: LOST_DIGITS_ADVICE,
        }
        for reason, cause in causes.items():
            if (meanings == reason).any():
                self.refuse((meanings == reason)[indices], column, cause)
        return meanings[indices]

    def _are_headers(self) -> NDArray[np.bool_]:
        headers = np.full(len(self), len(self.scan.columns) > 1)
        for column in self.scan.columns:
            if headers.any():
                words, indices = self.words(column)
                candidates = np.unique(indices[headers]).tolist()
                alike = [i for i in candidates if name_key(words[i]) == name_key(column)]
                headers &= np.isin(indices, alike)
        return headers

    def _spellings(self, values: pa.Array) -> list[str]:
        """Return text without the format's quotes, and with "" for the user's missing values."""
        spellings = to_numpy(values).tolist()
        for i in np.flatnonzero(matches(values, "['\"]")).tolist():
            spellings[i] = self.source.unquoted(spellings[i])
        if missing := set(self.scan.missing):
            return ["" if cleaned(text) in missing else text for text in spellings]
        return spellings

    def _trimmed(self, column: str) -> pa.Array:
        """Return the distinct cells of a column of numbers or dates, which may be very many."""
        values = as_text(self.chunk.columns[column][0])
        if matches(values, "['\"]").any() or not pc.all(pc.string_is_ascii(values)).as_py():
            return strings(self.words(column)[0])
        values = pc.utf8_trim(values, BLANKS)
        return pc.if_else(is_among(values, self.scan.missing), "", values)

    def _parsed(self, column: str, parser: Callable[..., Any], absent: Sequence[str] = ()) -> Any:
        """Parse the distinct cells of the rows in play, by the convention of the whole column."""
        key = column, type(parser), self.source.has_thousands_points
        parser = self.scan.parsers.setdefault(key, parser)
        values, indices = self._trimmed(column), self.chunk.columns[column][1]
        wanted = np.zeros(len(values), bool)
        wanted[indices[self.kept]] = True
        if absent:
            wanted &= ~is_among(pc.utf8_lower(values), absent)
        try:
            return parser(pc.if_else(wanted, values, ""))
        except BadValue as bad:
            self.fail(int(bad.which[indices].argmax()), column, bad.cause)


def _dialect(source: Source) -> tuple[bool, bool, bool]:
    return bool(source.separator), source.has_single_quotes, source.has_thousands_points


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
