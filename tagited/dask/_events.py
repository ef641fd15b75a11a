"""Reading a table of events into blocks of patients that share one vocabulary."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, get_client
from numpy.typing import NDArray

from .._checks import check_whole
from .._model import Vocabulary
from .._tables import TableError, positions_of, sorted_keys
from .._tensor import BLANK, CountTensor, Origin, join_parts, recode, regroup, split_unpaired
from ..io import (
    EXCLUDED_BY_MAP,
    Account,
    Cohort,
    Columns,
    Notes,
    Numbering,
    Table,
    find_separate_parts,
    read_partition,
)
from ._blocks import map_blocks, sum_blocks
from ._cohort import ClusterCohort
from ._shuffle import as_dask_table, assign_blocks, build_blocks, drop_rows, shuffle

Groups = dict[str, dict[str, str]]  # by mode and code; BLANK if the code is left out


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
    code_modes = list(modes)[1:]
    events = as_dask_table(table, "events")
    notes = Notes.read_beside(table, code_modes)
    groupings = notes.plan_groupings(code_modes, rollup, systems)
    stated_systems = {mode: each.system for mode, each in groupings.items() if each.system}
    read = partial(
        read_partition, modes=modes, count=count, parts=parts, systems=[*stated_systems.values()]
    )
    # Reading no rows checks the arguments, and shows the tensor's parts and the columns to read.
    template, summary = read(drop_rows(events))
    client = client or get_client()
    threads = client.nthreads()
    if not threads:
        raise ValueError("The cluster has no workers yet: call client.wait_for_workers(n) first.")
    n_blocks = len(threads) if n_blocks is None else n_blocks
    check_whole("n_blocks", n_blocks, 1)

    split = partial(_split_partition, read=read, n_blocks=n_blocks)
    *pieces, summaries = shuffle(client, events, summary.columns, split, n_blocks + 1)
    blocks = build_blocks(client, _merge_pieces, pieces)
    del pieces  # so that the workers can drop them once they are merged
    summary = sum(client.gather(summaries), summary)
    summary.choice.check("The table of events")

    # A code's group can depend on all the others of its mode, so the client decides it.
    groups = {}
    for mode, codes in sum_blocks(_list_codes, blocks).items():
        found = groupings[mode].find_groups(list(codes), events.verbatim)
        groups[mode] = dict(zip(codes, found, strict=True))
    excluded = sum_blocks(_count_excluded, blocks, groups=groups)
    blocks = map_blocks(_group_codes, blocks, groups=groups)
    labels = {
        mode: sorted_keys(set(codes)) for mode, codes in sum_blocks(_list_codes, blocks).items()
    }
    left_out = dict(summary.left_out + excluded)
    if not any(map(len, labels.values())):
        separate_parts = find_separate_parts(summary.filled_modes, list(modes))
        if parts or not separate_parts:
            raise TableError(f"The table has no events. Left out: {left_out or 'nothing'}.")
        return read_events(
            table,
            modes,
            count,
            parts=separate_parts,
            systems=systems,
            rollup=rollup,
            n_blocks=n_blocks,
            client=client,
        )

    origin = replace(
        template._origin,
        rollups={mode: groupings[mode].trim(labels[mode]) for mode in code_modes},
        systems=stated_systems,
        is_verbatim=events.verbatim,
    )
    finish = partial(_finish_block, labels=labels, origin=origin, is_closed=notes.is_closed)
    blocks = map_blocks(finish, blocks)
    n_patients, nnz, n_events = sum_blocks(_measure_block, blocks)
    vocabulary = Vocabulary.of(finish(Cohort(template, Account())).X)
    blocks_per_worker = math.ceil(n_blocks / len(threads))
    return ClusterCohort(
        blocks,
        replace(vocabulary, unknown_share=excluded.total() / (excluded.total() + n_events)),
        n_patients,
        nnz,
        left_out,
        n_threads=max(min(threads.values()) // blocks_per_worker, 1),
    )


def _split_partition(partition: Table, read: Callable, n_blocks: int) -> list:
    """Return a partition's tensor for each block, and then its summary."""
    try:
        X, summary = read(partition)
    except TableError as error:
        raise TableError(f"In one partition of {error}") from None
    blocks = assign_blocks(X.ids, n_blocks)
    return [X[blocks == k] for k in range(n_blocks)] + [summary]


