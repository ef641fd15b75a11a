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
    """Return the nats that each of the first features gains in its turn, or 0 if it has none.

    The other features are always in. This is a Cholesky factorisation with a choice of pivots.
    """
    hessian = expand(designs, k, posterior.loss, posterior.coef).hessian
    precision = mirror(hessian) + posterior.penalty
    pulls = precision @ posterior.coef
    diagonal = precision.diagonal().copy()
    others = list(range(n_candidates, len(pulls)))
    rows = np.zeros((len(others) + n_steps, len(pulls)))
    gains = np.zeros(len(pulls))
    is_free = np.ones(len(pulls), bool)
    for done in range(len(rows)):
        offers = is_free * (pulls**2 / np.maximum(diagonal, 1e-100) + 1e-100)
        pivot = others[done] if done < len(others) else int(offers.argmax())
        root = np.sqrt(max(diagonal[pivot], 1e-12 * precision[pivot, pivot]))
        rows[done] = (precision[pivot] - rows[:done, pivot] @ rows[:done]) / root
        gains[pivot] = offers[pivot]
        is_free[pivot] = False
        pulls = pulls - rows[done] * pulls[pivot] / root
        diagonal -= rows[done] ** 2
    return gains[:n_candidates] / (2 * posterior.dispersion)
