"""Held-out accuracy and the phenotypes' quality, as means of three splits."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from threadpoolctl import threadpool_limits

from tagited import CountTensor, TaGiTeDClassifier, TaGiTeDRegressor, UnknownCodesWarning
from tagited._kernels import Rows
from tagited.datasets import planted_cohort, planted_tensor
from tagited.report._cooccurrence import cooccurs_with_card

from .cohorts import Cohort, load_cohorts
from .rivals import boosting, lasso, ridge
from .tools import Options, outcomes_of, recovered, table, timed

KINDS = {True: TaGiTeDClassifier, False: TaGiTeDRegressor}
RIVALS = {"Ridge": ridge, "Lasso": lasso, "LightGBM": boosting}
FORMATS = {
    "Rank": ".0f",
    **dict.fromkeys(["Default", "Rank 30", *RIVALS], ".3f"),
    **{f"{name}, s": ".2f" for name in ["Default", *RIVALS]},
    "Leading": ".0f",
    **dict.fromkeys(["Clean", "Lone", "Replicated"], ".2f"),
}
HEADER = " | ".join(["Task", *FORMATS])
LARGE = 100_000  # patients, from which the lasso and LightGBM take minutes, and are not run


def scores_of(model: Any, X: CountTensor) -> np.ndarray:
    return getattr(model, "decision_function", model.predict)(X)


def accuracy(y: np.ndarray, scores: np.ndarray) -> float:
    """AUC for whole-number labels, and R² for the others."""
    return (roc_auc_score if y.dtype.kind == "i" else r2_score)(y, scores)


def planted(options: Options) -> list[Cohort]:
    """One cohort per seed, of which half is held out."""
    drawn = [planted_cohort(600)] if options.quick else [planted_cohort(seed=s) for s in range(3)]
    return [Cohort("planted", c.X, c.y_binary, c.y_continuous, 0.5) for c in drawn]


def one_split(cohort: Cohort, seed: int, has_classes: bool) -> dict[str, float]:
    train, test = cohort.split(seed)
    y = cohort.classes if has_classes else cohort.values
    kind = KINDS[has_classes]
    X = cohort.X[train]
    new = cohort.X[test]
    figures = {}
    figures["Default, s"], model = timed(kind().fit, X, y[train])
    figures["Default"] = accuracy(y[test], scores_of(model, new))
    figures["Rank 30"] = accuracy(y[test], scores_of(kind(30).fit(X, y[train]), new))
    for name, make_rival in RIVALS.items():
        if len(y) < LARGE or name == "Ridge":
            rival, features = make_rival(cohort.X, has_classes)
            figures[f"{name}, s"] = timed(rival.fit, features[train], y[train])[0]
            figures[name] = accuracy(y[test], scores_of(rival, features[test]))

    cards = model.model_.code_weights
    cooccurrence = cards.copy()
    cooccurrence.data *= cooccurs_with_card(
        cards, Rows.from_sparse(model._read(new).code_totals.sign()), 1
    )
    is_lone = cards.max(axis=0).toarray() >= 0.9
    effects = effect_shares(model)
    halves = cohort._replace(training_share=0.5).split(seed)
    first, second = (kind().fit(cohort.X[half], y[half]) for half in halves)
    return figures | {
        "Rank": model.n_components_,
        "Leading": np.sort(effects)[::-1].cumsum().searchsorted(0.8) + 1,
        "Clean": effects @ (is_lone | (cooccurrence.sum(axis=0) >= 0.9)),
        "Lone": effects @ is_lone,
        "Replicated": effect_shares(first) @ have_partners(first, second),
    }


def effect_shares(model: Any) -> np.ndarray:
    """Return each phenotype's share of the variance that the phenotypes give the score."""
    squares = model.model_.head.effects[0] ** 2
    return squares / (squares.sum() or 1)


def have_partners(model: Any, other: Any) -> np.ndarray:
    """Whether each phenotype's cosine is above 0.8, in the best one-to-one matching."""
    ours, theirs = (np.vstack(list(each.code_factors_.values())) for each in (model, other))
    cosines = cosine_similarity(ours.T, theirs.T)
    matching = linear_sum_assignment(cosines, maximize=True)
    return np.isin(np.arange(len(cosines)), matching[0][cosines[matching] > 0.8])


def rows(cohorts: Sequence[Cohort], n_splits: int) -> Iterator[list[str]]:
    def cells(name: str, runs: list[dict[str, float]]) -> list[str]:
        means = {key: np.mean([run.get(key, np.nan) for run in runs]) for key in FORMATS}
        return [name, *(format(means[key], FORMATS[key]).replace("nan", "") for key in FORMATS)]

    all_runs = []
    for cohort in cohorts:
        # In the others, the number is no outcome, or one that nothing predicts.
        has_amount = cohort.name != "diabetes130" and "time" not in cohort.columns
        for has_classes in (True, False)[: 1 + has_amount]:
            runs = [one_split(cohort, seed, has_classes) for seed in range(n_splits)]
            all_runs += runs
            yield cells(f"{cohort.name} {'AUC' if has_classes else 'R²'}", runs)
    yield cells("Mean", all_runs)


def recovery(name: str) -> list[object]:
    planted = planted_tensor(name)
    model = TaGiTeDClassifier().fit(planted.X, outcomes_of(planted.factors[0])[0])
    n_cards = (model.model_.sparse.lone_codes < 0).sum()
    return [
        name,
        recovered(model.factors_, planted.factors),
        n_cards,
        model.n_components_ - n_cards,
    ]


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
        train, test = cohort.split(seed)
        y = getattr(cohort, target)
        model.set_params(random_state=seed).fit(cohort.X[train], y[train])
        results.append(accuracy(y[test], scores_of(model, cohort.X[test])))
    return float(np.mean(results))


def shuffled(cohort: Cohort) -> tuple[str, str]:
    aucs = []
    for seed in range(3):
        train = cohort.split(seed)[0]
        X = cohort.X[train]
        y = np.random.default_rng(seed).permutation(cohort.classes[train])
        aucs.append(accuracy(y, scores_of(TaGiTeDClassifier(random_state=seed).fit(X, y), X)))
    return cohort.name, f"{max(aucs):.3f}"


@threadpool_limits.wrap(1)
def run(options: Options) -> None:
    warnings.simplefilter("ignore", UnknownCodesWarning)
    synthetic = planted(options)
    real = load_cohorts(options.cohorts)
    for title, is_linked in (("Held-out accuracy", True), ("On full-length codes", False)):
        if cohorts := [cohort for cohort in real if cohort.is_linked == is_linked]:
            table(title, HEADER, rows(cohorts, 3))
    if not real:
        table("Held-out accuracy", HEADER, rows(synthetic[:1], 1))
    names = ["small"] if options.quick else ["small", "dense", "big"]
    table("Planted phenotypes", "Tensor | Found, of 50 | Cards | Lone codes", map(recovery, names))
    ranks = [10] if options.quick else ["auto", 10, 25, 50]
    header = "Rank | AUC | AUC of the joint method | R²"
    table("The planted cohort", header, (by_rank(synthetic, rank) for rank in ranks))
    small = [cohort for cohort in real if cohort.is_small] or synthetic[:1]
    table("Shuffled labels", "Cohort | Highest training AUC of three", map(shuffled, small))
