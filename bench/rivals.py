"""The models on raw codes that phenotypes are measured against."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV

from tagited import CountTensor
from tagited._model import volume_of
from tagited.evaluation._raw_codes import logistic_penalty

from .tools import timed

BOOSTED_CODES = 250


def linear_features(X: CountTensor) -> scipy.sparse.csr_array:
    """Which codes each patient has, and their volume, which is penalised less."""
    volume = volume_of(X)[:, :-1]
    blocks = [1.5 * X.code_totals().sign(), 10 * (volume - volume.mean(axis=0))]
    return scipy.sparse.hstack(blocks, format="csr")


def ridge(X: CountTensor, has_classes: bool) -> tuple[Any, scipy.sparse.csr_array]:
    if not has_classes:
        return GridSearchCV(Ridge(), {"alpha": [30, 100, 300, 1000, 3000]}, cv=3), linear_features(
            X
        )
    costs = [{k: [v]} for c in (0.003, 0.01, 0.03, 0.1) for k, v in logistic_penalty(c).items()]
    logistic = LogisticRegression(solver="newton-cg", max_iter=300)
    return GridSearchCV(logistic, costs, cv=3, scoring="neg_log_loss"), linear_features(X)


def boosting(X: CountTensor, has_classes: bool) -> tuple[Any, np.ndarray]:
    """Return the model, and its features: the commonest codes' totals, and volume."""
    totals = X.code_totals()
    commonest = np.argsort(-np.bincount(totals.indices))[:BOOSTED_CODES]
    settings = {"max_iter": 150, "learning_rate": 0.06, "max_leaf_nodes": 12, "max_features": 0.3}
    kind = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    model = kind(min_samples_leaf=40, early_stopping=True, random_state=0, **settings)
    return model, np.hstack([totals[:, commonest].toarray(), volume_of(X)[:, :-1]])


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
