"""Models on the raw codes: the accuracy that a few phenotypes are measured against."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from .._model import volume_of
from .._tensor import as_tensor
from ._study import Kind, check_kind

PENALTY_FOLDS = 3
MAX_DENSE_CODES = 2_000
VOLUME_SCALE = 7  # it says far more than any one code, so it is penalised less


def log_code_totals(X: Any) -> scipy.sparse.csr_array:
    """Return log1p of each patient's total for each code, a side matrix's codes included."""
    return as_tensor(X).all_code_totals().log1p()


def logistic_penalty(cost: float) -> dict[str, float]:
    """Return LogisticRegression's argument for a cost: scikit-learn 1.10 replaces C by alpha."""
    return {"alpha": 1 / cost} if "alpha" in LogisticRegression().get_params() else {"C": cost}


def raw_code_model(kind: Kind) -> Pipeline:
    """Return an L2 logistic or ridge model on which codes a patient has, and on their volume.

    It takes a CountTensor, and chooses its penalty by cross-validation on the rows it is fitted
    on. Codes are matched by position, so fit it and apply it to rows of one tensor. Its `score`
    is minus the log loss, or R².
    """
    if check_kind(kind) == "classification":
        costs = np.logspace(-3.5, 0.5, 9)
        search = GridSearchCV(
            LogisticRegression(solver="newton-cg", max_iter=200),
            [{name: [value]} for cost in costs for name, value in logistic_penalty(cost).items()],
            scoring="neg_log_loss",
            cv=StratifiedKFold(PENALTY_FOLDS, shuffle=True, random_state=0),
        )
    else:
        search = GridSearchCV(
            Ridge(),
            {"alpha": np.logspace(3.5, -0.5, 9)},
            cv=KFold(PENALTY_FOLDS, shuffle=True, random_state=0),
        )
    return make_pipeline(_RecordFeatures(), search)


def boosted_code_model(kind: Kind, seed: int = 0) -> Pipeline:
    """Return gradient boosting on code totals and volume, stopped early on some of its rows."""
    classifies = check_kind(kind) == "classification"
    booster = (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        learning_rate=0.05,
        max_iter=1000,
        max_leaf_nodes=15,
        max_features=0.3,
        l2_regularization=10,
        early_stopping=True,
        validation_fraction=0.15,
        n_iter_no_change=20,
        random_state=seed,
    )
    return make_pipeline(_RecordFeatures(as_presence=False), CommonCodes(), booster)


def volume_model(kind: Kind) -> Pipeline:
    """Return a linear model on volume alone: what a record predicts without any of its codes."""
    linear = LogisticRegression() if check_kind(kind) == "classification" else Ridge()
    return make_pipeline(FunctionTransformer(volume_of), StandardScaler(), linear)


class _RecordFeatures(BaseEstimator):
    """Each patient's codes, and then their volume, as a sparse matrix."""

    def __init__(self, as_presence: bool = True) -> None:
        self.as_presence = as_presence

    def fit(self, X: Any, y: Any = None) -> Self:
        self.means_ = volume_of(as_tensor(X)).mean(axis=0)
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_array:
        totals, volume = log_code_totals(X), VOLUME_SCALE * (volume_of(as_tensor(X)) - self.means_)
        return scipy.sparse.hstack(
            [totals.sign() if self.as_presence else totals, volume], format="csr"
        )


class CommonCodes(TransformerMixin, BaseEstimator):
    """The codes that the most patients have, as a dense matrix for models that need one."""

    def fit(self, totals: scipy.sparse.csr_array, y: Any = None) -> Self:
        patients = np.bincount(totals.indices, minlength=totals.shape[1])
        commonest = np.argsort(-patients, kind="stable")[:MAX_DENSE_CODES]
        self.codes_ = np.sort(commonest[patients[commonest] > 0])
        return self

    def transform(self, totals: scipy.sparse.csr_array) -> NDArray[np.float64]:
        return totals[:, self.codes_].toarray()
