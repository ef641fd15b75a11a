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

from .._checks import check_whole
from .._model import CodeMode, Vocabulary
from .._tables import (
    Coding,
    Kind,
    TableError,
    clean_texts,
    find_columns,
    name_key,
    positions_of,
    read_keys,
    sorted_keys,
)
from .._tensor import CountTensor, Origin, joined_parts
from ..io import (
    EXCLUDED,
    Account,
    Cohort,
    Columns,
    Lookup,
    Notes,
    RowChoice,
    Scan,
    Table,
    Target,
    as_table,
    find_codings,
    find_covariates,
    find_separate_parts,
    find_stating_columns,
    join_covariates,
    join_labels,
    listed,
    read_partition,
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
    is_closed: bool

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
        names = listed(targets)
        table = _distributed(table, "labels")
        stating = find_stating_columns(names, list(map(str, table.source.columns)))
        lookups = self._lookups(table, [*names, *stating], patient, "labels")
        codings = find_codings(lookups, names, kind, positive, "The table of labels")
        blocks, (n_shared, n_patients, known) = self.blocks.join(
            _labelled, lookups, codings, self.is_closed
        )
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
        numeric: str | Sequence[str] = (),
    ) -> Self:
        """Return this cohort with covariates, as `Cohort.with_covariates` does."""
        names = listed(columns)
        table = _distributed(table, "covariates")
        if set(map(name_key, names)) & set(map(name_key, self.targets)):
            raise ValueError(f"An outcome cannot be among the covariates {names}.")
        header = list(map(str, table.source.columns))
        text = [*listed(text), *map(str, table.source.select_dtypes("category").columns)]
        lookups = self._lookups(table, names, patient, "covariates")
        categories = find_covariates(lookups, names, header, text, listed(numeric))
        blocks, n_shared = self.blocks.join(_with_covariates, lookups, categories)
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
        frame = _narrowed(table, Scan(_header(table), columns, role).wanted)
        split = partial(_split_rows, patient=patient, n_blocks=n_blocks)
        pieces = shuffled(client, frame, split, n_blocks)
        read = partial(_lookup, options=replace(table, source=None), columns=columns, role=role)
        lookups = ClusterBlocks.spread(client, read, pieces, _workers(client, n_blocks))
        lookups.sum(_choice).check(f"The table of {role}")
        return lookups


