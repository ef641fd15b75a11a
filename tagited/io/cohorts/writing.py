"""Writing a cohort as the files that the readers read."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..._blocks import Local
from ..._files import Writer, as_cell, text_writer, write_all
from ..._tables import (
    Column,
    LabelFormat,
    TableError,
    factorise,
    is_numeral,
    name_key,
    take_or_missing,
)
from ..._tensor import CountTensor, merge_unpaired
from ..._types import FilePath
from ..formats import ARCHIVES, TABLES, TEXTS, StoredFile
from .sidecar import Sidecar, locate_sidecar
from .targets import KIND_COLUMN, POSITIVE_COLUMN, Target, name_survival_columns

ROWS_PER_PIECE = 1 << 20
UNWRITABLE_SUFFIXES = {*TABLES, *ARCHIVES} - {*TEXTS, ".parquet"}


def write_cohort(
    X: CountTensor,
    targets: Mapping[str, Target],
    is_closed: bool,
    events: FilePath,
    labels: FilePath | None,
    covariates: FilePath | None,
) -> None:
    """Write the tables and the sidecar, and replace older files only once all are complete."""
    if "count" in map(name_key, X.all_modes):
        raise ValueError("A mode named 'count' would clash with the column of counts.")
    # These are generators, so a table that is not asked for costs nothing.
    tables = [
        (events, _tabulate_events(X)),
        (labels, _tabulate_labels(X, targets)),
        (covariates, _tabulate_covariates(X)),
    ]
    writers: dict[Path, Writer] = {}
    for file, pieces in tables:
        if file is None:
            continue
        path = Path(file).expanduser()
        if path.resolve() in map(Path.resolve, writers):
            raise ValueError(f"Two of the tables cannot both go to {path}.")
        if StoredFile(path).suffix in UNWRITABLE_SUFFIXES:
            raise ValueError(f"Cannot write {path}: a cohort is written as CSV or Parquet.")
        writers[path] = partial(_write_table, pieces)
    paths = list(writers)
    sidecar = Sidecar.from_tensor(X, is_closed)
    has_sidecar = sidecar != Sidecar()
    if has_sidecar:
        writers[locate_sidecar(events)] = text_writer(json.dumps(asdict(sidecar)))
    write_all(writers, with_ids=paths)
    if not has_sidecar:
        locate_sidecar(events).unlink(missing_ok=True)  # it would describe earlier events


def _tabulate_events(X: CountTensor) -> Iterator[pa.Table]:
    """Yield the events in pieces. A row has the codes of one part, and the other modes empty."""

    def make_table(columns: dict[str, pa.Array], counts: np.ndarray) -> pa.Table:
        empty = dict.fromkeys(X.all_modes, pa.nulls(len(counts), pa.string()))
        return pa.table(empty | columns | {"count": counts})

    X = merge_unpaired(X)
    for part in X.parts:
        labels = list(map(_to_arrow, part.labels or ()))
        coords = [part._entry_rows, *part.codes.T]
        for start in range(0, part.nnz, ROWS_PER_PIECE):
            rows = slice(start, start + ROWS_PER_PIECE)
            columns = {mode: labels[n].take(coords[n][rows]) for n, mode in enumerate(part.modes)}
            yield make_table(columns, part.counts[rows])
    # A row without codes keeps a patient without events in the cohort.
    eventless = _to_arrow(X.ids[X.all_events == 0])
    yield make_table({X.modes[0]: eventless}, np.zeros(len(eventless)))


def _tabulate_covariates(X: CountTensor) -> Iterator[pa.Table]:
    """Yield one table, with a row for each patient and a column for each covariate."""
    columns = {X.modes[0]: X.ids}
    for name, values in X.covariates.items():
        columns[name] = values
        # Categories that look like numbers would be read back as numbers.
        if values.dtype == object and any(map(is_numeral, set(values) - {None})):
            columns[KIND_COLUMN.format(name)] = np.full(len(X), "multiclass")
    yield pa.table({name: _to_arrow(values) for name, values in columns.items()})


def _tabulate_labels(X: CountTensor, targets: Mapping[str, Target]) -> Iterator[pa.Table]:
    """Yield one table, with a row for each patient and the columns of each outcome."""
    columns = {X.modes[0]: X.ids}
    for name, target in targets.items():
        columns[name] = target.values
        if target.kind == "binary" and target.classes != ("0", "1"):
            positions = np.nan_to_num(target.values, nan=-1).astype(np.intp)
            columns[name] = take_or_missing(np.array(target.classes, object), positions)
        if target.follow_up is not None:
            event, time = name_survival_columns(name)
            columns[event] = np.where(np.isnan(target.follow_up), np.nan, target.survival["event"])
            columns[time] = abs(target.follow_up)
        if _would_be_misread(columns[name], target):
            columns[KIND_COLUMN.format(name)] = np.full(len(X), target.kind)
            if target.positive is not None:
                columns[POSITIVE_COLUMN.format(name)] = np.full(len(X), target.positive)
    yield pa.table({name: _to_arrow(values) for name, values in columns.items()})


def _would_be_misread(cells: np.ndarray, target: Target) -> bool:
    """Whether a reader would refuse the cells, or infer another kind or other classes."""
    try:
        column = Column.from_cells("", *factorise(cells), source="")
        inferred = LabelFormat.infer(Local(column), None, None, "")
    except TableError:
        return True
    return inferred.kind != target.kind or inferred.classes != target.classes


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Convert text or numbers, with null for None and NaN."""
    return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Escape the text that a spreadsheet would run as a formula."""
    columns = {}
    for name in table.column_names:
        column = table[name]
        if column.type == pa.string():
            encoded = column.combine_chunks().dictionary_encode()
            escaped = pa.array(map(as_cell, encoded.dictionary.to_pylist()), pa.string())
            column = escaped.take(encoded.indices)
        columns[as_cell(name)] = column
    return pa.table(columns)


def _write_table(pieces: Iterator[pa.Table], path: Path) -> None:
    """Write the pieces as one file: Parquet or CSV, and compressed or not, as its suffix says."""
    stored = StoredFile(path)
    if stored.suffix == ".parquet":
        from pyarrow.parquet import ParquetWriter as TableWriter
    else:
        from pyarrow.csv import CSVWriter as TableWriter

        pieces = map(_escape_formulas, pieces)
    first = next(pieces)
    with (
        pa.output_stream(str(path), compression=stored.compression) as stream,
        TableWriter(stream, first.schema) as writer,
    ):
        for piece in chain([first], pieces):
            writer.write_table(piece)
