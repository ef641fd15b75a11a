"""The three losses. A class is a target of 0 or 1; a guide's target may lie between."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, xlogy

# How far the hinge's corner is rounded: enough for Newton's method, and more against a guide.
SHARP_CORNER, SOFT_CORNER = 0.05, 0.5


class Loss(ABC):
    """A function of one row's target and score. Arrays are (rows,), or broadcast together."""

    kernel_code: int  # its row update in _kernels/proximal.pyx, for the joint method
    has_classes = True

    @abstractmethod
    def derivatives(self, targets: NDArray, scores: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the value, the slope and the curvature in the score, smoothed if need be."""

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        return self.derivatives(targets, scores)[0]

    @property
    def guide(self) -> "Loss":
        """The loss of a guide, whose scores `mean` turns into expected targets."""
        return self

    @property
    def softened(self) -> "Loss":
        """The loss against a guide's predictions."""
        return self

    def mean(self, scores: NDArray) -> NDArray:
        return expit(scores)

    def score(self, means: NDArray) -> NDArray:
        """Invert `mean`."""
        return logit(means)

    def minimum(self, targets: NDArray) -> NDArray:
        """Return the value at the best score."""
        return np.zeros_like(targets)


class Logistic(Loss):
    kernel_code = 0

    def derivatives(self, targets: NDArray, scores: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        value, probability, curvature = _softplus(scores)
        return value - targets * scores, probability - targets, curvature

    def minimum(self, targets: NDArray) -> NDArray:
        return -xlogy(targets, targets) - xlogy(1 - targets, 1 - targets)


class Hinge(Loss):
    kernel_code = 1

    def __init__(self, softness: float = SHARP_CORNER) -> None:
        self.softness = softness  # Newton's method needs max(0, z) rounded to τ softplus(z / τ)

    def derivatives(self, targets: NDArray, scores: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        up, down = (_softplus((1 - sign * scores) / self.softness) for sign in (1, -1))
        return (
            (targets * up[0] + (1 - targets) * down[0]) * self.softness,
            (1 - targets) * down[1] - targets * up[1],
            (targets * up[2] + (1 - targets) * down[2]) / self.softness,
        )

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        return targets * np.maximum(1 - scores, 0) + (1 - targets) * np.maximum(1 + scores, 0)

    @property
    def guide(self) -> Loss:
        return Logistic()

    @property
    def softened(self) -> Loss:
        # A sharp hinge would keep only the side of the boundary that the guide puts a patient on.
        return Hinge(SOFT_CORNER)

    def minimum(self, targets: NDArray) -> NDArray:
        return 2 * np.minimum(targets, 1 - targets)


class Quadratic(Loss):
    kernel_code = 2
    has_classes = False

    def derivatives(self, targets: NDArray, scores: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        errors = scores - targets
        return errors**2 / 2, errors, np.ones_like(errors)

    def mean(self, scores: NDArray) -> NDArray:
        return scores

    def score(self, means: NDArray) -> NDArray:
        return means


LOSSES: dict[str, Loss] = {"log": Logistic(), "hinge": Hinge(), "quadratic": Quadratic()}


def _softplus(z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return log(1 + eᶻ) and its two derivatives, from one exponential."""
    small = np.exp(-np.abs(z))
    large = 1 / (1 + small)
    return np.maximum(z, 0) - np.log(large), np.where(z > 0, large, small * large), small * large**2
