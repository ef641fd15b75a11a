"""Newton's method for one output's linear model, from sums over blocks."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._kernels import TINY
from ..._model import Loss
from ..._types import Floats
from .design import Design

MAX_NEWTON_STEPS, MAX_HALVINGS = 100, 30  # only rounding would reach these
SETTLED_DECREMENT = 1e-6  # twice the loss that a further step could still gain


class Expansion(NamedTuple):
    """The summed loss to second order, and the noise in it."""

    value: float
    gradient: Floats
    hessian: Floats
    squared_slopes: float  # Σ over persons of (Σ weight × slope)²
    squared_weights: float  # Σ weight² × curvature, which that is expected to be for a likelihood

    def dispersion(self, loss: Loss, residual_share: float = 1) -> float:
        """Return the gradient's variance over the Hessian: the loss that is worth one nat.

        This allows for the outcome's unit, for weights and for rows that are one person.
        """
        variance = self.squared_slopes / residual_share
        if loss.has_classes or loss.has_times:
            variance = max(variance, self.squared_weights)
        return max(variance / max(self.hessian[-1, -1], TINY), 1e-12)


def expand(designs: Blocks[Design], k: int, loss: Loss, coef: NDArray) -> Expansion:
    return Expansion(*designs.sum(_expansion, k, loss, coef))


def minimise(
    designs: Blocks[Design],
    k: int,
    loss: Loss,
    penalty: NDArray,
    start: NDArray,
    max_steps: int = MAX_NEWTON_STEPS,
) -> Floats:
    """Minimise Σ weight × loss + ½ coefᵀ penalty coef."""
    coef = start
    for _ in range(max_steps):
        expansion = expand(designs, k, loss, coef)
        gradient = expansion.gradient + penalty @ coef
        step = -scipy.linalg.cho_solve(cholesky(expansion.hessian + penalty), gradient)
        if -step @ gradient < SETTLED_DECREMENT:
            return coef + step
        coef = backtrack(designs, k, loss, penalty, coef, step, expansion.value)
    return coef


def backtrack(
    designs: Blocks[Design],
    k: int,
    loss: Loss,
    penalty: NDArray,
    coef: NDArray,
    step: NDArray,
    value: float,
) -> Floats:
    """Halve a step from `coef`, where the loss is `value`, until it lowers the penalised loss."""
    before = value + coef @ penalty @ coef / 2
    for _ in range(MAX_HALVINGS):
        ahead = coef + step
        after = designs.sum(total_loss, k, loss, ahead) + ahead @ penalty @ ahead / 2
        if after <= before + 1e-12 * abs(before):
            return ahead
        step = step / 2
    return coef


def cholesky(matrix: NDArray) -> tuple[NDArray, bool]:
    """Factorise in place, with a jitter that rounding cannot undo."""
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-12) + 1e-12)
    return scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def light_ridge(variances: NDArray) -> NDArray:
    """Return a penalty that acts like a ridge of 1 on standardised features."""
    # A feature that hardly varies must not be blown up to a unit's worth of noise.
    ridge = variances + 1e-4 * variances.max() + 1e-9
    ridge[-1] = 1e-9
    return np.diag(ridge)


def total_loss(design: Design, k: int, loss: Loss, coef: NDArray) -> float:
    """Return Σ weight × loss, with the hinge's corner rounded."""
    return float(design.derivatives(k, loss, coef)[0].sum())


def _expansion(design: Design, k: int, loss: Loss, coef: NDArray) -> tuple:
    values, slopes, curvatures = design.derivatives(k, loss, coef)
    by_person = np.bincount(design.targets.persons, slopes)
    return (
        values.sum(),
        design.transposed_times(slopes),
        design.gram(curvatures),
        by_person @ by_person,
        curvatures @ design.targets.weights[:, k],
    )
