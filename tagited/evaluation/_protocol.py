"""The paper's protocol: choose on the validation part, fit on the training part, score the test."""

import time
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from .._checks import check_whole
from .._estimators import Estimator, Supervised
from .._kernels import one_blas_thread
from .._metrics import N_RESAMPLES, Estimate, intervals
from .._progress import Progress
from .._tensor import CountTensor
from ._methods import (
    METHODS,
    OWN_HEAD,
    Representation,
    chosen_methods,
    downstream_models,
    fitted,
    scores_of,
    tensor_model,
)
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import RAW_CODES, Difference, Evaluation, Point, Score, Timing
from ._study import Study, StudyKind, checked_ranks

RANKS = (10, 25, 50)
N_FOLDS = 3
LINEAR_MODELS = {"classification": "LR", "regression": "LinearR", "survival": "PH"}

Key = tuple[str, str]  # a method and a downstream model


class _Run(NamedTuple):
    """One fitted representation's scores for some held-out rows, by model and setting."""

    scores: dict[str, list[NDArray]]
    timing: Timing | None


@one_blas_thread  # on these small matrices more are slower, and change the baselines' rounding
@config_context(transform_output="default")
def evaluate(
    X: Any,
    y: Any,
    kind: StudyKind | None = None,
    *,
    sample_weight: Any = None,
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
        Every model gets its covariates and all its parts.
    y : one outcome per patient
        Classes, numbers, or times as for `TaGiTeDSurvival`. Patients without one are left out.
    kind : "classification", "regression" or "survival", optional
        By default text, and two different values, are classes.
    sample_weight : one per patient, optional
        They weigh each fit to the outcome, and each metric.
    ranks : the values of K to choose among
    n_folds : int
        The folds of the validation part. The paper has 10, and K from 10 to 200.
    methods : names, optional
        By default "Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR", and those that suit the outcome of
        "TaGiTeD-Log", "-Hinge", "-Quad", "-Tweedie" and "-Survival".
    n_resamples : int
        Bootstrap resamples of the test part.
    seed : int
        For the split, the folds, every fit and the resamples.
    progress : bool
        Draw a progress bar on standard error.
    **options
        Parameters of the tensor models, such as `method="joint"` or `n_threads`.
    """
    study = Study.of(X, y, kind, sample_weight)
    ranks = checked_ranks(ranks)
    methods = chosen_methods(study, methods, options.get("method"))
    check_whole("n_resamples", n_resamples, 1, 10**6)
    options = {"random_state": seed} | options
    tensor_model(METHODS[study.kind][-1], ranks[0], options)._settings()
    split = study.split(seed)
    folds = [
        (study[fit], study[held]) for fit, held in study.folds(split.validation, n_folds, seed)
    ]
    training = study[split.training]
    test = study[split.test]

    points = []
    timings = []
    tested = {}
    with Progress("evaluating", len(methods) * len(ranks) * (n_folds + 1) + 3, progress) as bar:

        def run(method: str, rank: int, fit: Study, held: Study) -> _Run:
            bar.advance(note=f"{method}, K = {rank}")
            return _run(method, rank, fit, held.X, options, is_final=held is test)

        for method, rank in product(methods, ranks):
            trials = [run(method, rank, *fold) for fold in folds]
            final = run(method, rank, training, test)
            timings += [final.timing] if final.timing else []
            for model, settings in final.scores.items():
                by_fold = zip(folds, trials, strict=True)
                validated = np.mean(
                    [[*map(held.accuracy, trial.scores[model])] for (_, held), trial in by_fold], 0
                )
                tested[method, model, rank] = scores = settings[validated.argmax()]
                accuracies = float(validated.max()), test.accuracy(scores)
                points.append(Point(method, model, rank, *accuracies))

        chosen = _chosen_ranks(points)
        predictions = {key: tested[(*key, rank)] for key, rank in chosen.items()}
        no_codes = "volume and covariates" if study.X.covariates else "volume alone"
        references = {
            "linear": raw_code_model(study.kind),
            "boosting": boosted_code_model(study.kind, seed),
            no_codes: raw_code_model(study.kind).set_params(with_codes=False),
        }
        for name, model in references.items():
            bar.advance(note=f"{RAW_CODES}, {name}")
            predictions[RAW_CODES, name] = scores_of(fitted(model, training.X, training), test.X)

    estimates = {
        (key, name): metric(test.y, scores, test.weights)
        for key, scores in predictions.items()
        for name, metric in study.metrics.items()
    }
    gains = _gains(estimates, next(iter(study.metrics)), LINEAR_MODELS[study.kind])
    found = iter(
        intervals([*estimates.values(), *gains.values()], test.X._persons, n_resamples, seed)
    )
    results = [Score(*key, chosen.get(key), metric, *next(found)) for key, metric in estimates]
    differences = [Difference(*ours, *rival, metric, *next(found)) for ours, rival, metric in gains]
    return Evaluation(study.kind, split, n_folds, results, differences, points, timings)


def _run(
    method: str,
    rank: int,
    fit: Study,
    held: CountTensor,
    options: Mapping[str, Any],
    is_final: bool,
) -> _Run:
    """Fit the representation once, and every downstream model on it."""
    start = time.perf_counter()
    representation, features = Representation.fit(method, rank, fit, options)
    seconds = time.perf_counter() - start
    transformer = representation.transformer
    held_features = representation.features(held)
    scores = {
        name: [scores_of(fitted(model, features, fit), held_features) for model in settings]
        for name, settings in downstream_models(fit.kind, options, is_final).items()
    }
    if isinstance(transformer, Supervised):
        scores[OWN_HEAD] = [scores_of(transformer, held)]
    if not isinstance(transformer, Estimator):
        return _Run(scores, None)
    durations = np.diff([0, *(iteration.seconds for iteration in transformer.history_)])
    per_iteration = float(np.median(durations[-transformer.n_iter_ :]))
    return _Run(scores, Timing(method, rank, per_iteration, seconds))


def _chosen_ranks(points: Sequence[Point]) -> dict[Key, int]:
    """Return the rank that validates best, and the smallest of several that tie."""
    best: dict[Key, Point] = {}
    for point in points:
        key = point.method, point.model
        if key not in best or point.validation > best[key].validation:
            best[key] = point
    return {key: point.rank for key, point in best.items()}


def _gains(
    estimates: Mapping[tuple[Key, str], Estimate], metric: str, linear: str
) -> dict[tuple[Key, Key, str], Estimate]:
    """Set each TaGiTeD result against CP-APR with a like model, and against the raw codes."""
    values = {key: own for (key, name), own in estimates.items() if name == metric}
    gains = {}
    for ours in (key for key in values if key[0].startswith("TaGiTeD")):
        like = "CP-APR", linear if ours[1] == OWN_HEAD else ours[1]
        for rival in (key for key in values if key == like or key[0] == RAW_CODES):
            gains[ours, rival, metric] = values[ours] - values[rival]
    return gains
