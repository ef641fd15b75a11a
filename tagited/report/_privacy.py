"""Keeping groups of 1 to 10 patients off the page, also where subtraction would find them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._model import SMALLEST_GROUP, Model, Phenotype
from .._solvers import sum_by_person
from .._tensor import CountTensor
from ..evaluation import is_small

FEW, WITHHELD = f"fewer than {SMALLEST_GROUP}", "withheld"
ROUNDING = 20


def exact(count: float) -> str:
    return FEW if is_small(count) else f"{count:,.0f}"


def rounded(count: float, total: int) -> str:
    """Return a count so that no difference from it, or from the exact `total`, is exact."""
    if total < 2 * SMALLEST_GROUP:  # two groups of "fewer than 11" in 20 are 10 each
        return WITHHELD
    if count < SMALLEST_GROUP:
        return exact(count)
    # Near the total, the direction of the rounding would narrow down the few who are missing.
    if abs(count - total) < SMALLEST_GROUP:
        return f"about {total:,}"
    return f"about {_nearest(count):,}"


def _nearest(count: float) -> int:
    return ROUNDING * round(count / ROUNDING)


def partition(counts: Sequence[int]) -> list[str]:
    """Return the sizes of groups that add up to a known total: exact only if none is small."""
    total = sum(counts)
    if total < len(counts) * SMALLEST_GROUP:
        return [WITHHELD] * len(counts)
    if is_small(counts).any():
        # Each rounded by itself, the large groups could leave room for only one small count. So
        # the largest is shown as what the others, as they are shown, leave of the total.
        shown = [count if count < SMALLEST_GROUP else _nearest(count) for count in counts]
        largest = int(np.argmax(counts))
        others = sum(count for count in shown if count >= SMALLEST_GROUP) - shown[largest]
        shown[largest] = max(total - others, SMALLEST_GROUP)
        return [rounded(count, total) for count in shown]
    return [f"{count:,} ({percent(count / total)})" for count in counts]


def percent(share: float) -> str:
    if np.isnan(share):
        return WITHHELD
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def without_rare_codes(
    phenotypes: list[Phenotype], model: Model, X: CountTensor
) -> list[Phenotype]:
    """Keep only the codes that enough patients have, and none on a card that is one patient's."""
    totals = (sum_by_person(X.persons, matrix) for matrix in model.code_totals(X))
    patients = [np.bincount(matrix.indices, minlength=matrix.shape[1]) for matrix in totals]
    common = {
        mode.name: set(mode.labels[counts >= SMALLEST_GROUP].tolist())
        for mode, counts in zip(model.vocabulary.code_modes, patients, strict=True)
    }

    def shown(phenotype: Phenotype, is_hidden: bool) -> Phenotype:
        modes = phenotype.codes.items()
        codes = {m: [c for c in own if c.code in common[m] and not is_hidden] for m, own in modes}
        return replace(phenotype, codes=codes)

    return list(map(shown, phenotypes, model.dominated))
