"""Time to event and expected cost against their linear peers, and the coverage of intervals."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV

from tagited import TaGiTeDRegressor, TaGiTeDSurvival
from tagited._model import FittedTask
from tagited._survival import binarise_at
from tagited.evaluation._performance import KnownOutcomes, Performance

from .cohorts import Cohort, load_cohorts
from .rivals import linear_features
from .tools import Options, table


def survival(cohort: Cohort) -> list[str]:
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.metrics import concordance_index_censored

    times, events = (cohort.columns[name].astype(float) for name in ("time", "event"))
    y = np.rec.fromarrays([events > 0, times], names="event,time")
    features = linear_features(cohort.X)
    X = cohort.X
    features = features[:, np.flatnonzero((features != 0).sum(axis=0) > 4)].toarray()
    if "age" in cohort.columns:
        age = cohort.columns["age"].astype(float)
        sex = cohort.columns["sex"]
        X = X.with_covariates({"age": age, "sex": sex})
        features = np.column_stack([features, age, 10 * (sex == sex[0])])
    horizon = np.floor(0.72 * times.max())
    results = []
    for seed in range(3):
        train, test = cohort.split(seed)
        model = TaGiTeDSurvival(random_state=seed).fit(X[train], y[train])
        alphas = np.array([3000, 1000, 300, 100, 30]) / len(train)
        cox = CoxnetSurvivalAnalysis(l1_ratio=1e-3, alphas=alphas, tol=1e-5).fit(
            features[train], y[train]
        )
        scores = [model.predict(X[test]), *(features[test] @ cox.coef_).T]
        ours, *theirs = (
            concordance_index_censored(y.event[test], y.time[test], s)[0] for s in scores
        )
        happened, weights = binarise_at(
            horizon, np.where(events, times, -times)[test], np.ones(len(test))
        )
        risks = model.predict_risk(X[test], [horizon]).mean(), np.average(happened, weights=weights)
        results.append([ours, max(theirs), *risks])
    return [cohort.name, *(f"{value:.3f}" for value in np.mean(results, axis=0)), f"{horizon:g}"]


def cost(cohort: Cohort) -> list[str]:
    X = cohort.X
    y = np.expm1(cohort.values)
    features = linear_features(cohort.X)
    results = []
    for seed in range(3):
        train, test = cohort.split(seed)
        ours = (
            TaGiTeDRegressor(loss="tweedie", random_state=seed)
            .fit(X[train], y[train])
            .predict(X[test])
        )
        glm = GridSearchCV(
            TweedieRegressor(power=1.5, max_iter=300), {"alpha": [0.03, 0.1, 0.3, 1]}, cv=3
        )
        theirs = y.mean() * glm.fit(features[train], y[train] / y.mean()).predict(features[test])
        deviances = [mean_tweedie_deviance(y[test], each, power=1.5) for each in (ours, theirs)]
        results.append([ours.sum() / y[test].sum(), deviances[0] / deviances[1]])
    return [cohort.name, *(f"{value:.3f}" for value in np.mean(results, axis=0))]


def coverage(n_samples: int) -> Iterator[tuple[str, ...]]:
    """Samples of 2,000 patients, against the value in 400,000."""
    rng = np.random.default_rng(0)

    def measured(task: FittedTask, n: int) -> dict:
        scores = rng.normal(size=n)
        if task.classes:
            predictions = 1 / (1 + np.exp(1.5 - scores))
            labels = 1.0 * (rng.random(n) < predictions)
        else:  # lognormal, as skewed as a year's expense
            predictions = np.exp(0.6 * scores)
            labels = predictions * rng.lognormal(-0.72, 1.2, n)
        outcomes = KnownOutcomes(task.outputs[0], np.arange(n), labels, np.ones(n), np.arange(n))
        return Performance.measure(outcomes, predictions, [0.2]).metrics

    for task in (FittedTask("A class", "log", 0, [0, 1]), FittedTask("A cost", "tweedie", 0)):
        truth = measured(task, 400_000 if n_samples > 10 else 4000)
        samples = [measured(task, 2000) for _ in range(n_samples)]
        for name, (value, *_) in truth.items():
            shown = [each[name] for each in samples if name in each]  # small groups are withheld
            if shown:
                covered = np.mean([low <= value <= high for _, low, high in shown])
                yield task.name, name, f"{covered:.0%}"


def run(options: Options) -> None:
    cohorts = load_cohorts(options.cohorts)
    if find_spec("sksurv"):
        header = (
            "Cohort | Concordance | Cox, at its best penalty | Mean risk | Kaplan–Meier | By time"
        )
        table(
            "Time to event", header, (survival(each) for each in cohorts if "time" in each.columns)
        )
    costs = (cost(each) for each in cohorts if each.name == "meps_expense")
    table("Expected cost", "Cohort | Predicted over actual | Deviance over a Tweedie GLM's", costs)
    table(
        "Coverage of 95% intervals",
        "Outcome | Metric | Covered",
        coverage(3 if options.quick else 200),
    )
