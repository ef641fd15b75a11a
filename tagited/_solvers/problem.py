"""What a fit is asked to do, and the one loop in which each of its stages runs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._blocks import Blocks
from .._checks import check_choice, check_number, check_whole
from .._model import PAIRS, REPEATS, Iteration
from .._progress import Progress
from .shard import Shard, converted, projected
from .structure import Structure

MAX_RANK, MAX_THREADS, MAX_GUIDANCE = 2_000, 1_024, 1e9
# Events added to each projected loading. They make it unique, and smooth in the code factors.
# With the larger, a lone code is shared among its phenotypes, and new patients follow the guide.
PROJECTION_PRIOR, GUIDED_PROJECTION_PRIOR = 0.1, 1.0
CYCLES = 10  # of the projection of training patients, which starts from their last loadings

Stop = Literal["tolerance", "max_iter", "its fixed length"]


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

    def __post_init__(self) -> None:
        if not (isinstance(self.n_components, str) and self.n_components == "auto"):
            check_whole("n_components", self.n_components, 1, MAX_RANK)
        check_choice("solver", self.solver, ("auto", "mu"))
        check_choice("method", self.method, ("projected", "joint", None))
        check_choice("repeats", self.repeats, ("auto", *REPEATS))
        check_choice("pairs", self.pairs, ("auto", *PAIRS))
        if not self.fits_evidence and {self.repeats, self.pairs} - {"auto", "all", "linked"}:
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
        if len(self.seeds or {}) + self.has_background > (self.rank or MAX_RANK):
            raise ValueError("n_components must cover the seeded phenotypes and the background.")
        if self.solver == "mu" and (self.seeds or self.distinctness or self.has_background):
            raise ValueError('seeds, distinctness and min_weight need solver="auto".')
        if self.init is not None and (self.seeds or self.has_background):
            raise ValueError("seeds and min_weight choose their own start, so init must be None.")

    @property
    def has_background(self) -> bool:
        return bool(np.any(self.min_weight))

    @property
    def has_start(self) -> bool:
        """Whether the fit begins from a matrix for every mode: the user's, or a random one."""
        return self.init is not None or self.solver == "mu"

    @property
    def rank(self) -> int | None:
        """The rank, unless it is left to the data."""
        if not isinstance(self.n_components, str):
            return self.n_components
        return None if self.init is None else np.atleast_2d(self.init[-1]).shape[1]

    @property
    def fits_evidence(self) -> bool:
        """Whether this is the default method, and not one that fits the counts as given."""
        return (self.method, self.solver) == ("projected", "auto")

    @property
    def fits_only_shareable(self) -> bool:
        return self.fits_evidence if self.shareable == "auto" else bool(self.shareable)

    @property
    def least_gain(self) -> float:
        """An outer iteration that gains less per event has met the tolerance."""
        return self.tol * self.max_inner_iter

    @property
    def quick_dtype(self) -> DTypeLike:
        """The precision of steps whose rounding the next step repairs."""
        return self.dtype or np.float32

    @property
    def exact_dtype(self) -> DTypeLike:
        return self.dtype or np.float64

    def generator(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)


class State(NamedTuple):
    """A model in the making: the loadings, which are in the shards, and the code factors."""

    shards: Blocks[Shard]
    stack: NDArray[np.float64]  # (codes, rank)

    @property
    def rank(self) -> int:
        return self.stack.shape[1]


class Step(NamedTuple):
    """What a solver yields after each outer iteration. Its last step says why it stopped."""

    state: State
    objective: float  # per event
    poisson: float  # that objective's Poisson term
    stop: Stop | None = None


@dataclass(frozen=True)
class Problem:
    """What never changes during a fit, and the log of it."""

    settings: Settings
    structure: Structure  # a stage may work with a variant
    n_patients: int
    n_nonzeros: int
    rng: np.random.Generator
    history: list[Iteration] = field(default_factory=list)
    stops: list[tuple[str, str]] = field(default_factory=list)
    objectives: list[float] = field(default_factory=list)  # of the latest stage that is no trial
    started_at: float = field(default_factory=time.perf_counter)

    @property
    def projection_prior(self) -> float:
        prior = GUIDED_PROJECTION_PRIOR if self.settings.method == "projected" else PROJECTION_PRIOR
        return prior * self.structure.event_size

    def projection(self, state: State) -> State:
        """Return the state with the loadings that its patients would get as new patients."""
        shards = state.shards.map(converted, state.rank, self.settings.quick_dtype)
        return State(shards.map(projected, state.stack, self.projection_prior, CYCLES), state.stack)

    def run(self, stage: str, steps: Iterator[Step], length: int | None = None) -> State:
        """Take a solver's steps until it stops, or for a fixed `length`, or up to `max_iter`."""
        first = len(self.history)
        with Progress(stage, None, bool(self.settings.verbose)) as progress:
            for step in islice(
                steps, min(self.settings.max_iter, length or self.settings.max_iter)
            ):
                seconds = time.perf_counter() - self.started_at
                self.history.append(Iteration(stage, step.objective, step.poisson, seconds))
                progress.advance(note=f"objective {step.objective:.5f}")
                if step.stop:
                    break
        if stage != "trial":  # whose result may be dropped
            self.stops.append((stage, step.stop or ("its fixed length" if length else "max_iter")))
            self.objectives[:] = [iteration.objective for iteration in self.history[first:]]
        return step.state
