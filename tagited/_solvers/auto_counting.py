"""The choice of how to count the events, from the shape of the records."""

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .._model import Vocabulary
from .problem import Settings
from .records import Records

# Pairs were crossed if they fill this share of each patient's diagnoses × medicines. Real links
# fill up to 0.4, and the pairs of whole hospital stays 0.9.
CROSSED_FILL = 0.8
# Where a count measures intensity, patients with more cells repeat each more. The correlation is
# 0.5 to 0.6 in Poisson data, and under 0.4 with refills.
INTENSITY_CORRELATION = 0.45
SATURATED = 0.3  # if patients have this share of all codes, only counts can tell them apart


def choose_counting(
    records: Blocks[Records], vocabulary: Vocabulary, n_in_use: int, settings: Settings
) -> tuple[str, tuple[int, ...]]:
    """Return the repeats and the crossed parts: as asked, or as records with volume suggest."""
    cells, products, n_distinct, moments = records.sum(_shape_of_records)
    n_patients = moments[0, 0]
    covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / n_patients
    is_saturated = n_distinct > SATURATED * n_patients * n_in_use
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
