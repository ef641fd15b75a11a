"""A score as a sum of contributions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._display import SHOWN_ROWS, bar_plot, html_table, make_frame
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
        return make_frame(self.names, self.contributions, self.ids)

    def plot(self, row: int | None = None, axes: Any = None) -> Any:
        """Draw one row's contributions above the mean row's, or else each column's spread."""
        if row is None:
            spreads = self.contributions.std(axis=0)
            return bar_plot(self.names, spreads, "Spread of contribution", axes)
        excess = self.contributions[row] - self.contributions.mean(axis=0)
        return bar_plot(self.names, excess, "Contribution, less the mean", axes)

    def _repr_html_(self) -> str:
        columns = np.argsort(-self.contributions.std(axis=0), kind="stable")[:8]
        rows = zip(self.ids[:SHOWN_ROWS], self.contributions[:, columns].tolist(), strict=False)
        header = ["", *(self.names[i] for i in columns)]
        return html_table(header, [[row_id, *cells] for row_id, cells in rows])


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
