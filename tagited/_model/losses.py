"""The losses. Each is linear in its target, so a guide's expectation can stand in for a label."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, xlogy

# How far the hinge's corner is rounded: enough for Newton's method, and more against a guide.
SHARP_CORNER, SOFT_CORNER = 0.05, 0.5
MAX_LOG_MEAN = 100  # far past any real score; it keeps a trial step from overflowing

Derivatives = tuple[NDArray, NDArray, NDArray]


class Loss(ABC):
    """A function of one row's target and score. Arrays are (rows,), or broadcast together."""

    # Its row update for the joint method, as in the enum of _kernels/proximal.pyx, if it has one.
    kernel_code: int | None = None
    has_classes = False
    has_margins = False  # whether its scores are margins, which must be scaled into log-odds
    has_times = False  # whether its labels are times to an event
    is_nonnegative = False  # whether its labels must be

    @abstractmethod
    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        """Return the value, the slope and the curvature in the score, smoothed if need be."""

    @abstractmethod
    def link(self, means: NDArray) -> NDArray:
        """Return the scores of these expected targets."""

    @abstractmethod
    def inverse_link(self, scores: NDArray) -> NDArray: ...

    @abstractmethod
    def minimum(self, targets: NDArray) -> NDArray:
        """Return the value at the best score."""

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        return self.derivatives(targets, scores)[0]

    def units(self, mean: float, spread: float) -> tuple[float, float]:
        """Return the origin and the unit in which labels with these moments are fitted."""
        return 0.0, 1.0

    def score_units(self, origin: float, unit: float) -> tuple[float, float]:
        """Return the shift and the factor that take a score back from those units."""
        return origin, unit

    @property
    def probabilistic(self) -> "Loss":
        """The loss whose `inverse_link` gives expected targets: a guide is fitted with it."""
        return self

    @property
    def softened(self) -> "Loss":
        """The loss against a guide's predictions."""
        return self


class ClassLoss(Loss):
    """The target is 0 or 1, or a probability."""

    has_classes = True

    def link(self, means: NDArray) -> NDArray:
        return logit(means)

    def inverse_link(self, scores: NDArray) -> NDArray:
        return expit(scores)


class Logistic(ClassLoss):
    kernel_code = 0

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        value, probability, curvature = _softplus(scores)
        return value - targets * scores, probability - targets, curvature

    def minimum(self, targets: NDArray) -> NDArray:
        return -xlogy(targets, targets) - xlogy(1 - targets, 1 - targets)


class Hinge(ClassLoss):
    kernel_code = 1
    has_margins = True

    def __init__(self, softness: float = SHARP_CORNER) -> None:
        self.softness = softness  # Newton's method needs max(0, z) rounded to τ softplus(z / τ)

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        up, down = (_softplus((1 - sign * scores) / self.softness) for sign in (1, -1))
        return (
            (targets * up[0] + (1 - targets) * down[0]) * self.softness,
            (1 - targets) * down[1] - targets * up[1],
            (targets * up[2] + (1 - targets) * down[2]) / self.softness,
        )

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        return targets * np.maximum(1 - scores, 0) + (1 - targets) * np.maximum(1 + scores, 0)

    @property
    def probabilistic(self) -> Loss:
        return Logistic()

    @property
    def softened(self) -> Loss:
        # A sharp hinge would keep only the side of the boundary that the guide puts a patient on.
        return Hinge(SOFT_CORNER)

    def minimum(self, targets: NDArray) -> NDArray:
        return 2 * np.minimum(targets, 1 - targets)


class Quadratic(Loss):
    kernel_code = 2

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        errors = scores - targets
        return errors**2 / 2, errors, np.ones_like(errors)

    def link(self, means: NDArray) -> NDArray:
        return means

    def inverse_link(self, scores: NDArray) -> NDArray:
        return scores

    def minimum(self, targets: NDArray) -> NDArray:
        return np.zeros_like(targets)

    def units(self, mean: float, spread: float) -> tuple[float, float]:
        return mean, spread


class LogLinkLoss(Loss):
    """The score is the logarithm of the expected target."""

    def link(self, means: NDArray) -> NDArray:
        return np.log(means)

    def inverse_link(self, scores: NDArray) -> NDArray:
        return np.exp(np.clip(scores, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def score_units(self, origin: float, unit: float) -> tuple[float, float]:
        return float(np.log(unit)), 1.0


class Tweedie(LogLinkLoss):
    """Half the deviance at the power 1.5, up to a constant: for amounts that are often zero."""

    is_nonnegative = True

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        root = self.inverse_link(scores / 2)
        ratio = targets / root
        return 2 * (root + ratio), root - ratio, (root + ratio) / 2

    def minimum(self, targets: NDArray) -> NDArray:
        return 4 * np.sqrt(targets)

    def units(self, mean: float, spread: float) -> tuple[float, float]:
        return 0.0, mean


class Hazard(LogLinkLoss):
    """Proportional hazards: H₀(t) eˢ − event × s, as the target event / H₀(t) of weight H₀(t)."""

    has_times = True

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        rate = self.inverse_link(scores)
        return rate - targets * scores, rate - targets, rate

    def minimum(self, targets: NDArray) -> NDArray:
        return targets - xlogy(targets, targets)


LOSSES: dict[str, Loss] = {
    "log": Logistic(),
    "hinge": Hinge(),
    "quadratic": Quadratic(),
    "tweedie": Tweedie(),
    "survival": Hazard(),
}


def _softplus(z: NDArray) -> Derivatives:
    """Return log(1 + eᶻ) and its two derivatives, from one exponential."""
    small = np.exp(-np.abs(z))
    large = 1 / (1 + small)
    return np.maximum(z, 0) - np.log(large), np.maximum(small, z > 0) * large, small * large**2
