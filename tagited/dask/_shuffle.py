"""Opening a table as a Dask frame, and bringing each patient's rows together in one block."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import cycle
from operator import getitem
from typing import Any

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, Future

from .._tables import canonical_key, find_columns
from ..io import Table, as_table, find_partition_keys, is_table_file, refuse_transactional_table


def as_dask_table(table: Any, role: str) -> Table:
    """Return a `Table` whose source is a Dask frame, with a named index as a column."""
    table = as_table(table)
    if table.first_rows:
        raise ValueError("first_rows needs the rows in order, which a cluster does not keep.")
    frame = table.source
    if isinstance(frame, str | os.PathLike):
        frame = _read_parquet(os.fspath(frame))
    elif isinstance(frame, pd.DataFrame):
        levels = [name for name in frame.index.names if name not in [None, *frame.columns]]
        with dask.config.set({"dataframe.convert-string": False}):  # which would make b'E11' text
            frame = dd.from_pandas(frame.reset_index(levels).reset_index(drop=True), npartitions=1)
    elif not isinstance(frame, dd.DataFrame):
        raise TypeError(
            f"The {role} must be a Dask frame, a pandas frame or a path to Parquet, "
            f"not {type(frame).__name__}."
        )
    if frame.index.name not in [None, *frame.columns]:
        frame = frame.reset_index()
    return replace(table, source=frame)


def _read_parquet(path: str) -> dd.DataFrame:
    """Open a file, or a folder whose subfolders `key=value` add columns of text."""
    filesystem, root = fsspec.core.url_to_fs(path)
    files = [file for file in filesystem.find(root) if is_table_file(file.removeprefix(root))]
    if not files:
        raise FileNotFoundError(f"There is no file in {path}.")
    refuse_transactional_table(root, filesystem.glob)
    keys = {key for file in files for key in find_partition_keys(file.removeprefix(root))}
    schema = pa.schema([(key, pa.string()) for key in sorted(keys)])
    return dd.read_parquet(
        list(map(filesystem.unstrip_protocol, files)),
        dtype_backend="pyarrow",  # keeps long ids whole beside a missing one
        dataset={"partitioning": {"flavor": "hive", "schema": schema}} if keys else {},
        parquet_file_extension=None,  # Spark and Hive name files freely
    )


def drop_rows(table: Table) -> Table:
    """Return a table with the same columns and options, as an empty pandas frame."""
    return replace(table, source=dd.utils.make_meta(table.source))


def list_columns(frame: Any) -> list[str]:
    return list(map(str, frame.columns))


def shuffle(
    client: Client, table: Table, columns: list[str], split: Callable[[Table], list], n_pieces: int
) -> list[list[Future]]:
    """Call `split` on these columns of each partition, which must return `n_pieces` pieces.

    Return the futures of the pieces, indexed by [piece][partition].
    """
    frame = table.source
    positions = find_columns(columns, list_columns(frame), "The table").values()
    # The columns keep their order, by which a range of them is found.
    frame = frame[list(frame.columns[sorted(set(positions))])]
    options = replace(table, source=None)
    task = dask.delayed(lambda rows: split(replace(options, source=rows)))
    splits = client.compute(list(map(task, frame.to_delayed())))
    return [client.map(getitem, splits, [k] * len(splits), pure=False) for k in range(n_pieces)]


def split_by_block(rows: Any, ids: Iterable[str], n_blocks: int) -> list:
    """Split a frame's or a tensor's rows among the blocks, by the hash of each row's id.

    007 and 7 share a block, so that a join can see both.
    """
    keys = np.array(list(map(canonical_key, ids)), object)
    blocks = pd.util.hash_array(keys, categorize=False) % np.uint64(n_blocks)
    return [rows[blocks == k] for k in range(n_blocks)]


def build_blocks(client: Client, function: Callable, inputs: Sequence[Any]) -> list[Future]:
    """Submit `function(input)` for each input, to the workers in turn.

    Dask then runs each later step on the worker that has its block.
    """
    addresses = cycle(sorted(client.nthreads()))
    return [
        client.submit(
            function, pieces, workers=[next(addresses)], allow_other_workers=True, pure=False
        )
        for pieces in inputs
    ]
