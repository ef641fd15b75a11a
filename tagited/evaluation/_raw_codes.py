"""Models on the raw codes: the accuracy that a few phenotypes are measured against."""

from typing import Any, Literal

import numpy as np
import scipy.sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from .._tensor import as_tensor

Kind = Literal["classification", "regression"]

PENALTY_FOLDS = 3


def log_code_totals(X: Any) -> scipy.sparse.csr_array:
    """Return log1p of each patient's total for each code, a side matrix's codes included."""
    X = as_tensor(X)
    parts = [X] if X.side is None else [X, X.side]
    return scipy.sparse.hstack([part.code_totals() for part in parts], format="csr").log1p()


def raw_code_model(kind: Kind) -> Pipeline:
    """Return an L2 logistic or ridge model on log1p of each patient's per-code totals.

    It takes a CountTensor, and chooses its penalty by cross-validation on the rows it is fitted
    on. Codes are matched by position, so fit it and apply it to rows of one tensor.
    """
    if kind == "classification":
        search = GridSearchCV(
            LogisticRegression(solver="newton-cg", max_iter=200),
            {"C": np.logspace(-3, 0.5, 8)},
            scoring="neg_log_loss",
            cv=StratifiedKFold(PENALTY_FOLDS, shuffle=True, random_state=0),
        )
    elif kind == "regression":
        search = GridSearchCV(
            Ridge(),
            {"alpha": np.logspace(3.5, -0.5, 9)},
            scoring="neg_mean_squared_error",
            cv=KFold(PENALTY_FOLDS, shuffle=True, random_state=0),
        )
    else:
        raise ValueError(f"kind must be 'classification' or 'regression', not {kind!r}.")
    return make_pipeline(FunctionTransformer(log_code_totals), search)
