"""Stata's and SAS's data sets."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from ..._tables import Labelled, TableError, clean_text, factorise_objects, to_text
from .source import Batch, Cells, Source
from .stored import StoredFile

READERS = {".dta": pyreadstat.read_dta, ".sas7bdat": pyreadstat.read_sas7bdat}
# Only its display format says that a number is a date, and pyreadstat knows just the common ones.
DATETIME = re.compile(r"%-?t[cC]|DATETIME|DATEAMPM|DT|MDYAMPM|NLDATM|([BE]|IS)8601D[NTXZ]")
DATE = re.compile(
    r"%-?t?d|DATE\d*\.?$|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|WEEKDAT|WORDDAT|JULIAN|NLDATE|EURDFD[DE]"
    r"|([BE]|IS)8601DA"
)
TRANSPORT_RECORD = 80  # bytes in each record of a SAS transport file


class StatisticalSource(Source):
    """A Stata or SAS file, which pyreadstat reads as a single batch."""

    def __init__(self, stored: StoredFile, encoding: str | None) -> None:
        self.stored = stored
        self.name = str(stored)
        self.encoding = encoding
        self.is_transport = stored.suffix not in READERS
        # Empty if pyreadstat reads the file from its path.
        self.content = stored.read() if stored.is_packed or self.is_transport else b""
        if self.is_transport and self.content.count(b"HEADER RECORD*******MEMB") > 1:
            raise TableError(f"{stored} holds several data sets. Export each to a file of its own.")
        if stored.suffix == ".dta":
            self._refuse_truncated_stata()
        _, self.metadata = self._read(metadataonly=True)
        self.names = self.metadata.column_names

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        names = {wanted: self.names[i] for wanted, i in positions.items()}
        formats = set(filter(None, self.metadata.original_variable_types.values()))
        values, metadata = self._read(
            usecols=list(set(names.values())),
            extra_date_formats=list(filter(DATE.match, formats)),
            extra_datetime_formats=list(filter(DATETIME.match, formats)),
        )
        columns = {wanted: _convert(values[name], name, metadata) for wanted, name in names.items()}
        n_rows = max(map(len, values.values()))
        if self.is_transport:
            self._refuse_truncated_transport(n_rows)
        yield Batch(columns, self.name, range(1, n_rows + 1))

    def _read(self, **options: Any) -> tuple[Any, Any]:
        """Return pyreadstat's lists of values by column, and its metadata."""
        read: Any = READERS.get(self.stored.suffix, pyreadstat.read_xport)
        file = io.BytesIO(self.content) if self.content else self.stored.path
        try:
            return read(file, encoding=self.encoding, output_format="dict", **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            raise TableError(
                f"{self.name} cannot be read as {self.stored.suffix}: {error}"
            ) from error

    def _refuse_truncated_stata(self) -> None:
        """Check the closing tag that Stata 13 and later write.

        The value labels come last, and pyreadstat does not notice if they are lost.
        """
        with io.BytesIO(self.content) if self.content else self.stored.path.open("rb") as file:
            if file.read(len(b"<stata_dta>")) == b"<stata_dta>":
                file.seek(max(file.seek(0, io.SEEK_END) - 64, 0))
                if b"</stata_dta>" not in file.read():
                    raise TableError(f"{self.name} is cut short.")

    def _refuse_truncated_transport(self, n_rows: int) -> None:
        """Check that the file ends where its rows do, since pyreadstat ignores a partial row."""
        start = self.content.index(b"HEADER RECORD*******OBS") + TRANSPORT_RECORD
        # Only version 8 of the format states the number of rows, in 15 bytes of that header.
        n_stated = int(self.content[start - 32 : start - 17].strip() or 0)
        row_bytes = sum(self.metadata.variable_storage_width.values())
        end = start + max(n_rows, n_stated) * row_bytes
        is_short = len(self.content) < end or len(self.content) % TRANSPORT_RECORD > 0
        if is_short or self.content[end:].strip(b" \0"):
            raise TableError(f"{self.name} is cut short after row {n_rows:,}.")


def _convert(values: list, name: str, metadata: Any) -> Cells:
    """Return a column with what pyreadstat drops: single precision, value labels and months."""
    column = pa.array(values, from_pandas=True)
    if metadata.readstat_variable_types[name] == "float" and column.type == pa.float64():
        column = column.cast(pa.float32())
    labels = metadata.variable_value_labels.get(name)
    is_monthly = re.match("%-?tm", metadata.original_variable_types[name] or "")
    if not (labels or is_monthly):
        return column
    cells, indices = factorise_objects(values)
    for i, cell in enumerate(cells):
        if is_monthly and to_text(cell):
            cells[i] = str(np.datetime64("1960-01") + int(cell))  # Stata counts from 1960
        elif labels and cell in labels:
            cells[i] = Labelled(cell, clean_text(labels[cell]))
        elif column.type == pa.float32() and cell is not None:
            cells[i] = np.float32(cell)
    return cells, indices
