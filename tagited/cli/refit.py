"""`tagited refit`: keep a saved model's phenotypes, and fit its head to new patients."""

from argparse import Namespace
from dataclasses import replace

from .._estimators import TaGiTeD, load
from .._files import write_folder
from ._console import say
from ._inputs import read_weights
from ._results import MODEL, check_folder
from ._saved import read_labelled


def run(args: Namespace) -> None:
    check_folder(args, [MODEL])
    estimator = load(args.model).set_params(n_threads=args.threads, random_state=args.seed)
    cohort, y = read_labelled(estimator, args)
    if args.horizon is not None and isinstance(estimator, TaGiTeD):
        tasks = estimator.tasks_for(list(y)).items()
        estimator.tasks = {name: replace(task, horizon=args.horizon) for name, task in tasks}
    elif args.horizon is not None:
        estimator.set_params(horizon=args.horizon)
    refitted = estimator.refit_head(cohort.X, y, sample_weight=read_weights(cohort, args))
    write_folder(args.out, {MODEL: refitted.save})
    say(f"{cohort.account}\n\nWrote {MODEL} to {args.out}")
