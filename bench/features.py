"""What covariates, shared tasks, unlabelled patients and seeds are worth."""

from collections.abc import Iterator, Sequence

import numpy as np

from tagited import PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort

from .accuracy import accuracy, mean_accuracy, planted
from .cohorts import Cohort, load_cohorts
from .tools import Options, matches, table

KINDS = {"classes": TaGiTeDClassifier, "values": TaGiTeDRegressor}


def covariates(splits: Sequence[Cohort]) -> list[str]:
    """The outcome is the planted one plus an equal part that follows age."""
    plain, with_age, age_alone = [], [], []
    for seed, cohort in enumerate(splits):
        age = np.random.default_rng(seed).normal(65, 12, len(cohort.X))
        plain.append(cohort._replace(values=cohort.values + 1.6 * age / 12))
        with_age.append(plain[-1]._replace(X=cohort.X.with_covariates({"age": age})))
        (train, test), y = cohort.split(seed), plain[-1].values
        age_alone.append(
            accuracy(y[test], np.polyval(np.polyfit(age[train], y[train], 1), age[test]))
        )
    models = [mean_accuracy(TaGiTeDRegressor(), each, "values") for each in (plain, with_age)]
    return [f"{value:.3f}" for value in (np.mean(age_alone), *models)]


def shared(splits: Sequence[Cohort]) -> list[str]:
    together = []
    for seed, cohort in enumerate(splits):
        (train, test), y = cohort.split(seed), {name: getattr(cohort, name) for name in KINDS}
        model = TaGiTeD(tasks={"classes": "log", "values": "quadratic"}, random_state=seed)
        model.fit(cohort.X[train], {name: column[train] for name, column in y.items()})
        scores = model.decision_function(cohort.X[test])
        together.append([accuracy(y[name][test], scores[name]) for name in KINDS])
    apart = [mean_accuracy(kind(), splits, name) for name, kind in KINDS.items()]
    return [
        splits[0].name,
        *(
            f"{value:.3f}"
            for pair in zip(apart, np.mean(together, axis=0), strict=True)
            for value in pair
        ),
    ]


def few_labels(splits: Sequence[Cohort]) -> list[str]:
    aucs = []
    for seed, cohort in enumerate(splits):
        (train, test), y = cohort.split(seed), cohort.classes
        labeled = np.arange(len(train)) < len(train) // 10
        dropped = TaGiTeDClassifier(random_state=seed).fit(
            cohort.X[train[labeled]], y[train[labeled]]
        )
        kept = TaGiTeDClassifier(random_state=seed).fit(cohort.X[train], y[train], labeled)
        aucs.append(
            [accuracy(y[test], m.decision_function(cohort.X[test])) for m in (dropped, kept)]
        )
    return [splits[0].name, *(f"{value:.3f}" for value in np.mean(aucs, axis=0))]


def seeded(options: Options) -> Iterator[list[object]]:
    cohort = planted_cohort(600 if options.quick else 10_000)
    plain = matches(PoissonCP(random_state=0).fit(cohort.X).factors_, cohort.factors).max(axis=0)
    for rare in [49] if options.quick else range(40, 50):
        seeds = {"rare": [(mode, cohort.factors[mode][:, rare].argmax()) for mode in (1, 2)]}
        models = (kind(10, seeds=seeds) for kind in (PoissonCP, TaGiTeDClassifier))
        fits = (model.fit(cohort.X, cohort.y_binary).factors_ for model in models)
        yield [
            rare + 1,
            f"{plain[rare]:.2f}",
            *(f"{matches(factors, cohort.factors)[0, rare]:.2f}" for factors in fits),
        ]


def run(options: Options) -> None:
    synthetic = planted(options)
    real = [[cohort] * 3 for cohort in load_cohorts(options.cohorts) if cohort.is_small]
    table("Covariates, R²", "Age alone | Tensor alone | Both", [covariates(synthetic)])
    header = "Cohort | AUC, own model | AUC, shared | R², own model | R², shared"
    table("One model for two tasks", header, map(shared, [synthetic, *real]))
    header = "Cohort | Unlabelled dropped | Unlabelled kept"
    table("A tenth of the patients labelled, AUC", header, map(few_labels, [synthetic, *real]))
    table(
        "Match to a rare planted phenotype at rank 10",
        "Phenotype | Unseeded | Seeded | Seeded, supervised",
        seeded(options),
    )
