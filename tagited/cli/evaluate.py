"""`tagited evaluate`: the paper's comparison on a user's cohort, or help in choosing a rank."""

import importlib
import re
from argparse import Namespace
from typing import Any

from numpy.typing import NDArray

from .._checks import requires_extra
from .._files import Writer, write_folder
from .._solvers import Task
from ..evaluation import compare_ranks, evaluate
from ..io import Target
from ._console import note, say, shows_progress
from ._inputs import check_needs, load_cohort, read_weights, with_times
from ._results import check_folder
from ._tasks import tasks_of, values_of

FILES = (
    *("evaluation.txt", "scores.csv", "differences.csv", "curves.csv", "timings.csv"),
    *("ranks.txt", "ranks.csv"),
)


def run(args: Namespace) -> None:
    _check_options(args)
    check_folder(args, FILES)
    with requires_extra("report"):
        importlib.import_module("matplotlib")  # fail now, not after the fits
    cohort = with_times(load_cohort(args), args.target or [], args)
    tasks = tasks_of([(name, 0, target) for name, target in cohort.targets.items()], args)
    outcomes = {name: _outcome(name, cohort.targets[name], tasks[name], args) for name in tasks}
    given = {
        "sample_weight": read_weights(cohort, args),
        "ranks": args.ranks,
        "n_folds": args.folds,
        "methods": args.compare,
        "n_resamples": args.resamples,
        "n_seeds": args.seeds,
        "method": args.method,
        "guidance": args.guidance,
        "max_iter": args.max_iter,
        "n_threads": args.threads,
    }
    options = {name: value for name, value in given.items() if value is not None}
    study: Any = compare_ranks if args.choose_rank else evaluate
    writers, summaries = dict[str, Writer](), []
    for number, (name, outcome) in enumerate(outcomes.items() or [("", (None, None))], 1):
        result = study(cohort.X, *outcome, seed=args.seed, progress=shows_progress(), **options)
        subfolder = f"{number}-" + re.sub(r"\W", "_", name)[:60] + "/" if len(outcomes) > 1 else ""
        writers |= {subfolder + file: write for file, write in result.writers().items()}
        summaries.append(f"{name}\n{result}\n".lstrip())
    check_folder(args, writers)
    write_folder(args.out, writers)
    say("\n".join(summaries))
    note(f"The tables and figures are in {args.out}")


def _outcome(name: str, target: Target, task: Task, args: Namespace) -> tuple[NDArray, str]:
    kind = {"survival": "survival", "log": "classification"}.get(task.loss, "regression")
    return values_of(name, target, task, args.log_target and kind == "regression"), kind


def _check_options(args: Namespace) -> None:
    check_needs(args, time="labels", weight="labels")
    if not args.labels and not args.choose_rank:
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    for option in ["folds", "compare", "resamples"] if args.choose_rank else ["seeds"]:
        if vars(args)[option]:
            needs = "has no use with" if args.choose_rank else "needs"
            raise ValueError(f"--{option} {needs} --choose-rank.")
