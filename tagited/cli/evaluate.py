"""`tagited evaluate`: the paper's comparison on a user's cohort, or help in choosing a rank."""

import re
import warnings
from argparse import Namespace
from importlib import import_module
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._checks import requires_extra
from .._estimators import Preferences
from .._files import write_folder
from ..evaluation import compare_ranks, evaluate
from ._console import note, say, shows_progress
from ._options import check_requires, given_options
from ._results import check_folder
from ._training import TrainingInputs

# What a run may write for one outcome, so that a clash with an input is found before the fits.
FILES = "evaluation.txt scores.csv differences.csv curves.csv timings.csv ranks.txt ranks.csv"
KIND_OF_LOSS = {"survival": "survival", "log": "classification"}
PARAMETER_OF_OPTION = {
    "folds": "n_folds",
    "compare": "methods",
    "resamples": "n_resamples",
    "seeds": "n_seeds",
}


def run(args: Namespace) -> None:
    check_requires(args, seeds="choose_rank")
    if not (args.labels or args.choose_rank):
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    unused = given_options(args, "folds compare resamples")
    if args.choose_rank and unused:
        raise ValueError(f"--{min(unused)} has no use with --choose-rank.")
    inputs = TrainingInputs(args)
    check_folder(args, FILES.split())
    with requires_extra("report"):
        import_module("matplotlib")  # fail now, not after the fits

    cohort = inputs.read_cohort()
    preferences = Preferences(
        **given_options(args, "loss log_target method"), outcomes_with_times=inputs.schema.times
    )
    outcomes: dict[str, tuple] = {}  # by name: y and its kind
    for name, task in preferences.choose_tasks(cohort.targets, {}).items():
        y = preferences.prepare_labels(name, cohort.targets[name], task)
        outcomes[name] = y, KIND_OF_LOSS.get(task.loss, "regression")
    if not outcomes:  # --choose-rank without labels: one study, of a nameless outcome
        outcomes[""] = None, None
    given = given_options(args, "ranks folds compare resamples seeds seed method guidance max_iter")
    options = {PARAMETER_OF_OPTION.get(name, name): value for name, value in given.items()}
    options |= {"sample_weight": inputs.read_weights(cohort), "n_threads": args.threads}

    warnings.simplefilter("ignore", ConvergenceWarning)
    run_study: Any = compare_ranks if args.choose_rank else evaluate
    writers = {}
    summaries = []
    for number, (name, (y, kind)) in enumerate(outcomes.items(), 1):
        result = run_study(cohort.X, y, kind, progress=shows_progress(), **options)
        safe_name = re.sub(r"\W", "_", name)[:60]
        subfolder = f"{number}-{safe_name}/" if len(outcomes) > 1 else ""
        for file, write in result.writers().items():
            writers[subfolder + file] = write
        summaries.append(f"{name}\n{result}\n".lstrip())
    check_folder(args, writers)  # now with the subfolders and the figures
    write_folder(args.out, writers)
    say("\n".join(summaries))
    note(f"The tables and figures are in {args.out}")
