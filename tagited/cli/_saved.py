"""Reading new patients, and their labels, as a saved model's training patients were read."""

from argparse import Namespace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._estimators import load
from .._model import FittedTask, Model
from .._tables import FLAGS, THE_REST, MissingColumnError, check_systems, match_codes
from ..io import Cohort, Target
from ._console import note
from ._inputs import Inputs
from ._options import value_for
from ._schema import FileSchema


class SavedInputs(Inputs):
    """The inputs of a command that takes a saved model, which describes the files."""

    def __init__(self, args: Namespace) -> None:
        self.estimator = load(args.model).set_params(n_threads=args.threads)
        self.model: Model = self.estimator._model
        vocabulary = self.model.vocabulary
        schema = FileSchema.from_metadata(self.estimator.metadata_)
        super().__init__(args, vocabulary.patient, schema)
        self.modes = [mode.name for mode in vocabulary.code_modes]
        saved_systems = {mode.name: mode.system for mode in vocabulary.code_modes if mode.system}
        self.systems = saved_systems | self.systems
        check_systems(self.systems, self.modes)
        if any(mode.codes is None for mode in vocabulary.code_modes):
            raise ValueError(
                "The model was fitted on a tensor without labels, so it knows no codes."
            )
        self.covariates = [covariate.name for covariate in self.model.head.covariates]
        if self.covariates and not args.covariates:
            raise ValueError(f"The model needs --covariates with {self.covariates}.")

    def read_unlabelled(self) -> Cohort:
        return self._with_covariates(self._read_parts())

    def read_labelled(self) -> tuple[Cohort, dict[str, NDArray]]:
        """Return the cohort, and its labels for each of the model's tasks."""
        args = self.args
        tasks = self.model.head.tasks
        outcomes = [task.name for task in tasks]
        columns = args.target or outcomes
        if not tasks or any(task.is_on_codes for task in tasks):
            raise ValueError(
                "The model must predict outcomes of patients, and have no task on codes."
            )
        if len(columns) != len(tasks):
            raise ValueError(f"--target needs a column for each of {outcomes}.")
        if args.horizon is not None and not any(task.is_survival for task in tasks):
            raise ValueError("--horizon needs a model of a time to event.")
        cohort = self._read_parts()
        labels = {}
        for column, task in zip(columns, tasks, strict=True):
            # All the columns are in one table, so only the first join can add patients.
            cohort = self._with_target(cohort, task, column, columns)
            labels[task.name] = _encode_labels(task, cohort.targets[column])
        return self._with_covariates(cohort), labels

    def _with_target(
        self, cohort: Cohort, task: FittedTask, column: str, columns: list[str]
    ) -> Cohort:
        """Join one task's labels from `column`, which is one of all the tasks' `columns`."""
        positive = value_for(column, self.args.positive, columns)
        time = value_for(column, self.args.time, columns)
        saved_time = self.schema.times.get(task.name)
        if not time and self.has_column(self.labels, saved_time):
            time = saved_time
        kind: Any = "multiclass" if task.classes else "numeric"
        if len(task.spellings) == 2:
            kind = "binary"
            _, saved_positive = task.spellings
            is_plain_yes = FLAGS.get(saved_positive.lower())  # which a file may spell in any way
            if not (positive or is_plain_yes):
                positive = saved_positive
        if task.is_survival:
            kind = None if time else "binary"  # with a time, 2 may stand for a competing event
        cohort = cohort.with_labels(self.labels, column, kind=kind, positive=positive)
        return cohort.with_times(self.labels, column, time) if time else cohort

    def _read_parts(self) -> Cohort:
        """Read the tensor: its first parts from the events, and one more from each --side."""
        args = self.args
        parts = [[mode.name for mode in part] for part in self.model.vocabulary.parts]
        counts = self.model.vocabulary.count_columns
        n_first = len(parts) - len(args.side)  # how many parts the events hold
        if n_first < 1:
            raise ValueError(f"The model takes --side only for {parts[1:]}.")
        try:
            cohort = self._read_table(args.events, parts[:n_first], counts[0], given=args.count)
        except MissingColumnError as error:
            if n_first == 1:
                raise
            advice = f"If they are in other files, give --side for each of {parts[1:]}."
            raise MissingColumnError(f"{error} {advice}") from None
        if not len(cohort.X):
            raise ValueError(f"{args.events[0]} has no events, and no patients.")
        unused = [name for name in self.schema.chosen_by if name not in self.choosing_columns]
        if unused:
            note(f"The model was fitted on rows chosen by {', '.join(unused)}. These were not.")
        for n, path in enumerate(args.side, n_first):
            cohort = cohort.with_side(self._read_table(path, [parts[n]], counts[n]))
        return cohort

    def _read_table(
        self, paths: Any, parts: list[list[str]], saved: str | None, given: str | None = None
    ) -> Cohort:
        """Read some parts from one table.

        Their column of counts is the one `given`, or else the `saved` one. If the table lacks
        that, its column "count" stands in.
        """
        table = self.patient_table(paths)
        count = given or saved
        counts_rows = count == ""  # the fit had a column "count", and counted rows instead
        has_count = given or self.has_column(table, count)
        if not (counts_rows or has_count) and self.has_column(table, "count"):
            count = "count"  # as `cohort` writes it
            note(f"{table.sources[0]}: adding up the column count")
        return self.read_events(table, list(chain(*parts)), count, parts=parts)

    def _with_covariates(self, cohort: Cohort) -> Cohort:
        """Join each covariate as the type it had in training, and note missing or new values."""
        covariates = self.model.head.covariates
        if not covariates:
            return cohort
        text = [covariate.name for covariate in covariates if covariate.categories]
        numeric = [name for name in self.covariates if name not in text]
        table = self.patient_table(self.args.covariates)
        cohort = cohort.with_covariates(table, self.covariates, text=text, numeric=numeric)
        for covariate in covariates:
            n_known, n_outliers, _ = covariate.count_outliers(cohort.X.covariates[covariate.name])
            count = len(cohort.X) - n_known + n_outliers
            if count:
                note(f"Patients whose {covariate.name} is missing or new to the model: {count:,}")
        return cohort


def _encode_labels(task: FittedTask, target: Target) -> NDArray:
    """Return a target in the form that the task was fitted on: its classes, or its scale."""
    if task.is_survival:
        if target.follow_up is None:
            raise ValueError(f"{task.name} is a time to event: name its times with --time COL.")
        return target.survival
    if task.classes is None:
        if task.is_logged and (target.values < 0).any():
            raise ValueError(f"{task.name} has a negative value, but was fitted with --log-target.")
        return np.log1p(target.values) if task.is_logged else target.values
    # With more classes than the model's two, the reader calls all the others "not POSITIVE".
    rest = THE_REST.format(task.spellings[-1]).casefold()
    if target.classes[0].casefold() == rest != task.spellings[0].casefold():
        raise ValueError(f"{task.name} has other classes than the model's, {task.spellings}.")
    if target.kind == "binary":
        places = np.nan_to_num(target.values).astype(int)
    else:
        places = match_codes(target.values, task.spellings)
        is_new = (places < 0) & target.labeled
        if is_new.any():
            value = target.values[is_new.argmax()]
            raise ValueError(f"{task.name} holds {value!r}, but its classes are {task.spellings}.")
    return np.ma.masked_array(np.array(task.classes)[places], ~target.labeled)
