import numpy as np
from numpy.typing import NDArray

def multiplicities(
    indptr: NDArray[np.int64],
    codes: NDArray[np.int32],
    distinct: NDArray[np.int64],
    products: NDArray[np.float64],
    tallies: NDArray[np.float64],
    bounds: NDArray[np.int64],
) -> None: ...
def totals(
    indptr: NDArray[np.int64],
    codes: NDArray[np.int32],
    counts: NDArray[np.float64],
    starts: NDArray[np.int64],
    out_codes: NDArray[np.int32],
    out_totals: NDArray[np.float64],
    tallies: NDArray[np.float64],
    bounds: NDArray[np.int64],
) -> None: ...
