"""The task and the estimator that suit a cohort's targets, where the user has not said."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._model import LOSSES
from .._small_groups import SMALLEST_GROUP
from .._solvers import ROUNDING_ERROR, Task
from .._tables import known_values
from .._types import Floats
from .supervised import Supervised, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor
from .survival import TaGiTeDSurvival

MIN_TWEEDIE_SKEWNESS = 2  # a normal variable has a skewness of 0, and an exponential one of 2


@dataclass(frozen=True)
class Preferences:
    """What the user has said about the outcomes."""

    loss: str | None = None
    log_target: bool = False
    method: str | None = None
    horizon: float | None = None
    outcomes_with_times: Collection[str] = ()  # whose columns of times were named
    class_weights: Mapping[str, Any] = field(default_factory=dict)  # by outcome

    def choose_tasks(self, targets: Mapping[str, Any], modes: Mapping[str, int]) -> dict[str, Task]:
        """Return a task for each `Target`. `modes` has the axis of any that labels codes."""
        tasks = {}
        for name, target in targets.items():
            loss = self._choose_loss(name, target)
            weights = self.class_weights.get(name) if LOSSES[loss].has_classes else None
            horizon = self.horizon if loss == "survival" else None
            tasks[name] = Task(loss, modes.get(name, 0), weights, horizon=horizon)
        losses = {task.loss for task in tasks.values()}
        has_weights = any(task.class_weights for task in tasks.values())
        unused_options = {
            f"`loss` {self.loss}": self.loss and self.loss not in losses,
            "`horizon`": self.horizon is not None and "survival" not in losses,
            "`log_target`": self.log_target and "quadratic" not in losses,
            "`class_weight`": self.class_weights and not has_weights,
        }
        for option, is_unused in unused_options.items():
            if is_unused:
                kinds = ", ".join(f"{name} is {target.kind}" for name, target in targets.items())
                raise ValueError(f"{option} fits none of the outcomes: {kinds}. See `kind`.")
        return tasks

    def is_logged(self, task: Task) -> bool:
        """Whether a task is fitted to log(1 + its labels)."""
        return self.log_target and task.loss == "quadratic"

    def prepare_labels(self, name: str, target: Any, task: Task) -> NDArray:
        """Return a target's labels in the form that its task is fitted to."""
        if task.loss == "survival":
            return target.survival
        known = known_values(target.values)
        if len(set(known.tolist())) == 1:
            raise ValueError(f"{name} has only one class or value: there is nothing to predict.")
        if not self.is_logged(task):
            return target.values
        if (known < 0).any():
            raise ValueError(f"`log_target` needs values from 0, but {name} has {known.min():g}.")
        return np.log1p(target.values)

    def _choose_loss(self, name: str, target: Any) -> str:
        """Return a target's loss. By default a censored event gets the survival loss."""
        if target.kind == "numeric":
            return self._choose_numeric_loss(name, known_values(target.values))
        if self.loss == "survival" or name in self.outcomes_with_times:
            if target.follow_up is None:
                raise ValueError(
                    f"`loss` survival needs the times of {name}: name their column with `time`."
                )
            return "survival"
        needs_classes = self.loss in ("log", "hinge") or self.method == "joint"
        if target.is_censored and not needs_classes and not self.class_weights.get(name):
            return "survival"
        return "hinge" if self.loss == "hinge" else "log"

    def _choose_numeric_loss(self, name: str, values: Floats) -> str:
        """Return "tweedie" for skewed amounts, or else "quadratic".

        Skewed amounts with some negative values are refused, as those are likely to be errors.
        """
        if self.loss != "tweedie":
            needs_quadratic = self.loss == "quadratic" or self.log_target or self.method == "joint"
            if needs_quadratic or not is_skewed(values[values >= 0]):
                return "quadratic"
        n_negative = (values < -ROUNDING_ERROR * abs(values.mean())).sum()
        if n_negative:
            raise ValueError(
                f"{name} is an amount, but {n_negative:,} of its values are negative, down to "
                f"{values.min():g}. Correct them or, to keep them, give `loss` quadratic."
            )
        return "tweedie"


def is_skewed(values: NDArray) -> bool:
    """Whether these are amounts, such as costs, that suit Tweedie's loss."""
    # With a handful of amounts, in a report's refit too, a log link would run away.
    if (values > 0).sum() < 2 * SMALLEST_GROUP or values.min() < 0 or not np.ptp(values):
        return False
    return bool(np.mean(((values - values.mean()) / values.std()) ** 3) > MIN_TWEEDIE_SKEWNESS)


def choose_estimator(tasks: Mapping[str, Task], **parameters: Any) -> Supervised:
    """Return the plainest estimator for these tasks."""
    task, *others = tasks.values()
    if others:
        return TaGiTeD(tasks=tasks, **parameters)
    if task.loss == "survival":
        return TaGiTeDSurvival(horizon=task.horizon, **parameters)
    parameters |= {"loss": task.loss, "mode": task.mode}
    if LOSSES[task.loss].has_classes:
        return TaGiTeDClassifier(class_weights=task.class_weights, **parameters)
    return TaGiTeDRegressor(**parameters)
