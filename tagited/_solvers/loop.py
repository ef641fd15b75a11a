"""The one loop that every solver runs in."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._blocks import Blocks
from .._progress import Progress
from .shard import PROJECTION_PRIOR, Shard
from .structure import Structure


class Iteration(NamedTuple):
    """One outer iteration. The objective and its Poisson term, Σ m − x log m, are per event."""

    stage: str
    objective: float
    poisson: float
    seconds: float


class State(NamedTuple):
    """A model: the loadings, in the blocks, and the code factors."""

    blocks: Blocks[Shard]
    table: NDArray[np.float64]

    @property
    def rank(self) -> int:
        return self.table.shape[1]


@dataclass(frozen=True)
class Problem:
    """What stays the same throughout a fit, and the record of it."""

    structure: Structure
    n_patients: int
    n_nonzeros: int
    max_iter: int
    max_inner_iter: int
    tol: float
    dtype: DTypeLike | None
    verbose: bool
    rng: np.random.Generator
    ceiling: float = np.inf  # guidance stops before the Poisson term per event passes this
    history: list[Iteration] = field(default_factory=list)
    started_at: float = field(default_factory=time.perf_counter)

    @property
    def projection_prior(self) -> float:
        return PROJECTION_PRIOR * self.structure.unit

    @property
    def quick_dtype(self) -> DTypeLike:
        """The precision of steps whose rounding the next step repairs."""
        return self.dtype or np.float32

    @property
    def exact_dtype(self) -> DTypeLike:
        return self.dtype or np.float64


class Solver(ABC):
    """Improves a state, one outer iteration at a time."""

    stage: str

    def __init__(self, problem: Problem, state: State) -> None:
        self.problem, self.state, self.structure = problem, state, problem.structure
        self.objective = self.poisson = np.inf
        self.converged = False
        self.objectives: list[float] = []

    @abstractmethod
    def iterate(self) -> bool:
        """Update `state`, `objective` and `poisson`, and return whether to stop."""

    def run(self, max_iter: int | None = None) -> State:
        """Iterate until convergence, or to the problem's limit."""
        problem = self.problem
        max_iter = min(problem.max_iter, max_iter or problem.max_iter)
        with Progress(self.stage, max_iter, problem.verbose) as progress:
            for _ in range(max_iter):
                self.converged = bool(self.iterate())
                self.objectives.append(self.objective)
                seconds = time.perf_counter() - problem.started_at
                problem.history.append(Iteration(self.stage, self.objective, self.poisson, seconds))
                progress.advance(note=f"objective {self.objective:.5f}")
                if self.converged:
                    break
        return self.state
