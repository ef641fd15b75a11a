"""What a model predicts, and the linear head that does so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax

from .. import _kernels as kernels
from .._checks import check_choice
from .._kernels import Rows
from .._tables import is_missing, to_text
from .._tensor import PATIENT_MODE
from .._types import Floats, Label, NonNegative, Position
from .covariates import Covariate, list_contrasts
from .losses import LOSSES, BaselineHazard
from .vocabulary import FrozenValue


@dataclass(frozen=True)
class FittedTask:
    """A task as fitted. Two classes make one output, and more make one each against the rest."""

    name: str
    loss: str
    mode: Position
    classes: Annotated[list[Label], msgspec.Meta(min_length=2)] | None = None
    class_names: list[str] | None = None  # how users spell the classes, if not as their values
    is_weighted: bool = False  # whether class weights have shifted the probabilities
    is_logged: bool = False  # whether the fit was to log1p of the outcome
    baseline: BaselineHazard | None = None  # of a time to event
    horizon: NonNegative | None = None  # the time by which its risk is stated

    @property
    def is_survival(self) -> bool:
        return self.baseline is not None

    @property
    def is_on_codes(self) -> bool:
        """Whether it labels the codes of a mode, and not patients."""
        return self.mode != PATIENT_MODE

    @property
    def spellings(self) -> list[str]:
        """The classes as users spell them."""
        values = self.classes or ()
        return self.class_names or [to_text(c) if isinstance(c, float) else str(c) for c in values]

    @property
    def outputs(self) -> list["Output"]:
        """One for a number or a time, one for the second of two classes, or else one per class."""
        if self.classes is None:
            return [Output(self, self.name)]
        pairs = list(zip(self.classes, self.spellings, strict=True))
        if len(pairs) == 2:
            return [Output(self, self.name, *pairs[1])]
        return [Output(self, f"{self.name}={label}", label, spelling) for label, spelling in pairs]

    def predictions(self, scores: NDArray) -> NDArray:
        """Return the likeliest classes, values or log hazards, from (rows, outputs) scores."""
        if self.classes is None:
            return scores[:, 0] if self.is_survival else self.expectations(scores)[:, 0]
        return np.array(self.classes)[probabilities(scores).argmax(axis=1)]

    def expectations(self, scores: NDArray) -> Floats:
        """Return (rows, outputs): each class's probability, the value, or the horizon's risk."""
        if self.is_survival:
            return self.risks(scores, self.horizon)
        if self.classes is None:
            return LOSSES[self.loss].inverse_link(scores)
        return probabilities(scores)[:, -scores.shape[1] :]  # of two classes, only the second's

    def expectations_by_key(self, scores: NDArray) -> dict[tuple[str, Any], Floats]:
        """Return each column of `expectations` under its `Output.key`."""
        columns = self.expectations(scores).T
        return {output.key: columns[k] for k, output in enumerate(self.outputs)}

    def risks(self, scores: NDArray, times: Any) -> Floats:
        """Return (rows, times): the probability of the event by each time."""
        assert self.baseline
        times = np.asarray(times, float).ravel()
        last = self.baseline.times[-1]
        if not ((times >= 0) & (times <= last)).all():
            raise ValueError(
                f"Times must be from 0 to {last:g}, where follow-up ended in training."
            )
        return -np.expm1(-LOSSES[self.loss].inverse_link(scores) * self.baseline.at(times))


@dataclass(frozen=True)
class Output:
    """One score of a task: a number, or the log-odds of the class `label`."""

    task: FittedTask
    name: str
    label: Any = None
    spelling: str = ""

    @property
    def is_class(self) -> bool:
        return self.label is not None

    @property
    def is_risk(self) -> bool:
        """Whether its expectation is a probability."""
        return self.is_class or self.task.is_survival

    @property
    def title(self) -> str:
        return f"{self.task.name} = {self.spelling}" if self.is_class else self.task.name

    @property
    def key(self) -> tuple[str, Any]:
        """What identifies this output across fits, even if one of them met fewer classes."""
        return self.task.name, self.label

    def truth(self, column: NDArray) -> NDArray:
        """Return the labels as numbers: 1 and 0 for the class and the rest; NaN if unknown."""
        values = np.ma.getdata(column)
        if self.is_class:
            values = values == self.label
        kind = complex if np.iscomplexobj(values) else float  # as signed times may be
        return np.where(is_missing(column), np.nan, values).astype(kind)


class Features(NamedTuple):
    """What a head reads, side by side: sparse phenotypes' columns, and then all the others."""

    sparse: Rows
    dense: Floats

    @classmethod
    def from_loadings(
        cls, loadings: Rows | NDArray, others: NDArray, scales: NDArray | None = None
    ) -> Self:
        """Return log1p of the loadings, and the other columns. `scales` are for sparse rows."""
        if not isinstance(loadings, Rows):
            return cls(Rows.empty(len(others)), np.hstack([np.log1p(loadings), others]))
        logs = loadings.with_counts(np.log1p(loadings.counts))
        return cls(logs if scales is None else logs.scale_rows(scales), others)

    def matvec(self, coef: NDArray) -> Floats:
        """Return features @ coef, without BLAS, whose rounding of a row depends on its batch."""
        n_sparse = self.sparse.n_codes
        dense = np.einsum("pf,f->p", self.dense, coef[n_sparse:])
        return kernels.matvec(self.sparse, coef[:n_sparse], 1) + dense


