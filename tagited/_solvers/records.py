"""A block of patients as the user gave them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks, Local
from .._model import Counting, Layout, volume_of
from .._tensor import CountTensor

# A block has at least so many nonzeros, which hide the cost of its calls and of its sums by code.
BLOCK_NONZEROS, BLOCK_NONZEROS_PER_CODE = 2_000_000, 500


class Records(NamedTuple):
    """A tensor, a column per task, and what else is known of each row."""

    tensor: CountTensor
    outcomes: dict[str, NDArray]
    weights: NDArray[np.float64] | None = None  # of the patients' labels
    volume: NDArray[np.float64] | None = None  # once measured: (patients, terms)

    def rows(self, key: slice | NDArray) -> "Records":
        """Select patients, where every label is a patient's."""
        outcomes = {name: column[key] for name, column in self.outcomes.items()}
        others = (None if own is None else own[key] for own in (self.weights, self.volume))
        return Records(self.tensor[key], outcomes, *others)


def in_blocks(records: Blocks[Records]) -> Blocks[Records]:
    """Cut a large cohort in this process into blocks, so that no step's scratch grows with it."""
    if not isinstance(records, Local):
        return records
    whole = records.only("Cutting")
    X, ends = whole.tensor, np.sum([part.indptr[1:] for part in whole.tensor.parts], axis=0)
    n_codes, n_nonzeros = Layout.of(X).n_codes, int(ends.max(initial=0))
    n_blocks = n_nonzeros // max(BLOCK_NONZEROS, BLOCK_NONZEROS_PER_CODE * n_codes)
    if n_blocks < 2:
        return records
    # All of a person's rows stay in one block, where they are counted as one patient.
    persons, rows, last = X.persons, np.arange(len(X)), np.zeros(len(X), np.intp)
    np.maximum.at(last, persons, rows)
    closing = np.flatnonzero(np.maximum.accumulate(last[persons]) == rows)
    inner = closing[ends[closing].searchsorted(np.arange(1, n_blocks) * n_nonzeros / n_blocks)]
    cuts = np.unique([0, *(inner + 1), len(X)])
    return Local(*(whole.rows(slice(*own)) for own in pairwise(cuts)))


def with_volume(records: Records, n_threads: int | None) -> Records:
    X = records.tensor
    return records._replace(volume=volume_of(X, kernels.thread_count(n_threads, X.nnz)))


def counted(records: Records, counting: Counting, n_threads: int | None) -> Records:
    X = records.tensor
    return records._replace(tensor=counting.evidence(X, kernels.thread_count(n_threads, X.nnz)))
