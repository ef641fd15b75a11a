"""The commands' arguments. This imports nothing slow, so help and a typo's message come at once."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from .._versions import __version__
from ._options import (
    assignment,
    at_least,
    guidance,
    named_list,
    names,
    numbers,
    rank,
    ranks,
    weights,
)

COHORT_HELP = """\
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
# Kinds of option, as arguments of `add_argument`.
REPEATED: dict[str, Any] = {"action": "append", "default": []}
ASSIGNMENTS = REPEATED | {"type": assignment}
NAMED_LISTS = REPEATED | {"type": named_list}
NAMES = {"type": names, "action": "extend", "default": []}
COUNT = {"type": at_least(1)}
SWITCH = {"action": argparse.BooleanOptionalAction}


class Parser(argparse.ArgumentParser):
    """A parser with one-line errors. Each option goes into the latest `section` of the help."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")

    def section(self, title: str) -> None:
        self.group = self.add_argument_group(title)

    def option(self, usage: str, summary: str, kind: Any = (), **more: Any) -> None:
        """Add an option such as "--rank K", a flag such as "--unpaired", or a positional.

        A usage such as "--pairs {auto,linked}" lists the choices. `kind` and `more` are further
        arguments of `add_argument`.
        """
        name, _, metavar = usage.partition(" ")
        options = dict(kind, **more)
        if metavar.startswith("{"):
            options["choices"] = metavar.strip("{}").split(",")
        elif metavar:
            options["metavar"] = metavar
        elif not options:
            options["action"] = "store_true"
        getattr(self, "group", self).add_argument(name, help=summary, **options)


def build_parser() -> Parser:
    """Return the parser. Its `command` names the module whose `run` takes the arguments.

    Each command's options are added by the function of its name, whose docstring is its help.
    """
    parser = Parser(prog="tagited", description="Readable phenotypes that predict an outcome.")
    parser.add_argument("--version", action="version", version=f"tagited {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True
    )
    for add in (demo, cohort, fit, validate, predict, export, refit, rename, evaluate):
        summary = add.__doc__
        add(commands.add_parser(add.__name__, help=summary, description=summary))
    return parser


def demo(parser: Parser) -> None:
    """Fit and report on a synthetic cohort. It needs no files."""
    parser.option("--out DIR", "default: tagited-demo", type=Path, default="tagited-demo")
    parser.option("--rank K", "phenotypes (default: auto)", type=rank, default="auto")
    _add_run(parser)


def cohort(parser: Parser) -> None:
    """Build events and labels from dated tables."""
    parser.epilog = COHORT_HELP
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.option
    table = {"nargs": "+", "metavar": ("FILE", "KEY=VALUE")}
    date = {"nargs": "+", "metavar": ("DATE|FILE", "KEY=VALUE")}
    _add_out(parser)
    parser.section("events")
    add("--events", "once for each kind of code", table, action="append", required=True)
    add("--index-date", "the last day that is observed", date, required=True)
    add("--observation-days N", "days observed", COUNT, required=True)
    add("--same-visit", "pair the rows of one visit")
    add("--within-days K", "pair rows at most K days apart", type=at_least(0))
    add("--unit {pair,visit,day,patient}", "count two codes once for each of these")
    add("--timezone ZONE", "the zone of times without one, as America/New_York")
    _add_codes(parser)
    parser.section("patients")
    add("--persons", "for age at the index date, and other covariates", table)
    add("--prior-days N", "least days observed by the index date", COUNT)
    add("--observed-from", "when observation began (default: at the first row)", table)
    add("--exclude", "earlier events that exclude", table | REPEATED)
    parser.section("outcome (leave it out for patients to score)")
    add("--outcome", "a row for each occurrence of the outcome", table)
    add("--competing", "a row for each event that rules out the outcome, such as death", table)
    add("--gap-days N", "days before the outcome window (default: 0)", type=at_least(0), default=0)
    add("--prediction-days N", "length of the outcome window", COUNT)
    add("--follow-up-end", "the last day on which an outcome is recorded", date)
    _add_files(parser)
    add("--dayfirst", "01/02/2024 is in February", SWITCH)


def fit(parser: Parser) -> None:
    """Fit phenotypes that predict an outcome, and report on them."""
    add = parser.option
    _add_training(parser)
    add("--loss {log,hinge,survival,quadratic,tweedie}", "default: by the outcome")
    add("--horizon T", "the time by which risks are stated", type=float)
    add("--class-weight [COL=]WEIGHTS", "balanced, or as yes:5,no:1", REPEATED)
    add("--code-labels MODE=FILE", "a table with a column named like the mode", ASSIGNMENTS)
    add("--code-target MODE=COL", "the column of labels in --code-labels", ASSIGNMENTS)
    _add_method(parser)
    add("--definitions FILE", "fit these phenotypes: a reviewed phenotypes.csv, or a code list")
    add("--rank K", "phenotypes (default: auto)", type=rank, default="auto")
    add("--repeats {auto,once,damped,all}", "what repeats count for")
    add("--pairs {auto,linked,crossed}", "whether a row's codes go together")
    add("--min-weight W[,W]", "a code weighs 0 or at least this", type=weights)
    add("--distinctness D", "penalty on shared codes: 0.1 is mild", type=float)
    add("--phenotype NAME=CODE,CODE", "grow a phenotype from these codes", NAMED_LISTS)
    parser.section("report")
    add("--descriptions [MODE=]FILE", "a table of code and description", REPEATED)
    add("--title TEXT", "the page's heading", default="Phenotype report")


def validate(parser: Parser) -> None:
    """Measure a saved model on new patients: its accuracy, or without labels their drift."""
    add = parser.option
    _add_new_labels(parser, required=False)
    add("--group COL,COL", "subgroups, from the labels or the covariates", NAMES)
    add("--compare COL,COL", "other scores, from the labels or the covariates", NAMES)
    add("--thresholds P,P", "default: 0.05,0.1,0.2,0.3,0.5", type=numbers)
    add("--title TEXT", "the page's heading", default="Validation")


def predict(parser: Parser) -> None:
    """Score patients with a saved model, as CSV on standard output."""
    add = parser.option
    _add_new_patients(parser)
    parser.section("output")
    add("--ranked", "sort by the first score, highest first")
    add("--top N", "keep only the N highest", COUNT)
    add("--members NAME", "keep only the members of this phenotype")
    add("--reasons N", "add what raises each score most", COUNT)
    add("--descriptions [MODE=]FILE", "of codes, for --reasons (default: the fit's)", REPEATED)
    add("--loadings", "add each phenotype's events as columns")
    add("--times T,T", "for a time to event, add the risks by then", type=numbers)
    add("--mode MODE", "score this mode's codes instead of the patients")
    add("--allow-drift", "score patients unlike the training ones")


def export(parser: Parser) -> None:
    """Write a saved model as one SQL query, on standard output."""
    add = parser.option
    add("model MODEL", "a model.npz")
    add("--sql DIALECT", "duckdb, sqlite, postgres, or another of SQLGlot's", required=True)
    add("--table NAME", "the table of events (default: events)", default="events")
    add("--covariates NAME", "the table of covariates (default: that of events)")
    add("--count COL", "add up this column (default: the model's)")
    add("--loadings", "add each phenotype's events as columns")


def refit(parser: Parser) -> None:
    """Fit a saved model's head to new patients. Its phenotypes stay."""
    _add_new_labels(parser, required=True)


