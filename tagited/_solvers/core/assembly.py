"""What a model says of its phenotypes, from the training patients' loadings."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._kernels import Rows
from ..._model import MEMBER_EVENTS, Features, Model, find_members
from ..._types import Floats, Mask
from .privacy import TopValues, sum_by_person
from .settings import Settings


class Fit(NamedTuple):
    """A fitted model, and what only its training data can give."""

    model: Model
    # Gives (patients, rank), in the model's order. None if the patients are on a cluster.
    loadings: Callable[[], Floats] | None
    refit: Callable[[Settings], Model]  # with other guidance or definitions, reusing what it can


class PhenotypeStats(NamedTuple):
    """Sums over the patients, for each phenotype."""

    events: Floats
    n_members: Floats
    total_member_features: Floats
    largest: TopValues  # of one person's events

    @property
    def member_features(self) -> Floats:
        """What the head reads of a typical member, or NaN if there is none."""
        return self.total_member_features / np.where(self.n_members, self.n_members, np.nan)

    @property
    def dominated(self) -> Mask:
        """Which phenotypes owe most of their events to one person."""
        return self.largest.values[0] > self.events / 2


def summarise(loadings: Rows | NDArray, features: Features, persons: NDArray) -> tuple:
    """Return a block's terms of a `PhenotypeStats`."""
    if isinstance(loadings, Rows):
        columns = loadings.codes[:, 0]
        rank = loadings.n_codes
        is_member = loadings.counts >= MEMBER_EVENTS
        terms = loadings.counts, is_member, is_member * features.sparse.counts
        by_person = sum_by_person(persons, loadings.matrix)
        largest = np.zeros(rank)
        np.maximum.at(largest, by_person.indices, by_person.data)
        return *(np.bincount(columns, term, rank) for term in terms), TopValues(largest[None])
    members = find_members(loadings).toarray()
    terms = loadings, members, members * features.dense[:, : loadings.shape[1]]
    largest = sum_by_person(persons, loadings).max(axis=0, initial=0, keepdims=True)
    return *(term.sum(axis=0) for term in terms), TopValues(largest)


def name_phenotypes(given: Collection[str], rank: int) -> list[str]:
    """Return the given names, and then numbered ones that differ from those."""
    numbered = (f"phenotype {number + 1}" for number in range(len(given), rank + len(given)))
    return [*given, *(name for name in numbered if name not in given)][:rank]
