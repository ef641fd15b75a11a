"""A block of patients as the user gave them, and the choice of how to count their events."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks, Local
from .._model import Counting, Layout, Vocabulary, volume_of
from .._tensor import CountTensor
from .problem import Settings

# Pairs were crossed if they fill this share of each patient's diagnoses × medicines. Real links
# fill up to 0.4, and the pairs of whole hospital stays 0.9.
CROSSED_FILL = 0.8
# Where a count measures intensity, patients with more cells repeat each more. The correlation is
# 0.5 to 0.6 in Poisson data, and under 0.4 with refills.
INTENSITY_CORRELATION = 0.45
SATURATED = 0.3  # if patients have this share of all codes, only counts can tell them apart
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


def choose_counting(
    records: Blocks[Records], vocabulary: Vocabulary, n_in_use: int, settings: Settings
) -> tuple[str, tuple[int, ...]]:
    """Return the repeats and the crossed parts: as asked, or as records with volume suggest."""
    cells, products, n_codes, moments = records.sum(_shape_of_records)
    n_patients = moments[0, 0]
    covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / n_patients
    is_saturated = n_codes > SATURATED * n_patients * n_in_use
    is_intensity = covariance[0, 1] > INTENSITY_CORRELATION * np.sqrt(
        abs(np.diag(covariance).prod())
    )
    repeats, pairs = settings.repeats, settings.pairs
    if repeats == "auto":
        repeats = "damped" if is_saturated or is_intensity else "once"
    looks_crossed = (cells > CROSSED_FILL * products) & (not is_saturated)
    crossed = [
        n
        for n, modes in enumerate(vocabulary.parts)
        if len(modes) > 1 and (looks_crossed[n] if pairs == "auto" else pairs == "crossed")
    ]
    return repeats, tuple(crossed)


def _shape_of_records(records: Records) -> tuple[NDArray, NDArray, float, NDArray]:
    """Return each part's cells and possible cells, the distinct codes, and some moments.

    Those are of 1, log cells and log events per cell, over the patients who have any.
    """
    X, volume = records.tensor, records.volume
    assert volume is not None
    distinct, edges = np.expm1(volume[:, 1:-1]), np.cumsum([part.ndim - 1 for part in X.parts])
    products = [own.prod(axis=1).sum() for own in np.hsplit(distinct, edges[:-1])]
    cells = np.sum([np.diff(part.indptr) for part in X.parts], axis=0)
    cells, events = cells[cells > 0], X.all_events[cells > 0]
    logs = np.column_stack([np.ones(len(cells)), np.log(cells), np.log(events / cells)])
    return (
        np.array([part.nnz for part in X.parts]),
        np.array(products),
        distinct.sum(),
        logs.T @ logs,
    )
