"""Tables as text and as CSV."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._files import replacing


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells in columns, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def write_csv(path: Path, fields: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([fields, *rows])


def write_text(path: Path, text: object) -> None:
    with replacing(path) as draft:
        draft.write_text(f"{text}\n", encoding="utf-8")
