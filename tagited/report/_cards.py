"""What the page says of each phenotype: who has it, how they fared, and whether its codes meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .. import _kernels as kernels
from .._kernels import Rows
from .._model import Phenotype, Scoring, find_members, list_phenotypes
from .._small_groups import SMALLEST_GROUP, is_small
from .._solvers import sum_by_person
from ..evaluation import Labels
from ._meeting import Meeting

MAX_DENSE_CODES = 100  # that are listed of each mode of a dense phenotype
LEADING_SHARE = 0.8  # of the phenotypes' squared effects
FEWEST_LEADING = 12
MOST_LEADING = 30
# Two cards are related if this share of the smaller one's members have both, and so many times more
# than by chance.
RELATED_SHARE = 0.3
RELATED_LIFT = 2


class Crude(NamedTuple):
    """An outcome's rate or mean, with no adjustment. NaN if it would reveal a small group."""

    members: float
    everyone: float


@dataclass(frozen=True)
class Card:
    """A phenotype without the codes that only 1 to 10 patients have, and what supports it.

    Attributes
    ----------
    n_members : the patients who have it
    have_code : {mode: a share for each code}
        Of those, the ones who have the code. NaN if they, or the rest, are 1 to 10.
    crude : {output: Crude}, for the outcomes of patients
    meeting : whether its codes also meet in held-out patients
    importance : its share of the squared effects per standard deviation, on average over outputs
    is_defined : whether the user listed its codes
    family : if it is a leading card, the number of the first of those that are related to it
    """

    phenotype: Phenotype
    n_members: int
    have_code: dict[str, list[float]]
    crude: dict[str, Crude]
    meeting: Meeting
    importance: float
    family: int | None
    is_defined: bool


def make_cards(
    scoring: Scoring,
    descriptions: Mapping[Any, Any],
    all_labels: Sequence[Labels],
    meetings: Sequence[Meeting],
) -> list[Card]:
    """Return a card for each phenotype, in the model's order."""
    model = scoring.model
    members = find_members(scoring.loadings).astype(float)
    n_members = members.sum(axis=0)
    phenotypes = _list_shareable(scoring, descriptions)
    have_code = _shares_with_codes(scoring, members, phenotypes)
    crude = {
        labels.output.name: _crude_rates(members, labels)
        for labels in all_labels
        if not labels.output.task.mode
    }
    squares = model.head.effects**2
    importance = (squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)).mean(axis=0)
    families = _families(members, importance)
    return [
        Card(
            phenotype,
            int(n_members[r]),
            have_code[r],
            {name: rates[r] for name, rates in crude.items()},
            meetings[r],
            float(importance[r]),
            families.get(r),
            r < model.record.n_defined,
        )
        for r, phenotype in enumerate(phenotypes)
    ]


def _list_shareable(scoring: Scoring, descriptions: Mapping[Any, Any]) -> list[Phenotype]:
    """Keep only the codes that enough patients have, and none on a card that is one patient's."""
    model = scoring.model
    codes = model.vocabulary.all_codes
    n_patients = (sum_by_person(scoring.X._persons, scoring.code_totals) > 0).sum(axis=0)
    common = set(compress(codes, n_patients >= SMALLEST_GROUP))
    phenotypes = list_phenotypes(
        model, descriptions, len(codes) if model.sparse else MAX_DENSE_CODES
    )
    for phenotype, is_hidden in zip(phenotypes, model.dominated, strict=True):
        for mode, listed in phenotype.codes.items():
            listed[:] = [code for code in listed if (mode, code.code) in common and not is_hidden]
    return phenotypes


def _shares_with_codes(
    scoring: Scoring, members: csr_array, phenotypes: Sequence[Phenotype]
) -> list[dict[str, list[float]]]:
    """Return for each listed code the share of its card's members who have it."""
    numbers = {code: number for number, code in enumerate(scoring.model.vocabulary.all_codes)}
    listed = [
        (numbers[mode, code.code], r)
        for r, phenotype in enumerate(phenotypes)
        for mode, codes in phenotype.codes.items()
        for code in codes
    ]
    codes, cards = np.array(listed, int).reshape(-1, 2).T
    has = scoring.code_totals.sign()
    pattern = csr_array(
        (np.arange(len(codes)) + 1, (codes, cards)), (has.shape[1], len(phenotypes))
    )
    counts = np.empty(len(codes))
    wanted, left, right = map(Rows.of_sparse, (pattern, has, members))
    counts[pattern.data - 1] = kernels.sampled_gram(
        wanted, left, right, np.ones(len(left)), scoring.n_threads
    )
    totals = members.sum(axis=0)[cards]
    is_withheld = is_small([counts, totals - counts]).any(axis=0) | (totals < SMALLEST_GROUP)
    shares = iter(np.where(is_withheld, np.nan, counts / np.maximum(totals, 1)).tolist())
    return [
        {mode: list(islice(shares, len(codes))) for mode, codes in phenotype.codes.items()}
        for phenotype in phenotypes
    ]


def _crude_rates(members: csr_array, labels: Labels) -> list[Crude]:
    """A time to event gives its risk by the horizon, with weights for those who left."""
    if labels.shortfall:
        return [Crude(np.nan, np.nan)] * members.shape[1]
    values, weights = labels.at_horizon
    members = members[labels.rows].T
    inside = members @ labels.groups
    outside = labels.groups.sum(axis=0) - inside
    is_withheld = is_small([inside, outside]).any(axis=(0, 2)) | (
        inside.sum(axis=1) < SMALLEST_GROUP
    )
    rates = members @ (weights * values) / np.where(is_withheld, np.nan, members @ weights)
    everyone = float(np.average(values, weights=weights))
    return [Crude(rate, everyone) for rate in rates.tolist()]


def _families(members: csr_array, importance: NDArray) -> dict[int, int]:
    """Let each leading card join the nearest that leads it, if they are related."""
    order = np.argsort(-importance, kind="stable")
    n_leading = importance[order].cumsum().searchsorted(LEADING_SHARE) + 1
    leading = order[: np.clip(n_leading, FEWEST_LEADING, MOST_LEADING)]
    both = (members[:, leading].T @ members[:, leading]).toarray()
    sizes = np.maximum(both.diagonal(), 1)
    shares = both / np.minimum.outer(sizes, sizes)
    shares *= both * members.shape[0] >= RELATED_LIFT * np.outer(sizes, sizes)
    families: dict[int, int] = {}
    for place, card in enumerate(leading.tolist()):
        is_related = shares[place, :place].max(initial=0) >= RELATED_SHARE
        families[card] = families[leading[shares[place, :place].argmax()]] if is_related else card
    return families
