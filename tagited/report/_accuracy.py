"""Accuracy on held-out rows: of a refit with the model's settings, and of its baselines."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from .._blocks import Local
from .._estimators import Supervised
from .._metrics import Interval
from .._model import Expectations, Model, Output, Scoring, Vocabulary
from .._small_groups import count_persons
from .._solvers import CodeBaselines, Records, fit_model
from .._tensor import PATIENT_MODE
from .._types import Floats, Integers, Mask
from ..evaluation import THRESHOLDS, KnownOutcomes, Performance, assign_subsets
from ._edits import Edits

N_FOLDS = 4
# On the same labels, a refit with any skill has a far higher rank correlation with the model.
MIN_CORRELATION = 0.2
NOT_TRAINING_DATA = (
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
    """Each model's performance on one output, or else the reason why there is none."""

    output: Output
    n_held_out: int = 0  # patients, or codes
    by_model: dict[str, Performance] = field(default_factory=dict)
    why_unmeasurable: str = ""
    is_cross_validated: bool = False  # whether each quarter was held out in turn

    @property
    def performance(self) -> Performance:
        """That of the first model, which has the user's settings."""
        return next(iter(self.by_model.values()))

    @property
    def gains(self) -> dict[str, Interval]:
        """The first model's score less each other's, with a paired interval."""
        first = self.performance
        return {each.other: each.gain for each in first.comparisons if each.metric == first.metric}


class Refit(NamedTuple):
    """A model that was fitted without one fold, with its predictions and its baselines'."""

    model: Model
    held_out: Integers  # the patients of that fold
    predictions: dict[str, Expectations]  # for those; or for all rows, if a task is on codes


def measure_accuracy(
    estimator: Supervised,
    records: Records,
    scoring: Scoring,
    all_outcomes: list[KnownOutcomes],
    seed: int,
) -> tuple[list[Accuracy], Refit | None]:
    """Refit the model and its baselines without a quarter of the labelled rows, and test there.

    If a quarter is too few for some output, each quarter is held out in turn. Return the accuracy
    for each output, and the first refit, or None if there was none.
    """
    modes = {outcomes.output.task.mode for outcomes in all_outcomes}
    folds = {mode: _assign_folds(records, scoring.model, mode, seed) for mode in modes}

    def take_folds(outcomes: KnownOutcomes, n_folds: int) -> KnownOutcomes:
        """Return the outcomes in the first `n_folds` folds."""
        return outcomes[folds[outcomes.output.task.mode][outcomes.rows] < n_folds]

    testable = [outcomes for outcomes in all_outcomes if not outcomes.why_unmeasurable]
    is_cross_validated = any(take_folds(outcomes, 1).why_unmeasurable for outcomes in testable)
    n_folds = N_FOLDS if is_cross_validated else min(len(testable), 1)  # 0 if none is testable
    refits = []
    failure = ""
    try:
        edits = Edits.find(estimator, records) if scoring.model.record.n_defined else None
        for fold in range(n_folds):
            held_out = {mode: folds[mode] == fold for mode in modes}
            refits.append(_refit(estimator, records, held_out, edits))
    except ValueError as error:  # say, all the events of a seed's code were held out
        failure = f"the model cannot be fitted without the held-out rows. {error}".rstrip(".")

    accuracies = []
    for outcomes in all_outcomes:
        output = outcomes.output
        why_unmeasurable = failure or outcomes.why_unmeasurable
        if why_unmeasurable:
            accuracies.append(Accuracy(output, why_unmeasurable=why_unmeasurable))
            continue
        tested = take_folds(outcomes, n_folds)
        predictions = _pool_predictions(refits, output, folds[output.task.mode])
        by_model = _compare_models(tested, predictions, scoring, seed)
        accuracies.append(
            Accuracy(
                output,
                count_persons(tested.persons),
                by_model,
                is_cross_validated=is_cross_validated,
            )
        )
    return accuracies, refits[0] if refits else None


