"""From what a `Table` names to its sources: each file by its suffix, and each table inside one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .._files import INSIDE
from .._tensor import MissingColumnError, TableError, find_columns, shorten
from ._csv import CsvSource
from ._formats import STATISTICAL, WORKBOOKS, SheetSource, StatisticalSource, Workbook
from ._sources import Source, SourceList, StreamSource, frame_source, parquet_sources
from ._stored import Stored, matching_paths
from ._table import Table, is_parquet, is_path

ARROW_FILES, ARROW_STREAMS = (".arrow", ".feather"), (".arrows",)
TEXTS = (".csv", ".tsv", ".txt", ".tab", ".psv", ".dat")
TABLES = (*TEXTS, *WORKBOOKS, *STATISTICAL, *ARROW_FILES, *ARROW_STREAMS, ".parquet")
Opener = Callable[[], list[Source]]


def open_source(table: Table, wanted: Sequence[str], role: str) -> Source:
    if not table.sources:
        raise ValueError(f"The list of the {role} tables is empty.")
    sources = _sources(table, wanted, role)
    # A cluster's workers pass a frame's source among them, which they could not do with a list's.
    is_one_frame = len(table.sources) == 1 and not is_path(table.sources[0])
    return next(sources) if is_one_frame else SourceList(sources)


def _sources(table: Table, wanted: Sequence[str], role: str) -> Iterator[Source]:
    seen = set[tuple[Path, str | None]]()
    for number, source in enumerate(table.sources, 1):
        if not is_path(source):
            name = f"the {role} frame" if len(table.sources) == 1 else f"{role} frame {number}"
            yield frame_source(source, name)
            continue
        paths, inner = matching_paths(source)
        for path in paths:
            if (path.resolve(), inner) in seen:
                raise TableError(f"{path} is named twice, so its rows would count twice.")
            seen.add((path.resolve(), inner))
            yield from _opened(Stored(path), inner, wanted, table.encoding)


def _opened(
    stored: Stored, inner: str | None, wanted: Sequence[str], encoding: str | None
) -> list[Source]:
    if stored.suffix in WORKBOOKS:
        book = Workbook(stored)
        sheets = {name: partial(_sheet, book, name, wanted) for name in book.sheets}
        return _chosen(stored, sheets, inner, "sheet")
    if stored.suffix == ".zip" and not stored.member:
        members = stored.members()
        members = [each for each in members if each.suffix in TABLES or inner] or members
        inside = (inner or "").partition(INSIDE)
        openers = {
            str(each).partition(INSIDE)[2]: partial(
                _opened, each, inside[2] or None, wanted, encoding
            )
            for each in members
        }
        return _chosen(stored, openers, inside[0] or None, "file")
    if inner:
        raise TableError(f"{stored} is neither a workbook nor a zip, so it has no {inner!r}.")
    is_dataset = stored.path.is_dir() or is_parquet(stored.path)
    sources = parquet_sources(stored.path) if is_dataset else [_one_table(stored, wanted, encoding)]
    find_columns(wanted, sources[0].names, str(stored))
    return sources


def _one_table(stored: Stored, wanted: Sequence[str], encoding: str | None) -> Source:
    if stored.suffix in STATISTICAL:
        return StatisticalSource(stored, encoding)
    if stored.suffix not in (".parquet", *ARROW_FILES, *ARROW_STREAMS):
        return CsvSource(stored, wanted, encoding)
    is_packed = stored.member or stored.compression
    file = pa.BufferReader(stored.whole()) if is_packed else pa.memory_map(str(stored.path))
    if stored.suffix in ARROW_STREAMS:
        return StreamSource(pa.ipc.open_stream(file), str(stored))
    whole = (
        pq.read_table(file) if stored.suffix == ".parquet" else pa.ipc.open_file(file).read_all()
    )
    return StreamSource(whole, str(stored))


def _sheet(book: Workbook, sheet: str, wanted: Sequence[str]) -> list[Source]:
    name = f"{book.stored}{INSIDE}{sheet}" if len(book.sheets) > 1 else str(book.stored)
    source = SheetSource(book, sheet, name, wanted)
    find_columns(wanted, source.names, name)
    return [source]


def _chosen(
    stored: Stored, openers: Mapping[str, Opener], inner: str | None, kind: str
) -> list[Source]:
    """Return the sheets or members that `inner` names, or else the one with the wanted columns."""
    names = [name for name in openers if not inner or _is_named(name, inner)]
    if not names:
        held = shorten(", ".join(map(repr, openers)), 400) or "nothing"
        raise TableError(
            f"{stored} has no {kind} {f'{inner!r}' if inner else 'to read'}: it holds {held}."
        )
    found, lacking = dict[str, list[Source]](), list[MissingColumnError]()
    for name in names:
        try:
            found[name] = openers[name]()
        except MissingColumnError as error:
            lacking.append(error)
    found = {name: own for name, own in found.items() if not own[0].is_hidden} or found
    if not found:
        raise MissingColumnError(shorten(" ".join(map(str, lacking)), 1000))
    if len(found) > 1 and not inner:
        first = next(iter(found))
        raise TableError(
            f"{stored} has these columns in more than one {kind}: {shorten(repr([*found]), 400)}. "
            f"Name one, as '{stored}{INSIDE}{first}', or read all with '{stored}{INSIDE}*'."
        )
    sources = [source for own in found.values() for source in own]
    if inner and (alike := [own for own in lacking if own.n_columns == len(sources[0].names)]):
        raise TableError(
            f"{alike[0]} It is as wide as the table, so it may go on with it. Give it the same "
            f"header, or list each {kind} to read."
        )
    if skipped := [name for name in names if name not in found]:
        remark = f"not read, as hidden or without the columns: {shorten(', '.join(skipped), 200)}"
        sources[0].notes = [*sources[0].notes, remark]
    return sources


def _is_named(name: str, inner: str) -> bool:
    """A member may be named without its folder."""
    forms, pattern = (name.casefold(), name.casefold().rpartition("/")[2]), inner.casefold()
    return any(form == pattern or fnmatchcase(form, pattern) for form in forms)
