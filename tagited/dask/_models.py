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

from .._estimators import Estimator, Supervised
from .._model import Model, Scoring, as_dense, check_drift, probabilities
from .._solvers import Records
from .._survival import to_signed_times
from .._tables import LabelFormat, as_text_list
from ..io import Cohort
from ._blocks import map_blocks, run_on_blocks
from ._cohort import ClusterCohort

Fitted = TypeVar("Fitted", bound=Estimator)
Tabulate = Callable[[Scoring], dict[str, NDArray]]  # returns a result's columns by name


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
    auxiliary = [*times.values(), *filter(None, [weight])]  # the labels that are no outcomes
    if targets is None:
        names = [name for name in cohort.targets if name not in auxiliary]
    else:
        names = as_text_list(targets)
    if absent := [name for name in names + auxiliary if name not in cohort.targets]:
        raise ValueError(f"The cohort has no labels {absent}; it has {list(cohort.targets)}.")
    if isinstance(model, Supervised) and not names:
        raise ValueError(f"{type(model).__name__} needs labels: use cohort.with_labels.")
    init_has_patients = model.init is not None and np.size(model.init[0]) > 0
    if model.solver == "mu" or init_has_patients:
        raise ValueError(
            'On a cluster, solver must be "auto", and the first matrix of init must have no rows.'
        )
    classes = {name: _convert_classes(cohort.formats[name]) for name in names}
    tasks = model._tasks_for(names)
    for name, task in tasks.items():
        if classes[name] and task.positive is None:
            tasks[name] = replace(task, positive=classes[name][1])
    if {name for name, task in tasks.items() if task.loss == "survival"} != set(times):
        raise ValueError("times must name a label for each survival task, and for no other.")
    n_threads = model.n_threads or cohort.n_threads
    return run_on_blocks(
        cohort.blocks,
        lambda blocks: model._fit_blocks(
            blocks.map(_make_records, classes, times, weight),
            cohort.vocabulary,
            tasks,
            n_threads=n_threads,
        ),
    )


def transform(model: Estimator, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and events by phenotype."""
    return _apply(_prepare(model, cohort), cohort, _tabulate_loadings, predicts=False)


def predict(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and, for each outcome, the likeliest class or predicted value."""
    fitted = _prepare(model, cohort)
    if not fitted.head.tasks:
        raise ValueError(f"This {type(model).__name__} has no outcome to predict.")
    return _apply(fitted, cohort, _tabulate_predictions, predicts=True)


def predict_proba(model: Supervised, cohort: ClusterCohort) -> dd.DataFrame:
    """Return each patient's id and each class's probability, in columns named `outcome=class`."""
    fitted = _prepare(model, cohort)
    if not any(output.is_risk for output in fitted.head.outputs):
        raise ValueError(f"This {type(model).__name__} has no classes to predict.")
    return _apply(fitted, cohort, _tabulate_probabilities, predicts=True)


def _check_types(model: Any, cohort: Any) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be one of tagited's estimators, not {type(model).__name__}.")
    if not isinstance(cohort, ClusterCohort):
        raise TypeError(
            f"cohort must come from tagited.dask.read_events, not be a {type(cohort).__name__}."
        )


def _convert_classes(label_format: LabelFormat) -> list[Any]:
    """Return a binary outcome's negative and positive class, as booleans, numbers or else text.

    For another kind of outcome, the list is empty.
    """
    if label_format.kind != "binary":
        return []
    if label_format.classes == ("false", "true"):
        return [False, True]
    with suppress(ValueError):
        numbers = list(map(float, label_format.classes))
        return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers
    return list(label_format.classes)


def _make_records(
    block: Cohort, classes: dict[str, list[Any]], times: dict[str, str], weight: str | None
) -> Records:
    """Return a block's tensor, outcomes and weights as the solvers take them."""
    outcomes = {}
    for name, two_classes in classes.items():
        values = block.targets[name].values
        if weight and (block.targets[name].labeled & ~block.targets[weight].labeled).any():
            raise ValueError(f"Some patients have a label, but no {weight}.")
        if name in times:
            values = to_signed_times(values, block.targets[times[name]].values, name)
        elif two_classes:
            typed = np.array(two_classes, object if isinstance(two_classes[0], str) else None)
            values = np.ma.masked_array(typed[(values == 1).astype(int)], np.isnan(values))
        outcomes[name] = values
    weights = None
    if weight:
        weights = np.nan_to_num(block.targets[weight].values)
        if (weights < 0).any():
            raise ValueError(f"{weight} has a negative weight.")
    return Records(block.X, outcomes, weights)


def _prepare(estimator: Estimator, cohort: ClusterCohort) -> Model:
    """Return the fitted model to send to the workers."""
    _check_types(estimator, cohort)
    return replace(estimator._model, n_threads=estimator.n_threads or cohort.n_threads)


def _apply(model: Model, cohort: ClusterCohort, tabulate: Tabulate, predicts: bool) -> dd.DataFrame:
    """Check the cohort for drift, and return the tabulated frame with a partition for each block.

    `predicts` says whether `tabulate` uses the head, and not only the loadings.
    """
    if predicts and any(task.is_on_codes for task in model.head.tasks):
        raise ValueError("A task on a code mode needs the whole tensor on one machine.")
    run_on_blocks(
        cohort.blocks,
        lambda blocks: check_drift(
            model, blocks.map(lambda block: Scoring(model, block.X)), predicts
        ),
    )
    make_frame = partial(_make_frame, model=model, tabulate=tabulate)
    # Dask takes the columns' types from a frame with no rows.
    meta = map_blocks(make_frame, cohort.blocks[:1], rows=slice(0))[0].result()
    return dd.from_delayed(map_blocks(make_frame, cohort.blocks, rows=slice(None)), meta=meta)


def _make_frame(block: Cohort, model: Model, tabulate: Tabulate, rows: slice) -> pd.DataFrame:
    """Return the ids and the results of some of a block's patients."""
    X = block.X[rows]
    return pd.DataFrame({X.modes[0]: pd.array(X.ids, "string")} | tabulate(Scoring(model, X)))


def _tabulate_loadings(scoring: Scoring) -> dict[str, NDArray]:
    return dict(zip(scoring.model.names, as_dense(scoring.loadings).T, strict=True))


def _tabulate_predictions(scoring: Scoring) -> dict[str, NDArray]:
    tasks = scoring.model.head.tasks
    return {task.name: task.predictions(scoring.scores[task.name]) for task in tasks}


def _tabulate_probabilities(scoring: Scoring) -> dict[str, NDArray]:
    columns = {}
    for task in scoring.model.head.tasks:
        if task.is_survival:
            columns[f"{task.name}=1"] = scoring.expectations[task.name, None]
        if task.classes:
            by_class = probabilities(scoring.scores[task.name])
            for k, spelling in enumerate(task.spellings):
                columns[f"{task.name}={spelling}"] = by_class[:, k]
    return columns
