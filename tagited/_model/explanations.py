"""A score as a sum of contributions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._display import bar_plot, html_table, make_frame
from .._types import Floats
from .scoring import Scoring, as_dense


class _Fields(NamedTuple):
    contributions: Floats
    intercept: float
    names: list[str]


class Explanation(_Fields):
    """A score is `intercept + contributions.sum(axis=1)`; `names` says what each column is."""

    ids: NDArray  # of the rows. It is no field, so that the result unpacks into three.

    def to_frame(self) -> Any:
        """Return the contributions as a pandas frame, indexed by the ids."""
        return make_frame(self.names, self.contributions, self.ids)

    def plot(self, row: int | None = None, axes: Any = None) -> Any:
        """Draw one row's contributions above the mean row's, or else each column's spread."""
        if row is None:
            spreads = self.contributions.std(axis=0)
            return bar_plot(self.names, spreads, "Spread of contribution", axes)
        excess = self.contributions[row] - self.contributions.mean(axis=0)
        return bar_plot(self.names, excess, "Contribution, less the mean", axes)

    def _repr_html_(self) -> str:
        """Show the eight columns that vary most."""
        columns = np.argsort(-self.contributions.std(axis=0), kind="stable")[:8]
        rows: Any = np.column_stack([self.ids.astype(object), self.contributions[:, columns]])
        return html_table(["", *(self.names[i] for i in columns)], rows)


def explain(scoring: Scoring, output: str | None) -> Explanation:
    """Split each row's score into a contribution for each of the head's features."""
    model = scoring.model
    k = model.head.find_output(output)
    mode = model.head.outputs[k].task.mode
    features = scoring.get_features(mode)
    contributions = np.hstack([as_dense(features.sparse), features.dense])
    contributions *= model.head.coef[k]
    names = model.names + model.head.other_columns
    explanation = Explanation(contributions, float(model.head.intercept[k]), names)
    explanation.ids = scoring.X._get_labels(mode)
    return explanation
