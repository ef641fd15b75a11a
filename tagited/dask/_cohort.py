"""A cohort whose tensor, labels and covariates stay on the workers, as a `Cohort` in each block."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, Future, get_client
from numpy.typing import NDArray

from .._checks import check_whole
from .._model import Vocabulary
from .._tables import (
    Kind,
    LabelFormat,
    TableError,
    clean_texts,
    find_columns,
    is_named,
    listed,
    positions_of,
    read_keys,
    sorted_keys,
)
from .._tensor import (
    BLANK,
    Origin,
    code_axes,
    describe_size,
    join_parts,
    keep_entries,
    recode,
    regroup,
    restrict,
    split_by_part,
    split_unpaired,
)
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
    as_table,
    find_covariates,
    find_formats,
    find_separate_parts,
    find_stating_columns,
    join_covariates,
    join_labels,
    read_partition,
)
from ._blocks import map_blocks, run_on_blocks, sum_blocks
from ._shuffle import as_dask_frame, block_numbers, merge_pieces, shuffle, spread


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

    blocks: list[Future]
    vocabulary: Vocabulary
    n_patients: int
    nnz: int
    left_out: dict[str, float]
    n_threads: int
    targets: dict[str, int] = field(default_factory=dict)
    formats: dict[str, LabelFormat] = field(default_factory=dict)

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
        lookups = self._read_lookups(table, [*names, *stating], patient, "labels")
        formats = run_on_blocks(
            lookups,
            lambda blocks: find_formats(blocks, names, kind, positive, "The table of labels"),
        )
        blocks = map_blocks(join_labels, self.blocks, lookups, formats=formats)
        n_patients, known = sum_blocks(_count_labelled, blocks)
        return replace(
            self,
            blocks=blocks,
            n_patients=n_patients,
            targets=known,
            formats=self.formats | formats,
        )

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
        header = list(map(str, table.source.columns))
        text = [*listed(text), *map(str, table.source.select_dtypes("category").columns)]
        lookups = self._read_lookups(table, names, patient, "covariates")
        categories = run_on_blocks(
            lookups, lambda blocks: find_covariates(blocks, names, header, text, listed(numeric))
        )
        blocks = map_blocks(join_covariates, self.blocks, lookups, categories=categories)
        sum_blocks(_count_labelled, blocks)  # so that a refusal comes now
        return replace(self, blocks=blocks)

    def __repr__(self) -> str:
        size = describe_size(self.shape, self.modes, self.nnz)
        return f"<ClusterCohort: {size}, {len(self.blocks)} blocks>"

    def _read_lookups(
        self, table: Table, columns: list[str], patient: str | None, role: str
    ) -> list[Future]:
        """Return a table's rows in the same blocks as their patients."""
        patient = patient or self.modes[0]
        if not columns or is_named(patient, columns):
            raise ValueError(f"Name the columns of the {role}, without the id, not {columns}.")
        columns = [patient, *columns]
        client = self.blocks[0].client
        n_blocks = len(self.blocks)
        frame = _narrowed(table, Scan(_header(table), columns, role).wanted)
        pieces = shuffle(
            client, frame, partial(_split_rows, patient=patient, n_blocks=n_blocks), n_blocks
        )
        read = partial(_lookup, options=replace(table, source=None), columns=columns, role=role)
        lookups = spread(client, read, pieces)
        choice, n_shared = sum_blocks(_compare, self.blocks, lookups)
        choice.check(f"The table of {role}")
        if not n_shared:
            raise TableError(f"The table of {role} shares no patient with the cohort.")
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
    names = list(modes)[1:]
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
    *pieces, accounts = shuffle(client, _narrowed(rows, header.columns), split, n_blocks + 1)
    blocks = spread(client, merge_pieces, pieces)
    del pieces  # which the workers may now drop, once they are merged
    seen = sum(client.gather(accounts), header)
    seen.choice.check("The table of events")
    groups = {}
    for name, codes in sum_blocks(_list_codes, blocks).items():
        found = groupings[name].find_groups(list(codes), rows.verbatim)
        groups[name] = dict(zip(codes, found, strict=True))
    excluded = sum_blocks(_count_excluded, blocks, groups=groups)
    blocks = map_blocks(_group_codes, blocks, groups=groups)
    labels = {
        name: sorted_keys(set(codes)) for name, codes in sum_blocks(_list_codes, blocks).items()
    }
    left_out = dict(seen.left_out + excluded)
    if not any(map(len, labels.values())):
        if parts or not (separate := find_separate_parts(seen.together, list(modes))):
            raise TableError(f"The table has no events. Left out: {left_out or 'nothing'}.")
        options: dict[str, Any] = {"rollup": rollup, "n_blocks": n_blocks, "client": client}
        return read_events(table, modes, count, parts=separate, systems=systems, **options)

    rollups = {name: groupings[name].trim(labels[name]) for name in names}
    origin = replace(layout._origin, rollups=rollups, systems=stated, is_verbatim=rows.verbatim)
    widen = partial(_widen, labels=labels, origin=origin, is_closed=notes.is_closed)
    blocks = map_blocks(widen, blocks)
    n_patients, nnz, n_events = sum_blocks(_count_events, blocks)
    vocabulary = Vocabulary.of(widen(Cohort(layout, Account())).X)
    return ClusterCohort(
        blocks,
        replace(vocabulary, unknown_share=excluded.total() / (excluded.total() + n_events)),
        n_patients,
        nnz,
        left_out,
        n_threads=max(min(threads.values()) // math.ceil(n_blocks / len(threads)), 1),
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


def _split_events(rows: pd.DataFrame, read: Callable, options: Table, n_blocks: int) -> list:
    """Return a partition's tensor for each block, and then what its rows showed."""
    try:
        X, seen = read(replace(options, source=rows))
    except TableError as error:
        raise TableError(f"In one partition of {error}") from None
    numbers = block_numbers(X.ids, n_blocks)
    return [*(X[numbers == block] for block in range(n_blocks)), seen]


def _list_codes(block: Cohort) -> dict[str, Counter[str]]:
    return {
        part.modes[axis]: Counter(filter(None, part._code_labels[axis - 1]))
        for part, axis in code_axes(block.X)
    }


def _count_excluded(block: Cohort, groups: dict[str, dict[str, str]]) -> Counter[str]:
    """Count the events that each code map takes out of the tensor."""
    excluded = Counter[str]()
    for part in block.X.parts:
        paired = restrict(join_parts([part]), [labels != BLANK for labels in part._code_labels])
        for axis, name in enumerate(part.modes[1:]):
            is_kept = np.array(
                [bool(groups[name].get(code)) for code in part._code_labels[axis]], bool
            )
            entries = is_kept[paired.codes[:, axis]]
            excluded[EXCLUDED.format(name)] += paired.counts[~entries].sum().item()
            paired = keep_entries(paired, entries)
    return excluded


def _group_codes(block: Cohort, groups: dict[str, dict[str, str]]) -> Cohort:
    grouped = (
        [groups[part.modes[axis]].get(code, BLANK) for code in part._code_labels[axis - 1]]
        for part, axis in code_axes(block.X)
    )
    parts = map(regroup, block.X.parts, split_by_part(block.X, grouped))
    return replace(block, X=join_parts(list(map(split_unpaired, parts))))


def _widen(block: Cohort, labels: dict[str, NDArray], origin: Origin, is_closed: bool) -> Cohort:
    """Return a block over the whole cohort's codes."""
    parts = []
    for part in block.X.parts:
        codes = [labels[name] for name in part.modes[1:]]
        part = recode(part, list(map(positions_of, part._code_labels, codes)), codes)
        parts.append(part._with(_origin=origin))
    return replace(block, X=join_parts(parts), is_closed=is_closed)


def _count_events(block: Cohort) -> tuple[int, int, float]:
    return len(block.X), block.X.nnz, block.X.all_events.sum()


def _count_labelled(block: Cohort) -> tuple[int, dict[str, int]]:
    return len(block.X), {name: int(target.labeled.sum()) for name, target in block.targets.items()}


def _split_rows(rows: pd.DataFrame, patient: str, n_blocks: int) -> list[pd.DataFrame]:
    place = find_columns([patient], list(map(str, rows.columns)), "The table")[patient]
    ids = read_keys(clean_texts(rows.iloc[:, place].tolist()), "", "id")[0]
    numbers = block_numbers(ids, n_blocks)
    return [rows[numbers == block] for block in range(n_blocks)]


def _lookup(pieces: list[pd.DataFrame], options: Table, columns: list[str], role: str) -> Lookup:
    table = replace(options, source=pd.concat(pieces, ignore_index=True))
    return Lookup(Scan(table, columns, f"{role} block's"), columns[0])


def _compare(block: Cohort, lookup: Lookup) -> tuple[RowChoice, int]:
    return lookup.scan.choice, int((lookup.find(block.ids) >= 0).sum())
