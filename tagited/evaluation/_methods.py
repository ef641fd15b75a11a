"""The representations that the paper compares, and the models that are fitted on them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from .._checks import check_choice
from .._estimators import (
    Estimator,
    PoissonCP,
    TaGiTeDSurvival,
    choose_estimator,
    is_skewed,
)
from .._kernels import thread_count
from .._solvers import Task
from .._survival import event_pairs
from .._tensor import CountTensor
from .._types import Floats
from ._hazards import Hazards
from ._raw_codes import CommonCodes, Covariates, log_code_totals
from ._study import Study, StudyKind

BASELINES = ("Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR")
METHODS = {
    "classification": (*BASELINES, "TaGiTeD-Log", "TaGiTeD-Hinge"),
    "regression": (*BASELINES, "TaGiTeD-Quad", "TaGiTeD-Tweedie"),
    "survival": (*BASELINES, "TaGiTeD-Survival"),
}
OWN_HEAD = "own head"
MODEL_NAMES = {
    "LR": "logistic regression",
    "RF": "random forest",
    "SVM": "linear SVM",
    "LinearR": "linear regression",
    "PH": "proportional hazards",
}
COSTS = (0.001, 0.03, 1.0)  # scikit-learn's C
HAZARD_PENALTIES = (1.0, 0.1, 0.01)
# Each tree sees a fifth of the rows, so a leaf stands for 20 patients. Few trees can choose a rank.
N_TREES = 100
N_CHOOSING_TREES = 25
TREE_SHARE = 0.2
MIN_LEAF = 4
CHI2_BINS = 5
# Most codes are zero throughout a cluster, and would get a variance of zero.
MIXTURE_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True)
class Representation:
    """A fitted method. Its features are on a log1p scale and standardised; covariates follow."""

    transformer: Any
    covariates: Covariates
    means: NDArray
    scales: NDArray

    @classmethod
    def fit(
        cls, method: str, rank: int, study: Study, options: Mapping[str, Any]
    ) -> tuple[Self, NDArray]:
        """Return the representation, and the features of the rows that it was fitted on."""
        X = study.X
        transformer = _transformer(method, rank, study.X, options)
        if isinstance(transformer, Estimator):
            fitted(transformer, X, study)
        else:
            transformer.fit(X, study.y if study.kind == "regression" else study.classes)
        features = _unscaled(transformer, X)
        means = features.mean(axis=0)
        variances = features.var(axis=0)
        # As in the estimators' heads, a feature that hardly varies is not blown up.
        scales = np.sqrt(variances + 1e-4 * variances.max() + 1e-9)
        representation = cls(transformer, Covariates().fit(X), means, scales)
        return representation, representation.completed(features, X)

    def features(self, X: CountTensor) -> NDArray:
        return self.completed(_unscaled(self.transformer, X), X)

    def completed(self, features: NDArray, X: CountTensor) -> NDArray:
        return np.hstack([(features - self.means) / self.scales, self.covariates.transform(X)])


def chosen_methods(study: Study, asked: Sequence[str] | None, method: str | None) -> list[str]:
    """Return those asked for, in their usual order. Tweedie's loss is by default for costs."""
    for name in asked or ():
        check_choice(f"For {study.kind}, each method", name, METHODS[study.kind])
    has_costs = method != "joint" and is_skewed(study.y[study.labelled])
    usual = [name for name in METHODS[study.kind] if has_costs or name != "TaGiTeD-Tweedie"]
    return [name for name in METHODS[study.kind] if name in (asked or usual)]


def tensor_model(method: str, rank: int, options: Mapping[str, Any]) -> Any:
    """Return one of our estimators. CP-APR takes those of the options that it knows."""
    if method == "CP-APR":
        shared = {name: options[name] for name in options.keys() - {"method", "guidance"}}
        return PoissonCP(rank, **shared)
    loss = method.removeprefix("TaGiTeD-").lower().replace("quad", "quadratic")
    return choose_estimator({"y": Task(loss)}, n_components=rank, **options)


def fitted(model: Any, X: Any, study: Study) -> Any:
    """Fit one of our estimators, or one of scikit-learn's, to a study's outcome and weights."""
    y = event_pairs(study.y) if isinstance(model, TaGiTeDSurvival) else study.y
    if isinstance(model, PoissonCP) or not np.ptp(study.weights):
        return model.fit(X, y)
    step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
    with config_context(enable_metadata_routing=False):  # these models request no metadata
        return model.fit(X, y, **{f"{step}sample_weight": study.weights})


