"""The estimators: scikit-learn's interface to the fit and to the fitted model."""

from .base import Estimator, PoissonCP
from .supervised import Supervised, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, load
from .targets import joined, rows_of, target_columns
