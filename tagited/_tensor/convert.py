"""Other libraries' arrays as entries, without importing those libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array


def array_entries(X: Any) -> tuple[NDArray, NDArray, tuple[int, ...]]:
    """Return the coordinates, counts and shape of a dense, SciPy, pydata or pyttb array."""
    if hasattr(X, "subs") and hasattr(X, "vals"):  # pyttb
        return X.subs, np.ravel(X.vals), X.shape
    if issparse(X):
        X = X.tocoo()
        return np.stack(X.coords, axis=1), X.data, X.shape
    if hasattr(X, "fill_value") and hasattr(X, "nnz"):  # pydata sparse
        if X.fill_value != 0:
            raise ValueError(f"A sparse array's fill value must be 0, not {X.fill_value}.")
        X = X.asformat("coo")
        return X.coords.T, X.data, X.shape
    dense = check_array(X, dtype="numeric", allow_nd=True, ensure_all_finite=False, input_name="X")
    coords = np.argwhere(dense)
    return coords, dense[tuple(coords.T)], dense.shape
