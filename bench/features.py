"""What covariates, shared tasks, unlabelled patients, a lower bound and seeds are worth."""

from collections.abc import Iterator, Sequence

import numpy as np

from tagited import PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor
from tagited.datasets import planted_cohort

from .accuracy import accuracy, mean_accuracy, planted
from .cohorts import Cohort, load_cohorts
from .tools import Options, matches, table

MIN_WEIGHT = 0.02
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


def concise(splits: Sequence[Cohort]) -> Iterator[list[str]]:
    for target, kind in KINDS.items():
        models = kind(30), kind(30, min_weight=MIN_WEIGHT)
        results = [f"{mean_accuracy(model, splits, target):.3f}" for model in models]
        sizes = [f"{np.median((f[:, :-1] > 0).sum(axis=0)):.0f}" for f in models[1].factors_[1:]]
        new = splits[-1].X[splits[-1].split(len(splits) - 1)[1]]
        cost = models[0].log_likelihood(new) - models[1].log_likelihood(new)
        yield [
            f"{splits[0].name} {'AUC' if target == 'classes' else 'R²'}",
            *results,
            *sizes,
            f"{cost:.2f}",
        ]


def seeded(options: Options) -> Iterator[list[object]]:
    cohort = planted_cohort(600 if options.quick else 10_000)
    plain = matches(PoissonCP(random_state=0).fit(cohort.X).factors_, cohort.factors).max(axis=0)
    for rare in [49] if options.quick else range(40, 50):
        seeds = {"rare": [(mode, cohort.factors[mode][:, rare].argmax()) for mode in (1, 2)]}
        model = PoissonCP(seeds=seeds, random_state=0).fit(cohort.X)
        yield [
            rare + 1,
            f"{plain[rare]:.2f}",
            f"{matches(model.factors_, cohort.factors)[0, rare]:.2f}",
        ]


def run(options: Options) -> None:
    synthetic = planted(options)
    real = [[cohort] * 3 for cohort in load_cohorts(options.cohorts) if cohort.X.nnz < 150_000]
    table("Covariates, R²", "Age alone | Tensor alone | Both", [covariates(synthetic)])
    header = "Cohort | AUC, own model | AUC, shared | R², own model | R², shared"
    table("One model for two tasks", header, map(shared, [synthetic, *real]))
    header = "Cohort | Unlabelled dropped | Unlabelled kept"
    table("A tenth of the patients labelled, AUC", header, map(few_labels, [synthetic, *real]))
    header = "Task | Dense | Concise | Median diagnoses | Median medicines | Likelihood cost"
    rows = (row for splits in real or [synthetic] for row in concise(splits))
    table(f"Rank 30 with `min_weight={MIN_WEIGHT}`", header, rows)
    table(
        "Match to a rare planted phenotype at rank 10",
        "Phenotype | Unseeded | Seeded",
        seeded(options),
    )
