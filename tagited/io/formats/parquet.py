"""Parquet files."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from ..._tables import TableError
from .source import BATCH_ROWS, Batch, Source
from .stored import Stored


class ParquetSource(Source):
    """A file, with a constant column for each folder `key=value` that it lies in."""

    def __init__(self, stored: Stored, partition_keys: dict[str, str]) -> None:
        self.stored = stored
        self.name = str(stored)
        self.constants = partition_keys
        with stored.open_seekable() as file:
            self.stored_names = self._open(file).schema_arrow.names
        self.names = [
            *(n for n in partition_keys if n not in self.stored_names),
            *self.stored_names,
        ]

    def read(self, places: Mapping[str, int]) -> Iterator[Batch]:
        names = {wanted: self.names[place] for wanted, place in places.items()}
        stored = [name for name in self.stored_names if name in names.values()]
        with self.stored.open_seekable() as file:
            yield from self.number_rows(
                {
                    wanted: batch[name]
                    if name in stored
                    else pa.repeat(self.constants[name], len(batch))
                    for wanted, name in names.items()
                }
                for batch in self._open(file).iter_batches(BATCH_ROWS, columns=stored)
            )

    def _open(self, file: pa.NativeFile) -> pq.ParquetFile:
        try:
            # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816. UUID is an extension.
            return pq.ParquetFile(
                file,
                coerce_int96_timestamp_unit="us",
                arrow_extensions_enabled=True,
                pre_buffer=False,
            )
        except pa.ArrowInvalid as error:
            raise TableError(f"{self.name} cannot be read as Parquet: {error}") from error
