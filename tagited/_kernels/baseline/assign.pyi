from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._phenotypes import NumberedRows, SparseTable

def loadings(
    parts: Sequence[NumberedRows],
    table: SparseTable,
    n_shown: int,
    lengths: NDArray[np.int64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
def entry_events(
    parts: Sequence[NumberedRows],
    table: SparseTable,
    block_sums: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
