"""Reading a table of events that has no dates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._tensor import CountTensor, RollUp, trimmed
from ._choosing import RowChoice
from ._cohort import Cohort
from ._design import Columns
from ._notes import Notes
from ._tensors import Part, TensorBuilder


def read_events(
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
    count: str | None = None,
    *,
    parts: Sequence[Sequence[str]] | None = None,
    rollup: RollUp | None = None,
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
    rollup : dict, optional
        By mode, a prefix length or a map from code to group, as in `{"diagnosis": 3}`.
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
    builder = TensorBuilder(modes, rollup, min_patients)
    builder.earlier_rollups, is_closed = Notes.beside(table, builder.modes[1:])
    scan, together = builder.read(table, modes, count, parts, progress)
    scan.check()
    cohort = replace(builder.finish(), is_closed=is_closed)
    # Ids alone are how patients without events are given for scoring.
    has_codes = together or builder.readers[0].n_coded
    if cohort.X.all_events.any() or (not has_codes and (len(cohort.X) or parts)):
        return cohort
    if parts or not (apart := parts_apart(together, builder.modes)):
        advice = "If the modes are not linked, set `parts`." if together and not parts else ""
        raise builder.emptied(scan.name, advice)
    options: dict[str, Any] = {"rollup": rollup, "min_patients": min_patients, "progress": progress}
    return read_events(table, modes, count, parts=apart, **options)


def parts_apart(together: set[Part], modes: list[str]) -> list[Part]:
    """Return the parts, if rows fill several sets of modes that have none in common."""
    filled = [mode for part in together for mode in part]
    apart = [*together, *((mode,) for mode in modes[1:] if mode not in filled)]
    is_so = len(together) > 1 and len(set(filled)) == len(filled)
    return sorted(apart, key=lambda part: modes.index(part[0])) if is_so else []


@dataclass(frozen=True)
class Seen:
    """What some of a table's rows show. Only the sum over all of them can be judged."""

    columns: list[str]  # those that are read
    left_out: Counter[str]
    choice: RowChoice
    together: set[Part]

    def __add__(self, other: "Seen") -> "Seen":
        left_out, choice = self.left_out + other.left_out, self.choice + other.choice
        return Seen(self.columns, left_out, choice, self.together | other.together)


def read_partition(
    table: Any,
    modes: Sequence[str] | Mapping[str, Columns],
    count: str | None,
    parts: Sequence[Sequence[str]] | None,
    rollup: RollUp | None,
) -> tuple[CountTensor, Seen]:
    """Read some of a table's rows. What only the whole table can show is left to the caller."""
    builder = TensorBuilder(modes, rollup, min_patients=1)
    scan, together = builder.read(table, modes, count, parts, progress=False)
    cohort = builder.finish(settles=False)
    return cohort.X, Seen(scan.wanted, Counter(cohort.account.left_out), scan.choice, together)


def trim_rollup(rollup: RollUp, X: CountTensor) -> RollUp:
    """Return the part of a roll-up that leads to the codes of `X`.

    It sends the same codes to the numbering of `X` as the whole did, and names no other group.
    """
    if X.labels is None:
        raise ValueError("The tensor has no labels to trim a roll-up by.")
    codes = {
        m: own for part in X.parts for m, own in zip(part.modes, part.labels or (), strict=True)
    }
    return {mode: trimmed([rule], codes[mode])[0] for mode, rule in rollup.items()}
