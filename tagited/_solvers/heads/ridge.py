"""A ridge model whose penalties maximise the marginal likelihood (MacKay 1992).

Each group of features has a Gaussian prior with a precision of its own. With H for the Hessian, Λ
for the penalty and φ for the dispersion, the posterior's covariance is φ (H + Λ)⁻¹.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._kernels import TINY
from ..._model import Loss, Quadratic
from ..._types import Floats, Integers
from .design import Design, Moments, compute_moments
from .newton import Expansion, backtrack, cholesky, expand, invert, solve
from .survival import refit_baseline

FIXED = -1  # the group of features whose prior variances are given
# A group starts at the weak penalty under which it would explain this share of the variance.
WEAK_PRIOR_SHARE = 0.1
PENALTY_RANGE = 1e-3, 1e6  # the bounds on a ridge, as multiples of that weak one
MAX_ROUNDS = 30
SETTLED_NATS = 0.05  # the fit ends at a Newton step that promises less
MAX_INTERCEPT = 30  # of a cold start, since a fold may hold one class alone
STALE_SCORES = 0.05  # a Hessian serves until the scores have moved so far, in root mean square


class RidgePrior(NamedTuple):
    """The structure of a zero-mean Gaussian prior on the coefficients."""

    groups: Integers  # for each feature but the constant: its group's number, or FIXED
    variances: Floats = np.empty(0)  # of the FIXED features, in order
    # The first features' precision matrix, up to their group's factor, if they are correlated
    similarity: Floats = np.empty((0, 0))

    @classmethod
    def shared(cls, n_features: int) -> Self:
        """Return the prior under which all the features have one ridge."""
        return cls(np.zeros(n_features, np.intp))

    def penalty(self, ridges: NDArray, dispersion: float) -> Floats:
        """Return Λ, from each group's ridge."""
        by_feature = np.append(ridges, 0)[self.groups]  # FIXED takes the 0
        diagonal = np.append(by_feature, 1e-9)  # the constant is nearly free
        diagonal[np.flatnonzero(self.groups == FIXED)] = dispersion / self.variances
        penalty = np.diag(diagonal)
        n_similar = len(self.similarity)
        penalty[:n_similar, :n_similar] = diagonal[0] * self.similarity
        return penalty

    def sum_by_group(self, values: NDArray) -> NDArray:
        """Add up a value for each feature, leaving out the FIXED ones and the constant."""
        # FIXED is counted in a first bin, which is dropped. Group 0 is there even if it is empty.
        return np.bincount(self.groups - FIXED, values[:-1], minlength=2)[1:]


class Posterior(NamedTuple):
    """The Laplace approximation for one output's coefficients, with the ridges that it chose."""

    coef: Floats
    loss: Loss  # with its baseline hazard, if it has one
    prior: RidgePrior
    ridges: Floats  # by group
    weak_ridges: Floats  # by group: see WEAK_PRIOR_SHARE
    dispersion: float  # φ
    curvatures: Floats  # the diagonal of H + Λ
    cost: float  # minus the log marginal likelihood, in units of the loss and up to a constant
    moments: Moments
    freedom: float  # the effective number of parameters

    @property
    def mean_curvature(self) -> float:
        """The mean second derivative of the loss, over the labelled rows."""
        return self.curvatures[-1] / max(self.moments.n_labelled, 1)

    @property
    def penalty(self) -> Floats:
        return self.prior.penalty(self.ridges, self.dispersion)


def fit_ridge(
    designs: Blocks[Design],
    k: int,
    loss: Loss,
    prior: RidgePrior,
    start: Posterior | None = None,
    tunes_ridges: bool = True,
) -> Posterior:
    """Take Newton steps on output k, and after each update the groups' ridges.

    A warm `start` must have the same features and groups.
    """
    moments = compute_moments(designs, k)
    coef = start.coef if start else _constant_model(loss, moments)
    loss = start.loss if start else loss
    freedom = start.freedom if start else 1.0
    hessian = None
    staleness = 0.0  # how far the scores have moved since `hessian` was computed
    for n_done in range(MAX_ROUNDS):
        loss = refit_baseline(designs, k, loss, coef)
        expansion = expand(designs, k, loss, coef, hessian)
        residual_share = max(1 - freedom / max(moments.n_labelled, 1), 0.1)
        dispersion = expansion.dispersion(loss, residual_share)
        if not n_done:
            weak_ridges = _weak_ridges(prior, moments, expansion)
            ridges = start.ridges if start else weak_ridges
        penalty = prior.penalty(ridges, dispersion)
        factor = cholesky(expansion.hessian + penalty)
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        gradient = expansion.gradient + penalty @ coef
        step = -solve(factor, gradient)
        gain = float(-step @ gradient / 2)
        misfit = expansion.value + float(coef @ penalty @ coef) / 2 - gain
        are_ridges_set = n_done > 0 or not tunes_ridges
        if are_ridges_set and gain < SETTLED_NATS * dispersion:
            coef = coef + step
            break
        step, _ = backtrack(designs, k, loss, penalty, coef, step, expansion.value)
        coef = coef + step

        if not isinstance(loss, Quadratic):  # a quadratic loss has a constant Hessian
            staleness += np.sqrt(2 * abs(gain) / max(expansion.total_curvature, TINY))
        if staleness < STALE_SCORES:
            hessian = expansion.hessian
        else:
            hessian = None
            staleness = 0.0
        if tunes_ridges:
            factors, freedom = _mackay_update(prior, penalty, invert(factor), coef)
            ridges = np.clip(ridges * dispersion * factors, *np.outer(PENALTY_RANGE, weak_ridges))

    curvatures = expansion.hessian.diagonal() + penalty.diagonal()
    cost = misfit + dispersion * (log_determinant - np.log(penalty.diagonal()).sum()) / 2
    return Posterior(
        coef, loss, prior, ridges, weak_ridges, dispersion, curvatures, cost, moments, freedom
    )


def _constant_model(loss: Loss, moments: Moments) -> Floats:
    """Return the coefficients that predict the mean target for every row."""
    coef = np.zeros(len(moments.means))
    with np.errstate(divide="ignore"):
        coef[-1] = loss.link(np.array(moments.mean_target))
    return coef.clip(-MAX_INTERCEPT, MAX_INTERCEPT)


def _mackay_update(
    prior: RidgePrior, penalty: NDArray, inverse: NDArray, coef: NDArray
) -> tuple[Floats, float]:
    """Return each group's degrees of freedom over its coefᵀ Λ coef, and the total degrees."""
    # The trace of (H + Λ)⁻¹ Λ, from one triangle. Λ links only the features of one group.
    traces = 2 * np.einsum("ij,ij->i", inverse, penalty) - inverse.diagonal() * penalty.diagonal()
    freedom = prior.sum_by_group(1 - traces)
    squares = prior.sum_by_group(coef * (penalty @ coef))
    return freedom / np.maximum(squares, 1e-100), (1 - traces).sum()


def _weak_ridges(prior: RidgePrior, moments: Moments, expansion: Expansion) -> NDArray:
    """Return for each group the ridge at which it would explain WEAK_PRIOR_SHARE."""
    curvature = expansion.total_curvature / max(moments.n_labelled, 1)
    return (curvature * prior.sum_by_group(moments.variances) + 1e-9) / WEAK_PRIOR_SHARE
