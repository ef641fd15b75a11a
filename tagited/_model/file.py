"""The model file: an npz of numbers with a JSON header. No pickle, and nothing about a patient."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from .._checks import check_choice, check_number, check_whole
from .._files import replacing
from .._tables import check_systems
from .._tensor import checked_labels, checked_rollup, text_of
from .._types import FilePath, Floats
from .counting import REPEATS, Counting
from .covariates import Covariate, contrasts_of
from .losses import LOSSES, Baseline
from .model import FitRecord, Iteration, Model, Trial
from .outputs import Endpoint, Head
from .sparse import NO_CODE, SparseProjection
from .vocabulary import CodeMode, Vocabulary

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 2**30
MAX_HEADER_BYTES = 2**27  # parsed JSON takes many times its size
PASSES = "n_passes", "step", "least_share"
Owner = TypeVar("Owner")
# From an array's name and shape, in which None is any length, to its checked values.
Arrays = Callable[..., Floats]


def save_model(model: Model, owner: dict[str, Any], path: FilePath) -> None:
    """Write what may be shared of a model. `owner` is JSON data about its estimator."""
    model = model.shareable()
    vocabulary, head, record = model.vocabulary, model.head, model.record
    header = owner | {
        "format": FORMAT_VERSION,
        "patient": vocabulary.patient,
        "parts": [list(map(_mode_entry, part)) for part in vocabulary.parts],
        "count_columns": vocabulary.count_columns,
        "unknown_share": vocabulary.unknown_share,
        "counting": asdict(model.counting),
        "phenotype_names": model.names,
        "projection_prior": model.prior,
        "volume": list(head.volume_steps),
        "length_power": head.length_power,
        "has_patient_weights": head.has_patient_weights,
        "passes": model.sparse and {name: getattr(model.sparse, name) for name in PASSES},
        "outcomes": list(map(asdict, head.endpoints)),
        "covariates": list(map(asdict, head.covariates)),
        "history": record.history,
        "stops": record.stops,
        "guidance": record.guidance,
        "trials": record.trials,
        "n_patients": record.n_patients,
    }
    text = json.dumps(header, default=_as_lists).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The codes and metadata are above the limit of {MAX_HEADER_BYTES:,} bytes."
        )
    arrays: dict[str, Any] = {
        f"factor_{n}": _triplets(factor) for n, factor in enumerate(model.factors, 1)
    }
    if sparse := model.sparse:
        arrays |= {"lifts": _triplets(sparse.lifts), "priors": sparse.priors}
        arrays["lone"] = np.array([sparse.lone_codes, sparse.counts_repeats], np.float64)
    arrays |= {"weights": model.weights, "prevalence": model.prevalence}
    arrays |= {"coef": head.coef, "intercept": head.intercept, "effects": head.effects}
    arrays |= {f"shares_{n}": shares for n, shares in enumerate(model.code_shares, 1)}
    arrays |= {"intervals": head.intervals, "member_levels": head.member_levels}
    arrays |= {"objective_history": record.objectives, "header": np.frombuffer(text, np.uint8)}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_model(path: FilePath, own: Callable[[Model, dict[str, Any]], Owner]) -> Owner:
    """Read a file, and return what `own` makes of its model and header."""
    with Path(path).open("rb") as file:
        try:
            with ZipFile(file) as archive:
                _check_unpacked_size(archive)
                header = json.loads(_read(archive, "header", np.uint8, (None,)).tobytes())

                def arrays(name: str, *shape: int | None) -> Floats:
                    return _read(archive, name, np.float64, shape)

                contents: tuple[dict[str, Any], Arrays] = header, arrays
                for version, migrate in enumerate([_from_format_1, _from_format_2], 1):
                    if contents[0]["format"] == version:
                        contents = migrate(*contents)
                return own(_restored(*contents), header)
        except MemoryError:
            raise
        # zipfile, zlib, NumPy and json each have their own errors for a damaged file.
        except Exception as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a valid tagited model: {cause}") from error


def _restored(header: dict[str, Any], arrays: Arrays) -> Model:
    if header["format"] != FORMAT_VERSION:
        version = f"its format is version {header['format']!r}"
        raise ValueError(f"{version}, and this release reads 1 to {FORMAT_VERSION}.")

    def array(name: str, *shape: int | None, least: float = -np.inf, gaps: bool = False) -> NDArray:
        values = arrays(name, *shape)
        if not ((np.abs(values) < 1e100) & (values >= least) | gaps & np.isnan(values)).all():
            raise ValueError(f"{name} has a negative, NaN or infinite entry.")
        return values

    rank, shares, parts = len(header["phenotype_names"]), list[NDArray](), []
    check_whole("the number of phenotypes", rank, 0 if header["passes"] else 1)
    for entries in header["parts"]:
        for entry in entries:
            size = None if entry["codes"] is None else len(entry["codes"])
            shares.append(array(f"shares_{len(shares) + 1}", size, least=0))
        parts.append(tuple(map(_code_mode, entries, shares[-len(entries) :])))
    factors = [
        _matrix(array, f"factor_{n}", (len(mode_shares), rank)).tocsc()
        for n, mode_shares in enumerate(shares, 1)
    ]
    sums = [factor.sum(axis=0) for factor in factors]
    if not (parts and all(parts) and all(np.allclose(each[each > 0], 1) for each in sums)):
        raise ValueError("a factor is missing, or its columns do not sum to one.")
    check_number("unknown_share", header["unknown_share"], 0, 1)
    check_number("projection_prior", header["projection_prior"], 1e-9, 1)
    counts = tuple(column for _, column in zip(parts, header["count_columns"], strict=True))
    _check_types("a column of counts", counts, str | None)
    vocabulary = Vocabulary(str(header["patient"]), tuple(parts), counts, header["unknown_share"])

    endpoints = [_endpoint(entry, len(vocabulary.modes)) for entry in header["outcomes"]]
    covariates = list(map(_covariate, header["covariates"]))
    n_outputs = sum(len(endpoint.outputs) for endpoint in endpoints)
    counting = _counting(header["counting"], vocabulary)
    volume = counting.volume_steps(vocabulary)
    check_number("length_power", header["length_power"], 0, bool(volume))
    if header["volume"] != list(volume):
        raise ValueError("its terms of volume do not fit its modes.")
    n_features = rank + len(volume) + sum(len(covariate.columns) for covariate in covariates)
    coef, effects = array("coef", n_outputs, n_features), array("effects", n_outputs, rank)
    n_effects = rank + len(contrasts_of(volume, covariates)[0])
    intervals = array("intervals", n_outputs, n_effects, 2, gaps=True)
    return Model(
        vocabulary,
        counting,
        factors,
        array("weights", len(counting.owners(vocabulary.layout)), rank, least=0),
        shares,
        list(map(str, header["phenotype_names"])),
        array("prevalence", rank, least=0, gaps=True),
        np.zeros(rank, bool),
        header["projection_prior"],
        Head(
            endpoints,
            volume,
            covariates,
            coef,
            array("intercept", n_outputs),
            effects,
            intervals,
            array("member_levels", n_outputs, rank, least=0, gaps=True),
            float(header["length_power"]),
            bool(header["has_patient_weights"]),
        ),
        FitRecord(
            [Iteration(*iteration) for iteration in header["history"]],
            [(str(stage), str(stop)) for stage, stop in header["stops"]],
            array("objective_history", None),
            float(header["guidance"]),
            [Trial(*trial) for trial in header["trials"]],
            header["n_patients"] and int(header["n_patients"]),
        ),
        header["passes"]
        and _sparse_projection(header["passes"], array, sum(map(len, shares)), rank),
    )


def _from_format_1(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Format 1 had one optional side matrix, and the command line kept its facts as metadata."""
    patient, *modes = header["modes"]
    facts = header["metadata"] if "classes" in header["metadata"] else {}
    rollup = facts.get("rollup", {})
    entries = [
        {"name": name, "codes": codes, "rollup": [rollup[name]] if name in rollup else []}
        for name, codes in zip(modes, header["codes"], strict=True)
    ]
    try:
        weights = [arrays("weights", None), arrays("side_weights", None)]
    except KeyError:
        weights = [arrays("weights", None)]
    parts = [entries] if len(weights) == 1 else [entries[:-1], entries[-1:]]
    for outcome in header.get("outcomes", []):
        outcome["class_names"] = facts.get("classes", {}).get(outcome["name"])
        outcome["is_logged"] = outcome["name"] in facts.get("logged", ())
        del outcome["class_weights"], outcome["mean"], outcome["scale"]

    def migrated_arrays(name: str, *shape: Any) -> Floats:
        if name == "weights":  # a weight of zero did not yet take a phenotype out of the projection
            return np.where(np.any(weights, axis=0), weights, 1e-300).reshape(shape)
        if name.startswith("shares"):  # its factors explained each code's events
            factor = migrated_arrays(name.replace("shares", "factor"), *shape, None)
            events = weights[-1 if name == f"shares_{len(modes)}" else 0]
            return factor @ events / (events.sum() or 1)
        if name == "intervals":
            return np.full(shape, np.nan)
        if name in ("coef", "intercept", "effects") and "outcomes" not in header:
            return np.empty(shape)
        is_side = len(parts) == 2 and name == f"factor_{len(modes)}"
        return arrays("side_factor" if is_side else name, *shape)

    return {"outcomes": [], "covariates": [], "guidance": 0, "trials": []} | header | {
        "format": 2,
        "counting": asdict(Counting()),
        "volume": [],
        "n_patients": None,
        "patient": patient,
        "parts": parts,
        "count_columns": [
            facts[key] or "" if key in facts else None for key in ("count", "side_count")
        ][: len(parts)],
        "unknown_share": 0.6,  # it was not recorded, so allow for many rare codes
        "stops": [(header["history"][-1][0], "tolerance" if header["converged"] else "max_iter")],
    }, migrated_arrays


