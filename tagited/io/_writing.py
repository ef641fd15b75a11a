"""Writing a cohort as the files that the readers read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .._files import replacing
from .._spreadsheets import as_cell
from .._tensor import CountTensor
from ._csv import COMPRESSIONS
from ._lookups import Target
from ._table import PARQUET_SUFFIXES
from ._text import name_key

ROWS_PER_PART = 1 << 20


def write_cohort(
    X: CountTensor,
    targets: Mapping[str, Target],
    events: str | os.PathLike,
    labels: str | os.PathLike | None,
) -> None:
    """Replace the files only once both are complete."""
    if "count" in map(name_key, X.modes):
        raise ValueError("A mode named 'count' would clash with the column of counts.")
    files = {Path(events).resolve(): _event_parts(X, _is_parquet(events))}
    if labels is not None:
        if Path(labels).resolve() in files:
            raise ValueError(f"The events and the labels cannot both go to {labels}.")
        files[Path(labels).resolve()] = _label_parts(X, targets, _is_parquet(labels))
    with ExitStack() as stack:
        for path, parts in files.items():
            _write(parts, stack.enter_context(replacing(path)))


def _event_parts(X: CountTensor, verbatim: bool) -> Iterator[pa.Table]:
    assert X.labels is not None
    labels = [_texts(names, verbatim) for names in X.labels]
    names, patients = [*X.modes, "count"], X.patients
    for start in range(0, X.nnz, ROWS_PER_PART):
        part = slice(start, start + ROWS_PER_PART)
        coords = zip(labels, [patients[part], *X.codes[part].T], strict=True)
        yield pa.table([*(texts.take(rows) for texts, rows in coords), X.counts[part]], names)
    # A row without codes keeps a patient without events in the cohort.
    ids = labels[0].filter(X.events == 0)
    no_codes = [pa.nulls(len(ids), pa.string())] * (X.ndim - 1)
    yield pa.table([ids, *no_codes, np.zeros(len(ids))], names)


def _label_parts(
    X: CountTensor, targets: Mapping[str, Target], verbatim: bool
) -> Iterator[pa.Table]:
    assert X.labels is not None
    columns = {X.modes[0]: _texts(X.labels[0], verbatim)}
    for name, target in targets.items():
        is_text = target.kind == "multiclass"
        values = target.values
        columns[name] = _texts(values, verbatim) if is_text else pa.array(values, from_pandas=True)
    yield pa.table(columns)


def _texts(values: np.ndarray, verbatim: bool) -> pa.Array:
    cells = values if verbatim else [text and as_cell(text) for text in values.tolist()]
    return pa.array(cells, pa.string())


def _is_parquet(path: str | os.PathLike) -> bool:
    return Path(path).suffix.lower() in PARQUET_SUFFIXES


def _write(parts: Iterator[pa.Table], path: Path) -> None:
    first = next(parts)
    writer_type = pq.ParquetWriter if _is_parquet(path) else pyarrow.csv.CSVWriter
    with (
        pa.output_stream(str(path), compression=COMPRESSIONS.get(path.suffix.lower())) as stream,
        writer_type(stream, first.schema) as writer,
    ):
        for part in chain([first], parts):
            writer.write_table(part)
