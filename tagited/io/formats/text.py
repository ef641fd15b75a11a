"""Delimited text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._files import unescape_formula
from ..._tables import TableError, clean_text, shorten
from .source import MAX_ROWS_ABOVE_HEADER, Batch, Cells, Source, count_names
from .stored import StoredFile

SEPARATORS = ",;\t|"
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
# Other Latin code pages are left out: chardet would often take Western text for one of them.
CODE_PAGES = ["cp1252", "cp1251", "cp1253", "big5", "cp932", "cp949", "gb18030"]
SNIFF_BYTES = 1 << 20
BLOCK_BYTES = 1 << 21
MAX_ROW_BYTES = 1 << 21
BLANK_ROW_CHARACTERS = f'{SEPARATORS} "\xa0\0\x1a'  # the last is DOS's end of file
DATA_BUFFER = 2  # of a binary array: all its cells end to end, which are quick to search
NAME_THE_ENCODING = "Save it as UTF-8, or name its `encoding` (such as cp1252 for Western Windows)."
QUOTES_ADVICE = "If a quote is just a letter in this file, turn `quotes` off."
# OMOP's vocabulary is tab-separated, and never quoted.
OMOP_VOCABULARY = ["concept_name", "concept_synonym_name"]


def detect_encoding(beginning: bytes, stored: StoredFile) -> str:
    """Return the codec for a file that starts with these bytes."""
    import chardet

    if len(beginning) == SNIFF_BYTES:  # keep whole lines, as the last character may be incomplete
        beginning = beginning[: max(beginning.rfind(b"\n"), beginning.rfind(b"\r")) + 1]
    found = chardet.detect(beginning, max_bytes=SNIFF_BYTES, include_encodings=UNICODE + CODE_PAGES)
    if found["encoding"] is None:
        raise TableError(
            f"{stored} is not text in a common encoding. Give the file the suffix of its format, "
            "or name the `encoding`."
        )
    return codecs.lookup(found["encoding"]).name.replace("ascii", "utf-8")


class TextSource(Source):
    """Delimited text. The header is the row with the wanted names, and sets the separator."""

    def __init__(
        self, stored: StoredFile, wanted: Sequence[str], encoding: str | None, quotes: bool | None
    ) -> None:
        self.stored = stored
        self.name = str(stored)
        with stored.open() as stream:
            beginning = stream.read(SNIFF_BYTES)
        self.encoding = encoding or detect_encoding(beginning, stored)
        try:
            text = beginning.decode(self.encoding, "replace")  # only to find the header
        except LookupError as error:
            raise TableError(f"{stored} cannot be read: {error}.") from error
        if not clean_text(text):
            raise TableError(f"{stored} is empty.")
        if not encoding and self.encoding not in UNICODE:
            self.notes = (f"read as {self.encoding}; if its letters look wrong, name its encoding",)

        self.separator, self.header_row, cells = _find_header(text, wanted)
        self.note_header(self.header_row)
        self.has_single_quotes = all(re.fullmatch("'.*'|", cell) for cell in cells)
        if quotes is None:
            header = next(islice(io.StringIO(text, newline=""), self.header_row - 1, None))
            is_omop = self.separator == "\t" and count_names(cells, OMOP_VOCABULARY) > 0
            quotes = not is_omop or '"' in header
        self.has_quotes = quotes
        self.names = list(map(self._unquote, cells))

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        first_row = self.header_row + 1
        for block in filter(None, self._read_blocks()):
            table, rows, first_row = self._parse(block, first_row)
            # Most blocks need neither their UTF-8 validated nor their quotes checked.
            is_plain = block.isascii() and b'"' not in block and b"'" not in block
            for batch in table.combine_chunks().to_batches():  # one, or none
                if not is_plain:
                    self._refuse_swallowed_rows(batch.columns, rows)
                columns = {
                    name: batch[i].view(pa.string()) if is_plain else self._decode(batch[i], rows)
                    for name, i in positions.items()
                }
                yield Batch(
                    columns, self.name, rows, may_have_thousands_points=self.separator == ";"
                )

    def _read_blocks(self) -> Iterator[bytes]:
        """Yield the rows below the header in UTF-8, in blocks that end where a row does.

        Given the stream itself, Arrow would read ahead on a thread that can hang an exiting Python.
        """
        with self.stored.open() as stream:
            blocks = iter(partial(stream.read, BLOCK_BYTES), b"")
            if self.encoding != "utf-8":
                blocks = map(str.encode, codecs.iterdecode(blocks, self.encoding))
            lines = re.split(rb"\r\n?|\n", next(blocks), maxsplit=self.header_row)
            rest = b"".join(lines[self.header_row :])  # what is read, but not yet yielded
            for n_blocks, block in enumerate(blocks):
                self.stored.check_unpacked_size(n_blocks * BLOCK_BYTES)
                end = self._find_last_row(rest)
                if len(rest) - end > MAX_ROW_BYTES:
                    raise self._make_quote_error(rest[end:], ", or a row is above 2 MB,")
                yield rest[:end]
                rest = rest[end:] + block
        yield rest
        # Arrow closes a quote at the end of the file, so that its cell hides all the rows below.
        end = self._find_last_row(rest + b"\n")
        if end <= len(rest):
            raise self._make_quote_error(rest[end:])

    def _make_quote_error(self, row: bytes, other_cause: str = "") -> TableError:
        start = row[:60].decode(errors="replace")
        return TableError(
            f"{self.name}: a quote is never closed{other_cause} in {start!r}. {QUOTES_ADVICE}"
        )

    def _find_last_row(self, block: bytes) -> int:
        """Return the offset of a block's last row, which may continue in the next block."""
        unquoted_text = rb'[^"]++'
        quote_inside_cell = rb'(?<=[^\r\n%b])"' % self.separator.encode()
        quoted_cell = rb'"(?:[^"]++|"")*+"'
        up_to_open_quote = b"(?:%b|%b|%b)*+" % (unquoted_text, quote_inside_cell, quoted_cell)
        end = len(block) - 1  # a final \r may be the first half of \r\n
        while True:
            start = max(block.rfind(b"\n", 0, end + 1), block.rfind(b"\r", 0, end)) + 1
            if not self.has_quotes or b'"' not in block:
                return start
            end = re.match(up_to_open_quote, block[:start]).end()  # type: ignore[union-attr]
            if end == start:  # otherwise that line break is inside quotes
                return start

    def _parse(self, block: bytes, first_row: int) -> tuple[pa.Table, Sequence[int], int]:
        """Parse a block that starts at row number `first_row` into binary columns.

        Return the table, its row numbers, and the next block's `first_row`. A row with the wrong
        number of cells is skipped if it is blank, and refused otherwise.
        """
        ragged_rows: list[pyarrow.csv.InvalidRow] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged_rows.append(row)
            return "skip"

        names = list(map(str, range(len(self.names))))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            # Threads would lose the row numbers.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.has_quotes else False,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )
        for row in ragged_rows:
            if row.text.strip(BLANK_ROW_CHARACTERS):
                advice = QUOTES_ADVICE if self.has_quotes else "If cells are quoted, set `quotes`."
                raise TableError(
                    f"{self.name}, row {first_row + row.number - 1}: the header has {len(names)} "
                    f"cells but this row has {row.actual_columns}, in {shorten(row.text)!r}. Look "
                    f"for a missing cell, a stray quote, or an unquoted {self.separator!r} in a "
                    f"value. {advice}"
                )
        self.n_blank_rows += len(ragged_rows)
        rows = range(first_row, first_row + len(table) + len(ragged_rows))
        if not ragged_rows:
            return table, rows, rows.stop
        skipped = [row.number - 1 for row in ragged_rows]
        return table, np.delete(rows, skipped).tolist(), rows.stop

    def _decode(self, column: pa.Array, rows: Sequence[int]) -> Cells:
        """Return a binary column as text, without the quotes that Arrow has left in it."""
        data = column.buffers()[DATA_BUFFER].to_pybytes()
        try:
            column = column.cast(pa.string())
        except pa.ArrowInvalid as error:
            is_valid = [
                cell.decode(errors="ignore").encode() == cell for cell in column.to_pylist()
            ]
            raise TableError(
                f"{self.name}, row {rows[is_valid.index(False)]}: the text is not "
                f"{self.encoding}. {NAME_THE_ENCODING}"
            ) from error
        if b"'" not in data and b'"' not in data:
            return column
        encoded = column.dictionary_encode()
        is_quoted = pc.match_substring_regex(encoded.dictionary, r"""^ *['"]|[;\t\r\n]'""")
        cells = map(self._unquote, encoded.dictionary.filter(is_quoted).to_pylist())
        distinct = pc.replace_with_mask(encoded.dictionary, is_quoted, pa.array(cells, pa.string()))
        return distinct.take(encoded.indices)

    def _unquote(self, cell: str) -> str:
        """Remove the quotes round a cell, and the apostrophe that escapes a formula."""
        if not self.has_quotes and re.fullmatch(r'"[^"]*(""[^"]*)+"', cell):
            return cell[1:-1].replace('""', '"')  # only quoting doubles a quote
        # Arrow sees no quote after a space. AHRQ's tables put single quotes round padded codes.
        quoted = re.fullmatch(r' +"(.*)" *', cell)
        if self.has_single_quotes:
            quoted = quoted or re.fullmatch(" *'(.*)' *", cell)
        return unescape_formula(quoted[1] if quoted else cell)

    def _refuse_swallowed_rows(self, columns: list[pa.Array], rows: Sequence[int]) -> None:
        """Refuse a cell that holds whole rows, because a stray quote opened it.

        Such a cell is known by the separators in its lines. The first has as many as remain in its
        row, and each middle one as many as a whole row. The last has as many as come before this
        column, where the next quote closes the cell, or else it is a whole row too.
        """
        per_row = len(self.names) - 1
        for position, column in enumerate(columns):
            data = column.buffers()[DATA_BUFFER].to_pybytes()
            if b"\n" not in data and b"\r" not in data:
                continue
            n_separators = pc.count_substring(column, self.separator).to_numpy()
            for i in np.flatnonzero(n_separators >= max(per_row, 1)).tolist():
                lines = filter(None, column[i].as_py().splitlines())
                counts = [line.count(self.separator.encode()) for line in lines]
                if len(counts) < 2:
                    continue
                first, *middle, last = counts
                # With a whole row in the middle, the first line may have separators of its own too.
                n_extra = first - (per_row - position)
                starts_in_row = n_extra == 0 or (n_extra > 0 and middle)
                if starts_in_row and set(middle) <= {per_row} and last in (position, per_row):
                    raise TableError(
                        f"{self.name}, row {rows[i]}: a quote in column {self.names[position]!r} "
                        f"is not closed in its row, and hides the rows below. {QUOTES_ADVICE}"
                    )


def _find_header(text: str, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the separator, and the header's last line number and cells.

    The header is the row with the most wanted names, then the most filled cells, then the earliest.
    """
    n_wanted = count_names(wanted, wanted)  # without repeats
    best = ",", 1, [text[:60]]  # to show in the error, if no row can be parsed
    best_rank = -1, 0, 0
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        with suppress(csv.Error):  # under the wrong separator a quote may never close
            for cells in islice(reader, MAX_ROWS_ABOVE_HEADER + 1):
                n_filled = sum(bool(cell.strip()) for cell in cells)
                n_names = count_names(cells, wanted)
                rank = n_names, n_filled, -reader.line_num
                if rank > best_rank:
                    names = [clean_text(cell).strip('"') for cell in cells]
                    best = separator, reader.line_num, names
                    best_rank = rank
                if n_names == n_wanted and n_filled > 1:
                    break
    return best
