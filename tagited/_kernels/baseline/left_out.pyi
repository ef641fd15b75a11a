import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def apportion(
    rows: Rows,
    stack: NDArray,
    floor: float,
    loadings: NDArray,
    prior: float,
    rank: int,
    updated: NDArray,
    likelihoods: NDArray[np.float64],
    block_sums: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
