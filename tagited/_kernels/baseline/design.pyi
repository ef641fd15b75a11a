import numpy as np
from numpy.typing import NDArray

from .._rows import Rows

def matvec(rows: Rows, vector: NDArray, out: NDArray, n_threads: int) -> None: ...
def rmatvec(
    rows: Rows,
    vector: NDArray,
    is_squared: bool,
    block_sums: NDArray,
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
def gram(
    rows: Rows, weights: NDArray, out: NDArray, start: int, stop: int, n_threads: int
) -> None: ...
def sampled_gram(
    pattern: Rows,
    left: Rows,
    right: Rows,
    weights: NDArray,
    block_sums: NDArray,
    bounds: NDArray[np.int64],
    scratch: NDArray,
) -> None: ...
