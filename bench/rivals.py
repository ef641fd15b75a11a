"""The models on raw codes that phenotypes are measured against."""

from importlib.util import find_spec
from typing import Any

import lightgbm
import numpy as np
import scipy.sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV

from tagited import CountTensor
from tagited._model import length_scales, record_sizes
from tagited.evaluation._raw_codes import logistic_penalty, volume_of

from .tools import timed

BOOSTING = {"learning_rate": 0.04, "num_leaves": 10, "colsample_bytree": 0.2, "reg_lambda": 10}
MAX_ROUNDS, PATIENCE = 3000, 50


def linear_features(X: CountTensor) -> scipy.sparse.csr_array:
    """Which codes each patient has, each less in a long record, and volume, penalised less."""
    has, volume = X.all_code_totals().sign(), volume_of(X)
    codes = has.multiply(length_scales(record_sizes(X), 0.5)[:, None]).tocsr()
    codes *= 1.5 / np.sqrt(np.mean(codes.data**2))
    return scipy.sparse.hstack([codes, 10 * (volume - volume.mean(axis=0))], format="csr")


def ridge(X: CountTensor, has_classes: bool) -> tuple[Any, scipy.sparse.csr_array]:
    """Return the model and its features."""
    if has_classes:
        costs = [logistic_penalty(cost) for cost in (0.003, 0.01, 0.03, 0.1)]
        grid = [{name: [value] for name, value in cost.items()} for cost in costs]
        logistic = LogisticRegression(solver="newton-cg", max_iter=300)
        return GridSearchCV(logistic, grid, cv=3, scoring="neg_log_loss"), linear_features(X)
    return GridSearchCV(Ridge(), {"alpha": [30, 100, 300, 1000, 3000]}, cv=3), linear_features(X)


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
    features = scipy.sparse.hstack([X.all_code_totals(), volume_of(X)[:, :-1]])
    return Boosting(has_classes), scipy.sparse.csr_matrix(features, dtype=np.float32)


def slda_seconds(X: CountTensor, classes: np.ndarray, rank: int, n_sweeps: int) -> float:
    """Time tomotopy's supervised LDA on which codes each patient has."""
    if not find_spec("tomotopy"):
        return np.nan
    import tomotopy

    model, totals = tomotopy.SLDAModel(k=rank, vars=["b"], seed=0), X.code_totals()
    for codes, label in zip(np.split(totals.indices, totals.indptr[1:-1]), classes, strict=True):
        if len(codes):
            model.add_doc(list(map(str, codes)), y=[float(label)])
    return timed(lambda: model.train(n_sweeps, workers=1))[0]
