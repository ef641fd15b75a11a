"""The models on raw codes that phenotypes are measured against."""

from typing import Any

import lightgbm
import numpy as np
import scipy.sparse
from glum import GeneralizedLinearRegressorCV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV

from tagited import CountTensor
from tagited._model import length_scales, record_sizes
from tagited._tensor import stack_margins
from tagited._tensor.operations import compute_margins

BOOSTING = {"learning_rate": 0.04, "num_leaves": 10, "colsample_bytree": 0.2, "reg_lambda": 10}
MAX_ROUNDS = 3000
PATIENCE = 50


def linear_features(X: CountTensor) -> scipy.sparse.csr_array:
    """Which codes each patient has, each less in a long record, and volume, penalised less."""
    sizes = record_sizes(X)
    volume = np.column_stack([np.log1p(sizes), 3 / (1 + sizes[:, 0])])
    presence = stack_margins(compute_margins(X)).sign()
    codes = presence.multiply(length_scales(sizes, 0.5)[:, None]).tocsr()
    codes *= 1.5 / np.sqrt(np.mean(codes.data**2))
    return scipy.sparse.hstack([codes, 10 * (volume - volume.mean(axis=0))], format="csr")


def ridge(X: CountTensor, has_classes: bool) -> tuple[Any, scipy.sparse.csr_array]:
    """Return the model and its features."""
    if has_classes:
        logistic = LogisticRegression(solver="newton-cg", max_iter=300)
        grid = {"C": [0.003, 0.01, 0.03, 0.1]}
        return GridSearchCV(logistic, grid, cv=3, scoring="neg_log_loss"), linear_features(X)
    return GridSearchCV(Ridge(), {"alpha": [30, 100, 300, 1000, 3000]}, cv=3), linear_features(X)


def lasso(X: CountTensor, has_classes: bool) -> tuple[Any, scipy.sparse.csc_matrix]:
    """Return glum's lasso and the ridge's features. Three folds choose among eight penalties."""
    features = scipy.sparse.csc_matrix(linear_features(X))
    family = "binomial" if has_classes else "normal"
    # The penalties span those that the folds choose, in units of the score's standard error.
    spread = 0.3 if has_classes else 2.0
    alphas = spread * np.geomspace(120, 15, 8) / len(X)
    return GeneralizedLinearRegressorCV(family=family, l1_ratio=1, alphas=alphas, cv=3), features


class Boosting:
    """LightGBM on one thread. A fifth of the rows choose its rounds, and then all fit it."""

    def __init__(self, has_classes: bool) -> None:
        kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
        self.model = kind(n_jobs=1, verbose=-1, random_state=0, **BOOSTING)

    def fit(self, features: Any, y: np.ndarray) -> "Boosting":
        edge = len(y) // 5
        self.model.set_params(n_estimators=MAX_ROUNDS).fit(
            features[edge:],
            y[edge:],
            eval_X=features[:edge],
            eval_y=y[:edge],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        self.model.set_params(n_estimators=int(1.15 * self.model.best_iteration_)).fit(features, y)
        return self

    def predict(self, features: Any) -> np.ndarray:
        return self.model.booster_.predict(features, raw_score=True)


def boosting(X: CountTensor, has_classes: bool) -> tuple[Boosting, scipy.sparse.csr_matrix]:
    """Return the model, and its features: every code's total, and volume."""
    features = scipy.sparse.hstack([stack_margins(compute_margins(X)), np.log1p(record_sizes(X))])
    return Boosting(has_classes), scipy.sparse.csr_matrix(features, dtype=np.float32)
