"""The paper's protocol: choose on the validation set, fit on the training set, and then test."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from .._checks import check_whole
from .._estimators import Estimator, Supervised
from .._kernels import one_blas_thread
from .._metrics import METRICS, N_RESAMPLES, intervals
from .._progress import Progress
from ._methods import (
    SUPERVISED,
    Options,
    Representation,
    choose_methods,
    fit_on,
    make_downstream_models,
    make_tensor_model,
    predict_scores,
)
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import RAW_CODES, CurvePoint, Difference, Evaluation, Result, Timing
from ._study import Study, StudyKind, check_ranks

Key = tuple[str, str]  # a method and a downstream model

OWN_HEAD = "own head"
N_TREES = 100
N_TREES_IN_FOLDS = 25  # enough to choose a rank


@one_blas_thread  # on these small matrices more are slower, and change the baselines' rounding
@config_context(transform_output="default")
def evaluate(
    X: Any,
    y: Any,
    kind: StudyKind | None = None,
    *,
    sample_weight: Any = None,
    ranks: Sequence[int] = (10, 25, 50),
    n_folds: int = 3,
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
        The folds of the validation set. The paper has 10, and K from 10 to 200.
    methods : names, optional
        By default "Vec+FS", "Vec+PCA", "Vec+GMM", "CP-APR", and those that suit the outcome of
        "TaGiTeD-Log", "-Hinge", "-Quad", "-Tweedie" and "-Survival".
    n_resamples : int
        Bootstrap resamples of the test set.
    seed : int
        For the split, the folds, every fit and the resamples.
    progress : bool
        Draw a progress bar on standard error.
    **options
        Parameters of the tensor models, such as `method="joint"` or `n_threads`.
    """
    study = Study.from_input(X, y, kind, sample_weight)
    ranks = check_ranks(ranks)
    methods = choose_methods(study, methods, options)
    check_whole("n_resamples", n_resamples, 1, 10**6)
    options.setdefault("random_state", seed)
    # Refuse bad options now, and not after the baselines have run.
    make_tensor_model(SUPERVISED[study.kind][-1], ranks[0], options)._settings()
    split = study.split(seed)
    folds = study.make_folds(split.validation, n_folds, seed)
    training = study[split.training]
    test = study[split.test]

    points = []
    timings = []
    # These two are at the rank that validates best, and the smallest of several that tie.
    best: dict[Key, CurvePoint] = {}
    predictions = {}
    no_codes = "volume and covariates" if study.X.covariates else "volume alone"
    references = {
        "linear": raw_code_model(study.kind),
        "boosting": boosted_code_model(study.kind, seed),
        no_codes: raw_code_model(study.kind).set_params(with_codes=False),
    }
    n_fits = len(methods) * len(ranks) * (n_folds + 1) + len(references)
    with Progress("evaluating", n_fits, progress) as bar:
        for method, rank in product(methods, ranks):
            note = f"{method}, K = {rank}"
            accuracies = defaultdict(list)  # by model, of shape (folds, settings)
            for fit, held_out in folds:
                bar.advance(note=note)
                by_model, _ = _fit_and_predict(
                    method, rank, fit, held_out, options, N_TREES_IN_FOLDS
                )
                for model, by_setting in by_model.items():
                    accuracies[model].append([*map(held_out.measure, by_setting)])

            bar.advance(note=note)
            by_model, timing = _fit_and_predict(method, rank, training, test, options, N_TREES)
            if timing:
                timings.append(timing)
            for model, by_setting in by_model.items():
                validated = np.mean(accuracies[model], axis=0)
                scores = by_setting[validated.argmax()]
                point = CurvePoint(
                    method, model, rank, float(validated.max()), test.measure(scores)
                )
                points.append(point)
                key = method, model
                if key not in best or point.validation > best[key].validation:
                    best[key] = point
                    predictions[key] = scores

        for name, reference in references.items():
            bar.advance(note=f"{RAW_CODES}, {name}")
            fit_on(reference, training.X, training)
            predictions[RAW_CODES, name] = predict_scores(reference, test.X)

    results, differences = _score_test_set(test, predictions, best, n_resamples, seed)
    return Evaluation(study.kind, split, n_folds, results, differences, points, timings)


def _fit_and_predict(
    method: str, rank: int, fit: Study, held_out: Study, options: Options, n_trees: int
) -> tuple[dict[str, list[NDArray]], Timing | None]:
    """Fit the representation once, and every downstream model on it.

    Return the held-out scores by model and setting, and the timing if this is a tensor method.
    """
    start = time.perf_counter()
    representation = Representation(method, rank, fit, options)
    seconds = time.perf_counter() - start

    features = representation.transform(held_out.X)
    scores = defaultdict(list)
    for name, models in make_downstream_models(fit.kind, options, n_trees).items():
        for model in models:
            fit_on(model, representation.training_features, fit)
            scores[name].append(predict_scores(model, features))

    transformer = representation.transformer
    if isinstance(transformer, Supervised):
        scores[OWN_HEAD] = [predict_scores(transformer, held_out.X)]
    if not isinstance(transformer, Estimator):
        return scores, None
    # The history has the seconds since the start, and ends with the last stage's iterations.
    durations = np.diff([iteration.seconds for iteration in transformer.history_], prepend=0)
    per_iteration = float(np.median(durations[-transformer.n_iter_ :]))
    return scores, Timing(method, rank, per_iteration, seconds)


def _score_test_set(
    test: Study,
    predictions: dict[Key, NDArray],
    best: dict[Key, CurvePoint],
    n_resamples: int,
    seed: int,
) -> tuple[list[Result], list[Difference]]:
    """Return each (method, model)'s metrics, and TaGiTeD's gains over CP-APR and the raw codes."""
    estimates = {
        (key, name): metric(test.y, scores, test.weights)
        for key, scores in predictions.items()
        for name, metric in METRICS[test.kind].items()
    }

    # CP-APR is compared under the same model. It has no head, so there the linear model stands in.
    _, linear_model = next(iter(predictions))  # `make_downstream_models` lists it first
    gains = {}
    for ours, rival in product(predictions, predictions):
        method, model = ours
        unsupervised = "CP-APR", linear_model if model == OWN_HEAD else model
        if method.startswith("TaGiTeD") and (rival == unsupervised or rival[0] == RAW_CODES):
            gains[ours + rival] = estimates[ours, test.metric] - estimates[rival, test.metric]

    found = intervals(estimates | gains, test.X._persons, n_resamples, seed)
    results = []
    for key, name in estimates:
        rank = best[key].rank if key in best else None
        results.append(Result(*key, rank, name, *found[key, name]))
    return results, [Difference(*pair, test.metric, *found[pair]) for pair in gains]
