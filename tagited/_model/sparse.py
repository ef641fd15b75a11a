"""The projection of the default method: a few fixed passes over sparse phenotypes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from .. import _kernels as kernels
from .._kernels import NumberedRows, Rows, SparseTable
from .._tables import pad
from .._tensor import CountTensor, Storage, compute_margin
from .._types import Floats, Integers, Mask
from .vocabulary import FrozenValue

NO_CODE = -1


@dataclass(frozen=True, eq=False)
class SparseProjection(FrozenValue):
    """What gives a patient's loadings on sparse phenotypes. Codes are numbered across all modes.

    Each cell's events are split among the columns of `lifts`. The columns past the rank are hidden
    cards, which take the events that fit no phenotype. The column of a lone code is empty: its
    loading is read directly from the patient's total for that code.
    """

    lifts: csr_array  # (codes, columns)
    priors: Floats  # (columns,): events added to each loading while cells are split
    lone_codes: Integers  # (rank,): a lone phenotype's code, or NO_CODE
    counts_repeats: Mask  # (rank,): whether its loading is that code's total, or 1
    n_passes: int = 4
    step: float = 0.7  # how far a pass moves the shares; with whole steps they would oscillate
    least_share: float = 0.05  # of a cell's largest share; smaller ones go to the others

    @cached_property
    def table(self) -> SparseTable:
        """The kernels' table, (2 × codes, columns): the lifts, above a 1 for each lone code."""
        lone = np.flatnonzero(self.lone_codes != NO_CODE)
        entries = np.ones(len(lone)), (self.lone_codes[lone], lone)
        direct = csr_array(entries, self.lifts.shape)
        rows = Rows.from_sparse(vstack([self.lifts, direct], format="csr"))
        return SparseTable(rows, self.priors, self.n_passes, self.step, self.least_share)

    @cached_property
    def _ceilings(self) -> Floats:
        """(rank,): the limit on each loading, which is 1 for a lone code that counts once."""
        return np.where((self.lone_codes == NO_CODE) | self.counts_repeats, np.inf, 1)

    def project(
        self, cells: Sequence[NumberedRows], totals: Sequence[NumberedRows], n_threads: int
    ) -> Rows:
        """Return (patients, rank), from the cells as counted and each code's total as given."""
        parts = list(cells)
        if (self.lone_codes != NO_CODE).any():
            n_codes = self.lifts.shape[0]
            for rows, numbers in totals:  # these look up the lower half of `table`
                parts.append((rows, np.where(numbers < 0, numbers, numbers + n_codes)))
        loadings = kernels.sparse_loadings(parts, self.table, len(self.lone_codes), n_threads)
        np.minimum(loadings.counts, self._ceilings.take(loadings.codes[:, 0]), out=loadings.counts)
        return loadings

    def without(self, codes: Mask, phenotypes: Mask) -> Self:
        """Return the projection that ignores these codes, and has these phenotypes empty."""
        columns = pad(phenotypes, len(self.priors), False)  # the hidden cards stay
        lifts = csr_array(self.lifts.multiply(~codes[:, None]).multiply(~columns))
        lifts.eliminate_zeros()
        is_ignored = np.append(codes, False)[self.lone_codes] | phenotypes  # NO_CODE takes the last
        return replace(self, lifts=lifts, lone_codes=np.where(is_ignored, NO_CODE, self.lone_codes))


def number_parts(tensors: Sequence[CountTensor], places: Sequence[NDArray]) -> list[NumberedRows]:
    """Pair each tensor with the numbers of its codes. `places` has an array for each code mode."""
    by_mode = iter(places)
    return [
        (tensor._rows, np.concatenate(list(islice(by_mode, tensor.ndim - 1)))) for tensor in tensors
    ]


def project_codes_sparsely(X: Storage, mode: int, loadings: Rows) -> Floats:
    """Return (codes, rank): each code's events, split as its patients' events are."""
    per_event = 1 / np.maximum(loadings.sums_by_row(loadings.counts), kernels.TINY)
    shares = loadings.scale_rows(per_event).matrix
    totals = compute_margin(X, mode)._rows.matrix
    return (totals.T @ shares).toarray()
