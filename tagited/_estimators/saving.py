"""The model file: an npz of numbers with a JSON header. No pickle, and nothing about a patient."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.typing import NDArray

from .._files import replacing
from .._solvers.loop import Iteration
from .._solvers.losses import LOSSES
from .._solvers.supervision import Trial
from .._tensor import checked_labels, checked_rollup, text_of
from .covariates import Covariate
from .outcomes import Outcome, Task
from .parameters import check_choice, check_number
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    from .model import Model

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 2**30
MAX_HEADER_BYTES = 2**27  # parsed JSON takes many times its size
# A file never sets these: `init` has patient rows, and the others belong to one run.
UNSAVED_PARAMETERS = {"init": None, "n_threads": None, "verbose": False}


def save(model: "Model", path: str | PathLike[str]) -> None:
    vocabulary = model.vocabulary_
    header = {
        "format": FORMAT_VERSION,
        "estimator": next(name for name, kind in _estimators().items() if isinstance(model, kind)),
        "parameters": _packed(_public_parameters(model)),
        "modes": vocabulary.modes,
        "codes": [None if codes is None else _plain_codes(codes) for codes in vocabulary.codes],
        "rollups": vocabulary.rollups,
        "unknown_share": vocabulary.unknown_share,
        "phenotype_names": model.phenotype_names_,
        "projection_prior": model.projection_prior_,
        "history": model.history_,
        "converged": model.converged_,
        "metadata": model.metadata_,
    }
    arrays: dict[str, Any] = {f"factor_{n}": model.factors_[n] for n in range(1, vocabulary.order)}
    names = ["weights", "prevalence", "objective_history"]
    names += ["side_weights", "side_factor"] * vocabulary.has_side
    if hasattr(model, "outcomes_"):
        fitted = vars(model)
        header["outcomes"] = [asdict(outcome) for outcome in fitted["outcomes_"]]
        header["covariates"] = [asdict(covariate) for covariate in fitted["covariates_"]]
        header["guidance"], header["trials"] = fitted["guidance_"], fitted["guidance_trials_"]
        names += ["coef", "intercept", "effects"]
    arrays |= {name: getattr(model, f"{name}_") for name in names}
    text = json.dumps(header, default=_as_lists).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The codes and metadata are above the limit of {MAX_HEADER_BYTES:,} bytes."
        )
    arrays["header"] = np.frombuffer(text, np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. A file that is damaged, or too new, raises ValueError."""
    with Path(path).open("rb") as file:
        try:
            with ZipFile(file) as archive:
                _check_unpacked_size(archive)
                header = _read(archive, "header", np.uint8, (None,))
                return _restored(json.loads(header.tobytes()), archive)
        except MemoryError:
            raise
        # zipfile, zlib, NumPy and json each have their own errors for a damaged file.
        except Exception as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a valid tagited model: {cause}") from error


def _check_unpacked_size(archive: ZipFile) -> None:
    members = archive.infolist()
    # zipfile stops at a member's stated size only for these two methods.
    if {member.compress_type for member in members} - {ZIP_DEFLATED, ZIP_STORED}:
        raise ValueError("it is compressed in another way than NumPy's.")
    size = sum(member.file_size for member in members)
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to {size:,} bytes, above the limit of {MAX_UNPACKED_BYTES:,}."
        )
    if archive.getinfo("header.npy").file_size > MAX_HEADER_BYTES + 1024:
        raise ValueError(f"its header is above the limit of {MAX_HEADER_BYTES:,} bytes.")


