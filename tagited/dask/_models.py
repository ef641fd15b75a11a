"""Fitting and applying the estimators, block by block."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._estimators import Estimator, Supervised, signed_times
from .._model import Batch, Model, as_dense, probabilities
from .._solvers import Records
from .._tensor import CountTensor
from ..io import Coding, listed
from ._blocks import ClusterBlocks
from ._cohort import ClusterCohort, CohortBlock
from ._residence import with_resident

Fitted = TypeVar("Fitted", bound=Estimator)
Columns = Callable[[Model, Batch], dict[str, NDArray]]


def fit(
    model: Fitted,
    cohort: ClusterCohort,
    targets: str | Sequence[str] | None = None,
    *,
    times: Mapping[str, str] | None = None,
    weight: str | None = None,
) -> Fitted:
    """Fit an estimator and return it. Its patient factor has no rows: use `transform`.

    A supervised estimator learns the named `targets`, by default all that the cohort has. `times`
    names, for each event of a survival task, the numeric label with its times. `weight` names the
    numeric label with the patients' weights.
    """
    _check_types(model, cohort)
    times = dict(times or {})
    others = [*times.values(), *filter(None, [weight])]
    names = [n for n in cohort.targets if n not in others] if targets is None else listed(targets)
    if absent := [name for name in [*names, *others] if name not in cohort.targets]:
        raise ValueError(f"The cohort has no labels {absent}; it has {list(cohort.targets)}.")
    if isinstance(model, Supervised) and not names:
        raise ValueError(f"{type(model).__name__} needs labels: use cohort.with_labels.")
    if model.solver == "mu" or (model.init is not None and np.size(model.init[0])):
        raise ValueError(
            'On a cluster, solver must be "auto", and the first matrix of init must have no rows.'
        )
    classes = {name: _classes(cohort.codings[name]) for name in names}
    tasks = model.tasks_for(names)
    tasks |= {n: replace(task, positive=classes[n][1]) for n, task in tasks.items() if classes[n]}
    if {name for name, task in tasks.items() if task.loss == "survival"} != set(times):
        raise ValueError("times must name a label for each survival task, and for no other.")
    records = cohort.blocks.map(_records, classes, times, weight)
    n_threads = model.n_threads or cohort.n_threads
    return with_resident(
        records, lambda own: model.fit_blocks(own, cohort.vocabulary, tasks, n_threads=n_threads)
    )


def transform(model: Estimator, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and events by phenotype."""
    return _applied(_loadings, model, cohort)


def predict(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and, for each outcome, the likeliest class or predicted value."""
    return _applied(_predictions, model, cohort)


def predict_proba(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and each class's probability, in columns named `outcome=class`."""
    return _applied(_probabilities, model, cohort)


def _check_types(model: Any, cohort: Any) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be one of tagited's estimators, not {type(model).__name__}.")
    if not isinstance(cohort, ClusterCohort):
        raise TypeError(
            f"cohort must come from tagited.dask.read_events, not be a {type(cohort).__name__}."
        )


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


def _records(
    block: CohortBlock, classes: dict[str, list[Any]], times: dict[str, str], weight: str | None
) -> Records:
    outcomes = {}
    for name, own in classes.items():
        values = block.targets[name].values
        if name in times:
            values = signed_times(values, block.targets[times[name]].values, name)
        elif own:
            typed = np.array(own, object if isinstance(own[0], str) else None)
            values = np.ma.masked_array(typed[(values == 1) * 1], np.isnan(values))
        outcomes[name] = values
    weights = np.nan_to_num(block.targets[weight].values) if weight else None
    if weights is not None and (weights < 0).any():
        raise ValueError(f"{weight} has a negative weight.")
    return Records(block.tensor, outcomes, weights)


def _applied(columns: Columns, estimator: Estimator, cohort: ClusterCohort) -> dd.DataFrame:
    """Start the work, and return its result as a frame with a partition for each block."""
    _check_types(estimator, cohort)
    check_is_fitted(estimator)
    n_threads = estimator.n_threads or cohort.n_threads
    model = replace(estimator.model_, n_threads=n_threads, allow_drift=estimator.allow_drift)
    if predicts := columns is not _loadings:
        endpoints = model.head.endpoints
        if not any(
            endpoint.classes or endpoint.baseline or columns is _predictions
            for endpoint in endpoints
        ):
            what = "outcome" if columns is _predictions else "classes"
            raise ValueError(f"This {type(estimator).__name__} has no {what} to predict.")
        if any(endpoint.mode for endpoint in endpoints):
            raise ValueError("A task on a code mode needs the whole tensor on one machine.")
    tensors = model.read(cohort.blocks.map(_tensor), for_head=predicts)
    assert isinstance(tensors, ClusterBlocks)
    meta = tensors.client.gather(tensors.results(_frame, columns, model, slice(0))[0])
    return dd.from_delayed(tensors.results(_frame, columns, model, slice(None)), meta=meta)


def _tensor(block: CohortBlock) -> CountTensor:
    return block.tensor


def _frame(batch: Batch, columns: Columns, model: Model, rows: slice) -> pd.DataFrame:
    ids = {batch.tensor.modes[0]: pd.array(batch.tensor.ids[rows], "string")}
    return pd.DataFrame(ids | columns(model, batch.rows(rows)))


def _loadings(model: Model, batch: Batch) -> dict[str, NDArray]:
    return dict(zip(model.names, as_dense(model.project(batch.tensor)).T, strict=True))


def _predictions(model: Model, batch: Batch) -> dict[str, NDArray]:
    features, head = model.features(batch), model.head
    return {e.name: e.predictions(head.scores(e, features)) for e in head.endpoints}


def _probabilities(model: Model, batch: Batch) -> dict[str, NDArray]:
    features, head = model.features(batch), model.head
    risks = {
        f"{e.name}=1": e.expectations(head.scores(e, features))[:, 0]
        for e in head.endpoints
        if e.baseline
    }
    return risks | {
        f"{e.name}={name}": column
        for e in head.endpoints
        if e.classes
        for name, column in zip(e.spellings, probabilities(head.scores(e, features)).T, strict=True)
    }
