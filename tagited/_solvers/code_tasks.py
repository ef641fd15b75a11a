"""Tasks on a code mode, the paper's TMode: labels on diagnoses or medicines guide their factor."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._blocks import Whole, whole
from .._tensor import CountTensor
from .head import Design, Output, features_of, fit_head, rates_of, ridges, total_losses
from .layout import TINY, rows_by_mode
from .loop import Problem, State
from .shard import Labels, attributed_events, project_new


def project_codes(
    X: CountTensor,
    mode: int,
    others: list[NDArray],
    prior: float,
    dtype: DTypeLike,
    n_threads: int | None,
) -> NDArray[np.float64]:
    """Return each code's events by component, given the factors of all other modes."""
    table = np.vstack([factor / np.maximum(factor.sum(axis=0), TINY) for factor in others])
    return project_new(X, rows_by_mode(X, mode), table, prior, dtype, n_threads)


@dataclass(frozen=True)
class CodeTask:
    """The labels of one code mode."""

    mode: int
    outputs: list[Output]
    labels: Labels
    tensor: CountTensor  # with the rare codes too, which are projected like new ones

    def design(self, problem: Problem, state: State, prior: float) -> Design:
        """Return the label-free design of this mode, from a state whose loadings are projected."""
        shard, structure = whole(state.blocks, "A task on a code mode"), problem.structure
        X = self.tensor
        factors = [state.table[span] for span in structure.layout.spans[: X.ndim - 1]]
        factors.insert(0, attributed_events(shard, state.rank, prior))
        del factors[self.mode]
        events = project_codes(X, self.mode, factors, prior, problem.exact_dtype, shard.n_threads)
        return Design(features_of(events, np.empty((len(events), 0))), self.labels)


class CodeLoss:
    """A penalty on the table: the task's loss on each labelled code's events by component."""

    def __init__(
        self, task: CodeTask, problem: Problem, table: NDArray, strength: float, validating: bool
    ) -> None:
        structure = problem.structure
        self.span = structure.layout.spans[task.mode - 1]
        labels = task.labels.training() if validating else task.labels
        has_events = structure.code_events[self.span, None] > 0
        labels = replace(labels, weights=labels.weights * has_events)
        self.labels = labels.balanced(rates_of(task.outputs))
        self.losses = [output.loss for output in task.outputs]
        self.scale = structure.n_events / table.shape[1]
        # As for patients, a strength of one weighs a row's loss like an average row's events.
        events_per_code = structure.n_events / len(self.labels.folds)
        self.weights = strength * events_per_code * np.array([o.share for o in task.outputs])
        self.penalties = ridges(Whole(self._design(table)))
        self.coef = np.zeros((len(self.losses), len(self.penalties)))

    def value(self, table: NDArray) -> float:
        losses = total_losses(self._design(table), self.losses, self.coef, smooth=True)
        return float((self.weights * (losses + (self.penalties * self.coef**2).sum(1) / 2)).sum())

    def slope(self, table: NDArray) -> NDArray:
        by_score = self._design(table).slopes(self.losses, self.coef) * self.weights
        by_feature = np.einsum("pk,kr->pr", by_score, self.coef[:, :-1])
        slope = np.zeros_like(table)
        slope[self.span] = by_feature * self.scale / (1 + self.scale * table[self.span])
        return slope

    def refit(self, table: NDArray) -> None:
        self.coef = fit_head(Whole(self._design(table)), self.losses, self.penalties, self.coef)

    def _design(self, table: NDArray) -> Design:
        events = self.scale * table[self.span]
        return Design(features_of(events, np.empty((len(events), 0))), self.labels)