def _read(archive: ZipFile, name: str, dtype: type, shape: tuple[int | None, ...]) -> NDArray:
    """Check an array's type and shape, in which None is any length, before giving it memory."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError(f"{name} is not an array of NumPy's first format.")
        found, _, found_type = np.lib.format.read_array_header_1_0(file)
        fits = len(found) == len(shape) and all(map(lambda a, b: a in (None, b), shape, found))
        if found_type != dtype or not fits:
            raise ValueError(f"{name} is {found_type} of shape {found}, not {shape}.")
        # Reading a member to its very end is also what verifies its checksum.
        if file.tell() + math.prod(found) * found_type.itemsize != member.file_size:
            raise ValueError(f"{name} is cut short, or too long.")
        file.seek(0)
        return np.lib.format.read_array(file)


def _restored(header: dict[str, Any], archive: ZipFile) -> "Model":
    is_first = header["format"] == 1
    if is_first:
        header = _migrated(header)
    if header["format"] != FORMAT_VERSION:
        raise ValueError(
            f"its format is version {header['format']!r}, and this release reads 1 to "
            f"{FORMAT_VERSION}."
        )
    model = _estimators()[header["estimator"]](
        **_unpacked(header["parameters"]) | UNSAVED_PARAMETERS
    )
    model._check_parameters()
    rank, has_side = len(header["phenotype_names"]), "side_factor.npy" in archive.namelist()

    def array(name: str, *shape: int | None, least: float = -np.inf, gaps: bool = False) -> NDArray:
        values = _read(archive, name, np.float64, shape)
        if not ((np.abs(values) < 1e100) & (values >= least) | gaps & np.isnan(values)).all():
            raise ValueError(f"{name} has a negative, NaN or infinite entry.")
        return values

    modes = tuple(map(str, header["modes"]))
    names = [f"factor_{mode}" for mode in range(1, len(modes) - has_side)]
    factors = [
        array(name, None if labels is None else len(labels), rank, least=0)
        for name, labels in zip(names + ["side_factor"] * has_side, header["codes"], strict=True)
    ]
    if not names or not all(np.allclose(f.sum(axis=0), 1) or not f.any() for f in factors):
        raise ValueError("a factor is missing, or its columns do not sum to one.")
    codes = tuple(
        None if labels is None else np.array(labels, object) for labels in header["codes"]
    )
    for labels, mode in zip(header["codes"], modes[1:], strict=True):
        named = [code for code in labels or [] if code is not None]
        _check_types("a code", named, str | int | float)
        checked_labels(np.array(named, object), len(named), mode)
    rollups = tuple(
        tuple(checked_rollup({mode: rule}, modes)[mode] for rule in rules)
        for mode, rules in zip(modes[1:], header["rollups"], strict=True)
    )
    check_number("unknown_share", header["unknown_share"], 0, 1)
    check_number("the number of phenotypes", rank, 1)
    check_number("projection_prior", header["projection_prior"], 1e-9, 1)
    model.vocabulary_ = Vocabulary(
        modes, tuple(map(len, factors)), codes, has_side, rollups, header["unknown_share"]
    )
    model.factors_ = [np.empty((0, rank)), *factors[: len(names)]]
    model.weights_ = array("weights", rank, least=0)
    if is_first:  # then a weight of zero did not yet take a phenotype out of the projection
        model.weights_ = np.maximum(model.weights_, 1e-300)
    model.dominated_ = np.zeros(rank, bool)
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


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    """Return a header of format 1 as one of format 2."""
    # Only the command line recorded a roll-up, among the metadata.
    metadata = header["metadata"]
    rollup = metadata["rollup"] if {"rollup", "classes", "logged"} <= metadata.keys() else {}
    rollups = [[rollup[mode]] if mode in rollup else [] for mode in header["modes"][1:]]
    # The share of rare events was not recorded, so allow for many.
    return header | {"format": 2, "rollups": rollups, "unknown_share": 0.6}


def _check_columns(
    outcomes: list[Outcome], covariates: list[Covariate], vocabulary: Vocabulary
) -> None:
    check_number("the number of outcomes", len(outcomes), 1)
    for outcome in outcomes:
        _check_types("an outcome's name", [outcome.name], str)
        check_choice("an outcome's loss", outcome.loss, tuple(LOSSES))
        check_number("an outcome's mode", outcome.mode, 0, vocabulary.order - 1, int)
        if outcome.classes is not None:
            _check_types("a class", outcome.classes, str | int | float)
            check_number("the number of classes", len(set(outcome.classes)), 2)
    for covariate in covariates:
        _check_types("a covariate's name", [covariate.name], str)
        _check_types("a category", covariate.categories or [], str | int | float)
        check_number("a covariate's mean", covariate.mean, -np.inf)
        check_number("a covariate's scale", covariate.scale, 1e-300)
        low, high = covariate.bounds or (0, 0)
        check_number("a covariate's range", high - low, 0)


def _check_types(what: str, values: list[Any], kind: type | UnionType) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise ValueError(f"{what} is {value!r:.40}.")


def _estimators() -> dict[str, Any]:
    from . import PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor

    return {
        kind.__name__: kind for kind in (PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor)
    }


def _public_parameters(model: "Model") -> dict[str, Any]:
    parameters = model.get_params(deep=False) | UNSAVED_PARAMETERS
    if model.dtype is not None:
        parameters["dtype"] = np.dtype(model.dtype).name
    if not isinstance(model.random_state, int | np.integer):
        parameters["random_state"] = None
    return parameters


def _as_lists(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be saved: use JSON data in its place.")
    return value.tolist()


def _plain_codes(codes: NDArray) -> list[Any]:
    return [
        code if isinstance(code, str | int | float | None) else text_of(code)
        for code in codes.tolist()
    ]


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