def read_events(
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
    count: str | None = None,
    *,
    parts: Sequence[Sequence[str]] | None = None,
    systems: Mapping[str, str] | None = None,
    rollup: Mapping[str, Any] | None = None,
    n_blocks: int | None = None,
    client: Client | None = None,
) -> ClusterCohort:
    """Count a table's rows by patient and codes, on the workers.

    Parameters
    ----------
    table : Dask frame, the path of a Parquet folder that every worker can read, or a Table of one
        A patient's rows may be in any partitions.
    modes, count, parts, systems, rollup
        As for `tagited.io.read_events`.
    n_blocks : int, optional
        By default one per worker, which is fastest. More take less memory to build.
    client : Client, optional
        By default the current one.
    """
    patient, *names = modes
    rows = _distributed(table, "events")
    notes = Notes.read_beside(table, names)
    groupings = notes.plan_groupings(names, rollup, systems)
    stated = {name: system for name in names if (system := groupings[name].system)}
    read = partial(
        read_partition, modes=modes, count=count, parts=parts, systems=[*stated.values()]
    )
    layout, header = read(_header(rows))
    client = client or get_client()
    threads = client.nthreads()
    if not threads:
        raise ValueError("The cluster has no workers yet: call client.wait_for_workers(n) first.")
    n_blocks = len(threads) if n_blocks is None else n_blocks
    check_whole("n_blocks", n_blocks, 1)

    split = partial(_split_events, read=read, options=replace(rows, source=None), n_blocks=n_blocks)
    *pieces, accounts = shuffled(client, _narrowed(rows, header.columns), split, n_blocks + 1)
    tensors = ClusterBlocks.spread(client, merged, pieces, _workers(client, n_blocks))
    del pieces  # which the workers may now drop, once they are merged
    found, seen = tensors.sum(_codes), sum(client.gather(accounts), header)
    seen.choice.check("The table of events")
    if not any(found):
        if parts or not (separate := find_separate_parts(seen.together, list(modes))):
            left_out = dict(seen.left_out) or "none"
            raise TableError(f"The table has no events. Rows left out: {left_out}.")
        options: dict[str, Any] = {"rollup": rollup, "n_blocks": n_blocks, "client": client}
        return read_events(table, modes, count, parts=separate, systems=systems, **options)

    groups = {
        name: dict(zip(raw, groupings[name].find_groups(list(raw), rows.verbatim), strict=True))
        for name, raw in zip(layout.all_modes[1:], found, strict=True)
    }
    kept, excluded = tensors.sum(_count_groups, groups)
    if not any(kept.values()):
        raise TableError(f"The table has no events. Left out: {dict(excluded)}.")
    code_modes = {}
    for name in groups:
        codes = sorted_keys(set(kept[name]))
        rules = groupings[name].trim(codes)
        code_modes[name] = CodeMode(name, len(codes), codes, rules, system=stated.get(name))
    origin = Origin(columns=layout.origin.columns, systems=stated, is_verbatim=rows.verbatim)
    blocks, (n_patients, nnz, n_events) = tensors.step(_block, groups, code_modes, origin)
    n_excluded = excluded.total()
    by_part = tuple(tuple(code_modes[name] for name in part.modes[1:]) for part in layout.parts)
    return ClusterCohort(
        blocks,
        Vocabulary(patient, by_part, (count,) * len(by_part), n_excluded / (n_excluded + n_events)),
        n_patients,
        nnz,
        left_out=dict(seen.left_out + excluded),
        targets={},
        n_threads=max(min(threads.values()) // math.ceil(n_blocks / len(threads)), 1),
        codings={},
        is_closed=notes.is_closed,
    )


def _distributed(table: Any, role: str) -> Table:
    if as_table(table).first_rows:
        raise ValueError("first_rows needs the rows in order, which a cluster does not keep.")
    return replace(as_table(table), source=as_dask_frame(as_table(table).source, role))


def _header(table: Table) -> Table:
    return replace(table, source=dd.utils.make_meta(table.source))


def _narrowed(table: Table, columns: list[str]) -> dd.DataFrame:
    """Return these columns in the table's order, by which a range of them is found."""
    names = table.source.columns
    places = find_columns(columns, list(map(str, names)), "The table").values()
    return table.source[list(names[sorted(set(places))])]


def _workers(client: Client, n_blocks: int) -> list[str]:
    addresses = sorted(client.nthreads())
    return [addresses[block % len(addresses)] for block in range(n_blocks)]


def _check_shared(n_shared: int, role: str) -> None:
    if not n_shared:
        raise TableError(f"The table of {role} shares no patient with the cohort.")


def _split_events(rows: pd.DataFrame, read: Callable, options: Table, n_blocks: int) -> list:
    """Return a partition's tensor for each block, and then what its rows showed."""
    try:
        X, seen = read(replace(options, source=rows))
    except TableError as error:
        raise TableError(f"In one partition of {error}") from None
    numbers = block_numbers(X.ids, n_blocks)
    return [*(X[numbers == block] for block in range(n_blocks)), seen]


def _codes(X: CountTensor) -> list[Counter]:
    return [Counter(codes.tolist()) for part in X.parts for codes in labels_of(part)[1:]]


def _count_groups(
    X: CountTensor, groups: dict[str, dict[str, str]]
) -> tuple[dict[str, Counter], Counter]:
    """Return the groups that some event keeps, and the events that each code map excludes."""
    kept = {}
    excluded = Counter[str]()
    for part in X.parts:
        is_kept = np.ones(part.nnz, bool)
        axes = list(zip(part.modes[1:], labels_of(part)[1:], part.codes.T, strict=True))
        for name, raw, codes in axes:
            is_excluded = np.array([not groups[name][code] for code in raw], bool)[codes]
            excluded[EXCLUDED.format(name)] += part.counts[is_kept & is_excluded].sum().item()
            is_kept &= ~is_excluded
        for name, raw, codes in axes:
            used = np.flatnonzero(np.bincount(codes[is_kept]))
            kept[name] = Counter(groups[name][code] for code in raw[used])
    return kept, +excluded


def _block(
    X: CountTensor,
    groups: dict[str, dict[str, str]],
    code_modes: dict[str, CodeMode],
    origin: Origin,
) -> tuple[CohortBlock, tuple[int, int, float]]:
    """Return a tensor over the whole cohort's codes."""
    parts = []
    for part in X.parts:
        names = part.modes[1:]
        given = labels_of(part)[1:]
        codes = [code_modes[name].labels for name in names]
        places = [
            positions_of([groups[name][code] for code in raw], known)
            for name, raw, known in zip(names, given, codes, strict=True)
        ]
        is_unmoved = all(
            np.array_equal(p, range(len(c))) for p, c in zip(places, codes, strict=True)
        )
        part = copy.copy(part) if is_unmoved else part.recoded(places, codes)
        part.labels = (part.ids, *codes)
        part.origin = replace(origin, rollups={name: code_modes[name].rollup for name in names})
        parts.append(part)
    X = joined_parts(parts)
    return CohortBlock(X, {}), (len(X), X.nnz, X.all_events.sum())


def _split_rows(rows: pd.DataFrame, patient: str, n_blocks: int) -> list[pd.DataFrame]:
    place = find_columns([patient], list(map(str, rows.columns)), "The table")[patient]
    ids = read_keys(clean_texts(rows.iloc[:, place].tolist()), "", "id")[0]
    numbers = block_numbers(ids, n_blocks)
    return [rows[numbers == block] for block in range(n_blocks)]


def _choice(lookup: Lookup) -> RowChoice:
    return lookup.scan.choice


def _lookup(pieces: list[pd.DataFrame], options: Table, columns: list[str], role: str) -> Lookup:
    table = replace(options, source=pd.concat(pieces, ignore_index=True))
    return Lookup(Scan(table, columns, f"{role} block's"), columns[0])


def _labelled(
    pair: tuple[CohortBlock, Lookup], codings: dict[str, Coding], is_closed: bool
) -> tuple[CohortBlock, tuple[int, int, list[int]]]:
    block, lookup = pair
    cohort = Cohort(block.tensor, Account(), targets=block.targets, is_closed=is_closed)
    X, targets, n_shared = join_labels(cohort, lookup, codings)
    return CohortBlock(X, targets), (
        n_shared,
        len(X),
        [targets[name].labeled.sum() for name in codings],
    )


def _with_covariates(
    pair: tuple[CohortBlock, Lookup], categories: Mapping
) -> tuple[CohortBlock, int]:
    X, n_shared = join_covariates(pair[0].tensor, pair[1], categories)
    return CohortBlock(X, pair[0].targets), n_shared
