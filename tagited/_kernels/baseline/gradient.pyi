import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def backpropagate(
    rows: Rows,
    stack: NDArray,
    floor: float,
    loadings: NDArray,
    slopes: NDArray,
    prior: float,
    tol: float,
    block_sums: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
