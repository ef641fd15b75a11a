"""All that a report says, as data."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .._estimators import Supervised
from .._model import Loadings, Output, Phenotype
from .._tensor import CountTensor
from ._accuracy import Accuracy
from ._cards import Card


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """A fitted estimator with its cohort. `accuracy` has an entry for each of its outputs."""

    model: Supervised
    X: CountTensor
    y: dict[str, NDArray]
    n_patients: int  # rows with one id count once
    loadings: Loadings
    cards: list[Card]
    accuracy: list[Accuracy]
    characteristics: list[list[str]]  # a header, and then rows of text
    account: Any
    title: str
    remark: str

    @property
    def outputs(self) -> list[Output]:
        return self.model.model_.head.outputs

    @property
    def phenotypes(self) -> list[Phenotype]:
        """The cards' phenotypes, which name no code that only 1 to 10 patients have."""
        return [card.phenotype for card in self.cards]
