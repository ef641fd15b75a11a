"""Writing a cohort as the files that the readers read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._blocks import Local
from ..._files import Writer, as_cell, text_writer, write_all
from ..._tables import (
    Column,
    LabelFormat,
    TableError,
    encode,
    is_numeral,
    name_key,
    take_or_missing,
)
from ..._tensor import CountTensor, merge_unpaired
from ..._types import FilePath
from ..formats import TABLES, TEXTS, Stored
from .notes import Notes, locate_notes
from .targets import STATED_EVENT, STATED_KIND, STATED_POSITIVE, STATED_TIME, Target

ROWS_PER_PIECE = 1 << 20


def write_cohort(
    X: CountTensor,
    targets: Mapping[str, Target],
    is_closed: bool,
    events: FilePath,
    labels: FilePath | None,
    covariates: FilePath | None,
) -> None:
    """Replace the files only once all are complete."""
    if "count" in map(name_key, X.all_modes):
        raise ValueError("A mode named 'count' would clash with the column of counts.")
    tables = [
        (events, _event_pieces),
        (labels, partial(_labels, targets)),
        (covariates, _covariates),
    ]
    given: list[tuple[Path, Any]] = [
        (Path(path), make) for path, make in tables if path is not None
    ]
    if len({path.resolve() for path, _ in given}) < len(given):
        raise ValueError(f"Two of the tables cannot both go to {given[-1][0]}.")
    for path, _ in given:
        if Stored(path).suffix in {*TABLES, ".zip"} - {*TEXTS, ".parquet"}:
            raise ValueError(f"Cannot write {path}: a cohort is written as CSV or Parquet.")
    writers: dict[Path, Writer] = {path: partial(_write, make(X)) for path, make in given}
    notes = Notes(
        {mode: rules for part in X.parts for mode, rules in (part._origin.rollups or {}).items()},
        is_closed,
        {mode: system for part in X.parts for mode, system in part._origin.systems.items()},
    )
    if notes != Notes():
        writers[locate_notes(events)] = text_writer(json.dumps(asdict(notes)))
    write_all(writers, with_ids=[path for path, _ in given])
    if notes == Notes():
        locate_notes(events).unlink(missing_ok=True)  # it would describe earlier events


def _event_pieces(X: CountTensor) -> Iterator[pa.Table]:
    """A row has the codes of one part, and leaves the other parts' columns empty."""

    def table(columns: dict[str, pa.Array], counts: np.ndarray) -> pa.Table:
        empty = pa.nulls(len(counts), pa.string())
        return pa.table({m: columns.get(m, empty) for m in X.all_modes} | {"count": counts})

    X = merge_unpaired(X)
    for part in X.parts:
        labels = map(_to_cells, part.labels or ())
        columns = list(zip(part.modes, labels, [part._entry_rows, *part.codes.T], strict=True))
        for start in range(0, part.nnz, ROWS_PER_PIECE):
            rows = slice(start, start + ROWS_PER_PIECE)
            yield table({m: texts.take(at[rows]) for m, texts, at in columns}, part.counts[rows])
    # A row without codes keeps a patient without events in the cohort.
    eventless = _to_cells(X.ids[X.all_events == 0])
    yield table({X.modes[0]: eventless}, np.zeros(len(eventless)))


def _covariates(X: CountTensor) -> Iterator[pa.Table]:
    columns = {X.modes[0]: X.ids}
    for name, values in X.covariates.items():
        columns[name] = values
        if values.dtype == object and any(map(is_numeral, set(values) - {None})):
            columns[STATED_KIND.format(name)] = np.full(len(X), "multiclass")
    yield pa.table({name: _to_cells(values) for name, values in columns.items()})


def _labels(targets: Mapping[str, Target], X: CountTensor) -> Iterator[pa.Table]:
    columns = {X.modes[0]: X.ids}
    for name, target in targets.items():
        columns[name] = target.values
        if target.kind == "binary" and target.classes != ("0", "1"):
            sides = np.nan_to_num(target.values, nan=-1).astype(np.intp)
            columns[name] = take_or_missing(np.array(target.classes, object), sides)
        if target.follow_up is not None:
            times = target.survival["time"]
            events = np.where(np.isnan(times), np.nan, target.survival["event"])
            columns |= {STATED_EVENT.format(name): events, STATED_TIME.format(name): times}
        if not _speaks_for_itself(columns[name], target):
            for form, text in {STATED_KIND: target.kind, STATED_POSITIVE: target.positive}.items():
                if text is not None:
                    columns[form.format(name)] = np.full(len(X), text)
    yield pa.table({name: _to_cells(values) for name, values in columns.items()})


def _speaks_for_itself(cells: np.ndarray, target: Target) -> bool:
    """Whether a reader would take the cells for the same kind of outcome, with the same classes."""
    with suppress(TableError):
        label_format = LabelFormat.find(Local(Column.of("", *encode(cells), "")), None, None, "")
        return (label_format.kind, label_format.classes) == (target.kind, target.classes)
    return False


def _to_cells(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)


def _mark_formulas(table: pa.Table) -> pa.Table:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == pa.string():
            encoded = column.combine_chunks().dictionary_encode()
            marked = pa.array(map(as_cell, encoded.dictionary.to_pylist()), pa.string())
            column = marked.take(encoded.indices)
        columns[as_cell(name)] = column
    return pa.table(columns)


def _write(pieces: Iterator[pa.Table], path: Path) -> None:
    if Stored(path).suffix == ".parquet":
        from pyarrow.parquet import ParquetWriter as TableWriter
    else:
        from pyarrow.csv import CSVWriter as TableWriter

        pieces = map(_mark_formulas, pieces)
    first = next(pieces)
    with (
        pa.output_stream(str(path), compression=Stored(path).compression) as stream,
        TableWriter(stream, first.schema) as writer,
    ):
        for piece in chain([first], pieces):
            writer.write_table(piece)
