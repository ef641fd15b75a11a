import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def project(
    rows: Rows,
    stack: NDArray,
    floor: float,
    starts: NDArray,
    prior: float,
    tol: float,
    max_cycles: int,
    max_newton_steps: int,
    loadings: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
