"""The .tns format: a line per entry, of indices that start at 1 and then the value."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from .._progress import Progress
from .._tables import MAX_COUNT, TableError, shorten
from .._tensor import CountTensor, Tally
from .._types import FilePath, Floats
from .formats import HEAD_BYTES, Stored, check_path, detect_encoding

# One wild index could cost gigabytes: a model has a row for every index, and the tensor itself an
# offset for every patient. Beyond these sizes, `shape` must vouch for a file's indices.
MAX_IMPLIED_SIZE = 30_000_000
MAX_EMPTY_PATIENTS = 1_000_000
MAX_ORDER = 64
MAX_LINE_LENGTH = 10_000
LINES_PER_CHUNK = 1 << 16


def read_tns(
    path: FilePath, shape: Sequence[int] | None = None, *, progress: bool = False
) -> CountTensor:
    """Read a FROSTT `.tns` file, also gzipped. Repeated entries add up; `#` starts a comment.

    An `sptensor` header, as pyttb, SparTen and GenTen write it, gives the shape. Otherwise `shape`
    is by default each mode's largest index, and is needed for an implausibly large one.
    """
    path = check_path(path)
    chunks = _chunks(path, progress)
    head = next(chunks, (1, []))
    stated_shape, n_stated, first_index = _take_header(head[1], path)
    shape = stated_shape if shape is None else shape
    n_entries = 0
    order = None if shape is None else len(shape)
    tally = None
    largest = MAX_IMPLIED_SIZE if shape is None else np.minimum(shape, np.iinfo(np.int32).max)
    for first, lines in chain([head], chunks):
        filled = [i for i, line in enumerate(lines) if line.partition("#")[0].strip()]
        if not filled:
            continue
        order = order or len(lines[filled[0]].partition("#")[0].split()) - 1
        entries = _parse([lines[i] for i in filled], order)
        indices = entries[:, :-1] + (1 - first_index)
        counts = entries[:, -1]
        n_entries += len(counts)
        too_large = f"the shape {shape}" if shape else f"{MAX_IMPLIED_SIZE:,}; if so, pass `shape`"
        faults = {
            "is not indices and a value, as many as the tensor needs": np.isnan(entries).all(1),
            f"has an index that is not a whole number from {first_index}": (
                ~(indices >= 1) | (indices != np.floor(indices))
            ).any(1),
            f"has an index above {too_large}": (indices > largest).any(1),
            f"has no count from 0 to {MAX_COUNT:g}": ~((counts >= 0) & (counts <= MAX_COUNT)),
        }
        for cause, bad in faults.items():
            if bad.any():
                row = filled[bad.argmax()]
                text = shorten(lines[row].strip())
                raise TableError(f"{path}, row {first + row}: {text!r} {cause}.")
        tally = tally or Tally(order)
        tally.add([column.astype(np.int32) - 1 for column in indices.T], counts)
    if tally is None:
        raise TableError(f"{path} has no entries.")
    if n_stated not in (None, n_entries):
        raise TableError(f"{path} has {n_entries:,} entries, but its header says {n_stated:,}.")
    *columns, counts = tally.finish()
    if shape is None and columns[0][-1] >= MAX_EMPTY_PATIENTS + 10 * len(counts):
        raise TableError(
            f"{path} has the first index {columns[0][-1] + 1:,} but only {len(counts):,} entries; "
            "if so, pass `shape`."
        )
    return CountTensor(np.column_stack(columns), counts, shape)


def _take_header(lines: list[str], path: Path) -> tuple[Sequence[int] | None, int | None, int]:
    """Blank out an `sptensor` header, and return its shape, its entries and the first index."""
    filled = list(islice((i for i, line in enumerate(lines) if line.partition("#")[0].strip()), 4))
    if not filled or not lines[filled[0]].lstrip().startswith("sptensor"):
        return None, None, 1
    first_index = 0 if "indices-start-at-zero" in lines[filled[0]] else 1
    try:
        [order], shape, [n_entries] = (list(map(int, lines[i].split())) for i in filled[1:])
        if len(shape) != order:
            raise ValueError
    except ValueError:
        raise TableError(
            f"{path}: `sptensor` must be followed by lines with the order, the shape and the "
            "number of entries."
        ) from None
    lines[: filled[-1] + 1] = [""] * (filled[-1] + 1)
    return shape, n_entries, first_index


def _parse(lines: list[str], order: int) -> Floats:
    """Return a row of numbers per line, which is all NaN for a line that does not fit the order."""
    if 2 <= order <= MAX_ORDER:
        try:
            entries = np.loadtxt(lines, ndmin=2)
            if entries.shape == (len(lines), order + 1):
                return entries
        except ValueError:
            pass
    if len(lines) == 1:
        return np.full((1, np.clip(order, 2, MAX_ORDER) + 1), np.nan)
    # Bisect for the first such line, and parse no further.
    half = len(lines) // 2
    head = _parse(lines[:half], order)
    return head if np.isnan(head[-1]).all() else np.vstack([head, _parse(lines[half:], order)])


def _chunks(path: Path, progress: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield lists of lines, each with the number of its first."""
    stored = Stored(path)
    n_bytes = 0
    try:
        with stored.open() as file:
            encoding = detect_encoding(file.read(HEAD_BYTES), stored)
        with stored.open() as file, Progress(f"reading {path}", None, progress, " rows") as bar:
            text = io.TextIOWrapper(file, encoding)
            stream = iter(lambda: text.readline(MAX_LINE_LENGTH), "")
            first = 1
            while lines := list(islice(stream, LINES_PER_CHUNK)):
                if max(lengths := list(map(len, lines))) == MAX_LINE_LENGTH:
                    row = first + lengths.index(MAX_LINE_LENGTH)
                    raise TableError(f"{path}, row {row}: the line is too long to be an entry.")
                stored.check_unpacked(n_bytes := n_bytes + sum(lengths))
                yield first, lines
                first += len(lines)
                bar.advance(len(lines))
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise TableError(f"{path} cannot be read: {error}") from error
