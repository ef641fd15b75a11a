"""The estimators: scikit-learn's interface to the fit and to the fitted model."""

from .base import Estimator, PoissonCP
from .loading import load
from .supervised import Supervised, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor
from .survival import TaGiTeDSurvival
from .targets import (
    event_pairs,
    is_pair,
    joined,
    outcome_names,
    paired_times,
    patient_weights,
    rows_of,
    signed_times,
    target_columns,
)
