from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._phenotypes import PairIndex
from .._rows import Rows

def cooccurrence(
    indexes: Sequence[PairIndex],
    lengths: NDArray[np.int64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
def sampled_product(
    pattern: Rows, left: NDArray, right: NDArray, out: NDArray, n_threads: int
) -> None: ...
