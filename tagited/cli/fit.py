"""`tagited fit`: from tables to a model and its report."""

import warnings
from argparse import Namespace
from collections import defaultdict
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._estimators import Preferences, choose_estimator
from .._tensor import CountTensor
from ..io import Table, Target, read_code_labels
from ..report import build_report
from ._console import note, shows_progress
from ._options import check_requires, given_options, split_name, value_for
from ._results import RESULTS, check_folder, write_results
from ._training import TrainingInputs

LOSS_REMARKS = {
    "tweedie": "{} is strongly skewed, so its expected value was fitted with --loss tweedie.",
    "survival": "{} was fitted as a time to event, so patients who left early count too.",
}


def run(args: Namespace) -> None:
    check_requires(args, code_labels="code_target", code_target="code_labels")
    if not (args.labels or args.code_labels):
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    inputs = TrainingInputs(args)
    check_folder(args, RESULTS)
    cohort = inputs.read_cohort()
    X = cohort.X
    weights = inputs.read_weights(cohort)
    descriptions = inputs.read_descriptions(inputs.modes)
    targets = dict(cohort.targets)
    for mode, column in args.code_target:
        if column in targets:
            raise ValueError(f"Two outcomes are named {column!r}.")
        targets[column] = _read_code_target(inputs, X, mode, column)
    preferences = _parse_preferences(inputs, targets)
    mode_of_target = {column: X.modes.index(mode) for mode, column in args.code_target}
    tasks = preferences.choose_tasks(targets, mode_of_target)
    y = {name: preferences.prepare_labels(name, targets[name], tasks[name]) for name in tasks}

    warnings.simplefilter("ignore", ConvergenceWarning)  # the report says so, in its own words
    model = choose_estimator(tasks, **_parse_parameters(inputs)).fit(X, y, sample_weight=weights)
    for name, target in targets.items():
        classes = list(target.classes) if target.kind == "binary" else None
        is_logged = preferences.is_logged(tasks[name])
        model._set_model(model.model_.with_task(name, class_names=classes, is_logged=is_logged))
    report = build_report(
        model,
        X,
        y,
        sample_weight=weights,
        descriptions=descriptions,
        account=cohort.account,
        title=args.title,
        random_state=args.seed,
    )

    inputs.record_columns(X)
    for mode in descriptions:  # only those of the cards' codes are saved
        codes = [code for phenotype in report.phenotypes for code in phenotype.codes[mode]]
        inputs.schema.descriptions[mode] = {code.code: code.description for code in codes}
    report.model.metadata_ = inputs.schema.to_metadata()  # the copy that is saved
    write_results(report, args.out)
    for name, task in tasks.items():
        if task.loss in LOSS_REMARKS and not args.loss:
            note(LOSS_REMARKS[task.loss].format(name))


def _parse_preferences(inputs: TrainingInputs, targets: dict[str, Target]) -> Preferences:
    """Return what the options say about how to fit the outcomes."""
    class_weights = {}
    for name, target in targets.items():
        if text := value_for(name, inputs.args.class_weight, list(targets)):
            class_weights[name] = _parse_class_weights(name, target, text)
    options = given_options(inputs.args, "loss log_target method horizon")
    return Preferences(
        **options, outcomes_with_times=inputs.schema.times, class_weights=class_weights
    )


def _parse_parameters(inputs: TrainingInputs) -> dict[str, Any]:
    """Return the estimator's parameters."""
    args = inputs.args
    seeds = defaultdict[str, list](list)
    for name, codes in args.phenotype:
        for text in codes:
            mode, code = split_name(text, inputs.modes, mark=":")
            seeds[name].append((mode, code) if mode else code)
    return given_options(args, "method guidance min_weight distinctness max_iter repeats pairs") | {
        "n_components": args.rank,
        "definitions": args.definitions and Table(args.definitions, encoding=args.encoding),
        "seeds": dict(seeds) or None,
        "random_state": args.seed,
        "n_threads": args.threads,
        "verbose": shows_progress(),
        "shareable": True,
    }


def _read_code_target(inputs: TrainingInputs, X: CountTensor, mode: str, column: str) -> Target:
    """Return a label for each code of a mode, from a column of its --code-labels table."""
    path = dict(inputs.args.code_labels).get(mode)
    if mode not in X.modes[1:] or path is None:
        raise ValueError(
            f"--code-target needs --code-labels for one of {X.modes[1:]}, not {mode!r}."
        )
    return read_code_labels(inputs.table(path), X, mode, column, **inputs.target_options(column))


def _parse_class_weights(name: str, target: Target, text: str) -> dict | str:
    """Parse "balanced", or `CLASS:WEIGHT,...` into a dict. Two classes have the keys 0 and 1."""
    if text == "balanced" or not target.classes:  # a numeric outcome's task ignores the text
        return text
    classes = [label.casefold() for label in target.classes]
    weights = {}
    for item in text.split(","):
        label, _, weight = item.strip().casefold().rpartition(":")
        try:
            place = classes.index(label)
            weights[place if target.kind == "binary" else target.classes[place]] = float(weight)
        except ValueError:
            raise ValueError(
                f"--class-weight must be balanced or CLASS:WEIGHT, not {item!r}. "
                f"The classes of {name} are {list(target.classes)}."
            ) from None
    return weights
