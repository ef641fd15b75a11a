"""Files that a library reads whole: workbooks, and Stata's and SAS's data sets."""

import fnmatch
import io
import logging
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import fastexcel
import pyarrow as pa
import pyreadstat

from .._tensor import TableError, cleaned, find_columns, texts
from ._sources import MAX_ROWS_ABOVE_HEADER, RowBatch, Source, header_rank
from ._stored import Stored
from ._text import as_text, matches, strings, to_numpy

MAX_CELLS = 100_000_000  # of a sheet
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = {
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
    ".ssp": pyreadstat.read_xport,
}

logging.getLogger("fastexcel").addHandler(logging.NullHandler())


class Workbook:
    """A spreadsheet's sheets, each read when it is asked for."""

    def __init__(self, stored: Stored) -> None:
        self.stored, content = stored, stored.whole()
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                stored.check_unpacked(sum(each.file_size for each in archive.infolist()), True)
                _check_extents(archive, stored)
        with _explained(stored):
            self._reader = fastexcel.read_excel(content)
        self.sheets = self._reader.sheet_names

    def cells(self, sheet: str, kind: Any = "string") -> tuple[pa.RecordBatch, bool]:
        """Return all of a sheet's rows, from its first, and whether it is hidden."""
        with _explained(self.stored):
            loaded = self._reader.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind)
            return loaded.to_arrow(), loaded.visible != "visible"


class SheetSource(Source):
    """As in a text file, the header is the first row that holds the wanted names."""

    has_thousands_points = has_merged_cells = True

    def __init__(self, book: Workbook, sheet: str, name: str, wanted: Sequence[str]) -> None:
        self.book, self.sheet, (cells, self.is_hidden) = book, sheet, book.cells(sheet)
        columns = [as_text(own[: MAX_ROWS_ABOVE_HEADER + 1]).to_pylist() for own in cells.columns]
        rows = list(zip(*columns, strict=True)) or [()]
        self.header = max(range(len(rows)), key=lambda i: header_rank(rows[i], wanted)[0])
        self.name, self.names = name, list(map(cleaned, rows[self.header]))
        self.cells = cells.slice(self.header + 1)
        if self.header:
            self.notes = [f"the header is row {self.header + 1}; rows above it are skipped"]

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        places = find_columns(wanted, self.names, self.name)
        columns = {name: self._column(i) for name, i in places.items()}
        yield from self.sliced(pa.table(columns), self.name, self.header + 2)

    def _column(self, place: int) -> pa.Array:
        """Spell as 1.2E+17 a number that is too long for a float, or it would pass for an id."""
        cells = as_text(self.cells[place])
        if not (is_long := matches(cells, r"^\d{16,99}$")).any():
            return cells
        # Numbers have a truth value, and text has none.
        truths = self.book.cells(self.sheet, "boolean")[0][place][self.header + 1 :]
        words, is_lost = to_numpy(cells), is_long & to_numpy(truths.is_valid())
        words[is_lost] = [f"{float(word):.5E}" for word in words[is_lost]]
        return strings(words)


class StatisticalSource(Source):
    """A value that has a label is read as that label, as the programs themselves export it."""

    def __init__(self, stored: Stored, encoding: str | None) -> None:
        self.stored, self.encoding = stored, encoding
        self.content = stored.whole() if stored.member or stored.compression else None
        self.names = self._read(metadataonly=True)[1].column_names

    def batches(self, wanted: Sequence[str]) -> Iterator[RowBatch]:
        places = find_columns(wanted, self.names, str(self.stored))
        values, facts = self._read(usecols=[self.names[i] for i in set(places.values())])
        columns = {}
        for own in list(values):
            column = pa.array(values.pop(own))
            if facts.readstat_variable_types[own] == "float" and column.type == pa.float64():
                column = column.cast(pa.float32())  # or 250.01 would be 250.00999…
            columns[own] = _labelled(column, facts.variable_value_labels.get(own))
        table = pa.table({name: columns[self.names[i]] for name, i in places.items()})
        yield from self.sliced(table, str(self.stored))

    def _read(self, **options: Any) -> tuple[Any, Any]:
        file = self.stored.path if self.content is None else io.BytesIO(self.content)
        read: Any = STATISTICAL[self.stored.suffix]
        with _explained(self.stored):
            return read(file, encoding=self.encoding, output_format="dict", **options)


def _check_extents(archive: zipfile.ZipFile, stored: Stored) -> None:
    """The library holds every cell up to the last, and ends the process if it cannot."""
    for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
        with archive.open(name) as sheet:
            corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(1 << 12))
        letters, n_rows = (corner[1], int(corner[2])) if corner else (b"", 0)
        if n_rows * reduce(lambda n, letter: 26 * n + letter - 64, letters, 0) > MAX_CELLS:
            raise TableError(
                f"{stored} has a sheet that reaches to {letters.decode()}{n_rows}, past the limit "
                f"of {MAX_CELLS:,} cells. Delete the rows and columns beyond its table."
            )


@contextmanager
def _explained(stored: Stored) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise TableError(f"{stored} is not in UTF-8. Name its `encoding`, as cp1252.") from error
    except (
        fastexcel.FastExcelError,
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise TableError(f"{stored} cannot be read as a {stored.suffix} file: {cause}") from error


def _labelled(column: pa.Array, labels: dict[Any, str] | None) -> pa.Array:
    if not labels:
        return column
    encoded = column.dictionary_encode()
    values = [labels.get(value, value) for value in encoded.dictionary.to_pylist()]
    return strings(texts(values)).take(encoded.indices)
