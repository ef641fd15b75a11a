"""What every estimator does, and the unsupervised one."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import csr_array
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._blocks import Blocks, Local
from .._checks import check_whole
from .._model import (
    Model,
    Phenotypes,
    Scoring,
    Vocabulary,
    as_dense,
    check_size,
    find_members,
    held_back_likelihood,
    list_phenotypes,
    log_likelihood,
    project_mode,
    save_model,
    score_checked,
    split_scale,
)
from .._solvers import Records, Settings, Task, fit_model
from .._tensor import PATIENT_MODE, CountTensor, as_tensor
from .._types import FilePath, Floats
from .definitions import tabulate_definitions
from .parameters import add_parameter_docs, pack_parameters

# A file never sets these: `init` has patient rows, and the others belong to one run.
UNSAVED_PARAMETERS = {"init": None, "n_threads": None, "verbose": False, "allow_drift": False}


@dataclass(eq=False, repr=False)
class Estimator(TransformerMixin, BaseEstimator):
    """The fields are the constructor's arguments, which `parameters.py` describes."""

    n_components: int | str = 10
    _: KW_ONLY
    solver: str = "auto"
    init: Sequence[ArrayLike] | None = None
    max_iter: int = 1000
    max_inner_iter: int = 10
    tol: float = 1e-4
    min_weight: float | Sequence[float] = 0.0
    seeds: Mapping[str, Sequence[Any]] | None = None
    distinctness: float = 0.0
    allow_drift: bool = False
    dtype: DTypeLike | None = None
    n_threads: int | None = None
    random_state: Any = None
    verbose: bool | int = False

    def _settings(self) -> Settings:
        """Return the parameters, checked. Definitions are read only by a fit."""
        names = {field.name for field in fields(Settings)} - {"definitions"}
        return Settings(**{name: value for name, value in vars(self).items() if name in names})

    def _tasks_for(self, names: list[str]) -> dict[str, Task]:
        """Return the task for each of these outcomes."""
        return {}

    def _fit_blocks(
        self,
        records: Blocks[Records],
        vocabulary: Vocabulary,
        tasks: Mapping[str, Task],
        **changes: Any,
    ) -> Self:
        """Fit to blocks of patients, here or on a cluster, with any `changes` to the settings."""
        fit = fit_model(records, vocabulary, tasks, replace(self._settings(), **changes))
        self.metadata_: dict[str, Any] = {}
        self._set_model(fit.model, fit.loadings)
        stages = [stage for stage, stop in self.stops_ if stop == "max_iter"]
        if stages:
            message = f"The stage {stages[-1]!r} stopped at max_iter={self.max_iter}, short of tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _set_model(self, model: Model, training_loadings: Any = None) -> Self:
        """Take a fitted model, and publish its attributes.

        `training_loadings` is a function that returns the training patients' loadings, if known.
        """
        dtype = np.dtype(self.dtype or float).name
        self.model_ = replace(
            model, dtype=dtype, n_threads=self.n_threads, allow_drift=self.allow_drift
        )
        self._training_loadings = training_loadings
        self.weights_, *side_weights = model.part_weights
        self.side_weights_ = next(iter(side_weights), None)
        self.n_components_ = model.rank
        self.phenotype_names_ = model.names
        self.prevalence_ = model.prevalence
        self.projection_prior_ = model.prior
        self.history_ = model.record.history
        self.stops_ = model.record.stops
        self.objective_history_ = model.record.objectives
        self.converged_ = model.record.converged
        self.n_iter_ = len(model.record.objectives)
        self.n_features_in_ = model.vocabulary.code_modes[0].size
        return self

    # The factors are kept sparse, and made dense when they are asked for.

    @property
    def factors_(self) -> list[Floats]:
        check_is_fitted(self)
        code_factors = self.model_.dense_factors[: len(self.model_.vocabulary.parts[0])]
        if self._training_loadings is None:
            return [np.empty((0, self.n_components_)), *code_factors]
        check_size(self.n_components_, n_patients=self.model_.record.n_patients or 0)
        _, patient_factor = split_scale(self._training_loadings())
        patient_factor.flags.writeable = False
        return [patient_factor, *code_factors]

    @property
    def code_factors_(self) -> dict[str, Floats]:
        names = [mode.name for mode in self._model.vocabulary.code_modes]
        return dict(zip(names, self.model_.dense_factors, strict=True))

    @property
    def side_factor_(self) -> Floats | None:
        first, *sides = self._model.vocabulary.parts
        return self.model_.dense_factors[len(first)] if sides else None

    @property
    def feature_names_in_(self) -> NDArray:
        codes = self._model.vocabulary.code_modes[0].labels.astype(object)
        if not all(isinstance(code, str | None) for code in codes):
            raise AttributeError("The codes that this model was fitted on are not text.")
        return codes

    def transform(self, X: Any, mode: int | str = 0) -> Floats:
        """Return each patient's events by phenotype, of shape (patients, n_components).

        Each patient is projected alone, with the phenotypes fixed. With a code `mode`, return the
        events by phenotype of each of X's codes in that mode, new codes included.
        """
        mode = self._model.vocabulary.mode_number(mode)
        tensor = as_tensor(X)
        is_on_codes = mode != PATIENT_MODE
        if is_on_codes:
            loadings = project_mode(self._model, tensor, mode)
        else:
            loadings = as_dense(self._read(tensor, for_head=False).loadings)
        config = getattr(self, "_sklearn_output_config", {})
        if config.get("transform", get_config()["transform_output"]) != "pandas":
            return loadings
        import pandas as pd

        # scikit-learn keeps this index. Its own would be that of X's rows, whatever the mode.
        index = getattr(X, "index", None) if hasattr(X, "columns") and not is_on_codes else None
        if index is None and tensor.labels is not None:
            index = pd.Index(tensor.labels[mode], name=tensor.modes[mode])
        return pd.DataFrame(loadings, index)

    def members(self, X: Any) -> csr_array:
        """Return a sparse (patients, n_components) matrix of who has each phenotype.

        A member has a loading of at least 0.5. Of a dense phenotype, it must also be a tenth of
        their events.
        """
        return find_members(self._read(X, for_head=False).loadings)

    def known_events(self, X: Any) -> Floats:
        """Return each patient's events whose codes the fit knew."""
        return Scoring(self._model, as_tensor(X)).known.all_events

    def log_likelihood(self, X: Any) -> float:
        """Return Σ x log m − m per known event, with each patient's projected loadings."""
        return log_likelihood(self._read(X, for_head=False, warn=False))

    def phenotypes(
        self, descriptions: Mapping[Any, Any] | None = None, top: int = 10
    ) -> Phenotypes:
        """Return each phenotype with its `top` codes in each mode.

        `descriptions` maps codes to text, or each mode's name to such a mapping.
        """
        check_whole("top", top, 0)
        return list_phenotypes(self._model, descriptions, top)

    def rename_phenotypes(self, names: Mapping[str, str]) -> Self:
        """Give phenotypes new names, as in {"phenotype 3": "Heart failure"}, with no refit."""
        return self._set_model(self._model.with_names(names), self._training_loadings)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Return the phenotypes' names: the seeds', then numbers, then the background."""
        return np.array(self._model.names, dtype=object)

    def save(self, path: FilePath) -> None:
        """Write the model, for `tagited.load` to read.

        The file has no patient's id or row, no name or weight of a code that fewer than 11
        patients have, and no phenotype that is mostly one patient.
        """
        model = self._model
        parameters = self.get_params(deep=False) | UNSAVED_PARAMETERS
        if parameters.get("definitions") is not None:
            parameters["definitions"] = tabulate_definitions(model.shareable())
        if seeds := self._settings().seeds:
            parameters["seeds"] = _drop_rare_seeds(seeds, model.vocabulary)
        if self.dtype is not None:
            parameters["dtype"] = model.dtype
        if not isinstance(self.random_state, int | np.integer):
            parameters["random_state"] = None
        # A user's subclass is saved as the class of ours that it derives from.
        kind = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(__package__))
        header = {"estimator": kind.__name__, "parameters": pack_parameters(parameters)}
        save_model(model, header | {"metadata": self.metadata_}, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @property
    def _model(self) -> Model:
        """The fitted model, with the present `n_threads` and `allow_drift`."""
        check_is_fitted(self)
        model = self.model_
        if (model.n_threads, model.allow_drift) == (self.n_threads, self.allow_drift):
            return model
        return replace(model, n_threads=self.n_threads, allow_drift=self.allow_drift)

    def _read(self, X: Any, for_head: bool = True, warn: bool = True) -> Scoring:
        """Return the `Scoring` of new patients, after checking them for drift."""
        return score_checked(self._model, as_tensor(X), for_head, warn)

    def _fit_tensor(
        self, X: CountTensor, outcomes: dict[str, NDArray], weights: NDArray | None = None
    ) -> Self:
        """Fit in this process, to outcomes and weights that are in the order of the tensor."""
        settings = self._settings()
        if not settings.is_sparse:
            check_size(settings.rank or 1, n_patients=len(X))
        records = Local(Records(X, outcomes, weights))
        return self._fit_blocks(records, Vocabulary.from_tensor(X), self._tasks_for(list(outcomes)))


@add_parameter_docs
class PoissonCP(Estimator):
    """Nonnegative CP decomposition of a count tensor by Poisson likelihood.

    Examples
    --------
    >>> X = [[4, 2, 0], [2, 1, 0], [0, 0, 3]]
    >>> PoissonCP(2, random_state=0).fit(X).transform([[2, 1, 5]]).round().tolist()
    [[3.0, 5.0]]
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decompose X: a CountTensor, or a dense or sparse array of any order from 2."""
        return self._fit_tensor(as_tensor(X), {})

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-probability of events that were held back from each patient.

        Unlike `log_likelihood`, it falls once the rank is too high, so it can choose one.
        """
        return held_back_likelihood(self._read(X, for_head=False, warn=False))


def _drop_rare_seeds(seeds: Mapping[str, Sequence], vocabulary: Vocabulary) -> dict:
    """Return the seeds without the codes that a file may not name, or any seed left empty."""
    unsaved = np.concatenate([mode.unsaved for mode in vocabulary.code_modes])
    kept = {
        name: [code for code in codes if not unsaved[vocabulary.find(code)]]
        for name, codes in seeds.items()
    }
    return {name: codes for name, codes in kept.items() if codes}
