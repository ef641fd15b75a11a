"""A paper's Table 1: the patients' characteristics, in all and by outcome."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._display import format_number
from .._model import record_sizes
from .._small_groups import SMALLEST_GROUP, WITHHELD, format_count, format_partition, is_small
from .._tables import find_positions, is_missing, known_values, sort_keys, to_texts
from .._tensor import CountTensor, merge_unpaired
from .._types import Mask
from ._performance import KnownOutcomes

MAX_LEVELS = 12  # of a covariate; the rarer ones are pooled


def tabulate_patients(X: CountTensor, all_outcomes: Sequence[KnownOutcomes]) -> list[list[str]]:
    """Return a header and rows of text, from one row of each person.

    There is a column for everyone and, unless one would be small, for each value of the first
    outcome that is a risk. A numeric outcome is described like a covariate.
    """
    size_names = ["Events in the record", *(f"Distinct {mode}" for mode in X.all_modes[1:])]
    sizes = record_sizes(merge_unpaired(X))
    variables = dict(zip(size_names, sizes.T, strict=True)) | X.covariates
    by_outcome: dict[str, Mask] = {}
    for outcomes in all_outcomes:
        output = outcomes.output
        if output.task.is_on_codes:
            continue
        values = np.full(len(X), np.nan)
        values[outcomes.rows] = outcomes.values.real
        if not output.is_risk:
            variables[output.name] = np.expm1(values) if output.task.is_logged else values
        elif not by_outcome:
            by_outcome = {
                output.title: values > 0,
                "Without": values <= 0,
                "Unknown": np.isnan(values),
            }

    one_row_each = np.unique(X._persons)
    by_outcome = {name: mask[one_row_each] for name, mask in by_outcome.items()}
    groups = {"All": np.ones(len(one_row_each), bool)}
    if not is_small([mask.sum() for mask in by_outcome.values()]).any():
        groups |= {name: mask for name, mask in by_outcome.items() if mask.any()}
    masks = np.array(list(groups.values()))

    rows = [["", *groups], ["Patients", *map(format_count, masks.sum(axis=1))]]
    for name, all_rows in variables.items():
        column = all_rows[one_row_each]
        # A numeric covariate with only two values is a flag, and is counted like a category.
        is_numeric = column.dtype != object
        if is_numeric and (name in size_names or len(np.unique(known_values(column))) > 2):
            rows.append([f"{name}, mean (SD)", *_describe_numbers(column, masks)])
            if is_missing(column).any():
                rows += _count_levels(name, np.where(is_missing(column), "", "known"), masks)
        else:
            rows += _count_levels(name, column, masks)
    return rows


def _describe_numbers(column: NDArray, masks: Mask) -> list[str]:
    """Return "mean (SD)" for each group in `masks`, (groups, patients). The first is everyone."""
    samples = [known_values(column[mask]) for mask in masks]
    # A small group's mean could be derived from the others', so theirs are withheld too.
    has_small = is_small(list(map(len, samples))).any()
    cells = []
    for group, values in enumerate(samples):
        if len(values) < SMALLEST_GROUP or (has_small and group > 0):
            cells.append(WITHHELD)
        else:
            cells.append(f"{format_number(values.mean())} ({format_number(values.std(ddof=1))})")
    return cells


def _count_levels(name: str, column: NDArray, masks: Mask) -> list[list[str]]:
    """Return a row for each category, with its count in each group. Rare ones become "other"."""
    cells = [text or "missing" for text in to_texts(column)]
    common = {cell for cell, n in Counter(cells).most_common(MAX_LEVELS) if n >= SMALLEST_GROUP}
    has_rare_missing = "missing" in cells and "missing" not in common
    levels = [*sort_keys(common), "other or missing" if has_rare_missing else "other"]
    numbers = find_positions(cells, levels) % len(levels)  # -1, for a rare one, becomes the last
    counts = np.array([np.bincount(numbers[mask], minlength=len(levels)) for mask in masks])
    used = np.flatnonzero(counts[0])
    by_group = [format_partition(row.tolist(), is_small(counts).any()) for row in counts[:, used]]
    titles = [f"{name}: {levels[number]}" for number in used]
    return np.column_stack([titles, *by_group]).tolist()
