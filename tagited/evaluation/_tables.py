"""Tables as text and as CSV."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from .._files import Writer, write_all
from .._spreadsheets import write_csv


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells in columns, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def csv_writer(fields: Sequence[str], rows: Sequence[Sequence[Any]]) -> Writer:
    def write(path: Path) -> None:
        with path.open("w", newline="", encoding="utf-8") as file:
            write_csv(file, [fields, *rows])

    return write


def text_writer(text: object) -> Writer:
    return lambda path: path.write_text(f"{text}\n", encoding="utf-8")


def write_folder(folder: str | PathLike[str], writers: Mapping[str, Writer]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    write_all({Path(folder, name): write for name, write in writers.items()})
