"""A ridge model on thousands of codes, by Newton's method with conjugate gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._model import Loss
from ..._types import Floats
from .design import Design
from .newton import backtrack, cholesky, invert
from .ridge import Posterior

MAX_NEWTON_STEPS = 10
MAX_GRADIENT_STEPS = 50
SETTLED_SHARE = 0.01  # of the first Newton step's gain, and of the first residual's norm


class CodeRidge(NamedTuple):
    """A fitted ridge model on the codes."""

    coef: Floats  # of the codes, and then of the dense features
    information: Floats  # (codes,): the Hessian's diagonal


class Linearised(NamedTuple):
    """A block with the loss's second derivative in each row, for products with the Hessian."""

    design: Design
    curvatures: Floats


def fit_code_ridge(
    designs: Blocks[Design], k: int, base: Posterior, ridge: float, coef: NDArray
) -> CodeRidge:
    """Add codes, which are the sparse features, to a `base` model of the dense ones."""
    n_codes = len(coef) - len(base.coef)
    penalty = np.append(np.full(n_codes, ridge), base.penalty.diagonal())
    tolerance = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        blocks, (value, gradient, diagonal, dense_block) = designs.step(
            _linearise, k, base.loss, coef
        )
        inverse = kernels.mirror(invert(cholesky(dense_block + np.diag(penalty[n_codes:]))))
        gradient = gradient + penalty * coef
        step = _conjugate_gradients(blocks, penalty, diagonal + ridge, inverse, -gradient)
        step, gain = backtrack(designs, k, base.loss, diags_array(penalty), coef, step, value)
        coef = coef + step
        # The loss is nearly quadratic if the step gained what it promised.
        tolerance = tolerance or SETTLED_SHARE * gain  # so the first gain sets it
        promised_gain = -step @ gradient / 2
        if abs(gain - promised_gain) <= tolerance:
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

    solution = np.zeros(len(residual))
    direction = precondition(residual)
    norm = residual @ direction
    enough = SETTLED_SHARE**2 * norm
    for _ in range(MAX_GRADIENT_STEPS):
        if norm <= enough:
            break
        image = blocks.sum(_multiply_by_hessian, direction) + penalty * direction
        length = norm / (direction @ image)
        solution += length * direction
        residual = residual - length * image
        scaled = precondition(residual)
        last_norm = norm
        norm = residual @ scaled
        direction = scaled + norm / last_norm * direction
    return solution


def _linearise(design: Design, k: int, loss: Loss, coef: NDArray) -> tuple[Linearised, tuple]:
    """Return a block at `coef`, and its terms of the sums that a Newton step needs.

    They are the loss, its gradient, the Hessian's diagonal for the codes, and its dense block.
    """
    values, slopes, curvatures = design.derivatives(k, loss, coef)
    diagonal = design.rmatvec(curvatures, is_squared=True)[: design.sparse.n_codes]
    dense_block = (design.dense.T * curvatures) @ design.dense
    sums = values.sum(), design.rmatvec(slopes), diagonal, dense_block
    return Linearised(design, curvatures), sums


def _multiply_by_hessian(block: Linearised, direction: NDArray) -> NDArray:
    return block.design.rmatvec(block.curvatures * block.design.matvec(direction))