@dataclass(frozen=True, eq=False)
class Head(FrozenValue):
    """A linear model on log1p of the loadings, volume and the covariates. It may be empty."""

    tasks: Sequence[FittedTask]
    # By term of volume: the change whose effect is reported, in words and as a number.
    volume_steps: Mapping[str, tuple[str, float]]
    covariates: Sequence[Covariate]
    coef: Floats  # (outputs, rank + `other_columns`)
    intercept: Floats  # (outputs,)
    effects: Floats  # (outputs, rank): of one standard deviation of each phenotype
    # (outputs, rank + `other_effects`, 2): 95% intervals, or NaN where none would be valid
    intervals: Floats
    # (outputs, rank): a typical member's feature, in those standard deviations; NaN if unknown
    member_levels: Floats
    volume_means: Floats  # each term's, over the labelled training patients; 0 if unknown
    length_power: float = 0.0  # of the `length_scales` of the phenotypes' features
    has_patient_weights: bool = False  # whether it was fitted with `sample_weight`

    @property
    def other_effects(self) -> tuple[list[str], Floats]:
        """The names of the effects of volume and the covariates, and (outputs, those) values."""
        names, contrasts = list_contrasts(self.volume_steps, self.covariates)
        _, rank = self.effects.shape
        return names, self.coef[:, rank:] @ contrasts.T

    @cached_property
    def outputs(self) -> list[Output]:
        return [output for task in self.tasks for output in task.outputs]

    @property
    def other_columns(self) -> list[str]:
        """The names of the features after the phenotypes."""
        return [*self.volume_steps, *(name for each in self.covariates for name in each.columns)]

    def find_output(self, name: str | None) -> int:
        """Return an output's position. The name may be left out if there is only one."""
        names = [output.name for output in self.outputs]
        if name is None and len(names) == 1:
            return 0
        check_choice("output", name, names)
        return names.index(str(name))

    def scores(self, task: FittedTask, features: Features) -> Floats:
        """Return the linear predictors of one task, of shape (rows, its outputs)."""
        rows = [k for k, output in enumerate(self.outputs) if output.task.name == task.name]
        return np.column_stack([self.intercept[k] + features.matvec(self.coef[k]) for k in rows])


def probabilities(scores: NDArray) -> Floats:
    """Return (rows, classes) from the log-odds of the second class, or of each against the rest."""
    if scores.shape[1] == 1:
        return expit(np.hstack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)
