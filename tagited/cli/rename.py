"""`tagited rename`: name the phenotypes in all that `fit` wrote, without a refit."""

import argparse
import csv
import html
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._estimators import load
from .._files import Writer, csv_writer, from_cell, text_writer, write_folder
from ._console import say
from ._results import LOADINGS, MODEL, PAGE, PHENOTYPES

NAME_ON_PAGE = re.compile(r'(?<=<span class="name">)[^<]*')


def run(args: argparse.Namespace) -> None:
    folder: Path = args.folder
    names = {f"phenotype {old}" if old.isdecimal() else old: new for old, new in args.names}
    writers: dict[str, Writer] = {MODEL: load(folder / MODEL).rename_phenotypes(names).save}
    for name in (name for name in (PHENOTYPES, LOADINGS) if (folder / name).exists()):
        writers[name] = csv_writer(_renamed_rows(folder / name, names, in_header=name == LOADINGS))
    if (folder / PAGE).exists():

        def renamed(match: re.Match[str]) -> str:
            old = html.unescape(match[0])
            return html.escape(names.get(old, old))

        page = (folder / PAGE).read_text("utf-8").removesuffix("\n")
        writers[PAGE] = text_writer(NAME_ON_PAGE.sub(renamed, page))
    write_folder(folder, writers, with_ids=[LOADINGS])
    say(f"Wrote {', '.join(writers)} to {folder}")


def _renamed_rows(path: Path, names: Mapping[str, str], in_header: bool) -> Iterator[list]:
    with path.open(newline="", encoding="utf-8") as file:
        for number, row in enumerate(csv.reader(file)):
            first, *others = map(_value, row)
            if in_header:
                yield [first, *(names.get(cell, cell) if not number else cell for cell in others)]
            else:
                yield [names.get(first, first), *others]


def _value(cell: str) -> Any:
    """Return what was written. A negative number with an exponent must not turn into text."""
    return float(cell) if re.fullmatch(r"-[\d.]+e[-+]\d+", cell) else from_cell(cell)
