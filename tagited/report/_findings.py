"""What a report says: above all the accuracy on held-out rows, from a second fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from .._estimators import Supervised
from .._model import SMALLEST_GROUP, Covariate, Model, Output, Phenotype, encode_covariates
from .._progress import Progress
from .._tensor import CountTensor
from ..evaluation import auc, deal, intervals, r2, raw_code_model, rmse, squared_error
from ._privacy import bin_edges

TRAINING_AND_TEST = (3, 1)
ROC_BINS, CALIBRATION_BINS = 40, 10
GUIDED, UNGUIDED, RAW_CODES = "Guided phenotypes", "Unsupervised phenotypes", "All raw codes"


@dataclass(frozen=True, eq=False)
class Performance:
    """One model's accuracy for one output. Its curves are binned, and show no single patient.

    Attributes
    ----------
    score, interval : AUC or R², and its 95% interval
    error : the Brier score or the root mean squared error
    calibration : array of shape (bins, 2), the mean predicted and the mean actual value
    roc : array of shape (bins + 1, 2), the false and true positive rates; None for a number
    """

    score: float
    interval: tuple[float, float]
    error: float
    calibration: NDArray[np.float64]
    roc: NDArray[np.float64] | None

    @classmethod
    def of(cls, truth: NDArray, predictions: NDArray, is_class: bool, persons: NDArray) -> Self:
        metric, error = (auc, squared_error) if is_class else (r2, rmse)
        arguments = truth, predictions, np.ones(len(truth))
        [(score, *interval)] = intervals([metric(*arguments)], persons)
        order = np.argsort(-predictions, kind="stable")
        truth, predictions = truth[order], predictions[order]
        groups = np.column_stack([1 - truth, truth]) if is_class else np.ones((len(truth), 1))
        tallies = np.pad(groups.cumsum(axis=0), ((1, 0), (0, 0)))
        between_ties = np.flatnonzero(np.r_[True, np.diff(predictions) != 0, True])
        fine = bin_edges(between_ties, tallies, ROC_BINS) if is_class else between_ties
        # The wide bins are unions of the fine ones, or their overlaps could be small.
        wide = bin_edges(fine, tallies, CALIBRATION_BINS)
        sums = np.add.reduceat(np.column_stack([predictions, truth]), wide[:-1])
        return cls(
            score,
            (interval[0], interval[1]),
            error(*arguments).value,
            sums / np.diff(wide)[:, None],
            tallies[fine] / tallies[-1] if is_class else None,
        )


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Each model's performance on one output, or else `why_not`."""

    output: Output
    n_held_out: int = 0
    by_model: dict[str, Performance] = field(default_factory=dict)
    why_not: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """A fitted estimator with its cohort. `accuracy` has an entry for each of its outputs.

    `phenotypes` names no code that only 1 to 10 patients have.
    """

    model: Supervised
    X: CountTensor
    y: dict[str, NDArray]
    phenotypes: list[Phenotype]
    accuracy: list[Accuracy]
    account: Any
    title: str
    remark: str

    @property
    def outputs(self) -> list[Output]:
        return self.model.model_.head.outputs


@config_context(transform_output="default")
def measure(
    estimator: Supervised, X: CountTensor, y: Mapping[str, NDArray], seed: int
) -> list[Accuracy]:
    """Refit the model and its baselines without a quarter of the labelled rows, and test there."""
    head = estimator.model_.head
    truths = [output.truth(y[output.endpoint.name]) for output in head.outputs]
    persons = {e.mode: np.arange(X.shape[e.mode]) if e.mode else X.persons for e in head.endpoints}
    held = {0: np.zeros(len(X), bool)}
    for mode in persons:
        own = [
            t
            for t, output in zip(truths, head.outputs, strict=True)
            if output.endpoint.mode == mode
        ]
        labelled = np.isin(persons[mode], persons[mode][~np.isnan(own).all(axis=0)])
        held[mode] = labelled & (deal(persons[mode], own, TRAINING_AND_TEST, seed) == 1)
    reasons = [
        _why_not(output, truth, held[output.endpoint.mode])
        for output, truth in zip(head.outputs, truths, strict=True)
    ]
    models: dict[str, Model] = {}
    try:
        models = {} if all(reasons) else _refitted(estimator, X, y, held)
    except ValueError as error:  # say, all the events of a seed's code were held out
        reason = f"the model cannot be fitted without the held-out rows. {error}".rstrip(".")
        reasons = [reason] * len(reasons)
    predictions, accuracies = {name: each.expectations(X) for name, each in models.items()}, []
    for output, truth, reason in zip(head.outputs, truths, reasons, strict=True):
        if reason:
            accuracies.append(Accuracy(output, why_not=reason))
            continue
        mode = output.endpoint.mode
        columns = {name: own[output.key] for name, own in predictions.items()}
        if mode == 0:
            with Progress(f"raw-code baseline for {output.name}", None, bool(estimator.verbose)):
                covariates = models[UNGUIDED].head.covariates
                columns[RAW_CODES] = _from_raw_codes(output, X, truth, held[0], covariates)
        rows = held[mode] & ~np.isnan(truth)
        by_model = {
            name: Performance.of(truth[rows], column[rows], output.is_class, persons[mode][rows])
            for name, column in columns.items()
        }
        accuracies.append(Accuracy(output, int(rows.sum()), by_model))
    return accuracies


def _why_not(output: Output, truth: NDArray, held: NDArray) -> str:
    rows = "codes" if output.endpoint.mode else "patients"
    for values in (truth[part & ~np.isnan(truth)] for part in (held, ~held)):
        if output.is_class and min(values.sum(), (1 - values).sum()) < SMALLEST_GROUP:
            return (
                f"the held-out quarter needs {SMALLEST_GROUP} {rows} in the class and in the rest"
            )
        if len(values) < 2 * SMALLEST_GROUP:
            return f"the held-out quarter needs {2 * SMALLEST_GROUP} {rows} with a known value"
        if not np.ptp(values):
            return f"the values of the held-out {rows}, or of the others, are all the same"
    return ""


def _refitted(
    estimator: Supervised, X: CountTensor, y: Mapping[str, NDArray], held: Mapping[int, NDArray]
) -> dict[str, Model]:
    # A held-out code keeps its events, which the patients need, and loses its label.
    X, y = (
        X[~held[0]],
        {
            e.name: np.ma.masked_array(y[e.name], held[e.mode]) if e.mode else y[e.name][~held[0]]
            for e in estimator.model_.head.endpoints
        },
    )
    # A start that the user gave may have been fitted on the held-out rows.
    guided = clone(estimator).set_params(init=None)
    unguided = {UNGUIDED: clone(guided).set_params(guidance=0).fit(X, y).model_}
    return unguided if estimator.guidance == 0 else {GUIDED: guided.fit(X, y).model_, **unguided}


def _from_raw_codes(
    output: Output, X: CountTensor, truth: NDArray, held: NDArray, covariates: Sequence[Covariate]
) -> NDArray[np.float64]:
    train = ~held & ~np.isnan(truth)
    baseline = raw_code_model("classification" if output.is_class else "regression")
    if covariates:  # or the phenotypes would get the credit for them
        encoder = FunctionTransformer(partial(encode_covariates, covariates))
        baseline = make_pipeline(make_union(baseline[0], encoder), baseline[1:])
    baseline.fit(X[train], truth[train])
    return baseline.predict_proba(X)[:, 1] if output.is_class else baseline.predict(X)
