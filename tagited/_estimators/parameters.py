"""The parameters that every estimator has, and what they may be."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator

from .vocabulary import Vocabulary

MAX_RANK = 2_000
MAX_CODE_ENTRIES = 10**8  # rank × codes
MAX_PATIENT_ENTRIES = 2 * 10**9  # rank × patients, in one process
MAX_THREADS = 1_024


@dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):
    """The fields are the constructor's arguments; `PoissonCP` describes them."""

    n_components: int = 10
    _: KW_ONLY
    solver: str = "auto"
    init: Sequence[ArrayLike] | None = None
    max_iter: int = 1000
    max_inner_iter: int = 10
    tol: float = 1e-4
    min_weight: float | Sequence[float] = 0.0
    seeds: Mapping[str, Sequence[Any]] | None = None
    distinctness: float = 0.0
    dtype: DTypeLike | None = None
    n_threads: int | None = None
    random_state: Any = None
    verbose: bool | int = False

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, 1, MAX_RANK, Integral)
        check_choice("solver", self.solver, ("auto", "mu"))
        check_number("max_iter", self.max_iter, 1, kind=Integral)
        check_number("max_inner_iter", self.max_inner_iter, 1, 10_000, Integral)
        check_number("tol", self.tol, 0)
        check_number("distinctness", self.distinctness, 0)
        for bound in np.ravel(np.array(self.min_weight, dtype=object)):
            check_number("min_weight", bound, 0, 0.5)
        if self.dtype is not None:
            check_choice("dtype", np.dtype(self.dtype).name, ("float32", "float64"))
        if self.n_threads is not None and self.n_threads != -1:
            check_number("n_threads", self.n_threads, 1, MAX_THREADS, Integral)
        if self.seeds is not None and not isinstance(self.seeds, Mapping):
            raise ValueError("seeds must map each phenotype's name to a list of its codes.")
        if len(self.seeds or {}) + self._has_background > self.n_components:
            raise ValueError("n_components must cover the seeded phenotypes and the background.")
        if self.solver == "mu" and (self.seeds or self.distinctness or self._has_background):
            raise ValueError('seeds, distinctness and min_weight need solver="auto".')
        if self.init is not None and (self.seeds or self._has_background):
            raise ValueError("seeds and min_weight choose their own start, so init must be None.")

    def _check_size(self, vocabulary: Vocabulary, n_patients: int = 0) -> None:
        sizes = (
            ("codes", sum(vocabulary.sizes), MAX_CODE_ENTRIES),
            ("patients", n_patients, MAX_PATIENT_ENTRIES),
        )
        for name, size, limit in sizes:
            if size * self.n_components > limit:
                raise ValueError(
                    f"{size:,} {name} times rank {self.n_components:,} is above the limit of "
                    f"{limit:,}. Use fewer {name} or a lower rank."
                )

    @property
    def _has_background(self) -> bool:
        return bool(np.any(self.min_weight))

    def _rng(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)

    def _lower_bounds(self, vocabulary: Vocabulary) -> NDArray | None:
        """Return `min_weight` for each row of the table."""
        if not self._has_background:
            return None
        bounds, n_modes = np.ravel(self.min_weight), len(vocabulary.sizes)
        if len(bounds) not in (1, n_modes):
            raise ValueError(
                f"min_weight must be one number, or one for each of {n_modes} code modes."
            )
        parts = map(np.full, vocabulary.sizes, np.broadcast_to(bounds, n_modes).astype(float))
        return vocabulary.layout.stacked([part[:, None] for part in parts])[:, 0]

    def _seed_rows(self, vocabulary: Vocabulary, code_events: NDArray) -> tuple[NDArray, ...]:
        seeds = []
        for name, codes in (self.seeds or {}).items():
            if isinstance(codes, str) or not len(codes):
                raise ValueError(f"The seed {name!r} must be a list of codes, not {codes!r}.")
            rows = [vocabulary.row_of(code) for code in codes]
            for code, row in zip(codes, rows, strict=True):
                if not code_events[row]:
                    few = ", or fewer than 11 patients" * vocabulary.ignores_rare
                    raise ValueError(f"The code {code!r} of the seed {name!r} has no events{few}.")
            seeds.append(np.unique(rows))
        return tuple(seeds)

    def _start(self, vocabulary: Vocabulary, n_patients: int) -> list[NDArray] | None:
        if vocabulary.has_side and (self.solver == "mu" or self.init is not None):
            raise ValueError('A side matrix needs solver="auto" and init=None.')
        if self.init is None:
            return None
        if isinstance(self.init, str) or len(self.init) != vocabulary.order:
            raise ValueError(f"init must be None or {vocabulary.order} matrices, one per mode.")
        factors = [np.array(factor, dtype=np.float64) for factor in self.init]
        # A loaded model has no patient rows, and can still start a new fit.
        sizes = (n_patients if factors[0].size else 0, *vocabulary.sizes)
        for mode, (factor, size) in enumerate(zip(factors, sizes, strict=True)):
            if factor.shape != (size, self.n_components):
                raise ValueError(
                    f"init[{mode}] has shape {factor.shape}, not {(size, self.n_components)}."
                )
            if not (np.isfinite(factor) & (factor >= 0)).all():
                raise ValueError(f"init[{mode}] has a negative, NaN or infinite entry.")
        return factors


def check_number(name: str, value: Any, low: float, high: float = np.inf, kind: Any = Real) -> None:
    if not (isinstance(value, kind) and low <= value <= high and np.isfinite(value)):
        what = "a whole number" if kind is Integral else "a number"
        bounds = f"from {low} to {high:,}" if high < np.inf else f"of at least {low}"
        raise ValueError(f"{name} must be {what} {bounds}, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
