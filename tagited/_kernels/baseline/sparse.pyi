import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def times(
    rows: Rows, stack: NDArray, out: NDArray, bounds: NDArray[np.int64], n_threads: int
) -> None: ...
def transposed_times(
    rows: Rows, values: NDArray, block_sums: NDArray, bounds: NDArray[np.int64], n_threads: int
) -> None: ...
