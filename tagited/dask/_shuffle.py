"""Bringing each patient's rows together, from whichever partitions they are in."""

import os
from collections.abc import Callable, Sequence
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
from numpy.typing import NDArray

from .._tables import likeness
from .._tensor import CountTensor, join_parts
from .._types import Integers
from ..io import Account, Cohort, Numbering, find_partition_keys, is_table_file, refuse_logged_table


def as_dask_frame(source: Any, role: str) -> dd.DataFrame:
    """Return a Dask frame, a pandas frame or Parquet files as a Dask frame."""
    if isinstance(source, str | os.PathLike):
        source = _read_parquet(os.fspath(source))
    elif isinstance(source, pd.DataFrame):
        with dask.config.set({"dataframe.convert-string": False}):  # which would make b'E11' text
            source = dd.from_pandas(source.reset_index(drop=not any(source.index.names)), 1)
    elif not isinstance(source, dd.DataFrame):
        raise TypeError(
            f"The {role} must be a Dask frame, a pandas frame or a path to Parquet, "
            f"not {type(source).__name__}."
        )
    is_named = source.index.name is not None and source.index.name not in source.columns
    return source.reset_index() if is_named else source


def _read_parquet(path: str) -> dd.DataFrame:
    filesystem, root = fsspec.core.url_to_fs(path)
    inside = {file: file.removeprefix(root) for file in filesystem.find(root)}
    if not (files := [file for file in inside if is_table_file(inside[file])]):
        raise FileNotFoundError(f"There is no file in {path}.")
    refuse_logged_table(root, filesystem.glob)
    keys = sorted({key for file in files for key in find_partition_keys(inside[file])})
    schema = pa.schema([(key, pa.string()) for key in keys])
    dataset = {"partitioning": {"flavor": "hive", "schema": schema}} if keys else {}
    # Arrow's types keep long ids whole beside a missing one. Spark and Hive name files freely.
    return dd.read_parquet(
        list(map(filesystem.unstrip_protocol, files)),
        dtype_backend="pyarrow",
        dataset=dataset,
        parquet_file_extension=None,
    )


def shuffle(
    client: Client, frame: dd.DataFrame, split: Callable[[pd.DataFrame], list], n_pieces: int
) -> list[list[Future]]:
    """Split every partition into `n_pieces`, and return the first pieces, the second and so on."""
    splits = client.compute([dask.delayed(split)(part) for part in frame.to_delayed()])
    return [client.map(getitem, splits, [k] * len(splits), pure=False) for k in range(n_pieces)]


def block_numbers(ids: Sequence[str] | NDArray, n_blocks: int) -> Integers:
    """Return each patient's block. 007 and 7 share one, so that a join can see both."""
    forms = np.array(list(map(likeness, ids)), dtype=object)
    return pd.util.hash_array(forms, categorize=False) % np.uint64(n_blocks)


def spread(client: Client, function: Callable, inputs: Sequence[Any]) -> list[Future]:
    """Make a block from each input, on the workers in turn. Later steps follow their block."""
    addresses = cycle(sorted(client.nthreads()))
    return [
        client.submit(
            function, pieces, workers=[next(addresses)], allow_other_workers=True, pure=False
        )
        for pieces in inputs
    ]


def merge_pieces(pieces: Sequence[CountTensor]) -> Cohort:
    """Add up tensors by their labels, which come out sorted."""
    parts = zip(*(piece.parts for piece in pieces), strict=True)
    return Cohort(join_parts(list(map(_merged_part, parts))), Account())


def _merged_part(pieces: Sequence[CountTensor]) -> CountTensor:
    coords = np.empty((sum(piece.nnz for piece in pieces), pieces[0].ndim), np.int32)
    labels = []
    for mode in range(coords.shape[1]):
        numbering = Numbering()
        numbers = [numbering.add((piece.ids, *piece._code_labels)[mode]) for piece in pieces]
        texts, places = numbering.sort()
        renumberings = [places[piece_numbers] for piece_numbers in numbers]
        np.concatenate(
            [
                new[piece.codes[:, mode - 1] if mode else piece._entry_rows]
                for piece, new in zip(pieces, renumberings, strict=True)
            ],
            out=coords[:, mode],
        )
        labels.append(texts)
    counts = np.concatenate([piece.counts for piece in pieces])
    return CountTensor(coords, counts, labels=labels, modes=pieces[0].modes)
