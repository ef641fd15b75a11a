"""The .tns format: a line per entry, of indices that start at 1 and then the value."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from numbers import Integral
from pathlib import Path

import numpy as np
import pyarrow as pa

from .._progress import Progress
from .._tables import MAX_COUNT, TableError, shorten
from .._tensor import CountTensor, Tally
from .._types import FilePath, Floats
from .formats import SNIFF_BYTES, StoredFile, check_path, detect_encoding

# One wild index could cost gigabytes: a model has a row for every index, and the tensor itself an
# offset for every patient. Beyond these sizes, the user must confirm them with `shape`.
MAX_IMPLIED_SIZE = 30_000_000
MAX_EMPTY_PATIENTS = 1_000_000
MAX_PATIENTS_PER_ENTRY = 10
MAX_ORDER = 64
HEADER_LINES = 4  # `sptensor`, the order, the shape and the number of entries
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
    chunks = _read_chunks(path, progress)
    line_numbers, lines = next(chunks, ([], []))
    n_stated = None
    first_index = 1
    if lines and lines[0].lstrip().startswith("sptensor"):
        if "indices-start-at-zero" in lines[0]:
            first_index = 0
        stated_shape, n_stated = _parse_header(lines[1:HEADER_LINES], path)
        shape = stated_shape if shape is None else shape
        del line_numbers[:HEADER_LINES], lines[:HEADER_LINES]
    if not lines:  # the header was all that the first chunk had
        line_numbers, lines = next(chunks, ([], []))
    if not lines:
        raise TableError(f"{path} has no entries.")

    if shape is None:
        order = len(lines[0].partition("#")[0].split()) - 1
        max_sizes = np.array(MAX_IMPLIED_SIZE)
        limit_description = f"{MAX_IMPLIED_SIZE:,}; if that is right, pass `shape`"
    else:
        order = len(shape)
        if order < 2 or not all(isinstance(size, Integral) for size in shape):
            raise ValueError(f"shape must be two or more whole numbers, not {shape!r}.")
        max_sizes = np.minimum(shape, np.iinfo(np.int32).max)
        limit_description = f"the shape {shape}"
    tally = Tally(order)
    n_entries = 0
    chunks = chain([(line_numbers, lines)], chunks)
    for line_numbers, lines in chunks:
        entries = _parse_entries(lines, order)
        indices = entries[:, :-1] - first_index
        counts = entries[:, -1]
        is_index = (indices >= 0) & (indices == np.floor(indices))
        is_count = (counts >= 0) & (counts <= MAX_COUNT)
        faults = {
            "is not indices and a value, as many as the tensor needs": np.isnan(entries).all(1),
            f"has an index that is not a whole number from {first_index}": ~is_index.all(1),
            f"has an index above {limit_description}": (indices >= max_sizes).any(1),
            f"has no count from 0 to {MAX_COUNT:g}": ~is_count,
        }
        for cause, is_faulty in faults.items():
            if is_faulty.any():
                i = is_faulty.argmax()
                raise TableError(
                    f"{path}, row {line_numbers[i]}: {shorten(lines[i].strip())!r} {cause}."
                )
        tally.add([column.astype(np.int32) for column in indices.T], counts)
        n_entries += len(counts)
    if n_stated not in (None, n_entries):
        raise TableError(f"{path} has {n_entries:,} entries, but its header says {n_stated:,}.")

    *columns, counts = tally.finish()
    last_patient = columns[0].max()
    if shape is None and last_patient >= MAX_EMPTY_PATIENTS + MAX_PATIENTS_PER_ENTRY * len(counts):
        raise TableError(
            f"{path} has the first index {last_patient + 1:,} but only {len(counts):,} entries; "
            "if that is right, pass `shape`."
        )
    return CountTensor(np.column_stack(columns), counts, shape)


def _parse_header(lines: list[str], path: Path) -> tuple[list[int], int]:
    """Return the shape and the number of entries, from the three lines after `sptensor`."""
    with suppress(ValueError):
        [order], shape, [n_entries] = (list(map(int, line.split())) for line in lines)
        if len(shape) == order:
            return shape, n_entries
    raise TableError(
        f"{path}: `sptensor` must be followed by lines with the order, the shape and the "
        "number of entries."
    )


def _parse_entries(lines: list[str], order: int) -> Floats:
    """Return an array of shape (lines, order + 1): each line's indices, and then its value.

    If a line is malformed, bisect to find it. The array then ends there, with a row of NaN.
    """
    if 2 <= order <= MAX_ORDER:
        with suppress(ValueError):
            entries = np.loadtxt(lines, ndmin=2)
            if entries.shape == (len(lines), order + 1):
                return entries
    if len(lines) == 1:
        return np.full((1, np.clip(order, 2, MAX_ORDER) + 1), np.nan)
    half = len(lines) // 2
    first_half = _parse_entries(lines[:half], order)
    if np.isnan(first_half[-1]).all():
        return first_half
    return np.vstack([first_half, _parse_entries(lines[half:], order)])


def _read_chunks(path: Path, progress: bool) -> Iterator[tuple[list[int], list[str]]]:
    """Yield row numbers and their lines, without the blank lines and the comments."""
    stored = StoredFile(path)
    try:
        with stored.open() as file:
            encoding = detect_encoding(file.read(SNIFF_BYTES), stored)
        with stored.open() as file, Progress(f"reading {path}", None, progress, " rows") as bar:
            text = io.TextIOWrapper(file, encoding)
            stream = iter(lambda: text.readline(MAX_LINE_LENGTH), "")
            first_line_number = 1
            n_characters = 0
            while lines := list(islice(stream, LINES_PER_CHUNK)):
                lengths = list(map(len, lines))
                if MAX_LINE_LENGTH in lengths:
                    line_number = first_line_number + lengths.index(MAX_LINE_LENGTH)
                    raise TableError(
                        f"{path}, row {line_number}: the line is too long to be an entry."
                    )
                n_characters += sum(lengths)
                stored.check_unpacked_size(n_characters)
                numbered = enumerate(lines, first_line_number)
                filled = {i: line for i, line in numbered if line.partition("#")[0].strip()}
                if filled:
                    yield list(filled), list(filled.values())
                first_line_number += len(lines)
                bar.advance(len(lines))
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise TableError(f"{path} cannot be read: {error}") from error
