"""Keeping groups of 1 to 10 patients out of every output, also where subtraction finds them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._types import Mask

SMALLEST_GROUP = 11
FEW = f"fewer than {SMALLEST_GROUP}"
WITHHELD = "withheld"
ROUNDING = 20


def is_small(counts: ArrayLike) -> Mask:
    """Return which counts are above 0 and below 11. A sum of fractions may be a hair off either."""
    counts = np.round(np.asarray(counts), 6)
    return (counts > 0) & (counts < SMALLEST_GROUP)


def count_persons(persons: ArrayLike) -> int:
    """Return how many patients some rows belong to, given each row's `CountTensor._persons`."""
    return len(np.unique(persons))


def format_count(count: float) -> str:
    """Return a count as text, or "fewer than 11"."""
    return FEW if is_small(count) else f"{count:,.0f}"


def format_rounded(count: float, total: int) -> str:
    """Return a count rounded to 20, so that subtracting it from another reveals no small group."""
    if total < 2 * SMALLEST_GROUP:  # two groups of "fewer than 11" in 20 are 10 each
        return WITHHELD
    if count < SMALLEST_GROUP:
        return format_count(count)
    # Near the total, the direction of the rounding would narrow down the few who are missing.
    if abs(count - total) < SMALLEST_GROUP:
        return f"about {total:,}"
    return f"about {_round_count(count):,}"


def _round_count(count: float) -> int:
    """Round to the nearest multiple of 20."""
    return ROUNDING * round(count / ROUNDING)


def format_partition(counts: Sequence[int], must_round: Any = False) -> list[str]:
    """Return the sizes of groups that add up to a known total, as text.

    They are exact, with percentages, unless one is small or `must_round` is true.
    """
    total = sum(counts)
    if total < len(counts) * SMALLEST_GROUP:
        return [WITHHELD] * len(counts)
    if must_round or is_small(counts).any():
        # Each rounded by itself, the large groups could leave room for only one small count. So
        # the largest is shown as what the others, as they are shown, leave of the total.
        shown = [count if count < SMALLEST_GROUP else _round_count(count) for count in counts]
        largest = int(np.argmax(counts))
        others = sum(count for count in shown if count >= SMALLEST_GROUP) - shown[largest]
        shown[largest] = max(total - others, SMALLEST_GROUP)
        return [format_rounded(count, total) for count in shown]
    return [f"{count:,} ({format_percent(count / total)})" for count in counts]


def format_percent(share: float) -> str:
    """Return a share as a whole percentage, which is 0% or 100% only if it is exactly so."""
    if np.isnan(share):
        return WITHHELD
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
