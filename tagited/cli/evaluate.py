"""`tagited evaluate`: the paper's comparison on a user's cohort, or help in choosing a rank."""

import argparse
import importlib
import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._checks import requires_extra
from .._files import Writer, write_folder
from ..evaluation import compare_ranks, evaluate
from ._console import note, say, shows_progress
from ._inputs import load_cohort
from ._results import check_folder

if TYPE_CHECKING:
    from ..io import Target

FILES = (
    *("evaluation.txt", "scores.csv", "differences.csv", "curves.csv", "timings.csv"),
    *("ranks.txt", "ranks.csv"),
)


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    check_folder(args, FILES)
    with requires_extra("report"):
        importlib.import_module("matplotlib")  # fail now, not after the fits
    cohort = load_cohort(args)
    if args.log_target and not any(t.kind == "numeric" for t in cohort.targets.values()):
        raise ValueError("--log-target needs a numeric outcome. See --kind.")
    outcomes = {name: _outcome(name, t, args.log_target) for name, t in cohort.targets.items()}
    given = {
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


def _outcome(name: str, target: "Target", log_numbers: bool) -> tuple[NDArray, str]:
    if target.kind != "numeric":
        return target.values, "classification"
    if log_numbers and (target.values < 0).any():
        raise ValueError(f"--log-target needs values from 0, but {name} has negative ones.")
    return np.log1p(target.values) if log_numbers else target.values, "regression"


def _check_options(args: argparse.Namespace) -> None:
    if args.covariates:
        raise ValueError("The evaluation compares representations of the codes: omit --covariates.")
    if not args.labels and not args.choose_rank:
        raise ValueError("Give the outcome with --labels FILE --target COL.")
    for option in ["folds", "compare", "resamples"] if args.choose_rank else ["seeds"]:
        if vars(args)[option]:
            needs = "has no use with" if args.choose_rank else "needs"
            raise ValueError(f"--{option} {needs} --choose-rank.")
