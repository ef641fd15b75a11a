"""How a record is turned into evidence: what repeats and pairs count for, and its volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._tensor import CountTensor, joined_parts
from .layout import Layout
from .vocabulary import Vocabulary

REPEATS, PAIRS = ("all", "damped", "once"), ("linked", "crossed")
# Outcomes bend over the first few events of a record. This over 1 + events lets the head follow,
# stays bounded, and varies about as much as the other terms.
SCANTINESS = 3.0


@dataclass(frozen=True)
class Counting:
    """The defaults take the counts as given, and leave volume out."""

    repeats: str = "all"
    crossed: tuple[int, ...] = ()  # the parts whose modes are fitted each as a part of its own
    # Which codes count towards volume. A table that lost codes before the fit must lose them after.
    volume: Literal["none", "all", "known"] = "none"

    @property
    def is_as_given(self) -> bool:
        return self.repeats == "all" and not self.crossed

    def owners(self, given: Layout) -> list[int]:
        """Return, for each part of the evidence, the part of the record that it comes from."""
        return [n for n, shapes in enumerate(self._split(given)) for _ in shapes]

    def layout(self, given: Layout) -> Layout:
        """Return the evidence's layout, whose code modes are those given, in the same order."""
        return Layout(tuple(shape for shapes in self._split(given) for shape in shapes))

    def volume_columns(self, vocabulary: Vocabulary) -> list[str]:
        names = [
            "volume: events",
            *(f"volume: distinct {mode.name}" for mode in vocabulary.code_modes),
        ]
        return [] if self.volume == "none" else [*names, "volume: scantiness"]

    def evidence(self, X: CountTensor, n_threads: int) -> CountTensor:
        parts = [
            self.damped(own, n_threads)
            for n, part in enumerate(X.parts)
            for own in (part.margins(n_threads) if n in self.crossed else [part])
        ]
        return joined_parts(parts)

    def damped(self, part: CountTensor, n_threads: int) -> CountTensor:
        if self.repeats == "once":
            # A diagnosis with three drugs is more than one fact, and less than three.
            shared = kernels.multiplicities(part.rows, part.shape[1:], n_threads)
            return part.recounted(shared ** (-1 / (part.ndim - 1)))
        return (
            part.recounted(np.log1p(part.counts) / np.log(2)) if self.repeats == "damped" else part
        )

    def _split(self, given: Layout) -> list[list[tuple[int, ...]]]:
        return [
            [(size,) for size in shape] if n in self.crossed else [shape]
            for n, shape in enumerate(given.shapes)
        ]


def volume_of(
    X: CountTensor, n_threads: int = 1, groups: Sequence[NDArray | None] | None = None
) -> NDArray[np.float64]:
    """Return (patients, terms): log1p of the events and of each mode's distinct codes, and a bend.

    `groups` has, by mode, a number for each code, which is the same for codes that count as one.
    """
    axes = [(part, axis) for part in X.parts for axis in range(1, part.ndim)]
    columns: list[NDArray] = [X.all_events]
    for (part, axis), group in zip(axes, groups or [None] * len(axes), strict=True):
        rows, mode, size = part.rows, axis - 1, part.shape[axis]
        if group is not None:
            rows = kernels.Rows.of_matrix(
                rows.indptr, group[rows.codes[:, mode]], rows.counts, size
            )
        columns.append(kernels.distinct_codes(rows, mode if group is None else 0, size, n_threads))
    return np.column_stack([*map(np.log1p, columns), SCANTINESS / (1 + columns[0])])