def downstream_models(
    kind: StudyKind, options: Mapping[str, Any], is_final: bool
) -> dict[str, list[Any]]:
    """Return each model in all the settings that cross-validation chooses among."""
    if kind == "regression":
        return {"LinearR": [LinearRegression()]}
    if kind == "survival":
        linear = (PoissonRegressor(alpha=own, solver="newton-cholesky") for own in HAZARD_PENALTIES)
        return {"PH": list(map(Hazards, linear))}
    forest = RandomForestClassifier(
        N_TREES if is_final else N_CHOOSING_TREES,
        max_samples=TREE_SHARE,
        min_samples_leaf=MIN_LEAF,
        random_state=options["random_state"],
        n_jobs=thread_count(options.get("n_threads")),
    )
    return {
        "LR": [
            LogisticRegression(solver="newton-cholesky", **logistic_penalty(cost)) for cost in COSTS
        ],
        "RF": [forest],
        # Unweighted, an SVM gives a rare class up, and its scores rank nobody.
        "SVM": [LinearSVC(C=cost, class_weight="balanced", dual=False) for cost in COSTS],
    }


def logistic_penalty(cost: float) -> dict[str, float]:
    """Return LogisticRegression's argument for a cost: scikit-learn 1.10 replaces C by alpha."""
    return {"alpha": 1 / cost} if "alpha" in LogisticRegression().get_params() else {"C": cost}


def scores_of(model: Any, X: Any) -> Floats:
    """Return predictions, or scores for the second of two classes, or for each of several."""
    if not hasattr(model, "classes_"):
        return model.predict(X)
    has_two = len(model.classes_) == 2
    if hasattr(model, "decision_function") and (has_two or not hasattr(model, "predict_proba")):
        return model.decision_function(X)
    return model.predict_proba(X)[:, 1] if has_two else model.predict_proba(X)


def _transformer(method: str, rank: int, X: CountTensor, options: Mapping[str, Any]) -> Any:
    if not method.startswith("Vec+"):
        return tensor_model(method, rank, options)
    totals = FunctionTransformer(log_code_totals)
    seed = options["random_state"]
    n_codes = sum(sum(part.shape[1:]) for part in X.parts)
    if method == "Vec+FS":
        return make_pipeline(totals, SelectKBest(_chi_squared, k=min(rank, n_codes)))
    rank = min(rank, len(X) - 1)
    if method == "Vec+PCA":
        return make_pipeline(totals, PCA(min(rank, n_codes - 1), random_state=seed))
    return make_pipeline(totals, CommonCodes(), _Memberships(rank, seed))


def _unscaled(transformer: Any, X: CountTensor) -> NDArray:
    features = transformer.transform(X)
    if isinstance(transformer, Estimator):
        return np.log1p(features)
    return features if isinstance(features, np.ndarray) else features.toarray()


def _chi_squared(totals: Any, y: NDArray) -> NDArray:
    """The test needs classes, so a number is cut at its quantiles."""
    if y.dtype.kind == "f":
        edges = np.quantile(y, np.arange(1, CHI2_BINS) / CHI2_BINS)
        y = edges.searchsorted(y, "left") + edges.searchsorted(y, "right")  # ties get a bin
    return np.nan_to_num(chi2(totals, y)[0])


@dataclass(eq=False, repr=False)
class _Memberships(TransformerMixin, BaseEstimator):
    """Each patient's probability of each cluster of a Gaussian mixture."""

    n_clusters: int
    seed: int

    def fit(self, totals: NDArray, y: Any = None) -> Self:
        self.mixture_ = GaussianMixture(
            self.n_clusters,
            covariance_type="diag",
            reg_covar=MIXTURE_VARIANCE_FLOOR,
            tol=0.01,
            random_state=self.seed,
        )
        with warnings.catch_warnings():  # a small cohort has fewer distinct patients than clusters
            warnings.filterwarnings("ignore", "Number of distinct clusters", ConvergenceWarning)
            self.mixture_.fit(totals.astype(np.float32))  # in half the time
        return self

    def transform(self, totals: NDArray) -> NDArray:
        return self.mixture_.predict_proba(totals)
