"""Phenotypes that predict a number."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._tensor import as_tensor
from .outcomes import Task
from .supervised import Supervised
from .targets import scored_labels


@dataclass(eq=False, repr=False)
class TaGiTeDRegressor(RegressorMixin, Supervised):
    """Supervised Poisson CP decomposition with the quadratic loss.

    The parameters and attributes are those of `TaGiTeDClassifier`, less the ones about classes.
    A skewed outcome such as expense is best given as log1p(y).
    """

    _: KW_ONLY
    mode: int | str = 0

    def fit(self, X: Any, y: Any, labeled: ArrayLike | None = None) -> Self:
        """Fit to one value per row, or a column per task in which values may be missing.

        Rows where `labeled` is False shape the phenotypes, but their values are never read.
        """
        self._fit_labelled(X, y, labeled)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the predicted values, with a column per task if there are several."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return R²."""
        check_is_fitted(self)
        labels = scored_labels(as_tensor(X), y, sample_weight, self.outcomes_[0].mode)
        return super().score(X, *labels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # scikit-learn's own test data are not counts
        return tags

    def _tasks(self, names: list[str]) -> dict[str, Task]:
        return dict.fromkeys(names, Task("quadratic", self.mode))
