"""Tasks on a code mode, the paper's TMode: labels on diagnoses or medicines guide their factor."""

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Local
from ..cp_apr.regulariser import Regulariser
from ..heads.design import Design, compute_moments
from ..heads.newton import make_unit_ridge, minimise, total_loss
from ..heads.supervision import CodeTask


class CodeLoss:
    """A penalty on the stack: the task's loss on each labelled code's events by component.

    Its parameters are the heads `coef`, with a row per output and the intercept last.
    """

    def __init__(
        self, task: CodeTask, regulariser: Regulariser, stack: NDArray, strength: float
    ) -> None:
        self.span = regulariser.layout.spans[task.mode - 1]  # the patient mode has no span
        response = task.response.zero_weights_outside(regulariser.code_events[self.span] > 0)
        self.response = response.balance_classes([term.rate for term in task.terms])
        self.losses = [term.loss for term in task.terms]
        self.component_events = regulariser.n_events / stack.shape[1]  # of an average component
        # As for patients, a strength of one weighs a row's loss like an average row's events.
        events_per_code = regulariser.n_events / len(self.response.values)
        self.scales = [strength * events_per_code * term.share for term in task.terms]
        designs = Local(self._design(stack))
        self.ridges = [
            make_unit_ridge(compute_moments(designs, k).variances) for k in range(len(task.terms))
        ]
        self.coef = np.zeros((len(task.terms), stack.shape[1] + 1))

    def value(self, stack: NDArray) -> float:
        design = self._design(stack)
        total = 0.0
        for k, coef in enumerate(self.coef):
            penalty = coef @ self.ridges[k] @ coef / 2
            total += self.scales[k] * (total_loss(design, k, self.losses[k], coef) + penalty)
        return total

    def slope(self, stack: NDArray) -> NDArray:
        design = self._design(stack)
        gradient = np.zeros_like(stack)  # in the features; the last line applies the chain rule
        for k, coef in enumerate(self.coef):
            _, slopes, _ = design.derivatives(k, self.losses[k], coef)
            gradient[self.span] += self.scales[k] * np.outer(slopes, coef[:-1])
        return gradient * self.component_events / (1 + self.component_events * stack)

    def refit(self, stack: NDArray) -> None:
        designs = Local(self._design(stack))
        for k, loss in enumerate(self.losses):
            self.coef[k] = minimise(designs, k, loss, self.ridges[k], self.coef[k])

    def _design(self, stack: NDArray) -> Design:
        """Return the heads' design: log(1 + an average component's events × a code's weight)."""
        return Design.from_dense(np.log1p(self.component_events * stack[self.span]), self.response)
