"""What a saved model may not show: a code that few patients have, or one patient's own record."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._blocks import Blocks
from .._model import SMALLEST_GROUP, Vocabulary
from .._tensor import CountTensor, joined_parts
from .problem import State
from .shard import Shard, apportioned_events

# No patient's events weigh more than this share of an average phenotype's.
HEAVIEST_SHARE = 0.1
SHARE_STEPS = 20  # the share of rare events is saved this coarsely, so it gives no code's total


class Records(NamedTuple):
    """A block of patients as the user gave them: a tensor, and a column per patient task."""

    tensor: CountTensor
    outcomes: dict[str, NDArray]


@dataclass(frozen=True)
class Largest:
    """The few largest values of each column, in a form that adds up across blocks."""

    values: NDArray[np.float64]  # (few, columns), in rising order

    @classmethod
    def of(cls, matrix: NDArray, few: int) -> "Largest":
        padded = np.vstack([np.zeros((few, matrix.shape[1])), matrix])
        return cls(np.sort(np.partition(padded, -few, axis=0)[-few:], axis=0))

    def __add__(self, other: "Largest") -> "Largest":
        return self.of(np.vstack([self.values, other.values]), len(self.values))


def surveyed(records: Blocks[Records], vocabulary: Vocabulary, ignore_rare: bool) -> Vocabulary:
    """Return the vocabulary with its rare codes marked, and the share of events that have one."""
    rare = [patients < SMALLEST_GROUP for patients in records.sum(_patients_by_code)]
    n_patients, n_rare, n_with_common = records.sum(_rare_shares, rare)
    if not n_patients:
        raise ValueError("X has no events: there is nothing to decompose.")
    if not n_with_common and all(mode.codes is None for mode in vocabulary.code_modes):
        return vocabulary  # a toy: it names nothing, and would have nothing left
    known_share = (1 - n_rare / n_patients) * (1 - vocabulary.unknown_share)
    unknown_share = np.ceil(round((1 - known_share) * SHARE_STEPS, 9)) / SHARE_STEPS
    pairs = zip(vocabulary.code_modes, rare, strict=True)
    modes = [replace(mode, rare=own, ignores_rare=ignore_rare) for mode, own in pairs]
    return replace(vocabulary.with_code_modes(modes), unknown_share=float(unknown_share))


def screened(records: Blocks[Records], vocabulary: Vocabulary, rank: int) -> Blocks[Records]:
    """Return the records without the events of rare codes, and with the heaviest scaled down."""
    records = records.map(_without_rare_codes, [mode.rare for mode in vocabulary.code_modes])
    heaviest, n_events = records.sum(_heaviest)
    ordinary = heaviest.values[0, 0]  # the events of the 11th heaviest patient
    n_events -= (heaviest.values - ordinary).sum()
    most = max(ordinary, HEAVIEST_SHARE * n_events / rank)
    return records.map(_capped, most) if 0 < most < heaviest.values.max() else records


def dominated(state: State, prior: float) -> NDArray[np.bool_]:
    """Find the phenotypes that owe most of their events to one patient."""
    largest, totals = state.shards.sum(_largest_loadings, state.rank, prior)
    return largest.values[0] > totals / 2


def prevalence(carriers: NDArray, n_patients: int) -> NDArray[np.float64]:
    """Return shares of the patients, or NaN where that would reveal a group of 1 to 10."""
    groups = np.array([carriers, n_patients - carriers])
    is_withheld = ((groups > 0) & (groups < SMALLEST_GROUP)).any(axis=0)
    return np.where(is_withheld, np.nan, carriers / n_patients)


def _by_person(X: CountTensor, matrix: Any) -> Any:
    """Add up the rows that have the same id."""
    persons, n = X.persons, len(X)
    if (persons == np.arange(n)).all():
        return matrix
    return scipy.sparse.csr_array((np.ones(n), (persons, np.arange(n))), (n, n)) @ matrix


def _patients_by_code(records: Records) -> list[NDArray]:
    return patients_by_code(records.tensor)


def patients_by_code(X: CountTensor) -> list[NDArray]:
    """Count, for each code mode, the patients who have each code."""
    totals, sizes = _by_person(X, X.all_code_totals()), [n for p in X.parts for n in p.shape[1:]]
    return np.split(np.bincount(totals.indices, minlength=sum(sizes)), np.cumsum(sizes)[:-1])


def _rare_shares(records: Records, rare: list[NDArray]) -> tuple[int, float, int]:
    events, common = records.tensor.all_events, _without_rare_codes(records, rare).tensor.all_events
    shares = 1 - common[events > 0] / events[events > 0]
    return len(shares), float(shares.sum()), int(np.count_nonzero(common))


def _without_rare_codes(records: Records, rare: list[NDArray]) -> Records:
    return records._replace(tensor=records.tensor.restricted([~mask for mask in rare]))


def _heaviest(records: Records) -> tuple[Largest, float]:
    events = _by_person(records.tensor, records.tensor.all_events[:, None])
    return Largest.of(events, SMALLEST_GROUP), float(events.sum())


def _capped(records: Records, most: float) -> Records:
    X = records.tensor
    scales = most / np.maximum(_by_person(X, X.all_events)[X.persons], most)
    parts = [part.recounted(part.counts * scales[part.patients]) for part in X.parts]
    return records._replace(tensor=joined_parts(parts))


def _largest_loadings(shard: Shard, rank: int, prior: float) -> tuple[Largest, NDArray]:
    events = _by_person(shard.tensor, apportioned_events(shard, rank, prior))
    return Largest(events.max(axis=0, initial=0, keepdims=True)), events.sum(axis=0)
