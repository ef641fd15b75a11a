"""Models on the raw codes: the accuracy that a few phenotypes are measured against."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from .._checks import check_choice
from .._estimators import stack_or_vector
from .._metrics import METRICS
from .._model import encode_covariates, learn_covariates, record_sizes, summarise_covariates
from .._solvers import CodeBaselines, Records, Task
from .._tensor import CountTensor, as_tensor, compute_margins, merge_unpaired, stack_margins
from .._types import Floats
from ._hazards import PoissonHazards
from ._study import StudyKind, read_outcome

MAX_DENSE_CODES = 2_000
LOSS_OF_KIND = {"classification": "log", "regression": "quadratic", "survival": "survival"}


def raw_code_model(kind: StudyKind) -> BaseEstimator:
    """Return a ridge model on which codes a patient has, volume and the covariates.

    It takes a CountTensor, and chooses its penalty by the marginal likelihood. New patients must
    have the same codes in the same order, as other rows of one tensor do. Its `score` is minus the
    log loss, R² or the concordance.
    """
    check_choice("kind", kind, METRICS)
    models = {"classification": _RidgeClassifier, "regression": _RidgeRegressor, "survival": _Ridge}
    return models[kind](kind)


@dataclass(eq=False, repr=False)
class _Ridge(BaseEstimator):
    """scikit-learn's interface to `CodeBaselines`, which the report uses too."""

    kind: StudyKind
    with_codes: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        records = Records(as_tensor(X), {"y": read_outcome(y)}, sample_weight)
        tasks = {"y": Task(LOSS_OF_KIND[self.kind])}
        self.same_codes_ = SameCodes().fit(records.tensor)
        self.baselines_ = CodeBaselines.fit(records, tasks, None)
        return self

    def predict(self, X: Any) -> NDArray:
        return self._predict_outputs(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        main_metric, *_ = METRICS[self.kind].values()
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        return main_metric(read_outcome(y), self.predict(X), weights).value

    def _predict_outputs(self, X: Any) -> Floats:
        """Return the expected values, (patients, outputs). Two classes have one output."""
        check_is_fitted(self)
        with_codes, without_codes = self.baselines_.predict(self.same_codes_.transform(X))
        return np.column_stack([*(with_codes if self.with_codes else without_codes).values()])


class _RidgeRegressor(RegressorMixin, _Ridge):
    """`_Ridge` for a number."""


class _RidgeClassifier(ClassifierMixin, _Ridge):
    """`_Ridge` for two or more classes."""

    @property
    def classes_(self) -> NDArray:
        return np.array(self.baselines_.supervision.encoders[0].task.classes)

    def predict_proba(self, X: Any) -> Floats:
        probabilities = self._predict_outputs(X)
        if probabilities.shape[1] == 1:
            return np.hstack([1 - probabilities, probabilities])
        return probabilities

    def decision_function(self, X: Any) -> Floats:
        return stack_or_vector([logit(self._predict_outputs(X))])  # 1-D for two classes

    def predict(self, X: Any) -> NDArray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        probabilities = self.predict_proba(X)
        return -log_loss(y, probabilities, sample_weight=sample_weight, labels=self.classes_)


def log_code_totals(X: Any) -> csr_array:
    """Return log1p of each patient's total for each code of all the parts."""
    X = as_tensor(X)
    return stack_margins(compute_margins(merge_unpaired(X)), X).log1p()


def boosted_code_model(kind: StudyKind, seed: int = 0) -> Pipeline:
    """Return gradient boosting on code totals, volume and covariates, with early stopping."""
    check_choice("kind", kind, METRICS)
    booster = (
        HistGradientBoostingClassifier
        if kind == "classification"
        else HistGradientBoostingRegressor
    )
    model = booster(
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
    if kind == "survival":
        model = PoissonHazards(model.set_params(loss="poisson"))
    codes = make_pipeline(FunctionTransformer(log_code_totals), CommonCodes())
    features = make_union(codes, FunctionTransformer(_measure_volume), CovariateEncoder())
    return make_pipeline(SameCodes(), features, model)


def _measure_volume(X: Any) -> Floats:
    """Return each patient's number of events, and of distinct codes in each mode."""
    return record_sizes(merge_unpaired(as_tensor(X)))


class SameCodes(TransformerMixin, BaseEstimator):
    """Refuses a tensor whose codes differ from the training one's, as they go by position."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.codes_ = _list_codes(as_tensor(X))
        return self

    def transform(self, X: Any) -> CountTensor:
        X = as_tensor(X)
        if _list_codes(X) != self.codes_:
            raise ValueError("A model on the raw codes needs the codes of its fit, in their order.")
        return X


def _list_codes(X: CountTensor) -> list[list]:
    return [labels.tolist() for part in X.parts for labels in part._code_labels]


class CovariateEncoder(TransformerMixin, BaseEstimator):
    """A tensor's covariates as numbers, just as the estimators' heads read them."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.covariates_ = learn_covariates(summarise_covariates(as_tensor(X)))
        return self

    def transform(self, X: Any) -> Floats:
        return encode_covariates(self.covariates_, as_tensor(X))


class CommonCodes(TransformerMixin, BaseEstimator):
    """The codes that the most patients have, as a dense matrix for models that need one."""

    def fit(self, totals: csr_array, y: Any = None) -> Self:
        n_patients = np.bincount(totals.indices)
        commonest = np.argsort(-n_patients, kind="stable")[:MAX_DENSE_CODES]
        self.codes_ = np.sort(commonest[n_patients[commonest] > 0])
        return self

    def transform(self, totals: csr_array) -> Floats:
        return totals[:, self.codes_].toarray()
