"""What a report says: above all the accuracy on held-out rows, from a second fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import spearmanr

from .._blocks import Local
from .._estimators import Supervised
from .._model import Model, Output, Phenotype, Vocabulary
from .._solvers import Expectations, Records, fit_model, predict_baselines
from .._tensor import CountTensor
from .._types import Mask
from ..evaluation import THRESHOLDS, Performance, deal, known_outcomes
from ._cards import Card

N_PARTS = 4
LEAST_AGREEMENT = 0.2  # a refit that has any skill ranks patients far more like the model than this
NOT_ITS_OWN = (
    "The model was not fitted on these {}, and a report's accuracy comes from refitting. To test "
    "the model itself on new data, use tagited.evaluation.validate."
)
GUIDED, UNGUIDED = "Guided phenotypes", "Unsupervised phenotypes"
RAW_CODES, NO_CODES = "All raw codes", "Volume and covariates alone"


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Each model's performance on one output, or else `why_not`."""

    output: Output
    n_held_out: int = 0
    by_model: dict[str, Performance] = field(default_factory=dict)
    why_not: str = ""
    is_cross_validated: bool = False  # whether each quarter was held out in turn


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """A fitted estimator with its cohort. `accuracy` has an entry for each of its outputs."""

    model: Supervised
    X: CountTensor
    y: dict[str, NDArray]
    loadings: csr_array
    cards: list[Card]
    accuracy: list[Accuracy]
    account: Any
    title: str
    remark: str

    @property
    def outputs(self) -> list[Output]:
        return self.model.model_.head.outputs

    @property
    def phenotypes(self) -> list[Phenotype]:
        """They name no code that only 1 to 10 patients have."""
        return [card.phenotype for card in self.cards]


class Refit(NamedTuple):
    """A model that was fitted without some rows, and its and its baselines' predictions."""

    model: Model
    is_held_out: Mask  # by patient
    predictions: dict[str, Expectations]  # for patients, of use only where they were held out


def measure(
    estimator: Supervised, records: Records, seed: int
) -> tuple[list[Accuracy], Refit | None]:
    """Refit the model and its baselines without a quarter of the labelled rows, and test there.

    If a quarter is too few for some output, each quarter is held out in turn. Also return the
    first refit.
    """
    (X, y, weights), outputs = records, estimator.model_.head.outputs
    parts = {
        mode: _quarters(X, y, outputs, mode, seed) for mode in {o.endpoint.mode for o in outputs}
    }
    found = [known_outcomes(output, X, y[output.endpoint.name], weights) for output in outputs]
    reasons = [
        own.shortfall("codes" if own.output.endpoint.mode else "patients") for own, _ in found
    ]
    is_small = any(
        own[parts[own.output.endpoint.mode][known] == 0].shortfall("") and not reason
        for (own, known), reason in zip(found, reasons, strict=True)
    )
    n_folds, folds = N_PARTS if is_small else 1, []
    try:
        for fold in range(0 if all(reasons) else n_folds):
            folds.append(
                _refitted(estimator, records, {m: own == fold for m, own in parts.items()})
            )
    except ValueError as error:  # say, all the events of a seed's code were held out
        reason = f"the model cannot be fitted without the held-out rows. {error}".rstrip(".")
        reasons = [reason] * len(reasons)

    accuracies = []
    for output, (outcomes, known), reason in zip(outputs, found, reasons, strict=True):
        if reason:
            accuracies.append(Accuracy(output, why_not=reason))
            continue
        part, by_model = parts[output.endpoint.mode], dict[str, Performance]()
        tested, rows = outcomes[part[known] < n_folds], known & (part < n_folds)
        for name in (name for name, own in folds[0].predictions.items() if output.key in own):
            predictions = np.choose(
                part[rows], [fold.predictions[name][output.key][rows] for fold in folds]
            )
            by_model[name] = Performance.of(
                tested, predictions, () if by_model else THRESHOLDS, seed
            )
            if len(by_model) == 1 and by_model[name].beats_chance and not output.endpoint.mode:
                own = estimator.model_.expectations(X[rows], check=False)[output.key]
                if np.ptp(own) and spearmanr(own, predictions).statistic < LEAST_AGREEMENT:
                    raise ValueError(NOT_ITS_OWN.format("labels"))
        accuracies.append(Accuracy(output, int(rows.sum()), by_model, "", is_small))
    return accuracies, next(iter(folds), None)


def _quarters(
    X: CountTensor, y: Mapping[str, NDArray], outputs: list[Output], mode: int, seed: int
) -> NDArray:
    """Return each row's quarter, or N_PARTS for a person with no label."""
    persons = np.arange(X.shape[mode]) if mode else X.persons
    truths = [o.truth(y[o.endpoint.name]) for o in outputs if o.endpoint.mode == mode]
    is_labelled = np.isin(persons, persons[~np.isnan(truths).all(axis=0)])
    return np.where(is_labelled, deal(persons, truths, [1] * N_PARTS, seed), N_PARTS)


def _refitted(estimator: Supervised, records: Records, held: Mapping[int, NDArray]) -> Refit:
    (X, y, weights), head = records, estimator.model_.head
    out = held.get(0, np.zeros(len(X), bool))
    masked: dict[str, NDArray] = {
        e.name: np.ma.masked_array(y[e.name], held[e.mode]) for e in head.endpoints
    }
    # A held-out code keeps its events, which the patients need, and loses its label.
    labels = {e.name: masked[e.name] if e.mode else y[e.name][~out] for e in head.endpoints}
    training = Records(X[~out], labels, None if weights is None else weights[~out])
    # A start that the user gave may have been fitted on the held-out rows.
    settings = replace(estimator.settings(), init=None)
    tasks = estimator.tasks_for(list(labels))
    tasks |= {e.name: replace(tasks[e.name], horizon=e.horizon) for e in head.endpoints}
    fit = fit_model(Local(training), Vocabulary.of(training.tensor), tasks, settings)
    models = {UNGUIDED: fit.model}
    if settings.guidance != 0:
        models = {GUIDED: fit.model, UNGUIDED: fit.unguided()}

    found, rows = dict[str, Any](), np.flatnonzero(out | (held.keys() != {0}))
    for name, model in models.items():
        own = replace(model, n_threads=settings.n_threads).expectations(X[rows], check=False)
        found[name] = (
            own
            if len(rows) == len(X)
            else {k: np.bincount(rows, v, len(X)) for k, v in own.items()}
        )
    if on_patients := {e.name: tasks[e.name] for e in head.endpoints if not e.mode}:
        found[RAW_CODES], found[NO_CODES] = predict_baselines(
            Records(X, masked, weights), on_patients, settings.n_threads
        )
    return Refit(fit.model, out, found)
