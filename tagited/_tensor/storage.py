"""How a tensor's entries are stored: patient by patient, as in a CSR matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._kernels import Rows
from .._tables import Labelled, Rule, find_positions
from .._types import Floats, Integers
from .entries import canonicalise_entries

PATIENT_MODE = 0  # the code modes follow, from 1
BLANK = ""  # the label of a code that an event lacks


@dataclass(frozen=True)
class Origin:
    """How a tensor was made, which a model must know to read new patients in the same way."""

    rollups: Mapping[str, tuple[Rule, ...]] | None = None  # by mode; None unless a reader made it
    # The column that was added up. It is "" if rows were counted though a column is named "count",
    # and None if the table had no such column, or there was no table.
    count: str | None = None
    counts_rows: bool = False  # whether each row of a table of events counted once
    dropped_share: float = 0.0  # of the table's events: those whose codes were left out
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # by wide mode, its columns
    is_wide: bool = False  # from a frame with a column per code
    has_ids: bool = True  # if not, the patients' labels are only row numbers
    systems: Mapping[str, str] = field(default_factory=dict)  # by mode, where the user stated one
    labelled: Mapping[str, list[Labelled]] = field(default_factory=dict)  # Stata's value labels
    is_verbatim: bool = False  # whether the user vouched for each code as it is spelled


class Storage:
    """The data of a CountTensor. Patient p has the entries indptr[p]:indptr[p + 1]."""

    shape: tuple[int, ...]
    modes: tuple[str, ...]
    labels: tuple[NDArray, ...] | None
    covariates: dict[str, NDArray]
    indptr: NDArray[np.int64]
    codes: NDArray[np.int32]  # (nnz, order - 1), sorted within each patient
    counts: Floats
    _origin = Origin()
    _other_parts: tuple[Self, ...] = ()
    _unpaired: Self | None = None  # the events that lack a code, over labels of their own
    _has_blanks = False  # whether those are among the entries, with each mode's last code as BLANK

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        return len(self.counts)

    @property
    def parts(self) -> tuple[Self, ...]:
        """This tensor, and then those that share its patients."""
        return (self, *self._other_parts)

    @property
    def side(self) -> Self | None:
        """The second part, if there is one."""
        return self._other_parts[0] if self._other_parts else None

    @property
    def all_modes(self) -> list[str]:
        """The patient's mode, and then the code modes of all the parts."""
        return [self.modes[0], *(mode for part in self.parts for mode in part.modes[1:])]

    @property
    def ids(self) -> NDArray:
        """The patients' labels, or their positions if the tensor has no labels."""
        return self._get_labels(PATIENT_MODE)

    @property
    def coords(self) -> NDArray[np.int32]:
        """The sorted indices, of shape (nnz, order)."""
        return np.column_stack([self._entry_rows, self.codes])

    @property
    def events(self) -> Floats:
        """Each patient's total count."""
        return self._rows.sums_by_row(self.counts)

    @property
    def all_events(self) -> Floats:
        """Each patient's total count over all the parts."""
        return reduce(np.add, [part.events for part in self.parts])

    @property
    def _entry_rows(self) -> Integers:
        """The row of each entry, of shape (nnz,)."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.indptr))

    @property
    def _persons(self) -> Integers:
        """For each row, the index of the one row that stands for all those with its id."""
        if self.labels is None or len(set(self.ids.tolist())) == len(self):
            return np.arange(len(self))
        return find_positions(self.ids, self.ids)

    @property
    def _person_shares(self) -> Floats:
        """For each row, 1 / the number of rows that have its id.

        The sum over any rows is at most the number of their persons, so a rule that withholds small
        groups may safely count it.
        """
        persons = self._persons
        return 1 / np.bincount(persons)[persons]

    @property
    def _has_ids(self) -> bool:
        """Whether the patients have labels that are more than row numbers."""
        return self.labels is not None and self._origin.has_ids

    @property
    def _first_part(self) -> Self:
        """This tensor without the other parts."""
        return self._with(_other_parts=())

    @property
    def _code_labels(self) -> tuple[NDArray, ...]:
        """Each code mode's labels, or its positions if the tensor has no labels."""
        return tuple(map(self._get_labels, range(1, self.ndim)))

    @property
    def _rows(self) -> Rows:
        """The entries as the kernels take them, with the code modes end to end."""
        *offsets, n_codes = accumulate(self.shape[1:], initial=0)
        return Rows(self.indptr, self.codes, self.counts, np.array(offsets, np.int64), n_codes)

    def _with(self, **attributes: Any) -> Self:
        """Return a shallow copy with some attributes replaced."""
        tensor = object.__new__(type(self))
        vars(tensor).update(vars(self), **attributes)
        return tensor

    def _get_labels(self, mode: int) -> NDArray:
        """Return one mode's labels, or its positions if the tensor has no labels."""
        return np.arange(self.shape[mode]) if self.labels is None else self.labels[mode]

    def _with_labels(self, *labels: NDArray) -> Self:
        """Return a copy with these labels' shape, and the labels too if this tensor has labels."""
        shape = tuple(map(len, labels))
        return self._with(shape=shape, labels=None if self.labels is None else labels)

    def _with_entries(self, lengths: NDArray, codes: NDArray, counts: NDArray) -> Self:
        """Return a copy with these sorted entries. `lengths` is each patient's number of them."""
        indptr = np.append(0, lengths.cumsum())
        codes = np.ascontiguousarray(codes)
        for array in (indptr, codes, counts):
            array.flags.writeable = False
        return self._with(indptr=indptr, codes=codes, counts=counts)

    def _with_coords(self, coords: NDArray, counts: NDArray) -> Self:
        """Return a copy with entries that may be out of order, repeated or zero."""
        coords, counts = canonicalise_entries(coords, counts)
        lengths = np.bincount(coords[:, 0], minlength=len(self))
        # A view could be contiguous already, and would then change with the caller's array.
        return self._with_entries(lengths, coords[:, 1:].copy(), counts)


Tensor = TypeVar("Tensor", bound=Storage)
