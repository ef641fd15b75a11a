"""The commands' arguments. This imports nothing slow, so help and a typo's message come at once."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from .._versions import __version__
from ._options import (
    ASSIGNMENTS,
    REPEATED,
    add_cohort_options,
    add_rollup_option,
    add_row_options,
    add_run_options,
    add_study_options,
    add_systems_option,
    add_table_options,
    assignment,
    at_least,
    names,
)

EXAMPLE = """\
A table is its files, then KEY=VALUE words. Each needs patient=COL and, but for --persons, date=COL.
where=COL:VALUE,VALUE reads only some rows, and without=COL:VALUE,VALUE leaves some out.

  --events         codes=COL,COL or codes=MODE:COL, where dx1..dx25 is a range of columns;
                   flags=MODE:COL..COL for a column per code, and yes=V,V for the values that count
                   or counted=yes for counts;
                   optionally count=COL, visit=COL, and dated-by=FILE if the visits have the date
  --outcome        optionally name=NAME, and amount=COL for a sum
  --competing      an event after which the outcome cannot happen, such as death
  --index-date     optionally pick=first
  --follow-up-end  optionally pick=last, or start=COL for periods; empty=open or empty=missing
  --observed-from  optionally pick=first, or start=COL for periods
  --exclude        optionally days=N
  --persons        birth=COL, or age=COL and age-date=COL; covariates=COL,COL; text=COL,COL;
                   numeric=COL,COL

example:
  tagited cohort --events claims_*.csv patient=id date=day codes=diagnosis:dx1..dx25 \\
    --events fills.csv patient=id date=day codes=medicine:drug \\
    --index-date 2023-12-31 --observation-days 365 \\
    --outcome stays.csv patient=id date=admitted name=stay \\
    --prediction-days 180 --follow-up-end 2024-12-31 --out cohort
