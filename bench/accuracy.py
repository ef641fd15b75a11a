"""Held-out accuracy and the phenotypes' quality, as means of three splits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score
from threadpoolctl import threadpool_limits

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort
from tagited.evaluation._raw_codes import volume_model
from tagited.report._cards import coherence, have_partners

from .cohorts import Cohort, load_cohorts
from .rivals import boosting, ridge
from .tools import Options, table, timed

KINDS = {True: TaGiTeDClassifier, False: TaGiTeDRegressor}

HEADER = (
    "Task | Rank | Default | Unguided | Ridge | Boosting | Volume alone "
    "| Coverage | Coherence | Replicated | Time over boosting's"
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


def one_split(cohort: Cohort, seed: int, has_classes: bool) -> list[float]:
    (train, test), y = cohort.split(seed), cohort.classes if has_classes else cohort.values
    kind, X, new = KINDS[has_classes], cohort.X[train], cohort.X[test]
    seconds, model = timed(kind(random_state=seed, n_threads=1).fit, X, y[train])
    unguided = kind(guidance=0, random_state=seed).fit(X, y[train])
    volume = volume_model("classification" if has_classes else "regression").fit(X, y[train])
    scores = [scores_of(model, new), scores_of(unguided, new)]
    for rival, features in (ridge(cohort.X, has_classes), boosting(cohort.X, has_classes)):
        theirs = timed(rival.fit, features[train], y[train])[0]
        scores.append(scores_of(rival, features[test]))
    accuracies = [accuracy(y[test], each) for each in (*scores, scores_of(volume, new))]

    coverage = np.mean([np.sort(f, axis=0)[-10:].sum(axis=0) for f in model.factors_[1:]], axis=0)
    has = cohort.X.code_totals().sign().tocsc()
    offsets, stack = np.cumsum([0, *X.shape[1:-1]]), np.vstack(model.factors_[1:])
    tops = np.vstack(
        [at + np.argsort(-f, axis=0)[:5] for at, f in zip(offsets, model.factors_[1:], strict=True)]
    )
    coherent = [coherence(has[:, top], own[top]) for top, own in zip(tops.T, stack.T, strict=True)]
    halves = cohort._replace(training_share=0.5).split(seed)
    first, second = (kind(random_state=seed).fit(cohort.X[half], y[half]) for half in halves)
    qualities = [by_effect(model, new) @ each for each in (coverage, coherent)]
    qualities.append(by_effect(first, new) @ have_partners(first.model_, second.model_))
    return [model.n_components_, *accuracies, *qualities, seconds / theirs]


def by_effect(model: Any, X: CountTensor) -> np.ndarray:
    """Return each phenotype's share of the variance that the phenotypes give the score."""
    variances = model.explain(X).contributions[:, : model.n_components_].var(axis=0)
    return variances / variances.sum()


def rows(cohorts: Sequence[Cohort], n_splits: int) -> Iterator[list[str]]:
    def cells(name: str, means: np.ndarray) -> list[str]:
        return [
            name,
            f"{means[0]:.0f}",
            *(f"{m:.3f}" for m in means[1:6]),
            *(f"{m:.2f}" for m in means[6:]),
        ]

    found = []
    for cohort in cohorts:
        # In the others, the number is no outcome, or one that nothing predicts.
        has_expense = cohort.name.startswith("meps") and "time" not in cohort.columns
        for has_classes in (True, False)[: 1 + has_expense]:
            splits = [one_split(cohort, seed, has_classes) for seed in range(n_splits)]
            found.append(np.mean(splits, axis=0))
            yield cells(f"{cohort.name} {'AUC' if has_classes else 'R²'}", found[-1])
    yield cells("Mean", np.mean(found, axis=0))


def by_rank(splits: Sequence[Cohort], rank: int | str) -> list[object]:
    joint = TaGiTeDClassifier(rank, method="joint")
    models = (
        (TaGiTeDClassifier(rank), "classes"),
        (joint, "classes"),
        (TaGiTeDRegressor(rank), "values"),
    )
    return [rank, *(f"{mean_accuracy(model, splits, target):.3f}" for model, target in models)]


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


@threadpool_limits.wrap(1)
def run(options: Options) -> None:
    synthetic, real = planted(options), load_cohorts(options.cohorts)
    table("Held-out accuracy", HEADER, rows(real, 3) if real else rows(synthetic[:1], 1))
    ranks = [10] if options.quick else ["auto", 10, 25, 50]
    header = "Rank | AUC | AUC of the joint method | R²"
    table("The planted cohort", header, (by_rank(synthetic, rank) for rank in ranks))
    small = [cohort for cohort in real if cohort.X.nnz < 150_000] or synthetic[:1]
    table("Shuffled labels", "Cohort | Highest training AUC of three", map(shuffled, small))
