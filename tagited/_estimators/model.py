"""What any fitted model can do: project, describe itself and be saved."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._solvers.code_tasks import project_codes
from .._solvers.layout import split_scale
from .._solvers.shard import Shard, poisson, project_new
from .._tensor import CountTensor, as_tensor
from .parameters import Parameters, check_number
from .phenotypes import Phenotype, describe
from .saving import save
from .vocabulary import UnknownCodesWarning, Vocabulary


class Model(TransformerMixin, Parameters):
    """A nonnegative CP model of counts. `PoissonCP` describes its parameters and attributes."""

    vocabulary_: Vocabulary
    weights_: NDArray[np.float64]
    factors_: list[NDArray[np.float64]]
    side_weights_: NDArray[np.float64] | None
    side_factor_: NDArray[np.float64] | None
    phenotype_names_: list[str]
    prevalence_: NDArray[np.float64]
    projection_prior_: float

    def transform(self, X: Any, mode: int | str = 0) -> NDArray[np.float64]:
        """Return each patient's events by phenotype, of shape (patients, n_components).

        Each patient is solved alone, with the code factors fixed. With a code `mode`, return the
        events by phenotype of each of X's codes in that mode, new codes included.
        """
        check_is_fitted(self)
        return self._loadings(as_tensor(X), self.vocabulary_.mode_number(mode))

    def known_events(self, X: Any) -> NDArray[np.float64]:
        """Return each patient's events whose codes all occurred in training; no others count."""
        check_is_fitted(self)
        return _events(self._seen(as_tensor(X)))

    def log_likelihood(self, X: Any) -> float:
        """Return Σ x log m − m per known event, with each patient's projected loadings."""
        check_is_fitted(self)
        X = self._seen(as_tensor(X))
        shard = Shard.unlabelled(X, self.vocabulary_.layout.rows(X), self.n_threads)
        if not shard.events.any():
            raise ValueError("X has no event with codes that the model knows.")
        shard = shard.with_loadings(self._project(X), np.float64)
        return -poisson(shard, self._table()) / float(shard.events.sum())

    def phenotypes(
        self, descriptions: Mapping[Any, Any] | None = None, top: int = 10
    ) -> list[Phenotype]:
        """Return each phenotype with its `top` codes in each mode.

        `descriptions` maps codes to text, or each mode's name to such a mapping.
        """
        check_is_fitted(self)
        check_number("top", top, 0, kind=Integral)
        return describe(
            self, self._effects(), dict({} if descriptions is None else descriptions), top
        )

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the phenotypes' names: the seeds', then numbers, then the background."""
        check_is_fitted(self)
        return np.array(self.phenotype_names_, dtype=object)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without any patient's id or row. `tagited.load` reads it back."""
        check_is_fitted(self)
        self._check_parameters()
        save(self, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.input_tags.three_d_array = True
        return tags

    def _effects(self) -> dict[str, NDArray]:
        """Return, by output, the change in score for one standard deviation of each phenotype."""
        return {}

    def _table(self) -> NDArray[np.float64]:
        parts = list(self.factors_[1:])
        if self.side_factor_ is not None and self.side_weights_ is not None:
            shares = split_scale(np.stack([self.weights_, self.side_weights_]))[1]
            parts = [parts[0] * shares[0], *parts[1:], self.side_factor_ * shares[1]]
        return self.vocabulary_.layout.stacked(parts)

    def _aligned(self, X: CountTensor, keep: int | None = None) -> CountTensor:
        self._check_size(self.vocabulary_, len(X))
        return self.vocabulary_.aligned(X, type(self).__name__, keep)

    def _seen(self, X: CountTensor) -> CountTensor:
        """Return X without the events that no phenotype can produce."""
        X, table = self._aligned(X), self._table()
        seen = [np.asarray(table[span].any(axis=1)) for span in self.vocabulary_.layout.spans]
        if X.side is None:
            return _restricted(X, seen)
        return _restricted(X, seen[:-1]).with_side(_restricted(X.side, seen[-1:]))

    def _loadings(self, X: CountTensor, mode: int) -> NDArray[np.float64]:
        if mode:
            return self._project_codes(X, mode)
        known = self._aligned(X)
        ignored = _events(X).sum() - _events(known).sum() if _nnz(known) < _nnz(X) else 0
        if ignored:
            warnings.warn(
                f"{ignored:,.10g} of {_events(X).sum():,.10g} events have a code that the model "
                "does not know, and are ignored.",
                UnknownCodesWarning,
                stacklevel=4,
            )
        return self._project(known)

    def _project(self, X: CountTensor) -> NDArray[np.float64]:
        rows, dtype = self.vocabulary_.layout.rows(X), self.dtype or np.float64
        return project_new(X, rows, self._table(), self.projection_prior_, dtype, self.n_threads)

    def _project_codes(self, X: CountTensor, mode: int) -> NDArray[np.float64]:
        """Project the patients by the known codes, then all of X's codes by the patients."""
        own, known = self._aligned(X, keep=mode), X
        if X.labels is None and X.shape[mode] != self.vocabulary_.sizes[mode - 1]:
            shape = (len(X), *self.vocabulary_.layout.sizes)
            inside = X.codes[:, mode - 1] < shape[mode]
            known = CountTensor(X.coords[inside], X.counts[inside], shape)
            known = known if X.side is None else known.with_side(X.side)
        patients = self._project(self._aligned(known))
        if not patients.any():
            return np.zeros((own.shape[mode], len(self.weights_)))
        others = [patients, *self.factors_[1:mode], *self.factors_[mode + 1 :]]
        dtype = self.dtype or np.float64
        events = project_codes(own, mode, others, self.projection_prior_, dtype, self.n_threads)
        # A code's events grow with the cohort; the head knows them at the training cohort's size.
        n_trained = self.weights_.sum() + (
            0 if self.side_weights_ is None else self.side_weights_.sum()
        )
        return events * (n_trained / patients.sum())


def _restricted(X: CountTensor, seen: list[NDArray]) -> CountTensor:
    known = np.all([mask[codes] for mask, codes in zip(seen, X.codes.T, strict=True)], axis=0)
    return CountTensor(X.coords[known], X.counts[known], X.shape, modes=X.modes)


def _events(X: CountTensor) -> NDArray[np.float64]:
    return X.events if X.side is None else X.events + X.side.events


def _nnz(X: CountTensor) -> int:
    return X.nnz + (0 if X.side is None else X.side.nnz)
