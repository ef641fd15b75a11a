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
    names, counts = list(getattr(X, "columns", [])), dense[tuple(coords.T)]
    if not names or names == list(range(len(names))):
        return CountTensor(coords, counts, dense.shape)
    index: Any = getattr(X, "index", None)
    has_ids = getattr(index, "name", None) not in (None, "mode_1") and index.is_unique
    ids, mode = (index, index.name) if has_ids else (np.arange(len(dense)), "row")
    return CountTensor(coords, counts, labels=[ids, names], modes=[mode, "mode_1"])
