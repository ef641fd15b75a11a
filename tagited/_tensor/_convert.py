"""Turning other libraries' arrays into a CountTensor, without importing those libraries."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from ._count_tensor import CountTensor


def as_tensor(X: Any) -> CountTensor:
    """Accept a CountTensor, a dense or SciPy sparse array, a pydata COO or a pyttb sptensor."""
    if isinstance(X, CountTensor):
        return X
    if hasattr(X, "subs") and hasattr(X, "vals"):
        return CountTensor(X.subs, np.ravel(X.vals), X.shape)
    if scipy.sparse.issparse(X):
        X = X.tocoo()
        return CountTensor(np.stack(X.coords, axis=1), X.data, X.shape)
    if hasattr(X, "fill_value") and hasattr(X, "nnz"):
        if X.fill_value != 0:
            raise ValueError(f"A sparse array's fill value must be 0, not {X.fill_value}.")
        X = X.asformat("coo")
        return CountTensor(X.coords.T, X.data, X.shape)
    dense = check_array(X, dtype="numeric", allow_nd=True, ensure_all_finite=False, input_name="X")
    coords = np.argwhere(dense)
    # The columns of a wide frame are codes, and must be matched by name like any others.
    names = list(getattr(X, "columns", []))
    named = names and all(isinstance(name, str) for name in names)
    labels = [np.arange(len(dense)), names] if named else None
    return CountTensor(coords, dense[tuple(coords.T)], dense.shape, labels=labels)
