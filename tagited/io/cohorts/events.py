"""Reading a table of events that has no dates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from ..._tables import RollUp, is_named, trimmed
from ..._tensor import CountTensor, Origin, join_parts, merge_unpaired
from ..cells import Columns, RowChoice, RowReader, Scan
from .cohort import Cohort
from .notes import Notes
from .tensors import Part, TensorBuilder


def read_events(
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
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
    notes = Notes.read_beside(table, list(modes)[1:])
    builder = TensorBuilder(modes, rollup, systems, min_patients, progress, notes)
    scan, together = _count_rows(builder, table, modes, count, parts)
    scan.check()
    unchosen = builder.patients.to_array()[~builder.members()]
    has_codes = together or any(any(builder.numberings[mode]) for mode in builder.modes[1:])
    cohort = replace(builder.finish(), is_closed=notes.is_closed, unchosen=unchosen)
    # Patients to score may be given by their ids alone or, in stated parts, lack a whole mode.
    X = merge_unpaired(cohort.X) if parts else cohort.X
    if X.all_events.any() or (not has_codes and (len(X) or parts)):
        return cohort
    if parts or not (separate := find_separate_parts(together, builder.modes)):
        advice = "If the modes are not linked, set `parts`." if together and not parts else ""
        raise builder.explain_empty(scan.name, advice)
    options: dict[str, Any] = {"rollup": rollup, "min_patients": min_patients, "progress": progress}
    return read_events(table, modes, count, parts=separate, systems=systems, **options)


def _count_rows(
    builder: TensorBuilder,
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
    count: str | None,
    parts: Sequence[Sequence[str]] | None,
) -> tuple[Scan, set[Part]]:
    """Fill the builder. If no row gives an event, also return each set of modes that a row has."""
    columns = dict(modes) if isinstance(modes, Mapping) else {mode: mode for mode in modes}
    if not isinstance(patient := columns.pop(builder.modes[0]), str):
        raise ValueError(f"The patient's id must be one column, not {patient!r}.")
    reader = RowReader(columns, parts)
    if count is not None and is_named(count, [patient, *reader.named]):
        raise ValueError(f"Column {count!r} cannot be both a mode and the count.")
    scan = Scan(table, [patient, *reader.named, *filter(None, [count])], "events", builder.reading)
    builder.start(reader, scan)
    builder.origin = Origin(
        count=count or ("" if scan.has("count") else None),
        counts_rows=not count,
        columns={
            mode: names
            for mode, names in reader.columns.items()
            if names != [mode] or mode in reader.wide
        },
    )
    together = set[Part]()
    for rows in scan:
        patients = rows.read_keys(patient, builder.patients, events=True)
        builder.admit(patients, rows)
        chosen = rows.kept.copy()
        found = reader.read(rows, builder.numberings)
        builder.add(rows, patients, zip(reader.parts, found, strict=True), count)
        if (rows.kept <= rows.unpaired).all():
            filled = np.array(
                [chosen & ~rows.are_empty(c, chosen) for c in reader.columns.values()]
            )
            firsts = np.unique((1 << np.arange(len(filled))) @ filled, return_index=True)[1]
            together |= {tuple(compress(columns, row)) for row in filled.T[firsts] if row.any()}
    return scan, together


def find_separate_parts(together: set[Part], modes: list[str]) -> list[Part]:
    """Return the parts, if rows fill several sets of modes that have none in common."""
    together = {part for part in together if not any({*part} < {*other} for other in together)}
    filled = [mode for part in together for mode in part]
    parts = [*together, *((mode,) for mode in modes[1:] if mode not in filled)]
    are_separate = len(together) > 1 and len(set(filled)) == len(filled)
    return sorted(parts, key=lambda part: modes.index(part[0])) if are_separate else []


@dataclass(frozen=True)
class Seen:
    """What some of a table's rows show. Only the sum over all of them can be judged."""

    columns: list[str]  # those that are read
    left_out: Counter[str]
    choice: RowChoice
    together: set[Part]

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(
            self.columns,
            self.left_out + other.left_out,
            self.choice + other.choice,
            self.together | other.together,
        )


def read_partition(
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
    count: str | None,
    parts: Sequence[Sequence[str]] | None,
    systems: Sequence[str],
) -> tuple[CountTensor, Seen]:
    """Read some of a table's rows. Their codes are left for the caller to group, with the rest."""
    builder = TensorBuilder(modes)
    builder.reading = replace(builder.reading, systems=systems)
    builder.verbatim_modes.update(builder.modes)
    scan, together = _count_rows(builder, table, modes, count, parts)
    cohort = builder.finish()
    X = join_parts([part._with(_has_blanks=False) for part in merge_unpaired(cohort.X).parts])
    return X, Seen(scan.wanted, Counter(cohort.account.left_out), scan.choice, together)


def trim_rollup(rollup: RollUp, X: CountTensor) -> RollUp:
    """Return the part of a roll-up that leads to the codes of `X`.

    It sends the same codes to the numbering of `X` as the whole did, and names no other group.
    """
    if X.labels is None:
        raise ValueError("The tensor has no labels to trim a roll-up by.")
    return {
        mode: trimmed([rollup[mode]], codes, part._origin.systems.get(mode))[0]
        for part in X.parts
        for mode, codes in zip(part.modes, part.labels or (), strict=True)
        if mode in rollup
    }
