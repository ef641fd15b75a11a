"""Writing a cohort as the files that the readers read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .._blocks import Local
from .._files import Writer, as_cell, text_writer, write_all
from .._tensor import CountTensor, TableError, name_key, taken
from ._account import Ledger
from ._labels import STATED_EVENT, STATED_KIND, STATED_POSITIVE, STATED_TIME, Coding, Target
from ._lookups import Lookup
from ._notes import Notes, notes_path
from ._numbers import is_number
from ._opening import TABLES, TEXTS
from ._scan import Scan
from ._stored import COMPRESSIONS, Stored
from ._table import is_parquet
from ._text import strings

ROWS_PER_PIECE = 1 << 20


def write_cohort(
    X: CountTensor,
    targets: Mapping[str, Target],
    is_closed: bool,
    events: str | os.PathLike,
    labels: str | os.PathLike | None,
    covariates: str | os.PathLike | None,
) -> None:
    """Replace the files only once all are complete."""
    if "count" in map(name_key, X.all_modes):
        raise ValueError("A mode named 'count' would clash with the column of counts.")
    tables: list[tuple[Any, Any]] = [
        (events, _event_pieces),
        (labels, partial(_labels, targets)),
        (covariates, _covariates),
    ]
    given = [(Path(path), pieces) for path, pieces in tables if path is not None]
    if len({path.resolve() for path, _ in given}) < len(given):
        raise ValueError(f"Two of the tables cannot both go to {given[-1][0]}.")
    for path, _ in given:
        if Stored(path).suffix in {*TABLES, ".zip"} - {*TEXTS, ".parquet"}:
            raise ValueError(f"Cannot write {path}: a cohort is written as CSV or Parquet.")
    writers: dict[Path, Writer] = {
        path: partial(_write, pieces(X, is_parquet(path))) for path, pieces in given
    }
    rollups = {m: r for part in X.parts for m, r in (part.origin.rollups or {}).items()}
    if has_notes := bool(rollups or is_closed):
        writers[notes_path(events)] = text_writer(Notes(rollups, is_closed).as_json())
    write_all(writers, with_ids=[path for path, _ in given])
    if not has_notes:
        notes_path(events).unlink(missing_ok=True)  # it would describe earlier events


def _event_pieces(X: CountTensor, verbatim: bool) -> Iterator[pa.Table]:
    """A row has the codes of one part, and leaves the other parts' columns empty."""

    def table(columns: dict[str, pa.Array], counts: np.ndarray) -> pa.Table:
        empty = pa.nulls(len(counts), pa.string())
        return pa.table(
            {mode: columns.get(mode, empty) for mode in X.all_modes} | {"count": counts}
        )

    ids = _texts(X.ids, verbatim)
    for part in X.parts:
        assert part.labels is not None
        labels = [ids, *(_texts(names, verbatim) for names in part.labels[1:])]
        columns = list(zip(part.modes, labels, [part.patients, *part.codes.T], strict=True))
        for start in range(0, part.nnz, ROWS_PER_PIECE):
            rows = slice(start, start + ROWS_PER_PIECE)
            yield table({m: texts.take(own[rows]) for m, texts, own in columns}, part.counts[rows])
    # A row without codes keeps a patient without events in the cohort.
    eventless = ids.filter(X.all_events == 0)
    yield table({X.modes[0]: eventless}, np.zeros(len(eventless)))


def _covariates(X: CountTensor, verbatim: bool) -> Iterator[pa.Table]:
    columns = {X.modes[0]: _texts(X.ids, verbatim)}
    for name, values in X.covariates.items():
        is_text = values.dtype == object
        columns[name] = _texts(values, verbatim) if is_text else pa.array(values, from_pandas=True)
        if is_text and is_number(columns[name].drop_null()).any():
            columns[STATED_KIND.format(name)] = pa.repeat("multiclass", len(X))
    yield pa.table(columns)


def _labels(targets: Mapping[str, Target], X: CountTensor, verbatim: bool) -> Iterator[pa.Table]:
    assert X.labels is not None
    columns = {X.modes[0]: _texts(X.labels[0], verbatim)}
    for name, target in targets.items():
        columns[name] = _label_cells(target, verbatim)
        if target.follow_up is not None:
            for form, field in ((STATED_EVENT, "event"), (STATED_TIME, "time")):
                known = np.where(np.isnan(target.survival["time"]), np.nan, target.survival[field])
                columns[form.format(name)] = pa.array(known, from_pandas=True)
        if not _speaks_for_itself(target):
            stated = {STATED_KIND: target.kind, STATED_POSITIVE: target.positive}
            for form, text in stated.items():
                if text is not None:
                    columns[form.format(name)] = _texts(np.full(len(X), text), verbatim)
    yield pa.table(columns)


def _label_cells(target: Target, verbatim: bool) -> pa.Array:
    if target.kind == "numeric" or (target.kind, target.classes) == ("binary", ("0", "1")):
        return pa.array(target.values, from_pandas=True)
    if target.kind == "multiclass":
        return _texts(target.values, verbatim)
    numbers = np.nan_to_num(target.values, nan=-1).astype(np.intp)
    return _texts(taken(np.array(target.classes, dtype=object), numbers), verbatim)


def _speaks_for_itself(target: Target) -> bool:
    """Whether a reader would take its cells for the same kind of outcome, with the same classes."""
    table = {"id": np.arange(len(target.values)), "y": _label_cells(target, verbatim=True)}
    with suppress(TableError):
        lookups = Local(Lookup(Scan(table, list(table), Ledger(), "labels"), "id"))
        coding = Coding.of_outcome(lookups, "y", None, None, "")
        return (coding.kind, coding.classes) == (target.kind, target.classes)
    return False


def _texts(values: np.ndarray, verbatim: bool) -> pa.Array:
    return strings(values if verbatim else [text and as_cell(text) for text in values.tolist()])


def _write(pieces: Iterator[pa.Table], path: Path) -> None:
    first = next(pieces)
    if is_parquet(path):
        writer_type, compression, names = pq.ParquetWriter, None, first.column_names
    else:
        writer_type, compression = pyarrow.csv.CSVWriter, COMPRESSIONS.get(path.suffix.lower())
        names = list(map(as_cell, first.column_names))
    with (
        pa.output_stream(str(path), compression=compression) as stream,
        writer_type(stream, first.rename_columns(names).schema) as writer,
    ):
        for piece in chain([first], pieces):
            writer.write_table(piece.rename_columns(names))
