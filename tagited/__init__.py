"""Readable phenotypes that predict: supervised Poisson CP decomposition of health records."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._versions import __version__, show_versions

if TYPE_CHECKING:
    from ._estimators import (
        DefinitionsWarning,
        PoissonCP,
        TaGiTeD,
        TaGiTeDClassifier,
        TaGiTeDRegressor,
        TaGiTeDSurvival,
        load,
    )
    from ._model import DriftWarning, UnknownCodesWarning
    from ._solvers import Task

__all__ = [
    "CountTensor",
    "DefinitionsWarning",
    "DriftWarning",
    "PoissonCP",
    "TaGiTeD",
    "TaGiTeDClassifier",
    "TaGiTeDRegressor",
    "TaGiTeDSurvival",
    "Task",
    "UnknownCodesWarning",
    "__version__",
    "load",
    "show_versions",
]
_HOMES = {
    "CountTensor": "_tensor",
    "Task": "_solvers",
    "DriftWarning": "_model",
    "UnknownCodesWarning": "_model",
}
_PACKAGES = ("datasets", "evaluation")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `tagited --help` need not wait for scikit-learn."""
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, '_estimators')}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
