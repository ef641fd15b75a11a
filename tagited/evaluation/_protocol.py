"""The paper's protocol: choose on the validation part, fit on the training part, score the test."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import clone

from .._checks import check_choice, check_whole
from .._estimators import Estimator, Supervised
from .._metrics import METRICS, N_RESAMPLES, Estimate, accuracy, intervals
from .._progress import Progress
from ._methods import METHODS, OWN_HEAD, Representation, downstream_models, scores_of, tensor_model
from ._raw_codes import boosted_code_model, raw_code_model, volume_model
from ._results import RAW_CODES, Difference, Evaluation, Point, Score, Timing
from ._study import Kind, Study, checked_ranks

RANKS = (10, 25, 50)
N_FOLDS = 3

Key = tuple[str, str]  # a method and a downstream model


class _Run(NamedTuple):
    """One fitted representation's scores for some held-out rows, by model and setting."""

    scores: dict[str, list[NDArray]]
    timing: Timing | None


@config_context(transform_output="default")
def evaluate(
    X: Any,
    y: ArrayLike,
    kind: Kind | None = None,
    *,
    ranks: Sequence[int] = RANKS,
    n_folds: int = N_FOLDS,
    methods: Sequence[str] | None = None,
    n_resamples: int = N_RESAMPLES,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Compare TaGiTeD with the paper's baselines, and with models on the raw codes.

    Parameters
    ----------
    X : CountTensor
        Its covariates are not used.
    y : one outcome per patient
        Patients whose outcome is NaN or None are left out.
    kind : "classification" or "regression", optional
        By default two different values are classes.
    ranks : the values of K to choose among
    n_folds : int
        The folds of the validation part. The paper has 10, and K from 10 to 200.
    methods : names, optional
        By default "Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR", and "TaGiTeD-Log" and
        "TaGiTeD-Hinge" or "TaGiTeD-Quad".
    n_resamples : int
        Bootstrap resamples of the test part.
    seed : int
        For the split, the folds, every fit and the resamples.
    progress : bool
        Draw a progress bar on standard error.
    **options
        Parameters of the tensor models, such as `method="joint"` or `n_threads`.
    """
    study, ranks = Study.of(X, y, kind), checked_ranks(ranks)
    for method in methods or ():
        check_choice(f"For {study.kind}, each method", method, METHODS[study.kind])
    methods = [method for method in METHODS[study.kind] if not methods or method in methods]
    check_whole("n_resamples", n_resamples, 1, 10**6)
    options = {"random_state": seed} | options
    tensor_model(METHODS[study.kind][-1], ranks[0], options).settings()
    split = study.split(seed)
    folds, y_test = study.folds(split.validation, n_folds, seed), study.y[split.test]

    points, timings, tested = [], [], {}
    with Progress("evaluating", len(methods) * len(ranks) * (n_folds + 1) + 3, progress) as bar:

        def run(method: str, rank: int, fit: NDArray, held: NDArray) -> _Run:
            bar.advance(note=f"{method}, K = {rank}")
            return _run(study, method, rank, fit, held, options, is_final=held is split.test)

        for method in methods:
            for rank in ranks:
                trials = [run(method, rank, *fold) for fold in folds]
                final = run(method, rank, split.training, split.test)
                timings += [final.timing] if final.timing else []
                for model, settings in final.scores.items():
                    validated = _mean_accuracies(study, folds, trials, model)
                    tested[method, model, rank] = scores = settings[validated.argmax()]
                    on_test = accuracy(study.kind, y_test, scores)
                    points.append(Point(method, model, rank, float(validated.max()), on_test))

        chosen = _chosen_ranks(points)
        predictions = {key: tested[(*key, rank)] for key, rank in chosen.items()}
        references = {
            "linear": raw_code_model(study.kind),
            "boosting": boosted_code_model(study.kind, seed),
            "volume alone": volume_model(study.kind),
        }
        for name, reference in references.items():
            bar.advance(note=f"{RAW_CODES}, {name}")
            reference.fit(study.X[split.training], study.y[split.training])
            predictions[RAW_CODES, name] = scores_of(reference, study.X[split.test])

    estimates = {
        (key, name): metric(y_test, scores, np.ones(len(y_test)))
        for key, scores in predictions.items()
        for name, metric in METRICS[study.kind].items()
    }
    gains = _gains(estimates, next(iter(METRICS[study.kind])))
    everything, persons = [*estimates.values(), *gains.values()], study.X.persons[split.test]
    found = iter(intervals(everything, persons, n_resamples, seed))
    results = [Score(*key, chosen.get(key), metric, *next(found)) for key, metric in estimates]
    differences = [Difference(*ours, *rival, metric, *next(found)) for ours, rival, metric in gains]
    return Evaluation(study.kind, split, n_folds, results, differences, points, timings)


def _run(
    study: Study,
    method: str,
    rank: int,
    fit: NDArray,
    held: NDArray,
    options: Mapping[str, Any],
    is_final: bool,
) -> _Run:
    """Fit the representation once, and every downstream model on it. No held label is read."""
    X, y, X_held, start = study.X[fit], study.y[fit], study.X[held], time.perf_counter()
    representation, features = Representation.fit(method, rank, X, y, options)
    seconds, transformer = time.perf_counter() - start, representation.transformer
    held_features = representation.features(X_held)
    scores = {
        name: [scores_of(clone(model).fit(features, y), held_features) for model in settings]
        for name, settings in downstream_models(study.kind, options, is_final).items()
    }
    if isinstance(transformer, Supervised):
        scores[OWN_HEAD] = [scores_of(transformer, X_held)]
    if not isinstance(transformer, Estimator):
        return _Run(scores, None)
    durations = np.diff([0, *(iteration.seconds for iteration in transformer.history_)])
    per_iteration = float(np.median(durations[-transformer.n_iter_ :]))
    return _Run(scores, Timing(method, rank, per_iteration, seconds))


def _mean_accuracies(
    study: Study, folds: Sequence[tuple[NDArray, NDArray]], trials: Sequence[_Run], model: str
) -> NDArray:
    """Return the accuracy of each of a model's settings, averaged over the folds."""
    by_fold = [
        [accuracy(study.kind, study.y[held], scores) for scores in trial.scores[model]]
        for (_, held), trial in zip(folds, trials, strict=True)
    ]
    return np.mean(by_fold, axis=0)


def _chosen_ranks(points: Sequence[Point]) -> dict[Key, int]:
    """Return the rank that validates best, and the smallest of several that tie."""
    best: dict[Key, Point] = {}
    for point in points:
        key = point.method, point.model
        if key not in best or point.validation > best[key].validation:
            best[key] = point
    return {key: point.rank for key, point in best.items()}


def _gains(
    estimates: Mapping[tuple[Key, str], Estimate], metric: str
) -> dict[tuple[Key, Key, str], Estimate]:
    """Set each TaGiTeD result against CP-APR with a like model, and against the raw codes."""
    values = {key: own for (key, name), own in estimates.items() if name == metric}
    linear, gains = "LR" if metric == "AUC" else "LinearR", {}
    for ours in (key for key in values if key[0].startswith("TaGiTeD")):
        like = "CP-APR", linear if ours[1] == OWN_HEAD else ours[1]
        for rival in (key for key in values if key == like or key[0] == RAW_CODES):
            gains[ours, rival, metric] = values[ours] - values[rival]
    return gains
