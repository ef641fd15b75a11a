"""The model file: an npz of numbers with a JSON header. No pickle, and nothing about a patient."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._files import replacing
from .._solvers.loop import Iteration
from .._solvers.supervision import Trial
from .._tensor import checked_labels
from .covariates import Covariate
from .outcomes import Outcome, Task
from .parameters import check_number
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    from .decomposition import Decomposition

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**30
MAX_HEADER_BYTES = 2**27  # parsed JSON takes many times its size


def save(model: "Decomposition", path: str | PathLike[str]) -> None:
    vocabulary = model.vocabulary_
    header = {
        "format": FORMAT_VERSION,
        "estimator": next(name for name, kind in _estimators().items() if isinstance(model, kind)),
        "parameters": _packed(_public_parameters(model)),
        "modes": vocabulary.modes,
        "codes": [None if codes is None else _plain_codes(codes) for codes in vocabulary.codes],
        "phenotype_names": model.phenotype_names_,
        "projection_prior": model.projection_prior_,
        "history": model.history_,
        "converged": model.converged_,
        "metadata": model.metadata_,
    }
    arrays = {f"factor_{mode}": model.factors_[mode] for mode in range(1, vocabulary.order)}
    names = ["weights", "prevalence", "objective_history"]
    names += ["side_weights", "side_factor"] * vocabulary.has_side
    if hasattr(model, "outcomes_"):
        fitted = vars(model)
        header["outcomes"] = [asdict(outcome) for outcome in fitted["outcomes_"]]
        header["covariates"] = [asdict(covariate) for covariate in fitted["covariates_"]]
        header["guidance"], header["trials"] = fitted["guidance_"], fitted["guidance_trials_"]
        names += ["coef", "intercept", "effects"]
    arrays |= {name: getattr(model, f"{name}_") for name in names}
    text = json.dumps(header, default=np.generic.item).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The codes and metadata are above the limit of {MAX_HEADER_BYTES:,} bytes."
        )
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(
            file, header=np.frombuffer(text, np.uint8), allow_pickle=False, **arrays
        )


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. A file that is damaged, or too new, raises ValueError."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                _check_unpacked_size(archive.zip)
                return _restored(json.loads(archive["header"].tobytes()), archive)
        # zipfile, zlib, NumPy and json each have their own errors for a damaged file.
        except Exception as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a valid tagited model: {cause}") from error


def _check_unpacked_size(archive: Any) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to {size:,} bytes, above the limit of {MAX_UNPACKED_BYTES:,}."
        )
    if archive.getinfo("header.npy").file_size > MAX_HEADER_BYTES + 1024:
        raise ValueError(f"its header is above the limit of {MAX_HEADER_BYTES:,} bytes.")


def _restored(header: dict[str, Any], archive: Mapping[str, NDArray]) -> "Decomposition":
    if header["format"] != FORMAT_VERSION:
        raise ValueError(
            f"its format is version {header['format']!r}, and this release reads {FORMAT_VERSION}."
        )
    model = _estimators()[header["estimator"]](**_unpacked(header["parameters"]))
    model._check_parameters()
    rank, has_side = len(header["phenotype_names"]), "side_factor" in archive

    def array(name: str, *shape: int | None, least: float = -np.inf, gaps: bool = False) -> NDArray:
        values = archive[name]
        fits = values.ndim == len(shape) and all(
            map(lambda a, b: a in (None, b), shape, values.shape)
        )
        if values.dtype != np.float64 or not fits:
            raise ValueError(f"{name} is {values.dtype} of shape {values.shape}, not {shape}.")
        if not ((np.abs(values) < 1e100) & (values >= least) | gaps & np.isnan(values)).all():
            raise ValueError(f"{name} has a negative, NaN or infinite entry.")
        return values

    modes = tuple(map(str, header["modes"]))
    names = [f"factor_{mode}" for mode in range(1, len(modes) - has_side)]
    factors = [array(name, None, rank, least=0) for name in names + ["side_factor"] * has_side]
    if not names or not all(np.allclose(factor.sum(axis=0), 1) for factor in factors):
        raise ValueError("a factor is missing, or its columns do not sum to one.")
    codes = tuple(
        None if labels is None else checked_labels(np.array(labels, object), len(factor), mode)
        for labels, factor, mode in zip(header["codes"], factors, modes[1:], strict=True)
    )
    check_number("the number of phenotypes", rank, 1)
    check_number("projection_prior", header["projection_prior"], 1e-9, 1)
    model.vocabulary_ = Vocabulary(modes, tuple(map(len, factors)), codes, has_side)
    model.factors_ = [np.empty((0, rank)), *factors[: len(names)]]
    model.weights_ = array("weights", rank, least=0)
    model.side_factor_ = factors[-1] if has_side else None
    model.side_weights_ = array("side_weights", rank, least=0) if has_side else None
    model.phenotype_names_ = list(map(str, header["phenotype_names"]))
    model.prevalence_ = array("prevalence", rank, least=0, gaps=True)
    model.projection_prior_, model.n_features_in_ = header["projection_prior"], len(factors[0])
    model.history_ = [Iteration(*iteration) for iteration in header["history"]]
    model.objective_history_ = array("objective_history", None)
    model.n_iter_, model.converged_ = len(model.objective_history_), bool(header["converged"])
    model.metadata_ = dict(header["metadata"])
    if hasattr(model, "guidance"):
        model.outcomes_ = [Outcome(**outcome) for outcome in header["outcomes"]]
        model.covariates_ = [Covariate(**covariate) for covariate in header["covariates"]]
        _check_columns(model.outcomes_, model.covariates_, model.vocabulary_)
        model.guidance_ = float(header["guidance"])
        model.guidance_trials_ = [Trial(*trial) for trial in header["trials"]]
        model.output_names_ = [name for o in model.outcomes_ for name in o.output_names]
        n_outputs = len(model.output_names_)
        n_features = rank + sum(len(covariate.columns) for covariate in model.covariates_)
        model.coef_ = array("coef", n_outputs, n_features)
        model.intercept_ = array("intercept", n_outputs)
        model.effects_ = array("effects", n_outputs, rank)
    return model


def _check_columns(
    outcomes: list[Outcome], covariates: list[Covariate], vocabulary: Vocabulary
) -> None:
    check_number("the number of outcomes", len(outcomes), 1)
    for outcome in outcomes:
        check_number("an outcome's mode", outcome.mode, 0, vocabulary.order - 1, int)
        if outcome.classes is not None:
            check_number("the number of classes", len(set(outcome.classes)), 2)
    for covariate in covariates:
        check_number("a covariate's mean", covariate.mean, -np.inf)
        check_number("a covariate's scale", covariate.scale, 1e-300)


def _estimators() -> dict[str, Any]:
    from . import PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor

    return {
        kind.__name__: kind for kind in (PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor)
    }


def _public_parameters(model: "Decomposition") -> dict[str, Any]:
    """Return the parameters less `init`, which has patient rows, and what belongs to one run."""
    parameters = model.get_params(deep=False) | {"init": None, "n_threads": None, "verbose": False}
    if model.dtype is not None:
        parameters["dtype"] = np.dtype(model.dtype).name
    if not isinstance(model.random_state, int | np.integer):
        parameters["random_state"] = None
    return parameters


def _plain_codes(codes: NDArray) -> list[Any]:
    return [code if isinstance(code, str | int | float) else str(code) for code in codes.tolist()]


def _packed(value: Any) -> Any:
    """Return JSON data that keeps tasks, and the types of a mapping's keys."""
    if isinstance(value, Task):
        return {"task": _packed(vars(value))}
    if isinstance(value, Mapping):
        return {"items": [[key, _packed(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | set | np.ndarray):
        return [_packed(item) for item in value]
    return value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and "task" in value:
        return Task(**_unpacked(value["task"]))
    if isinstance(value, dict):
        return {key: _unpacked(item) for key, item in value["items"]}
    return value
