"""One set of phenotypes for any mix of tasks, on any modes."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .outcomes import Task
from .supervised import Supervised, predictions, probabilities


@dataclass(eq=False, repr=False)
class TaGiTeD(Supervised):
    """The general model: each task has its own loss, mode and head.

    Parameters
    ----------
    tasks : {name: Task, or the name of a loss}
        For example {"stay": "log", "expense": "quadratic", "chronic": Task("log", "diagnosis")}.
    **others
        As for `TaGiTeDRegressor`.
    """

    _: KW_ONLY
    tasks: Mapping[str, Task | str] | None = None

    def fit(self, X: Any, y: Any, labeled: ArrayLike | None = None) -> Self:
        """Fit to a frame or mapping with a column per task, or an array in the order of `tasks`.

        A column has a label, or NaN or None, for each row of its task's mode.
        """
        self._fit_labelled(X, y, labeled, list(self._given_tasks()))
        return self

    def predict(self, X: Any) -> dict[str, NDArray]:
        """Return each task's likeliest classes or predicted values."""
        pairs = zip(self._scores(X), self.outcomes_, strict=True)
        return {outcome.name: predictions(outcome, scores) for scores, outcome in pairs}

    def decision_function(self, X: Any) -> dict[str, NDArray[np.float64]]:
        """Return each task's log-odds or predicted values."""
        pairs = zip(self._scores(X), self.outcomes_, strict=True)
        return {outcome.name: scores for scores, outcome in pairs}

    def predict_proba(self, X: Any) -> dict[str, NDArray[np.float64]]:
        """Return, for each task with classes, a column for each of `classes_[name]`."""
        scores = self.decision_function(X)
        return {name: probabilities(scores[name]) for name in self.classes_}

    @property
    def classes_(self) -> dict[str, NDArray]:
        return {o.name: np.array(o.classes) for o in self.outcomes_ if o.classes is not None}

    def _given_tasks(self) -> dict[str, Task]:
        if not isinstance(self.tasks, Mapping) or not self.tasks:
            raise ValueError(f"tasks must map each outcome's name to its task, not {self.tasks!r}.")
        return {
            str(name): task if isinstance(task, Task) else Task(task)
            for name, task in self.tasks.items()
        }

    def _tasks(self, names: list[str]) -> dict[str, Task]:
        tasks = self._given_tasks()
        if absent := [name for name in tasks if name not in names]:
            raise ValueError(f"y has no column for the tasks {absent}; it has {names}.")
        return tasks
