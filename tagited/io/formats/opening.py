"""Open the files and frames of a `Table`. A format's library is imported on first use."""

import os
import zlib
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from ..._checks import requires_extra
from ..._files import MEMBER_SEPARATOR
from ..._tables import MissingColumnError, TableError, find_columns, name_key, shorten
from .._table import Table, is_path
from .frames import open_arrow_file, open_frame
from .source import Batch, Opener, Source
from .stored import StoredFile, find_partition_keys, list_files, match_paths
from .text import NAME_THE_ENCODING, TextSource
from .workbook import read_sheets

TEXTS = (".csv", ".tsv", ".txt", ".tab", ".psv", ".dat")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL = (".dta", ".sas7bdat", ".xpt", ".ssp")
ARROW = (".arrow", ".feather", ".arrows")
ARCHIVES = (".tar", ".tgz", ".zip")
TABLES = (*TEXTS, *WORKBOOKS, *STATISTICAL, *ARROW, ".parquet")


class TableReader:
    """Reads one table's files, sheets or frames in turn. Each is opened as a `Source` when needed.

    `required` are the columns by which a header, sheet or member is found, and `role` says what the
    table is for, such as "events". `name` is what messages and the account call the table.
    `names` and `categorical` are those of the first source.
    """

    def __init__(self, table: Table, required: Sequence[str], role: str) -> None:
        if not table.sources:
            raise ValueError(f"The list of the {role} tables is empty.")
        first, *others = table.sources
        self.name = f"the {role} frame"
        if is_path(first):
            self.name = os.fspath(first) + (f" and {len(others):,} more" if others else "")
        self.optional = set[str]()  # columns that count as empty in a file that lacks them
        self.notes = list[str]()
        self.n_blank_rows = 0
        self._openers = deque(_list_openers(table, required, role))
        self._opened = deque[Source]()
        self._seen = set[tuple[Path, str]]()  # each opened file, with its sheet or member
        self._open_next()
        self.names = self._opened[0].names
        self.categorical = self._opened[0].categorical
        find_columns(required, self.names, self._opened[0].name)

    def list_headers(self) -> list[list[str]]:
        """Open all the sources, and return the column names of each."""
        while self._openers:
            self._open_next()
        return [source.names for source in self._opened]

    def read(self, columns: Sequence[str]) -> Generator[Batch]:
        """Yield these columns of every source. This can be done only once."""
        n_sources = 0
        lacking = defaultdict[str, list[str]](list)  # file names, by the columns that they lack
        while self._opened or self._openers:
            if not self._opened:
                self._open_next()
            source = self._opened.popleft()
            keys = set(map(name_key, source.names))
            absent = [n for n in columns if n in self.optional and name_key(n) not in keys]
            present = [name for name in columns if name not in absent]
            with _explain_errors(source.name):
                for batch in source.read(find_columns(present, source.names, source.name)):
                    batch.columns.update(dict.fromkeys(absent, pa.nulls(len(batch.row_numbers))))
                    yield batch
            if absent:
                lacking[", ".join(absent)].append(Path(source.name).name)
            self.notes += source.notes
            self.n_blank_rows += source.n_blank_rows
            n_sources += 1
        if n_sources > 1:
            self.notes.append(f"{n_sources:,} tables are read as one")
        for absent_names, names in lacking.items():
            self.notes.append(f"there is no {shorten(absent_names)} in {shorten(', '.join(names))}")

    def _open_next(self) -> None:
        """Open the next file or frame, and queue its sources for reading."""
        name, opener = self._openers.popleft()
        with _explain_errors(name), requires_extra("tables"):
            sources = opener()
        for source in sources:
            path, _, member = source.name.partition(MEMBER_SEPARATOR)
            identity = Path(path).resolve(), member
            if identity in self._seen:
                raise TableError(f"{source.name} is named twice, so its rows would count twice.")
            self._seen.add(identity)
        self._opened += sources


