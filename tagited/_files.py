"""Writing files: whole or not at all, and CSV that a spreadsheet shows as it is."""

import glob
import os
import re
import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from numpy.typing import NDArray

from ._types import FilePath

# A file is written as a draft, named .<8 hex digits>.<its name>, and then renamed.
_DRAFT_PREFIX = re.compile(r"(\.[0-9a-f]{8}\.)+")
# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Under
# other regional settings, a new cell also starts after a semicolon, a tab or a line break.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"""(?=[ "]*'*[=+\-@＝＋－＠])"""
_UNMARKED = re.compile(_CELL_START + _FORMULA)
_MARKED = re.compile(f"{_CELL_START}'{_FORMULA}")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")

_NEEDS_QUOTES = re.compile(r'[",\r\n]')
# Text without these is written as it is.
_SPECIAL = re.compile(r"""[";,\t\r\n]|^[ '=+\-@＝＋－＠]""")
LINES_PER_WRITE = 1 << 14
MEMBER_SEPARATOR = "::"  # in a path, between a workbook or a zip and its sheet or member

Writer = Callable[[Path], object]


@contextmanager
def replacing(path: FilePath, has_ids: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds.

    An existing file keeps its permissions. A new one that `has_ids` is readable only by its owner.
    """
    path = Path(path).resolve()
    if _DRAFT_PREFIX.match(path.name):  # the caller is replacing it already
        yield path
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    _clear_drafts(path)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    earlier = path.stat() if path.exists() else None
    # A draft that replaces a file stays private until it gets that file's permissions.
    mode = 0o600 if has_ids or earlier else 0o666
    try:
        with os.fdopen(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode), "rb") as claim:
            with suppress(OSError):  # some network drives have no locks
                _lock(claim)
            yield draft
        if earlier:
            with suppress(OSError, AttributeError):  # not our group, or not on this system
                os.chown(draft, -1, earlier.st_gid)
            draft.chmod(earlier.st_mode & 0o777)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_folder(
    folder: FilePath, writers: Mapping[str, Writer], with_ids: Collection[str] = ()
) -> None:
    """Call `write_all` on files that are named relative to a folder, which is created if needed."""
    by_path = {Path(folder, name): write for name, write in writers.items()}
    for path in by_path:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_all(by_path, [Path(folder, name) for name in with_ids])


def write_all(writers: Mapping[Path, Writer], with_ids: Collection[Path] = ()) -> None:
    """Run each path's writer on a draft, and replace the files only once all are complete."""
    if folders := [path for path in writers if path.is_dir()]:
        raise IsADirectoryError(f"Cannot write {folders[0]}: it is a folder.")
    with ExitStack() as stack:
        for path, write in writers.items():
            write(stack.enter_context(replacing(path, has_ids=path in with_ids)))


def as_cell(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula, but not before -12."""
    return text if _NUMBER.fullmatch(text) else _UNMARKED.sub(r"\1'", text)


def unescape_formula(text: str) -> str:
    """Undo `as_cell`."""
    return _MARKED.sub(r"\1", text)


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    file.writelines(",".join(map(to_csv_field, row)) + "\n" for row in rows)


def to_csv_field(value: Any) -> str:
    """Return a number in full, nothing for None or NaN, and text escaped and quoted as needed."""
    if isinstance(value, Real | None):
        return "" if value is None or value != value else str(value)
    text = str(value)
    if text.isalnum() or not _SPECIAL.search(text):
        return text
    cell = as_cell(text).replace('"', '""')
    return f'"{cell}"' if _NEEDS_QUOTES.search(cell) else cell


def write_columns(file: TextIO, columns: Sequence[tuple[str, NDArray]]) -> None:
    """Write (name, values) columns as CSV. For numbers this is several times faster than by row."""
    names, arrays = zip(*columns, strict=True)
    write_csv(file, [names])
    for start in range(0, len(arrays[0]), LINES_PER_WRITE):
        fields = []
        for array in arrays:
            to_field: Any = str if array.dtype.kind in "if" else to_csv_field
            fields.append(map(to_field, array[start : start + LINES_PER_WRITE].tolist()))
        file.write("\n".join(map(",".join, zip(*fields, strict=True))) + "\n")


def csv_writer(rows: Iterable[Iterable[Any]]) -> Writer:
    """Return a function that writes the rows to a path, as CSV."""

    def write(path: Path) -> None:
        with path.open("w", newline="", encoding="utf-8") as file:
            write_csv(file, rows)

    return write


def text_writer(text: object) -> Writer:
    """Return a function that writes the text, and a newline, to a path."""
    return lambda path: path.write_text(f"{text}\n", encoding="utf-8")


def _clear_drafts(path: Path) -> None:
    """Remove the drafts of killed runs. One that is still being written is locked, and stays."""
    for draft in path.parent.glob(f".*.{glob.escape(path.name)}"):
        if _DRAFT_PREFIX.fullmatch(draft.name.removesuffix(path.name)):
            with suppress(OSError):
                with draft.open("rb") as file:
                    _lock(file)
                draft.unlink()


def _lock(file: BinaryIO) -> None:
    """Lock a file until it is closed. Raise an OSError if it is locked already."""
    if sys.platform != "win32":  # there, a file that is open cannot be removed anyway
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
