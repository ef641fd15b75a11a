"""Workbooks, whose cells each have a type of their own."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ..._files import INSIDE
from ..._tables import SPREADSHEET_DIGITS, TableError, clean_texts, encode_objects, shorten, texts
from .source import MAX_ROWS_ABOVE_HEADER, Batch, Cells, Source, count_names
from .stored import Stored


def read_sheets(stored: Stored, wanted: Sequence[str]) -> dict[str, Callable[[], list[Source]]]:
    import python_calamine  # noqa: F401, so that its absence is named here

    content = stored.read()
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            stored.check_unpacked(sum(member.file_size for member in archive.infolist()), True)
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
        name = f"{stored}{INSIDE}{title}" if len(sheets) > 1 else str(stored)
        return [SheetSource(name, wanted, *sheets[title])]

    return {title: partial(open_sheet, title) for title in sheets}


class SheetSource(Source):
    """`merged` has the row and the place of each cell that is merged with those below it."""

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
        top = list(islice(zip(*columns, strict=True), MAX_ROWS_ABOVE_HEADER + 1)) or [()]
        header = max(range(len(top)), key=lambda i: count_names(texts(top[i]), wanted))
        self.names = clean_texts(top[header])
        self.columns = [column[header + 1 :] for column in columns]
        self.row_numbers = row_numbers[header + 1 :]
        self.merged = merged
        if row_numbers:
            self.note_header(row_numbers[header])
            self.n_blank_rows = row_numbers[-1] - row_numbers[header] - len(self.row_numbers)

    def read(self, places: Mapping[str, int]) -> Iterator[Batch]:
        self._refuse_merged(list(places.values()))
        columns = {name: self._read_column(place) for name, place in places.items()}
        yield Batch(columns, self.name, self.row_numbers, has_thousands_points=True)

    def _read_column(self, place: int) -> Cells:
        cells, indices = encode_objects(self.columns[place])
        for i, cell in enumerate(cells):
            if isinstance(cell, int | float) and abs(cell) >= 10**SPREADSHEET_DIGITS:
                cells[i] = f"{cell:.14E}"  # its last digits are gone, so it must not pass for an id
        return cells, indices

    def _refuse_merged(self, places: list[int]) -> None:
        if self.merged is None:  # the library sees none in .ods, where an empty id may be one
            rows = zip(self.row_numbers, *(self.columns[place] for place in places), strict=True)
            suspects = [n for n, key, *others in rows if key is None and set(others) - {None}]
        else:
            merged = {row for row, place in self.merged if place in places}
            suspects = list(merged.intersection(self.row_numbers))
        if suspects:
            raise TableError(
                f"{self.name}, row {min(suspects)}: a cell is merged with another row's, or its id "
                "is empty. Unmerge the cells and fill each, or delete the row."
            )