@contextmanager
def _explain_errors(name: str) -> Iterator[None]:
    """Turn the errors that a damaged file causes into a `TableError` that names it."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except UnicodeError as error:
        raise TableError(
            f"{name} has other bytes than its encoding allows. {NAME_THE_ENCODING}"
        ) from error
    except (OSError, EOFError, pa.ArrowInvalid, BadZipFile, zlib.error) as error:
        raise TableError(f"{name} cannot be read: {error}") from error


def _list_openers(table: Table, required: Sequence[str], role: str) -> Iterator[tuple[str, Opener]]:
    """Yield the name of each frame and file, and a function that opens it. Globs are expanded."""
    for number, source in enumerate(table.sources, 1):
        if not is_path(source):
            name = f"the {role} frame" if len(table.sources) == 1 else f"{role} frame {number}"
            yield name, partial(open_frame, source, name)
            continue
        paths, member_pattern = match_paths(source)
        for path in paths:
            files = list_files(path)
            # Spark and Hive write Parquet under any name, so a folder is read as Parquet unless all
            # its files are text. A stray file is then refused, and not read as rows.
            is_parquet = path.is_dir() and not all(StoredFile(f).suffix in TEXTS for f in files)
            for file in files:
                if is_parquet:
                    keys = find_partition_keys(file.relative_to(path).as_posix())
                    yield str(file), partial(_open_parquet, StoredFile(file), keys)
                else:
                    yield (
                        str(file),
                        partial(_open, StoredFile(file), member_pattern, required, table),
                    )


def _open(
    stored: StoredFile, member_pattern: str | None, required: Sequence[str], table: Table
) -> list[Source]:
    """Open a file by its suffix. `member_pattern` is what the user wrote after `::`."""
    if stored.suffix in WORKBOOKS:
        return _choose(stored, read_sheets(stored, required), member_pattern, required, "sheet")
    if stored.suffix == ".zip" and not stored.is_packed:
        members = stored.list_members()
        if not member_pattern:  # prefer the members that are named like tables
            members = {n: m for n, m in members.items() if m.suffix in TABLES} or members
        member, _, sheet = (member_pattern or "").partition(MEMBER_SEPARATOR)
        openers = {n: partial(_open, m, sheet, required, table) for n, m in members.items()}
        return _choose(stored, openers, member, required, "file")
    if stored.suffix in ARCHIVES:
        raise TableError(f"{stored} is an archive, which may hold several tables. Unpack it first.")
    if member_pattern:
        raise TableError(
            f"{stored} is neither a workbook nor a zip, so it has no {member_pattern!r}."
        )
    if stored.suffix == ".parquet":
        return _open_parquet(stored, {})
    if stored.suffix in ARROW:
        return open_arrow_file(stored)
    if stored.suffix in STATISTICAL:
        from .statistical import StatisticalSource

        return [StatisticalSource(stored, table.encoding)]
    return [TextSource(stored, required, table.encoding, table.quotes)]


def _open_parquet(stored: StoredFile, partition_keys: dict[str, str]) -> list[Source]:
    """Open a Parquet file, whose library is imported only now."""
    from .parquet import ParquetSource

    return [ParquetSource(stored, partition_keys)]


def _choose(
    stored: StoredFile,
    openers: Mapping[str, Opener],
    member_pattern: str | None,
    required: Sequence[str],
    kind: str,
) -> list[Source]:
    """Return the sheets or members that match, or without a pattern the one with the columns.

    `kind` is the word for them in messages. A hidden sheet is taken only if no visible one fits.
    """
    # A full name is no pattern, and finds no namesake in a folder.
    if member_pattern and member_pattern in openers:
        names = [member_pattern]
    else:
        names = [name for name in openers if not member_pattern or _is_named(name, member_pattern)]
    if not names:
        asked = repr(member_pattern) if member_pattern else "to read"
        held = shorten(", ".join(map(repr, openers)), 400) or "nothing"
        raise TableError(f"{stored} has no {kind} {asked}: it holds {held}.")

    found = {}
    errors = []
    for name in names:
        try:
            sources = openers[name]()
            find_columns(required, sources[0].names, sources[0].name)
            found[name] = sources
        except MissingColumnError as error:
            errors.append(error)
    visible = {name: sources for name, sources in found.items() if not sources[0].is_hidden}
    found = visible or found
    if not found:
        raise MissingColumnError(shorten(" ".join(map(str, errors)), 1000))
    if len(found) > 1 and not member_pattern:
        prefix = f"{stored}{MEMBER_SEPARATOR}"
        raise TableError(
            f"{stored} has these columns in more than one {kind}: {shorten(repr([*found]), 400)}. "
            f"Name one, as '{prefix}{min(found)}', or read all with '{prefix}*'."
        )

    chosen = [source for sources in found.values() for source in sources]
    equally_wide = [error for error in errors if error.n_columns == len(chosen[0].names)]
    if member_pattern and equally_wide:
        raise TableError(
            f"{equally_wide[0]} It has as many columns as the table, so it may be the rest of it. "
            f"Give it the same header, or list each {kind} to read."
        )
    if skipped := [name for name in names if name not in found]:
        remark = f"not read, as hidden or without the columns: {shorten(', '.join(skipped), 200)}"
        chosen[0].notes += (remark,)
    return chosen


def _is_named(name: str, member_pattern: str) -> bool:
    """Whether a name or a glob matches a sheet or member, with or without its folder."""
    pattern = member_pattern.casefold()
    path = name.casefold()
    forms = path, path.split("/")[-1]
    return any(form == pattern or fnmatchcase(form, pattern) for form in forms)
