"""What a model predicts, and the linear head that does so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax

from .._tensor import is_missing, text_of
from .covariates import Covariate


@dataclass(frozen=True)
class Endpoint:
    """A task as fitted. Two classes make one output, and more make one each against the rest."""

    name: str
    loss: str
    mode: int
    classes: list[Any] | None = None
    class_names: list[str] | None = None  # how users spell the classes, if not as their values
    is_weighted: bool = False  # whether class weights have shifted the probabilities
    is_logged: bool = False  # whether the fit was to log1p of the outcome

    @property
    def spellings(self) -> list[str]:
        own = [text_of(c) if isinstance(c, float) else str(c) for c in self.classes or ()]
        return self.class_names or own

    @property
    def outputs(self) -> list["Output"]:
        if self.classes is None:
            return [Output(self, self.name)]
        if len(self.classes) == 2:
            return [Output(self, self.name, self.classes[1], self.spellings[1])]
        pairs = zip(self.classes, self.spellings, strict=True)
        return [Output(self, f"{self.name}={label}", label, spelling) for label, spelling in pairs]

    def predictions(self, scores: NDArray) -> NDArray:
        """Return the likeliest classes, or the values, from scores of shape (rows, outputs)."""
        if self.classes is None:
            return scores[:, 0]
        return np.array(self.classes)[probabilities(scores).argmax(axis=1)]

    def expectations(self, scores: NDArray) -> NDArray[np.float64]:
        """Return (rows, outputs): each class's probability, or the value."""
        return scores if self.classes is None else probabilities(scores)[:, -scores.shape[1] :]


@dataclass(frozen=True)
class Output:
    """One score of an endpoint: a number, or the log-odds of the class `label`."""

    endpoint: Endpoint
    name: str
    label: Any = None
    spelling: str = ""

    @property
    def is_class(self) -> bool:
        return self.label is not None

    @property
    def title(self) -> str:
        return f"{self.endpoint.name} = {self.spelling}" if self.is_class else self.endpoint.name

    @property
    def key(self) -> tuple[str, Any]:
        """What two fits agree on, even if one of them met fewer classes."""
        return self.endpoint.name, self.label

    def truth(self, column: NDArray) -> NDArray[np.float64]:
        """Return the outcome's values, or 1 and 0 for the class and the rest; NaN if unknown."""
        values = np.ma.getdata(column) == self.label if self.is_class else np.ma.getdata(column)
        return np.where(is_missing(column), np.nan, values).astype(float)


@dataclass(frozen=True, eq=False)
class Head:
    """A linear model on log1p of the loadings and on the covariates. Unsupervised, it is empty."""

    endpoints: Sequence[Endpoint]
    covariates: Sequence[Covariate]
    coef: NDArray[np.float64]  # (outputs, rank + the covariates' columns)
    intercept: NDArray[np.float64]  # (outputs,)
    effects: NDArray[np.float64]  # (outputs, rank): of one standard deviation of each phenotype

    @property
    def outputs(self) -> list[Output]:
        return [output for endpoint in self.endpoints for output in endpoint.outputs]

    @property
    def covariate_columns(self) -> list[str]:
        return [name for covariate in self.covariates for name in covariate.columns]

    def scores(self, endpoint: Endpoint, features: NDArray) -> NDArray[np.float64]:
        """Return (rows, the endpoint's outputs). No row's sum depends on its batch."""
        own = [k for k, output in enumerate(self.outputs) if output.endpoint.name == endpoint.name]
        return np.column_stack([self.intercept[k] + (features * self.coef[k]).sum(1) for k in own])


def features_of(events: NDArray, covariates: NDArray) -> NDArray[np.float64]:
    """Return what a head reads: log1p of the events by phenotype, the covariates and a one."""
    return np.hstack([np.log(1 + events), covariates, np.ones((len(events), 1))])


def probabilities(scores: NDArray) -> NDArray[np.float64]:
    """Return (rows, classes) from the log-odds of the second class, or of each against the rest."""
    if scores.shape[1] == 1:
        return expit(np.hstack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)
