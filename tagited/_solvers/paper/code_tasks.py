"""Tasks on a code mode, the paper's TMode: labels on diagnoses or medicines guide their factor."""

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Local
from ..cp_apr.structure import Structure
from ..heads.design import Design, moments
from ..heads.newton import light_ridge, minimise, total_loss
from ..heads.supervision import CodeTask


class CodeLoss:
    """A penalty on the stack: the task's loss on each labelled code's events by component."""

    def __init__(
        self, task: CodeTask, structure: Structure, stack: NDArray, strength: float
    ) -> None:
        self.span = structure.layout.spans[task.mode - 1]
        targets = task.targets.only(structure.code_events[self.span] > 0)
        self.targets = targets.balanced([term.rate for term in task.terms])
        self.losses = [term.loss for term in task.terms]
        self.component_events = structure.n_events / stack.shape[1]
        # As for patients, a strength of one weighs a row's loss like an average row's events.
        events_per_code = structure.n_events / len(self.targets.values)
        self.scales = [strength * events_per_code * term.share for term in task.terms]
        designs = Local(self._design(stack))
        self.ridges = [light_ridge(moments(designs, k).variances) for k in range(len(task.terms))]
        self.coef = np.zeros((len(task.terms), stack.shape[1] + 1))

    def value(self, stack: NDArray) -> float:
        design = self._design(stack)
        return sum(
            self.scales[k] * (total_loss(design, k, self.losses[k], c) + c @ self.ridges[k] @ c / 2)
            for k, c in enumerate(self.coef)
        )

    def slope(self, stack: NDArray) -> NDArray:
        design = self._design(stack)
        by_feature = sum(
            self.scales[k] * np.outer(design.derivatives(k, self.losses[k], coef)[1], coef[:-1])
            for k, coef in enumerate(self.coef)
        )
        slope = np.zeros_like(stack)
        slope[self.span] = (
            by_feature * self.component_events / (1 + self.component_events * stack[self.span])
        )
        return slope

    def refit(self, stack: NDArray) -> None:
        designs = Local(self._design(stack))
        for k, loss in enumerate(self.losses):
            self.coef[k] = minimise(designs, k, loss, self.ridges[k], self.coef[k])

    def _design(self, stack: NDArray) -> Design:
        return Design.of_dense(np.log1p(self.component_events * stack[self.span]), self.targets)
