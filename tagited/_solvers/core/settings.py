"""What a fit is asked to do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._checks import check_choice, check_number, check_whole
from ..._types import Floats

MAX_RANK = 10_000
MAX_THREADS = 1_024
MAX_GUIDANCE = 1e9
MAX_DENSE_RANK = 2_000


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, checked. The estimators' docstrings describe them."""

    n_components: int | str
    solver: str
    init: Sequence[ArrayLike] | None
    max_iter: int
    max_inner_iter: int
    tol: float
    min_weight: float | Sequence[float]
    seeds: Mapping[str, Sequence[Any]] | None
    distinctness: float
    dtype: DTypeLike | None
    n_threads: int | None
    random_state: Any
    verbose: bool | int
    method: str | None = None  # without supervision there is none
    repeats: str = "auto"
    pairs: str = "auto"
    guidance: float | str = 0
    shareable: bool | str = False
    definitions: Mapping[str, Collection[int]] | None = None  # codes as `Vocabulary` numbers them

    def __post_init__(self) -> None:
        max_rank = MAX_RANK if self.is_sparse else MAX_DENSE_RANK
        if not (isinstance(self.n_components, str) and self.n_components == "auto"):
            check_whole("n_components", self.n_components, 1, max_rank)
        check_choice("solver", self.solver, ("auto", "mu"))
        check_choice("method", self.method, ("projected", "joint", None))
        check_choice("repeats", self.repeats, ("auto", "all", "damped", "once"))
        check_choice("pairs", self.pairs, ("auto", "linked", "crossed"))
        if not self.is_sparse and {self.repeats, self.pairs} - {"auto", "all", "linked"}:
            raise ValueError('repeats and pairs need method="projected" and solver="auto".')
        check_choice("shareable", self.shareable, ("auto", True, False))
        check_whole("max_iter", self.max_iter, 1)
        check_whole("max_inner_iter", self.max_inner_iter, 1, 10_000)
        check_number("tol", self.tol, 0)
        check_number("distinctness", self.distinctness, 0)
        for bound in np.ravel(np.array(self.min_weight, dtype=object)):
            check_number("min_weight", bound, 0, 0.5)
        if not (isinstance(self.guidance, str) and self.guidance == "auto"):
            check_number('guidance, if not "auto",', self.guidance, 0, MAX_GUIDANCE)
        if self.dtype is not None:
            check_choice("dtype", np.dtype(self.dtype).name, ("float32", "float64"))
        if self.n_threads not in (None, -1):
            check_whole("n_threads", self.n_threads, 1, MAX_THREADS)
        if self.init is not None and (isinstance(self.init, str) or not len(self.init)):
            raise ValueError("init must be None or a list of matrices, one per mode.")
        if self.seeds is not None and not isinstance(self.seeds, Mapping):
            raise ValueError("seeds must map each phenotype's name to a list of its codes.")
        if len(self.seeds or {}) + self.has_background > (self.rank or max_rank):
            raise ValueError("n_components must cover the seeded phenotypes and the background.")
        if self.definitions is not None:
            if self.seeds or not self.is_sparse:
                raise ValueError("definitions need the default method and solver, and no seeds.")
            if len(self.definitions) > (self.rank or max_rank):
                raise ValueError(f"n_components must cover {len(self.definitions):,} definitions.")
        if self.solver == "mu" and (self.seeds or self.distinctness or self.has_background):
            raise ValueError('seeds, distinctness and min_weight need solver="auto".')
        if self.init is not None and (self.seeds or np.any(self.min_weight)):
            raise ValueError("seeds and min_weight choose their own start, so init must be None.")

    @property
    def has_background(self) -> bool:
        """Whether the last dense phenotype takes the events that `min_weight` cuts from others."""
        return bool(np.any(self.min_weight)) and not self.is_sparse

    @property
    def skips_search(self) -> bool:
        """Whether the fit begins from a matrix for every mode: the user's, or a random one."""
        return self.init is not None or self.solver == "mu"

    @property
    def rank(self) -> int | None:
        """The rank, unless it is left to the data."""
        if not isinstance(self.n_components, str):
            return self.n_components
        return None if self.init is None else np.atleast_2d(self.init[-1]).shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether this is the default method, and not one that fits the counts as given."""
        return (self.method, self.solver) == ("projected", "auto")

    @property
    def fits_only_shareable(self) -> bool:
        """Whether the fit itself leaves out what a saved model may not hold."""
        return self.is_sparse if self.shareable == "auto" else bool(self.shareable)

    @property
    def least_gain(self) -> float:
        """The gain per event below which an outer iteration has met the tolerance."""
        return self.tol * self.max_inner_iter

    @property
    def quick_dtype(self) -> DTypeLike:
        """The precision of steps whose rounding the next step repairs."""
        return self.dtype or np.float32

    @property
    def exact_dtype(self) -> DTypeLike:
        """The precision of steps whose rounding stays in the result."""
        return self.dtype or np.float64

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator for `random_state`."""
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)

    def lower_bounds(self, n_modes: int) -> Floats:
        """Return `min_weight` for each code mode."""
        bounds = np.ravel(self.min_weight).astype(float)
        if len(bounds) not in (1, n_modes):
            raise ValueError(
                f"min_weight must be one number, or one for each of {n_modes} code modes."
            )
        return np.broadcast_to(bounds, n_modes)

    def check_init(self, sizes: Sequence[int]) -> list[Floats]:
        """Return `init`, given the number of patients and the size of each code mode."""
        assert self.init is not None
        if len(self.init) != len(sizes):
            raise ValueError(f"init must be None or {len(sizes)} matrices, one per mode.")
        factors = [np.array(factor, dtype=np.float64) for factor in self.init]
        # A loaded model has no patient rows, and can still start a new fit.
        sizes = [sizes[0] if factors[0].size else 0, *sizes[1:]]
        for mode, (factor, size) in enumerate(zip(factors, sizes, strict=True)):
            if factor.shape != (size, self.rank):
                raise ValueError(f"init[{mode}] has shape {factor.shape}, not {(size, self.rank)}.")
            if not (np.isfinite(factor) & (factor >= 0)).all():
                raise ValueError(f"init[{mode}] has a negative, NaN or infinite entry.")
        return factors
