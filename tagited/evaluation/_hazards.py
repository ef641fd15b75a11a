"""A time to event for scikit-learn's models, which have no loss for one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from .._estimators import is_time_to_event, read_times
from .._metrics import concordance
from .._survival import censoring_survival, is_competing
from .._types import Floats


@dataclass(eq=False, repr=False)
class Hazards(BaseEstimator):
    """Proportional hazards by a Poisson model, with Nelson and Aalen's hazard as the exposure.

    Its `y` is a structured array of events and times, or signed times as in the metrics. After a
    competing event a patient stays at risk, by the chance of not being censored.
    """

    model: Any

    def fit(self, X: Any, y: Any, sample_weight: NDArray | None = None) -> Self:
        times, weights = _times_and_weights(y, sample_weight)
        levels, places = np.unique(abs(times), return_inverse=True)
        has_event = times.real > 0
        chances = censoring_survival(times, weights, levels)
        lingering = is_competing(times) / chances[places]
        entering = np.bincount(places, weights * lingering)
        at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
        at_risk += chances * (entering.cumsum() - entering)
        steps = np.bincount(places, weights * has_event) / at_risk
        later = (chances * steps).sum() - (chances * steps).cumsum()
        exposures = np.maximum(steps.cumsum()[places] + lingering * later[places], 1e-9)
        rates = has_event / exposures
        self.model_ = clone(self.model).fit(X, rates, sample_weight=weights * exposures)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the hazard ratio."""
        return self.model_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: NDArray | None = None) -> float:
        times, weights = _times_and_weights(y, sample_weight)
        return concordance(times, self.predict(X), weights).value


def _times_and_weights(y: Any, weights: NDArray | None) -> tuple[NDArray, NDArray]:
    times = np.asarray(read_times(y, "y") if is_time_to_event(y) else y)
    return times, np.ones(len(times)) if weights is None else weights
