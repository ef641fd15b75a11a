"""Fitting and applying the estimators, block by block."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._estimators import UnknownCodesWarning
from .._estimators.decomposition import Decomposition, Records
from .._estimators.supervised import Supervised, predictions, probabilities
from .._tensor import CountTensor
from ..io._table import texts
from ._cohort import ClusterCohort
from ._shuffle import labels_of

Model = TypeVar("Model", bound=Decomposition)


def fit(model: Model, cohort: ClusterCohort, targets: str | Sequence[str] | None = None) -> Model:
    """Fit an estimator and return it. Its patient factor has no rows: use `transform`.

    A supervised estimator learns the named `targets`, by default all that the cohort has.
    """
    _check_types(model, cohort)
    names = list(cohort.targets) if targets is None else texts(targets)
    if absent := [name for name in names if name not in cohort.targets]:
        raise ValueError(f"The cohort has no labels {absent}; it has {list(cohort.targets)}.")
    if isinstance(model, Supervised) and not names:
        raise ValueError(f"{type(model).__name__} needs labels: use cohort.with_labels.")
    model._check_parameters()
    if model.solver == "mu" or (model.init is not None and np.size(model.init[0])):
        raise ValueError(
            'On a cluster, solver must be "auto", and the first matrix of init must have no rows.'
        )
    fitted = copy.copy(model)
    fitted.n_threads = model.n_threads or cohort.n_threads
    fitted._fit_records(cohort.blocks.map(_with_outcomes, names), cohort.vocabulary)
    model.__dict__.update(vars(fitted), n_threads=model.n_threads)
    return model


def transform(model: Decomposition, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and events by phenotype."""
    return _applied(_loadings, model, cohort)


def predict(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and, for each outcome, the likeliest class or predicted value."""
    _check_outcomes(model, need_classes=False)
    return _applied(_predictions, model, cohort)


def predict_proba(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and each class's probability, in columns named `outcome=class`."""
    _check_outcomes(model, need_classes=True)
    return _applied(_probabilities, model, cohort)


def _check_types(model: Any, cohort: Any) -> None:
    if not isinstance(model, Decomposition):
        raise TypeError(f"model must be one of tagited's estimators, not {type(model).__name__}.")
    if not isinstance(cohort, ClusterCohort):
        raise TypeError(
            f"cohort must come from tagited.dask.read_events, not be a {type(cohort).__name__}."
        )


def _check_outcomes(model: Any, need_classes: bool) -> None:
    check_is_fitted(model)
    outcomes = getattr(model, "outcomes_", [])
    if not any(outcome.classes or not need_classes for outcome in outcomes):
        what = "classes" if need_classes else "outcome"
        raise ValueError(f"This {type(model).__name__} has no {what} to predict.")
    if any(outcome.mode for outcome in outcomes):
        raise ValueError("A task on a code mode needs the whole tensor on one machine.")


def _with_outcomes(records: Records, names: list[str]) -> Records:
    return Records(records.tensor, {name: records.outcomes[name] for name in names})


def _applied(columns: Any, model: Decomposition, cohort: ClusterCohort) -> dd.DataFrame:
    """Start the work, and return its result as a frame with a partition for each block."""
    _check_types(model, cohort)
    check_is_fitted(model)
    model = copy.copy(model)
    model.init, model.factors_ = None, [model.factors_[0][:0], *model.factors_[1:]]
    model.n_threads = model.n_threads or cohort.n_threads

    tensors, (ignored, events) = cohort.blocks.step(_aligned, model)
    if ignored:
        warnings.warn(
            f"{ignored:,.10g} of {events:,.10g} events have a code that the model does not know, "
            "and are ignored.",
            UnknownCodesWarning,
            stacklevel=3,
        )
    meta = tensors.client.gather(tensors.results(_empty_frame, columns, model)[0])
    return dd.from_delayed(tensors.results(_frame, columns, model), meta=meta)


def _aligned(records: Records, model: Decomposition) -> tuple[CountTensor, tuple[float, float]]:
    X, known = records.tensor, model._aligned(records.tensor)
    events = X.counts.sum()
    return known, (events - known.counts.sum() if known.nnz < X.nnz else 0, events)


def _frame(X: CountTensor, columns: Any, model: Decomposition) -> pd.DataFrame:
    return pd.DataFrame({X.modes[0]: pd.array(labels_of(X)[0], "string"), **columns(model, X)})


def _empty_frame(X: CountTensor, columns: Any, model: Decomposition) -> pd.DataFrame:
    return _frame(X[:0], columns, model)


def _loadings(model: Decomposition, X: CountTensor) -> dict[str, NDArray]:
    return dict(zip(model.phenotype_names_, model._loadings(X, 0).T, strict=True))


def _predictions(model: Supervised, X: CountTensor) -> dict[str, NDArray]:
    pairs = zip(model.outcomes_, model._scores(X), strict=True)
    return {outcome.name: predictions(outcome, scores) for outcome, scores in pairs}


def _probabilities(model: Supervised, X: CountTensor) -> dict[str, NDArray]:
    return {
        f"{outcome.name}={label}": column
        for outcome, scores in zip(model.outcomes_, model._scores(X), strict=True)
        if outcome.classes is not None
        for label, column in zip(outcome.classes, probabilities(scores).T, strict=True)
    }
