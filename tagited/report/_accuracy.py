"""Accuracy on held-out rows, from a second fit that never saw them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from .._estimators.covariates import Covariate, encode_covariates
from .._estimators.privacy import SMALLEST_GROUP
from .._progress import Progress
from .._tensor import CountTensor
from ..evaluation import raw_code_model
from ._outputs import Output, outputs_of, predicted, unlabelled
from ._privacy import bin_edges

HOLD_OUT_ONE_IN = 4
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
    def of(cls, truth: NDArray, predictions: NDArray, is_class: bool) -> Self:
        order = np.argsort(-predictions, kind="stable")
        truth, predictions = truth[order], predictions[order]
        groups = np.column_stack([1 - truth, truth]) if is_class else np.ones((len(truth), 1))
        tallies = np.pad(groups.cumsum(axis=0), ((1, 0), (0, 0)))
        between_ties = np.flatnonzero(np.r_[True, np.diff(predictions) != 0, True])
        fine = bin_edges(between_ties, tallies, ROC_BINS) if is_class else between_ties
        # The wide bins are unions of the fine ones, or their overlaps could be small.
        wide = bin_edges(fine, tallies, CALIBRATION_BINS)
        sums = np.add.reduceat(np.column_stack([predictions, truth]), wide[:-1])
        score, variance = (_auc if is_class else _r2)(truth, predictions)
        margin, squared_error = 1.96 * np.sqrt(variance), np.mean((truth - predictions) ** 2)
        return cls(
            score,
            (max(score - margin, 0 if is_class else -np.inf), min(score + margin, 1)),
            squared_error if is_class else np.sqrt(squared_error),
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


@config_context(transform_output="default")
def measure(model: Any, X: CountTensor, y: Mapping[str, NDArray], seed: int) -> list[Accuracy]:
    """Refit the model and its baselines without a quarter of the labelled rows, and test there."""
    outputs, rng = outputs_of(model), np.random.default_rng(seed)
    truths = {output: output.truth(y[output.outcome]) for output in outputs}
    held = {0: np.zeros(len(X), bool)}
    for mode in sorted({output.mode for output in outputs}):
        persons = np.arange(X.shape[mode]) if mode else X.persons
        held[mode] = _held_out([truths[o] for o in outputs if o.mode == mode], persons, rng)
    tested = {o: held[o.mode] & ~np.isnan(truths[o]) for o in outputs}
    reasons = {o: _why_not(o, truths[o][tested[o]], truths[o][~held[o.mode]]) for o in outputs}
    if all(reasons.values()):
        return [Accuracy(output, why_not=reasons[output]) for output in outputs]

    X_train, y_train = X[~held[0]], {}
    for outcome in model.outcomes_:
        column, hidden = y[outcome.name], held[outcome.mode]
        # A held-out code keeps its events, which the patients need, and loses its label.
        y_train[outcome.name] = unlabelled(column, hidden) if outcome.mode else column[~hidden]
    try:
        refitted = _refitted(model, X_train, y_train)
    except ValueError as error:  # say, all the events of a seed's code were held out
        why_not = f"the model cannot be fitted without the held-out rows. {error}".rstrip(".")
        return [Accuracy(output, why_not=why_not) for output in outputs]
    predictions = {name: predicted(each, X) for name, each in refitted.items()}

    covariates, accuracies = refitted[UNGUIDED].covariates_, []
    for output in outputs:
        if reasons[output]:
            accuracies.append(Accuracy(output, why_not=reasons[output]))
            continue
        truth, rows = truths[output], tested[output]
        own = {name: columns[output.key][rows] for name, columns in predictions.items()}
        if output.mode == 0:
            with Progress(f"raw-code baseline for {output.outcome}", None, bool(model.verbose)):
                own[RAW_CODES] = _from_raw_codes(output, X, truth, held[0], covariates)[rows]
        by_model = {
            name: Performance.of(truth[rows], p, output.is_class) for name, p in own.items()
        }
        accuracies.append(Accuracy(output, int(rows.sum()), by_model))
    return accuracies


def _held_out(
    truths: list[NDArray], persons: NDArray, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Take every fourth labelled person in the order of the outcomes, which stratifies by them."""
    order = np.lexsort([rng.random(len(truths[0])), *truths[::-1]])
    labelled = persons[order[~np.isnan(np.array(truths)[:, order]).all(axis=0)]]
    labelled = labelled[np.sort(np.unique(labelled, return_index=True)[1])]
    return np.isin(persons, labelled[rng.integers(HOLD_OUT_ONE_IN) :: HOLD_OUT_ONE_IN])


def _why_not(output: Output, test: NDArray, train: NDArray) -> str:
    rows = "codes" if output.mode else "patients"
    for values in (test, train[~np.isnan(train)]):
        if output.is_class and min(values.sum(), (1 - values).sum()) < SMALLEST_GROUP:
            return (
                f"the held-out quarter needs {SMALLEST_GROUP} {rows} in the class and in the rest"
            )
        if len(values) < 2 * SMALLEST_GROUP:
            return f"the held-out quarter needs {2 * SMALLEST_GROUP} {rows} with a known value"
        if not np.ptp(values):
            return f"the values of the held-out {rows}, or of the others, are all the same"
    return ""


def _refitted(model: Any, X: CountTensor, y: dict[str, NDArray]) -> dict[str, Any]:
    # A start that the user gave may have been fitted on the held-out rows.
    guided = clone(model).set_params(init=None)
    unguided = {UNGUIDED: clone(guided).set_params(guidance=0).fit(X, y)}
    return unguided if model.guidance == 0 else {GUIDED: guided.fit(X, y), **unguided}


def _from_raw_codes(
    output: Output, X: CountTensor, truth: NDArray, held: NDArray, covariates: list[Covariate]
) -> NDArray[np.float64]:
    train = ~held & ~np.isnan(truth)
    baseline = raw_code_model("classification" if output.is_class else "regression")
    if covariates:  # or the phenotypes would get the credit for them
        encoder = FunctionTransformer(partial(encode_covariates, covariates))
        baseline = make_pipeline(make_union(baseline[0], encoder), baseline[1:])
    baseline.fit(X[train], truth[train])
    return baseline.predict_proba(X)[:, 1] if output.is_class else baseline.predict(X)


def _auc(truth: NDArray, predictions: NDArray) -> tuple[float, float]:
    """Return the AUC and DeLong's variance, from the share of the other class that each beats."""
    ranks, beaten = rankdata(predictions), []
    for members in (truth == 1, truth == 0):
        beaten.append((ranks[members] - rankdata(predictions[members])) / (~members).sum())
    return beaten[0].mean(), sum(shares.var(ddof=1) / len(shares) for shares in beaten)


def _r2(truth: NDArray, predictions: NDArray) -> tuple[float, float]:
    """Return R² = 1 − mean(errors) / mean(spreads), and its variance by the delta method."""
    errors, spreads = (truth - predictions) ** 2, (truth - truth.mean()) ** 2
    ratio = errors.mean() / spreads.mean()
    return 1 - ratio, np.var((errors - ratio * spreads) / spreads.mean(), ddof=1) / len(truth)
