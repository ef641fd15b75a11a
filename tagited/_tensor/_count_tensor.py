"""CountTensor: event counts by patient and codes, stored patient by patient."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from ._columns import index_named, named_columns
from ._entries import canonical_entries, checked_entries
from ._frames import frame_entries
from ._labels import checked_labels, positions_of

MANY_PATIENTS = 20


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
    side : CountTensor or None
        See `with_side`.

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
        self.side: CountTensor | None = None
        indices, values = canonical_entries(indices, values, self.shape)
        self._store(np.bincount(indices[:, 0], minlength=self.shape[0]), indices[:, 1:], values)

    @classmethod
    def from_frame(cls, frame: Any, modes: Sequence[str], count: str | None = None) -> Self:
        """Count the rows of a pandas, Polars or Arrow frame, or add up its `count` column.

        `modes` names the patient's column, then the codes'. Each mode's labels come out sorted.
        """
        coords, counts, labels = frame_entries(frame, modes, count)
        return cls(coords, counts, labels=labels, modes=modes)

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
    def patients(self) -> NDArray[np.int32]:
        """The patient of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.indptr))

    @property
    def coords(self) -> NDArray[np.int32]:
        """The sorted indices, of shape (nnz, order)."""
        return np.column_stack([self.patients, self.codes])

    @property
    def events(self) -> NDArray[np.float64]:
        """Each patient's total count."""
        events, filled = np.zeros(len(self)), np.diff(self.indptr) > 0
        events[filled] = np.add.reduceat(self.counts, self.indptr[:-1][filled])
        return events

    def code_totals(self) -> scipy.sparse.csr_array:
        """Return each patient's total for each code, with the code modes side by side."""
        totals = []
        for codes, size in zip(self.codes.T, self.shape[1:], strict=True):
            arrays = (self.counts, codes, self.indptr)
            totals.append(scipy.sparse.csr_array(arrays, shape=(len(self), size), copy=True))
            totals[-1].sum_duplicates()
        return scipy.sparse.hstack(totals, format="csr")

    def with_covariates(self, table: Any) -> Self:
        """Return this tensor with a row of covariates (age, sex, lab values) for each patient.

        `table` is a frame, a mapping of columns or an array; columns hold numbers or text and may
        have missing values. Rows are joined by id if a column, or a pandas index, has the patient
        mode's name (a patient without a row gets missing values), and by position otherwise.
        """
        columns = named_columns(table, categories_as_text=True)
        ids = columns.pop(self.modes[0], index_named(table, self.modes[0]))
        n_rows = len(self) if ids is None else len(ids)
        for name, column in columns.items():
            if len(column) != n_rows:
                raise ValueError(f"Covariate {name!r} has {len(column)} rows, not {n_rows}.")
            if column.dtype != object and np.isinf(column).any():
                raise ValueError(f"Covariate {name!r} has an infinite value.")
        rows = np.arange(n_rows) if ids is None else self._rows_among(ids, "the covariates")
        tensor = copy.copy(self)
        tensor.covariates = {name: _take(column, rows) for name, column in columns.items()}
        return tensor

    def with_side(self, matrix: Any) -> Self:
        """Return this tensor with a patient × code count matrix that shares its patient factor.

        Rows are joined by id if `matrix` is a CountTensor and both have labels, or a frame with ids
        as `with_covariates` finds them, and by position otherwise.
        """
        from ._convert import as_tensor

        ids = index_named(matrix, self.modes[0])
        if self.modes[0] in list(getattr(matrix, "columns", [])):
            frame = nw.from_native(matrix, eager_only=True)
            ids, matrix = frame[self.modes[0]].to_numpy(), frame.drop(self.modes[0]).to_native()
        side = as_tensor(matrix)
        if side.ndim != 2 or not side.shape[1]:
            raise ValueError(f"A side matrix must have rows and columns, not shape {side.shape}.")
        if side is matrix and side.labels is not None and self.labels is not None:
            ids = side.ids
        if ids is not None:
            side = side._take_rows(self._rows_among(ids, "the side matrix"), self.ids)
        if len(side) != len(self):
            raise ValueError(f"The side matrix has {len(side)} rows for {len(self)} patients.")
        tensor = copy.copy(self)
        tensor.side = copy.copy(side)
        tensor.side.modes = (self.modes[0], "side" if side.modes[1] == "mode_1" else side.modes[1])
        if tensor.side.modes[1] in self.modes:
            raise ValueError(f"The tensor already has a mode named {tensor.side.modes[1]!r}.")
        return tensor

    def reindex(self, patient_ids: ArrayLike) -> Self:
        """Return a row for each id, in the order given. An id with no events gets an empty row."""
        ids = checked_labels(patient_ids, np.size(patient_ids), self.modes[0])
        return self._take_rows(positions_of(ids, self.ids), ids)

    def with_codes(self, labels: Sequence[ArrayLike]) -> Self:
        """Return this tensor over other vocabularies, one per code mode, without unknown codes."""
        if self.labels is None:
            raise ValueError("The tensor has no labels to match codes by.")
        codes = np.empty_like(self.codes)
        for mode, (own, wanted) in enumerate(zip(self.labels[1:], labels, strict=True)):
            codes[:, mode] = positions_of(own, wanted).astype(np.int32)[self.codes[:, mode]]
        known = (codes >= 0).all(axis=1)
        coords = np.column_stack([self.patients, codes])[known]
        by_number = [np.arange(len(self)), *labels]  # a resampled tensor repeats its ids
        tensor = type(self)(coords, self.counts[known], labels=by_number, modes=self.modes)
        tensor.labels = (self.labels[0], *(tensor.labels or ())[1:])
        tensor.covariates, tensor.side = self.covariates, self.side
        return tensor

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
        sizes = " × ".join(f"{n:,} {name}" for n, name in zip(self.shape, self.modes, strict=True))
        return f"<CountTensor: {sizes}, {self.nnz:,} nonzeros>"

    def _rows_among(self, ids: NDArray, owner: str) -> NDArray[np.intp]:
        """Return where each patient stands among another table's ids, or -1."""
        ids = checked_labels(ids, len(ids), self.modes[0])
        rows = positions_of(self.ids, ids)
        if self.labels is None and not np.array_equal(rows, np.arange(len(ids))):
            raise ValueError(f"The tensor has no labels, so {owner} cannot be joined by id.")
        # A few new patients may well be absent from a table; a whole cohort means other ids.
        if len(rows) >= MANY_PATIENTS and len(ids) and rows.max() < 0:
            raise ValueError(f"No {self.modes[0]!r} of {owner} is in the tensor.")
        return rows

    def _take_rows(self, rows: NDArray[np.intp], ids: NDArray | None) -> Self:
        """Gather rows; -1 stands for a patient of whom nothing is known."""
        lengths = np.append(np.diff(self.indptr), 0)[rows]
        shifts = self.indptr[rows] - (np.cumsum(lengths) - lengths)
        entries = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        tensor = copy.copy(self)
        tensor.shape = (len(rows), *self.shape[1:])
        tensor._store(lengths, self.codes.take(entries, axis=0), self.counts[entries])
        if self.labels is not None and ids is not None:
            tensor.labels = (ids, *self.labels[1:])
        tensor.covariates = {name: _take(column, rows) for name, column in self.covariates.items()}
        tensor.side = None if self.side is None else self.side._take_rows(rows, ids)
        return tensor

    def _store(self, lengths: NDArray, codes: NDArray, counts: NDArray) -> None:
        self.indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        self.codes: NDArray[np.int32] = np.ascontiguousarray(codes)
        self.counts: NDArray[np.float64] = counts
        for array in (self.indptr, self.codes, self.counts):
            array.flags.writeable = False


def _take(column: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Gather a covariate, with a missing value for row -1."""
    return np.append(column, [None] if column.dtype == object else [np.nan])[rows]
