"""A paper's Table 1: the patients' characteristics, in all and by outcome."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from .._display import format_number
from .._model import record_sizes
from .._small_groups import SMALLEST_GROUP, WITHHELD, exact, is_small, partition
from .._tables import is_missing, known_values, positions_of, sorted_keys, texts
from .._tensor import CountTensor, merge_unpaired
from .._types import Mask
from ._performance import Labels

MAX_LEVELS = 12  # of a covariate; the rarer ones are pooled


def tabulate_patients(X: CountTensor, labels: Sequence[Labels]) -> list[list[str]]:
    """Return a header and rows of text. The columns follow the first outcome that is a risk."""
    labels = [each for each in labels if not each.output.task.mode]
    everyone = np.ones(len(X), bool)
    groups = {"All": everyone}
    for each in [each for each in labels if each.output.is_risk][:1]:
        outcomes = np.full(len(X), "Unknown", object)
        outcomes[each.rows] = np.where(each.values.real > 0, each.output.title, "Without")
        levels = {name: outcomes == name for name in (each.output.title, "Without", "Unknown")}
        if not is_small([rows.sum() for rows in levels.values()]).any():
            groups |= {name: rows for name, rows in levels.items() if rows.any()}

    names = ["Events in the record", *(f"Distinct {mode}" for mode in X.all_modes[1:])]
    columns = dict(zip(names, record_sizes(merge_unpaired(X)).T, strict=True)) | X.covariates
    for each in labels:
        if not each.output.is_risk:
            values = columns[each.output.name] = np.full(len(X), np.nan)
            values[each.rows] = np.expm1(each.values) if each.output.task.is_logged else each.values
    masks = np.array(list(groups.values()))
    rows = [["", *groups], ["Patients", *map(exact, masks.sum(axis=1))]]
    for name, column in columns.items():
        if column.dtype != object and (name in names or len(np.unique(known_values(column))) > 2):
            rows.append([f"{name}, mean (SD)", *_describe_numbers(column, masks)])
            if is_missing(column).any():
                rows += _count_levels(name, np.where(is_missing(column), "", "known"), masks)
        else:
            rows += _count_levels(name, column, masks)
    return rows


def _describe_numbers(column: NDArray, masks: Mask) -> list[str]:
    """If one group is withheld they all are, or it could be had from the mean of everyone."""
    samples = [known_values(column[mask]) for mask in masks]
    has_small = is_small(list(map(len, samples))).any()
    return [
        WITHHELD
        if len(values) < SMALLEST_GROUP or (has_small and number)
        else f"{format_number(values.mean())} ({format_number(values.std(ddof=1))})"
        for number, values in enumerate(samples)
    ]


def _count_levels(name: str, column: NDArray, masks: Mask) -> list[list[str]]:
    """Count each category in each group. A rare one is not even named."""
    cells = [text or "missing" for text in texts(column)]
    common = [cell for cell, n in Counter(cells).most_common(MAX_LEVELS) if n >= SMALLEST_GROUP]
    levels = [*sorted_keys(set(common)), "other"]
    places = positions_of(cells, levels) % len(levels)
    counts = np.array([np.bincount(places[mask], minlength=len(levels)) for mask in masks])
    is_used = counts[0] > 0
    columns = [partition(row.tolist(), is_small(counts).any()) for row in counts[:, is_used]]
    return [
        [f"{name}: {level}", *cells]
        for level, *cells in zip(compress(levels, is_used), *columns, strict=True)
    ]
