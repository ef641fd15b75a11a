"""`tagited fit`: from tables to a model and its report."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from .._estimators import TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival
from .._solvers import Task
from .._tensor import CountTensor
from ..io import Target, read_code_labels, read_code_map
from ..report import build_report
from ._console import note, shows_progress
from ._inputs import (
    check_needs,
    choosing_columns,
    load_cohort,
    pinned,
    read_weights,
    table,
    target_options,
    wide_columns,
    with_times,
)
from ._options import split_name, value_for
from ._results import RESULTS, check_folder, write_results
from ._saved import READING
from ._tasks import tasks_of, values_of

CHOICES = {
    "tweedie": "{} is strongly skewed, so its expected value was fitted with --loss tweedie.",
    "survival": "{} was fitted as a time to event, so patients who left early count too.",
}


def run(args: Namespace) -> None:
    check_needs(
        args, code_labels="code_target", code_target="code_labels", time="labels", weight="labels"
    )
    if not (args.labels or args.code_labels):
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    check_folder(args, RESULTS)
    cohort = with_times(load_cohort(args), args.target or [], args)
    weights = read_weights(cohort, args)
    X, descriptions = cohort.X, _descriptions(args)
    targets = [(name, 0, target) for name, target in cohort.targets.items()]
    targets += [_code_target(X, mode, column, args) for mode, column in args.code_target]
    tasks = tasks_of(targets, args)
    logged = [name for name, task in tasks.items() if args.log_target and task.loss == "quadratic"]
    y = {name: values_of(name, target, tasks[name], name in logged) for name, _, target in targets}

    model = _estimator(tasks, args).fit(X, y, sample_weight=weights)
    for name, _, target in targets:
        names = list(target.classes) if target.kind == "binary" else None
        model.set_model(
            model.model_.with_endpoint(name, class_names=names, is_logged=name in logged)
        )
    reading = pinned(wide_columns(args), X)
    reading |= {"missing": args.missing, "chosen by": choosing_columns(args)}
    times = {name: value_for(name, args.time, args.target or []) for name in cohort.targets}
    reading |= {"weight": args.weight, "times": {k: v for k, v in times.items() if v}}
    model.metadata_ = {READING: reading} if any(reading.values()) else {}
    details = {"descriptions": descriptions, "account": cohort.account, "title": args.title}
    report = build_report(model, X, y, sample_weight=weights, random_state=args.seed, **details)
    write_results(report, args.out)
    for name, task in tasks.items():
        if task.loss in CHOICES and not args.loss:
            note(CHOICES[task.loss].format(name))


def _descriptions(args: Namespace) -> dict[str, Mapping[str, str]]:
    modes = [*args.modes[1:], *args.side_code]
    paths = {mode: value_for(mode, args.descriptions, modes) for mode in modes}
    return {mode: read_code_map(table(path, args)) if path else {} for mode, path in paths.items()}


def _code_target(
    X: CountTensor, mode: str, column: str, args: Namespace
) -> tuple[str, int, Target]:
    path = dict(args.code_labels).get(mode)
    if mode not in X.modes[1:] or path is None:
        raise ValueError(
            f"--code-target needs --code-labels for one of {X.modes[1:]}, not {mode!r}."
        )
    labels = read_code_labels(table(path, args), X, mode, column, **target_options(column, args))
    return column, X.modes.index(mode), labels


def _estimator(tasks: dict[str, Task], args: Namespace) -> Any:
    """Return the plainest estimator for these tasks, which is what `tagited.load` gives back."""
    modes = [*args.modes[1:], *args.side_code]
    seeds = {
        name: [_seed_code(code.strip(), modes) for code in codes.split(",")]
        for name, codes in args.phenotype
    }
    options = ("method", "guidance", "min_weight", "distinctness", "max_iter", "repeats", "pairs")
    parameters = {name: vars(args)[name] for name in options if vars(args)[name] is not None}
    parameters |= {"n_components": args.rank, "seeds": seeds or None, "random_state": args.seed}
    parameters |= {"n_threads": args.threads, "verbose": shows_progress(), "shareable": True}
    task, *others = tasks.values()
    if others:
        return TaGiTeD(tasks=tasks, **parameters)
    if task.loss == "survival":
        return TaGiTeDSurvival(horizon=task.horizon, **parameters)
    if task.loss in ("quadratic", "tweedie"):
        return TaGiTeDRegressor(loss=task.loss, mode=task.mode, **parameters)
    return TaGiTeDClassifier(
        loss=task.loss, mode=task.mode, class_weights=task.class_weights, **parameters
    )


def _seed_code(text: str, modes: list[str]) -> str | tuple[str, str]:
    mode, code = split_name(text, modes, ":")
    return (mode, code) if mode else code
