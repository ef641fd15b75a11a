import numpy as np
from numpy.typing import NDArray

def log_features(
    loadings: NDArray,
    rank: int,
    prior: float,
    covariates: NDArray[np.float64],
    out: NDArray[np.float64],
    n_threads: int,
) -> None: ...
def scores(
    matrix: NDArray[np.float64], coef: NDArray[np.float64], out: NDArray[np.float64], n_threads: int
) -> None: ...
def gram(
    matrix: NDArray[np.float64],
    weights: NDArray[np.float64],
    slopes: NDArray[np.float64],
    block_sums: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_threads: int,
) -> None: ...
