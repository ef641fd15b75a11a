"""Report: a fitted model, its cohort and its held-out accuracy, as text, tables and a page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._estimators.phenotypes import Phenotype
from .._estimators.targets import target_columns
from .._extras import requires_extra
from .._files import replacing
from .._spreadsheets import write_csv
from .._tensor import CountTensor, as_tensor
from ._accuracy import Accuracy, measure
from ._outputs import Output, outputs_of, unlabelled
from ._privacy import without_rare_codes
from ._wording import summary

if TYPE_CHECKING:
    from ..io import Account

MAX_CODES = 100  # for each phenotype and mode
LEAST_WEIGHT = 0.001


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `build_report` returns. Print it, or write it.

    `phenotypes` names no code that only 1 to 10 patients have. `accuracy` has an entry for each
    of the model's outputs.
    """

    model: Any
    X: CountTensor
    y: dict[str, NDArray]
    phenotypes: list[Phenotype]
    accuracy: list[Accuracy]
    account: "Account | None"
    title: str
    remark: str

    @property
    def outputs(self) -> list[Output]:
        return outputs_of(self.model)

    def __str__(self) -> str:
        return summary(self)

    def write_page(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page, with no id and no count of patients from 1 to 10."""
        with requires_extra("report"):
            from ._page import render
        with replacing(path) as draft:
            draft.write_text(render(self), encoding="utf-8")

    def write_phenotypes(self, path: str | PathLike[str]) -> None:
        """Write CSV with a row for each code of each phenotype."""
        _write_rows(path, self._phenotype_rows())

    def write_loadings(self, path: str | PathLike[str]) -> None:
        """Write CSV with each patient's id and events by phenotype."""
        _write_rows(path, self._loading_rows(), has_ids=True)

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
        X = self.X
        ids = range(len(X)) if X.labels is None else X.labels[0].tolist()
        yield [X.modes[0], *self.model.phenotype_names_]
        for patient, loadings in zip(ids, np.asarray(self.model.transform(X)), strict=True):
            yield [patient, *(float(f"{loading:.6g}") for loading in loadings.tolist())]


def build_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    labeled: Any = None,
    descriptions: Mapping[Any, Any] | None = None,
    account: "Account | None" = None,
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
    if not hasattr(model, "outcomes_"):
        raise TypeError("A report needs a model with an outcome. Try model.phenotypes().")
    X, names = as_tensor(X), [outcome.name for outcome in model.outcomes_]
    modes = {outcome.name: outcome.mode for outcome in model.outcomes_}
    given, columns = target_columns(X, y, labeled, names, lambda name: modes.get(name, 0)), {}
    for outcome in model.outcomes_:
        column = given.get(outcome.name)
        if column is None or len(column) != X.shape[outcome.mode]:
            raise ValueError(f"y needs a column {outcome.name!r} of {X.shape[outcome.mode]} rows.")
        hidden = np.ma.getmaskarray(column)
        columns[outcome.name] = (
            unlabelled(np.ma.getdata(column), hidden) if hidden.any() else column
        )
    phenotypes = without_rare_codes(model.phenotypes(descriptions, MAX_CODES), model, X)
    accuracy = measure(model, X, columns, random_state)
    return Report(model, X, columns, phenotypes, accuracy, account, title, remark)


def _write_rows(
    path: str | PathLike[str], rows: Iterator[list[Any]], has_ids: bool = False
) -> None:
    with replacing(path, has_ids) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, rows)