def _merge_pieces(pieces: Sequence[CountTensor]) -> Cohort:
    """Add up tensors by their labels, which come out sorted."""
    n_parts = len(pieces[0].parts)
    parts = [_merge_part([X.parts[n] for X in pieces]) for n in range(n_parts)]
    return Cohort(join_parts(parts), Account())


def _merge_part(pieces: Sequence[CountTensor]) -> CountTensor:
    modes = pieces[0].modes
    counts = np.concatenate([X.counts for X in pieces])
    coords = np.empty((len(counts), len(modes)), np.int32)
    labels = []
    for axis in range(len(modes)):
        numbering = Numbering()
        columns = []
        for X in pieces:
            numbers = numbering.add(X._code_labels[axis - 1] if axis else X.ids)
            columns.append(numbers[X.codes[:, axis - 1] if axis else X._entry_rows])
        sorted_labels, positions = numbering.sort()
        np.concatenate([positions[column] for column in columns], out=coords[:, axis])
        labels.append(sorted_labels)
    return CountTensor(coords, counts, labels=labels, modes=modes)


def _get_labels(part: CountTensor) -> list[tuple[str, NDArray]]:
    """Return each code mode's name and labels."""
    return list(zip(part.modes[1:], part._code_labels, strict=True))


def _list_codes(block: Cohort) -> dict[str, Counter[str]]:
    """Return each mode's codes, in a Counter because those add up over the blocks."""
    return {
        mode: Counter(filter(None, codes))
        for part in block.X.parts
        for mode, codes in _get_labels(part)
    }


def _count_excluded(block: Cohort, groups: Groups) -> Counter[str]:
    """Count the events that each code map takes out of the tensor, among those with all codes."""
    excluded: Counter[str] = Counter()
    for part in map(split_unpaired, block.X.parts):
        was_excluded = np.zeros(part.nnz, bool)
        for axis, (mode, codes) in enumerate(_get_labels(part)):
            is_excluded = np.array([groups[mode][code] == BLANK for code in codes], bool)
            entries = is_excluded[part.codes[:, axis]]
            cause = EXCLUDED_BY_MAP.format(mode)
            excluded[cause] = part.counts[entries & ~was_excluded].sum().item()
            was_excluded |= entries
    return excluded


def _group_codes(block: Cohort, groups: Groups) -> Cohort:
    """Replace the codes by their groups, and set aside the events that then lack one."""
    parts = []
    for part in block.X.parts:
        labels = []
        for mode, codes in _get_labels(part):
            labels.append([groups[mode].get(code, BLANK) for code in codes])
        parts.append(split_unpaired(regroup(part, labels)))
    return replace(block, X=join_parts(parts))


def _finish_block(
    block: Cohort, labels: dict[str, NDArray], origin: Origin, is_closed: bool
) -> Cohort:
    """Return a block whose codes are numbered as in the whole cohort."""
    parts = []
    for part in block.X.parts:
        all_codes = [labels[mode] for mode in part.modes[1:]]
        positions = list(map(positions_of, part._code_labels, all_codes))
        parts.append(recode(part, positions, all_codes)._with(_origin=origin))
    return replace(block, X=join_parts(parts), is_closed=is_closed)


def _measure_block(block: Cohort) -> tuple[int, int, float]:
    """Return the numbers of patients, of nonzeros and of events."""
    return len(block.X), block.X.nnz, block.X.all_events.sum()
