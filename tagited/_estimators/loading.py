"""Reading a saved estimator."""

from typing import Any

from .._model import Model, load_model
from .._types import FilePath
from .base import UNSAVED_PARAMETERS, Estimator, PoissonCP
from .parameters import unpack_parameters
from .supervised import Supervised, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor
from .survival import TaGiTeDSurvival

KINDS = PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival


def load(path: FilePath) -> Any:
    """Read a model that `save` wrote. A file that is damaged, or too new, raises ValueError."""
    return load_model(path, _restore_estimator)


def _restore_estimator(model: Model, header: dict[str, Any]) -> Estimator:
    """Return the fitted estimator that a file's header names, after checking its parameters."""
    kind = {kind.__name__: kind for kind in KINDS}[header["estimator"]]
    estimator = kind(**unpack_parameters(header["parameters"]) | UNSAVED_PARAMETERS)
    estimator._settings()  # raises for a bad parameter
    if isinstance(estimator, Supervised) != bool(model.head.tasks):
        raise ValueError("its outcomes do not fit its estimator.")
    estimator.metadata_ = dict(header["metadata"])
    return estimator._set_model(model)
