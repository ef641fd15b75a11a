"""Report: a fitted model, its cohort and its held-out accuracy, as text, tables and a page."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from .._checks import requires_extra
from .._estimators import Supervised, patient_weights
from .._files import csv_writer, matrix_writer, text_writer, write_all
from .._model import Phenotypes, as_sparse, members_of
from .._solvers import Records
from .._tensor import as_tensor
from .._types import FilePath
from ..evaluation import Validation, known_outcomes, labels_for
from ._cards import make_cards
from ._findings import NOT_ITS_OWN, Findings, measure
from ._meeting import check_meetings
from ._privacy import without_rare_codes
from ._wording import summary

# Of a dense phenotype's mode, so many codes are listed, down to this weight.
MAX_DENSE_CODES, LEAST_DENSE_WEIGHT = 100, 0.001


class Report(Findings):
    """What `build_report` returns. Print it, or write it."""

    def __str__(self) -> str:
        return summary(self)

    def write_page(self, path: FilePath) -> None:
        """Write one self-contained HTML page, with no id and no count of patients from 1 to 10."""
        with requires_extra("report"):
            from ._page import render
        write_all({Path(path): text_writer(render(self))})

    def write_phenotypes(self, path: FilePath) -> None:
        """Write CSV with a row for each code of each phenotype."""
        least_weight = 0 if self.model.model_.sparse else LEAST_DENSE_WEIGHT
        rows = Phenotypes(self.phenotypes).rows(least_weight, [each.title for each in self.outputs])
        write_all({Path(path): csv_writer(rows)})

    def write_loadings(self, path: FilePath) -> None:
        """Write CSV with a row for each phenotype of each patient, and its events."""
        header = self.X.modes[0], "phenotype", "events"
        names = self.model.phenotype_names_
        writer = matrix_writer(header, self.X.ids.tolist(), names, self.loadings)
        write_all({Path(path): writer}, with_ids=[Path(path)])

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
    X, fitted = as_tensor(X), model.model_
    records = Records(X, labels_for(fitted, X, y, labeled), patient_weights(X, y, sample_weight))
    projected = fitted.project(X)
    loadings = as_sparse(projected)
    # Each phenotype's weight is its training patients' events, less those that were capped.
    is_short = loadings.sum(axis=0) < 0.95 * fitted.weights.sum(axis=0) - 1
    if fitted.record.n_patients not in (None, len(X)) or is_short.sum() > len(is_short) / 20:
        raise ValueError(NOT_ITS_OWN.format("patients"))
    accuracy, refit = measure(model, records, random_state)
    held_out = X[refit.is_held_out if refit else slice(0)]
    meetings = check_meetings(fitted, refit.model if refit else None, held_out)
    top = fitted.vocabulary.layout.n_codes if fitted.sparse else MAX_DENSE_CODES
    phenotypes = without_rare_codes(model.phenotypes(descriptions, top), fitted, X)
    outcomes = {
        output.name: known_outcomes(
            output, X, records.outcomes[output.endpoint.name], records.weights
        )
        for output in fitted.head.outputs
        if not output.endpoint.mode
    }
    cards = make_cards(fitted, X, members_of(projected), phenotypes, outcomes, meetings)
    return Report(model, X, records.outcomes, loadings, cards, accuracy, account, title, remark)
