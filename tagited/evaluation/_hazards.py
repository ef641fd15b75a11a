"""A time to event for scikit-learn's models, which have no loss for one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from .._metrics import concordance
from .._survival import censoring_survival, is_competing, is_event
from .._types import Floats
from ._study import read_outcome

TINY = 1e-300  # in place of 0 as a divisor: the latest patients may all have a weight of 0


@dataclass(eq=False, repr=False)
class PoissonHazards(BaseEstimator):
    """Proportional hazards by a Poisson model, with the Nelson–Aalen hazard as the exposure.

    `y` is a structured array of events and times, or signed times. As in Fine and Gray's model, a
    patient stays at risk after a competing event, weighted by the chance of not being censored.
    """

    model: Any

    def fit(self, X: Any, y: Any, sample_weight: NDArray | None = None) -> Self:
        times = read_outcome(y)
        weights = np.ones(len(times)) if sample_weight is None else sample_weight
        has_event = is_event(times)
        distinct_times, time_index = np.unique(abs(times), return_inverse=True)
        uncensored = censoring_survival(times, weights, distinct_times)

        # After a competing event, a patient's weight at time t is competing_ipcw × uncensored[t].
        competing_ipcw = is_competing(times) / uncensored[time_index].clip(TINY)
        competing = np.bincount(time_index, weights * competing_ipcw)
        at_risk = np.bincount(time_index, weights)[::-1].cumsum()[::-1]
        at_risk += uncensored * (competing.cumsum() - competing)
        hazard = np.bincount(time_index, weights * has_event) / at_risk.clip(TINY)

        # A patient's exposure is the hazard up to their time and, after a competing event, beyond.
        weighted_hazard = np.cumsum(uncensored * hazard)
        later_hazard = weighted_hazard[-1] - weighted_hazard
        exposures = hazard.cumsum()[time_index] + competing_ipcw * later_hazard[time_index]
        exposures = exposures.clip(min=1e-9)
        self.model_ = clone(self.model).fit(
            X, has_event / exposures, sample_weight=weights * exposures
        )
        return self

    def predict(self, X: Any) -> Floats:
        """Return the hazard ratio."""
        return self.model_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: NDArray | None = None) -> float:
        """Return Harrell's concordance."""
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        return concordance(read_outcome(y), self.predict(X), weights).value
