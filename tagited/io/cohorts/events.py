"""Reading a table of events that has no dates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from ..._tables import RollUp, is_named, trim_rules
from ..._tensor import CountTensor, Origin, merge_unpaired
from ..._types import Mask
from ..cells import Chunk, Columns, EventFinder, RowFilter, Scan
from .cohort import Cohort
from .sidecar import Sidecar
from .tensors import Part, TensorBuilder

# The patient's column and then the codes', or a mapping from each mode to its columns.
Modes = Sequence[str] | Mapping[str, Columns]


def read_events(
    table: Any,
    modes: Modes,
    count: str | None = None,
    *,
    parts: Sequence[Sequence[str]] | None = None,
    systems: Mapping[str, str] | None = None,
    rollup: Mapping[str, Any] | None = None,
    min_patients: int = 1,
    progress: bool = False,
) -> Cohort:
    """Count a table's rows by patient and codes.

    Parameters
    ----------
    table : path, glob, frame, stream, a list of them, or Table
    modes : column names, or a mapping from each mode to its columns
        The patient's, then the codes', as in `{"patient": "id", "diagnosis": "dx1..dx25"}`.
    count : column name, optional
        Add up this column instead of counting rows.
    parts : lists of code modes, optional
        The modes whose codes are linked in a row. By default all are, but for `Flags`, for several
        modes that each have several columns, and for modes that never share a row.
    systems : dict, optional
        By mode, "ICD-9-CM" or "ICD-10-CM". Its codes then match with or without the point, and a
        model names them.
    rollup : dict, optional
        By mode, a prefix length, a map from code to group, or AHRQ's "CCS" or "CCSR", as in
        `{"diagnosis": 3}`.
    min_patients : int
        Leave out the codes that fewer patients have, after the roll-up.
    progress : bool
        Draw a progress bar on standard error.

    Returns
    -------
    Cohort
        Ids and codes are sorted text, with numbers in the order of their values. A patient whose
        rows were all left out keeps an empty row.
    """
    sidecar = Sidecar.read_beside(table, modes=list(modes)[1:])
    builder = TensorBuilder(modes, rollup, systems, min_patients, progress, sidecar)
    scan, filled_modes = _count_rows(builder, table, modes, count, parts)
    scan.check()
    unchosen = builder.patients.to_array()[~builder.is_in_cohort]
    # BLANK, which may be numbered too, is empty text.
    has_codes = filled_modes or any(any(builder.numberings[mode]) for mode in builder.modes[1:])
    cohort = replace(builder.finish(), is_closed=sidecar.is_closed, unchosen=unchosen)
    # Patients to score may be given by their ids alone or, in stated parts, lack a whole mode.
    X = merge_unpaired(cohort.X) if parts else cohort.X
    if X.all_events.any() or (not has_codes and (len(X) or parts)):
        return cohort

    # No row has all the modes. The table may hold several parts, as a written cohort does.
    separate_parts = find_separate_parts(filled_modes, builder.modes)
    if parts or not separate_parts:
        advice = "If the modes are not linked, set `parts`." if filled_modes and not parts else ""
        raise builder.make_empty_error(scan.name, advice)
    return read_events(
        table,
        modes,
        count,
        parts=separate_parts,
        systems=systems,
        rollup=rollup,
        min_patients=min_patients,
        progress=progress,
    )


def _count_rows(
    builder: TensorBuilder,
    table: Any,
    modes: Modes,
    count: str | None,
    parts: Sequence[Sequence[str]] | None,
) -> tuple[Scan, set[Part]]:
    """Add a table's rows to the builder.

    Return the scan, and the combinations of modes that some row fills. Those are sought only in
    chunks without a complete event, as they serve to find the parts of a table that has none.
    """
    columns = dict(modes) if isinstance(modes, Mapping) else {mode: mode for mode in modes}
    patient = columns.pop(builder.modes[0])
    if not isinstance(patient, str):
        raise ValueError(f"The patient's id must be one column, not {patient!r}.")
    finder = EventFinder(columns, parts)
    key_columns = [patient, *finder.header_columns]
    if count is not None and is_named(count, key_columns):
        raise ValueError(f"Column {count!r} cannot be both a mode and the count.")
    scan = Scan(table, [*key_columns, count] if count else key_columns, "events", builder.context)
    builder.start_table(finder, scan)
    # An empty name records that the table has a column "count", which the user passed over.
    unused_count = "" if scan.has("count") else None
    builder.origin = Origin(
        count=count or unused_count,
        counts_rows=not count,
        columns={
            mode: names
            for mode, names in finder.columns.items()
            if names != [mode] or mode in finder.wide_modes
        },
    )
    filled_modes: set[Part] = set()
    for rows in scan:
        patients = rows.read_keys(patient, builder.patients, tracks_patients=True)
        is_chosen = rows.kept.copy()
        builder.is_in_cohort[patients[is_chosen]] = True
        builder.add_rows(rows, patients, finder, count)
        if not (rows.kept & ~rows.unpaired).any():
            filled_modes |= _find_filled_modes(rows, is_chosen, finder)
    return scan, filled_modes


def _find_filled_modes(rows: Chunk, is_chosen: Mask, finder: EventFinder) -> set[Part]:
    """Return each combination of modes that some chosen row has codes for."""
    is_filled = np.column_stack(
        [is_chosen & ~rows.are_empty(names, is_chosen) for names in finder.columns.values()]
    )
    # One integer for each row is much faster than `np.unique` along an axis.
    bits = 1 << np.arange(len(finder.columns))
    _, firsts = np.unique(is_filled @ bits, return_index=True)
    return {tuple(compress(finder.columns, row)) for row in is_filled[firsts] if row.any()}


def find_separate_parts(filled_modes: set[Part], modes: list[str]) -> list[Part]:
    """Return the parts if the rows fill several disjoint sets of modes, and else an empty list.

    `modes` begins with the patient's. A code mode that no row fills gets a part of its own.
    """
    parts = [part for part in filled_modes if not any(set(part) < set(p) for p in filled_modes)]
    used = [mode for part in parts for mode in part]
    if len(parts) < 2 or len(set(used)) < len(used):
        return []
    parts += [(mode,) for mode in modes[1:] if mode not in used]
    return sorted(parts, key=lambda part: modes.index(part[0]))


@dataclass(frozen=True)
class PartitionSummary:
    """What some of a table's rows show. Only the sum over all its partitions can be checked."""

    columns: list[str]  # those that are read
    left_out: Counter[str]  # rows, by cause
    row_filter: RowFilter
    filled_modes: set[Part]

    def __add__(self, other: "PartitionSummary") -> "PartitionSummary":
        return PartitionSummary(
            self.columns,
            self.left_out + other.left_out,
            self.row_filter + other.row_filter,
            self.filled_modes | other.filled_modes,
        )


def read_partition(
    table: Any,
    modes: Modes,
    count: str | None,
    parts: Sequence[Sequence[str]] | None,
    systems: Sequence[str],
) -> tuple[CountTensor, PartitionSummary]:
    """Read some of a table's rows, and leave their codes as they are: grouping needs them all."""
    builder = TensorBuilder(modes)
    builder.context = replace(builder.context, systems=systems)
    builder.verbatim_modes.update(builder.modes)
    scan, filled_modes = _count_rows(builder, table, modes, count, parts)
    cohort = builder.finish()
    left_out = Counter(cohort.account.left_out)
    return cohort.X, PartitionSummary(scan.wanted, left_out, scan.row_filter, filled_modes)


def trim_rollup(rollup: RollUp, X: CountTensor) -> RollUp:
    """Return the part of a roll-up that leads to the codes of `X`.

    It sends the same codes to the numbering of `X` as the whole did, and names no other group.
    """
    if X.labels is None:
        raise ValueError("The tensor has no labels to trim a roll-up by.")
    result = {}
    for part in X.parts:
        for mode, codes in zip(part.modes, part.labels or (), strict=True):
            if mode in rollup:
                [result[mode]] = trim_rules([rollup[mode]], codes, part._origin.systems.get(mode))
    return result
