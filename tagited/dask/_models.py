"""Fitting and applying the estimators, block by block."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._estimators import Estimator, Supervised
from .._model import Model, Scoring, as_dense, check_drift, probabilities
from .._solvers import Records
from .._survival import signed_times
from .._tables import listed
from ..io import Cohort, LabelFormat
from ._blocks import map_blocks, run_on_blocks
from ._cohort import ClusterCohort

Fitted = TypeVar("Fitted", bound=Estimator)
Tabulate = Callable[[Scoring], dict[str, NDArray]]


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
    classes = {name: _classes(cohort.formats[name]) for name in names}
    tasks = model._tasks_for(names)
    tasks |= {n: replace(task, positive=classes[n][1]) for n, task in tasks.items() if classes[n]}
    if {name for name, task in tasks.items() if task.loss == "survival"} != set(times):
        raise ValueError("times must name a label for each survival task, and for no other.")
    n_threads = model.n_threads or cohort.n_threads
    return run_on_blocks(
        cohort.blocks,
        lambda blocks: model._fit_blocks(
            blocks.map(_records, classes, times, weight),
            cohort.vocabulary,
            tasks,
            n_threads=n_threads,
        ),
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


def _classes(label_format: LabelFormat) -> list[Any]:
    """Return a binary outcome's negative and positive class as values of the table's own type."""
    if label_format.kind != "binary":
        return []
    if label_format.classes == ("false", "true"):
        return [False, True]
    with suppress(ValueError):
        numbers = list(map(float, label_format.classes))
        return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers
    return list(label_format.classes)


def _records(
    block: Cohort, classes: dict[str, list[Any]], times: dict[str, str], weight: str | None
) -> Records:
    outcomes = {}
    for name, labels in classes.items():
        values = block.targets[name].values
        if name in times:
            values = signed_times(values, block.targets[times[name]].values, name)
        elif labels:
            typed = np.array(labels, object if isinstance(labels[0], str) else None)
            values = np.ma.masked_array(typed[(values == 1) * 1], np.isnan(values))
        outcomes[name] = values
    weights = np.nan_to_num(block.targets[weight].values) if weight else None
    if weights is not None and (weights < 0).any():
        raise ValueError(f"{weight} has a negative weight.")
    return Records(block.X, outcomes, weights)


def _applied(columns: Tabulate, estimator: Estimator, cohort: ClusterCohort) -> dd.DataFrame:
    """Start the work, and return its result as a frame with a partition for each block."""
    _check_types(estimator, cohort)
    check_is_fitted(estimator)
    n_threads = estimator.n_threads or cohort.n_threads
    model = replace(estimator.model_, n_threads=n_threads, allow_drift=estimator.allow_drift)
    tasks = model.head.tasks if columns is not _loadings else ()
    if columns is _predictions and not tasks:
        raise ValueError(f"This {type(estimator).__name__} has no outcome to predict.")
    if columns is _probabilities and not any(output.is_risk for output in model.head.outputs):
        raise ValueError(f"This {type(estimator).__name__} has no classes to predict.")
    if any(task.mode for task in tasks):
        raise ValueError("A task on a code mode needs the whole tensor on one machine.")
    run_on_blocks(
        cohort.blocks, lambda blocks: check_drift(model, blocks.map(_score, model), bool(tasks))
    )
    tabulate = partial(_tabulate, columns=columns, model=model)
    meta = map_blocks(tabulate, cohort.blocks[:1], rows=slice(0))[0].result()
    return dd.from_delayed(map_blocks(tabulate, cohort.blocks, rows=slice(None)), meta=meta)


def _score(block: Cohort, model: Model) -> Scoring:
    return Scoring(model, block.X)


def _tabulate(block: Cohort, columns: Tabulate, model: Model, rows: slice) -> pd.DataFrame:
    X = block.X[rows]
    return pd.DataFrame({X.modes[0]: pd.array(X.ids, "string")} | columns(Scoring(model, X)))


def _loadings(scoring: Scoring) -> dict[str, NDArray]:
    return dict(zip(scoring.model.names, as_dense(scoring.loadings).T, strict=True))


def _predictions(scoring: Scoring) -> dict[str, NDArray]:
    tasks = scoring.model.head.tasks
    return {task.name: task.predictions(scoring.scores[task.name]) for task in tasks}


def _probabilities(scoring: Scoring) -> dict[str, NDArray]:
    columns = {}
    for task in scoring.model.head.tasks:
        if task.baseline:
            columns[f"{task.name}=1"] = scoring.expectations[task.name, None]
        for k, spelling in enumerate(task.spellings if task.classes else ()):
            columns[f"{task.name}={spelling}"] = probabilities(scoring.scores[task.name])[:, k]
    return columns
