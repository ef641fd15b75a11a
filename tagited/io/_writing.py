"""Writing a cohort as the files that the readers read."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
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
from .._files import Writer, as_cell, write_all
from .._tensor import CountTensor, Rule, TableError, checked_rollup, name_key, taken
from ._account import Ledger
from ._csv import COMPRESSIONS
from ._labels import STATED_EVENT, STATED_KIND, STATED_POSITIVE, STATED_TIME, Coding, Target
from ._lookups import Lookup
from ._scan import Scan
from ._table import as_table, is_parquet
from ._text import strings

ROWS_PER_PART = 1 << 20


def write_cohort(
    X: CountTensor,
    targets: Mapping[str, Target],
    events: str | os.PathLike,
    labels: str | os.PathLike | None,
) -> None:
    """Replace the files only once all are complete."""
    if "count" in map(name_key, X.modes):
        raise ValueError("A mode named 'count' would clash with the column of counts.")
    events = Path(events)
    writers: dict[Path, Writer] = {events: partial(_write, _event_parts(X, is_parquet(events)))}
    if labels is not None:
        if Path(labels).resolve() == events.resolve():
            raise ValueError(f"The events and the labels cannot both go to {labels}.")
        writers[Path(labels)] = partial(_write, _label_parts(X, targets, is_parquet(labels)))
    with_ids = list(writers)
    if rollups := X.origin.rollups:
        writers[rollup_path(events)] = lambda path: path.write_text(json.dumps(rollups), "utf-8")
    write_all(writers, with_ids)
    if not rollups:
        rollup_path(events).unlink(missing_ok=True)  # it would describe earlier events


def rollup_path(events: str | os.PathLike) -> Path:
    return Path(f"{Path(events).expanduser()}.rollup.json")


def earlier_rollups(table: Any, modes: Sequence[str]) -> dict[str, tuple[Rule, ...]]:
    """Return the roll-ups that a file's codes had had when `write_cohort` wrote it."""
    source = as_table(table).source
    if not isinstance(source, str | os.PathLike) or not (path := rollup_path(source)).is_file():
        return {}
    try:
        noted = {name_key(mode): rules for mode, rules in json.loads(path.read_bytes()).items()}
        return {
            mode: tuple(checked_rollup({mode: rule}, modes)[mode] for rule in noted[name_key(mode)])
            for mode in modes
            if name_key(mode) in noted
        }
    except (ValueError, AttributeError, TypeError) as error:
        raise TableError(f"{path} is not a record of roll-ups: {error}") from error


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


def _write(parts: Iterator[pa.Table], path: Path) -> None:
    first = next(parts)
    if is_parquet(path):
        writer_type, compression, names = pq.ParquetWriter, None, first.column_names
    else:
        writer_type, compression = pyarrow.csv.CSVWriter, COMPRESSIONS.get(path.suffix.lower())
        names = list(map(as_cell, first.column_names))
    with (
        pa.output_stream(str(path), compression=compression) as stream,
        writer_type(stream, first.rename_columns(names).schema) as writer,
    ):
        for part in chain([first], parts):
            writer.write_table(part.rename_columns(names))
