"""The baseline hazard of a time to event: constant on pieces, so that blocks can add up its sums.

A label is the time to the event, or minus the time to the end of a follow-up without one.
"""

import numpy as np
from numpy.typing import NDArray

from .._model import SMALLEST_GROUP, Baseline

MAX_PIECES = 20
FOLLOWED_SHARE = 0.1  # a risk is stated by a time to which at least this share were followed
# Pieces are unions of these cells, so no edge is any patient's own time. Early cells are finer.
GRID = np.concatenate([[0], 2.0 ** np.arange(-12, -6), np.arange(1, 65) / 64])


def grid_up_to(longest: float) -> NDArray[np.float64]:
    """Return the cells' edges, up to the longest follow-up rounded up to two digits."""
    unit = _second_digit(longest)
    return GRID * max(np.ceil(longest / unit) * unit, longest)


def events_and_exposures(
    labels: NDArray, weights: NDArray, hazards: NDArray, edges: NDArray
) -> NDArray:
    """Return (4, cells): the events, their weight, time at risk × weight × hazard, and exits."""
    times, n_cells = np.minimum(abs(labels), edges[-1]), len(edges) - 1
    cells, rates = np.maximum(edges.searchsorted(times) - 1, 0), weights * hazards
    ending = np.bincount(cells, rates, n_cells)
    passing = ending[::-1].cumsum()[::-1] - ending
    exposures = passing * np.diff(edges) + np.bincount(
        cells, rates * (times - edges[cells]), n_cells
    )
    events = (np.bincount(cells, own * (labels > 0), n_cells) for own in (weights > 0, weights))
    return np.array([*events, exposures, np.bincount(cells, weights > 0, n_cells)])


def well_followed(sums: NDArray, edges: NDArray) -> float:
    """Return the last edge, in two digits, to which enough patients were followed."""
    remaining = sums[3][::-1].cumsum()[::-1]
    enough = max(SMALLEST_GROUP, FOLLOWED_SHARE * remaining[0])
    return rounded_down(edges[max(int((remaining >= enough).sum()) - 1, 1)])


def rounded_down(time: float) -> float:
    """Keep two digits, so that a horizon is no patient's own time."""
    unit = _second_digit(time)
    return float(f"{time // unit * unit:.2g}")


def _second_digit(time: float) -> float:
    return 10 ** (np.floor(np.log10(time)) - 1)


def baseline_of(sums: NDArray, edges: NDArray) -> Baseline:
    """Join cells into pieces with enough events each, and return the likeliest hazard on each."""
    n_events, kept = np.append(0, sums[0].cumsum()), [0]
    enough = max(SMALLEST_GROUP, n_events[-1] / MAX_PIECES)
    for edge, before in enumerate(n_events):
        if min(before - n_events[kept[-1]], n_events[-1] - before) >= enough:
            kept.append(edge)
    _, events, exposures, _ = np.add.reduceat(sums, kept, axis=1)
    times = edges[[*kept, -1]]
    cumulative = np.append(0, (events / exposures * np.diff(times)).cumsum())
    return Baseline(times.tolist(), cumulative.tolist())
