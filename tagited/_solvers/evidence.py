"""From the records to what is fitted: the codes in use, counted as the data suggests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .._model import SMALLEST_GROUP, Counting, Layout, Vocabulary
from .._tensor import CountTensor
from .auto_counting import choose_counting
from .privacy import mark_rare_codes, patients_by_code, with_heaviest_capped
from .problem import Settings
from .records import Records, counted, with_volume
from .spectrum import FAINT_RANK
from .tasks import Encoding


@dataclass(frozen=True)
class Evidence:
    records: Blocks[Records]
    vocabulary: Vocabulary  # all that was declared, with the rare codes marked
    counting: Counting
    fitted: Sequence[NDArray[np.bool_]]  # by code mode, which codes have a row in the stack

    @property
    def is_screened(self) -> bool:
        return self.vocabulary.code_modes[0].ignores_rare

    @property
    def volume_columns(self) -> list[str]:
        return self.counting.volume_columns(self.vocabulary)

    @property
    def layout(self) -> Layout:
        sizes = (int(mask.sum()) for mask in self.fitted)
        shapes = self.counting.layout(self.vocabulary.layout).shapes
        return Layout(tuple(tuple(next(sizes) for _ in shape) for shape in shapes))

    def row_of(self, code: Any) -> int:
        """Return a code's row in the stack, or -1."""
        mode, place = self.vocabulary.find(code)
        mask = self.fitted[mode]
        return self.layout.spans[mode].start + int(mask[:place].sum()) if mask[place] else -1

    def widened(self, factors: list[NDArray]) -> list[NDArray]:
        """Return the code factors with a row for every declared code."""
        wide = [np.zeros((len(mask), factors[0].shape[1])) for mask in self.fitted]
        for own, mask, factor in zip(wide, self.fitted, factors, strict=True):
            own[mask] = factor
        return wide


def gather_evidence(
    records: Blocks[Records], vocabulary: Vocabulary, encoding: Encoding, settings: Settings
) -> Evidence:
    if settings.has_start and len(vocabulary.parts) > 1:
        raise ValueError('A side matrix needs solver="auto" and init=None.')
    patients, counting = records.sum(_patients_by_code, settings.n_threads), Counting()
    marked = mark_rare_codes(records, vocabulary, patients, settings.fits_only_shareable)
    if settings.method == "projected":
        records = records.map(with_volume, settings.n_threads)
        counting = Counting(volume="known" if vocabulary.unknown_share else "all")
    if settings.fits_evidence:
        n_in_use = sum(map(np.count_nonzero, patients))
        repeats, crossed = choose_counting(records, vocabulary, n_in_use, settings)
        counting = replace(counting, repeats=repeats, crossed=crossed)
    if not encoding.terms(0):
        records, counting = records.map(_without_volume), replace(counting, volume="none")

    is_screened = marked.code_modes[0].ignores_rare
    usable = fitted = [own >= (SMALLEST_GROUP if is_screened else 1) for own in patients]
    # A start, and labels on codes, have a row for every declared code.
    if settings.has_start or encoding.code_tasks or not all(map(np.any, usable)):
        records = records.map(_with_codes, CountTensor.restricted, usable)
        fitted = [np.ones_like(mask) for mask in usable]
    else:
        records = records.map(_with_codes, CountTensor.narrowed, usable)
    if counting.volume == "known":
        records = records.map(with_volume, settings.n_threads)
    records = records.map(counted, counting, settings.n_threads)
    if is_screened:
        records = with_heaviest_capped(records, settings.rank or FAINT_RANK)
    return Evidence(records, marked, counting, fitted)


def _patients_by_code(records: Records, n_threads: int | None) -> list[NDArray]:
    return patients_by_code(records.tensor, n_threads)


def _without_volume(records: Records) -> Records:
    return records._replace(volume=None)


def _with_codes(records: Records, keep: Any, usable: list[NDArray]) -> Records:
    return records._replace(tensor=keep(records.tensor, usable))
