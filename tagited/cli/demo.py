"""`tagited demo`: fit and report on a synthetic cohort."""

from argparse import Namespace

from .._estimators import TaGiTeDClassifier
from ..datasets import demo_cohort
from ..report import build_report
from ._console import shows_progress
from ._results import RESULTS, check_folder, write_results

REMARK = (
    "Synthetic data: the patients and all their rates are invented. This is no medical evidence."
)


def run(args: Namespace) -> None:
    check_folder(args, RESULTS)
    cohort = demo_cohort(seed=args.seed)
    X = cohort.X
    y = {"hospital stay": cohort.y_binary}
    model = TaGiTeDClassifier(
        args.rank, n_threads=args.threads, random_state=args.seed, verbose=shows_progress()
    ).fit(X, y)
    model._set_model(model.model_.with_task("hospital stay", class_names=["no", "yes"]))
    title = "Phenotypes of a synthetic cohort"
    report = build_report(model, X, y, title=title, remark=REMARK, random_state=args.seed)
    write_results(report, args.out)
