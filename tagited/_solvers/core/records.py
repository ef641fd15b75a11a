"""A block of patients as the user gave them, and what both solvers derive from it."""

import zlib
from collections.abc import Sized
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._kernels import binds_threads, thread_count
from ..._model import Layout, Vocabulary
from ..._small_groups import SMALLEST_GROUP
from ..._tensor import CountTensor
from ..._types import Floats, Integers, Mask
from .settings import Settings

# A block has at least so many nonzeros, to amortise its calls and its sums by code.
BLOCK_NONZEROS = 800_000
BLOCK_NONZEROS_PER_CODE = 100
DENSE_BLOCK_FACTOR = 5  # dense phenotypes have larger sums


class Records(NamedTuple):
    """A tensor, a column per task, and what else is known of each row."""

    tensor: CountTensor
    outcomes: dict[str, NDArray]
    weights: Floats | None = None  # of the patients' labels

    def rows(self, key: slice | NDArray) -> "Records":
        """Select some patients. Every outcome must be one of patients, and not of codes."""
        outcomes = {name: column[key] for name, column in self.outcomes.items()}
        weights = None if self.weights is None else self.weights[key]
        return Records(self.tensor[key], outcomes, weights)


def cut_into_blocks(records: Blocks[Records], settings: Settings) -> Blocks[Records]:
    """Cut a large cohort in this process into blocks, so that no step's scratch grows with it.

    The default method shares the blocks out among threads. The cuts depend on the data alone.
    """
    if not isinstance(records, Local):
        return records
    whole = records.get_only("Cutting")
    X = whole.tensor
    ends = np.sum([part.indptr[1:] for part in X.parts], axis=0)  # the nonzeros up to each row
    n_nonzeros = int(ends.max(initial=0))
    min_nonzeros = max(BLOCK_NONZEROS, BLOCK_NONZEROS_PER_CODE * Layout.from_tensor(X).n_codes)
    if not settings.is_sparse:
        min_nonzeros *= DENSE_BLOCK_FACTOR
    if n_nonzeros < 2 * min_nonzeros:
        return records
    n_blocks = 2 ** int(np.log2(n_nonzeros / min_nonzeros))

    # All of a person's rows stay in one block, where they are counted as one patient. So a block
    # may end only at a row after which no earlier person has another.
    rows = np.arange(len(X))
    last_rows = np.zeros(len(X), np.intp)  # by person
    np.maximum.at(last_rows, X._persons, rows)
    valid_last_rows = np.flatnonzero(np.maximum.accumulate(last_rows[X._persons]) == rows)
    target_nonzeros = np.arange(1, n_blocks) * n_nonzeros / n_blocks
    block_last_rows = valid_last_rows[ends[valid_last_rows].searchsorted(target_nonzeros)]
    cuts = np.unique([0, *(block_last_rows + 1), len(X)])
    blocks = (whole.rows(slice(start, stop)) for start, stop in pairwise(cuts))
    if not settings.is_sparse or binds_threads():  # a pinned thread's children share its core
        return Local(*blocks)
    return Local(*blocks, n_threads=thread_count(settings.n_threads, n_nonzeros))


def get_tensor(records: Records) -> CountTensor:
    return records.tensor


def compute_event_size(n_events: float, n_cells: int) -> float:
    """Return the unit of the priors: 1, or the mean count of a cell if that is less."""
    return max(n_events / n_cells, 1e-6) if n_cells > n_events else 1.0


def hash_to_uniform(ids: NDArray, salt: int = 0) -> Floats:
    """Hash each id to a uniform number from 0 to 1, which is the same in any block."""
    keys = np.array([zlib.crc32(str(name).encode()) for name in ids.tolist()], np.uint64)
    # Fibonacci hashing, with the salt turned into another odd multiplier.
    return keys * np.uint64(0x9E3779B97F4A7C15 * (2 * salt + 1) % 2**64) / 2.0**64


def find_seeds(vocabulary: Vocabulary, settings: Settings, is_usable: Mask) -> list[Integers]:
    """Return each seeded phenotype's codes, numbered across the modes side by side."""
    seeds = []
    for name, codes in (settings.seeds or {}).items():
        if isinstance(codes, str) or not isinstance(codes, Sized) or not len(codes):
            raise ValueError(f"The seed {name!r} must be a list of codes, not {codes!r}.")
        numbers = list(map(vocabulary.find, codes))
        if unusable := list(compress(codes, ~is_usable[numbers])):
            few = f", or fewer than {SMALLEST_GROUP} patients" if vocabulary.ignores_rare else ""
            raise ValueError(f"The code {unusable[0]!r} of the seed {name!r} has no events{few}.")
        seeds.append(np.unique(numbers))
    return seeds
