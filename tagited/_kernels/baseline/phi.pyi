import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def apportion(
    rows: Rows,
    stack: NDArray,
    floor: float,
    loadings: NDArray,
    previous: NDArray,
    momentum: float,
    prior: float,
    updated: NDArray,
    block_sums: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
def likelihood(
    rows: Rows,
    stack: NDArray,
    floor: float,
    loadings: NDArray,
    likelihoods: NDArray[np.float64],
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
def add_in_order(block_sums: NDArray, total: NDArray[np.float64], n_threads: int) -> None: ...
