"""Turning other libraries' arrays into a CountTensor, without importing those libraries."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from ._count_tensor import CountTensor, Origin
from ._joins import is_default_index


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
    X, index = CountTensor(coords, counts, labels=[range(len(dense)), names]), _own_index(X)
    is_named = getattr(index, "name", None) not in (None, "mode_1")
    X.modes = (str(index.name) if is_named else "row", "mode_1")
    X.origin = Origin(is_wide=True, has_ids=index is not None)
    if index is not None and X.labels is not None:
        X.labels = (np.asarray(index), X.labels[1])  # one patient may have several rows
    return X


def _own_index(frame: Any) -> Any:
    """Return a pandas index, unless it is the default one."""
    index = getattr(frame, "index", None)
    return None if index is None or is_default_index(index) else index
