"""CountTensor: event counts by patient and codes, stored patient by patient."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, hstack

from .. import _kernels as kernels
from .._blocks import Local
from .._tables import (
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    MANY_PATIENTS,
    Column,
    Labelled,
    Rule,
    check_shared,
    check_systems,
    checked_labels,
    clean_texts,
    column_values,
    encode,
    find_categories,
    ids_in_index,
    is_categorical,
    is_default_index,
    is_row_number,
    matching_codes,
    matching_ids,
    name_key,
    plan_groupings,
    positions_of,
    read_covariate,
    read_entries,
    read_keys,
    sorted_keys,
    split_columns,
    taken,
    texts,
)
from .._types import Floats, Integers, Mask
from ._convert import array_entries
from ._entries import canonical_entries, checked_entries


@dataclass(frozen=True)
class Origin:
    """How a tensor was made, which a model must know to read new patients in the same way."""

    rollups: Mapping[str, tuple[Rule, ...]] | None = None  # by mode; None unless a reader made it
    count: str | None = None  # the column that was added up; "" if one was passed over on purpose
    dropped_share: float = 0.0  # of the table's events: those whose codes were left out
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # by mode, of undated wide rows
    is_wide: bool = False  # from a frame with a column per code
    has_ids: bool = True  # if not, the patients' labels are only row numbers
    systems: Mapping[str, str] = field(default_factory=dict)  # by mode, where the user stated one
    labelled: Mapping[str, list[Labelled]] = field(default_factory=dict)  # by mode, from Stata
    is_verbatim: bool = False  # whether the user vouched for each code as it is spelled


class CountTensor:
    """An immutable sparse tensor of nonnegative counts. Mode 0 is the patient.

    Parameters
    ----------
    coords : array of shape (entries, order)
        Zero-based indices, with order >= 2. Entries with the same indices add up.
    counts : array of shape (entries,)
        Finite and nonnegative; they need not be whole.
    shape : tuple, optional
        By default the labels' lengths, or else the largest index of each mode plus one.
    labels : one array per mode, optional
        Patient ids and codes. Models match codes by label when both tensors have them.
    modes : one name per mode, optional

    Attributes
    ----------
    indptr, codes, counts : arrays of shape (patients + 1,), (nnz, order - 1), (nnz,)
        Patient p owns the entries indptr[p]:indptr[p + 1], sorted by their codes.
    covariates : dict of columns
        See `with_covariates`.
    parts : tuple of CountTensor
        This tensor, and then those that share its patients: see `with_side`. `side` is the second.

    Examples
    --------
    >>> X = CountTensor([[0, 1, 2], [0, 1, 2], [2, 0, 0]], [1, 2, 5])
    >>> X.shape, X.nnz, X[[2, 0]].events.tolist()
    ((3, 2, 3), 2, [5.0, 3.0])
    """

    def __init__(
        self,
        coords: ArrayLike,
        counts: ArrayLike,
        shape: Sequence[int] | None = None,
        *,
        labels: Sequence[Any] | None = None,
        modes: Sequence[str] | None = None,
    ) -> None:
        if shape is None and labels is not None:
            shape = [len(names) for names in labels]
        indices, values, self.shape = checked_entries(np.asarray(coords), np.asarray(counts), shape)
        default_modes = ["patient", *(f"mode_{mode}" for mode in range(1, self.ndim))]
        self.modes = tuple(str(name) for name in (default_modes if modes is None else modes))
        if len(self.modes) != self.ndim or len(set(self.modes)) != self.ndim:
            raise ValueError(f"modes must be {self.ndim} different names, not {self.modes}.")
        if labels is not None and len(labels) != self.ndim:
            raise ValueError(f"labels must be {self.ndim} arrays, one per mode, not {len(labels)}.")
        self.labels = (
            None if labels is None else tuple(map(checked_labels, labels, self.shape, self.modes))
        )
        self.covariates: dict[str, NDArray] = {}
        self._sides: tuple[CountTensor, ...] = ()
        self.origin = Origin()
        indices, values = canonical_entries(indices, values)
        self._store(np.bincount(indices[:, 0], minlength=self.shape[0]), indices[:, 1:], values)

    @classmethod
    def from_frame(cls, frame: Any, modes: Sequence[str], count: str | None = None) -> Self:
        """Count the rows of a pandas, Polars or Arrow frame, or add up its `count` column.

        `modes` names the patient's column, then the codes'. Each mode's labels come out sorted,
        with numbers in the order of their values.
        """
        coords, counts, labels = read_entries(frame, modes, count)
        tensor = cls(coords, counts, labels=labels, modes=modes)
        tensor.origin = Origin(count=count)
        return tensor

    @property
    def parts(self) -> tuple["CountTensor", ...]:
        return (self, *self._sides)

    @property
    def all_modes(self) -> list[str]:
        """The patient's mode, and then the code modes of all the parts."""
        return [self.modes[0], *(mode for part in self.parts for mode in part.modes[1:])]

    @property
    def side(self) -> "CountTensor | None":
        return self._sides[0] if self._sides else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        return len(self.counts)

    @property
    def ids(self) -> NDArray:
        """The patients' labels, or their positions if the tensor has no labels."""
        return np.arange(len(self)) if self.labels is None else self.labels[0]

    @property
    def persons(self) -> Integers:
        """A number for each row, which is the same for rows that have the same id."""
        if self.labels is None or len(set(self.ids.tolist())) == len(self):
            return np.arange(len(self))
        return positions_of(self.ids, self.ids)

    @property
    def patients(self) -> Integers:
        """The patient of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.indptr))

    @property
    def coords(self) -> Integers:
        """The sorted indices, of shape (nnz, order)."""
        return np.column_stack([self.patients, self.codes])

    @property
    def events(self) -> Floats:
        """Each patient's total count."""
        return self.rows.sums_by_row(self.counts)

    @property
    def rows(self) -> kernels.Rows:
        """The entries as the kernels take them, with the code modes end to end."""
        *offsets, n_codes = accumulate(self.shape[1:], initial=0)
        return kernels.Rows(
            self.indptr, self.codes, self.counts, np.array(offsets, np.int64), n_codes
        )

    @property
    def all_events(self) -> Floats:
        """Each patient's total count over all the parts."""
        return np.sum([part.events for part in self.parts], axis=0)

    def margins(self, n_threads: int = 1) -> list[Self]:
        """Return, for each code mode, the matrix of each patient's total for each code."""
        matrices, rows = [], self.rows
        for axis, size in enumerate(self.shape[1:], 1):
            margin = rows if self.ndim == 2 else kernels.margin(rows, axis - 1, size, n_threads)
            matrix = copy.copy(self)
            matrix.shape, matrix.modes = (len(self), size), (self.modes[0], self.modes[axis])
            matrix.labels = self.labels and (self.labels[0], self.labels[axis])
            matrix._store(np.diff(margin.indptr), margin.codes, margin.counts)
            matrices.append(matrix)
        return matrices

    def all_code_totals(self, n_threads: int = 1) -> csr_array:
        """Return the `code_totals` of all the parts, side by side."""
        margins = [margin for part in self.parts for margin in part.margins(n_threads)]
        return hstack([margin.rows.matrix for margin in margins], format="csr")

    def code_totals(self) -> csr_array:
        """Return each patient's total for each code, with the code modes side by side."""
        return joined_parts([self]).all_code_totals()

    def with_covariates(
        self, table: Any, *, text: str | Sequence[str] = (), numeric: str | Sequence[str] = ()
    ) -> Self:
        """Return this tensor with a row of covariates (age, sex, lab values) for each patient.

        `table` is a frame, a mapping of columns or an array; columns hold numbers or text and may
        have missing values. Rows are joined by id if a column has the patient mode's name, or a
        pandas index holds the ids (a patient without a row gets missing values), and by position
        otherwise. A frame's saved row numbers are left out. `text` names the columns that hold
        categories, and `numeric` those that hold numbers, however they look.
        """
        text_keys = set(map(name_key, [text] if isinstance(text, str) else text))
        numeric_keys = set(map(name_key, [numeric] if isinstance(numeric, str) else numeric))
        source = "The table of covariates"
        given = split_columns(table)
        ids = self.ids_beside(table, given)
        n_rows = len(self) if ids is None else len(ids)
        rows = np.arange(n_rows) if ids is None else self.rows_among(column_values(ids), source)
        covariates = {}
        for name, values in given.items():
            column = Column.of(name, *encode(values), source)
            if len(column.indices) != n_rows:
                raise ValueError(
                    f"Covariate {name!r} has {len(column.indices)} rows, not {n_rows}."
                )
            key = name_key(name)
            is_named = key in text_keys | numeric_keys or not hasattr(table, "columns")
            if is_named or not is_row_number(column):
                is_text = key in text_keys or is_categorical(values)
                categories = find_categories(Local(column), is_text, key in numeric_keys)
                covariates[name] = taken(read_covariate(column, categories), rows)
        return self.with_read_covariates(covariates)

    def with_read_covariates(self, covariates: Mapping[str, NDArray]) -> Self:
        """Return this tensor with columns of floats or of categories, in its patients' order."""
        tensor = copy.copy(self)
        tensor.covariates = dict(covariates)
        return tensor

    def with_systems(self, systems: Mapping[str, str]) -> Self:
        """Return this tensor with the system of some modes stated, as `{"dx": "ICD-10-CM"}`.

        Their codes are spelled in capitals and with the point, and a model names them.
        """
        if self.labels is None:
            raise ValueError("The tensor has no labels to state a system of.")
        systems = check_systems(systems, self.all_modes[1:])
        parts = []
        for part in self.parts:
            if stated := {mode: systems[mode] for mode in part.modes if mode in systems}:
                groupings = plan_groupings(part.modes[1:], None, stated, part.origin.rollups or {})
                codes = dict(zip(part.modes, part.labels or (), strict=True))
                groups = [groupings[mode].find_groups(codes[mode], True) for mode in groupings]
                labels = [sorted_keys(set(names)) for names in groups]
                part = part.recoded(list(map(positions_of, groups, labels)), labels)
                part.origin = replace(part.origin, systems={**part.origin.systems, **stated})
            parts.append(part)
        return cast(Self, joined_parts(parts))

    def with_side(self, matrix: Any) -> Self:
        """Return this tensor with one more part, such as patient × procedure, on the same patients.

        It replaces an added part of the same modes. Rows are joined by id if `matrix` is a
        CountTensor and both have labels, or a frame with ids as `with_covariates` finds them, and
        by position otherwise.
        """
        ids = None
        if hasattr(matrix, "columns"):
            frame = nw.from_native(matrix, eager_only=True)
            named = [
                name for name in frame.columns if name_key(str(name)) == name_key(self.modes[0])
            ]
            ids = self.ids_beside(matrix, {name: frame[name].to_numpy() for name in named})
            matrix = frame.drop(named).to_native()
        side = as_tensor(matrix)
        if not all(side.shape[1:]) and side.labels is None:
            raise ValueError(f"A side matrix must have rows and columns, not shape {side.shape}.")
        if side is matrix and side._has_ids and self._has_ids:
            ids = side.ids
        if ids is not None:
            rows = self.rows_among(ids, "The side matrix", must_share=len(self) >= MANY_PATIENTS)
            side = side._take_rows(rows, self.ids)
        if len(side) != len(self):
            raise ValueError(f"The side matrix has {len(side)} rows for {len(self)} patients.")
        side = copy.copy(side)
        unnamed = {"mode_1": "side"} | {f"mode_{n}": f"side_{n}" for n in range(2, side.ndim)}
        side.modes = (self.modes[0], *(unnamed.get(name, name) for name in side.modes[1:]))
        others = [part for part in self.parts if part is self or part.modes != side.modes]
        if repeated := {mode for part in others for mode in part.modes} & set(side.modes[1:]):
            raise ValueError(f"The tensor already has a mode named {min(repeated)!r}.")
        return cast(Self, joined_parts([*others, side]))

    def reindex(self, patient_ids: ArrayLike) -> Self:
        """Return a row for each id, in the order given. An id with no events gets an empty row."""
        ids = checked_labels(patient_ids, np.size(patient_ids), self.modes[0])
        return self._take_rows(matching_ids(ids, self.ids, "The tensor"), ids)

    def with_codes(self, labels: Sequence[ArrayLike]) -> Self:
        """Return this tensor over other vocabularies, one per code mode, without unknown codes."""
        if self.labels is None:
            raise ValueError("The tensor has no labels to match codes by.")
        systems = map(self.origin.systems.get, self.modes[1:])
        places = [
            matching_codes(*mode) for mode in zip(self.labels[1:], labels, systems, strict=True)
        ]
        sizes = [len(np.asarray(codes)) for codes in labels]
        return self.recoded(places, list(map(checked_labels, labels, sizes, self.modes[1:])))

    def recoded(self, places: Sequence[NDArray], labels: Sequence[NDArray]) -> Self:
        """Move each code to its place among new labels, or drop its events if that is -1."""
        coords = self.coords
        for mode, place in enumerate(places, 1):
            coords[:, mode] = place.astype(np.int32)[coords[:, mode]]
        known, tensor = (coords >= 0).all(axis=1), copy.copy(self)
        tensor.shape, tensor.labels = (len(self), *map(len, labels)), (self.ids, *labels)
        coords, counts = canonical_entries(coords[known], self.counts[known])
        tensor._store(np.bincount(coords[:, 0], minlength=len(self)), coords[:, 1:], counts)
        return tensor

    def recounted(self, counts: Floats) -> Self:
        """Return this tensor with another count for each entry, and without those that get 0."""
        return self._with_entries(self.codes, counts, counts > 0)

    def restricted(self, usable: Sequence[Mask]) -> "CountTensor":
        """Keep the events whose codes are all usable, by a mask for each code mode of each part."""
        masks, parts = iter(usable), []
        for part in self.parts:
            axes = [(next(masks), codes) for codes in part.codes.T]
            kept = [mask.take(codes) for mask, codes in axes if not mask.all()]
            parts.append(part._with_entries(part.codes, part.counts, np.all(kept, axis=0)))
        return joined_parts(parts)

    def narrowed(self, usable: Sequence[Mask]) -> "CountTensor":
        """Return the `restricted` tensor over the usable codes alone."""
        masks, parts = iter(usable), []
        for part in self.restricted(usable).parts:
            kept = [next(masks) for _ in part.shape[1:]]
            if not all(mask.all() for mask in kept):
                places = (mask.cumsum(dtype=np.int32) - 1 for mask in kept)
                codes = np.column_stack(list(map(np.take, places, part.codes.T)))
                part = part._with_entries(codes, part.counts, np.True_)
                part.shape = (len(part), *(int(mask.sum()) for mask in kept))
                part.labels = part.labels and (part.ids, *map(np.compress, kept, part.labels[1:]))
            parts.append(part)
        return joined_parts(parts)

    def ids_beside(self, table: Any, columns: dict[str, Any], mode: int = 0) -> Any:
        """Return the ids that come with a table: a column, which is popped, or a pandas index."""
        name = self.modes[mode]
        for column in columns:
            if name_key(column) == name_key(name):
                return columns.pop(column)
        if self.labels is not None and (mode or self.origin.has_ids):
            return ids_in_index(table, self.labels[mode], name)
        index = getattr(table, "index", None)
        return np.asarray(index) if getattr(index, "name", None) == name else None

    def rows_among(self, ids: Any, source: str, mode: int = 0, must_share: bool = True) -> Integers:
        """Return where each of a mode's labels stands among the ids of another table, or -1."""
        name = self.modes[mode]
        ids = texts(ids)
        labels = texts(np.arange(self.shape[mode]) if self.labels is None else self.labels[mode])
        if labels == ids:
            return np.arange(len(ids))
        if self.labels is None:
            raise ValueError(f"{source} cannot be joined by id: the tensor has no labels.")
        keys, reasons = read_keys(clean_texts(ids), name, "code" if mode else "id")
        if (reasons == LOST_DIGITS).any():
            raise ValueError(f"{source}: {ids[reasons.argmin()]} {LOST_DIGITS_ADVICE}.")
        present = np.flatnonzero(reasons == 0)
        keys = checked_labels([keys[i] for i in present], len(present), name).tolist()
        if mode:
            rows = matching_codes(labels, keys, self.origin.systems.get(name))
        else:
            rows = matching_ids(labels, keys, source)
        if must_share:
            check_shared(labels, keys, (rows >= 0).sum(), source)
        return np.append(present, -1)[rows]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Self:
        """Select patients by position, slice or mask."""
        if isinstance(key, tuple):
            key, *rest = key
            whole = (k is Ellipsis or (isinstance(k, slice) and k == slice(None)) for k in rest)
            if not all(whole):
                raise IndexError("A CountTensor selects patients only: use X[rows].")
        rows = np.atleast_1d(np.arange(len(self))[key])
        if rows.ndim != 1:
            raise IndexError(f"Rows must be a one-dimensional selection, not shape {rows.shape}.")
        return self._take_rows(rows, None if self.labels is None else self.labels[0][rows])

    def __repr__(self) -> str:
        return f"<CountTensor: {'; '.join(part._size_in_words() for part in self.parts)}>"

    def _size_in_words(self) -> str:
        sizes = " × ".join(f"{n:,} {name}" for n, name in zip(self.shape, self.modes, strict=True))
        return f"{sizes}, {self.nnz:,} nonzeros"

    @property
    def _has_ids(self) -> bool:
        return self.labels is not None and self.origin.has_ids

    def _take_rows(self, rows: Integers, ids: NDArray | None) -> Self:
        """Gather rows; -1 stands for a patient of whom nothing is known."""
        lengths = np.append(np.diff(self.indptr), 0)[rows]
        shifts = self.indptr[rows] - (np.cumsum(lengths) - lengths)
        tensor = copy.copy(self)
        tensor.shape = (len(rows), *self.shape[1:])
        if len(rows) and not np.ptp(shifts):  # one run of entries, which need not be copied
            run = slice(shifts[0], shifts[0] + lengths.sum())
            tensor._store(lengths, self.codes[run], self.counts[run])
        else:
            entries = np.repeat(shifts, lengths) + np.arange(lengths.sum())
            tensor._store(lengths, self.codes.take(entries, axis=0), self.counts[entries])
        if self.labels is not None and ids is not None:
            tensor.labels = (ids, *self.labels[1:])
        tensor.covariates = {name: taken(column, rows) for name, column in self.covariates.items()}
        tensor._sides = tuple(side._take_rows(rows, ids) for side in self._sides)
        return tensor

    def _with_entries(self, codes: NDArray, counts: NDArray, kept: Any) -> Self:
        tensor, lengths = copy.copy(self), np.diff(self.indptr)
        if not kept.all():
            lengths = self.rows.sums_by_row(kept).astype(np.int64)
            codes, counts = codes.compress(kept, axis=0), counts[kept]
        tensor._store(lengths, codes, counts)
        return tensor

    def _store(self, lengths: NDArray, codes: NDArray, counts: NDArray) -> None:
        self.indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        self.codes: Integers = np.ascontiguousarray(codes)
        self.counts: Floats = counts
        for array in (self.indptr, self.codes, self.counts):
            array.flags.writeable = False


def joined_parts(parts: Sequence[CountTensor]) -> CountTensor:
    """Return the first tensor with the others, whose rows are the same patients, as its parts."""
    first, *sides = map(copy.copy, parts)
    for side in sides:
        side._sides, side.covariates = (), {}
    first._sides = tuple(sides)
    return first


def as_tensor(X: Any) -> CountTensor:
    """Accept a CountTensor, a wide frame, or whatever `array_entries` does."""
    if isinstance(X, CountTensor):
        return X
    coords, counts, shape = array_entries(X)
    names = list(getattr(X, "columns", []))
    if not names or names == list(range(len(names))):
        return CountTensor(coords, counts, shape)
    # The columns of a wide frame are codes, and must be matched by name like any others.
    index = getattr(X, "index", None)
    ids = None if index is None or is_default_index(index) else np.asarray(index)
    mode = getattr(index, "name", None) or "row"
    tensor = CountTensor(coords, counts, labels=[range(shape[0]), names], modes=[mode, "mode_1"])
    tensor.origin = Origin(is_wide=True, has_ids=ids is not None)
    if ids is not None and tensor.labels is not None:
        tensor.labels = (ids, tensor.labels[1])  # unchecked, as a patient may have several rows
    return tensor
