"""Codes whose risk the cards miss, chosen by adaptive shrinkage (Stephens 2017)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats, Integers, Mask
from .risks import ScoreTests

LEAST_GAIN = 0.25  # in nats, that a lone code must be expected to add
LEAST_Z = 2  # a smaller z-score of presence counts as this
REPEATS_MARGIN = 1  # standard errors by which a code's total must beat its presence
# Co-occurring codes are each credited with the same missed risk, so each gets only this share.
VARIANCE_SHARE = 1 / 3
# The prior is a mixture of Gaussians with these variances, in median sampling variances.
GRID = np.append(0, 2.0 ** np.arange(-6, 8))
NULL_CODES = 10  # pseudo-counts for an effect of zero
EM_STEPS = 60
# The rows of `ScoreTests`. If no code is ever repeated there is only one, and both are that.
PRESENCE = 0
LOG_TOTAL = -1


class LoneCodes(NamedTuple):
    """Codes that are each a phenotype, with the prior on each one's effect."""

    codes: Integers
    counts_repeats: Mask
    variances: Floats  # (codes, outputs), of the priors; NaN to use the cards' variance
    chosen_share: float = 1.0  # of the candidates; if the labels chose, it widens the intervals

    @classmethod
    def unguided(cls, codes: Integers, n_outputs: int) -> Self:
        """Return codes that count once, and share the cards' prior."""
        return cls(codes, np.zeros(len(codes), bool), np.full((len(codes), n_outputs), np.nan))

    def take(self, rows: Integers) -> "LoneCodes":
        """Return some of the codes, which are then a smaller share of the candidates."""
        share = self.chosen_share * len(rows) / max(len(self.codes), 1)
        return LoneCodes(self.codes[rows], self.counts_repeats[rows], self.variances[rows], share)


def choose_lone_codes(
    tests: Sequence[ScoreTests], forced: Integers, min_codes: int, max_codes: int
) -> LoneCodes:
    """Return the `forced` codes and then the most useful: from `min_codes` to `max_codes`.

    `tests` has each output's score tests, of presence and then of the log total, if any.
    """
    # (kinds of feature, codes): the largest over the outputs.
    z_scores = np.max([abs(test.gradient) / np.sqrt(test.information) for test in tests], axis=0)
    counts_repeats = z_scores[LOG_TOTAL] > np.maximum(z_scores[PRESENCE], LEAST_Z) + REPEATS_MARGIN
    chosen_tests = np.where(counts_repeats, LOG_TOTAL, PRESENCE), np.arange(len(counts_repeats))
    gains = np.zeros(len(counts_repeats))
    variances = []
    for test in tests:
        gradient = test.gradient[chosen_tests]
        information = test.information[chosen_tests]
        mean_per_gradient = _fit_shrinkage(gradient, information)
        gains += (mean_per_gradient * gradient) ** 2 * information / 2
        # A Gaussian prior of this variance has the same posterior mean.
        shrinkage = np.maximum(1 - mean_per_gradient * information, 1e-6)
        variances.append(mean_per_gradient / shrinkage + 1e-100)
    gains[forced] = np.inf
    n_chosen = np.clip((gains > LEAST_GAIN).sum(), min_codes, max_codes)
    codes = put_first(forced, np.argsort(-gains, kind="stable"))[:n_chosen]
    priors = VARIANCE_SHARE * np.column_stack(variances)[codes]
    return LoneCodes(codes, counts_repeats[codes], priors, len(codes) / len(gains))


def put_first(forced: Integers, order: Integers) -> Integers:
    """Move some items to the front of an order."""
    return np.append(forced, order[~np.isin(order, forced)])


def _fit_shrinkage(gradient: NDArray, information: NDArray) -> Floats:
    """Fit the mixture prior by EM. Return each effect's posterior mean per unit of gradient."""
    informative = information[information > 1e-50]
    grid = GRID / np.median(informative) if len(informative) else GRID
    # (codes, grid): the likelihood of each score under each variance, relative to the largest.
    inflations = 1 + np.outer(information, grid)
    logs = (gradient[:, None] ** 2 * grid / inflations - np.log(inflations)) / 2
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    mixture = np.ones(len(grid))  # the expected codes with each variance; its scale cancels
    null = NULL_CODES * (grid == 0)
    for _ in range(EM_STEPS):
        marginals = likelihoods @ mixture
        responsibilities = mixture * ((1 / marginals) @ likelihoods)
        mixture = responsibilities + null + 1e-100
    return (likelihoods * grid / inflations) @ mixture / (likelihoods @ mixture)
