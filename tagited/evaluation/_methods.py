"""The representations that the paper compares, and the models that are fitted on them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from .._estimators import Estimator, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from .._kernels import thread_count
from .._tensor import CountTensor
from ._raw_codes import CommonCodes, log_code_totals, logistic_penalty
from ._study import Kind

BASELINES = ("Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR")
METHODS = {
    "classification": (*BASELINES, "TaGiTeD-Log", "TaGiTeD-Hinge"),
    "regression": (*BASELINES, "TaGiTeD-Quad"),
}
OWN_HEAD = "own head"
MODEL_NAMES = {
    "LR": "logistic regression",
    "RF": "random forest",
    "SVM": "linear SVM",
    "LinearR": "linear regression",
}
COSTS = (0.001, 0.03, 1.0)  # scikit-learn's C
# Each tree sees a fifth of the rows, so a leaf stands for 20 patients. Few trees can choose a rank.
N_TREES, N_CHOOSING_TREES, TREE_SHARE, MIN_LEAF = 100, 25, 0.2, 4
CHI2_BINS = 5
# Most codes are zero throughout a cluster, and would get a variance of zero.
MIXTURE_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True)
class Representation:
    """A fitted method. Its features are on a log1p scale, and standardised."""

    transformer: Any
    means: NDArray
    scales: NDArray

    @classmethod
    def fit(
        cls, method: str, rank: int, X: CountTensor, y: NDArray, options: Mapping[str, Any]
    ) -> tuple[Self, NDArray]:
        """Return the representation, and the features of the rows that it was fitted on."""
        transformer = _transformer(method, rank, X, options).fit(X, y)
        features = _unscaled(transformer, X)
        means, variances = features.mean(axis=0), features.var(axis=0)
        # As in the estimators' heads, a feature that hardly varies is not blown up.
        scales = np.sqrt(variances + 1e-4 * variances.max() + 1e-9)
        return cls(transformer, means, scales), (features - means) / scales

    def features(self, X: CountTensor) -> NDArray:
        return (_unscaled(self.transformer, X) - self.means) / self.scales


def tensor_model(method: str, rank: int, options: Mapping[str, Any]) -> Any:
    """Return one of our estimators. CP-APR takes those of the options that it knows."""
    if method == "CP-APR":
        shared = {name: options[name] for name in options.keys() - {"method", "guidance"}}
        return PoissonCP(rank, **shared)
    if method == "TaGiTeD-Quad":
        return TaGiTeDRegressor(rank, **options)
    return TaGiTeDClassifier(rank, loss=method.removeprefix("TaGiTeD-").lower(), **options)


def downstream_models(
    kind: Kind, options: Mapping[str, Any], is_final: bool
) -> dict[str, list[Any]]:
    """Return each model in all the settings that cross-validation chooses among."""
    if kind == "regression":
        return {"LinearR": [LinearRegression()]}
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


def scores_of(model: Any, X: Any) -> NDArray[np.float64]:
    """Return a regressor's predictions, or a classifier's scores for the second class."""
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def _transformer(method: str, rank: int, X: CountTensor, options: Mapping[str, Any]) -> Any:
    if not method.startswith("Vec+"):
        return tensor_model(method, rank, options)
    totals, seed = FunctionTransformer(log_code_totals), options["random_state"]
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
    if len(np.unique(y)) > CHI2_BINS:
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
            self.mixture_.fit(totals)
        return self

    def transform(self, totals: NDArray) -> NDArray:
        return self.mixture_.predict_proba(totals)
