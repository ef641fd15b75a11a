"""Streaming a table's rows. This is the one place where cells become ids, numbers and dates."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._progress import Progress
from ._account import Ledger
from ._sources import Batch
from ._table import as_table, name_of, open_source, texts
from ._text import TableError, cleaned, is_among, matches, name_key, shorten, to_numpy
from ._values import BadValue, DateParser, NumberParser, is_absent
from ._vocabulary import Vocabulary

CHUNK_ROWS = 1 << 20
# What `Rows.ids` gives instead of a number.
EMPTY, UNMAPPED, EXCLUDED, HEADER, TOTAL, BROKEN = range(-1, -7, -1)

Recode = Callable[[pa.Array], pa.Array]


class Chunk(NamedTuple):
    """Each column as its distinct spellings and each row's position among them."""

    columns: dict[str, tuple[pa.Array, NDArray[np.int32]]]
    spans: list[Batch]  # emptied of their cells, to say where a row came from


class Scan:
    """One pass over some columns of a table, in chunks of `Rows`."""

    def __init__(
        self, source: Any, columns: Sequence[str], ledger: Ledger, role: str, progress: bool = False
    ) -> None:
        self.table, self.ledger, self.progress = as_table(source), ledger, progress
        self.name = name_of(self.table, role)
        self.columns = [*columns]
        with self._naming_the_file():
            self.source = open_source(self.table, [*columns, *self.table.where], role)
        # A table that serves twice, as Synthea's encounters do, gets an account for each use.
        self.title = self.name if self.name.endswith(" frame") else f"{self.name} ({role})"
        self.chunk_rows = CHUNK_ROWS
        self.spellings: dict[str, tuple[Vocabulary, NDArray[np.int32]]] = {}
        self.parsers: dict[tuple[str, type], Callable[[pa.Array], NDArray]] = {}

    def __iter__(self) -> Iterator["Rows"]:
        batches, n_rows = self._batches(), 0
        # While one chunk is used, the next is encoded and the one after that is parsed.
        with (
            Progress(f"reading {self.name}", 1, self.progress) as progress,
            ThreadPoolExecutor(1) as parser,
            ThreadPoolExecutor(1) as encoder,
        ):

            def request() -> Future[Chunk]:
                parsed = parser.submit(self._next_batches, batches)
                return encoder.submit(lambda: self._encoded(parsed.result()))

            coming = deque([request(), request()])
            while (chunk := coming.popleft().result()).spans:
                coming.append(request())
                rows = Rows(self, chunk)
                yield rows
                n_rows += len(rows)
                progress.advance(chunk.spans[-1].share_done - progress.done, f"{n_rows:,} rows")
        self._count_blank_lines()

    def whole(self) -> "Rows":
        """Return all rows at once, for a table with about one row per patient or code."""
        rows = Rows(self, self._encoded(list(self._batches())))
        self._count_blank_lines()
        return rows

    def values(self, column: str, vocabulary: Vocabulary) -> NDArray:
        """Return the vocabulary's texts that this column has held."""
        meanings = self.spellings[column][1] if column in self.spellings else np.empty(0, np.int32)
        return to_numpy(vocabulary.texts.take(meanings[meanings >= 0]))

    def _count_blank_lines(self) -> None:
        self.ledger.count(self.title, "read", self.source.blank_lines)
        self.ledger.leave_out(self.title, "blank", self.source.blank_lines)

    def _batches(self) -> Iterator[Batch]:
        with self._naming_the_file():
            yield from self.source.batches(self._wanted())

    def _wanted(self) -> list[str]:
        return [*dict.fromkeys([*self.columns, *self.table.where])]

    def _encoded(self, batches: list[Batch]) -> Chunk:
        columns = {}
        for name in self._wanted():
            cells = pa.chunked_array([batch.columns.pop(name) for batch in batches], pa.string())
            parts = cells.dictionary_encode().chunks  # which share one dictionary
            spellings = parts[0].dictionary if parts else pa.array([], pa.string())
            indices = [np.empty(0, np.int32), *(to_numpy(part.indices) for part in parts)]
            columns[name] = spellings, np.concatenate(indices)
        return Chunk(columns, batches)

    def _next_batches(self, batches: Iterator[Batch]) -> list[Batch]:
        chunk, n_rows = [], 0
        while n_rows < self.chunk_rows and (batch := next(batches, None)):
            chunk.append(batch)
            n_rows += len(batch.row_numbers)
        return chunk

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except (OSError, pa.ArrowInvalid) as error:
            raise TableError(f"{self.name} cannot be read: {error}") from error


