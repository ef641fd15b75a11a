"""Operations on tensors. Each returns a new tensor, which may share arrays with the old."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from .. import _kernels as kernels
from .._tables import find_positions, pad, sort_keys, take_or_missing
from .._types import Floats, Integers, Mask
from .storage import BLANK, Storage, Tensor


def join_parts(parts: Iterable[Tensor]) -> Tensor:
    """Return the first tensor with the others, whose rows are the same patients, as its parts."""
    first, *sides = parts
    return first._with(
        _other_parts=tuple(side._with(_other_parts=(), covariates={}) for side in sides)
    )


def code_axes(X: Tensor) -> list[tuple[Tensor, int]]:
    """Return the part and the axis of each code mode."""
    return [(part, axis) for part in X.parts for axis in range(1, part.ndim)]


def compute_margin(part: Tensor, axis: int, n_threads: int = 1) -> Tensor:
    """Return the matrix of each patient's total for each code of one mode."""
    size = part.shape[axis]
    modes = part.modes[0], part.modes[axis]
    margin = part._with(modes=modes, _other_parts=(), _unpaired=None, _has_blanks=False)
    margin = margin._with_labels(part.ids, part._get_labels(axis))
    if part.ndim > 2:
        totals = kernels.totals_by_code(part._rows, axis - 1, size, n_threads)
        margin = margin._with_entries(np.diff(totals.indptr), totals.codes, totals.counts)
    blank = size - 1  # if the part has one
    return keep_entries(margin, margin.codes[:, 0] < blank) if part._has_blanks else margin


def compute_margins(X: Tensor, n_threads: int = 1) -> list[Tensor]:
    """Return the `compute_margin` of each code mode of each part."""
    return [compute_margin(part, axis, n_threads) for part, axis in code_axes(X)]


def stack_margins(margins: Sequence[Storage], X: Storage | None = None) -> csr_array:
    """Return margins side by side. With X, drop the codes that `merge_unpaired` added to it."""
    blocks = [margin._rows.matrix for margin in margins]
    for mode, (part, axis) in enumerate(() if X is None else code_axes(X)):
        if blocks[mode].shape[1] > part.shape[axis]:
            blocks[mode] = blocks[mode][:, : part.shape[axis]]
    return hstack(blocks, format="csr")


def take_rows(X: Tensor, rows: Integers, ids: Any) -> Tensor:
    """Return some rows of all the parts. Row -1 gives a patient with no events or covariates.

    `ids` are the patients' labels in each part that has labels.
    """
    starts = X.indptr[rows]
    lengths = np.where(rows < 0, 0, X.indptr[rows + 1] - starts)
    shifts = starts - (lengths.cumsum() - lengths)  # by row: its old start less its new one
    if len(rows) and not np.ptp(shifts):  # one run of entries, which need not be copied
        run = slice(shifts[0], shifts[0] + lengths.sum())
        tensor = X._with_entries(lengths, X.codes[run], X.counts[run])
    else:
        entries = shifts.repeat(lengths) + np.arange(lengths.sum())
        tensor = X._with_entries(lengths, X.codes.take(entries, axis=0), X.counts[entries])
    return tensor._with(
        shape=(len(rows), *X.shape[1:]),
        labels=None if X.labels is None else (ids, *X.labels[1:]),
        covariates={name: take_or_missing(column, rows) for name, column in X.covariates.items()},
        _other_parts=tuple(take_rows(side, rows, ids) for side in X._other_parts),
        _unpaired=None if X._unpaired is None else take_rows(X._unpaired, rows, ids),
    )


def keep_entries(part: Tensor, is_kept: Mask) -> Tensor:
    """Return a part with only the entries that a mask of shape (nnz,) marks."""
    if is_kept.all():
        return part
    lengths = part._rows.sums_by_row(is_kept).astype(np.int64)
    return part._with_entries(lengths, part.codes.compress(is_kept, axis=0), part.counts[is_kept])


def recount(part: Tensor, counts: Floats) -> Tensor:
    """Give each entry another count, and drop those that get 0."""
    return keep_entries(part._with(counts=counts), counts > 0)


