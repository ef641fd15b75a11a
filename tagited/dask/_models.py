"""Fitting and applying the estimators, block by block."""

import copy
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._estimators.decomposition import Decomposition
from .._estimators.privacy import Records
from .._estimators.supervised import Supervised, predictions, probabilities
from .._tensor import CountTensor, text_of
from ..io._labels import Coding
from ..io._table import listed
from ._cohort import Block, ClusterCohort
from ._shuffle import labels_of

Model = TypeVar("Model", bound=Decomposition)


def fit(model: Model, cohort: ClusterCohort, targets: str | Sequence[str] | None = None) -> Model:
    """Fit an estimator and return it. Its patient factor has no rows: use `transform`.

    A supervised estimator learns the named `targets`, by default all that the cohort has.
    """
    _check_types(model, cohort)
    names = list(cohort.targets) if targets is None else listed(targets)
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
    classes = {name: _classes(cohort.codings[name]) for name in names}
    fitted._fit_records(cohort.blocks.map(_records, classes), cohort.vocabulary, classes)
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


def _classes(coding: Coding) -> list[Any]:
    """Return a binary outcome's negative and positive class as values of the table's own type."""
    if coding.kind != "binary":
        return []
    if coding.classes == ("false", "true"):
        return [False, True]
    with suppress(ValueError):
        numbers = list(map(float, coding.classes))
        return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers
    return list(coding.classes)


def _records(block: Block, classes: dict[str, list[Any]]) -> Records:
    outcomes = {}
    for name, own in classes.items():
        values = block.targets[name].values
        if own:
            typed = np.array(own, object if isinstance(own[0], str) else None)
            values = np.ma.masked_array(typed[(values == 1) * 1], np.isnan(values))
        outcomes[name] = values
    return Records(block.tensor, outcomes)


def _applied(columns: Any, model: Decomposition, cohort: ClusterCohort) -> dd.DataFrame:
    """Start the work, and return its result as a frame with a partition for each block."""
    _check_types(model, cohort)
    check_is_fitted(model)
    model = copy.copy(model)
    model.init, model.factors_ = None, [model.factors_[0][:0], *model.factors_[1:]]
    model.n_threads = model.n_threads or cohort.n_threads

    has_covariates = isinstance(model, Supervised) and columns is not _loadings
    tensors, (unread, strangers) = cohort.blocks.step(_aligned, model, has_covariates)
    model._check_unread(unread, lambda: cohort.blocks.sum(_unknown_codes, model))
    if isinstance(model, Supervised) and has_covariates:
        model._check_covariates(strangers)
    meta = tensors.client.gather(tensors.results(_empty_frame, columns, model)[0])
    return dd.from_delayed(tensors.results(_frame, columns, model), meta=meta)


def _aligned(block: Block, model: Any, has_covariates: bool) -> tuple[CountTensor, tuple]:
    X, unread = model._unread(block.tensor)
    return X, (unread, model._strange_covariates(X) if has_covariates else [])


def _unknown_codes(block: Block, model: Decomposition) -> Counter[str]:
    return model._unknown_codes(block.tensor)


def _frame(X: CountTensor, columns: Any, model: Decomposition) -> pd.DataFrame:
    return pd.DataFrame({X.modes[0]: pd.array(labels_of(X)[0], "string"), **columns(model, X)})


def _empty_frame(X: CountTensor, columns: Any, model: Decomposition) -> pd.DataFrame:
    return _frame(X[:0], columns, model)


def _loadings(model: Decomposition, X: CountTensor) -> dict[str, NDArray]:
    return dict(zip(model.phenotype_names_, model._project(X).T, strict=True))


def _predictions(model: Supervised, X: CountTensor) -> dict[str, NDArray]:
    pairs = zip(model.outcomes_, model._scores(X, is_whole=False), strict=True)
    return {outcome.name: predictions(outcome, scores) for outcome, scores in pairs}


def _probabilities(model: Supervised, X: CountTensor) -> dict[str, NDArray]:
    return {
        f"{outcome.name}={text_of(label) if isinstance(label, float) else label}": column
        for outcome, scores in zip(model.outcomes_, model._scores(X, is_whole=False), strict=True)
        if outcome.classes is not None
        for label, column in zip(outcome.classes, probabilities(scores).T, strict=True)
    }
