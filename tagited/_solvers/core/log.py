"""The one loop in which each stage of a fit runs, and the record of it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..._model import FitRecord, Iteration, Trial
from ..._progress import Progress
from .settings import Settings

State = TypeVar("State")


class Iterate(NamedTuple, Generic[State]):
    """What a solver yields after each outer iteration."""

    state: State
    objective: float  # per event
    poisson: float  # that objective's Poisson term
    has_converged: bool = False


@dataclass(frozen=True)
class Log:
    """Runs the stages of one fit, and records each iteration."""

    settings: Settings
    history: list[Iteration] = field(default_factory=list)
    stops: list[tuple[str, str]] = field(default_factory=list)  # (stage, why it stopped)
    objectives: list[float] = field(default_factory=list)  # of the latest stage that is no trial
    started_at: float = field(default_factory=time.perf_counter)

    def run_stage(
        self, stage: str, steps: Iterator[Iterate[State]], length: int | None = None
    ) -> State:
        """Take a solver's steps until it converges, or for a fixed `length`, or to `max_iter`."""
        first = len(self.history)
        limit = min(self.settings.max_iter, length or self.settings.max_iter)
        with Progress(stage, None, bool(self.settings.verbose)) as progress:
            for step in islice(steps, limit):
                seconds = time.perf_counter() - self.started_at
                self.history.append(Iteration(stage, step.objective, step.poisson, seconds))
                progress.advance(note=f"objective {step.objective:.5f}")
                if step.has_converged:
                    break
        if stage != "trial":  # a trial may be undone, so it says nothing of convergence
            limit_name = "its fixed length" if length else "max_iter"
            self.stops.append((stage, "tolerance" if step.has_converged else limit_name))
            self.objectives[:] = [iteration.objective for iteration in self.history[first:]]
        return step.state

    def record(self, n_patients: int, guidance: float, trials: Sequence[Trial] = ()) -> FitRecord:
        """Return what the model keeps of the stages that have run."""
        objectives = np.array(self.objectives)
        return FitRecord(
            history=self.history,
            stops=self.stops,
            objectives=objectives,
            guidance=guidance,
            trials=list(trials),
            n_patients=n_patients,
        )
