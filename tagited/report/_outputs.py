"""What a model predicts, in one form for every estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._estimators.supervised import probabilities
from .._tensor import CountTensor, is_missing


@dataclass(frozen=True)
class Output:
    """A number, or the probability of the class `label`, which users spell `spelling`.

    With `logged`, the model was fitted on log1p of the outcome.
    """

    outcome: str
    mode: int
    label: Any = None
    spelling: str = ""
    logged: bool = False

    @property
    def is_class(self) -> bool:
        return self.label is not None

    @property
    def title(self) -> str:
        return f"{self.outcome} = {self.spelling}" if self.is_class else self.outcome

    @property
    def key(self) -> tuple[str, Any]:
        """What two fits agree on, even if one of them met fewer classes."""
        return self.outcome, self.label

    def truth(self, column: NDArray) -> NDArray[np.float64]:
        """Return the outcome's values, or 1 and 0 for the class and the rest; NaN if unknown."""
        values = column == self.label if self.is_class else column
        return np.where(is_missing(column), np.nan, values).astype(float)


def unlabelled(column: NDArray, rows: NDArray[np.bool_]) -> NDArray:
    """Return a column of labels with None in these rows."""
    return np.where(rows, np.array(None), column)


def outputs_of(model: Any) -> list[Output]:
    """Return an output for each row of `model.coef_`.

    Two entries of `model.metadata_` are read: "classes" gives the names of 0 and 1 by outcome,
    and "logged" lists the outcomes that were given as log1p.
    """
    outputs = []
    for outcome in getattr(model, "outcomes_", []):
        name, mode, labels = outcome.name, outcome.mode, outcome.classes
        if labels is None:
            outputs.append(Output(name, mode, logged=name in model.metadata_.get("logged", ())))
            continue
        pairs = list(zip(labels, spellings_of(model, outcome), strict=True))
        outputs += [Output(name, mode, *pair) for pair in pairs[-len(outcome.output_names) :]]
    return outputs


def spellings_of(model: Any, outcome: Any) -> list[str]:
    own = [f"{label:.15g}" if isinstance(label, float) else str(label) for label in outcome.classes]
    return model.metadata_.get("classes", {}).get(outcome.name, own)


def predicted(model: Any, X: CountTensor) -> dict[tuple[str, Any], NDArray[np.float64]]:
    """Return each output's probabilities or values, by `Output.key`."""
    scores = getattr(model, "decision_function", model.predict)(X)
    if isinstance(scores, dict):
        parts = list(scores.values())
    else:
        ends = np.cumsum([len(outcome.output_names) for outcome in model.outcomes_])
        parts = np.hsplit(scores.reshape(-1, ends[-1]), ends[:-1])
    columns: list[NDArray] = []
    for outcome, part in zip(model.outcomes_, parts, strict=True):
        if len(outcome.output_names) > 1:
            columns += [*probabilities(part).T]
        else:
            part = part.ravel()
            columns.append(part if outcome.classes is None else probabilities(part)[:, 1])
    return {o.key: column for o, column in zip(outputs_of(model), columns, strict=True)}
