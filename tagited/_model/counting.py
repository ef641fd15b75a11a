"""How a record is counted: what its repeats and pairs count for, and its volume."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._tensor import Storage, Tensor, compute_margins, join_parts, restrict, split_by_part
from .._types import Floats, Integers, Mask, Position
from .layout import Layout
from .vocabulary import Vocabulary

Repeats = Literal["all", "damped", "once"]
# Risk is nonlinear in a record's first events. The term SCANTINESS / (1 + events) lets the head
# follow that. It is bounded, and varies about as much as the other terms.
SCANTINESS = 3.0
LENGTH_POWER = 0.5  # the default exponent of `length_scales`
STRATA_PER_DOUBLING = 3


@dataclass(frozen=True)
class Counting:
    """How a tensor is transformed before it is fitted or scored. The defaults change nothing."""

    repeats: Repeats = "all"
    # The parts whose pairs are a cross product, and not observed links.
    crossed: tuple[Position, ...] = ()
    # Which codes count towards volume. If training codes were filtered, only the known do.
    volume: Literal["none", "all", "known"] = "none"
    by_code: bool = False  # whether each mode counts by itself even where the links are real
    has_roots: bool = False  # whether volume has the root of each mode's distinct codes

    def splits(self, part: int) -> bool:
        """Whether each of this part's modes counts by itself, as a part of its own."""
        return self.by_code or part in self.crossed

    def layout(self, given: Layout) -> Layout:
        """Return the layout of the counted tensor, which has the same code modes in order."""
        shapes = list[tuple[int, ...]]()
        for part, shape in enumerate(given.shapes):
            shapes += [(size,) for size in shape] if self.splits(part) else [shape]
        return Layout(tuple(shapes))

    def count(self, X: Tensor, margins: Sequence[Tensor]) -> Tensor:
        """Return X with its repeats damped, and the parts that `splits` replaced by margins."""
        parts = list[Tensor]()
        for number, part_margins in enumerate(split_by_part(X, margins)):
            parts += part_margins if self.splits(number) else [X.parts[number]]
        return join_parts(list(map(self._count_repeats, parts)))

    def volume_steps(self, vocabulary: Vocabulary) -> dict[str, tuple[str, float]]:
        """Return, by name of each term of volume, the change in it whose effect is reported.

        A change is its wording and its size, such as ("doubled", log 2).
        """
        if self.volume == "none":
            return {}
        distinct = [f"distinct {mode.name}" for mode in vocabulary.code_modes]
        steps = {f"volume: {name}": ("doubled", math.log(2)) for name in ["events", *distinct]}
        steps["volume: scantiness"] = "of an empty record", SCANTINESS
        if self.has_roots:
            steps |= {f"volume: root of {name}": ("per unit", 1.0) for name in distinct}
        return steps

    def volume_terms(self, sizes: NDArray) -> Floats:
        """Return (patients, terms), in the order of `volume_steps`, from `record_sizes`."""
        if self.volume == "none":
            return sizes[:, :0]
        events, distinct = np.hsplit(sizes, [1])
        terms = [np.log1p(sizes), SCANTINESS / (1 + events)]
        if self.has_roots:
            terms.append(np.sqrt(1 + distinct))
        return np.hstack(terms)

    def damp(self, counts: Floats) -> Floats:
        """Return what each count is worth under `repeats`: x, log2(1 + x) or 1."""
        if self.repeats == "damped":
            return np.log1p(counts) / np.log(2)
        # One shared number takes no memory.
        return np.broadcast_to(1.0, len(counts)) if self.repeats == "once" else counts

    def _count_repeats(self, part: Tensor) -> Tensor:
        """Return one part with its counts replaced by what they are worth under `repeats`."""
        if self.repeats != "once" or part.ndim == 2:
            return part._with(counts=self.damp(part.counts))
        # Only for models of file format 2: cells that share a code each count for less.
        repeats = kernels.multiplicities(part._rows, part.shape[1:], 1)
        return part._with(counts=repeats ** (-1 / (part.ndim - 1)))


def record_sizes(X: Storage, margins: Sequence[Storage] = ()) -> Floats:
    """Return (patients, 1 + code modes): the events, and each mode's distinct codes.

    `margins` are X's margins, which may lack some codes. A part's events are then those of its
    fullest mode.
    """
    margins = margins or compute_margins(X)
    events = sum(
        reduce(np.maximum, [margin.events for margin in part]) for part in split_by_part(X, margins)
    )
    return np.column_stack([events, *(np.diff(margin.indptr) for margin in margins)])


def keep_known(margins: Sequence[Tensor], usable: Sequence[Mask]) -> list[Tensor]:
    """Return margins with only the usable codes."""
    return [restrict(margin, [mask]) for margin, mask in zip(margins, usable, strict=True)]


def length_scales(sizes: NDArray, power: float) -> Floats:
    """Return (1 + distinct codes)^−power for each row of `record_sizes`.

    The phenotypes' features are multiplied by it, so that each adds less to a longer record.
    """
    return (1 + sizes[:, 1:].sum(axis=1)) ** -power


def length_strata(lengths: NDArray) -> Integers:
    """Return each record's stratum of length, within which chance co-occurrence is estimated."""
    return (STRATA_PER_DOUBLING * np.log2(np.maximum(lengths, 1))).astype(np.intp)
