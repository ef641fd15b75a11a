"""Accuracy on held-out rows: from a second fit, beside its baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from .._blocks import Local
from .._estimators import Supervised
from .._metrics import Interval
from .._model import Expectations, Model, Output, Scoring, Vocabulary
from .._solvers import CodeBaseline, Records, fit_model
from .._types import Integers, Mask
from ..evaluation import THRESHOLDS, Labels, Performance, assign_parts
from ._edits import Edits

N_FOLDS = 4
LEAST_AGREEMENT = 0.2  # a refit that has any skill ranks patients far more like the model than this
NOT_ITS_OWN = (
    "The model was not fitted on these {}, and a report's accuracy comes from refitting. To test "
    "the model itself on new data, use tagited.evaluation.validate."
)
GUIDED = "Guided phenotypes"
UNGUIDED = "Unsupervised phenotypes"
DEFINED = "Defined phenotypes"
UNEDITED = "Without the definitions"
RAW_CODES = "All raw codes"
NO_CODES = "Volume and covariates alone"


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Each model's performance on one output, or else `why_not`."""

    output: Output
    n_held_out: int = 0
    by_model: dict[str, Performance] = field(default_factory=dict)
    why_not: str = ""
    is_cross_validated: bool = False  # whether each quarter was held out in turn

    @property
    def gains(self) -> dict[str, Interval]:
        """The first model's score less each other's, with a paired interval."""
        ours = next(iter(self.by_model.values()))
        return {each.other: each.gain for each in ours.comparisons if each.metric == ours.metric}


class Refit(NamedTuple):
    """A model that was fitted without some rows, and its and its baselines' predictions there."""

    model: Model
    held_out: Integers  # the patients
    predictions: dict[str, Expectations]  # by row, and 0 where it was not held out


def measure_accuracy(
    estimator: Supervised, records: Records, scoring: Scoring, all_labels: list[Labels], seed: int
) -> tuple[list[Accuracy], Refit | None]:
    """Refit the model and its baselines without a quarter of the labelled rows, and test there.

    If a quarter is too few for some output, each quarter is held out in turn. Also return the
    first refit.
    """
    modes = {labels.output.task.mode for labels in all_labels}
    folds = {mode: _assign_folds(records, scoring.model, mode, seed) for mode in modes}
    testable = [labels for labels in all_labels if not labels.shortfall]
    needs_all = any(
        labels[folds[labels.output.task.mode][labels.rows] == 0].shortfall for labels in testable
    )
    n_folds = N_FOLDS if needs_all else min(len(testable), 1)
    refits = []
    failure = ""
    try:
        edits = Edits.find(estimator, records) if scoring.model.record.n_defined else None
        for fold in range(n_folds):
            held_out = {mode: numbers == fold for mode, numbers in folds.items()}
            refits.append(_refit(estimator, records, held_out, edits))
    except ValueError as error:  # say, all the events of a seed's code were held out
        failure = f"the model cannot be fitted without the held-out rows. {error}".rstrip(".")

    accuracies = []
    for labels in all_labels:
        output = labels.output
        if why_not := failure or labels.shortfall:
            accuracies.append(Accuracy(output, why_not=why_not))
            continue
        tested = labels[folds[output.task.mode][labels.rows] < n_folds]
        baselines = {
            name: np.sum([refit.predictions[name][output.key] for refit in refits], axis=0)
            for name, expectations in refits[0].predictions.items()
            if output.key in expectations
        }
        name = next(iter(baselines))
        ours = baselines.pop(name)
        by_model = {name: Performance.of(tested, ours, THRESHOLDS, seed, baselines)}
        if by_model[name].beats_chance and not output.task.mode:
            saved = scoring.expectations[output.key][tested.rows]
            if np.ptp(saved) and spearmanr(saved, ours[tested.rows]).statistic < LEAST_AGREEMENT:
                raise ValueError(NOT_ITS_OWN.format("labels"))
        by_model |= {name: Performance.of(tested, baselines[name], seed=seed) for name in baselines}
        accuracies.append(Accuracy(output, len(tested.rows), by_model, "", needs_all))
    return accuracies, next(iter(refits), None)


def _assign_folds(records: Records, model: Model, mode: int, seed: int) -> Integers:
    """Return each row's fold, or N_FOLDS for a person with no label."""
    X = records.tensor
    persons = np.arange(X.shape[mode]) if mode else X._persons
    outputs = [output for output in model.head.outputs if output.task.mode == mode]
    truths = [output.truth(records.outcomes[output.task.name]) for output in outputs]
    is_labelled = np.isin(persons, persons[~np.isnan(truths).all(axis=0)])
    return np.where(is_labelled, assign_parts(persons, truths, [1] * N_FOLDS, seed), N_FOLDS)


def _refit(
    estimator: Supervised, records: Records, held_out: Mapping[int, Mask], edits: Edits | None
) -> Refit:
    X, y, weights = records
    is_out = held_out.get(0, np.zeros(len(X), bool))
    rows = np.flatnonzero(is_out)
    modes = {task.name: task.mode for task in estimator.model_.head.tasks}
    # A held-out code keeps its events, which the patients need, and loses its label.
    labels = {
        name: np.ma.masked_array(y[name], held_out[mode]) if mode else y[name][~is_out]
        for name, mode in modes.items()
    }
    training = Records(X[~is_out], labels, None if weights is None else weights[~is_out])
    tasks = estimator._fitted_tasks()
    # A start that the user gave may have been fitted on the held-out rows.
    settings = replace(estimator._settings(), init=None)
    fit = fit_model(Local(training), Vocabulary.of(X), tasks, settings)
    models = {UNGUIDED: fit.model}
    if edits:
        definitions = edits.apply(fit.model)
        rank = (
            settings.rank and settings.rank + len(definitions) - estimator.model_.record.n_defined
        )
        edited = fit.refit(replace(settings, definitions=definitions, n_components=rank or "auto"))
        models = {DEFINED: edited, UNEDITED: fit.model}
    elif settings.guidance != 0:
        models = {GUIDED: fit.model, UNGUIDED: fit.refit(replace(settings, guidance=0))}
    del fit

    test = X if any(modes.values()) else X[rows]
    predictions = {
        name: Scoring(replace(model, n_threads=settings.n_threads), test).expectations
        for name, model in models.items()
    }
    if patient_tasks := {name: task for name, task in tasks.items() if not modes[name]}:
        for name in (RAW_CODES, NO_CODES):
            baseline = CodeBaseline.fit(
                training, patient_tasks, name == RAW_CODES, settings.n_threads
            )
            predictions[name] = baseline.predict(test)
    for expectations in predictions.values():
        for key, values in expectations.items():
            if test is not X:
                values = np.zeros(len(X))
                values[rows] = expectations[key]
            expectations[key] = values * held_out[modes[key[0]]]
    return Refit(next(iter(models.values())), rows, predictions)
