"""The estimators: scikit-learn's interface to the fit and to the fitted model."""

from .base import Estimator, PoissonCP
from .choices import Preferences, choose_estimator, is_skewed
from .definitions import DefinitionsWarning
from .labels import (
    find_rows,
    is_table,
    is_time_to_event,
    outcome_names,
    read_records,
    read_times,
    read_weights,
    take_or_mask,
)
from .loading import load
from .supervised import Supervised, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, stack_or_vector
from .survival import TaGiTeDSurvival
