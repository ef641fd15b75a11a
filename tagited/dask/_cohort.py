"""A cohort whose tensor, labels and covariates stay on the workers."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, get_client
from numpy.typing import NDArray

from .._checks import check_whole
from .._model import CodeMode, Vocabulary
from .._tensor import (
    CountTensor,
    Origin,
    RollUp,
    TableError,
    checked_rollup,
    find_columns,
    name_key,
    positions_of,
    read_keys,
    settled,
    sorted_keys,
    texts,
    trimmed,
)
from ..io import (
    Coding,
    Kind,
    Ledger,
    Lookup,
    Scan,
    Table,
    Target,
    as_table,
    earlier_rollups,
    excluded_rows,
    joined_labels,
    listed,
    read_partition,
    stating_columns,
    with_covariates,
)
from ._blocks import ClusterBlocks
from ._shuffle import as_dask_frame, block_numbers, labels_of, merged, shuffled


class CohortBlock(NamedTuple):
    """Some of a cohort's patients."""

    tensor: CountTensor
    targets: dict[str, Target]


@dataclass(frozen=True, eq=False, repr=False)
class ClusterCohort:
    """What `read_events` returns. The workers hold it for as long as this object lives.

    Attributes
    ----------
    shape, nnz, modes
        As for a CountTensor.
    left_out : dict
        How many rows of events were left out for each cause.
    targets : dict
        For each outcome, how many patients have a known value.
    n_threads : int
        The kernel threads that each block is entitled to.
    """

    blocks: ClusterBlocks[CohortBlock]
    vocabulary: Vocabulary
    n_patients: int
    nnz: int
    left_out: dict[str, float]
    targets: dict[str, int]
    n_threads: int
    codings: dict[str, Coding]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_patients, *self.vocabulary.layout.shapes[0])

    @property
    def modes(self) -> tuple[str, ...]:
        return self.vocabulary.modes

    def with_labels(
        self,
        table: Any,
        targets: str | Sequence[str],
        *,
        patient: str | None = None,
        kind: Kind | None = None,
        positive: str | None = None,
    ) -> Self:
        """Return this cohort with outcomes, read and joined as by `Cohort.with_labels`."""
        names, table = listed(targets), _distributed(table, "labels")
        stating = stating_columns(names, list(map(str, table.source.columns)))
        lookups = self._lookups(table, [*names, *stating], patient, "labels")
        codings = {
            name: Coding.of_outcome(lookups, name, kind, positive, "The table of labels")
            for name in names
        }
        blocks, (n_shared, n_patients, known) = self.blocks.join(_labelled, lookups, codings)
        _check_shared(n_shared, "labels")
        counts = self.targets | dict(zip(codings, map(int, known), strict=True))
        codings = self.codings | codings
        return replace(self, blocks=blocks, n_patients=n_patients, targets=counts, codings=codings)

    def with_covariates(
        self,
        table: Any,
        columns: str | Sequence[str],
        *,
        patient: str | None = None,
        text: str | Sequence[str] = (),
    ) -> Self:
        """Return this cohort with covariates, as `Cohort.with_covariates` does."""
        names, table = listed(columns), _distributed(table, "covariates")
        if set(map(name_key, names)) & set(map(name_key, self.targets)):
            raise ValueError(f"An outcome cannot be among the covariates {names}.")
        categorical = table.source.select_dtypes("category").columns
        as_text = set(map(name_key, [*listed(text), *map(str, categorical)]))
        lookups = self._lookups(table, names, patient, "covariates")
        codings = [Coding.of_covariate(lookups, name, name_key(name) in as_text) for name in names]
        blocks, n_shared = self.blocks.join(_with_covariates, lookups, codings)
        _check_shared(n_shared, "covariates")
        return replace(self, blocks=blocks)

    def __repr__(self) -> str:
        sizes = " × ".join(f"{n:,} {name}" for n, name in zip(self.shape, self.modes, strict=True))
        return f"<ClusterCohort: {sizes}, {self.nnz:,} nonzeros, {len(self.blocks.futures)} blocks>"

    def _lookups(
        self, table: Table, columns: list[str], patient: str | None, role: str
    ) -> ClusterBlocks[Lookup]:
        """Return a table's rows in the same blocks as their patients."""
        patient, client = patient or self.modes[0], self.blocks.client
        if not columns or name_key(patient) in map(name_key, columns):
            raise ValueError(f"Name the columns of the {role}, without the id, not {columns}.")
        columns, n_blocks = [patient, *columns], len(self.blocks.futures)
        frame, options = _narrowed(table, columns, role)
        pieces = shuffled(client, frame, partial(_split_rows, n_blocks=n_blocks), n_blocks)
        read = partial(_lookup, options=options, columns=columns, role=role)
        return ClusterBlocks.spread(client, read, pieces, _workers(client, n_blocks))


