import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def update(
    rows: Rows,
    stack: NDArray,
    floor: float,
    loadings: NDArray,
    n_updates: int,
    updated: NDArray,
    last_phi: NDArray,
    violations: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
