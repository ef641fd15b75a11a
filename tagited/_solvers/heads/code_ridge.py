"""A ridge model on thousands of codes, by Newton's method with conjugate gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._model import Loss
from ..._types import Floats
from .design import Design
from .newton import MAX_HALVINGS, cholesky, total_loss
from .ridge import Posterior, invert

MAX_NEWTON_STEPS, MAX_GRADIENT_STEPS = 10, 50
SETTLED_SHARE = 0.01  # of the first step's gain


class CodeRidge(NamedTuple):
    coef: Floats  # of the codes, and then of the dense features
    information: Floats  # (codes,): the Hessian's diagonal


class Linearised(NamedTuple):
    design: Design
    curvatures: Floats


def fit_code_ridge(
    designs: Blocks[Design],
    k: int,
    base: Posterior,
    ridge: float,
    start: NDArray,
) -> CodeRidge:
    """Add codes, which are the sparse features, to a `base` model of the dense ones."""
    n_codes, loss, coef = len(start) - len(base.coef), base.loss, start
    penalty = np.append(np.full(n_codes, ridge), base.penalty.diagonal())
    enough = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        blocks, (value, gradient, diagonal, corner) = designs.step(_linearise, k, loss, coef)
        inverse = invert(cholesky(corner + np.diag(penalty[n_codes:]))[0])
        gradient = gradient + penalty * coef
        step = _conjugate_gradients(blocks, penalty, diagonal + ridge, inverse, -gradient)
        for _ in range(MAX_HALVINGS):
            ahead = coef + step
            rise = (
                designs.sum(total_loss, k, loss, ahead) - value + penalty @ (ahead**2 - coef**2) / 2
            )
            if rise <= 0:
                break
            step = step / 2
        # The loss is nearly quadratic if the step gained what it promised.
        enough = enough or SETTLED_SHARE * -rise
        coef = ahead
        if abs(step @ gradient / 2 - rise) <= enough:
            break
    return CodeRidge(coef, diagonal)


def _conjugate_gradients(
    blocks: Blocks[Linearised],
    penalty: NDArray,
    diagonal: NDArray,
    inverse: NDArray,
    residual: NDArray,
) -> Floats:
    """Solve (H + penalty) x = residual, given the codes' diagonal and the dense block's inverse."""

    def precondition(vector: NDArray) -> NDArray:
        return np.append(vector[: len(diagonal)] / diagonal, inverse @ vector[len(diagonal) :])

    solution, direction = np.zeros(len(residual)), precondition(residual)
    size = residual @ direction
    enough = SETTLED_SHARE**2 * size
    for _ in range(MAX_GRADIENT_STEPS):
        if size <= enough:
            break
        image = blocks.sum(_hessian_times, direction) + penalty * direction
        length = size / (direction @ image)
        solution += length * direction
        residual = residual - length * image
        scaled = precondition(residual)
        last_size, size = size, residual @ scaled
        direction = scaled + size / last_size * direction
    return solution


def _linearise(design: Design, k: int, loss: Loss, coef: NDArray) -> tuple[Linearised, tuple]:
    values, slopes, curvatures = design.derivatives(k, loss, coef)
    diagonal = design.transposed_times(curvatures, is_squared=True)[: design.sparse.n_codes]
    corner = (design.dense.T * curvatures) @ design.dense
    sums = values.sum(), design.transposed_times(slopes), diagonal, corner
    return Linearised(design, curvatures), sums


def _hessian_times(block: Linearised, direction: NDArray) -> NDArray:
    return block.design.transposed_times(block.curvatures * block.design.times(direction))
