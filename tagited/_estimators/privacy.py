"""What a saved model may not show: a code that few patients have, or one patient's own record."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._blocks import Blocks
from .._solvers.loop import State
from .._solvers.shard import Shard, attributed_events
from .._tensor import CountTensor
from .vocabulary import Vocabulary, all_events, restricted

SMALLEST_GROUP = 11  # a count of patients from 1 to 10 is never stored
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


def surveyed(records: Blocks[Records], vocabulary: Vocabulary) -> Vocabulary:
    """Return the vocabulary with its rare codes marked, and the share of events that have one."""
    rare = tuple(patients < SMALLEST_GROUP for patients in records.sum(_patients_by_code))
    n_patients, n_rare, n_common_entries = records.sum(_rare_shares, rare)
    if not n_patients:
        raise ValueError("X has no events: there is nothing to decompose.")
    if not n_common_entries and all(codes is None for codes in vocabulary.codes):
        return vocabulary  # a toy: it names nothing, and would have nothing left
    known_share = (1 - n_rare / n_patients) * (1 - vocabulary.unknown_share)
    unknown_share = np.ceil(round((1 - known_share) * SHARE_STEPS, 9)) / SHARE_STEPS
    return replace(vocabulary, rare=rare, unknown_share=float(unknown_share))


def screened(records: Blocks[Records], vocabulary: Vocabulary, rank: int) -> Blocks[Records]:
    """Return the records without the events of rare codes, and with the heaviest scaled down."""
    records = records.map(_without_rare_codes, vocabulary.rare)
    heaviest, n_events = records.sum(_heaviest)
    ordinary = heaviest.values[0, 0]  # the events of the 11th heaviest patient
    n_events -= (heaviest.values - ordinary).sum()
    most = max(ordinary, HEAVIEST_SHARE * n_events / rank)
    return records.map(_capped, most) if 0 < most < heaviest.values.max() else records


def dominated(state: State, prior: float) -> NDArray[np.bool_]:
    """Find the phenotypes that owe most of their events to one patient."""
    largest, totals = state.blocks.sum(_largest_loadings, state.rank, prior)
    return largest.values[0] > totals / 2


def _by_person(X: CountTensor, matrix: Any) -> Any:
    """Add up the rows that have the same id."""
    persons, n = X.persons, len(X)
    if (persons == np.arange(n)).all():
        return matrix
    return scipy.sparse.csr_array((np.ones(n), (persons, np.arange(n))), (n, n)) @ matrix


def _patients_by_code(records: Records) -> list[NDArray]:
    return patients_by_code(records.tensor)


def patients_by_code(X: CountTensor) -> list[NDArray]:
    patients = []
    for part in [X] if X.side is None else [X, X.side]:
        totals = _by_person(X, part.code_totals())
        counts = np.bincount(totals.indices, minlength=totals.shape[1])
        patients += np.split(counts, np.cumsum(part.shape[1:-1]))
    return patients


def _rare_shares(records: Records, rare: tuple[NDArray, ...]) -> tuple[int, float, int]:
    events, common = (
        all_events(records.tensor),
        all_events(_without_rare_codes(records, rare).tensor),
    )
    has_events = events > 0
    shares = 1 - common[has_events] / events[has_events]
    return int(has_events.sum()), float(shares.sum()), int(np.count_nonzero(common))


def _without_rare_codes(records: Records, rare: tuple[NDArray, ...]) -> Records:
    return records._replace(tensor=restricted(records.tensor, [~mask for mask in rare]))


def _heaviest(records: Records) -> tuple[Largest, float]:
    events = _by_person(records.tensor, all_events(records.tensor)[:, None])
    return Largest.of(events, SMALLEST_GROUP), float(events.sum())


def _capped(records: Records, most: float) -> Records:
    X = records.tensor
    scales = most / np.maximum(_by_person(X, all_events(X))[X.persons], most)
    capped = X.recounted(X.counts * scales[X.patients])
    if X.side is not None:
        capped.side = X.side.recounted(X.side.counts * scales[X.side.patients])
    return records._replace(tensor=capped)


def _largest_loadings(shard: Shard, rank: int, prior: float) -> tuple[Largest, NDArray]:
    events = _by_person(shard.tensor, attributed_events(shard, rank, prior))
    return Largest(events.max(axis=0, initial=0, keepdims=True)), events.sum(axis=0)