def rename(parser: Parser) -> None:
    """Name phenotypes in a model and its report, without a refit."""
    parser.option("folder DIR", "what `fit` wrote", type=Path)
    parser.option("names OLD=NEW", 'as "3=Asthma"', type=assignment, nargs="+")


def evaluate(parser: Parser) -> None:
    """Compare with the paper's baselines and the raw codes, or compare ranks."""
    add = parser.option
    _add_training(parser)
    add("--loss {log,survival}", "take an event as a class, or with its time")
    _add_method(parser)
    parser.section("evaluation")
    add("--ranks K,K", "default: 10,25,50; the paper's reach 200", type=ranks)
    add("--folds N", "default: 3; the paper has 10", type=at_least(2))
    add("--compare A,B", "only these methods, as CP-APR,TaGiTeD-Log", type=names)
    add("--resamples N", "bootstrap resamples (default: 1000)", COUNT)
    add("--choose-rank", "give likelihood, accuracy and stability by K (default: 5,10,15,25,50)")
    add("--seeds N", "fits per rank, with --choose-rank (default: 3)", type=at_least(2))


def _add_out(parser: Parser) -> None:
    parser.option("--out DIR", "for the results", type=Path, required=True)


def _add_run(parser: Parser) -> None:
    parser.option("--seed N", "random seed (default: 0)", type=at_least(0), default=0)
    parser.option("--threads N", "threads to use (default: all allowed)", COUNT)


