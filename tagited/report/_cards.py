"""What the page says of each phenotype: who has it, how they fared, and whether its codes meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .. import _kernels as kernels
from .._kernels import Rows
from .._model import SMALLEST_GROUP, Model, Phenotype
from .._tensor import CountTensor
from .._types import Mask
from ..evaluation import Outcomes, is_small
from ._meeting import Meeting, all_codes, presence

LEADING_SHARE, FEWEST_LEADING, MOST_LEADING = 0.8, 12, 30  # of the phenotypes' squared effects
# Two cards are related if this share of the smaller one's members have both, and so many times more
# than by chance.
RELATED_SHARE, RELATED_LIFT = 0.3, 2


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
    family : if it is a leading card, the number of the first of those that are related to it
    """

    phenotype: Phenotype
    n_members: int
    have_code: dict[str, list[float]]
    crude: dict[str, Crude]
    meeting: Meeting
    importance: float
    family: int | None


def make_cards(
    model: Model,
    X: CountTensor,
    members: csr_array,
    phenotypes: Sequence[Phenotype],
    outcomes: Mapping[str, tuple[Outcomes, Mask]],
    meetings: Sequence[Meeting],
) -> list[Card]:
    """Return a card for each phenotype, in the model's order.

    `members` is (patients, rank). `outcomes` has each output's known labels, and their rows.
    """
    members = members.astype(np.float64)
    n_members = members.sum(axis=0)
    have_code = _shares_with_codes(model, X, members, phenotypes)
    crude = {name: _crude(members, *known) for name, known in outcomes.items()}
    squares = model.head.effects**2
    importance = (squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)).mean(axis=0)
    families = _families(members, importance)
    return [
        Card(
            phenotype,
            int(n_members[r]),
            have_code[r],
            {name: values[r] for name, values in crude.items()},
            meetings[r],
            float(importance[r]),
            families.get(r),
        )
        for r, phenotype in enumerate(phenotypes)
    ]


def _shares_with_codes(
    model: Model, X: CountTensor, members: csr_array, phenotypes: Sequence[Phenotype]
) -> list[dict[str, list[float]]]:
    numbers = {code: number for number, code in enumerate(all_codes(model))}
    listed = [
        (numbers[mode, code.code], r)
        for r, phenotype in enumerate(phenotypes)
        for mode, codes in phenotype.codes.items()
        for code in codes
    ]
    has, (codes, cards) = presence(model, X), np.reshape(listed, (-1, 2)).T.astype(np.intp)
    pattern = csr_array(
        (np.arange(1, len(codes) + 1), (codes, cards)), (has.n_codes, len(phenotypes))
    )
    counts = np.empty(len(codes))
    counts[pattern.data - 1] = kernels.sampled_gram(
        Rows.of_sparse(pattern),
        has,
        Rows.of_sparse(members),
        np.ones(len(has)),
        kernels.thread_count(model.n_threads, len(has.counts)),
    )
    totals = members.sum(axis=0)[cards]
    is_withheld = is_small([counts, totals - counts]).any(axis=0) | (totals < SMALLEST_GROUP)
    shares = iter(np.where(is_withheld, np.nan, counts / np.maximum(totals, 1)).tolist())
    return [
        {mode: [next(shares) for _ in codes] for mode, codes in phenotype.codes.items()}
        for phenotype in phenotypes
    ]


def _crude(members: csr_array, outcomes: Outcomes, rows: NDArray) -> list[Crude]:
    """A time to event gives its risk by the horizon, with weights for those who left."""
    values, weights = outcomes.at_horizon
    kinds = [values == 0, values == 1] if outcomes.output.is_risk else [np.ones(len(values), bool)]
    columns = np.column_stack([weights * values, weights, *(k & (weights > 0) for k in kinds)])
    inside, overall = members[np.flatnonzero(rows)].T @ columns, columns.sum(axis=0)
    is_withheld = is_small([inside[:, 2:], overall[2:] - inside[:, 2:]]).any(axis=(0, 2))
    is_withheld |= (inside[:, 2:].sum(axis=1) < SMALLEST_GROUP) | bool(outcomes.shortfall(""))
    rates = np.where(is_withheld, np.nan, inside[:, 0] / np.maximum(inside[:, 1], 1e-300))
    everyone = np.nan if outcomes.shortfall("") else overall[0] / overall[1]
    return [Crude(rate, float(everyone)) for rate in rates.tolist()]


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
