"""From outcomes and a command's options to what is to be predicted."""

from argparse import Namespace

import numpy as np
from numpy.typing import NDArray

from .._solvers import Task
from ..evaluation import is_skewed
from ..io import Target
from ._options import value_for


def tasks_of(targets: list[tuple[str, int, Target]], args: Namespace) -> dict[str, Task]:
    """Return the task of each outcome, which comes with its name and its mode."""
    columns, tasks = [name for name, _, _ in targets], {}
    for name, mode, target in targets:
        if name in tasks:
            raise ValueError(f"Two outcomes are named {name!r}.")
        if target.kind == "numeric":
            tasks[name] = Task("tweedie" if _is_amount(name, target, args) else "quadratic", mode)
        elif _is_timed(name, target, columns, args):
            tasks[name] = Task("survival", horizon=args.horizon)
        else:
            weights = _class_weights(name, target, value_for(name, args.class_weight, columns))
            tasks[name] = Task("hinge" if args.loss == "hinge" else "log", mode, weights)

    kinds = ", ".join(f"{name} is {target.kind}" for name, _, target in targets)
    losses = {task.loss for task in tasks.values()}
    for option, is_idle in {
        f"--loss {args.loss}": args.loss and args.loss not in losses,
        "--horizon": args.horizon and "survival" not in losses,
        "--log-target": args.log_target and "quadratic" not in losses,
        "--class-weight": args.class_weight and not any(t.class_weights for t in tasks.values()),
    }.items():
        if is_idle:
            raise ValueError(f"{option} fits none of the outcomes: {kinds}. See --kind.")
    return tasks


def _is_amount(name: str, target: Target, args: Namespace) -> bool:
    """Whether it is skewed as costs are. One refund must not change the model in silence."""
    known = target.values[target.labeled]
    is_free = not (args.loss == "quadratic" or args.log_target or args.method == "joint")
    is_amount = args.loss == "tweedie" or (is_free and is_skewed(known[known >= 0]))
    if is_amount and (known < 0).any():
        raise ValueError(
            f"{name} is an amount, but {(known < 0).sum():,} of its values are negative, down to "
            f"{known.min():g}. Correct them or, to fit them as they are, give --loss quadratic."
        )
    return is_amount


def _is_timed(name: str, target: Target, columns: list[str], args: Namespace) -> bool:
    """The times are used where follow-up is incomplete, unless another option rules them out."""
    if args.loss == "survival" or value_for(name, args.time, columns):
        if target.follow_up is None:
            raise ValueError(f"--loss survival needs the times of {name}: give --time COL.")
        return True
    is_class = args.loss in ("log", "hinge") or args.method == "joint" or args.class_weight
    return target.is_censored and not is_class


def _class_weights(name: str, target: Target, text: str | None) -> dict | str | None:
    if text in (None, "balanced"):
        return text
    classes, weights = [label.casefold() for label in target.classes], {}
    for part in str(text).split(","):
        label, _, weight = part.strip().casefold().rpartition(":")
        try:
            place = classes.index(label)
            weights[place if target.kind == "binary" else target.classes[place]] = float(weight)
        except ValueError:
            raise ValueError(
                f"--class-weight must be balanced or CLASS:WEIGHT, not {part!r}. "
                f"The classes of {name} are {list(target.classes)}."
            ) from None
    return weights


def values_of(name: str, target: Target, task: Task, logged: bool) -> NDArray:
    if task.loss == "survival":
        return target.survival
    known = target.values[target.labeled]
    if len(set(known.tolist())) == 1:
        raise ValueError(f"{name} has only one class or value: there is nothing to predict.")
    if logged and (known < 0).any():
        raise ValueError(f"--log-target needs values from 0, but {name} has {known.min():g}.")
    return np.log1p(target.values) if logged else target.values