def _add_codes(parser: Parser) -> None:
    parser.option("--systems MODE=SYSTEM", "ICD-9-CM or ICD-10-CM", ASSIGNMENTS)
    summary = "group codes by N characters, as AHRQ does, or by a table of code and group"
    parser.option("--rollup MODE=N|CCS|CCSR|FILE", summary, ASSIGNMENTS)


def _add_files(parser: Parser) -> None:
    add = parser.option
    parser.set_defaults(dayfirst=None)  # only `cohort` has the option, but every table takes it
    parser.section("files that are ambiguous")
    add("--encoding NAME", "code page of text files, as cp1251")
    add("--decimal MARK", "'.' or ','", choices=[".", ","])
    add("--missing TEXT", "a value that stands for an empty cell", REPEATED)
    add("--quotes", "double quotes enclose cells", SWITCH)
    add("--split COL=MARK", "the column's cells list several codes", ASSIGNMENTS)
    add("--verbatim", "each cell is one code, exactly as it is spelled")


def _add_patients(parser: Parser) -> None:
    """Add what every command that reads patients has."""
    add = parser.option
    add("events EVENTS", "CSV, Parquet, Excel, Stata, SAS or a zip; several are joined", nargs="+")
    add("--count COL", "add up this column (default: the model's, or count the rows)")
    add("--covariates FILE", "age, sex and the like, by patient id")
    add("--side FILE", "one more kind of code, by patient id", REPEATED)
    _add_run(parser)
    parser.section("choosing rows, in each table that has the column")
    add("--where COL=V,V", "read only these rows; * is any text", ASSIGNMENTS)
    add("--without COL=V,V", "leave out these rows", ASSIGNMENTS)
    add("--first-rows", "read only each patient's first row of EVENTS")
    _add_files(parser)


def _add_labels(parser: Parser, required: bool = False) -> None:
    add = parser.option
    parser.section("outcomes")
    add("--labels FILE", "outcomes by patient id", required=required)
    add("--target COL,COL", "the outcomes' columns", NAMES)
    add("--positive [COL=]CLASS", "default: the model's, or else yes, true or 1", REPEATED)
    add("--time [OUTCOME=]COL", "times to the event or last contact", REPEATED)
    add("--weight COL", "the labels' column of patients' weights")


def _add_training(parser: Parser) -> None:
    """Add what `TrainingInputs` reads."""
    add = parser.option
    _add_out(parser)
    add("--modes A,B,C", "the id column, then the codes", type=names, required=True)
    _add_patients(parser)
    parser.section("codes and covariates")
    add("--columns MODE=COLS", "columns that each hold a code, as dx1..dx25", NAMED_LISTS)
    add("--flags MODE=COLS", "a column for each code, as aspirin..warfarin", NAMED_LISTS)
    add("--yes V,V", "the values of --flags that count", type=names)
    add("--counted", "a number in --flags is a count")
    add("--unpaired", "the codes of one row are not linked")
    _add_codes(parser)
    add("--min-patients N", "leave out rarer codes", COUNT, default=1)
    add("--side-code COL", "the code's column, for each --side", REPEATED)
    add("--side-count [CODE=]COL", "add up this column of a --side table", REPEATED)
    add("--covariate-columns A,B", "which covariates (default: all)", type=names)
    add("--text A,B", "covariates to treat as categories", NAMES)
    add("--numeric A,B", "covariates to treat as numbers", NAMES)
    _add_labels(parser)
    add("--kind [COL=]KIND", "binary, multiclass or numeric", REPEATED)
    add("--log-target", "take log(1 + y) of numeric outcomes: a typical value, not the mean")


def _add_method(parser: Parser) -> None:
    parser.section("model")
    parser.option("--method {projected,joint}", "default: projected")
    parser.option("--guidance G", "auto (default), or a strength from 0", type=guidance)
    parser.option("--max-iter N", "limit on each stage's iterations", COUNT)


def _add_new_patients(parser: Parser) -> None:
    """Add what `SavedInputs` reads of patients without labels."""
    parser.option("model MODEL", "a model.npz")
    parser.option("--systems MODE=SYSTEM", "ICD-9-CM or ICD-10-CM", ASSIGNMENTS)
    _add_patients(parser)


def _add_new_labels(parser: Parser, required: bool) -> None:
    _add_out(parser)
    _add_new_patients(parser)
    _add_labels(parser, required)
    parser.option("--horizon T", "the time by which risks are stated", type=float)
