"""`tagited evaluate`: the paper's comparison on a user's cohort, or help in choosing a rank."""

import re
import warnings
from argparse import Namespace
from importlib import import_module
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._checks import requires_extra
from .._estimators import Preferences
from .._files import Writer, write_folder
from ..evaluation import compare_ranks, evaluate
from ._console import note, say, shows_progress
from ._options import check_needs, pick
from ._results import check_folder
from ._training import TrainingInputs

FILES = "evaluation.txt scores.csv differences.csv curves.csv timings.csv ranks.txt ranks.csv"
KINDS = {"survival": "survival", "log": "classification"}
# Each option's name in Python.
ARGUMENTS = {
    "folds": "n_folds",
    "compare": "methods",
    "resamples": "n_resamples",
    "seeds": "n_seeds",
}


def run(args: Namespace) -> None:
    check_needs(args, seeds="choose_rank")
    if not (args.labels or args.choose_rank):
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    if args.choose_rank and (idle := pick(args, "folds compare resamples")):
        raise ValueError(f"--{min(idle)} has no use with --choose-rank.")
    inputs = TrainingInputs(args)
    check_folder(args, FILES.split())
    with requires_extra("report"):
        import_module("matplotlib")  # fail now, not after the fits
    cohort = inputs.read_cohort()
    preferences = Preferences(**pick(args, "loss log_target method"), timed=inputs.times)
    outcomes: dict[str, tuple] = {
        name: (
            preferences.labels(name, cohort.targets[name], task),
            KINDS.get(task.loss, "regression"),
        )
        for name, task in preferences.choose_tasks(cohort.targets, {}).items()
    }
    given = pick(args, "ranks folds compare resamples seeds seed method guidance max_iter")
    options = {ARGUMENTS.get(name, name): value for name, value in given.items()}
    options |= {"sample_weight": inputs.read_weights(cohort), "n_threads": args.threads}

    warnings.simplefilter("ignore", ConvergenceWarning)
    study: Any = compare_ranks if args.choose_rank else evaluate
    writers = dict[str, Writer]()
    summaries = []
    for number, (name, outcome) in enumerate(outcomes.items() or [("", ())], 1):
        result = study(cohort.X, *outcome, progress=shows_progress(), **options)
        subfolder = f"{number}-" + re.sub(r"\W", "_", name)[:60] + "/" if len(outcomes) > 1 else ""
        writers |= {subfolder + file: write for file, write in result.writers().items()}
        summaries.append(f"{name}\n{result}\n".lstrip())
    check_folder(args, writers)
    write_folder(args.out, writers)
    say("\n".join(summaries))
    note(f"The tables and figures are in {args.out}")
