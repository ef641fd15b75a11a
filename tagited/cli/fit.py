"""`tagited fit`: from tables to a model and its report."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._estimators import TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival
from .._model import SMALLEST_GROUP
from .._solvers import Task
from .._tensor import CountTensor
from ..report import build_report
from ._console import note, shows_progress
from ._inputs import (
    check_needs,
    load_cohort,
    read_weights,
    target_options,
    with_times,
)
from ._options import split_name, table, value_for
from ._results import RESULTS, check_folder, write_results

if TYPE_CHECKING:
    from ..io import Target

SKEWED = 2  # a normal variable has a skewness of 0, and an exponential one of 2
CHOICES = {
    "tweedie": "{} is strongly skewed, so its expected value was fitted with --loss tweedie.",
    "survival": "{} was fitted as a time to event, so patients who left early count too.",
}


def run(args: argparse.Namespace) -> None:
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
    tasks = _tasks(targets, args)
    logged = [name for name, task in tasks.items() if args.log_target and task.loss == "quadratic"]
    y = {name: _values(name, target, tasks[name], name in logged) for name, _, target in targets}

    model = _estimator(tasks, args).fit(X, y, sample_weight=weights)
    for name, _, target in targets:
        names = list(target.classes) if target.kind == "binary" else None
        model.set_model(
            model.model_.with_endpoint(name, class_names=names, is_logged=name in logged)
        )
    details = {"descriptions": descriptions, "account": cohort.account, "title": args.title}
    report = build_report(model, X, y, sample_weight=weights, random_state=args.seed, **details)
    write_results(report, args.out)
    for name, task in tasks.items():
        if task.loss in CHOICES and not args.loss:
            note(CHOICES[task.loss].format(name))


def _descriptions(args: argparse.Namespace) -> dict[str, Mapping[str, str]]:
    from ..io import read_code_map

    modes = [*args.modes[1:], *filter(None, [args.side_code])]
    paths = {mode: value_for(mode, args.descriptions, modes) for mode in modes}
    return {mode: read_code_map(table(path, args)) if path else {} for mode, path in paths.items()}


def _code_target(
    X: CountTensor, mode: str, column: str, args: argparse.Namespace
) -> tuple[str, int, "Target"]:
    from ..io import read_code_labels

    path = dict(args.code_labels).get(mode)
    if mode not in X.modes[1:] or path is None:
        raise ValueError(
            f"--code-target needs --code-labels for one of {X.modes[1:]}, not {mode!r}."
        )
    labels = read_code_labels(table(path, args), X, mode, column, **target_options(column, args))
    return column, X.modes.index(mode), labels


def _tasks(targets: list[tuple[str, int, "Target"]], args: argparse.Namespace) -> dict[str, Task]:
    columns, tasks = [name for name, _, _ in targets], {}
    for name, mode, target in targets:
        if name in tasks:
            raise ValueError(f"Two outcomes are named {name!r}.")
        if target.kind == "numeric":
            is_free = not (args.loss == "quadratic" or args.log_target or args.method == "joint")
            is_amount = args.loss == "tweedie" or (is_free and _is_skewed(target.values))
            tasks[name] = Task("tweedie" if is_amount else "quadratic", mode)
        elif _is_timed(name, target, columns, args):
            tasks[name] = Task("survival", horizon=args.horizon)
        else:
            weights = _class_weights(name, target, value_for(name, args.class_weight, columns))
            tasks[name] = Task("hinge" if args.loss == "hinge" else "log", mode, weights)

    kinds = ", ".join(f"{name} is {target.kind}" for name, _, target in targets)
    losses = {task.loss for task in tasks.values()}
    for option, is_idle in {
        f"--loss {args.loss}": args.loss and args.loss not in losses,
        "--horizon": args.horizon and "survival" not in losses,
        "--log-target": args.log_target and "quadratic" not in losses,
        "--class-weight": args.class_weight and not any(t.class_weights for t in tasks.values()),
    }.items():
        if is_idle:
            raise ValueError(f"{option} fits none of the outcomes: {kinds}. See --kind.")
    return tasks


def _is_timed(name: str, target: "Target", columns: list[str], args: argparse.Namespace) -> bool:
    """The times are used where follow-up is incomplete, unless another option rules them out."""
    if args.loss == "survival" or value_for(name, args.time, columns):
        if target.follow_up is None:
            raise ValueError(f"--loss survival needs the times of {name}: give --time COL.")
        return True
    is_class = args.loss in ("log", "hinge") or args.method == "joint" or args.class_weight
    return target.is_censored and not is_class


def _class_weights(name: str, target: "Target", text: str | None) -> dict | str | None:
    if text in (None, "balanced"):
        return text
    classes, weights = [label.casefold() for label in target.classes], {}
    for part in str(text).split(","):
        label, _, weight = part.strip().casefold().rpartition(":")
        try:
            place = classes.index(label)
            weights[place if target.kind == "binary" else target.classes[place]] = float(weight)
        except ValueError:
            raise ValueError(
                f"--class-weight must be balanced or CLASS:WEIGHT, not {part!r}. "
                f"The classes of {name} are {list(target.classes)}."
            ) from None
    return weights


def _values(name: str, target: "Target", task: Task, logged: bool) -> NDArray:
    if task.loss == "survival":
        return target.survival
    known = target.values[target.labeled]
    if len(set(known.tolist())) == 1:
        raise ValueError(f"{name} has only one class or value: there is nothing to predict.")
    if logged and (known < 0).any():
        raise ValueError(f"--log-target needs values from 0, but {name} has {known.min():g}.")
    return np.log1p(target.values) if logged else target.values


def _estimator(tasks: dict[str, Task], args: argparse.Namespace) -> Any:
    """Return the plainest estimator for these tasks, which is what `tagited.load` gives back."""
    modes = [*args.modes[1:], *filter(None, [args.side_code])]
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


def _is_skewed(values: NDArray) -> bool:
    known = values[~np.isnan(values)]
    # With a handful of amounts, in a report's refit too, a log link would run away.
    if (known > 0).sum() < 2 * SMALLEST_GROUP or known.min() < 0 or not np.ptp(known):
        return False
    return bool(np.mean(((known - known.mean()) / known.std()) ** 3) > SKEWED)
