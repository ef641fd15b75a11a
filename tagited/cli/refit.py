"""`tagited refit`: keep a saved model's phenotypes, and fit its head to new patients."""

from argparse import Namespace
from dataclasses import replace

from .._estimators import TaGiTeD
from .._files import write_folder
from ._console import say
from ._results import MODEL, check_folder
from ._saved import SavedInputs


def run(args: Namespace) -> None:
    check_folder(args, [MODEL])
    inputs = SavedInputs(args)
    estimator = inputs.estimator.set_params(random_state=args.seed)
    cohort, y = inputs.read_labelled()
    if args.horizon is not None:
        if isinstance(estimator, TaGiTeD):  # whose horizons are in its tasks
            tasks = estimator._tasks_for(list(y)).items()
            estimator.tasks = {name: replace(task, horizon=args.horizon) for name, task in tasks}
        else:
            estimator.set_params(horizon=args.horizon)
    refitted = estimator.refit_head(cohort.X, y, sample_weight=inputs.read_weights(cohort))
    write_folder(args.out, {MODEL: refitted.save})
    say(f"{cohort.account}\n\nWrote {MODEL} to {args.out}")