def _assign_folds(records: Records, model: Model, mode: int, seed: int) -> Integers:
    """Return the fold of each row of a mode, or N_FOLDS for a person or a code with no label."""
    X = records.tensor
    persons = X._persons if mode == PATIENT_MODE else np.arange(X.shape[mode])
    outputs = [output for output in model.head.outputs if output.task.mode == mode]
    truths = [output.truth(records.outcomes[output.task.name]) for output in outputs]
    has_label = ~np.isnan(truths).all(axis=0)
    folds = assign_subsets(persons, truths, [1] * N_FOLDS, seed)
    return np.where(np.isin(persons, persons[has_label]), folds, N_FOLDS)


def _refit(
    estimator: Supervised, records: Records, held_out: Mapping[int, Mask], edits: Edits | None
) -> Refit:
    """Fit the model and its baselines without the rows that `held_out` marks in each mode."""
    X, y, weights = records
    is_training = ~held_out.get(PATIENT_MODE, np.zeros(len(X), bool))
    tasks = estimator._fitted_tasks()
    patient_tasks = {}
    outcomes = {}
    for task in estimator.model_.head.tasks:
        name = task.name
        if task.mode == PATIENT_MODE:
            outcomes[name] = y[name][is_training]
            patient_tasks[name] = tasks[name]
        else:
            # A held-out code keeps its events, which the patients need, and loses its label.
            outcomes[name] = np.ma.masked_array(y[name], held_out[task.mode])
    training = Records(X[is_training], outcomes, None if weights is None else weights[is_training])
    # A start that the user gave may have been fitted on the held-out rows.
    settings = replace(estimator._settings(), init=None)

    fit = fit_model(Local(training), Vocabulary.from_tensor(X), tasks, settings)
    model = fit.model
    if edits:
        definitions = edits.apply(model)
        # The refit discovers as many phenotypes beside its definitions as the model could. A rank
        # of 0 stands for "auto".
        n_added = len(definitions) - estimator.model_.record.n_defined
        rank = settings.rank + n_added if settings.rank else 0
        model = fit.refit(replace(settings, definitions=definitions, n_components=rank or "auto"))
        models = {DEFINED: model, UNEDITED: fit.model}
    elif settings.guidance != 0:
        models = {GUIDED: model, UNGUIDED: fit.refit(replace(settings, guidance=0))}
    else:
        models = {UNGUIDED: model}
    del fit  # frees its working arrays

    patients = np.flatnonzero(~is_training)
    # A code is scored by all of its patients, so a task on codes needs the whole tensor.
    test = X[patients] if len(patient_tasks) == len(tasks) else X
    n_threads = settings.n_threads
    predictions = {
        name: Scoring(replace(each, n_threads=n_threads), test).expectations
        for name, each in models.items()
    }
    if patient_tasks:
        baselines = CodeBaselines.fit(training, patient_tasks, n_threads)
        predictions[RAW_CODES], predictions[NO_CODES] = baselines.predict(test)
    return Refit(model, patients, predictions)


def _pool_predictions(refits: list[Refit], output: Output, folds: Integers) -> dict[str, Floats]:
    """Return each model's out-of-fold predictions, (rows,), with 0 for a row never held out."""
    pooled: dict[str, Floats] = defaultdict(lambda: np.zeros(len(folds)))
    for fold, refit in enumerate(refits):
        is_held_out = folds == fold
        for name, expectations in refit.predictions.items():
            values = expectations.get(output.key)
            if values is not None:  # the baselines predict no task on codes
                has_all_rows = len(values) == len(folds)
                pooled[name][is_held_out] = values[is_held_out] if has_all_rows else values
    return pooled


def _compare_models(
    tested: KnownOutcomes, predictions: dict[str, Floats], scoring: Scoring, seed: int
) -> dict[str, Performance]:
    """Measure each model, and the first against the rest. Raise if the saved model disagrees."""
    (first, ours), *others = predictions.items()
    performance = Performance.measure(tested, ours, THRESHOLDS, seed, dict(others))
    if performance.beats_chance and not tested.output.task.is_on_codes:
        saved = scoring.expectations[tested.output.key][tested.rows]
        if np.ptp(saved) and spearmanr(saved, ours[tested.rows]).statistic < MIN_CORRELATION:
            raise ValueError(NOT_TRAINING_DATA.format("labels"))
    by_model = {first: performance}
    for name, theirs in others:
        by_model[name] = Performance.measure(tested, theirs, seed=seed)
    return by_model
