import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def matmul(
    rows: Rows, stack: NDArray, out: NDArray, bounds: NDArray[np.int64], n_threads: int
) -> None: ...
def rmatmul(
    rows: Rows, values: NDArray, block_sums: NDArray, bounds: NDArray[np.int64], n_threads: int
) -> None: ...
