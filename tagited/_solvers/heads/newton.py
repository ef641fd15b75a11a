"""Newton's method for output k's linear model, from sums over blocks.

Of a Hessian, only the lower triangle is filled in or read.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._kernels import TINY
from ..._model import Loss
from ..._types import Floats
from .design import Design

MAX_NEWTON_STEPS = 100  # this limit and the next are reached only through rounding error
MAX_HALVINGS = 30
SETTLED_DECREMENT = 1e-6  # twice the loss that a further step could still gain


class Expansion(NamedTuple):
    """The summed loss to second order, and the sums that estimate its dispersion."""

    value: float
    gradient: Floats
    total_curvature: float
    squared_slopes: float  # Σ over persons of (Σ weight × slope)²
    squared_weights: float  # Σ weight² × curvature, its expectation for a log-likelihood
    hessian: Floats

    def dispersion(self, loss: Loss, residual_share: float) -> float:
        """Return the quasi-likelihood dispersion φ: the gradient's variance over the curvature.

        This allows for the outcome's unit, for weights and for rows that are one person.
        `residual_share` is the share of the rows' degrees of freedom that the fit has not used.
        """
        variance = self.squared_slopes / residual_share
        if loss.has_classes or loss.has_times:
            variance = max(variance, self.squared_weights)
        return max(variance / max(self.total_curvature, TINY), 1e-12)


def expand(
    designs: Blocks[Design], k: int, loss: Loss, coef: NDArray, hessian: NDArray | None = None
) -> Expansion:
    """Return the loss's Taylor expansion at `coef`. A Hessian that is given is reused."""
    expansion = Expansion(*designs.sum(_expand_block, k, loss, coef, hessian is None))
    return expansion if hessian is None else expansion._replace(hessian=hessian)


def minimise(
    designs: Blocks[Design],
    k: int,
    loss: Loss,
    penalty: NDArray,
    start: NDArray | None = None,
    max_steps: int = MAX_NEWTON_STEPS,
) -> Floats:
    """Minimise Σ weight × loss + ½ coefᵀ penalty coef."""
    coef = np.zeros(len(penalty)) if start is None else start
    for _ in range(max_steps):
        expansion = expand(designs, k, loss, coef)
        gradient = expansion.gradient + penalty @ coef
        step = -solve(cholesky(expansion.hessian + penalty), gradient)
        if -step @ gradient < SETTLED_DECREMENT:
            return coef + step
        step, _ = backtrack(designs, k, loss, penalty, coef, step, expansion.value)
        coef = coef + step
    return coef


def backtrack(
    designs: Blocks[Design],
    k: int,
    loss: Loss,
    penalty: Any,
    coef: NDArray,
    step: NDArray,
    value: float,
) -> tuple[Floats, float]:
    """Halve a step from `coef`, where the loss is `value`, until it lowers the penalised loss.

    Return the step, and by how much it does.
    """
    before = value + coef @ (penalty @ coef) / 2
    for _ in range(MAX_HALVINGS):
        ahead = coef + step
        after = designs.sum(total_loss, k, loss, ahead) + ahead @ (penalty @ ahead) / 2
        if after <= before + 1e-12 * abs(before):
            return step, before - after
        step = step / 2
    return 0 * step, 0.0


# LAPACK reads a C array as its transpose, so to it these triangles are upper ones.
def cholesky(matrix: NDArray) -> Floats:
    """Overwrite a matrix with its lower Cholesky factor, after a little jitter on the diagonal."""
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-12) + 1e-12)
    return scipy.linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False).T


def solve(factor: NDArray, vector: NDArray) -> Floats:
    """Solve a linear system, given the Cholesky factor of its matrix."""
    return scipy.linalg.cho_solve((factor.T, False), vector, check_finite=False)


def invert(factor: NDArray) -> Floats:
    """Overwrite a Cholesky factor with the lower triangle of its matrix's inverse."""
    return scipy.linalg.lapack.dpotri(factor.T, overwrite_c=True)[0].T


def make_unit_ridge(variances: NDArray) -> NDArray:
    """Return a penalty that acts like a ridge of 1 on standardised features."""
    # A feature that hardly varies must not be blown up to a unit's worth of noise.
    ridge = variances + 1e-4 * variances.max() + 1e-9
    ridge[-1] = 1e-9  # the intercept, which is last, is nearly free
    return np.diag(ridge)


def total_loss(design: Design, k: int, loss: Loss, coef: NDArray) -> float:
    """Return a block's weighted loss on output k."""
    return float(design.derivatives(k, loss, coef)[0].sum())


def _expand_block(design: Design, k: int, loss: Loss, coef: NDArray, with_hessian: bool) -> tuple:
    """Return a block's terms of an `Expansion`."""
    values, slopes, curvatures = design.derivatives(k, loss, coef)
    by_person = np.bincount(design.response.persons, slopes)
    return (
        values.sum(),
        design.rmatvec(slopes),
        curvatures.sum(),
        by_person @ by_person,
        curvatures @ design.response.weights[:, k],
        design.gram(curvatures) if with_hessian else 0,
    )
