"""What any fitted model can do: project, describe itself and be saved."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._solvers.code_tasks import project_codes
from .._solvers.layout import TINY, split_scale
from .._solvers.shard import Shard, poisson, project_new
from .._tensor import CountTensor, as_tensor
from .covariates import is_far_above
from .parameters import Parameters, check_number
from .phenotypes import Phenotype, describe
from .saving import save
from .vocabulary import UnknownCodesWarning, Vocabulary, all_events, restricted


class Model(TransformerMixin, Parameters):
    """A nonnegative CP model of counts. `PoissonCP` describes its parameters and attributes."""

    vocabulary_: Vocabulary
    weights_: NDArray[np.float64]
    factors_: list[NDArray[np.float64]]
    side_weights_: NDArray[np.float64] | None
    side_factor_: NDArray[np.float64] | None
    phenotype_names_: list[str]
    prevalence_: NDArray[np.float64]
    dominated_: NDArray[np.bool_]
    projection_prior_: float

    def transform(self, X: Any, mode: int | str = 0) -> NDArray[np.float64]:
        """Return each patient's events by phenotype, of shape (patients, n_components).

        Each patient is solved alone, with the code factors fixed. With a code `mode`, return the
        events by phenotype of each of X's codes in that mode, new codes included.
        """
        check_is_fitted(self)
        tensor, mode = as_tensor(X), self.vocabulary_.mode_number(mode)
        loadings = self._loadings(tensor, mode)
        config = getattr(self, "_sklearn_output_config", {})
        if config.get("transform", get_config()["transform_output"]) != "pandas":
            return loadings
        import pandas as pd

        # scikit-learn keeps this index. Its own would be that of X's rows, whatever the mode.
        index = getattr(X, "index", None) if not mode and hasattr(X, "columns") else None
        if index is None and tensor.labels is not None:
            index = pd.Index(tensor.labels[mode], name=tensor.modes[mode])
        return pd.DataFrame(loadings, index)

    def known_events(self, X: Any) -> NDArray[np.float64]:
        """Return each patient's events whose codes are all in some phenotype; no others count."""
        check_is_fitted(self)
        return all_events(restricted(self._aligned(as_tensor(X)), self._usable_codes()))

    def log_likelihood(self, X: Any) -> float:
        """Return Σ x log m − m per known event, with each patient's projected loadings."""
        check_is_fitted(self)
        X = restricted(self._checked(as_tensor(X), warn=False), self._usable_codes())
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
        """Write the model, for `tagited.load` to read.

        The file has no patient's id or row, no name or weight of a code that fewer than 11
        patients have, and no phenotype that is mostly one patient.
        """
        check_is_fitted(self)
        self._check_parameters()
        save(self._shareable(), path)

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
        weights = self.weights_ + (0 if self.side_weights_ is None else self.side_weights_)
        return self.vocabulary_.layout.stacked(parts) * (weights > 0)

    def _shareable(self) -> Self:
        """Return the model that a file may hold."""
        model, vocabulary = copy.copy(self), self.vocabulary_
        model.vocabulary_, model.factors_ = vocabulary.without_rare_names(), list(self.factors_)
        model.weights_ = self.weights_ * ~self.dominated_
        model.prevalence_ = np.where(self.dominated_, 0, self.prevalence_)
        hidden = [
            names == np.array(None)
            for names in map(model.vocabulary_.names, range(1, len(vocabulary.modes)))
        ]

        def trimmed(factor: NDArray, weights: NDArray, rare: NDArray) -> tuple[NDArray, NDArray]:
            kept = factor * ~rare[:, None] * ~self.dominated_
            if np.array_equal(kept, factor):
                return factor, weights
            return normalised(kept, kept @ weights), weights * kept.sum(axis=0)

        for mode in range(1, vocabulary.order):
            model.factors_[mode], model.weights_ = trimmed(
                self.factors_[mode], model.weights_, hidden[mode - 1]
            )
        if self.side_factor_ is not None and self.side_weights_ is not None:
            model.side_factor_, model.side_weights_ = trimmed(
                self.side_factor_, self.side_weights_, hidden[-1]
            )
        if self.seeds and vocabulary.rare:
            rows = vocabulary.layout.stacked([rare[:, None] for rare in hidden])[:, 0]
            model.seeds = {
                name: common
                for name, codes in self.seeds.items()
                if (common := [code for code in codes if not rows[vocabulary.row_of(code)]])
            }
        return model

    def _aligned(self, X: CountTensor, keep: int | None = None) -> CountTensor:
        self._check_size(self.vocabulary_, len(X))
        return self.vocabulary_.aligned(X, type(self).__name__, keep)

    def _usable_codes(self) -> list[NDArray[np.bool_]]:
        """Return, for each code mode, which codes some phenotype can produce."""
        table = self._table()
        return [np.asarray(table[span].any(axis=1)) for span in self.vocabulary_.layout.spans]

    def _loadings(self, X: CountTensor, mode: int) -> NDArray[np.float64]:
        return self._project_codes(X, mode) if mode else self._project(self._checked(X))

    def _checked(self, X: CountTensor, warn: bool = True) -> CountTensor:
        """Return X over the model's codes, unless too few of its own are among them."""
        aligned, unread = self._unread(X)
        self._check_unread(unread, lambda: self._unknown_codes(X), warn)
        return aligned

    def _unread(self, X: CountTensor) -> tuple[CountTensor, NDArray[np.float64]]:
        """Return X over the model's codes, and the sums that `_check_unread` takes."""
        aligned, events = self._aligned(X), all_events(X)
        known, has_events = all_events(restricted(aligned, self._usable_codes())), events > 0
        shares = 1 - known[has_events] / events[has_events]
        lost = events - all_events(aligned)
        n_ignored = lost[lost > 1e-12 * events].sum()
        return aligned, np.array([len(shares), shares.sum(), n_ignored, events.sum()])

    def _unknown_codes(self, X: CountTensor) -> Counter[str]:
        return self.vocabulary_.unknown_codes(X, self._usable_codes())

    def _check_unread(
        self, unread: NDArray, unknown_codes: Callable[[], Counter[str]], warn: bool = True
    ) -> None:
        n_patients, total_share, n_ignored, n_events = unread
        expected = self.vocabulary_.unknown_share if self.weights_.any() else 1
        if is_far_above(total_share, n_patients, expected):
            commonest = ", ".join(code for code, _ in unknown_codes().most_common(5))
            raise ValueError(
                f"On average {total_share / n_patients:.0%} of a patient's events have a code that "
                f"the model does not know, where its training data would explain {expected:.0%}. "
                f"The commonest are {commonest}. Check the coding system and the roll-up."
            )
        if n_ignored and warn:
            warnings.warn(
                f"{n_ignored:,.10g} of {n_events:,.10g} events have a code that the model does not "
                "know, and are ignored.",
                UnknownCodesWarning,
                stacklevel=6,
            )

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
        patients = self._project(self._aligned(known))  # whose new codes are the point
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


def normalised(factor: NDArray, code_events: NDArray) -> NDArray[np.float64]:
    """Return columns that sum to one. An empty phenotype's holds the codes' overall shares."""
    factor = np.where(factor.any(axis=0), factor, code_events[:, None])
    return factor / np.maximum(factor.sum(axis=0), TINY)
