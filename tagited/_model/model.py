"""The fitted model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, vstack

from .. import _kernels as kernels
from .._checks import check_choice
from .._tensor import Storage
from .._types import Floats, Integers, Mask
from .counting import Counting
from .head import Head
from .layout import Layout, normalise_factor, split_scale
from .sparse import SparseProjection
from .vocabulary import CodeMode, FrozenValue, Match, Vocabulary

MAX_CODE_ENTRIES = 10**8  # rank × codes, of dense phenotypes
MAX_PATIENT_ENTRIES = 2 * 10**9  # rank × patients, of dense loadings in one process


class Iteration(NamedTuple):
    """One outer iteration. The objective and its Poisson term, Σ m − x log m, are per event."""

    stage: str
    objective: float
    poisson: float
    seconds: float


class Trial(NamedTuple):
    """A candidate strength of guidance.

    Its held-out loss is relative to a constant prediction's, and its cost in likelihood per event.
    """

    strength: float
    validation_loss: float
    likelihood_cost: float


class FitRecord(NamedTuple):
    """How the fit went."""

    history: list[Iteration]
    stops: list[tuple[str, str]]  # each stage, and why it stopped
    objectives: Floats  # the last stage's
    guidance: float
    trials: list[Trial]
    n_patients: int | None  # None in a file of format 1
    n_defined: int = 0  # the first phenotypes, whose codes the user listed

    @property
    def converged(self) -> bool:
        """Whether the last stage, if there was any, stopped at its tolerance."""
        return all(stop == "tolerance" for _, stop in self.stops[-1:])


class Alignment(NamedTuple):
    """By code mode, how a tensor's codes line up with a model's."""

    matches: list[Match]
    # These two are indexed by a code's new position, after `Match.moves`.
    numbers: list[Integers]  # its number among the codes of all the model's modes, or -1
    is_usable: list[Mask]  # whether the fit knew it


@dataclass(frozen=True, eq=False)
class Model(FrozenValue):
    """Phenotypes, and a head that predicts from them. It holds nothing about any one patient."""

    vocabulary: Vocabulary
    counting: Counting
    # By code mode, (codes, rank). A column sums to one, or to zero if a phenotype lacks the mode.
    factors: Sequence[csc_array]
    weights: Floats  # (`layout`'s parts, rank): training events; 0 if empty
    code_shares: Sequence[Floats]  # by code mode: of the training events, as counted
    names: list[str]
    prevalence: Floats  # (rank,)
    dominated: Mask  # (rank,): which phenotypes are mostly one patient
    prior: float  # events added to each loading in the projection
    head: Head
    record: FitRecord
    sparse: SparseProjection | None = None  # without one, patients are projected on the factors
    dtype: str = "float64"
    n_threads: int | None = None
    allow_drift: bool = False

    def __post_init__(self) -> None:
        for factor in self.factors:
            factor.sum_duplicates()  # SciPy would do so on first use, and so change a frozen value
        head = self.head
        for array in (self.weights, self.prevalence, head.coef, head.intercept, head.effects):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # a copy of an array is writable

    @property
    def rank(self) -> int:
        return len(self.names)

    @cached_property
    def layout(self) -> Layout:
        """The layout of the tensor as it is counted, in which a crossed mode is a separate part."""
        return self.counting.layout(self.vocabulary.layout)

    @cached_property
    def dense_factors(self) -> list[Floats]:
        """The factors as read-only arrays."""
        factors = [factor.toarray(order="C") for factor in self.factors]
        for factor in factors:
            factor.flags.writeable = False
        return factors

    @cached_property
    def padded_stack(self) -> NDArray:
        """The dense factors as the kernels take them. An empty phenotype's column is zero."""
        _, part_shares = split_scale(self.weights)
        stack = self.layout.stack_factors(self.dense_factors, part_shares)
        return kernels.pad_rank(stack * self.weights.any(axis=0), self.dtype)

    @cached_property
    def usable(self) -> list[Mask]:
        """By code mode, the codes that the fit knew."""
        if self.sparse:
            return [shares > 0 for shares in self.code_shares]
        return [factor @ events > 0 for factor, events in self._factors_and_events]

    @property
    def part_weights(self) -> Floats:
        """(parts as given, rank): the weights, summed over the modes that counting split apart."""
        _, first_modes = np.unique(self.vocabulary.layout.part_of_mode, return_index=True)
        return np.add.reduceat(self.weights, np.take(self.layout.part_of_mode, first_modes))

    @property
    def code_weights(self) -> csc_array:
        """(codes, rank): each phenotype's weights over all the modes, which sum to one."""
        scaled = [factor.multiply(events) for factor, events in self._factors_and_events]
        return normalise_columns(vstack(scaled))

    @property
    def _factors_and_events(self) -> Iterable[tuple[csc_array, Floats]]:
        """Each code mode's factor, and its part's events by phenotype."""
        return zip(self.factors, self.weights[self.layout.part_of_mode], strict=True)

    def align(self, X: Storage) -> Alignment:
        """Match X's codes to the model's."""
        # Slices of one tensor share their label arrays, so the last result is cached by identity.
        shared = [item for part in X.parts for item in (part._origin, *(part.labels or ())[1:])]
        key = X.all_modes, [part.shape[1:] for part in X.parts], list(map(id, shared))
        cached_key, alignment, _ = vars(self).get("_last_alignment", (None, None, None))
        if cached_key == key:
            return alignment
        matches = self.vocabulary.match(X)
        numbers: list[Integers] = []
        is_usable = []
        for mode, match in enumerate(matches):
            is_listed = match.places >= 0
            start = self.vocabulary.starts[mode]
            numbers.append(np.where(is_listed, start + match.places, -1).astype(np.int32))
            is_usable.append(np.append(self.usable[mode], False)[match.places])  # False for -1
        alignment = Alignment(matches, numbers, is_usable)
        # Holding `shared` keeps its ids from being reused.
        vars(self)["_last_alignment"] = key, alignment, shared
        return alignment

    def with_names(self, names: Mapping[str, str]) -> Self:
        """Return this model with some phenotypes renamed."""
        for old in names:
            check_choice("A phenotype to rename", old, self.names)
        new = [str(names.get(name, name)).strip() for name in self.names]
        columns = [*new, *self.head.other_columns, ""]  # so an empty name is a duplicate too
        if len(set(columns)) < len(columns):
            raise ValueError("Each phenotype needs a name of its own.")
        return replace(self, names=new)

    def with_task(self, name: str, **changes: Any) -> Self:
        """Return this model with some fields of one task changed, such as its `class_names`."""
        tasks = [
            replace(task, **changes) if task.name == name else task for task in self.head.tasks
        ]
        return replace(self, head=replace(self.head, tasks=tasks))

    def shareable(self) -> Self:
        """Return the model that a file may hold: no rare code, and no one patient's phenotype."""
        unsaved = [mode.unsaved for mode in self.vocabulary.code_modes]
        factors = list(self.factors)
        weights = self.weights * ~self.dominated
        for mode, part in enumerate(self.layout.part_of_mode):
            factor = factors[mode]
            kept = factor.multiply(~unsaved[mode][:, None]).multiply(~self.dominated).tocsc()
            if kept.count_nonzero() == factor.nnz:
                continue
            if self.sparse:
                factors[mode] = normalise_columns(kept)
            else:
                factors[mode] = csc_array(normalise_factor(kept.toarray(), kept @ weights[part]))
            # A phenotype loses the events of its dropped codes, so none if it lacks this mode.
            weights[part] *= np.where(factor.sum(axis=0), kept.sum(axis=0), 1)
        sparse = (
            self.sparse.without(np.concatenate(unsaved), self.dominated) if self.sparse else None
        )
        return replace(
            self,
            vocabulary=self.vocabulary.map_modes(CodeMode.shareable),
            factors=factors,
            code_shares=[shares * ~unsaved[mode] for mode, shares in enumerate(self.code_shares)],
            weights=weights,
            sparse=sparse,
            prevalence=np.where(self.dominated, 0, self.prevalence),
            dominated=np.zeros_like(self.dominated),
        )


def normalise_columns(matrix: Any) -> csc_array:
    """Return a sparse matrix with columns that sum to one, or are empty."""
    shares = csc_array(matrix, copy=True)
    shares.eliminate_zeros()
    shares.data /= shares.sum(axis=0).repeat(np.diff(shares.indptr))
    return shares


def check_size(rank: int, n_codes: int = 0, n_patients: int = 0) -> None:
    """Refuse a dense matrix of codes or of patients by rank that would be too large."""
    sizes = {"codes": (n_codes, MAX_CODE_ENTRIES), "patients": (n_patients, MAX_PATIENT_ENTRIES)}
    for name, (size, limit) in sizes.items():
        if size * rank > limit:
            raise ValueError(
                f"{size:,} {name} times rank {rank:,} is above the limit of {limit:,}. Use fewer "
                f"{name} or a lower rank."
            )