class Rows:
    """A chunk of rows. Every array has one value per row; `kept` marks those still in play."""

    def __init__(self, scan: Scan, chunk: Chunk) -> None:
        self.scan, self.chunk = scan, chunk
        self.kept = np.ones(sum(len(span.row_numbers) for span in chunk.spans), bool)
        self._patients: NDArray[np.int32] | None = None
        for note in scan.source.notes:
            scan.ledger.note(scan.title, note)
        scan.ledger.count(scan.title, "read", len(self))

    def __len__(self) -> int:
        return len(self.kept)

    def leave_out(self, which: NDArray[np.bool_], cause: str) -> None:
        lost = np.flatnonzero(which & self.kept)
        self.kept[lost] = False
        patients = None if self._patients is None else self._patients[lost]
        self.scan.ledger.leave_out(self.scan.title, cause, len(lost), patients)

    def keys(self, column: str, vocabulary: Vocabulary, events: bool = False) -> NDArray[np.int32]:
        """Number the column that says whom a row is about, and leave out rows about no one.

        With `events`, the account will tell how many patients each later step leaves eventless.
        """
        ids = self.ids(column, vocabulary, is_key=True)
        blank = ids == EMPTY
        if blank.any():
            for other in self.scan.columns:
                values, indices = self.distinct(other)
                blank &= is_among(values, [""])[indices]
        self.leave_out(blank, "blank")
        self.leave_out(ids == HEADER, "the header again")
        self.leave_out(ids == TOTAL, "a row of totals")
        self.leave_out(ids < 0, f"no {column}")
        self._patients = ids if events else None
        for name, allowed in self.scan.table.where.items():
            values, indices = self.distinct(name)
            wanted = [text.lower() for text in texts(allowed)]
            chosen = is_among(pc.utf8_lower(values), wanted)[indices]
            self.leave_out(~chosen, f"{name} is not {shorten(' or '.join(texts(allowed)))}")
        return ids

    def codes(
        self, column: str, vocabulary: Vocabulary, recode: Recode | None = None
    ) -> NDArray[np.int32]:
        """Number a column of codes, and leave out the rows without one."""
        ids = self.ids(column, vocabulary, recode)
        self.leave_out(ids == EMPTY, f"no {column}")
        self.leave_out(ids == UNMAPPED, f"{column} is 0 (unmapped)")
        self.leave_out(ids == EXCLUDED, f"the code map excludes the {column}")
        return ids

    def visits(self, column: str, vocabulary: Vocabulary) -> NDArray[np.int32]:
        """Number a column of visit ids. Unlike a code, "NULL" or 0 here stands for no value."""
        ids = self.ids(column, vocabulary, _without_placeholders)
        self.leave_out(ids < 0, f"no {column}")
        return ids

    def ids(
        self,
        column: str,
        vocabulary: Vocabulary,
        recode: Recode | None = None,
        is_key: bool = False,
    ) -> NDArray[np.int32]:
        """Return each cell's number in the vocabulary, or the negative reason why it has none."""
        # Each spelling is cleaned once, however many rows and chunks repeat it.
        spellings, meanings = self.scan.spellings.get(column, (Vocabulary(), np.empty(0, np.int32)))
        distinct, indices = self.chunk.columns[column]
        spelled = spellings.add_distinct(distinct)
        new = self._cleaned(spellings.texts[len(meanings) :])
        status = np.zeros(len(new), np.int32)
        if is_key:
            lower = pc.utf8_lower(new)
            own = [n.lower() for n in self.scan.source.names if name_key(n) == name_key(column)]
            status[is_among(lower, own)] = HEADER
            status[matches(lower, r"^((grand |sub)?totals?|sum):?$")] = TOTAL
        elif name_key(column).endswith("conceptid"):  # OMOP's "no matching concept"
            status[is_among(new, ["0"])] = UNMAPPED
        if self.scan.source.separator:
            status[matches(new, r"[\r\n]")] = BROKEN
        status[is_among(new, [""])] = EMPTY
        if recode is not None:
            new = recode(new)
            status[(status == 0) & to_numpy(new.is_null())] = EXCLUDED
        valid = status == 0
        status[valid] = vocabulary.add(new.filter(valid))
        meanings = np.concatenate([meanings, status])
        self.scan.spellings[column] = spellings, meanings
        # Adding takes time for every known text, so chunks grow to keep the whole pass linear.
        known = len(vocabulary)
        self.scan.chunk_rows = max(self.scan.chunk_rows, known, min(8 * known, 3 * CHUNK_ROWS))
        ids = meanings[spelled][indices]
        self.refuse(ids == BROKEN, column, "holds a line break. Look for a stray quote")
        return ids

    def distinct(self, column: str) -> tuple[pa.Array, NDArray[np.int32]]:
        """Return a column's cleaned values, and each row's position among them."""
        spellings, indices = self.chunk.columns[column]
        return self._cleaned(spellings), indices

    def numbers(self, column: str, absent: Sequence[str] = ()) -> NDArray[np.float64]:
        parser = NumberParser(self.scan.table.decimal, self.scan.source.separator)
        return self._parsed(column, parser, absent)

    def days(self, column: str) -> NDArray[np.int32]:
        return self._parsed(column, DateParser(self.scan.table.dayfirst))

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
        spellings, indices = self.chunk.columns[column]
        return shorten(spellings[indices[row]].as_py().strip())

    def _cleaned(self, values: pa.Array) -> pa.Array:
        values = cleaned(values, from_csv=self.scan.source.separator is not None)
        missing = texts(self.scan.table.missing)
        return pc.if_else(is_among(values, missing), "", values) if missing else values

    def _parsed(
        self, column: str, parser: Callable[[pa.Array], NDArray], absent: Sequence[str] = ()
    ) -> NDArray:
        parser = self.scan.parsers.setdefault((column, type(parser)), parser)
        values, indices = self.distinct(column)
        wanted = np.zeros(len(values), bool)
        wanted[indices[self.kept]] = True
        if absent:
            wanted &= ~is_among(pc.utf8_lower(values), absent)
        try:
            return parser(pc.if_else(wanted, values, ""))[indices]
        except BadValue as bad:
            self.fail(int(bad.which[indices].argmax()), column, bad.cause)


def _without_placeholders(ids: pa.Array) -> pa.Array:
    return pc.if_else(is_absent(ids) | is_among(ids, ["0", "-1", "None"]), None, ids)
