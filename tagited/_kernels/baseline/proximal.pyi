import numpy as np
from numpy.typing import NDArray

def update(
    loadings: NDArray,
    shares: NDArray,
    losses: NDArray[np.int32],
    coef: NDArray[np.float64],
    offsets: NDArray[np.float64],
    targets: NDArray[np.float64],
    weights: NDArray[np.float64],
    updated: NDArray,
    scratch: NDArray[np.float64],
) -> None: ...
