"""CountTensor: event counts by patient and codes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._blocks import Local
from .._tables import (
    MANY_PATIENTS,
    Column,
    as_text_list,
    check_labels,
    check_systems,
    column_values,
    factorise,
    find_categories,
    is_categorical,
    is_default_index,
    is_named,
    is_row_number,
    match_ids,
    plan_groupings,
    read_coordinates,
    read_covariate,
    split_columns,
    take_or_missing,
)
from .alignment import match_rows, pop_ids
from .convert import array_entries
from .entries import check_entries
from .operations import (
    compute_margins,
    join_parts,
    merge_unpaired,
    regroup,
    split_unpaired,
    stack_margins,
    take_rows,
)
from .storage import Origin, Storage, Tensor


class CountTensor(Storage):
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
            shape = list(map(len, labels))
        coords, counts, self.shape = check_entries(np.asarray(coords), np.asarray(counts), shape)
        if modes is None:
            modes = ["patient", *(f"mode_{mode}" for mode in range(1, self.ndim))]
        self.modes = tuple(map(str, modes))
        if not len(self.modes) == len(set(self.modes)) == self.ndim:
            raise ValueError(f"modes must be {self.ndim} different names, not {self.modes}.")
        self.labels = None
        if labels is not None:
            if len(labels) != self.ndim:
                raise ValueError(
                    f"labels must be {self.ndim} arrays, one per mode, not {len(labels)}."
                )
            self.labels = tuple(map(check_labels, labels, self.shape, self.modes))
        self.covariates = {}
        # Adopt the entries of the copy that `_with_coords` returns.
        vars(self).update(vars(self._with_coords(coords, counts)))

    @classmethod
    def from_frame(cls, frame: Any, modes: Sequence[str], count: str | None = None) -> Self:
        """Count the rows of a pandas, Polars or Arrow frame, or add up its `count` column.

        `modes` names the patient's column, then the codes'. Each mode's labels come out sorted,
        with numbers in the order of their values.
        """
        coords, counts, labels = read_coordinates(frame, modes, count)
        origin = Origin(count=count, counts_rows=not count)
        return cls(coords, counts, labels=labels, modes=modes)._with(_origin=origin)

    def code_totals(self) -> csr_array:
        """Return each patient's total for each code of the first part, its modes side by side."""
        return stack_margins(compute_margins(self._first_part))

    def with_covariates(
        self, table: Any, *, text: str | Sequence[str] = (), numeric: str | Sequence[str] = ()
    ) -> Self:
        """Return this tensor with a row of covariates (age, sex, lab values) for each patient.

        They replace any that it had.

        `table` is a frame, a mapping of columns or an array; columns hold numbers or text and may
        have missing values. Rows are joined by id if a column has the patient mode's name, or a
        pandas index holds the ids (a patient without a row gets missing values), and by position
        otherwise. A saved index column, such as `Unnamed: 0`, is left out. `text` names the
        columns to treat as categories, and `numeric` those to treat as numbers.
        """
        source = "The table of covariates"
        columns = split_columns(table)
        text = as_text_list(text)
        numeric = as_text_list(numeric)
        for name in text + numeric:
            if not is_named(name, columns):
                raise ValueError(f"{source} has no column {name!r}, only {list(columns)}.")
        ids = pop_ids(self, table, columns)
        n_rows = len(self) if ids is None else len(ids)
        rows = np.arange(n_rows) if ids is None else match_rows(self, column_values(ids), source)
        covariates = {}
        for name, values in columns.items():
            column = Column.from_cells(name, *factorise(values), source)
            if len(column.indices) != n_rows:
                raise ValueError(
                    f"Covariate {name!r} has {len(column.indices)} rows, not {n_rows}."
                )
            is_text = is_named(name, text)
            is_numeric = is_named(name, numeric)
            may_be_index = hasattr(table, "columns") and not (is_text or is_numeric)
            if may_be_index and is_row_number(column):
                continue
            is_text |= is_categorical(values)
            categories = find_categories(Local(column), name, is_text, is_numeric)
            covariates[name] = take_or_missing(read_covariate(column, categories), rows)
        return self._with(covariates=covariates)

    def with_systems(self, systems: Mapping[str, str]) -> Self:
        """Return this tensor with the system of some modes stated, as `{"dx": "ICD-10-CM"}`.

        Their codes get capitals and a decimal point, and a model looks up their descriptions.
        """
        if self.labels is None:
            raise ValueError("The tensor has no labels to state a system of.")
        systems = check_systems(systems, self.all_modes[1:])
        return join_parts([_state_systems(part, systems) for part in self.parts])

    def with_side(self, matrix: Any) -> Self:
        """Return this tensor with one more part, such as patient × procedure, on the same patients.

        It replaces an added part of the same modes, as a second frame or array does the first.

        Rows are joined by id if `matrix` is a
        CountTensor and both have labels, or a frame with ids as `with_covariates` finds them, and
        by position otherwise.
        """
        if isinstance(matrix, CountTensor) and len(matrix.parts) > 1:
            parts = [part._first_part for part in matrix.parts]
            if {"mode_1", "side"} <= set(matrix.all_modes):  # both would be named "side"
                raise ValueError("To add several parts at once, name their modes.")
            return reduce(type(self).with_side, parts, self)
        ids = None
        if hasattr(matrix, "columns"):
            frame = nw.from_native(matrix, eager_only=True)
            named = [name for name in frame.columns if is_named(str(name), self.modes[:1])]
            ids = pop_ids(self, matrix, {name: frame[name].to_numpy() for name in named})
            matrix = frame.drop(named).to_native()
        side: Any = as_tensor(matrix)
        if not all(side.shape[1:]) and side.labels is None:
            raise ValueError(f"A side matrix must have rows and columns, not shape {side.shape}.")
        if isinstance(matrix, CountTensor) and self._has_ids and matrix._has_ids:
            ids = side.ids
        if ids is not None:
            rows = match_rows(self, ids, "The side matrix", must_share=len(self) >= MANY_PATIENTS)
            side = take_rows(side, rows, self.ids)
        if len(side) != len(self):
            raise ValueError(f"The side matrix has {len(side)} rows for {len(self)} patients.")
        # A side's default names would clash with the tensor's own.
        renamed = {f"mode_{n}": f"side_{n}" for n in range(side.ndim)} | {"mode_1": "side"}
        code_modes = tuple(renamed.get(name, name) for name in side.modes[1:])
        sides = {part.modes[1:]: part for part in self._other_parts}
        if code_modes not in sides and (repeated := set(self.all_modes) & set(code_modes)):
            raise ValueError(f"The tensor already has a mode named {min(repeated)!r}.")
        sides[code_modes] = side._with(modes=(self.modes[0], *code_modes))
        return join_parts([self, *sides.values()])

    def reindex(self, patient_ids: ArrayLike) -> Self:
        """Return a row for each id, in the order given. An id with no events gets an empty row."""
        ids = check_labels(patient_ids, np.size(patient_ids), self.modes[0])
        if len(set(self.ids.tolist())) < len(self):
            raise ValueError("The tensor has several rows for one id. Select rows with X[rows].")
        return take_rows(self, match_ids(ids, self.ids, "The tensor"), ids)

    def __getitem__(self, key: Any) -> Self:
        """Select patients by position, slice or mask."""
        if isinstance(key, tuple):
            key, *rest = key
            if not all(k is ... or (isinstance(k, slice) and k == slice(None)) for k in rest):
                raise IndexError("A CountTensor selects patients only: use X[rows].")
        rows = np.atleast_1d(np.arange(len(self))[key])
        if rows.ndim != 1:
            raise IndexError(f"Rows must be a one-dimensional selection, not shape {rows.shape}.")
        return take_rows(self, rows, self.ids[rows])

    def __repr__(self) -> str:
        sizes = (describe_size(part.shape, part.modes, part.nnz) for part in self.parts)
        return f"<CountTensor: {'; '.join(sizes)}>"


