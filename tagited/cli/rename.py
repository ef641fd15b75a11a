"""`tagited rename`: name the phenotypes in all that `fit` wrote, without a refit."""

import argparse
import csv
import html
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .._estimators import load
from .._files import Writer, csv_writer, from_cell, text_writer, write_csv, write_folder
from ._console import say
from ._results import LOADINGS, MODEL, PAGE, PHENOTYPES

NAME_ON_PAGE = re.compile(r'(?<=<span class="name">)[^<]*')


def run(args: argparse.Namespace) -> None:
    folder: Path = args.folder
    names = {f"phenotype {old}" if old.isdecimal() else old: new for old, new in args.names}
    writers: dict[str, Writer] = {MODEL: load(folder / MODEL).rename_phenotypes(names).save}
    if (folder / PHENOTYPES).exists():
        writers[PHENOTYPES] = csv_writer(_renamed_rows(folder / PHENOTYPES, names))
    if (folder / LOADINGS).exists():
        writers[LOADINGS] = partial(_copy_with_renamed_header, folder / LOADINGS, names)
    if (folder / PAGE).exists():

        def renamed(match: re.Match[str]) -> str:
            old = html.unescape(match[0])
            return html.escape(names.get(old, old))

        page = (folder / PAGE).read_text("utf-8").removesuffix("\n")
        writers[PAGE] = text_writer(NAME_ON_PAGE.sub(renamed, page))
    write_folder(folder, writers, with_ids=[LOADINGS])
    say(f"Wrote {', '.join(writers)} to {folder}")


def _renamed_rows(path: Path, names: Mapping[str, str]) -> Iterator[list]:
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.reader(file):
            first, *others = map(_value, row)
            yield [names.get(first, first), *others]


def _copy_with_renamed_header(source: Path, names: Mapping[str, str], target: Path) -> None:
    with (
        source.open(newline="", encoding="utf-8") as old,
        target.open("w", newline="", encoding="utf-8") as new,
    ):
        first, *others = map(from_cell, next(csv.reader(old)))
        write_csv(new, [[first, *(names.get(name, name) for name in others)]])
        shutil.copyfileobj(old, new)


def _value(cell: str) -> Any:
    """Return what was written. A negative number with an exponent must not turn into text."""
    return float(cell) if re.fullmatch(r"-[\d.]+e[-+]\d+", cell) else from_cell(cell)
