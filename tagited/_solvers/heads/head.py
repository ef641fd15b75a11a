"""From an output's posterior to the head that predicts: calibrated, and with intervals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrmm

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._kernels import Rows
from ..._model import Logistic, Loss
from ..._types import Floats
from ..core.privacy import sum_by_person
from .design import Design, LossTerm, Moments, compute_moments
from .newton import cholesky, invert, light_ridge, minimise
from .ridge import Posterior
from .survival import refit_baseline


class OutputHead(NamedTuple):
    """One output's linear model, in the units of its targets."""

    coef: Floats  # (features,)
    loss: Loss  # with its baseline hazard, if it has one
    moments: Moments
    errors: Floats  # the standard errors of each phenotype, then of each contrast


def finish_head(
    designs: Blocks[Design], k: int, term: LossTerm, posterior: Posterior, contrasts: NDArray
) -> OutputHead:
    """Calibrate a posterior's coefficients, and find their standard errors.

    `contrasts` has the effects to report of the features after the phenotypes, as weights on them.
    """
    coef = posterior.coef
    loss = posterior.loss
    if term.loss.has_margins:
        coef = _fit_hinge(designs.map(_select_output, k), term, posterior.penalty)
    elif loss.is_nonnegative:  # Tweedie's equations do not make the amounts add up
        predicted, actual = designs.sum(_sum_amounts, k, loss, coef)
        coef = np.append(coef[:-1], coef[-1] + np.log(actual / predicted))
    errors = _standard_errors(designs, k, posterior, contrasts)
    loss = refit_baseline(designs, k, loss, coef)
    return OutputHead(coef, loss, posterior.moments, errors)


def _fit_hinge(designs: Blocks[Design], term: LossTerm, penalty: NDArray) -> NDArray:
    """Fit the hinge. Platt's scaling turns its margins into log-odds."""
    balanced = designs.map(_balance_classes, term.rate)
    coef = minimise(balanced, 0, term.loss, penalty)
    margins = designs.map(_score_as_feature, coef)
    ridge = light_ridge(compute_moments(margins, 0).variances)
    slope, shift = minimise(margins, 0, Logistic(), ridge)
    return np.append(slope * coef[:-1], slope * coef[-1] + shift)


def _standard_errors(
    designs: Blocks[Design], k: int, posterior: Posterior, contrasts: NDArray
) -> Floats:
    """Return the larger of the posterior's standard error and the cluster-robust (sandwich) one.

    A group that was shrunk to nothing is not thereby known to have no effect. So no prior here is
    tighter than the weak one.
    """
    ridges = np.minimum(posterior.ridges, posterior.weak_ridges)
    penalty = posterior.prior.penalty(ridges, posterior.dispersion)
    hessian, meat = designs.sum(_sum_sandwich, k, posterior.loss, posterior.coef)
    inverse = kernels.mirror(invert(cholesky(hessian + penalty)))
    rank = len(inverse) - contrasts.shape[1] - 1
    influences = np.hstack([inverse[:, :rank], inverse[:, rank:-1] @ contrasts.T])
    contrast_variances = (contrasts.T * influences[rank:-1, rank:]).sum(axis=0)
    variances = posterior.dispersion * np.append(inverse.diagonal()[:rank], contrast_variances)
    # xᵀ M x = 2 xᵀ L x, where L is M's lower triangle with half its diagonal.
    meat += posterior.dispersion * penalty
    np.fill_diagonal(meat, meat.diagonal() / 2)
    sandwich = np.einsum("ij,ij->j", influences, dtrmm(2, meat.T, influences.T, side=1).T)
    return np.sqrt(np.maximum(variances, sandwich).clip(min=0))


def _sum_sandwich(design: Design, k: int, loss: Loss, coef: NDArray) -> tuple[NDArray, NDArray]:
    """Return the Hessian, and the sum over persons of their gradients' outer products."""
    _, slopes, curvatures = design.derivatives(k, loss, coef)
    hessian = design.gram(curvatures)
    if not design.response.has_repeated_ids:
        return hessian, design.gram(slopes**2)
    sparse = sum_by_person(design.response.persons, design.sparse.scale_rows(slopes).matrix)
    sparse.sort_indices()
    dense = sum_by_person(design.response.persons, design.dense * slopes[:, None])
    by_person = replace(design, sparse=Rows.from_sparse(sparse), dense=dense)
    return hessian, by_person.gram(np.ones(len(dense)))


def _sum_amounts(design: Design, k: int, loss: Loss, coef: NDArray) -> tuple:
    """Return the weighted totals of the predicted and of the actual amounts."""
    weights = design.response.weights[:, k]
    predicted = weights @ loss.inverse_link(design.matvec(coef))
    return max(predicted, kernels.TINY), weights @ design.response.values[:, k]


def _select_output(design: Design, k: int) -> Design:
    return replace(design, response=design.response.output(k))


def _balance_classes(design: Design, rate: float | None) -> Design:
    return replace(design, response=design.response.balance_classes([rate]))


def _score_as_feature(design: Design, coef: NDArray) -> Design:
    return Design.from_dense(design.matvec(coef)[:, None], design.response)
