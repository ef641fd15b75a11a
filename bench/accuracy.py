"""Held-out accuracy at rank 10, as the mean of three splits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort
from tagited.evaluation import raw_code_model
from tagited.evaluation._raw_codes import logistic_penalty

from .cohorts import Cohort, load_cohorts
from .tools import Options, table

HEADER = (
    "Task | `PoissonCP` | Joint | Default | Joint, hinge | Default, hinge | Raw codes "
    "| Likelihood cost | Calibration slope"
)


def scores_of(model: Any, X: CountTensor) -> np.ndarray:
    return getattr(model, "decision_function", model.predict)(X)


def accuracy(y: np.ndarray, scores: np.ndarray) -> float:
    """AUC for whole-number labels, and R² for the others."""
    return (roc_auc_score if y.dtype.kind == "i" else r2_score)(y, scores)


def planted(options: Options) -> list[Cohort]:
    """One cohort per seed, of which half is held out."""
    drawn = [planted_cohort(600)] if options.quick else [planted_cohort(seed=s) for s in range(3)]
    return [Cohort("planted", c.X, c.y_binary, c.y_continuous, 0.5) for c in drawn]


def one_split(cohort: Cohort, seed: int, classes: bool) -> list[float]:
    (train, test), y = cohort.split(seed), cohort.classes if classes else cohort.values
    kind = TaGiTeDClassifier if classes else TaGiTeDRegressor
    X, new = cohort.X[train], cohort.X[test]
    models = [kind(guidance=0, random_state=seed).fit(X, y[train])]
    joint = {"method": "joint", "init": models[0].factors_}  # saves repeating the same search
    settings = [joint, {}] + [joint | {"loss": "hinge"}, {"loss": "hinge"}] * classes
    models += [kind(random_state=seed, **each).fit(X, y[train]) for each in settings]
    models.append(raw_code_model("classification" if classes else "regression").fit(X, y[train]))
    results = [accuracy(y[test], scores_of(model, new)) for model in models]
    line = LogisticRegression(**logistic_penalty(1e6)) if classes else LinearRegression()
    slope = line.fit(scores_of(models[2], new)[:, None], y[test]).coef_.item()
    cost = models[0].log_likelihood(new) - models[2].log_likelihood(new)
    return [*results[:-1], *[np.nan, np.nan] * (not classes), results[-1], cost, slope]


def rows(tasks: list[Sequence[Cohort]]) -> Iterator[list[str]]:
    for splits in tasks:
        for classes in (True, False):
            means = np.mean(
                [one_split(cohort, seed, classes) for seed, cohort in enumerate(splits)], axis=0
            )
            cells = ["" if np.isnan(mean) else f"{mean:.3f}" for mean in means[:-2]]
            yield [
                f"{splits[0].name} {'AUC' if classes else 'R²'}",
                *cells,
                *(f"{m:.2f}" for m in means[-2:]),
            ]


def mean_accuracy(model: Any, splits: Sequence[Cohort], target: str = "classes") -> float:
    results = []
    for seed, cohort in enumerate(splits):
        (train, test), y = cohort.split(seed), getattr(cohort, target)
        model.set_params(random_state=seed).fit(cohort.X[train], y[train])
        results.append(accuracy(y[test], scores_of(model, cohort.X[test])))
    return float(np.mean(results))


def shuffled(cohort: Cohort) -> tuple[str, str]:
    aucs = []
    for seed in range(3):
        train = cohort.split(seed)[0]
        X, y = cohort.X[train], np.random.default_rng(seed).permutation(cohort.classes[train])
        aucs.append(accuracy(y, scores_of(TaGiTeDClassifier(random_state=seed).fit(X, y), X)))
    return cohort.name, f"{max(aucs):.3f}"


def run(options: Options) -> None:
    synthetic, real = planted(options), load_cohorts(options.cohorts)
    table("Held-out accuracy", HEADER, rows([synthetic, *([cohort] * 3 for cohort in real)]))
    ranks = [25] if options.quick else [10, 25, 50]
    by_rank = ((r, f"{mean_accuracy(TaGiTeDClassifier(r), synthetic):.3f}") for r in ranks)
    table("The planted cohort, by rank", "Rank | AUC", by_rank)
    small = [cohort for cohort in real if cohort.X.nnz < 150_000] or synthetic[:1]
    table("Shuffled labels", "Cohort | Highest training AUC of three", map(shuffled, small))
