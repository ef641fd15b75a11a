"""The estimators whose phenotypes predict: a class, a number, or any mix of tasks."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from .._checks import check_choice, check_whole
from .._model import LOSSES, Explanation, Model, Reason, Vocabulary, probabilities
from .._solvers import Records, Task, refit_head
from .._tensor import as_tensor
from .._types import Floats
from .base import Estimator
from .parameters import documented
from .targets import patient_weights, scored_labels, target_columns


@dataclass(eq=False, repr=False)
class Supervised(Estimator):
    """Phenotypes guided by tasks, with a linear head per task."""

    n_components: int | str = "auto"
    _: KW_ONLY
    method: str = "projected"
    repeats: str = "auto"
    pairs: str = "auto"
    guidance: float | str = "auto"
    shareable: bool | str = "auto"

    def fit(
        self,
        X: Any,
        y: Any,
        labeled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit to one label per row, or to a column per task in which labels may be missing.

        Rows where `labeled` is False shape the phenotypes, but their labels are never read.
        `sample_weight` weighs each patient's labels, and only the ratios matter.
        """
        X, outcomes, weights = self._records(X, y, labeled, sample_weight, self.declared_tasks())
        return self._fit_tensor(X, outcomes, weights)

    def refit_head(
        self,
        X: Any,
        y: Any,
        labeled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Return a copy that has the same phenotypes, and a head fitted to these patients."""
        model, old = self._model, {each.name: each for each in self._model.head.endpoints}
        records = self._records(X, y, labeled, sample_weight, list(old))
        if len(records.outcomes) == len(old) == 1:
            records = records._replace(
                outcomes=dict(zip(old, records.outcomes.values(), strict=True))
            )
        if absent := [name for name in old if name not in records.outcomes]:
            raise ValueError(f"y has no column for the outcomes {absent}.")
        tasks = {
            name: replace(
                task,
                horizon=task.horizon or old[name].horizon,
                positive=(old[name].classes or [None])[-1],
            )
            for name, task in self.tasks_for(list(old)).items()
        }
        new = refit_head(model, records, tasks)
        for endpoint in new.head.endpoints:
            was = old[endpoint.name]
            if endpoint.classes != was.classes:
                raise ValueError(
                    f"{was.name} has the classes {endpoint.classes}, not {was.classes}."
                )
            new = new.with_endpoint(was.name, class_names=was.class_names, is_logged=was.is_logged)
        return copy.deepcopy(self).set_model(new)

    def set_model(self, model: Model, training_loadings: Any = None) -> Self:
        self.coef_, self.intercept_ = model.head.coef, model.head.intercept
        self.output_names_ = [output.name for output in model.head.outputs]
        self.guidance_, self.guidance_trials_ = model.record.guidance, model.record.trials
        self.length_power_ = model.head.length_power
        self.repeats_ = model.counting.repeats
        self.pairs_ = "crossed" if model.counting.crossed else "linked"
        return super().set_model(model, training_loadings)

    def explain(self, X: Any, output: str | None = None) -> Explanation:
        """Split each score into a part per phenotype, then per term of volume, then per covariate.

        The score is the log-odds of a class, the predicted value (for "tweedie", its logarithm) or
        the log hazard. A model with several outputs needs one of `output_names_`.
        """
        return self._model.explain(as_tensor(X), output)

    def reasons(self, X: Any, top: int = 3, output: str | None = None) -> list[list[Reason]]:
        """Return for each patient what raises their score most, with their own codes behind it."""
        check_whole("top", top, 1)
        return self._model.reasons(as_tensor(X), output, top)

    def predict_risk(
        self, X: Any, times: ArrayLike | None = None, task: str | None = None
    ) -> Floats:
        """Return (patients, times): the probability of a survival task's event by each time."""
        endpoints = {e.name: e for e in self._model.head.endpoints if e.baseline}
        task = next(iter(endpoints)) if task is None and len(endpoints) == 1 else task
        check_choice("The survival task", task, endpoints)
        endpoint = endpoints[str(task)]
        return endpoint.risks(
            self._scores(X)[endpoint.name], endpoint.horizon if times is None else times
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _records(
        self, X: Any, y: Any, labeled: Any, sample_weight: Any, names: list[str] | None
    ) -> Records:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        X = as_tensor(X)
        mode_number = Vocabulary.of(X).mode_number

        def task_of(name: str) -> Task:
            return self.tasks_for(self.declared_tasks() or [name]).get(name, Task())

        def mode_of(name: str) -> int:
            return mode_number(task_of(name).mode)

        columns = target_columns(
            X, y, labeled, names, mode_of, lambda name: task_of(name).loss == "survival"
        )
        if sample_weight is not None and all(map(mode_of, columns)):
            raise ValueError("sample_weight weighs patients, but every task is on codes.")
        return Records(X, columns, patient_weights(X, y, sample_weight))

    def _scores(self, X: Any) -> dict[str, Floats]:
        return self._model.scores(as_tensor(X))

    def _predictions(self, X: Any) -> dict[str, NDArray]:
        scores = self._scores(X)
        return {e.name: e.predictions(scores[e.name]) for e in self._model.head.endpoints}

    def _scored_labels(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> tuple:
        return scored_labels(as_tensor(X), y, sample_weight, self._model.head.endpoints[0])


@documented
@dataclass(eq=False, repr=False)
class TaGiTeDClassifier(ClassifierMixin, Supervised):
    """Supervised Poisson CP decomposition for two or more classes, and one or more tasks."""

    _: KW_ONLY
    loss: str = "log"
    class_weights: Mapping[Any, float] | str | None = None
    mode: int | str = 0

    def tasks_for(self, names: list[str]) -> dict[str, Task]:
        check_choice("loss", self.loss, [name for name in LOSSES if LOSSES[name].has_classes])
        return dict.fromkeys(names, Task(self.loss, self.mode, self.class_weights))

    @property
    def classes_(self) -> NDArray | list[NDArray]:
        """For several tasks: their numbers if all are 0 or 1, and else a list of their classes."""
        classes = [np.array(endpoint.classes) for endpoint in self._model.head.endpoints]
        if self._is_multilabel:
            return np.arange(len(classes))
        return classes[0] if len(classes) == 1 else classes

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of the second class, or a column per output if there are several."""
        return side_by_side(list(self._scores(X).values()))

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class, with a column per task if there are several."""
        columns = list(self._predictions(X).values())
        if len({column.dtype.kind == "U" for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return side_by_side(columns)

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Return a column for each of `classes_`; if that is a list, an array for each task."""
        arrays = list(map(probabilities, self._scores(X).values()))
        if self._is_multilabel:
            return np.column_stack([array[:, 1] for array in arrays])
        return arrays[0] if len(arrays) == 1 else arrays

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy."""
        return super().score(X, *self._scored_labels(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn's own test data are Gaussian blobs, not counts.
        tags.classifier_tags.poor_score = tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multilabel(self) -> bool:
        endpoints = self._model.head.endpoints
        return len(endpoints) > 1 and all(endpoint.classes == [0, 1] for endpoint in endpoints)


@documented
@dataclass(eq=False, repr=False)
class TaGiTeDRegressor(RegressorMixin, Supervised):
    """Supervised Poisson CP decomposition for numbers, or for amounts such as cost."""

    _: KW_ONLY
    loss: str = "quadratic"
    mode: int | str = 0

    def tasks_for(self, names: list[str]) -> dict[str, Task]:
        check_choice("loss", self.loss, ("quadratic", "tweedie"))
        return dict.fromkeys(names, Task(self.loss, self.mode))

    def predict(self, X: Any) -> Floats:
        """Return the predicted values, with a column per task if there are several."""
        return side_by_side(list(self._predictions(X).values()))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return R²."""
        return super().score(X, *self._scored_labels(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's own test data are not counts
        return tags


@documented
@dataclass(eq=False, repr=False)
class TaGiTeD(Supervised):
    """The general model: each task has its own loss, mode and head.

    Its `y` is a frame or mapping with a column per task, or an array in the order of `tasks`. A
    column has a label, or NaN or None, for each row of its task's mode.
    """

    _: KW_ONLY
    tasks: Mapping[str, Task | str] | None = None

    def declared_tasks(self) -> list[str]:
        if not isinstance(self.tasks, Mapping) or not self.tasks:
            raise ValueError(f"tasks must map each outcome's name to its task, not {self.tasks!r}.")
        return list(map(str, self.tasks))

    def tasks_for(self, names: list[str]) -> dict[str, Task]:
        if absent := [name for name in self.declared_tasks() if name not in names]:
            raise ValueError(f"y has no column for the tasks {absent}; it has {names}.")
        tasks = (self.tasks or {}).items()
        return {str(name): task if isinstance(task, Task) else Task(task) for name, task in tasks}

    @property
    def classes_(self) -> dict[str, NDArray]:
        return {e.name: np.array(e.classes) for e in self._model.head.endpoints if e.classes}

    def predict(self, X: Any) -> dict[str, NDArray]:
        """Return each task's likeliest classes or predicted values."""
        return self._predictions(X)

    def decision_function(self, X: Any) -> dict[str, Floats]:
        """Return each task's log-odds or predicted values."""
        return {name: side_by_side([scores]) for name, scores in self._scores(X).items()}

    def predict_proba(self, X: Any) -> dict[str, Floats]:
        """Return, for each task with classes, a column for each of `classes_[name]`."""
        scores = self._scores(X)
        return {name: probabilities(scores[name]) for name in self.classes_}


def side_by_side(columns: list[NDArray]) -> NDArray:
    """Return a matrix, or a vector if there is only one column."""
    matrix = np.column_stack(columns)
    return matrix[:, 0] if matrix.shape[1] == 1 else matrix
