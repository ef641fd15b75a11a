"""Tasks on a code mode, the paper's TMode: labels on diagnoses or medicines guide their factor."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._blocks import Local
from .._model import features_of, project_codes, without_prior
from .._tensor import CountTensor
from .head import Design, LossTerm, fit_head, light_ridge, moments, total_losses
from .problem import Problem, State
from .shard import Targets
from .structure import Structure


@dataclass(frozen=True)
class CodeTask:
    """The labels of one code mode."""

    mode: int
    terms: list[LossTerm]
    targets: Targets
    tensor: CountTensor  # with the rare codes too, which are projected like new ones

    def design(self, problem: Problem, state: State) -> Design:
        """Return the label-free design of this mode, from a state whose loadings are projected."""
        shard, structure = state.shards.only("A task on a code mode"), problem.structure
        X, prior = self.tensor, problem.projection_prior
        factors = [state.stack[span] for span in structure.layout.spans[: X.ndim - 1]]
        factors.insert(0, without_prior(shard.loadings, state.rank, prior))
        del factors[self.mode]
        events = project_codes(
            X, self.mode, factors, prior, problem.settings.exact_dtype, shard.n_threads
        )
        return Design(features_of(events, np.empty((len(events), 0))), self.targets)


class CodeLoss:
    """A penalty on the stack: the task's loss on each labelled code's events by component."""

    def __init__(
        self,
        task: CodeTask,
        structure: Structure,
        stack: NDArray,
        strength: float,
        validating: bool,
    ) -> None:
        self.span = structure.layout.spans[task.mode - 1]
        targets = task.targets.training() if validating else task.targets
        has_events = structure.code_events[self.span, None] > 0
        targets = replace(targets, weights=targets.weights * has_events)
        self.targets = targets.balanced([term.rate for term in task.terms])
        self.losses = [term.loss for term in task.terms]
        self.component_events = structure.n_events / stack.shape[1]
        # As for patients, a strength of one weighs a row's loss like an average row's events.
        events_per_code = structure.n_events / len(self.targets.folds)
        self.scales = strength * events_per_code * np.array([o.share for o in task.terms])
        self.ridge = light_ridge(moments(Local(self._design(stack))).variances)
        self.coef = np.zeros(self.ridge.shape)

    def value(self, stack: NDArray) -> float:
        losses = total_losses(self._design(stack), self.losses, self.coef, smooth=True)
        return float((self.scales * (losses + (self.ridge * self.coef**2).sum(1) / 2)).sum())

    def slope(self, stack: NDArray) -> NDArray:
        by_score = self._design(stack).slopes(self.losses, self.coef) * self.scales
        by_feature = np.einsum("pk,kr->pr", by_score, self.coef[:, :-1])
        slope = np.zeros_like(stack)
        slope[self.span] = (
            by_feature * self.component_events / (1 + self.component_events * stack[self.span])
        )
        return slope

    def refit(self, stack: NDArray) -> None:
        self.coef = fit_head(Local(self._design(stack)), self.losses, self.ridge, self.coef)

    def _design(self, stack: NDArray) -> Design:
        events = self.component_events * stack[self.span]
        return Design(features_of(events, np.empty((len(events), 0))), self.targets)
