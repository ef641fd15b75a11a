"""What a model predicts, and the linear head that does so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax

from .. import _kernels as kernels
from .._kernels import Rows
from .._tensor import is_missing, text_of
from .._types import Floats
from .covariates import Covariate, contrasts_of
from .losses import LOSSES, Baseline
from .vocabulary import Value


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
    baseline: Baseline | None = None  # of a time to event
    horizon: float | None = None  # the time by which its risk is stated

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
        """Return the likeliest classes, values or log hazards, from (rows, outputs) scores."""
        if self.classes is None:
            return scores[:, 0] if self.baseline else self.expectations(scores)[:, 0]
        return np.array(self.classes)[probabilities(scores).argmax(axis=1)]

    def expectations(self, scores: NDArray) -> Floats:
        """Return (rows, outputs): each class's probability, the value, or the horizon's risk."""
        if self.baseline:
            return self.risks(scores, self.horizon)
        if self.classes is None:
            return LOSSES[self.loss].inverse_link(scores)
        return probabilities(scores)[:, -scores.shape[1] :]

    def risks(self, scores: NDArray, times: Any) -> Floats:
        """Return (rows, times): the probability of the event by each time."""
        assert self.baseline
        times, last = np.asarray(times, float).ravel(), self.baseline.times[-1]
        if not ((times >= 0) & (times <= last)).all():
            raise ValueError(
                f"Times must be from 0 to {last:g}, where follow-up ended in training."
            )
        return -np.expm1(-LOSSES[self.loss].inverse_link(scores) * self.baseline.at(times))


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
    def is_risk(self) -> bool:
        """Whether its expectation is a probability."""
        return self.is_class or self.endpoint.baseline is not None

    @property
    def title(self) -> str:
        return f"{self.endpoint.name} = {self.spelling}" if self.is_class else self.endpoint.name

    @property
    def key(self) -> tuple[str, Any]:
        """What two fits agree on, even if one of them met fewer classes."""
        return self.endpoint.name, self.label

    def truth(self, column: NDArray) -> NDArray:
        """Return the labels as numbers: 1 and 0 for the class and the rest; NaN if unknown."""
        values = np.ma.getdata(column) == self.label if self.is_class else np.ma.getdata(column)
        kind = complex if np.iscomplexobj(values) else float  # as signed times may be
        return np.where(is_missing(column), np.nan, values).astype(kind)


class Features(NamedTuple):
    """What a head reads, side by side: sparse phenotypes' columns, and then all the others."""

    sparse: Rows
    dense: Floats

    @classmethod
    def of(cls, loadings: Rows | NDArray, scales: NDArray | None, others: NDArray) -> Self:
        """Take log1p of the loadings, with each row scaled if they are sparse."""
        if not isinstance(loadings, Rows):
            return cls(Rows.empty(len(others)), np.hstack([np.log1p(loadings), others]))
        logs = loadings.with_counts(np.log1p(loadings.counts))
        return cls(logs if scales is None else logs.scaled(scales), others)

    def times(self, coef: NDArray, n_threads: int = 1) -> Floats:
        """No row's sum depends on its batch."""
        on_sparse, on_dense = coef[: self.sparse.n_codes], coef[self.sparse.n_codes :]
        dense = np.einsum("pf,f->p", self.dense, on_dense)
        return kernels.matvec(self.sparse, on_sparse, n_threads) + dense

    def toarray(self) -> Floats:
        return np.hstack([self.sparse.matrix.toarray(), self.dense])


@dataclass(frozen=True, eq=False)
class Head(Value):
    """A linear model on log1p of the loadings, volume and the covariates. It may be empty."""

    endpoints: Sequence[Endpoint]
    volume_steps: Mapping[str, tuple[str, float]]  # as `Counting` gives them
    covariates: Sequence[Covariate]
    coef: Floats  # (outputs, rank + `other_columns`)
    intercept: Floats  # (outputs,)
    effects: Floats  # (outputs, rank): of one standard deviation of each phenotype
    # (outputs, rank + `other_effects`, 2): 95% intervals, or NaN where no honest one is known
    intervals: Floats
    # (outputs, rank): a typical member's feature, in those standard deviations; NaN if unknown
    member_levels: Floats
    length_power: float = 0.0  # of the `length_scales` of the phenotypes' features
    has_patient_weights: bool = False  # whether it was fitted with `sample_weight`

    @property
    def other_effects(self) -> tuple[list[str], Floats]:
        """The names of the effects of volume and the covariates, and (outputs, those) values."""
        names, contrasts = contrasts_of(self.volume_steps, self.covariates)
        return names, self.coef[:, self.effects.shape[1] :] @ contrasts.T

    @cached_property
    def outputs(self) -> list[Output]:
        return [output for endpoint in self.endpoints for output in endpoint.outputs]

    @property
    def other_columns(self) -> list[str]:
        """The names of the features after the phenotypes."""
        return [*self.volume_steps, *(name for each in self.covariates for name in each.columns)]

    def scores(self, endpoint: Endpoint, features: Features) -> Floats:
        """Return (rows, the endpoint's outputs)."""
        rows = [k for k, output in enumerate(self.outputs) if output.endpoint.name == endpoint.name]
        return np.column_stack([self.intercept[k] + features.times(self.coef[k]) for k in rows])


def probabilities(scores: NDArray) -> Floats:
    """Return (rows, classes) from the log-odds of the second class, or of each against the rest."""
    if scores.shape[1] == 1:
        return expit(np.hstack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)
