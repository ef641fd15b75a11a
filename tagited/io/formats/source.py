"""What every format offers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from numpy.typing import NDArray

from ..._tables import name_key

BATCH_ROWS = 1 << 17
MAX_ROWS_ABOVE_HEADER = 100

# No Arrow type holds cells of mixed types, as a sheet has. Those come as `encode` gives them.
Cells: TypeAlias = pa.Array | tuple[NDArray, NDArray]


class Batch(NamedTuple):
    """Consecutive rows of one file."""

    columns: dict[str, Cells]
    source: str
    row_numbers: Sequence[int]
    has_thousands_points: bool = False  # whether the text 1.234 is commonly a thousand here


class Source:
    """One table: its columns' names, and then its rows."""

    name: str
    names: list[str]
    categorical: Sequence[str] = ()  # columns whose type says that they hold categories
    notes: Sequence[str] = ()
    is_hidden = False  # as a sheet may be
    n_blank_rows = 0  # that no batch has

    def read(self, places: Mapping[str, int]) -> Iterator[Batch]:
        """Yield the columns at these places, under these names."""
        raise NotImplementedError

    def number_rows(self, batches: Iterator[dict[str, pa.Array]]) -> Iterator[Batch]:
        first = 1
        for columns in batches:
            rows = range(first, first + len(next(iter(columns.values()))))
            yield Batch(columns, self.name, rows)
            first = rows.stop

    def note_header(self, row: int) -> None:
        if row > 1:
            self.notes = [*self.notes, f"the header is row {row}; rows above it are skipped"]


def count_names(cells: Sequence[str], wanted: Sequence[str]) -> int:
    """Return how many of the wanted names a row has. The header is the first row with the most."""
    return len(set(map(name_key, wanted)) & set(map(name_key, cells)))
