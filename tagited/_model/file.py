"""The model file: an npz of numbers with a JSON header. No pickle, and nothing about a patient."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from .._checks import check_number
from .._files import replacing
from .._tables import check_labels, to_text
from .._types import FilePath, Label, Position, Share
from .counting import Counting
from .covariates import Covariate, list_contrasts
from .head import FittedTask, Head
from .losses import LOSSES
from .migrations import migrate, to_triplets
from .model import FitRecord, Iteration, Model, Trial
from .sparse import NO_CODE, SparseProjection
from .vocabulary import CodeMode, Vocabulary

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 2**30
NPY_PREFIX_BYTES = 1024  # at most, before an array's data
MAX_HEADER_BYTES = 2**27  # parsed JSON takes many times its size

Owner = TypeVar("Owner")


class SavedMode(msgspec.Struct):
    """A `CodeMode` in the header. The name of a rare code is None."""

    name: str
    codes: list[Label | None] | None
    rollup: tuple[Annotated[int, msgspec.Meta(gt=0)] | dict[str, str | None], ...]
    system: Literal["ICD-9-CM", "ICD-10-CM"] | None = None


class Passes(msgspec.Struct):
    """The constants of a `SparseProjection`, so that a later release scores as this one did."""

    n_passes: Annotated[int, msgspec.Meta(ge=1, le=100)]
    step: Annotated[float, msgspec.Meta(ge=0.01, le=1)]
    least_share: Annotated[float, msgspec.Meta(ge=0, le=0.99)]


class Header(msgspec.Struct):
    """Everything but the arrays. msgspec checks each type and bound when a file is read."""

    patient: str
    parts: list[Annotated[list[SavedMode], msgspec.Meta(min_length=1)]]
    count_columns: tuple[str | None, ...]
    counts_rows: tuple[bool, ...]
    unknown_share: Share
    counting: Counting
    phenotype_names: list[str]
    projection_prior: Annotated[float, msgspec.Meta(ge=1e-9, le=1)]
    passes: Passes | None
    length_power: Share
    has_patient_weights: bool
    outcomes: list[FittedTask]
    covariates: list[Covariate]
    history: list[Iteration]
    stops: list[tuple[str, str]]
    guidance: float
    trials: list[Trial]
    n_patients: int | None
    n_defined: Position = 0


def save_model(model: Model, estimator_header: dict[str, Any], path: FilePath) -> None:
    """Write what may be shared of a model, with JSON data about its estimator."""
    model = model.shareable()
    vocabulary = model.vocabulary
    head = model.head
    sparse = model.sparse
    record = model.record
    header = Header(
        patient=vocabulary.patient,
        parts=[list(map(_write_mode, part)) for part in vocabulary.parts],
        count_columns=vocabulary.count_columns,
        counts_rows=vocabulary.counts_rows,
        unknown_share=vocabulary.unknown_share,
        counting=model.counting,
        phenotype_names=model.names,
        projection_prior=model.prior,
        passes=Passes(sparse.n_passes, sparse.step, sparse.least_share) if sparse else None,
        length_power=head.length_power,
        has_patient_weights=head.has_patient_weights,
        outcomes=list(head.tasks),
        covariates=list(head.covariates),
        # The record's fields keep their names, but its objectives go among the arrays.
        **{name: value for name, value in record._asdict().items() if name != "objectives"},
    )
    contents = msgspec.to_builtins(header, enc_hook=_to_json)
    contents |= estimator_header | {"format": FORMAT_VERSION}
    text = json.dumps(contents, default=_to_json).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The codes and metadata are above the limit of {MAX_HEADER_BYTES:,} bytes."
        )
    arrays = {name: value for name, value in vars(head).items() if isinstance(value, np.ndarray)}
    arrays["header"] = np.frombuffer(text, np.uint8)
    arrays["weights"] = model.weights
    arrays["prevalence"] = model.prevalence
    arrays["objective_history"] = record.objectives
    for mode, factor in enumerate(model.factors):
        arrays[f"factor_{mode + 1}"] = to_triplets(factor)
        arrays[f"shares_{mode + 1}"] = model.code_shares[mode]
    if sparse:
        arrays["lifts"] = to_triplets(sparse.lifts)
        arrays["priors"] = sparse.priors
        arrays["lone"] = np.array([sparse.lone_codes, sparse.counts_repeats], float)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **cast(Any, arrays))


def load_model(path: FilePath, wrap: Callable[[Model, dict[str, Any]], Owner]) -> Owner:
    """Read a file, and return what `wrap` makes of its model and its header."""
    with Path(path).open("rb") as file:
        try:
            arrays = _Arrays(ZipFile(file))
            header = json.loads(arrays["header"].tobytes())
            migrate(header, arrays)
            if header["format"] != FORMAT_VERSION:
                raise ValueError(
                    f"its format is version {header['format']!r}, and this release reads 1 to "
                    f"{FORMAT_VERSION}."
                )
            return wrap(_restore(msgspec.convert(header, Header), arrays), header)
        except MemoryError:
            raise
        # zipfile, zlib, NumPy and json each have their own errors for a damaged file.
        except Exception as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a valid tagited model: {cause}") from error


class _Arrays(dict[str, NDArray]):
    """A file's arrays. Each is unpacked when it is first used, and after its size is checked."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        members = archive.infolist()
        # zipfile stops at a member's stated size only for these two methods.
        methods = {member.compress_type for member in members}
        _require(methods <= {ZIP_DEFLATED, ZIP_STORED}, "it is compressed otherwise than by NumPy")
        size = sum(member.file_size for member in members)
        _require(
            size <= MAX_UNPACKED_BYTES, f"it is above the limit of {MAX_UNPACKED_BYTES:,} bytes"
        )
        _require("header.npy" in archive.namelist(), "it has no header")
        header_size = archive.getinfo("header.npy").file_size - NPY_PREFIX_BYTES
        _require(
            header_size <= MAX_HEADER_BYTES,
            f"its header is above the limit of {MAX_HEADER_BYTES:,}",
        )

    def __missing__(self, name: str) -> NDArray:
        """Unpack an array, without keeping it. Only those that a migration sets are stored."""
        self._peek(name)  # for its checks
        with self.archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file)

    def take(
        self, name: str, *shape: Any, minimum: float = -np.inf, allow_nan: bool = False
    ) -> NDArray:
        """Return a float64 array, with its values and shape checked. A size of None allows any."""
        if name in self:  # a migration has made it
            found = self[name].shape
            dtype = self[name].dtype
        else:
            found, dtype = self._peek(name)
        sizes = zip(shape, found, strict=False)
        fits = len(found) == len(shape) and all(wanted in (None, size) for wanted, size in sizes)
        _require(fits and dtype == np.float64, f"{name} is {dtype} of shape {found}, not {shape}")
        array = self[name]
        is_valid = (abs(array) < 1e100) & (array >= minimum)
        if allow_nan:
            is_valid |= np.isnan(array)
        _require(is_valid.all(), f"{name} has a negative, NaN or huge entry")
        return array

    def _peek(self, name: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return an array's shape and type without unpacking it. They must fit its stated size."""
        if f"{name}.npy" not in self.archive.namelist():
            raise KeyError(name)  # as any dict does, so that a migration can try an optional array
        member = self.archive.getinfo(f"{name}.npy")
        with self.archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            # Reading a member to its very end is also what verifies its checksum.
            size = file.tell() + math.prod(shape) * dtype.itemsize
        _require(size == member.file_size, f"{name} is cut short, or too long")
        return shape, dtype

    def take_matrix(self, name: str, *shape: int) -> coo_array:
        """Return a matrix that was saved by `to_triplets`. SciPy checks its indices."""
        rows, columns, values = self.take(name, 3, None, minimum=0)
        _require(values.all(), f"{name} has an entry that is zero")
        return coo_array((values, (rows.astype(int), columns.astype(int))), shape)


def _restore(header: Header, arrays: _Arrays) -> Model:
    """Return the model, after checking that the header and the arrays fit each other."""
    rank = len(header.phenotype_names)
    shares = list[NDArray]()
    factors = []
    parts = []
    for modes in header.parts:
        part = []
        for saved in modes:
            number = len(shares) + 1
            n_labels = None if saved.codes is None else len(saved.codes)
            mode_shares = arrays.take(f"shares_{number}", n_labels, minimum=0)
            n_codes = len(mode_shares)
            shares.append(mode_shares)
            factors.append(arrays.take_matrix(f"factor_{number}", n_codes, rank).tocsc())
            part.append(_read_mode(saved, n_codes))
        parts.append(tuple(part))
    sums = np.concatenate([factor.sum(axis=0) for factor in factors])
    _require(np.allclose(sums[sums > 0], 1), "a factor's columns do not sum to one")
    is_sparse = header.passes is not None
    _require(rank > 0 or is_sparse, "it has no phenotypes")
    is_whole = len(header.count_columns) == len(header.counts_rows) == len(parts)
    _require(is_whole and max(header.counting.crossed, default=0) < len(parts), "it lacks a part")
    vocabulary = Vocabulary(
        header.patient, tuple(parts), header.count_columns, header.counts_rows, header.unknown_share
    )
    n_parts = len(header.counting.layout(vocabulary.layout).shapes)
    record = FitRecord(
        history=header.history,
        stops=header.stops,
        objectives=arrays.take("objective_history", None),
        guidance=header.guidance,
        trials=header.trials,
        n_patients=header.n_patients,
        n_defined=min(header.n_defined, rank),
    )
    return Model(
        vocabulary,
        header.counting,
        factors,
        weights=arrays.take("weights", n_parts, rank, minimum=0),
        code_shares=shares,
        names=header.phenotype_names,
        prevalence=arrays.take("prevalence", rank, minimum=0, allow_nan=True),
        dominated=np.zeros(rank, bool),
        prior=header.projection_prior,
        head=_restore_head(header, arrays, vocabulary),
        record=record,
        sparse=_restore_projection(header.passes, arrays, vocabulary.n_codes, rank),
    )


def _restore_head(header: Header, arrays: _Arrays, vocabulary: Vocabulary) -> Head:
    """Return the head, after checking its tasks, its covariates and its arrays' shapes."""
    for task in header.outcomes:
        _require(task.mode < len(vocabulary.modes), "an outcome has no mode")
        _require(LOSSES[task.loss].has_times == task.is_survival, "an outcome's hazard is amiss")
        if task.baseline is not None:
            steps = np.diff([task.baseline.times, task.baseline.hazards])
            _require((steps >= 0).all(), "a baseline hazard falls")
            check_number("an outcome's horizon", task.horizon, 0, task.baseline.times[-1])
    for covariate in header.covariates:
        _require(np.less_equal(*covariate.training_range), "a covariate's range is empty")
    rank = len(header.phenotype_names)
    n_outputs = sum(len(task.outputs) for task in header.outcomes)
    volume = header.counting.volume_steps(vocabulary)
    _, contrasts = list_contrasts(volume, header.covariates)
    n_effects, n_columns = np.add(rank, contrasts.shape)
    return Head(
        header.outcomes,
        volume,
        header.covariates,
        coef=arrays.take("coef", n_outputs, n_columns),
        intercept=arrays.take("intercept", n_outputs),
        effects=arrays.take("effects", n_outputs, rank),
        intervals=arrays.take("intervals", n_outputs, n_effects, 2, allow_nan=True),
        member_levels=arrays.take("member_levels", n_outputs, rank, minimum=0, allow_nan=True),
        volume_means=arrays.take("volume_means", len(volume)),
        length_power=header.length_power,
        has_patient_weights=header.has_patient_weights,
    )


def _restore_projection(
    passes: Passes | None, arrays: _Arrays, n_codes: int, rank: int
) -> SparseProjection | None:
    """Return the projection on sparse phenotypes, or None for a dense model."""
    if passes is None:
        return None
    priors = arrays.take("priors", None, minimum=1e-100)
    lone_codes, counts_repeats = arrays.take("lone", 2, rank, minimum=NO_CODE)
    _require(len(priors) >= rank and (lone_codes < n_codes).all(), "its projection does not fit")
    lifts = arrays.take_matrix("lifts", n_codes, len(priors)).tocsr()
    return SparseProjection(
        lifts, priors, lone_codes.astype(int), counts_repeats > 0, **msgspec.structs.asdict(passes)
    )


def _write_mode(mode: CodeMode) -> SavedMode:
    """Return a mode for the header. A code that JSON cannot hold, such as a date, becomes text."""
    codes = None
    if mode.codes is not None:
        codes = [c if isinstance(c, Label | None) else to_text(c) for c in mode.codes.tolist()]
    return SavedMode(mode.name, codes, cast(Any, mode.rollup), cast(Any, mode.system))


def _read_mode(saved: SavedMode, n_codes: int) -> CodeMode:
    """Return a mode from the header, after checking that no label is repeated."""
    named = [code for code in saved.codes or () if code is not None]
    check_labels(np.array(named, object), len(named), saved.name)
    codes = None if saved.codes is None else np.array(saved.codes, object)
    return CodeMode(saved.name, n_codes, codes, saved.rollup, system=saved.system)


def _require(condition: Any, fault: str) -> None:
    """Unless the condition holds, raise the error that `load_model` reports as the file's fault."""
    if not condition:
        raise ValueError(f"{fault}.")


def _to_json(value: Any) -> Any:
    """Convert NumPy's values, which json cannot write."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be saved: use JSON data in its place.")
    return value.tolist()