def recode(part: Tensor, places: Sequence[NDArray], labels: Sequence[NDArray]) -> Tensor:
    """Move each mode's codes to their places among new labels. Place -1 drops a code's events."""
    relabelled = part._with_labels(part.ids, *labels)
    if all(np.array_equal(place, np.arange(len(place))) for place in places):
        return relabelled
    coords = part.coords
    for axis, place in enumerate(places, 1):
        coords[:, axis] = place.astype(np.int32)[coords[:, axis]]
    is_kept = (coords >= 0).all(axis=1)
    return relabelled._with_coords(coords[is_kept], part.counts[is_kept])


def regroup(part: Tensor, groups: Sequence[Iterable[str]]) -> Tensor:
    """Give each mode's codes new labels, which come out sorted. Codes with the same one add up."""
    labels = list(map(sort_keys, groups))
    return recode(part, list(map(find_positions, groups, labels)), labels)


def _restrict_part(part: Tensor, usable: Sequence[Mask]) -> Tensor:
    """Keep the entries whose codes are all usable. A code past the end of its mask is not."""
    is_usable = np.ones(part.nnz, bool)
    for mask, codes, size in zip(usable, part.codes.T, part.shape[1:], strict=True):
        padded = pad(mask, size, False)
        padded[-1:] |= part._has_blanks  # BLANK is the last code, and drops no entry
        if not padded.all():
            is_usable &= padded.take(codes)
    return keep_entries(part, is_usable)


def split_by_part(X: Storage, by_mode: Iterable[Any]) -> list[list]:
    """Turn a list with an item for each code mode into one list for each part."""
    items = iter(by_mode)
    return [list(islice(items, part.ndim - 1)) for part in X.parts]


def restrict(X: Tensor, usable: Sequence[Mask]) -> Tensor:
    """Keep the events whose codes are all usable, by a mask for each code mode."""
    return join_parts(map(_restrict_part, X.parts, split_by_part(X, usable)))


def narrow(X: Tensor, usable: Sequence[Mask]) -> Tensor:
    """Restrict X to the usable codes, and number only those."""
    return join_parts(map(_drop_codes, restrict(X, usable).parts, split_by_part(X, usable)))


def drop_unused_codes(part: Tensor) -> Tensor:
    """Return a part without the codes that no entry has."""
    used = [np.zeros(size, bool) for size in part.shape[1:]]
    for mask, codes in zip(used, part.codes.T, strict=True):
        mask[codes] = True
    return _drop_codes(part, used)


def split_unpaired(part: Tensor) -> Tensor:
    """Set aside the entries with a BLANK label, which are no cells of the tensor."""
    is_code = [labels != BLANK for labels in part._code_labels]
    if all(map(np.all, is_code)):
        return part
    has_code = np.array(list(map(np.take, is_code, part.codes.T)))  # (code modes, nnz)
    is_paired: Any = has_code.all(axis=0)
    unpaired = keep_entries(part, has_code.any(axis=0) & ~is_paired)
    paired = drop_unused_codes(keep_entries(part, is_paired))
    return paired._with(_unpaired=unpaired if unpaired.nnz else None)


def merge_unpaired(X: Tensor) -> Tensor:
    """Bring back the events that lack a code. New labels follow X's own, and BLANK comes last."""
    return join_parts(map(_merge_unpaired, X.parts))


def _merge_unpaired(part: Tensor) -> Tensor:
    """Return one part with the events that `split_unpaired` set aside among its entries."""
    unpaired = part._unpaired
    if unpaired is None or not unpaired.nnz:
        return part
    labels = []
    for own, others in zip(part._code_labels, unpaired._code_labels, strict=True):
        codes = dict.fromkeys(filter(None, [*own, *others]))  # each once, in order, and not BLANK
        labels.append(np.array([*codes, BLANK], object))
    unpaired = recode(unpaired, list(map(find_positions, unpaired._code_labels, labels)), labels)
    coords = np.vstack([part.coords, unpaired.coords])
    counts = np.append(part.counts, unpaired.counts)
    merged = part._with_labels(part.ids, *labels)._with_coords(coords, counts)
    return merged._with(_unpaired=None, _has_blanks=True)


def _drop_codes(part: Tensor, kept: Sequence[Mask]) -> Tensor:
    """Drop and renumber codes, by a mask for each code mode. No entry may have a dropped code."""
    if all(map(np.all, kept)):
        return part
    places = [mask.cumsum(dtype=np.int32) - 1 for mask in kept]
    codes = np.column_stack(list(map(np.take, places, part.codes.T)))
    labels = map(np.compress, kept, part._code_labels)
    return part._with(codes=codes)._with_labels(part.ids, *labels)
