"""Models on the raw codes: the accuracy that a few phenotypes are measured against."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from .._model import Counting, Summary, encode_covariates, learn_covariates, record_sizes
from .._tensor import as_tensor
from .._types import Floats
from ._hazards import Hazards
from ._study import StudyKind, check_kind

PENALTY_FOLDS = 3
MAX_DENSE_CODES = 2_000
VOLUME_SCALE, COVARIATE_SCALE = 7, 3  # they say more than any one code, and are penalised less


def log_code_totals(X: Any) -> csr_array:
    """Return log1p of each patient's total for each code, a side matrix's codes included."""
    return as_tensor(X).all_code_totals().log1p()


def volume_of(X: Any) -> Floats:
    return Counting().volume_terms(record_sizes(as_tensor(X)))


def logistic_penalty(cost: float) -> dict[str, float]:
    """Return LogisticRegression's argument for a cost: scikit-learn 1.10 replaces C by alpha."""
    return {"alpha": 1 / cost} if "alpha" in LogisticRegression().get_params() else {"C": cost}


def raw_code_model(kind: StudyKind) -> Pipeline:
    """Return an L2 logistic or ridge model on which codes a patient has, volume and covariates.

    It takes a CountTensor, and chooses its penalty by cross-validation on the rows it is fitted
    on. Codes are matched by position, so fit it and apply it to rows of one tensor. Its `score`
    is minus the log loss, R² or the concordance.
    """
    folds = KFold(PENALTY_FOLDS, shuffle=True, random_state=0)
    if check_kind(kind) == "classification":
        costs = np.logspace(-3.5, 0.5, 9)
        search = GridSearchCV(
            LogisticRegression(solver="newton-cg", max_iter=200),
            [{name: [value]} for cost in costs for name, value in logistic_penalty(cost).items()],
            scoring="neg_log_loss",
            cv=StratifiedKFold(PENALTY_FOLDS, shuffle=True, random_state=0),
        )
    elif kind == "regression":
        search = GridSearchCV(Ridge(), {"alpha": np.logspace(3.5, -0.5, 9)}, cv=folds)
    else:
        model = Hazards(PoissonRegressor(max_iter=1000))
        search = GridSearchCV(model, {"model__alpha": np.logspace(1, -2.5, 8)}, cv=folds)
    return make_pipeline(_RecordFeatures(), search)


def boosted_code_model(kind: StudyKind, seed: int = 0) -> Pipeline:
    """Return gradient boosting on code totals, volume and covariates, with early stopping."""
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
    model = Hazards(booster.set_params(loss="poisson")) if kind == "survival" else booster
    return make_pipeline(_RecordFeatures(as_presence=False), CommonCodes(), model)


def volume_model(kind: StudyKind) -> Pipeline:
    """Return a linear model on volume and the covariates: what needs none of the codes."""
    linear = {
        "classification": LogisticRegression(max_iter=1000),
        "regression": Ridge(),
        "survival": Hazards(PoissonRegressor(alpha=1e-3, solver="newton-cholesky")),
    }
    features = make_union(FunctionTransformer(volume_of), Covariates())
    return make_pipeline(features, StandardScaler(), linear[check_kind(kind)])


class Covariates(TransformerMixin, BaseEstimator):
    """A tensor's covariates as numbers, just as the estimators' heads read them."""

    def fit(self, X: Any, y: Any = None) -> Self:
        columns = as_tensor(X).covariates.items()
        summaries = {name: Summary.of(own, own.dtype == object) for name, own in columns}
        self.covariates_ = learn_covariates(summaries)
        return self

    def transform(self, X: Any) -> Floats:
        return encode_covariates(self.covariates_, as_tensor(X))


class _RecordFeatures(BaseEstimator):
    """Each patient's codes, and then their volume and covariates, as a sparse matrix."""

    def __init__(self, as_presence: bool = True) -> None:
        self.as_presence = as_presence

    def fit(self, X: Any, y: Any = None) -> Self:
        self.means_, self.covariates_ = volume_of(X).mean(axis=0), Covariates().fit(X)
        return self

    def transform(self, X: Any) -> csr_array:
        totals, volume = log_code_totals(X), VOLUME_SCALE * (volume_of(X) - self.means_)
        others = np.hstack([volume, COVARIATE_SCALE * self.covariates_.transform(X)])
        return hstack([totals.sign() if self.as_presence else totals, others], "csr")


class CommonCodes(TransformerMixin, BaseEstimator):
    """The codes that the most patients have, as a dense matrix for models that need one."""

    def fit(self, totals: csr_array, y: Any = None) -> Self:
        patients = np.bincount(totals.indices, minlength=totals.shape[1])
        commonest = np.argsort(-patients, kind="stable")[:MAX_DENSE_CODES]
        self.codes_ = np.sort(commonest[patients[commonest] > 0])
        return self

    def transform(self, totals: csr_array) -> Floats:
        return totals[:, self.codes_].toarray()
