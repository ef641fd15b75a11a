"""How a record is turned into evidence: what repeats and pairs count for, and its volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._tensor import CountTensor, joined_parts
from .._types import Floats, Integers
from .layout import Layout
from .vocabulary import Vocabulary

REPEATS, PAIRS = ("all", "damped", "once"), ("linked", "crossed")
# Outcomes bend over the first few events of a record. This over 1 + events lets the head follow,
# stays bounded, and varies about as much as the other terms.
SCANTINESS = 3.0
LENGTH_POWER = 0.5  # the usual one, for `length_scales`
STRATA_PER_DOUBLING = 3

Margins = Sequence[CountTensor]  # of one part: a matrix for each of its code modes


@dataclass(frozen=True)
class Counting:
    """The defaults take the counts as given, and leave volume out."""

    repeats: str = "all"
    crossed: tuple[int, ...] = ()  # the parts whose pairs are no real links
    # Which codes count towards volume. A table that lost codes before the fit must lose them after.
    volume: Literal["none", "all", "known"] = "none"
    by_code: bool = False  # whether each mode counts by itself even where the links are real
    has_roots: bool = False  # whether volume has the root of each mode's distinct codes

    @property
    def is_as_given(self) -> bool:
        return self.repeats == "all" and not self.crossed

    def splits(self, part: int) -> bool:
        """Whether this part's modes are fitted each as a part of its own."""
        return self.by_code or part in self.crossed

    def owners(self, given: Layout) -> list[int]:
        """Return, for each part of the evidence, the part of the record that it comes from."""
        return [n for n, shapes in enumerate(self._split(given)) for _ in shapes]

    def layout(self, given: Layout) -> Layout:
        """Return the evidence's layout, whose code modes are those given, in the same order."""
        return Layout(tuple(shape for shapes in self._split(given) for shape in shapes))

    def volume_steps(self, vocabulary: Vocabulary) -> dict[str, tuple[str, float]]:
        """Return each term of volume, with a change in it to show: in words, and as a number."""
        if self.volume == "none":
            return {}
        counted = ["events", *(f"distinct {mode.name}" for mode in vocabulary.code_modes)]
        steps = {f"volume: {name}": ("doubled", float(np.log(2))) for name in counted}
        steps["volume: scantiness"] = "of an empty record", SCANTINESS
        roots = counted[1:] if self.has_roots else []
        return steps | {f"volume: root of {name}": ("per unit", 1.0) for name in roots}

    def volume_terms(self, sizes: NDArray) -> Floats:
        """Return (patients, terms), from `record_sizes`."""
        roots = np.sqrt(1 + sizes[:, 1:]) if self.has_roots else sizes[:, :0]
        return np.column_stack([np.log1p(sizes), SCANTINESS / (1 + sizes[:, 0]), roots])

    def evidence(
        self, X: CountTensor, n_threads: int, margins: Sequence[Margins] | None = None
    ) -> CountTensor:
        """Return the events as counted. `margins` has each part's, if they are at hand."""
        parts: list[CountTensor] = []
        for n, part in enumerate(X.parts):
            if self.splits(n):
                parts += margins[n] if margins else part.margins(n_threads)
            else:
                parts.append(part)
        return joined_parts([self._counted(part, n_threads) for part in parts])

    def _counted(self, part: CountTensor, n_threads: int) -> CountTensor:
        if self.repeats == "all":
            return part
        if self.repeats == "damped":
            return part.recounted(np.log1p(part.counts) / np.log(2))
        if part.ndim == 2:
            return part.recounted(np.ones(part.nnz))
        # A diagnosis with three drugs is more than one fact, and less than three.
        shared = kernels.multiplicities(part.rows, part.shape[1:], n_threads)
        return part.recounted(shared ** (-1 / (part.ndim - 1)))

    def _split(self, given: Layout) -> list[list[tuple[int, ...]]]:
        return [
            [(size,) for size in shape] if self.splits(n) else [shape]
            for n, shape in enumerate(given.shapes)
        ]


def record_sizes(
    X: CountTensor, n_threads: int = 1, groups: Sequence[NDArray | None] | None = None
) -> Floats:
    """Return (patients, 1 + code modes): the events, and each mode's distinct codes.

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
    return np.column_stack(columns)


def length_scales(sizes: NDArray, power: float) -> Floats:
    """Return (1 + codes)^−power for each record: a fifth condition adds less than the first."""
    return (1 + sizes[:, 1:].sum(axis=1)) ** -power


def length_strata(lengths: NDArray) -> Integers:
    """Number the records by their length. What is chance for two codes is judged within each."""
    return (STRATA_PER_DOUBLING * np.log2(np.maximum(lengths, 1))).astype(np.intp)
