"""Report: a fitted model, its cohort and its held-out accuracy, as text, tables and a page."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.utils.validation import check_is_fitted

from .._checks import requires_extra
from .._estimators import Supervised, read_records
from .._files import (
    LINES_PER_WRITE,
    csv_writer,
    replacing,
    text_writer,
    to_csv_field,
    write_all,
    write_csv,
)
from .._model import Phenotypes, Scoring, as_sparse, membership_thresholds
from .._small_groups import count_persons
from .._types import FilePath
from ..evaluation import KnownOutcomes, Validation, tabulate_patients
from ._accuracy import NOT_TRAINING_DATA, measure_accuracy
from ._cards import make_cards
from ._cooccurrence import check_cooccurrence
from ._findings import Findings
from ._wording import summarise

MIN_WRITTEN_WEIGHT = 0.001  # of a dense phenotype's code, in the CSV file
MISMATCH = 0.05  # how far the training patients' events may be from those that the model recorded
LOADINGS_LINE = "%s,%s,%.6g,%d\n"  # id, phenotype, events, member


class Report(Findings):
    """What `build_report` returns. Print it, or write it."""

    def __str__(self) -> str:
        return summarise(self)

    def write_page(self, path: FilePath) -> None:
        """Write one self-contained HTML page, with no id and no count of patients from 1 to 10."""
        with requires_extra("report"):
            from ._page import render_report
        write_all({Path(path): text_writer(render_report(self))})

    def write_phenotypes(self, path: FilePath) -> None:
        """Write CSV with a row for each code of each phenotype."""
        min_weight = 0 if self.model.model_.sparse else MIN_WRITTEN_WEIGHT
        rows = Phenotypes(self.phenotypes).rows(min_weight, [each.title for each in self.outputs])
        write_all({Path(path): csv_writer(rows)})

    def write_loadings(self, path: FilePath) -> None:
        """Write CSV with a row for each phenotype of each patient: its events, and if a member."""
        loadings = as_sparse(self.loadings)
        # A patient without any phenotype still gets a line, through one more column with no name.
        has_none = np.diff(loadings.indptr) == 0
        entries = hstack([loadings, csr_array(has_none[:, None])], "csr", float).tocoo()
        patients, phenotypes = entries.coords
        events = entries.data
        events[has_none[patients]] = 0  # they were ones only so as to be stored
        is_member = events >= membership_thresholds(self.loadings)[patients]
        ids = np.array(list(map(to_csv_field, self.X.ids.tolist())), object)
        names = np.array([*map(to_csv_field, self.model.phenotype_names_), ""], object)
        with (
            replacing(path, has_ids=True) as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            write_csv(file, [[self.X.modes[0], "phenotype", "events", "member"]])
            for start in range(0, entries.nnz, LINES_PER_WRITE):
                rows = slice(start, start + LINES_PER_WRITE)
                columns = (
                    ids[patients[rows]],
                    names[phenotypes[rows]],
                    events[rows],
                    is_member[rows],
                )
                lines = zip(*(column.tolist() for column in columns), strict=True)
                file.write("".join([LOADINGS_LINE % line for line in lines]))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return this report, and a copy of its model, with new names for some phenotypes."""
        model = copy.copy(self.model).rename_phenotypes(names)
        pairs = zip(self.cards, model.phenotype_names_, strict=True)
        cards = [
            replace(card, phenotype=replace(card.phenotype, name=name)) for card, name in pairs
        ]
        return replace(self, model=model, cards=cards)


def write_validation_page(
    validation: Validation, path: FilePath, title: str = "Validation"
) -> None:
    """Write what `validate` returned as one page, under the same rules as a report's."""
    with requires_extra("report"):
        from ._page import render_validation
    write_all({Path(path): text_writer(render_validation(validation, title))})


def build_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    labeled: Any = None,
    sample_weight: Any = None,
    descriptions: Mapping[Any, Any] | None = None,
    account: Any = None,
    title: str = "Phenotype report",
    remark: str = "",
    random_state: int = 0,
) -> Report:
    """Describe a supervised model, and measure its settings on held-out patients.

    The model stays as it is. A copy with the same settings, a copy without guidance and two
    baselines are fitted on three quarters of the labelled patients, and tested on the rest.

    Parameters
    ----------
    model : a fitted supervised estimator
    X, y, labeled, sample_weight : what it was fitted on. For other patients, see `validate`.
    descriptions : as for `model.phenotypes`
    account : the cohort's `Account`, optional
    title, remark : text for the top of the page
    random_state : the seed of the held-out quarter
    """
    check_is_fitted(model)
    if not isinstance(model, Supervised):
        raise TypeError("A report needs a model with an outcome. Try model.phenotypes().")
    fitted = model._model
    records = read_records(fitted, X, y, labeled, sample_weight)
    X = records.tensor
    scoring = Scoring(fitted, X)
    if not _are_training_patients(scoring):
        raise ValueError(NOT_TRAINING_DATA.format("patients"))

    all_outcomes = [KnownOutcomes.from_records(output, records) for output in fitted.head.outputs]
    accuracy, refit = measure_accuracy(model, records, scoring, all_outcomes, random_state)
    held_out_rows = refit.held_out if refit else np.empty(0, int)
    has_code = scoring.code_totals[held_out_rows].sign()
    cooccurrence_tests = check_cooccurrence(fitted, refit.model if refit else None, has_code)
    return Report(
        model=copy.copy(model),  # which a later fit of the caller's does not change
        X=X,
        y=records.outcomes,
        n_patients=count_persons(X._persons),
        loadings=scoring.loadings,
        cards=make_cards(scoring, descriptions, all_outcomes, cooccurrence_tests),
        accuracy=accuracy,
        characteristics=tabulate_patients(X, all_outcomes),
        account=account,
        title=title,
        remark=remark,
    )


def _are_training_patients(scoring: Scoring) -> bool:
    """Whether these patients are as many as the model's, and have its phenotypes' events."""
    model = scoring.model
    if model.record.n_patients not in (None, len(scoring.X)):  # None: it was not recorded
        return False
    # A phenotype's weight is its training patients' events, less those that were capped.
    events = as_sparse(scoring.loadings).sum(axis=0)
    lacks_events = events + 1 < (1 - MISMATCH) * model.weights.sum(axis=0)  # one event is noise
    return bool(lacks_events.sum() <= MISMATCH * len(events))
