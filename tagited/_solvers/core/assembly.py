"""What a model says of its phenotypes, from the training patients' loadings."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._kernels import Rows
from ..._model import Features, Model, find_members
from ..._types import Floats, Integers, Mask
from .privacy import TopValues, compute_prevalence, count_persons_by_column, sum_by_person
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
    n_members: Floats  # of the rows
    total_member_features: Floats
    n_member_persons: Integers
    n_persons: int
    largest: TopValues  # of one person's events

    @property
    def prevalence(self) -> Floats:
        """The share of the persons who are members, or NaN where that would reveal 1 to 10."""
        return compute_prevalence(self.n_member_persons, self.n_persons)

    @property
    def member_features(self) -> Floats:
        """The members' mean feature in the head, or NaN if there is no member."""
        return self.total_member_features / np.where(self.n_members, self.n_members, np.nan)

    @property
    def dominated(self) -> Mask:
        """Which phenotypes owe most of their events to one person."""
        return self.largest.values[0] > self.events / 2


def summarise(loadings: Rows | NDArray, features: Features, persons: NDArray) -> tuple:
    """Return a block's terms of a `PhenotypeStats`."""
    members = find_members(loadings)
    rank = members.shape[1]
    if isinstance(loadings, Rows):
        events = loadings.matrix
        phenotype_features = features.sparse.matrix
        by_person = sum_by_person(persons, events)
        largest = np.zeros(rank)
        np.maximum.at(largest, by_person.indices, by_person.data)
    else:
        events = loadings
        phenotype_features = features.dense[:, :rank]
        largest = sum_by_person(persons, events).max(axis=0, initial=0)
    return (
        events.sum(axis=0),
        members.sum(axis=0),
        members.multiply(phenotype_features).sum(axis=0),
        count_persons_by_column(persons, members),
        np.count_nonzero(np.bincount(persons)),
        TopValues(largest[None]),
    )


def name_phenotypes(given: Collection[str], rank: int) -> list[str]:
    """Return `rank` names: the given ones, and then "phenotype n" for each n that is not taken."""
    numbered = (f"phenotype {number + 1}" for number in range(len(given), rank + len(given)))
    return [*given, *(name for name in numbered if name not in given)][:rank]
