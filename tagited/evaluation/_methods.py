"""The representations that the paper compares, and the models that are fitted on them."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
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
    TaGiTeDClassifier,
    TaGiTeDSurvival,
    choose_estimator,
    is_skewed,
)
from .._kernels import thread_count
from .._solvers import Task
from .._survival import from_signed_times
from .._tensor import CountTensor
from .._types import Floats
from ._hazards import PoissonHazards
from ._raw_codes import CommonCodes, CovariateEncoder, log_code_totals
from ._study import Study, StudyKind

Options = dict[str, Any]  # parameters of the tensor models, with `random_state` among them

BASELINES = ("Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR")
SUPERVISED = {  # the first of each kind has the estimators' default loss
    "classification": ("TaGiTeD-Log", "TaGiTeD-Hinge"),
    "regression": ("TaGiTeD-Quad", "TaGiTeD-Tweedie"),
    "survival": ("TaGiTeD-Survival",),
}
SUPERVISED_OPTIONS = vars(TaGiTeDClassifier()).keys() - vars(PoissonCP()).keys()
COSTS = (0.001, 0.03, 1.0)  # scikit-learn's C
HAZARD_PENALTIES = (1.0, 0.1, 0.01)


class Representation:
    """One method, fitted on a study. Its features are standardised, and the covariates follow.

    Attributes
    ----------
    transformer : one of our estimators, or a scikit-learn pipeline for a Vec method
    training_features : (patients, features), of the study
    """

    def __init__(self, method: str, rank: int, study: Study, options: Options) -> None:
        if method.startswith("Vec+"):
            self.transformer = _make_vec_pipeline(method, rank, study.X, options["random_state"])
            self.transformer.fit(study.X, study.y if study.kind == "regression" else study.classes)
        else:
            self.transformer = fit_on(make_tensor_model(method, rank, options), study.X, study)
        self.covariates = CovariateEncoder().fit(study.X)

        features = self._extract(study.X)
        self.means = features.mean(axis=0)
        variances = features.var(axis=0)
        # As in the estimators' heads, a feature that hardly varies is not blown up.
        self.scales = np.sqrt(variances + 1e-4 * variances.max() + 1e-9)
        self.training_features = self._complete(features, study.X)

    def transform(self, X: CountTensor) -> NDArray:
        return self._complete(self._extract(X), X)

    def _extract(self, X: CountTensor) -> NDArray:
        """Return the method's features as a dense matrix, before scaling."""
        features = self.transformer.transform(X)
        if isinstance(self.transformer, Estimator):
            return np.log1p(features)
        return features if isinstance(features, np.ndarray) else features.toarray()

    def _complete(self, features: NDArray, X: CountTensor) -> NDArray:
        """Standardise the features, and append X's covariates."""
        return np.hstack([(features - self.means) / self.scales, self.covariates.transform(X)])


def choose_methods(study: Study, asked: Sequence[str] | None, options: Options) -> list[str]:
    """Return the methods asked for, in the paper's order, or else all that suit the outcome."""
    methods = [*BASELINES, *SUPERVISED[study.kind]]
    if asked:
        for name in asked:
            check_choice(f"For {study.kind}, each method", name, methods)
        return [name for name in methods if name in asked]
    suits_tweedie = options.get("method") != "joint" and is_skewed(study.y[study.labelled])
    return [name for name in methods if suits_tweedie or name != "TaGiTeD-Tweedie"]


def make_tensor_model(method: str, rank: int, options: Options) -> Any:
    """Return one of our estimators. CP-APR ignores the options that only supervised ones have."""
    if method == "CP-APR":
        shared = {name: options[name] for name in options.keys() - SUPERVISED_OPTIONS}
        return PoissonCP(rank, **shared)
    loss = method.removeprefix("TaGiTeD-").lower().replace("quad", "quadratic")
    return choose_estimator({"y": Task(loss)}, n_components=rank, **options)


