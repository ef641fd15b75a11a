"""Delimited text files, as batches of text."""

import csv
import io
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._files import from_cell
from .._tensor import TableError, cleaned, find_columns, name_key, shorten
from ._sources import MAX_ROWS_ABOVE_HEADER, RowBatch, Source, header_rank
from ._stored import Stored
from ._text import to_numpy

SEPARATORS = ",;\t|"
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
# A few words show that a file is in one of these, but not always in which, so it must be named.
OTHER_ENCODINGS = ["cp1250", "cp1251", "cp1253", "gb18030", "big5", "cp932", "cp949"]
HEAD_BYTES = 1 << 20
BLOCK_BYTES = 1 << 21
NAME_THE_ENCODING = "Save it as UTF-8, or name its `encoding` (such as cp1252 for Western Windows)."


def text_encoding(head: bytes, path: Stored) -> str:
    # Plain cells would drown the evidence, so the sample is the others. UTF-16 has none that are.
    pieces = [] if head.isascii() else re.split(rb"[,;\t\r\n]", head)
    cells = dict.fromkeys(pieces[: -1 if len(head) == HEAD_BYTES else None])
    sample = head if b"\0" in head else b" ".join(cell for cell in cells if not cell.isascii())
    found = chardet.detect(sample, include_encodings=ENCODINGS + OTHER_ENCODINGS)["encoding"]
    if found is None:
        raise TableError(
            f"{path} is not text in a common encoding. Give the file the suffix of its format, "
            "or name the `encoding`."
        )
    encoding = found.lower().replace("windows-", "cp")
    if encoding in ENCODINGS:
        return encoding
    if sample.decode(encoding, "replace") != sample.decode("cp1252", "replace"):
        raise TableError(f"{path} is not UTF-8, and may be {encoding}. {NAME_THE_ENCODING}")
    return "cp1252"  # which shares these letters


class CsvSource(Source):
    """The header is the first row that holds the wanted names, which also settles the separator."""

    def __init__(self, path: Stored, wanted: Sequence[str], encoding: str | None) -> None:
        self.path = path
        self.notes: list[str] = []
        with path.opened() as stream:
            head = stream.read(HEAD_BYTES)
        self.encoding = encoding or text_encoding(head, path)
        try:
            text = head.decode(self.encoding, "replace")  # only to find the header
        except LookupError as error:
            raise TableError(f"{path} cannot be read: {error}.") from error
        if not cleaned(text):
            raise TableError(f"{path} is empty.")
        if encoding is None and self.encoding == "cp1252":
            self.notes.append("read as Western Windows text")

        self.separator, self.header_line, cells = _header(text, wanted)
        self.has_thousands_points = self.separator == ";"
        self.has_single_quotes = all(re.fullmatch("'.*'|", cell) for cell in cells)
        self.names = [self.unquoted(cell) for cell in cells]
        find_columns(wanted, self.names, str(path))
        lines = list(islice(io.StringIO(text, newline=""), self.header_line - 1, None))
        self.has_rows = len(lines) > 1
        self.is_long = len(head) == HEAD_BYTES
        whole_lines = lines[:-1] if self.is_long else lines
        self.has_quoting = self.separator != "\t" or _is_quoted_tsv(whole_lines)
        if self.header_line > 1:
            self.notes.append(f"the header is row {self.header_line}; rows above it are skipped")

    def unquoted(self, cell: str) -> str:
        # Arrow sees no quote after a space. AHRQ's tables put single quotes round padded codes.
        pattern = r""" +"(.*)" *| *'(.*)' *""" if self.has_single_quotes else r' +"(.*)" *'
        quoted = re.fullmatch(pattern, cell)
        return from_cell(quoted[quoted.lastindex or 0] if quoted else cell)

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        keys = {
            name: str(i) for name, i in find_columns(wanted, self.names, str(self.path)).items()
        }
        if not self.has_rows:
            return
        types = {str(i): pa.binary() for i in range(len(self.names))}
        types |= dict.fromkeys(keys.values(), pa.string())
        odd_rows, next_row = _OddRows(), self.header_line + 1
        with self._settling(), self.path.opened() as stream, ExitStack() as stack:
            try:
                reader = stack.enter_context(self._reader(stream, types, odd_rows))
                for n_blocks, batch in enumerate(reader):
                    self.path.check_unpacked(n_blocks * BLOCK_BYTES)
                    if len(batch):
                        rows = odd_rows.numbers(next_row, len(batch))
                        next_row = rows[-1] + 1
                        self._refuse_swallowed_rows(batch, rows)
                        columns = {name: batch[key] for name, key in keys.items()}
                        yield RowBatch(columns, str(self.path), rows, self)
            except (pa.ArrowInvalid, UnicodeError) as error:
                raise self._explain(error, odd_rows.ragged, next_row) from error
        self.blank_lines = odd_rows.blanks

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """Arrow reads ahead on a thread, which aborts the process if it calls Python as that exits.

        It does so to unzip or to decode. So after an error, it gets time to find its file closed.
        """
        try:
            yield
        except BaseException:
            if self.is_long:
                time.sleep(0.1)
            raise

    def _refuse_swallowed_rows(self, batch: pa.RecordBatch, rows: Sequence[int]) -> None:
        """A stray quote takes whole rows for one cell, up to the next quote or the file's end."""
        separator, full = str(self.separator), len(self.names) - 1
        for before, column in enumerate(batch.columns):
            data = column.buffers()[2].to_pybytes()
            if b"\n" not in data and b"\r" not in data:
                continue
            suspects = to_numpy(pc.count_substring(column, separator)) >= max(full, 1)
            for i in np.flatnonzero(suspects).tolist():
                lines = filter(None, column[i].as_buffer().to_pybytes().splitlines())
                first, *rest = (line.count(separator.encode()) for line in lines)
                like_rows = rest and set(rest[:-1]) <= {full} and rest[-1] in (before, full)
                if like_rows and first == full - before:
                    raise TableError(
                        f"{self.path}, row {rows[i]}: a quote in column {self.names[before]!r} is "
                        "not closed in its row, and hides the rows below. Remove it or close it."
                    )

    def _reader(
        self, stream: pa.NativeFile, types: dict[str, pa.DataType], odd_rows: "_OddRows"
    ) -> pyarrow.csv.CSVStreamingReader:
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # threads lose the row numbers
                block_size=BLOCK_BYTES,
                skip_rows=self.header_line,
                column_names=[str(i) for i in range(len(self.names))],
                encoding=self.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.has_quoting else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_rows,
            ),
            pyarrow.csv.ConvertOptions(column_types=types),
        )

    def _explain(
        self, error: Exception, ragged: pyarrow.csv.InvalidRow | None, next_row: int
    ) -> TableError:
        if ragged is not None:
            return TableError(
                f"{self.path}, row {ragged.number}: the header has {ragged.expected_columns} cells "
                f"but this row has {ragged.actual_columns}, in {shorten(ragged.text)!r}. Look for "
                f"a missing cell, a stray quote, or an unquoted {self.separator!r} in a value."
            )
        row = re.search(r"Row #(\d+)", str(error))
        place = f"{self.path}, " + (f"row {row[1]}" if row else f"row {next_row} or later")
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return TableError(f"{place}: the text is not {self.encoding}. {NAME_THE_ENCODING}")
        if "straddl" in str(error):
            return TableError(f"{place}: a quote is never closed, or a row is longer than 2 MB.")
        return TableError(f"{place}: {error}")


