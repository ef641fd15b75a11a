"""What a saved model may not show: a code that few patients have, or one patient's own record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..._blocks import Blocks
from ..._model import Vocabulary
from ..._small_groups import SMALLEST_GROUP, is_small
from ..._tensor import CountTensor, compute_margins, join_parts, recount, restrict
from ..._types import Floats, Integers, Mask

# No patient's events weigh more than this share of an average phenotype's.
HEAVIEST_SHARE = 0.1
USUAL_RANK = 44  # where none is given
SHARE_STEPS = 20  # the share of rare events is saved this coarsely, so it gives no code's total


@dataclass(frozen=True)
class TopValues:
    """The few largest values of each column, in a form that adds up across blocks."""

    values: Floats  # (few, columns), in rising order

    @classmethod
    def from_matrix(cls, matrix: NDArray, n_kept: int) -> "TopValues":
        """Keep the `n_kept` largest values of each column, with zeros for any that it lacks."""
        padded = np.vstack([np.zeros((n_kept, matrix.shape[1])), matrix])
        return cls(np.sort(np.partition(padded, -n_kept, axis=0)[-n_kept:], axis=0))

    def __add__(self, other: "TopValues") -> "TopValues":
        return self.from_matrix(np.vstack([self.values, other.values]), len(self.values))


def mark_rare_codes(
    tensors: Blocks[CountTensor],
    vocabulary: Vocabulary,
    patients: Sequence[NDArray],
    ignore_rare: bool,
) -> Vocabulary:
    """Return the vocabulary with its rare codes marked, and the share of events that have one.

    `patients` has, for each code mode, the number of patients with each code.
    """
    is_rare = [counts < SMALLEST_GROUP for counts in patients]
    is_common = [~is_small(counts) for counts in patients]
    n_patients, total_share, n_with_common = tensors.sum(_sum_rare_shares, is_common)
    if not n_patients:
        raise ValueError("X has no events: there is nothing to decompose.")
    if not n_with_common and all(mode.codes is None for mode in vocabulary.code_modes):
        # A small unlabelled array: no code has a name, none would be left, and any may be new.
        return replace(vocabulary, unknown_share=1.0)
    # Few patients understate the share, since the codes that they happen to have become common.
    # So a Poisson standard error is added.
    rare_share = min((total_share + np.sqrt(total_share)) / n_patients, 1)
    known_share = (1 - rare_share) * (1 - vocabulary.unknown_share)
    unknown_share = np.ceil(round((1 - known_share) * SHARE_STEPS, 9)) / SHARE_STEPS
    vocabulary = replace(vocabulary, unknown_share=float(unknown_share))
    return vocabulary.map_modes(
        lambda mode, mask: replace(mode, rare=mask, ignores_rare=ignore_rare), is_rare
    )


def find_event_ceiling(tensors: Blocks[CountTensor], rank: int | None) -> float:
    """Return a cap on each patient's events, so that no one patient makes a phenotype."""
    heaviest, n_events = tensors.sum(_find_heaviest)
    ordinary = heaviest.values[0, 0]  # the events of the 11th heaviest patient
    n_events -= (heaviest.values - ordinary).sum()  # as if the ten heavier ones had no more
    ceiling = max(ordinary, HEAVIEST_SHARE * n_events / (rank or USUAL_RANK))
    return ceiling or np.inf  # it is 0 for fewer than 11 patients, who are then not capped


def find_cap_scales(X: CountTensor, ceiling: float) -> Floats:
    """Return for each row the factor, at most 1, that brings its patient within the ceiling."""
    events = sum_by_person(X._persons, X.all_events)[X._persons]
    return ceiling / np.maximum(events, ceiling) if ceiling < np.inf else np.ones(len(X))


def scale_patients(X: CountTensor, scales: Floats) -> CountTensor:
    """Multiply each row's counts by its scale."""
    if (scales == 1).all():
        return X
    return join_parts([recount(part, part.counts * scales[part._entry_rows]) for part in X.parts])


def compute_prevalence(n_members: NDArray, n_patients: int) -> Floats:
    """Return shares of the patients, or NaN where that would reveal a group of 1 to 10."""
    is_withheld = is_small(n_members) | is_small(n_patients - n_members)
    return np.where(is_withheld, np.nan, n_members / n_patients)


def sum_by_person(persons: Integers, matrix: Any) -> Any:
    """Add up the rows that have the same id, into the row that `persons` names.

    The shape stays the same, so a person's other rows are zero.
    """
    n = len(persons)
    if (persons == np.arange(n)).all():
        return matrix
    return csr_array((np.ones(n), (persons, np.arange(n))), (n, n)) @ matrix


def count_patients(X: CountTensor, margins: Sequence[CountTensor] = ()) -> list[Integers]:
    """Count the patients who have each code, in each of X's margins. Pass those if at hand."""
    persons = X._persons
    return [
        count_persons_by_column(persons, margin._rows.matrix)
        for margin in margins or compute_margins(X)
    ]


def count_persons_by_column(persons: Integers, matrix: csr_array) -> Integers:
    """Count the persons who have an entry in each column."""
    return np.bincount(sum_by_person(persons, matrix).indices, minlength=matrix.shape[1])


def _sum_rare_shares(X: CountTensor, is_common: list[Mask]) -> tuple[int, float, int]:
    """Return the patients with events, Σ their share of rare events, and those with common ones."""
    events = X.all_events
    common = restrict(X, is_common).all_events
    shares = 1 - common[events > 0] / events[events > 0]
    return len(shares), float(shares.sum()), int(np.count_nonzero(common))


def _find_heaviest(X: CountTensor) -> tuple[TopValues, float]:
    """Return the events of a block's 11 heaviest patients, and its total."""
    events = sum_by_person(X._persons, X.all_events[:, None])
    return TopValues.from_matrix(events, SMALLEST_GROUP), float(events.sum())
