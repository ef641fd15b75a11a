import numpy as np
from numpy.typing import NDArray

def gram(
    matrix: NDArray[np.float64],
    weights: NDArray[np.float64],
    block_sums: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
