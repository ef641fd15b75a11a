"""The choice of how to count the events, from the shape of the records."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._model import Counting, Vocabulary
from ..._tensor import CountTensor, compute_margin, split_by_part
from ..._types import Floats
from ..core.settings import Settings

# Pairs were crossed if they fill this share of each patient's diagnoses × medicines. Real links
# fill up to 0.4, and the pairs of whole hospital stays 0.9.
CROSSED_FILL = 0.8
# Where a count measures intensity, a patient or a code with more cells also repeats each more. The
# correlation of the logarithms is 0.5 to 0.8 in Poisson data, and under 0.4 with refills.
INTENSITY_CORRELATION = 0.45
SATURATED = 0.3  # if patients have this share of all codes, only counts can tell them apart


class RecordStats(NamedTuple):
    """Sums over the patients, which show how their records were made."""

    cells: NDArray  # (parts,)
    possible_cells: NDArray  # (parts,): if all of each patient's codes were crossed
    distinct_codes: float
    by_patient: NDArray  # (3, 3): the `_moments` of the patients with events
    by_code: NDArray  # (parts, 3, 3): those of each patient's codes in the part's first mode


def measure_records(X: CountTensor, margins: Sequence[CountTensor], n_threads: int) -> tuple:
    """Return a block's terms of a `RecordStats`. `margins` are its margins."""
    distinct = [np.diff(margin.indptr) for margin in margins]
    cells = [np.diff(part.indptr) for part in X.parts]
    possible_cells = []
    by_code = np.zeros((len(X.parts), 3, 3))
    for n, part in enumerate(X.parts):
        crossings = np.maximum(split_by_part(X, distinct)[n], 1.0).prod(axis=0)  # by patient
        possible_cells.append(crossings @ (cells[n] > 0))
        if part.ndim > 2:
            cells_by_code = compute_margin(part._with(counts=np.ones(part.nnz)), 1, n_threads)
            events_by_code = split_by_part(X, margins)[n][0]
            by_code[n] = _moments(cells_by_code.counts, events_by_code.counts)
    all_cells = np.sum(cells, axis=0)
    return (
        np.sum(cells, axis=1),
        np.array(possible_cells),
        np.sum(distinct),
        _moments(all_cells[all_cells > 0], X.all_events[all_cells > 0]),
        by_code,
    )


def choose_counting(
    stats: RecordStats, vocabulary: Vocabulary, n_seen: int, settings: Settings
) -> Counting:
    """Count as asked, or as the records suggest. `n_seen` is the number of codes with events."""
    n_patients = stats.by_patient[0, 0]
    is_saturated = stats.distinct_codes > SATURATED * n_patients * n_seen
    looks_crossed = (stats.cells > CROSSED_FILL * stats.possible_cells) & (not is_saturated)
    is_crossed = looks_crossed if settings.pairs == "auto" else settings.pairs == "crossed"
    has_pairs = np.array([len(modes) > 1 for modes in vocabulary.parts])
    repeats: Any = settings.repeats
    if repeats == "auto":
        moments = [stats.by_patient, *stats.by_code[has_pairs & ~looks_crossed]]
        repeats = "damped" if is_saturated or any(map(_is_intensity, moments)) else "once"
    return Counting(
        repeats,
        crossed=tuple(np.flatnonzero(has_pairs & is_crossed).tolist()),
        volume=vocabulary.volume,
        by_code=repeats == "once",
        has_roots=True,
    )


def _moments(cells: NDArray, events: NDArray) -> Floats:
    """Return the (3, 3) sums of products of 1, log cells and log events per cell."""
    logs = np.array([np.ones(len(cells)), np.log(cells), np.log(events / cells)])
    return logs @ logs.T


def _is_intensity(moments: NDArray) -> bool:
    """Whether the number of cells and the events per cell are correlated, by their `_moments`."""
    sums = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(sums, sums) / max(moments[0, 0], 1)
    spreads = np.sqrt(abs(covariance.diagonal().prod()))
    return covariance[0, 1] > INTENSITY_CORRELATION * spreads + 1e-6
