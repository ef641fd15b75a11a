"""The interface that every format implements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import name_key

MAX_ROWS_ABOVE_HEADER = 100

# One column of a batch. No Arrow type holds cells of mixed types, as a sheet has, so those come as
# a pair: the distinct cells, and each row's position among them.
Cells: TypeAlias = pa.Array | tuple[NDArray, NDArray]


class Batch(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[str, Cells]
    source: str  # the file's name, for messages
    row_numbers: Sequence[int]
    may_have_thousands_points: bool = False  # whether 1.234 may mean 1234 in this kind of file


class Source:
    """One file, sheet or frame. Its header is read when it is opened, and its rows on request."""

    name: str
    names: list[str]  # of the columns
    categorical: Sequence[str] = ()  # the columns that have a categorical type
    notes: tuple[str, ...] = ()  # for the account
    is_hidden = False  # only a sheet can be
    n_blank_rows = 0  # rows that were skipped, and so are in no batch

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        """Yield the rows. `positions` maps the name to give each column to its index in `names`."""
        raise NotImplementedError

    def number_rows(self, batches: Iterator[dict[str, pa.Array]]) -> Iterator[Batch]:
        """Yield each set of columns as a `Batch`, numbering the rows from 1."""
        first = 1
        for columns in batches:
            n_rows = max(map(len, columns.values()))
            yield Batch(columns, self.name, range(first, first + n_rows))
            first += n_rows

    def note_header(self, row: int) -> None:
        """Note the header's row number, unless it is the first row."""
        if row > 1:
            self.notes += (f"the header is row {row}; rows above it are skipped",)


Opener = Callable[[], list[Source]]  # a workbook or a zip may give several sources


def count_names(cells: Sequence[str], wanted: Sequence[str]) -> int:
    """Return how many of the wanted column names are among a row's cells."""
    return len(set(map(name_key, wanted)).intersection(map(name_key, cells)))
