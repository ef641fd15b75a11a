"""What the page says of each phenotype: who has it, how they fared, and its held-out test."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .. import _kernels as kernels
from .._kernels import Rows
from .._model import Descriptions, Model, Phenotype, Scoring, find_members, list_phenotypes
from .._small_groups import SMALLEST_GROUP, is_small
from .._solvers import sum_by_person
from .._tables import to_shares
from ..evaluation import KnownOutcomes
from ._cooccurrence import CooccurrenceTest

MAX_DENSE_CODES = 100  # that are listed of each mode of a dense phenotype
# The leading cards, which the page shows in full, are the fewest with this share of the importance.
LEADING_SHARE = 0.8
MIN_LEADING = 12
MAX_LEADING = 30
# Two cards are related if this share of the smaller one's members have both, and this many times
# more than by chance.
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
    code_prevalence : {mode: a share for each code}
        The share of its members who have the code. It is NaN if there are under 11 members, or
        if 1 to 10 of them have the code or lack it.
    crude : {output: Crude}, for the outcomes of patients
    cooccurrence : whether its codes also co-occur in held-out patients
    importance : its share of the squared effects per standard deviation, on average over outputs
    is_defined : whether the user listed its codes
    family : the number of the most important card that it is related to; None unless it is leading
    """

    phenotype: Phenotype
    n_members: int
    code_prevalence: dict[str, list[float]]
    crude: dict[str, Crude]
    cooccurrence: CooccurrenceTest
    importance: float
    family: int | None
    is_defined: bool

    @property
    def is_leading(self) -> bool:
        """Whether it is among the most important cards, which the page shows in full."""
        return self.family is not None


def make_cards(
    scoring: Scoring,
    descriptions: Descriptions,
    all_outcomes: Sequence[KnownOutcomes],
    cooccurrence_tests: Sequence[CooccurrenceTest],
) -> list[Card]:
    """Return a card for each phenotype, in the model's order."""
    model = scoring.model
    members = find_members(scoring.loadings).astype(float)
    persons = scoring.X._persons
    # These two are binary. A person's rows are merged into one, and their others are zero.
    is_member = sum_by_person(persons, members).sign()
    has_code = sum_by_person(persons, scoring.code_totals).sign()
    n_members = is_member.sum(axis=0)
    phenotypes = _list_shareable_phenotypes(model, has_code, descriptions)
    code_prevalence = _compute_code_prevalence(scoring, has_code, is_member, phenotypes)
    crude = {
        outcomes.output.name: _compute_crude_rates(members, outcomes)
        for outcomes in all_outcomes
        if not outcomes.output.task.is_on_codes
    }
    importance = to_shares(model.head.effects**2, axis=1).mean(axis=0)  # over the outputs
    families = _find_families(members, importance)
    return [
        Card(
            phenotype=phenotype,
            n_members=int(n_members[r]),
            code_prevalence=code_prevalence[r],
            crude={name: rates[r] for name, rates in crude.items()},
            cooccurrence=cooccurrence_tests[r],
            importance=float(importance[r]),
            family=families.get(r),
            is_defined=r < model.record.n_defined,
        )
        for r, phenotype in enumerate(phenotypes)
    ]


def _list_shareable_phenotypes(
    model: Model, has_code: csr_array, descriptions: Descriptions
) -> list[Phenotype]:
    """Return the phenotypes without rare codes. One that a patient dominates has no codes."""
    codes = model.vocabulary.all_codes
    common = set(compress(codes, has_code.sum(axis=0) >= SMALLEST_GROUP))
    max_codes = len(codes) if model.sparse else MAX_DENSE_CODES
    phenotypes = list_phenotypes(model, descriptions, max_codes)
    for phenotype, is_hidden in zip(phenotypes, model.dominated, strict=True):
        for mode, listed in phenotype.codes.items():
            listed[:] = [code for code in listed if (mode, code.code) in common and not is_hidden]
    return phenotypes


def _compute_code_prevalence(
    scoring: Scoring, has_code: csr_array, is_member: csr_array, phenotypes: Sequence[Phenotype]
) -> list[dict[str, list[float]]]:
    """Return each card's `code_prevalence`, from (persons, codes) and (persons, phenotypes)."""
    positions = {code: i for i, code in enumerate(scoring.model.vocabulary.all_codes)}
    entries = [
        (positions[mode, code.code], r)
        for r, phenotype in enumerate(phenotypes)
        for mode, codes in phenotype.codes.items()
        for code in codes
    ]
    coords = np.array(entries, int).reshape(-1, 2).T
    listed = csr_array((np.ones(len(entries)), coords), (len(positions), len(phenotypes)))
    # `has_code.T @ is_member`, at the listed entries alone.
    counts = kernels.sampled_gram(
        Rows.from_sparse(listed),
        Rows.from_sparse(has_code),
        Rows.from_sparse(is_member),
        np.ones(len(scoring.X)),
        scoring.n_threads,
    )
    totals = is_member.sum(axis=0)[listed.indices]
    is_withheld = is_small(counts) | is_small(totals - counts) | (totals < SMALLEST_GROUP)
    listed.data = counts / np.where(is_withheld, np.nan, totals)
    shares = dict(listed.todok().items())
    return [
        {
            mode: [float(shares[positions[mode, code.code], r]) for code in codes]
            for mode, codes in phenotype.codes.items()
        }
        for r, phenotype in enumerate(phenotypes)
    ]


def _compute_crude_rates(members: csr_array, outcomes: KnownOutcomes) -> list[Crude]:
    """Return each card's mean outcome. For a time to event, it is the IPCW risk by the horizon."""
    if outcomes.why_unmeasurable:
        return [Crude(np.nan, np.nan)] * members.shape[1]
    values, weights = outcomes.at_horizon
    members = members[outcomes.rows].T
    # (phenotypes, classes): how many of the members, and of the other patients, are in each.
    inside = members @ outcomes.headcounts
    outside = outcomes.headcounts.sum(axis=0) - inside
    has_small_group = np.any(is_small(inside) | is_small(outside), axis=1)
    is_withheld = has_small_group | (inside.sum(axis=1) < SMALLEST_GROUP)
    rates = members @ (weights * values) / np.where(is_withheld, np.nan, members @ weights)
    everyone = float(np.average(values, weights=weights))
    return [Crude(rate, everyone) for rate in rates.tolist()]


def _find_families(members: csr_array, importance: NDArray) -> dict[int, int]:
    """Return {leading card: its family}, which is numbered by its most important card.

    A card joins the more important card that it overlaps most, if the two are related.
    """
    order = np.argsort(-importance, kind="stable")
    n_leading = importance[order].cumsum().searchsorted(LEADING_SHARE) + 1
    leading = order[: np.clip(n_leading, MIN_LEADING, MAX_LEADING)]
    members = members[:, leading]
    n_both = (members.T @ members).toarray()
    sizes = n_both.diagonal().clip(1)
    overlaps = n_both / np.minimum.outer(sizes, sizes)
    expected = np.outer(sizes, sizes) / members.shape[0]
    overlaps[n_both < RELATED_LIFT * expected] = 0
    families: dict[int, int] = {}
    for i, card in enumerate(leading.tolist()):
        with_earlier = overlaps[i, :i]
        is_related = np.any(with_earlier >= RELATED_SHARE)
        families[card] = families[leading[with_earlier.argmax()]] if is_related else card
    return families
