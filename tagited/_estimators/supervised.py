"""The estimators whose phenotypes predict: a class, a number, or any mix of tasks."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from .._blocks import Blocks
from .._checks import check_choice, check_whole, requires_extra
from .._model import (
    LOSSES,
    Explanation,
    Model,
    Reason,
    Vocabulary,
    explain,
    list_reasons,
    probabilities,
)
from .._solvers import Records, Task, refit_head
from .._tables import as_text_list, known_values
from .._tensor import PATIENT_MODE, as_tensor
from .._types import Floats
from .base import Estimator
from .definitions import group_codes, read_definitions, warn_of_lacking
from .labels import read_labels, read_records, read_weights
from .parameters import add_parameter_docs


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
    definitions: Any = None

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
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        X = as_tensor(X)
        columns = read_labels(X, y, labeled, self._task_names(), self._find_task)
        modes = []
        for name, column in columns.items():
            task = self._find_task(name)
            modes.append(Vocabulary.from_tensor(X).mode_number(task.mode))
            if task.positive is not None and task.positive not in known_values(column).tolist():
                raise ValueError(f"{name} has no class {task.positive!r} to be the positive one.")
        if sample_weight is not None and PATIENT_MODE not in modes:
            raise ValueError("sample_weight weighs patients, but every task is on codes.")
        return self._fit_tensor(X, columns, read_weights(X, y, sample_weight))

    def refit_head(
        self,
        X: Any,
        y: Any,
        labeled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Return a copy that has the same phenotypes, and a head fitted to these patients."""
        model = self._model
        records = read_records(model, X, y, labeled, sample_weight, any_name=True)
        refitted = refit_head(model, records, self._fitted_tasks())
        for new, old in zip(refitted.head.tasks, model.head.tasks, strict=True):
            if new.classes != old.classes:
                raise ValueError(f"{old.name} has the classes {new.classes}, not {old.classes}.")
            refitted = refitted.with_task(
                old.name, class_names=old.class_names, is_logged=old.is_logged
            )
        return copy.deepcopy(self)._set_model(refitted)

    def explain(self, X: Any, output: str | None = None) -> Explanation:
        """Split each score into contributions: by phenotype, term of volume and covariate.

        The score is the log-odds of a class, the predicted value (for "tweedie", its logarithm) or
        the log hazard. A model with several outputs needs one of `output_names_`.
        """
        return explain(self._read(X), output)

    def reasons(
        self,
        X: Any,
        top: int = 3,
        output: str | None = None,
        descriptions: Mapping[Any, Any] | None = None,
    ) -> list[list[Reason]]:
        """Return for each patient the phenotypes, volume or covariates that raise the score most.

        Printing a reason gives it in words. `descriptions` are as for `phenotypes`.
        """
        check_whole("top", top, 1)
        return list_reasons(self._read(X), output, top, descriptions)

    def to_sql(
        self,
        table: str = "events",
        dialect: str = "duckdb",
        *,
        covariates: str | None = None,
        columns: Mapping[str, Any] | None = None,
        count: str | None = None,
        missing: Sequence[str] = (),
        loadings: bool = False,
    ) -> str:
        """Return one SELECT that gives each patient's id and `score`. It needs the `sql` extra.

        The score is that of `predict_proba`, or else of `predict`. Each output gets a column.

        Parameters
        ----------
        table : the table of events, with a column named like each mode
        dialect : one of SQLGlot's, such as "duckdb", "sqlite" or "postgres"
        covariates : a table with a row per patient. By default they are columns of `table`.
        columns : by mode, another column, a list of columns or `Flags`. Ranges must be spelled out.
        count : the column to add up, or "" to count rows. By default as in the fit.
        missing : values that stand for an empty cell
        loadings : whether to add a column for each phenotype
        """
        with requires_extra("sql"):
            from .._sql import Tables, write_query
        tables = Tables(table, covariates, columns or {}, count, as_text_list(missing))
        return write_query(self._model, tables, dialect, loadings)

    def predict_risk(
        self, X: Any, times: ArrayLike | None = None, task: str | None = None
    ) -> Floats:
        """Return (patients, times): the probability of a survival task's event by each time."""
        timed = {fitted.name: fitted for fitted in self._model.head.tasks if fitted.is_survival}
        if task is None and len(timed) == 1:
            [task] = timed
        check_choice("The survival task", task, timed)
        fitted = timed[str(task)]
        scores = self._scores(X)[fitted.name]
        return fitted.risks(scores, fitted.horizon if times is None else times)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _task_names(self) -> list[str] | None:
        """Return the outcomes' names, if the parameters state them."""
        return None

    def _find_task(self, name: str) -> Task:
        """Return the task for one of y's columns. A column that is no outcome gets the default."""
        return self._tasks_for(self._task_names() or [name]).get(name, Task())

    def _fitted_tasks(self) -> dict[str, Task]:
        """Return the tasks, with the horizon and the positive class fixed as they were fitted."""
        tasks = {}
        for fitted in self._model.head.tasks:
            task = self._find_task(fitted.name)
            positive = fitted.classes[-1] if fitted.classes else None
            horizon = task.horizon or fitted.horizon
            tasks[fitted.name] = replace(task, horizon=horizon, positive=positive)
        return tasks

    def _fit_blocks(
        self,
        records: Blocks[Records],
        vocabulary: Vocabulary,
        tasks: Mapping[str, Task],
        **changes: Any,
    ) -> Self:
        if self.definitions is None:
            return super()._fit_blocks(records, vocabulary, tasks, **changes)
        listings = read_definitions(self.definitions, vocabulary)
        super()._fit_blocks(
            records, vocabulary, tasks, definitions=group_codes(listings), **changes
        )
        warn_of_lacking(listings, self.model_)
        return self

    def _set_model(self, model: Model, training_loadings: Any = None) -> Self:
        self.coef_ = model.head.coef
        self.intercept_ = model.head.intercept
        self.output_names_ = [output.name for output in model.head.outputs]
        self.length_power_ = model.head.length_power
        self.guidance_ = model.record.guidance
        self.guidance_trials_ = model.record.trials
        self.repeats_ = model.counting.repeats
        self.pairs_ = "crossed" if model.counting.crossed else "linked"
        return super()._set_model(model, training_loadings)

    def _scores(self, X: Any) -> dict[str, Floats]:
        """Return each task's linear predictors, with a column for each of its outputs."""
        return self._read(X).scores

    def _predictions(self, X: Any) -> dict[str, NDArray]:
        """Return each task's likeliest classes, values or log hazards."""
        scores = self._scores(X)
        return {task.name: task.predictions(scores[task.name]) for task in self._model.head.tasks}

    def _scored_labels(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> tuple:
        """Return y and the weights for `score`, in the order of the tensor and of the tasks."""
        X = as_tensor(X)
        tasks = self._model.head.tasks
        task = tasks[0]  # the others have its loss and its mode
        columns = read_labels(X, y, labeled=None, names=None, find_task=lambda _: task)
        names = [task.name for task in tasks]
        labels = [columns[name] for name in (names if set(names) == set(columns) else columns)]
        if any(map(np.ma.is_masked, labels)):
            raise ValueError(f"y has no label for some {X.modes[task.mode]!r} of X.")
        return stack_or_vector(labels), read_weights(X, y, sample_weight, task.mode)


@add_parameter_docs
@dataclass(eq=False, repr=False)
class TaGiTeDClassifier(ClassifierMixin, Supervised):
    """Supervised Poisson CP decomposition for two or more classes, and one or more tasks."""

    _: KW_ONLY
    loss: str = "log"
    class_weights: Mapping[Any, float] | str | None = None
    mode: int | str = 0

    def _tasks_for(self, names: list[str]) -> dict[str, Task]:
        check_choice("loss", self.loss, [name for name in LOSSES if LOSSES[name].has_classes])
        return dict.fromkeys(names, Task(self.loss, self.mode, self.class_weights))

    @property
    def classes_(self) -> NDArray | list[NDArray]:
        """For several tasks: their indices if y is multilabel, or else a list of their classes."""
        classes = [np.array(task.classes) for task in self._model.head.tasks]
        if self._is_multilabel:
            return np.arange(len(classes))
        return classes[0] if len(classes) == 1 else classes

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of the second class, or a column per output if there are several."""
        return stack_or_vector(self._scores(X).values())

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class, with a column per task if there are several."""
        columns = list(self._predictions(X).values())
        mixes_text_and_numbers = len({column.dtype.kind == "U" for column in columns}) > 1
        if mixes_text_and_numbers:
            columns = [column.astype(object) for column in columns]
        return stack_or_vector(columns)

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
        """Whether there are several tasks, and each has the classes 0 and 1."""
        tasks = self._model.head.tasks
        return len(tasks) > 1 and all(task.classes == [0, 1] for task in tasks)


@add_parameter_docs
@dataclass(eq=False, repr=False)
class TaGiTeDRegressor(RegressorMixin, Supervised):
    """Supervised Poisson CP decomposition for numbers, or for amounts such as cost."""

    _: KW_ONLY
    loss: str = "quadratic"
    mode: int | str = 0

    def _tasks_for(self, names: list[str]) -> dict[str, Task]:
        check_choice("loss", self.loss, ("quadratic", "tweedie"))
        return dict.fromkeys(names, Task(self.loss, self.mode))

    def predict(self, X: Any) -> Floats:
        """Return the predicted values, with a column per task if there are several."""
        return stack_or_vector(self._predictions(X).values())

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return R²."""
        return super().score(X, *self._scored_labels(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's own test data are not counts
        return tags


@add_parameter_docs
@dataclass(eq=False, repr=False)
class TaGiTeD(Supervised):
    """The general model: each task has its own loss, mode and head.

    Its `y` is a frame or mapping with a column per task, or an array in the order of `tasks`. A
    column has a label, or NaN or None, for each row of its task's mode.
    """

    _: KW_ONLY
    tasks: Mapping[str, Task | str] | None = None

    def _task_names(self) -> list[str]:
        if not isinstance(self.tasks, Mapping) or not self.tasks:
            raise ValueError(f"tasks must map each outcome's name to its task, not {self.tasks!r}.")
        return list(map(str, self.tasks))

    def _tasks_for(self, names: list[str]) -> dict[str, Task]:
        if absent := [name for name in self._task_names() if name not in names]:
            raise ValueError(f"y has no column for the tasks {absent}; it has {names}.")
        tasks = (self.tasks or {}).items()
        return {str(name): task if isinstance(task, Task) else Task(task) for name, task in tasks}

    @property
    def classes_(self) -> dict[str, NDArray]:
        return {
            task.name: np.array(task.classes) for task in self._model.head.tasks if task.classes
        }

    def predict(self, X: Any) -> dict[str, NDArray]:
        """Return each task's likeliest classes or predicted values."""
        return self._predictions(X)

    def decision_function(self, X: Any) -> dict[str, Floats]:
        """Return each task's log-odds or predicted values."""
        return {name: stack_or_vector([scores]) for name, scores in self._scores(X).items()}

    def predict_proba(self, X: Any) -> dict[str, Floats]:
        """Return, for each task with classes, a column for each of `classes_[name]`."""
        scores = self._scores(X)
        return {name: probabilities(scores[name]) for name in self.classes_}


def stack_or_vector(columns: Iterable[NDArray]) -> NDArray:
    """Return a matrix, or a vector if there is only one column."""
    matrix = np.column_stack(list(columns))
    return matrix[:, 0] if matrix.shape[1] == 1 else matrix