def make_downstream_models(kind: StudyKind, options: Options, n_trees: int) -> dict[str, list]:
    """Return each model in all the settings that cross-validation chooses among, linear first."""
    if kind == "regression":
        return {"LinearR": [LinearRegression()]}
    solver = "newton-cholesky"
    if kind == "survival":
        return {
            "PH": [
                PoissonHazards(PoissonRegressor(alpha=alpha, solver=solver))
                for alpha in HAZARD_PENALTIES
            ]
        }
    # Each tree sees a fifth of the rows, so a leaf stands for 20 patients.
    forest = RandomForestClassifier(
        n_trees,
        max_samples=0.2,
        min_samples_leaf=4,
        random_state=options["random_state"],
        n_jobs=thread_count(options.get("n_threads")),
    )
    return {
        "LR": [LogisticRegression(solver=solver, **logistic_penalty(cost)) for cost in COSTS],
        "RF": [forest],
        # Without class weights an SVM ignores a rare class, and its scores rank nobody.
        "SVM": [LinearSVC(C=cost, class_weight="balanced", dual=False) for cost in COSTS],
    }


def logistic_penalty(cost: float) -> dict[str, float]:
    """Return LogisticRegression's argument for a cost: scikit-learn 1.10 replaces C by alpha."""
    return {"alpha": 1 / cost} if "alpha" in LogisticRegression().get_params() else {"C": cost}


def fit_on(model: Any, X: Any, study: Study) -> Any:
    """Fit one of our estimators, or one of scikit-learn's, to a study's outcome and weights."""
    y = from_signed_times(study.y) if isinstance(model, TaGiTeDSurvival) else study.y
    if isinstance(model, PoissonCP) or np.ptp(study.weights) == 0:
        return model.fit(X, y)
    # A pipeline passes the weights to the step that is named before them: here its last.
    step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
    with config_context(enable_metadata_routing=False):  # these models request no metadata
        return model.fit(X, y, **{f"{step}sample_weight": study.weights})


def predict_scores(model: Any, X: Any) -> Floats:
    """Return a score for each patient or, for over two classes, (patients, classes).

    The score is the prediction of a number, and otherwise any that ranks the patients by risk.
    """
    if not hasattr(model, "classes_"):
        return model.predict(X)
    is_binary = len(model.classes_) == 2
    if hasattr(model, "decision_function") and (is_binary or not hasattr(model, "predict_proba")):
        return model.decision_function(X)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1] if is_binary else probabilities


def _make_vec_pipeline(method: str, rank: int, X: CountTensor, seed: int) -> Pipeline:
    """Return a baseline on the code totals, with `rank` features or as many as X allows."""
    totals = FunctionTransformer(log_code_totals)
    n_codes = sum(sum(part.shape[1:]) for part in X.parts)
    if method == "Vec+FS":
        return make_pipeline(totals, SelectKBest(_chi_squared, k=min(rank, n_codes)))
    rank = min(rank, len(X) - 1)
    if method == "Vec+PCA":
        return make_pipeline(totals, PCA(min(rank, n_codes - 1), random_state=seed))
    # Most codes are zero throughout a cluster, so the variances need a floor.
    mixture = _Memberships(
        rank, covariance_type="diag", reg_covar=0.01, tol=0.01, random_state=seed
    )
    return make_pipeline(totals, CommonCodes(), mixture)


def _chi_squared(totals: Any, y: NDArray) -> NDArray:
    """Return each code's statistic. The test needs classes, so a number is cut at its quintiles."""
    if y.dtype.kind == "f":  # a `Study` numbers its classes with integers
        edges = np.quantile(y, [0.2, 0.4, 0.6, 0.8])
        y = edges.searchsorted(y, "left") + edges.searchsorted(y, "right")  # ties get a bin
    return np.nan_to_num(chi2(totals, y)[0])


class _Memberships(GaussianMixture):
    """A Gaussian mixture that transforms patients into their probabilities of each cluster."""

    transform = GaussianMixture.predict_proba

    def fit(self, totals: NDArray, y: Any = None) -> Self:
        with warnings.catch_warnings():  # a small cohort has fewer distinct patients than clusters
            warnings.filterwarnings("ignore", "Number of distinct clusters", ConvergenceWarning)
            return super().fit(totals.astype(np.float32))  # in half the time
