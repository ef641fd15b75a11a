"""`tagited rename`: name the phenotypes in all that `fit` wrote, without a refit."""

import csv
import html
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._estimators import load
from .._files import Writer, csv_writer, text_writer, unescape_formula, write_folder
from ._console import say
from ._options import find_phenotype
from ._results import LOADINGS, MODEL, PAGE, PHENOTYPES

NAME_COLUMNS = {PHENOTYPES: 0, LOADINGS: 1}  # by file, the position of the phenotype's name
NAME_ON_PAGE = re.compile(r'<span class="name(?: given)?">([^<]*)')


def run(args: Namespace) -> None:
    folder: Path = args.folder
    model = load(folder / MODEL)
    names = {find_phenotype(old, model._model.names): new for old, new in args.names}
    writers: dict[str, Writer] = {MODEL: model.rename_phenotypes(names).save}
    for table, column in NAME_COLUMNS.items():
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
    """Yield a CSV file's header, and then its rows with the new names in one column."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = (list(map(_parse_cell, row)) for row in csv.reader(file) if row)
        yield next(rows, [])
        for cells in rows:
            cells[column] = names.get(cells[column], cells[column])
            yield cells


def _parse_cell(cell: str) -> Any:
    """Undo `to_csv_field`. As text, a number such as -1e-05 would be escaped like a formula."""
    return float(cell) if re.fullmatch(r"-[\d.]+e[-+]\d+", cell) else unescape_formula(cell)
