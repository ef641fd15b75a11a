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
from .design import Design, LossTerm, Moments, Response, compute_moments
from .newton import cholesky, invert, make_unit_ridge, minimise
from .ridge import Posterior
from .survival import refit_baseline


class OutputHead(NamedTuple):
    """One output's linear model, in the units of its targets."""

    coef: Floats  # (features,)
    loss: Loss  # with its baseline hazard, if it has one
    moments: Moments
    standard_errors: Floats  # of each phenotype, then of each contrast


def finish_head(
    designs: Blocks[Design], k: int, term: LossTerm, posterior: Posterior, contrasts: NDArray
) -> OutputHead:
    """Calibrate a posterior's coefficients, and find their standard errors.

    `contrasts` has the effects to report of the features after the phenotypes, as weights on them.
    """
    coef = posterior.coef
    loss = posterior.loss
    moments = posterior.moments
    if term.loss.has_margins:
        coef = _fit_hinge(designs, k, term, posterior.penalty)
    elif loss.is_nonnegative:
        # Tweedie's fit does not make the mean prediction the mean target, so shift the intercept.
        mean_prediction = designs.sum(_sum_predictions, k, loss, coef) / moments.total_weight
        coef = np.append(coef[:-1], coef[-1] + np.log(moments.mean_target / mean_prediction))
    standard_errors = _standard_errors(designs, k, posterior, contrasts)
    loss = refit_baseline(designs, k, loss, coef)
    return OutputHead(coef, loss, moments, standard_errors)


def _fit_hinge(designs: Blocks[Design], k: int, term: LossTerm, penalty: NDArray) -> NDArray:
    """Return the hinge's coefficients, with its margins turned into log-odds by Platt's scaling."""
    balanced = designs.map(_balance_output, k, term.rate)  # which has only this output
    coef = minimise(balanced, 0, term.loss, penalty)
    margins = designs.map(_score_as_feature, coef)
    ridge = make_unit_ridge(compute_moments(margins, k).variances)
    slope, shift = minimise(margins, k, Logistic(), ridge)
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
    n_phenotypes = len(inverse) - contrasts.shape[1] - 1
    # (features, phenotypes + contrasts): the inverse times the weights of each reported effect.
    influences = np.hstack([inverse[:, :n_phenotypes], inverse[:, n_phenotypes:-1] @ contrasts.T])
    contrast_variances = (contrasts.T * influences[n_phenotypes:-1, n_phenotypes:]).sum(axis=0)
    variances = posterior.dispersion * np.append(
        inverse.diagonal()[:n_phenotypes], contrast_variances
    )
    meat += posterior.dispersion * penalty
    sandwich = _quadratic_forms(meat, influences)
    return np.sqrt(np.maximum(variances, sandwich).clip(min=0))


def _quadratic_forms(lower: Floats, vectors: Floats) -> Floats:
    """Return xᵀ M x for each column x. `lower` holds M's lower triangle, and is overwritten."""
    # xᵀ M x = 2 xᵀ L x, where L is that triangle with half its diagonal.
    np.fill_diagonal(lower, lower.diagonal() / 2)
    products = dtrmm(2, lower.T, vectors.T, side=1).T  # transposed, since BLAS goes by columns
    return np.einsum("ij,ij->j", vectors, products)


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


def _sum_predictions(design: Design, k: int, loss: Loss, coef: NDArray) -> float:
    """Return the weighted total of the predicted amounts."""
    return design.response.weights[:, k] @ loss.inverse_link(design.matvec(coef))


def _balance_output(design: Design, k: int, rate: float | None) -> Design:
    """Return the design of output k alone, with its two classes given equal weight."""
    response = design.response
    alone = Response(response.values[:, [k]], response.weights[:, [k]], response.persons)
    return replace(design, response=alone.balance_classes([rate]))


def _score_as_feature(design: Design, coef: NDArray) -> Design:
    """Return a design whose one feature is the score of these coefficients."""
    return Design.from_dense(design.matvec(coef)[:, None], design.response)
