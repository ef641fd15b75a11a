"""Reading a table of events into blocks of patients that share one vocabulary."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Client, get_client
from numpy.typing import NDArray

from .._checks import check_whole
from .._model import Vocabulary
from .._tables import Grouping, TableError, find_positions, sort_keys
from .._tensor import (
    CountTensor,
    Origin,
    code_axes,
    join_parts,
    merge_unpaired,
    recode,
)
from ..io import (
    Account,
    Cohort,
    Columns,
    Sidecar,
    Table,
    TensorBuilder,
    find_separate_parts,
    read_partition,
)
from ._blocks import map_blocks, sum_blocks
from ._cohort import ClusterCohort
from ._shuffle import as_dask_table, build_blocks, drop_rows, shuffle, split_by_block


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
    sidecar = Sidecar.read_beside(table, code_modes)
    groupings = sidecar.plan_groupings(code_modes, rollup, systems)
    stated_systems = {mode: each.system for mode, each in groupings.items() if each.system}
    read = partial(
        read_partition, modes=modes, count=count, parts=parts, systems=[*stated_systems.values()]
    )
    # Reading no rows checks the arguments, and shows the tensor's parts and the columns to read.
    template, empty_summary = read(drop_rows(events))
    client = client or get_client()
    threads_by_worker = client.nthreads()
    if not threads_by_worker:
        raise ValueError("The cluster has no workers yet: call client.wait_for_workers(n) first.")
    n_blocks = len(threads_by_worker) if n_blocks is None else n_blocks
    check_whole("n_blocks", n_blocks, 1)

    split = partial(_split_partition, read=read, n_blocks=n_blocks)
    # Each partition gives a piece for each block, and one more with its summary.
    *pieces, summaries = shuffle(client, events, empty_summary.columns, split, n_blocks + 1)
    tensors_by_block = build_blocks(client, list, pieces)
    summary = sum(client.gather(summaries), empty_summary)
    summary.row_filter.check("The table of events")

    # A code's group can depend on all the others of its mode, so the client decides it. That
    # includes the codes that occur only in rows that lack a linked code.
    all_codes = sum_blocks(
        lambda tensors: _list_codes(map(merge_unpaired, tensors)), tensors_by_block
    )
    for mode, codes in all_codes.items():
        groups = groupings[mode].find_groups(list(codes), events.verbatim)
        by_code = dict(zip(codes, groups, strict=True))
        groupings[mode] = replace(groupings[mode], known_groups=by_code)
    blocks = map_blocks(_build_block, tensors_by_block, groupings=groupings)
    del pieces, tensors_by_block  # so that the workers can drop them
    n_patients, nnz, n_events, left_out_by_blocks, used_codes = sum_blocks(_summarise_block, blocks)
    codes_by_mode = {mode: sort_keys(set(codes)) for mode, codes in used_codes.items()}
    left_out = dict(summary.left_out + left_out_by_blocks)
    if not any(map(len, codes_by_mode.values())):
        # No row has all its codes. If each row fills one part's columns, read those parts instead.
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
        rollups={mode: groupings[mode].trim(codes_by_mode[mode]) for mode in code_modes},
        systems=stated_systems,
        is_verbatim=events.verbatim,
    )
    finish = partial(
        _finish_block, codes_by_mode=codes_by_mode, origin=origin, is_closed=sidecar.is_closed
    )
    # A finished block with no patients has all the codes, so the client can make the vocabulary.
    vocabulary = Vocabulary.from_tensor(finish(Cohort(template, Account())).X)
    blocks_per_worker = math.ceil(n_blocks / len(threads_by_worker))
    return ClusterCohort(
        map_blocks(finish, blocks),
        replace(
            vocabulary,
            unknown_share=left_out_by_blocks.total() / (left_out_by_blocks.total() + n_events),
        ),
        n_patients,
        nnz,
        left_out,
        n_threads=max(min(threads_by_worker.values()) // blocks_per_worker, 1),
    )


def _split_partition(partition: Table, read: Callable, n_blocks: int) -> list:
    """Return n_blocks + 1 items: the partition's tensor for each block, and then its summary."""
    try:
        X, summary = read(partition)
    except TableError as error:
        raise TableError(f"In one partition of {error}") from None
    return [*split_by_block(X, X.ids, n_blocks), summary]


def _list_codes(tensors: Iterable[CountTensor]) -> dict[str, Counter[str]]:
    """Return each mode's codes, in a Counter because those add up over the blocks."""
    codes = defaultdict[str, Counter](Counter)
    for X in tensors:
        for part, axis in code_axes(X):
            codes[part.modes[axis]].update(filter(None, part._get_labels(axis)))
    return dict(codes)


def _build_block(pieces: Sequence[CountTensor], groupings: dict[str, Grouping]) -> Cohort:
    """Add up a block's tensors from all the partitions, and roll up their codes."""
    builder = TensorBuilder(pieces[0].all_modes)
    builder.groupings = groupings
    for X in pieces:
        builder.add_tensor(X)
    return builder.finish()


def _summarise_block(block: Cohort) -> tuple:
    """Return the counts of patients, nonzeros, events and exclusions by cause; and the codes."""
    X = block.X
    return len(X), X.nnz, X.all_events.sum(), Counter(block.account.left_out), _list_codes([X])


def _finish_block(
    block: Cohort, codes_by_mode: dict[str, NDArray], origin: Origin, is_closed: bool
) -> Cohort:
    """Return a block whose codes are numbered as in the whole cohort."""
    parts = []
    for part in block.X.parts:
        all_codes = [codes_by_mode[mode] for mode in part.modes[1:]]
        positions = list(map(find_positions, part._code_labels, all_codes))
        parts.append(recode(part, positions, all_codes)._with(_origin=origin))
    return replace(block, X=join_parts(parts), is_closed=is_closed)
