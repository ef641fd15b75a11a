"""Phenotypes that predict a class."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._tensor import as_tensor
from .outcomes import Task
from .parameters import check_choice
from .supervised import Supervised, predictions, probabilities
from .targets import scored_labels


@dataclass(eq=False, repr=False)
class TaGiTeDClassifier(ClassifierMixin, Supervised):
    """Supervised Poisson CP decomposition for two or more classes, and one or more tasks.

    Parameters
    ----------
    loss : "log" or "hinge"
    method : "projected" or "joint"
        "projected" puts the loss on the loadings that a new patient would get. "joint" is the
        paper's method, which puts it on the training patients' own rows.
    guidance : "auto" or float
        The weight of the labels against the likelihood; 0 is unsupervised. "auto" chooses it on
        a fifth of the labelled rows.
    shareable : "auto" or bool
        Fit only what may be saved, so that a loaded model predicts exactly as this one: no code
        that fewer than 11 patients have, and no phenotype that is mostly one patient. "auto" does
        so for the default method and solver. Otherwise `save` leaves those out.
    class_weights : "balanced" or {class: weight}, optional
    mode : the position or name of the mode whose rows are labelled; 0 is the patient
    **others
        As for `PoissonCP`.

    Attributes
    ----------
    classes_ : array
        For a two-dimensional y: its column numbers if it holds only 0 and 1, as for scikit-learn's
        linear models, and otherwise a list with each column's classes.
    coef_, intercept_ : arrays of shape (outputs, features) and (outputs,)
        The head, on log1p of `transform(X)` and then the encoded covariates.
    output_names_ : list of str
    guidance_, guidance_trials_
        The strength used, and each candidate's (strength, validation_loss, likelihood_cost).
    **others
        As for `PoissonCP`.
    """

    _: KW_ONLY
    loss: str = "log"
    # Two of scikit-learn's checks ignore the positive_only tag and fit on negative numbers: those
    # of a parameter named class_weight, and of a decision_function that exists before the fit.
    # Hence this name, and `available_if` below. Our tests make both checks on counts.
    class_weights: Mapping[Any, float] | str | None = None
    mode: int | str = 0

    def fit(self, X: Any, y: Any, labeled: ArrayLike | None = None) -> Self:
        """Fit to one label per row, or a column per task in which labels may be missing.

        Rows where `labeled` is False shape the phenotypes, but their labels are never read.
        """
        self._fit_labelled(X, y, labeled)
        return self

    @property
    def classes_(self) -> NDArray | list[NDArray]:
        if self._is_multilabel:
            return np.arange(len(self.outcomes_))
        classes = [np.array(outcome.classes) for outcome in self.outcomes_]
        return classes[0] if len(classes) == 1 else classes

    @property
    def _is_multilabel(self) -> bool:
        return len(self.outcomes_) > 1 and all(o.classes == [0, 1] for o in self.outcomes_)

    @available_if(lambda model: hasattr(model, "outcomes_"))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the log-odds of the second class, or a column per output if there are several."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def predict(self, X: Any) -> NDArray:
        """Return the likeliest class, with a column per task if there are several."""
        scores = self._scores(X)
        columns = list(map(predictions, self.outcomes_, scores))
        if len({column.dtype.kind == "U" for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def predict_proba(self, X: Any) -> NDArray[np.float64] | list[NDArray[np.float64]]:
        """Return a column for each of `classes_`; if that is a list, an array for each task."""
        arrays = [probabilities(scores) for scores in self._scores(X)]
        if self._is_multilabel:
            return np.column_stack([array[:, 1] for array in arrays])
        return arrays[0] if len(arrays) == 1 else arrays

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy."""
        check_is_fitted(self)
        labels = scored_labels(as_tensor(X), y, sample_weight, self.outcomes_[0].mode)
        return super().score(X, *labels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn's own test data are Gaussian blobs, not counts.
        tags.classifier_tags.poor_score = tags.classifier_tags.multi_label = True
        return tags

    def _tasks(self, names: list[str]) -> dict[str, Task]:
        check_choice("loss", self.loss, ("log", "hinge"))
        return dict.fromkeys(names, Task(self.loss, self.mode, self.class_weights))
