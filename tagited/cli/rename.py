"""`tagited rename`: name the phenotypes in all that `fit` wrote, without a refit."""

import csv
import html
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._estimators import load
from .._files import Writer, csv_writer, from_cell, text_writer, write_folder
from ._console import say
from ._results import LOADINGS, MODEL, PAGE, PHENOTYPES

NAME_ON_PAGE = re.compile(r'<span class="name(?: given)?">([^<]*)')


def run(args: Namespace) -> None:
    folder: Path = args.folder
    names = {f"phenotype {old}" if old.isdecimal() else old: new for old, new in args.names}
    writers: dict[str, Writer] = {MODEL: load(folder / MODEL).rename_phenotypes(names).save}
    for table, column in ((PHENOTYPES, 0), (LOADINGS, 1)):
        if (folder / table).exists():
            writers[table] = csv_writer(_rename_rows(folder / table, column, names))
    if (folder / PAGE).exists():

        def rename_match(match: re.Match[str]) -> str:
            new = names.get(html.unescape(match[1]))
            return match[0] if new is None else f'<span class="name given">{html.escape(new)}'

        page = (folder / PAGE).read_text("utf-8").removesuffix("\n")
        writers[PAGE] = text_writer(NAME_ON_PAGE.sub(rename_match, page))
    write_folder(folder, writers, with_ids=[LOADINGS])
    say(f"Wrote {', '.join(writers)} to {folder}")


def _rename_rows(path: Path, column: int, names: Mapping[str, str]) -> Iterator[list]:
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.reader(file):
            cells = list(map(_parse_cell, row))
            cells[column] = names.get(cells[column], cells[column])
            yield cells


def _parse_cell(cell: str) -> Any:
    """Return what was written. A negative number with an exponent must not turn into text."""
    return float(cell) if re.fullmatch(r"-[\d.]+e[-+]\d+", cell) else from_cell(cell)