def read_events(
    table: Any,
    modes: Sequence[str],
    count: str | None = None,
    *,
    rollup: RollUp | None = None,
    n_blocks: int | None = None,
    client: Client | None = None,
) -> ClusterCohort:
    """Count a table's rows by patient and codes, on the workers.

    Parameters
    ----------
    table : Dask frame, the path of a Parquet folder that every worker can read, or a Table of one
        A patient's rows may be in any partitions.
    modes, count, rollup
        As for `tagited.io.read_events`.
    n_blocks : int, optional
        By default one per worker, which is fastest. More take less memory to build.
    client : Client, optional
        By default the current one.
    """
    if isinstance(modes, str | Mapping) or len(modes) < 2:
        raise ValueError(f"modes must name the patient and then each code, not {modes!r}.")
    client = client or get_client()
    threads = client.nthreads()
    if not threads:
        raise ValueError("The cluster has no workers yet: call client.wait_for_workers(n) first.")
    n_blocks = len(threads) if n_blocks is None else n_blocks
    check_whole("n_blocks", n_blocks, 1)

    rollup, earlier = checked_rollup(rollup, modes[1:]), earlier_rollups(table, modes[1:])
    columns = [*modes, *([count] if count else [])]
    frame, options = _narrowed(_distributed(table, "events"), columns, "events")
    read = partial(read_partition, modes=modes, count=count, rollup=rollup)
    split = partial(_split_events, read=read, options=options, n_blocks=n_blocks)
    *pieces, accounts = shuffled(client, frame, split, n_blocks + 1)
    tensors = ClusterBlocks.spread(client, merged, pieces, _workers(client, n_blocks))
    del pieces  # which the workers may now drop, once they are merged
    found, left_out = tensors.sum(_codes), sum(client.gather(accounts), Counter[str]())
    if not all(found):
        raise TableError(f"The table has no events. Rows left out: {dict(left_out) or 'none'}.")

    groups = [
        dict(zip(own, settled(list(own), rollup.get(mode)), strict=True))
        for mode, own in zip(modes[1:], found, strict=True)
    ]
    codes = tuple(sorted_keys(set(own.values())) for own in groups)
    rollups = tuple(
        trimmed([*earlier.get(mode, ()), *([rollup[mode]] if mode in rollup else [])], own)
        for mode, own in zip(modes[1:], codes, strict=True)
    )
    origin = Origin(dict(zip(modes[1:], rollups, strict=True)))
    blocks, (n_patients, nnz, n_events) = tensors.step(_block, groups, codes, origin)
    n_excluded = excluded_rows(left_out)
    dropped_share = n_excluded / (n_excluded + n_events)
    code_modes = tuple(map(CodeMode, modes[1:], map(len, codes), codes, rollups))
    return ClusterCohort(
        blocks,
        Vocabulary(modes[0], (code_modes,), (count,), dropped_share),
        n_patients,
        nnz,
        left_out=dict(left_out),
        targets={},
        n_threads=max(min(threads.values()) // math.ceil(n_blocks / len(threads)), 1),
        codings={},
    )


def _distributed(table: Any, role: str) -> Table:
    if as_table(table).first_rows:
        raise ValueError("first_rows needs the rows in order, which a cluster does not keep.")
    return replace(as_table(table), source=as_dask_frame(as_table(table).source, role))


def _narrowed(table: Table, columns: list[str], role: str) -> tuple[dd.DataFrame, Table]:
    """Return the columns that will be read, the patient's first, and the options to read with."""
    names = list(map(str, table.source.columns))
    places = find_columns([*columns, *table.choosing], names, f"The table of {role}").values()
    own = [table.source.columns[place] for place in dict.fromkeys(places)]
    return table.source[own], replace(table, source=None)


def _workers(client: Client, n_blocks: int) -> list[str]:
    addresses = sorted(client.nthreads())
    return [addresses[block % len(addresses)] for block in range(n_blocks)]


def _check_shared(n_shared: int, role: str) -> None:
    if not n_shared:
        raise TableError(f"The table of {role} shares no patient with the cohort.")


def _split_events(rows: pd.DataFrame, read: Callable, options: Table, n_blocks: int) -> list:
    """Return a partition's tensor for each block, and then its count of rows left out."""
    try:
        cohort = read(replace(options, source=rows))
    except TableError as error:
        raise TableError(f"In one partition of {error}") from None
    numbers = block_numbers(cohort.ids, n_blocks)
    pieces = [cohort.X[numbers == block] for block in range(n_blocks)]
    return [*pieces, Counter(cohort.account.left_out)]


def _codes(X: CountTensor) -> list[Counter]:
    return [Counter(codes.tolist()) for codes in labels_of(X)[1:]]


def _block(
    X: CountTensor, groups: list[dict[str, str]], codes: tuple[NDArray, ...], origin: Origin
) -> tuple[CohortBlock, tuple[int, int, float]]:
    """Return a tensor over the whole cohort's codes."""
    places = [
        positions_of([group[code] for code in own], known)
        for group, own, known in zip(groups, labels_of(X)[1:], codes, strict=True)
    ]
    X = (
        copy.copy(X)
        if all(map(np.array_equal, labels_of(X)[1:], codes))
        else X.recoded(places, codes)
    )
    X.origin = origin
    return CohortBlock(X, {}), (len(X), X.nnz, X.counts.sum())


def _split_rows(rows: pd.DataFrame, n_blocks: int) -> list[pd.DataFrame]:
    ids = read_keys(texts(rows.iloc[:, 0].tolist()), "", "id")[0]
    numbers = block_numbers(ids, n_blocks)
    return [rows[numbers == block] for block in range(n_blocks)]


def _lookup(pieces: list[pd.DataFrame], options: Table, columns: list[str], role: str) -> Lookup:
    table = replace(options, source=pd.concat(pieces, ignore_index=True))
    return Lookup(Scan(table, columns, Ledger(), f"{role} block's"), columns[0])


def _labelled(
    pair: tuple[CohortBlock, Lookup], codings: dict[str, Coding]
) -> tuple[CohortBlock, tuple[int, int, list[int]]]:
    (X, earlier), lookup = pair
    X, targets, n_shared = joined_labels(X, earlier, lookup, list(codings.values()))
    return CohortBlock(X, targets), (
        n_shared,
        len(X),
        [targets[name].labeled.sum() for name in codings],
    )


def _with_covariates(
    pair: tuple[CohortBlock, Lookup], codings: list[Coding]
) -> tuple[CohortBlock, int]:
    X, n_shared = with_covariates(pair[0].tensor, pair[1], codings)
    return CohortBlock(X, pair[0].targets), n_shared
