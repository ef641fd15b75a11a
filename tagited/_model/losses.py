"""The losses, each a function of one row's target and score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, exprel, logit

from .._types import Floats, NonNegative

HINGE_CORNER = 0.05  # Newton's method needs max(0, z) rounded to τ softplus(z / τ), with this τ
MAX_LOG_MEAN = 100  # far past any real score; it keeps a trial step from overflowing

Derivatives = tuple[NDArray, NDArray, NDArray]


class Loss(ABC):
    """A loss of targets and scores, which are arrays of shape (rows,) or broadcast together."""

    # Its row update for the joint method, as in the enum of _kernels/proximal.pyx, if it has one.
    kernel_code: int | None = None
    has_classes = False
    has_margins = False  # whether its scores are margins, which must be scaled into log-odds
    has_times = False  # whether its labels are times to an event
    is_nonnegative = False  # whether it refuses negative labels

    @abstractmethod
    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        """Return the value, the slope and the curvature in the score, smoothed if need be."""

    @abstractmethod
    def link(self, means: NDArray) -> NDArray:
        """Return the scores of these expected targets."""

    @abstractmethod
    def inverse_link(self, scores: NDArray) -> NDArray:
        """Return the expected targets of these scores."""

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        """Return each row's loss, without any smoothing."""
        return self.derivatives(targets, scores)[0]

    def units(self, mean: float, spread: float) -> tuple[float, float]:
        """Return the origin and the unit in which labels with these moments are fitted."""
        return 0.0, 1.0

    def score_units(self, origin: float, unit: float) -> tuple[float, float]:
        """Return the shift and the factor that take a score from `units` back to the labels'."""
        return origin, unit

    @property
    def probabilistic(self) -> "Loss":
        """The loss whose `inverse_link` gives expected targets."""
        return self


class ClassLoss(Loss):
    """The target is 0 or 1."""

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


class Hinge(ClassLoss):
    kernel_code = 1
    has_margins = True

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        signs = 2 * targets - 1
        value, slope, curvature = _softplus((1 - signs * scores) / HINGE_CORNER)
        return value * HINGE_CORNER, -signs * slope, curvature / HINGE_CORNER

    def value(self, targets: NDArray, scores: NDArray) -> NDArray:
        return np.maximum(1 - (2 * targets - 1) * scores, 0)

    @property
    def probabilistic(self) -> Loss:
        return Logistic()


class Quadratic(Loss):
    kernel_code = 2

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        errors = scores - targets
        return errors**2 / 2, errors, np.ones_like(errors)

    def link(self, means: NDArray) -> NDArray:
        return means

    def inverse_link(self, scores: NDArray) -> NDArray:
        return scores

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
        ratio = np.maximum(targets, 0) / root
        return 2 * (root + ratio), root - ratio, (root + ratio) / 2

    def units(self, mean: float, spread: float) -> tuple[float, float]:
        return 0.0, mean


@dataclass(frozen=True)
class BaselineHazard:
    """The cumulative hazard at a score of zero, which is linear between its times."""

    times: list[NonNegative]
    hazards: list[NonNegative]

    def at(self, times: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(times, float), self.times, self.hazards))


@dataclass(frozen=True, eq=False)
class Censoring:
    """The Kaplan–Meier estimate of G(t) = P(censoring time ≥ t), as a step function."""

    ends: Floats  # of the intervals on which it is constant
    survival: Floats

    def shares_after(self, times: NDArray, edges: NDArray) -> Floats:
        """Return (times, pieces): the expected share of each piece that is followed after a time.

        It is conditional on follow-up until that time. The pieces lie between the `edges`.
        """
        knots = np.append(0, self.ends)
        areas = np.append(0, np.cumsum(self.survival * np.diff(knots)))  # ∫ G, from 0 to each knot
        until_time = np.interp(times, knots, areas)
        until_edge = np.interp(edges, knots, areas)
        followed = np.diff(np.maximum(until_edge, until_time[:, None]))
        survival = self.survival[self.ends[:-1].searchsorted(times)]
        return followed / np.outer(survival, np.diff(edges))


@dataclass(frozen=True)
class Hazard(LogLinkLoss):
    """Proportional hazards for grouped times, after Prentice and Gloeckler (1978).

    An event is only taken to lie in its piece of the baseline, so ties need no correction. With
    r = eˢ:

        loss = r H₀(the time survived) − event × log(1 − exp(−r ΔH₀(its piece)))

    After a competing event a patient stays at risk for as long as they would have been followed,
    as in Fine and Gray (1999). So 1 − exp(−r H₀) is the cumulative incidence.
    """

    baseline: BaselineHazard
    censoring: Censoring | None = None  # needed only with competing events
    has_times = True

    def encode(self, signed_times: NDArray) -> Floats:
        """Return signed times as real targets, with follow-up cut at the baseline's end, T.

        An event at t is t, censoring is −t, and a competing event is −t − 2T.
        """
        end = self.baseline.times[-1]
        times = np.where(signed_times.real > end, -end, signed_times.real.clip(min=-end))
        return np.where(signed_times.imag, signed_times.imag.clip(min=-end) - 2 * end, times)

    def locate(self, targets: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the time that each row survived, its piece, and whether the event came there.

        `targets` come from `encode`. A row with the event survived until its piece began.
        """
        edges = np.array(self.baseline.times)
        end = edges[-1]
        is_competing = targets < -end
        times = np.where(is_competing, -2 * end - targets, abs(targets))
        pieces = edges[1:-1].searchsorted(times)
        has_event = targets > 0
        return np.where(has_event, edges[pieces], times), pieces, has_event

    def after_competing(self, targets: NDArray) -> tuple[NDArray, NDArray]:
        """Return the rows with a competing event, and their later share of each piece at risk."""
        edges = np.array(self.baseline.times)
        end = edges[-1]
        rows = np.flatnonzero(targets < -end)
        if self.censoring is None:
            return rows, np.zeros((len(rows), len(edges) - 1))
        return rows, self.censoring.shares_after(-2 * end - targets[rows], edges)

    def derivatives(self, targets: NDArray, scores: NDArray) -> Derivatives:
        survived, pieces, has_event = self.locate(targets)
        rates = self.inverse_link(scores)
        hazards = self.baseline.at(survived)
        rows, shares = self.after_competing(targets)
        increments = np.diff(self.baseline.hazards)  # ΔH₀, by piece
        hazards[rows] += shares @ increments
        exposures = rates * hazards
        steps = rates * increments[pieces]
        odds = has_event / exprel(steps)  # x / (eˣ − 1) at x = r ΔH₀
        value = exposures - has_event * np.log(-np.expm1(-steps))
        return value, exposures - odds, exposures + odds * (odds + steps - 1)

    def link(self, means: NDArray) -> NDArray:
        """Return zeros: the baseline hazard plays the part of the intercept."""
        return np.zeros_like(means)


LOSSES: dict[str, Loss] = {
    "log": Logistic(),
    "hinge": Hinge(),
    "quadratic": Quadratic(),
    "tweedie": Tweedie(),
    "survival": Hazard(BaselineHazard([0, 1], [0, 1])),  # a fit gives it its own baseline
}


def _softplus(z: NDArray) -> Derivatives:
    """Return log(1 + eᶻ) and its two derivatives, from one exponential."""
    small = np.exp(-np.abs(z))
    large = 1 / (1 + small)
    return np.maximum(z, 0) - np.log(large), np.maximum(small, z > 0) * large, small * large**2