def _from_format_2(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Format 2 had dense phenotypes alone, stored whole."""

    def migrated_arrays(name: str, *shape: Any) -> Floats:
        if name.startswith("factor"):
            n_codes = len(arrays(name.replace("factor", "shares"), None))
            return _triplets(arrays(name, n_codes, len(header["phenotype_names"])))
        return np.full(shape, np.nan) if name == "member_levels" else arrays(name, *shape)

    new = {"format": 3, "length_power": 0, "has_patient_weights": False, "passes": None}
    return header | new, migrated_arrays


def _triplets(matrix: Any) -> Floats:
    """Return (3, nonzeros): their rows, columns and values."""
    entries = coo_array(matrix)
    return np.array([*entries.coords, entries.data], np.float64)


def _matrix(array: Arrays, name: str, shape: tuple[int, int]) -> coo_array:
    rows, columns, values = array(name, 3, None, least=0)
    if not (values.all() and (rows < shape[0]).all() and (columns < shape[1]).all()):
        raise ValueError(f"{name} has an entry that is zero, or outside its shape {shape}.")
    return coo_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape)


def _sparse_projection(
    passes: dict[str, Any], array: Arrays, n_codes: int, rank: int
) -> SparseProjection:
    check_whole("the number of passes", passes["n_passes"], 1, 100)
    check_number("the step of a pass", passes["step"], 0.01, 1)
    check_number("the least share", passes["least_share"], 0, 0.99)
    priors = array("priors", None, least=1e-100)
    check_whole("the number of priors", len(priors), rank)
    lone_codes, counts_repeats = array("lone", 2, rank, least=NO_CODE)
    check_number("a lone code", lone_codes.max(initial=NO_CODE), NO_CODE, n_codes - 1)
    lifts = _matrix(array, "lifts", (n_codes, len(priors))).tocsr()
    return SparseProjection(lifts, priors, lone_codes.astype(np.intp), counts_repeats > 0, **passes)


def _mode_entry(mode: CodeMode) -> dict[str, Any]:
    codes = None if mode.codes is None else mode.codes.tolist()
    plain = codes and [c if isinstance(c, str | int | float | None) else text_of(c) for c in codes]
    return {"name": mode.name, "codes": plain, "rollup": mode.rollup, "system": mode.system}


def _code_mode(entry: dict[str, Any], shares: NDArray) -> CodeMode:
    name, codes = str(entry["name"]), entry["codes"]
    named = [code for code in codes or [] if code is not None]
    _check_types("a code", named, str | int | float)
    checked_labels(np.array(named, object), len(named), name)
    rollup = tuple(checked_rollup({name: rule}, [name])[name] for rule in entry["rollup"])
    system = entry.get("system") and check_systems({name: entry["system"]}, [name])[name]
    labels = None if codes is None else np.array(codes, object)
    return CodeMode(name, len(shares), labels, rollup, system=system or None)


def _counting(entry: dict[str, Any], vocabulary: Vocabulary) -> Counting:
    counting = replace(Counting(**entry), crossed=tuple(entry["crossed"]))
    _check_types("a way of counting", [counting.by_code, counting.has_roots], bool)
    check_choice("repeats", counting.repeats, REPEATS)
    check_choice("volume", counting.volume, ("none", "all", "known"))
    for part in counting.crossed:
        check_whole("a crossed part", part, 0, len(vocabulary.parts) - 1)
    return counting


def _endpoint(entry: dict[str, Any], n_modes: int) -> Endpoint:
    baseline = entry.get("baseline") and Baseline(**entry["baseline"])
    endpoint = replace(Endpoint(**entry), baseline=baseline)
    _check_types("an outcome's name", [endpoint.name, *endpoint.spellings], str)
    check_choice("an outcome's loss", endpoint.loss, LOSSES)
    check_whole("an outcome's mode", endpoint.mode, 0, n_modes - 1)
    if LOSSES[endpoint.loss].has_times != bool(baseline):
        raise ValueError("an outcome's baseline hazard does not fit its loss.")
    if baseline:
        for step in np.diff([baseline.times, baseline.hazards], prepend=0).ravel():
            check_number("a step of a baseline hazard", step, 0)
        check_number("an outcome's horizon", endpoint.horizon, 0, baseline.times[-1])
    if endpoint.classes is not None:
        _check_types("a class", endpoint.classes, str | int | float)
        check_whole("the number of classes", len(set(endpoint.classes)), 2)
    return endpoint


def _covariate(entry: dict[str, Any]) -> Covariate:
    covariate = Covariate(**entry)
    _check_types("a covariate's name", [covariate.name], str)
    _check_types("a category", covariate.categories or [], str | int | float)
    check_number("a covariate's mean", covariate.mean, -np.inf)
    check_number("a covariate's scale", covariate.scale, 1e-300)
    check_number("a covariate's floor", covariate.floor, 0)
    check_number("the gap between a covariate's values", covariate.gap or 0, 0)
    low, high = covariate.bounds or (0, 0)
    check_number("a covariate's range", high - low, 0)
    return covariate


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


def _check_types(what: str, values: Any, kind: type | UnionType) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise ValueError(f"{what} is {value!r:.40}.")


def _as_lists(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be saved: use JSON data in its place.")
    return value.tolist()