def describe_size(shape: Sequence[int], modes: Sequence[str], nnz: int) -> str:
    """Return one part's size in words, as in "3 patient × 2 drug, 4 nonzeros"."""
    return " × ".join(map("{:,} {}".format, shape, modes)) + f", {nnz:,} nonzeros"


def as_tensor(X: Any) -> CountTensor:
    """Accept a CountTensor, a wide frame, or whatever `array_entries` does."""
    if isinstance(X, CountTensor):
        return X
    coords, counts, shape = array_entries(X)
    frame = nw.from_native(X, pass_through=True)
    names = list(getattr(frame, "columns", []))
    index: Any = getattr(X, "index", None)
    has_names = names != list(range(len(names)))  # other than pandas' default ones
    is_indexed = bool(names) and index is not None
    has_named_rows = is_indexed and (index.name is not None or index.dtype.kind not in "iu")
    if not (has_names or has_named_rows):
        return CountTensor(coords, counts, shape)
    # The columns of a wide frame are codes, and must be matched by name like any others.
    has_ids = index is not None and not is_default_index(index)
    mode = getattr(index, "name", None) or "row"
    ids = np.asarray(index) if has_ids else np.arange(shape[0])  # a patient may have several rows
    return CountTensor(coords, counts, shape, modes=[mode, "mode_1"])._with(
        labels=(ids, check_labels(names, len(names), "mode_1")),
        _origin=Origin(is_wide=True, has_ids=has_ids),
    )


def _state_systems(part: Tensor, systems: Mapping[str, str]) -> Tensor:
    """Respell one part's codes by their systems, and add up any that become equal."""
    stated = {mode: systems[mode] for mode in part.modes if mode in systems}
    if not stated:
        return part
    part = merge_unpaired(part._first_part)
    groupings = plan_groupings(part.modes[1:], None, stated, part._origin.rollups or {})
    groups = [
        grouping.find_groups(codes, verbatim=True)
        for grouping, codes in zip(groupings.values(), part._code_labels, strict=True)
    ]
    origin = replace(part._origin, systems={**part._origin.systems, **stated})
    return split_unpaired(regroup(part, groups)._with(_origin=origin, _has_blanks=False))