class _OddRows:
    """Receives the rows with the wrong number of cells: skips the blank, and stops at the rest."""

    def __init__(self) -> None:
        self.blanks = 0
        self.ragged: pyarrow.csv.InvalidRow | None = None
        self._skipped: list[int] = []

    def __call__(self, row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f'{SEPARATORS} "\xa0\0\x1a'):
            self.ragged = row
            return "error"
        self.blanks += 1
        self._skipped.append(row.number)
        return "skip"

    def numbers(self, first: int, count: int) -> Sequence[int]:
        """Return the file's numbers for the next `count` rows that were not skipped."""
        self._skipped = [number for number in self._skipped if number >= first]
        if not self._skipped:
            return range(first, first + count)
        candidates = np.arange(first, first + count + len(self._skipped))
        return candidates[~np.isin(candidates, self._skipped)][:count].tolist()


def _is_quoted_tsv(lines: list[str]) -> bool:
    """Tell a spreadsheet's tab-separated text from a database's, where a quote is just a letter."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    if len(set(map(len, rows))) != 1 or rows[0][0].lstrip("\ufeff").startswith('"'):
        return True
    opened = [cell for row in rows for cell in row if cell.startswith('"')]
    if not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in opened):
        return False
    # OMOP's vocabulary is unquoted, and its first stray quote may come at any depth.
    is_omop = re.search("concept(synonym)?name", name_key("".join(rows[0])))
    return not is_omop or any('""' in cell for cell in opened)


def _header(text: str, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the separator, last line and cells of the row that is most like the header."""
    n_wanted = len(set(map(name_key, wanted)))
    best, best_rank = (",", 1, [text[:60]]), (-1, 0, 0)
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        with suppress(csv.Error):  # under the wrong separator a quote may never close
            for cells in islice(reader, MAX_ROWS_ABOVE_HEADER + 1):
                rank = (*header_rank(cells, wanted), -reader.line_num)
                if rank > best_rank:
                    names = [cleaned(cell).strip('"') for cell in cells]
                    best, best_rank = (separator, reader.line_num, names), rank
                if rank[0] == n_wanted and rank[1] > 1:
                    break
    return best