"""


def build_parser() -> argparse.ArgumentParser:
    """The parsed `command` names the module whose `run` takes the arguments."""
    parser = _Parser(prog="tagited", description="Readable phenotypes that predict an outcome.")
    parser.add_argument("--version", action="version", version=f"tagited {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (
        _add_demo,
        _add_cohort,
        _add_fit,
        _add_predict,
        _add_validate,
        _add_refit,
        _add_rename,
        _add_evaluate,
    ):
        add(subparsers)
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _add_demo(subparsers: Any) -> None:
    summary = "fit and report on a synthetic cohort; needs no files"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    add = parser.add_argument
    add("--out", type=Path, default="tagited-demo", metavar="DIR", help="default: tagited-demo")
    add("--rank", type=rank, default="auto", metavar="K", help="phenotypes (default: auto)")
    add_run_options(parser)
    parser.set_defaults(command="demo")


def _add_cohort(subparsers: Any) -> None:
    summary = "build events and labels from dated tables"
    parser = subparsers.add_parser(
        "cohort",
        help=summary,
        description=summary,
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the tables")
    a_table = {"nargs": "+", "metavar": ("FILE", "KEY=VALUE")}
    a_date = {"nargs": "+", "metavar": ("DATE|FILE", "KEY=VALUE")}

    group = parser.add_argument_group("events")
    add = group.add_argument
    add("--events", **a_table, action="append", required=True, help="once for each kind of code")
    add("--index-date", **a_date, required=True, help="the last day that is observed")
    add("--observation-days", type=at_least(1), required=True, metavar="N", help="days observed")
    pairing = group.add_mutually_exclusive_group().add_argument
    pairing("--same-visit", action="store_true", help="pair the rows of one visit")
    pairing("--within-days", type=at_least(0), metavar="K", help="pair rows at most K days apart")
    add("--unit", choices=["pair", "visit", "day", "patient"], help="what a pairing counts")
    add("--timezone", metavar="ZONE", help="of the times that state none, as America/New_York")
    add_rollup_option(add)

    add = parser.add_argument_group("patients").add_argument
    add("--persons", **a_table, help="for age at the index date, and other covariates")
    add("--prior-days", type=at_least(1), metavar="N", help="least days observed by the index date")
    add("--observed-from", **a_table, help="when observation began (default: at the first row)")
    add("--exclude", **a_table, **REPEATED, help="earlier events that exclude")

    add = parser.add_argument_group("outcome (leave it out for patients to score)").add_argument
    add("--outcome", **a_table, help="a row for each occurrence")
    add("--competing", **a_table, help="a row for each event that rules it out, such as death")
    add("--gap-days", type=at_least(0), default=0, metavar="N", help="days skipped (default: 0)")
    add("--prediction-days", type=at_least(1), metavar="N", help="days in which it counts")
    add("--follow-up-end", **a_date, help="the last day on which it would be recorded")
    add_table_options(parser, dates=True)
    parser.set_defaults(command="cohort")


def _add_fit(subparsers: Any) -> None:
    summary = "fit phenotypes that predict an outcome, and report on them"
    parser = subparsers.add_parser("fit", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add_cohort_options(parser)

    add = parser.add_argument_group("tasks").add_argument
    add_study_options(add)
    add(
        "--loss",
        choices=["log", "hinge", "survival", "quadratic", "tweedie"],
        help="default: by the outcome and its follow-up",
    )
    add(
        "--log-target",
        action="store_true",
        help="fit log(1 + y) for the numeric outcomes: a typical value, not the mean",
    )
    add("--class-weight", **REPEATED, metavar="[COL=]WEIGHTS", help="balanced, or as yes:5,no:1")
    add(
        "--code-labels",
        **ASSIGNMENTS,
        metavar="MODE=FILE",
        help="labels for a mode's codes: a table with a column named like the mode",
    )
    add("--code-target", **ASSIGNMENTS, metavar="MODE=COL", help="the labels' column there")

    add = parser.add_argument_group("model").add_argument
    add("--rank", type=rank, default="auto", metavar="K", help="phenotypes (default: auto)")
    add("--repeats", choices=["auto", "once", "damped", "all"], help="what repeats count for")
    add("--pairs", choices=["auto", "linked", "crossed"], help="whether a row's codes go together")
    _add_method(add)
    add("--min-weight", type=weights, metavar="W[,W]", help="a code weighs 0 or at least this")
    add("--distinctness", type=float, metavar="D", help="penalty on shared codes: 0.1 is mild")
    add(
        "--phenotype",
        **ASSIGNMENTS,
        metavar="NAME=CODE,CODE",
        help="grow a phenotype from these codes; may be repeated",
    )

    add = parser.add_argument_group("report").add_argument
    add("--descriptions", **REPEATED, metavar="[MODE=]FILE", help="a table of code and description")
    add("--title", default="Phenotype report", metavar="TEXT", help="the page's heading")
    add_run_options(parser)
    parser.set_defaults(command="fit")


def _add_method(add: Any) -> None:
    add("--method", choices=["projected", "joint"], help="default: projected")
    add("--guidance", type=guidance, metavar="G", help="auto (default), or a strength from 0")
    add("--max-iter", type=at_least(1), metavar="N", help="limit on each stage's iterations")


def guidance(text: str) -> str | float:
    return text if text == "auto" else float(text)


def weights(text: str) -> float | list[float]:
    values = numbers(text)
    return values[0] if len(values) == 1 else values


def _add_predict(subparsers: Any) -> None:
    summary = "score patients with a saved model; writes CSV to standard output"
    parser = subparsers.add_parser("predict", help=summary, description=summary)
    _add_saved_model(parser)
    add = parser.add_argument
    add("--mode", metavar="MODE", help="score this mode's codes instead of the patients")
    add("--loadings", action="store_true", help="add each phenotype's events as columns")
    add("--reasons", type=at_least(1), metavar="N", help="add what raises each score most")
    add("--times", type=numbers, metavar="T,T", help="for a time to event, add the risks by then")
    add("--allow-drift", action="store_true", help="score patients unlike the training ones")
    add_run_options(parser, seed=False)
    parser.set_defaults(command="predict")


def _add_evaluate(subparsers: Any) -> None:
    summary = "compare with the paper's baselines and the raw codes, or compare ranks"
    parser = subparsers.add_parser("evaluate", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add_cohort_options(parser)

    add = parser.add_argument_group("evaluation").add_argument
    add("--ranks", type=ranks, metavar="K,K", help="default: 10,25,50; the paper's reach 200")
    add("--folds", type=at_least(2), metavar="N", help="default: 3; the paper has 10")
    add("--compare", type=names, metavar="A,B", help="only these methods, as CP-APR,TaGiTeD-Log")
    add("--resamples", type=at_least(1), metavar="N", help="for the intervals (default: 1000)")
    add("--log-target", action="store_true", help="evaluate log(1 + y) for numeric outcomes")
    add("--loss", choices=["log", "survival"], help="take an event as a class, or with its time")
    add_study_options(add, horizon=False)

    add = parser.add_argument_group("choosing a rank").add_argument
    add(
        "--choose-rank",
        action="store_true",
        help="give likelihood, accuracy and stability by K instead (default K: 5,10,15,25,50)",
    )
    add("--seeds", type=at_least(2), metavar="N", help="fits of each rank (default: 3)")

    add = parser.add_argument_group("model").add_argument
    _add_method(add)
    add_run_options(parser)
    parser.set_defaults(command="evaluate", horizon=None, class_weight=[])


def ranks(text: str) -> list[int]:
    return list(map(at_least(1), names(text)))


def _add_saved_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model.npz")
    add(
        "events",
        nargs="+",
        metavar="EVENTS",
        help="a table with the columns that the model was fitted on",
    )
    add("--covariates", metavar="FILE", help="needed if the model has covariates")
    add("--side", **REPEATED, metavar="FILE", help="for each part in its own file")
    add("--count", metavar="COL", help="add up this column (default: the model's)")
    add_systems_option(add)
    add_row_options(parser)
    add_table_options(parser)


def _add_new_labels(subparsers: Any, command: str, summary: str) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(command, help=summary, description=summary)
    _add_saved_model(parser)
    add = parser.add_argument
    add("--labels", required=True, metavar="FILE", help="outcomes by patient id")
    add("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add("--target", type=names, metavar="COL[,COL]", help="default: named as the model's outcomes")
    add("--positive", **REPEATED, metavar="[COL=]CLASS", help="default: the model's")
    add_study_options(add)
    add_run_options(parser)
    parser.set_defaults(command=command)
    return parser


def _add_validate(subparsers: Any) -> None:
    summary = "measure a saved model on new labelled patients"
    add = _add_new_labels(subparsers, "validate", summary).add_argument
    add(
        "--group",
        type=names,
        action="extend",
        default=[],
        metavar="COL[,COL]",
        help="subgroups, from the labels or the covariates",
    )
    add("--thresholds", type=numbers, metavar="P,P", help="default: 0.05,0.1,0.2,0.3,0.5")
    add("--title", default="Validation", metavar="TEXT", help="the page's heading")


def _add_refit(subparsers: Any) -> None:
    _add_new_labels(
        subparsers, "refit", "fit a saved model's head to new patients; its phenotypes stay"
    )


def _add_rename(subparsers: Any) -> None:
    summary = "name phenotypes in a model and its report, without a refit"
    parser = subparsers.add_parser("rename", help=summary, description=summary)
    parser.add_argument("folder", type=Path, metavar="DIR", help="what `fit` wrote")
    parser.add_argument(
        "names", type=assignment, nargs="+", metavar="OLD=NEW", help='as "3=Asthma"'
    )
    parser.set_defaults(command="rename")


def numbers(text: str) -> list[float]:
    return list(map(float, names(text)))


def rank(text: str) -> str | int:
    return text if text == "auto" else at_least(1)(text)
