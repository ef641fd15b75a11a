"""The estimator of a time to event."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._metrics import concordance
from .._solvers import Task
from .._types import Floats
from .parameters import add_parameter_docs
from .supervised import Supervised, stack_or_vector


@add_parameter_docs
@dataclass(eq=False, repr=False)
class TaGiTeDSurvival(Supervised):
    """Supervised Poisson CP decomposition for a time to event, with proportional hazards.

    Its `y` is a structured array of the event and then the time, as in scikit-survival, or a frame
    with the columns "event" and "time". Without an event, the time is the end of follow-up. The
    event may also be 0, 1 or 2: censored, the event, and a competing one. Risks are then cumulative
    incidences.
    """

    _: KW_ONLY
    horizon: float | None = None

    def _tasks_for(self, names: list[str]) -> dict[str, Task]:
        return dict.fromkeys(names, Task("survival", horizon=self.horizon))

    def predict(self, X: Any) -> Floats:
        """Return the log hazard, with a column per task if there are several."""
        return stack_or_vector(self._predictions(X).values())

    def predict_proba(self, X: Any) -> Floats:
        """Return (patients, 2): the probabilities of no event and of one, by the horizon."""
        risks = self.predict_risk(X)
        return np.hstack([1 - risks, risks])

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return Harrell's concordance."""
        times, weights = self._scored_labels(X, y, sample_weight)
        if weights is None:
            weights = np.ones(len(times))
        return concordance(times, self.predict(X), weights).value
