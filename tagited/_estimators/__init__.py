"""The estimators: scikit-learn's interface, the checks on users' input, and saving."""

from .classifier import TaGiTeDClassifier
from .multitask import TaGiTeD
from .outcomes import Task
from .poisson_cp import PoissonCP
from .regressor import TaGiTeDRegressor
from .saving import load
from .vocabulary import UnknownCodesWarning

__all__ = [
    "PoissonCP",
    "TaGiTeD",
    "TaGiTeDClassifier",
    "TaGiTeDRegressor",
    "Task",
    "UnknownCodesWarning",
    "load",
]
