"""Forward selection, on the quadratic approximation to a posterior."""

import numpy as np

from ..._blocks import Blocks
from ..._kernels import mirror
from ..._types import Floats
from .design import Design
from .newton import expand
from .ridge import Posterior


def forward_gains(
    designs: Blocks[Design], k: int, posterior: Posterior, n_candidates: int, n_steps: int
) -> Floats:
    """Choose `n_steps` of the first `n_candidates` features, greedily, given all the others.

    Return the nats that each candidate gained when it was chosen, or 0 if it was not. This is a
    Cholesky factorisation whose pivots are the choices.
    """
    hessian = expand(designs, k, posterior.loss, posterior.coef).hessian
    precision = mirror(hessian) + posterior.penalty
    size = len(precision)
    # Of each feature, given those that are in: minus the gradient at zero, and the curvature.
    gradient = precision @ posterior.coef
    curvatures = precision.diagonal().copy()
    forced = range(n_candidates, size)
    factor = np.zeros((len(forced) + n_steps, size))
    gains = np.zeros(size)
    is_candidate = np.ones(size, bool)
    for step in range(len(factor)):
        # The added 1e-100 ranks a useless candidate above those that are in already.
        next_gains = is_candidate * (gradient**2 / np.maximum(curvatures, 1e-100) + 1e-100)
        pivot = forced[step] if step < len(forced) else int(next_gains.argmax())
        root = np.sqrt(max(curvatures[pivot], 1e-12 * precision[pivot, pivot]))
        factor[step] = (precision[pivot] - factor[:step, pivot] @ factor[:step]) / root
        gains[pivot] = next_gains[pivot]
        is_candidate[pivot] = False
        gradient = gradient - factor[step] * gradient[pivot] / root
        curvatures -= factor[step] ** 2
    return gains[:n_candidates] / (2 * posterior.dispersion)
