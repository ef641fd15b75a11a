"""Excel and OpenDocument workbooks, in which the cells of one column may differ in type."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ..._files import MEMBER_SEPARATOR
from ..._tables import (
    SPREADSHEET_DIGITS,
    TableError,
    clean_texts,
    factorise_objects,
    shorten,
    to_texts,
)
from .source import MAX_ROWS_ABOVE_HEADER, Batch, Cells, Opener, Source, count_names
from .stored import StoredFile


def read_sheets(stored: StoredFile, wanted: Sequence[str]) -> dict[str, Opener]:
    """Read a workbook, and return a function to open each of its sheets, by title."""
    import python_calamine  # noqa: F401, to fail here and not in the subprocess if it is absent

    content = stored.read()
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            n_bytes = sum(member.file_size for member in archive.infolist())
        stored.check_unpacked_size(n_bytes, in_memory=True)
    # calamine aborts its process if memory runs out, so it gets one of its own.
    process = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("sheets_process.py"), stored.suffix],
        input=content,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
    )
    if process.returncode:
        raise TableError(
            f"{stored} cannot be read as a workbook: "
            f"{shorten(process.stderr.decode(errors='replace').strip(), 200)}. If a sheet has "
            "cells far beyond its table, delete those rows and columns."
        )
    sheets = pickle.loads(process.stdout)

    def open_sheet(title: str) -> list[Source]:
        name = f"{stored}{MEMBER_SEPARATOR}{title}" if len(sheets) > 1 else str(stored)
        return [SheetSource(name, wanted, **sheets[title])]

    return {title: partial(open_sheet, title) for title in sheets}


class SheetSource(Source):
    """One sheet, whose header is the top row with the most `wanted` names; of a tie, the first.

    Parameters
    ----------
    row_numbers : those of the rows that are not blank
    columns : the cells of those rows, by column
    merged : (row number, column index) of each cell that is merged with those below it. It is None
        for .ods, in which calamine cannot find them.
    """

    def __init__(
        self,
        name: str,
        wanted: Sequence[str],
        is_hidden: bool,
        row_numbers: list[int],
        columns: list[tuple[Any, ...]],
        merged: list[tuple[int, int]] | None,
    ) -> None:
        self.name = name
        self.is_hidden = is_hidden
        top_rows = list(islice(zip(*columns, strict=True), MAX_ROWS_ABOVE_HEADER + 1)) or [()]
        n_names = [count_names(to_texts(row), wanted) for row in top_rows]
        header_index = n_names.index(max(n_names))
        self.names = clean_texts(top_rows[header_index])
        self.columns = [column[header_index + 1 :] for column in columns]
        self.row_numbers = row_numbers[header_index + 1 :]
        self.merged = merged
        if row_numbers:
            self.note_header(row_numbers[header_index])
            self.n_blank_rows = row_numbers[-1] - row_numbers[header_index] - len(self.row_numbers)

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        self._refuse_merged(list(positions.values()))
        columns = {name: self._read_column(i) for name, i in positions.items()}
        yield Batch(columns, self.name, self.row_numbers, may_have_thousands_points=True)

    def _read_column(self, position: int) -> Cells:
        """Return a column's distinct cells, and each row's position among them."""
        cells, indices = factorise_objects(self.columns[position])
        for i, cell in enumerate(cells):
            if isinstance(cell, int | float) and abs(cell) >= 10**SPREADSHEET_DIGITS:
                cells[i] = f"{cell:.14E}"  # its last digits are gone, so it must not pass for an id
        return cells, indices

    def _refuse_merged(self, positions: list[int]) -> None:
        """Refuse cells that are merged down one of these columns, of which the first is the id."""
        if self.merged is None:  # in .ods, the only sign is an empty id beside other values
            rows = zip(self.row_numbers, *(self.columns[i] for i in positions), strict=True)
            suspects = {row for row, key, *others in rows if key is None and set(others) - {None}}
        else:
            suspects = {row for row, column in self.merged if column in positions}
            suspects.intersection_update(self.row_numbers)
        if suspects:
            raise TableError(
                f"{self.name}, row {min(suspects)}: a cell is merged with another row's, or its id "
                "is empty. Unmerge the cells and fill each, or delete the row."
            )
