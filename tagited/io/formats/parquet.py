"""Parquet files."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from ..._tables import TableError
from .source import Batch, Source
from .stored import StoredFile

BATCH_ROWS = 1 << 17


class ParquetSource(Source):
    """A Parquet file, with a constant column for each folder `key=value` in its path."""

    def __init__(self, stored: StoredFile, partition_keys: dict[str, str]) -> None:
        self.stored = stored
        self.name = str(stored)
        with stored.open_seekable() as file:
            names = self._open(file).schema_arrow.names
        self.constants = {key: value for key, value in partition_keys.items() if key not in names}
        self.names = [*self.constants, *names]

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        names = {wanted: self.names[i] for wanted, i in positions.items()}
        in_file = list(set(names.values()).difference(self.constants))
        with self.stored.open_seekable() as file:
            yield from self.number_rows(
                {wanted: self._take_column(batch, name) for wanted, name in names.items()}
                for batch in self._open(file).iter_batches(BATCH_ROWS, columns=in_file)
            )

    def _take_column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """Return a column of the file, or a partition key's value in every row."""
        if name in self.constants:
            return pa.repeat(self.constants[name], len(batch))
        return batch[name]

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
