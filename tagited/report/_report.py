"""Report: a fitted model, its cohort and its held-out accuracy, as text, tables and a page."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from .._checks import requires_extra
from .._estimators import Supervised, target_columns
from .._files import csv_writer, text_writer, write_all
from .._tensor import as_tensor
from ._findings import Findings, measure
from ._privacy import without_rare_codes
from ._wording import summary

MAX_CODES = 100  # for each phenotype and mode
LEAST_WEIGHT = 0.001


class Report(Findings):
    """What `build_report` returns. Print it, or write it."""

    def __str__(self) -> str:
        return summary(self)

    def write_page(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page, with no id and no count of patients from 1 to 10."""
        with requires_extra("report"):
            from ._page import render
        write_all({Path(path): text_writer(render(self))})

    def write_phenotypes(self, path: str | PathLike[str]) -> None:
        """Write CSV with a row for each code of each phenotype."""
        write_all({Path(path): csv_writer(self._phenotype_rows())})

    def write_loadings(self, path: str | PathLike[str]) -> None:
        """Write CSV with each patient's id and events by phenotype."""
        write_all({Path(path): csv_writer(self._loading_rows())}, with_ids=[Path(path)])

    def _phenotype_rows(self) -> Iterator[list[Any]]:
        header = ["phenotype", "mode", "code", "description", "weight", "lift", "share"]
        yield [*header, "prevalence", *(f"effect on {output.title}" for output in self.outputs)]
        for phenotype in self.phenotypes:
            facts = [phenotype.share, phenotype.prevalence, *phenotype.effects.values()]
            for mode, codes in phenotype.codes.items():
                for code in codes:
                    if code.weight >= LEAST_WEIGHT:
                        yield [phenotype.name, mode, *code, *facts]

    def _loading_rows(self) -> Iterator[list[Any]]:
        yield [self.X.modes[0], *self.model.phenotype_names_]
        for patient, loadings in zip(
            self.X.ids.tolist(), self.model.model_.loadings(self.X), strict=True
        ):
            yield [patient, *(float(f"{loading:.6g}") for loading in loadings.tolist())]


def build_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    labeled: Any = None,
    descriptions: Mapping[Any, Any] | None = None,
    account: Any = None,
    title: str = "Phenotype report",
    remark: str = "",
    random_state: int = 0,
) -> Report:
    """Describe a supervised model, and measure its settings on held-out patients.

    The model stays as it is. A copy with the same settings, a copy without guidance and a model on
    the raw codes are fitted on three quarters of the labelled patients, and tested on the rest.

    Parameters
    ----------
    model : a fitted TaGiTeDClassifier, TaGiTeDRegressor or TaGiTeD
    X, y, labeled : what it was fitted on
    descriptions : as for `model.phenotypes`
    account : the cohort's `Account`, optional
    title, remark : text for the top of the page
    random_state : the seed of the held-out quarter
    """
    check_is_fitted(model)
    if not isinstance(model, Supervised):
        raise TypeError("A report needs a model with an outcome. Try model.phenotypes().")
    X, modes = as_tensor(X), {each.name: each.mode for each in model.model_.head.endpoints}
    columns = target_columns(X, y, labeled, list(modes), lambda name: modes.get(name, 0))
    for name, mode in modes.items():
        if len(columns.get(name, ())) != X.shape[mode]:
            raise ValueError(f"y needs a column {name!r} of {X.shape[mode]} rows.")
    phenotypes = without_rare_codes(model.phenotypes(descriptions, MAX_CODES), model.model_, X)
    accuracy = measure(model, X, columns, random_state)
    return Report(model, X, columns, phenotypes, accuracy, account, title, remark)
