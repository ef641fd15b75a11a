"""A ridge model whose penalties maximise the marginal likelihood (MacKay 1992).

Each group of features has a Gaussian prior with a precision of its own. With H for the Hessian, Λ
for the penalty and φ for the dispersion, the posterior's covariance is φ (H + Λ)⁻¹.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._model import Loss
from ..._types import Floats, Integers
from .design import Design, Moments, moments
from .newton import Expansion, backtrack, cholesky, expand
from .survival import refit_baseline

FIXED = -1  # the group of features whose prior variances are given
# A group starts at the weak penalty under which it would explain this share of the variance.
WEAK_PRIOR_SHARE = 0.1
PENALTY_RANGE = 1e-3, 1e6  # times that
# A gamma prior on the cards' precision adds these degrees of freedom, so noise gives no effects.
DOUBT = 2
MAX_ROUNDS = 30
SETTLED_NATS = 0.05


@dataclass(frozen=True)
class Prior:
    groups: Integers  # for each feature but the constant: its group's number, or FIXED
    variances: Floats | None = None  # of the FIXED features, in order
    # The first features' precision matrix, up to their group's factor, if they are correlated
    structure: Floats | None = None

    def penalty(self, ridges: NDArray, dispersion: float) -> Floats:
        """Return Λ, from each group's ridge."""
        diagonal = np.append(np.append(ridges, 0)[self.groups], 1e-9)
        if self.variances is not None:
            diagonal[np.flatnonzero(self.groups == FIXED)] = dispersion / self.variances
        penalty = np.diag(diagonal)
        if self.structure is not None:
            size = len(self.structure)
            penalty[:size, :size] = diagonal[0] * self.structure
        return penalty

    def sum_by_group(self, values: NDArray, n_groups: int) -> NDArray:
        return np.bincount(self.groups - FIXED, values[:-1], n_groups + 1)[1:]


class Posterior(NamedTuple):
    coef: Floats
    loss: Loss  # with its baseline hazard, if it has one
    prior: Prior
    ridges: Floats  # by group
    weak_ridges: Floats
    dispersion: float
    curvatures: Floats  # the diagonal of H + Λ
    cost: float  # minus the log marginal likelihood, in units of the loss and up to a constant
    moments: Moments

    @property
    def mean_curvature(self) -> float:
        """The loss's, over the labelled rows."""
        return self.curvatures[-1] / max(self.moments.n_labelled, 1)

    @property
    def penalty(self) -> Floats:
        return self.prior.penalty(self.ridges, self.dispersion)


def fit_ridge(
    designs: Blocks[Design], k: int, loss: Loss, prior: Prior, start: Posterior | None = None
) -> Posterior:
    """Take Newton steps on output k, and after each update the groups' ridges.

    A `start` has the same features and groups.
    """
    stats = moments(designs, k)
    coef = np.zeros(len(stats.means))
    with np.errstate(divide="ignore"):  # a fold may hold one class alone
        coef[-1] = np.clip(loss.link(np.array(stats.mean_target)), -30, 30)
    if start:
        coef, loss = start.coef, start.loss
    n_groups = prior.groups.max(initial=0) + 1
    degrees = 1.0
    for done in range(MAX_ROUNDS):
        loss = refit_baseline(designs, k, loss, coef)
        expansion = expand(designs, k, loss, coef)
        dispersion = expansion.dispersion(loss, max(1 - degrees / max(stats.n_labelled, 1), 0.1))
        if not done:
            weak = _weak_ridges(prior, n_groups, stats, expansion)
            ridges = start.ridges if start else weak
        penalty = prior.penalty(ridges, dispersion)
        precision = expansion.hessian + penalty
        curvatures = precision.diagonal().copy()
        factor = cholesky(precision)[0]
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        covariance = invert(factor)
        gradient = expansion.gradient + penalty @ coef
        step = -covariance @ gradient
        gain = -step @ gradient / 2
        if done and gain < SETTLED_NATS * dispersion:
            coef = coef + step
            break
        coef = backtrack(designs, k, loss, penalty, coef, step, expansion.value)
        # MacKay's update: ridge × Σ coef² = φ × the group's degrees of freedom
        freedom = 1 - np.einsum("ij,ij->i", covariance, penalty)
        degrees = freedom.sum()
        squares = prior.sum_by_group(coef * (penalty @ coef), n_groups)
        group_freedom = prior.sum_by_group(freedom, n_groups)
        group_freedom[0] += DOUBT * (prior.structure is not None)
        change = dispersion * group_freedom / np.maximum(squares, 1e-100)
        ridges = np.clip(ridges * change, *np.multiply.outer(PENALTY_RANGE, weak))
    misfit = expansion.value - gain + (coef - step) @ penalty @ (coef - step) / 2
    occam = log_determinant - np.log(penalty.diagonal()).sum()
    return Posterior(
        coef,
        loss,
        prior,
        ridges,
        weak,
        dispersion,
        curvatures,
        misfit + dispersion * occam / 2,
        stats,
    )


def invert(factor: NDArray) -> Floats:
    """Return a matrix's inverse from its lower Cholesky factor, which is overwritten."""
    lower = np.tril(scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0])
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


def _weak_ridges(prior: Prior, n_groups: int, stats: Moments, expansion: Expansion) -> NDArray:
    curvature = expansion.hessian[-1, -1] / max(stats.n_labelled, 1)
    return (curvature * prior.sum_by_group(stats.variances, n_groups) + 1e-9) / WEAK_PRIOR_SHARE
