import numpy as np
from numpy.typing import NDArray

def combine(
    first: NDArray[np.float64],
    first_weight: float,
    second: NDArray[np.float64],
    second_weight: float,
    least_share: float,
    out: NDArray[np.float64],
    block_sums: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
def divide(
    stack: NDArray[np.float64],
    divisors: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
def divergence(
    first: NDArray[np.float64],
    second: NDArray[np.float64],
    block_sums: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
