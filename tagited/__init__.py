"""Readable phenotypes that predict: supervised Poisson CP decomposition of health records."""

from ._estimators import PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, load
from ._model import UnknownCodesWarning
from ._solvers import Task
from ._tensor import CountTensor
from ._versions import __version__, show_versions

__all__ = [
    "CountTensor",
    "PoissonCP",
    "TaGiTeD",
    "TaGiTeDClassifier",
    "TaGiTeDRegressor",
    "Task",
    "UnknownCodesWarning",
    "__version__",
    "load",
    "show_versions",
]
