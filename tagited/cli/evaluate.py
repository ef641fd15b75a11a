"""`tagited evaluate`: the paper's comparison on a user's cohort, or help in choosing a rank."""

import argparse
import importlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._checks import requires_extra
from .._files import Writer, write_folder
from ..evaluation import compare_ranks, evaluate
from ._console import note, say, shows_progress
from ._inputs import add_cohort_options, load_cohort
from ._options import add_run_options, at_least, names
from ._results import check_folder
from .fit import guidance

if TYPE_CHECKING:
    from ..io import Target

FILES = (
    *("evaluation.txt", "scores.csv", "differences.csv", "curves.csv", "timings.csv"),
    *("ranks.txt", "ranks.csv"),
)


def register(subparsers: Any) -> None:
    summary = "compare with the paper's baselines and the raw codes, or compare ranks"
    parser = subparsers.add_parser("evaluate", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add_cohort_options(parser, labels_required=False)

    add = parser.add_argument_group("evaluation").add_argument
    add("--ranks", type=ranks, metavar="K,K", help="default: 10,25,50; the paper's reach 200")
    add("--folds", type=at_least(2), metavar="N", help="default: 3; the paper has 10")
    add("--compare", type=names, metavar="A,B", help="only these methods, as CP-APR,TaGiTeD-Log")
    add("--resamples", type=at_least(1), metavar="N", help="for the intervals (default: 1000)")
    add("--log-target", action="store_true", help="evaluate log(1 + y) for numeric outcomes")

    add = parser.add_argument_group("choosing a rank").add_argument
    add(
        "--choose-rank",
        action="store_true",
        help="give likelihood, accuracy and stability by K instead (default K: 5,10,15,25,50)",
    )
    add("--seeds", type=at_least(2), metavar="N", help="fits of each rank (default: 3)")

    add = parser.add_argument_group("model").add_argument
    add("--method", choices=["projected", "joint"], help="default: projected")
    add("--guidance", type=guidance, metavar="G", help="auto (default), or a strength from 0")
    add("--max-iter", type=at_least(1), metavar="N", help="limit on each stage's iterations")
    add_run_options(parser)
    parser.set_defaults(run=run)


def ranks(text: str) -> list[int]:
    return list(map(at_least(1), names(text)))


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
