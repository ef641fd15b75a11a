"""The training patients as the default method reads them.

The *declared* codes are all those of the tensor. The codes *in use* are those that enough patients
have. Only these are numbered during the fit, with the modes side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._kernels import NumberedRows, Rows, thread_count
from ..._model import Counting, Layout, Vocabulary, keep_known, number_parts, record_sizes
from ..._tables import pad
from ..._tensor import (
    PATIENT_MODE,
    CountTensor,
    code_axes,
    compute_margins,
    merge_unpaired,
    stack_margins,
)
from ..._types import Floats, Integers, Mask
from ..core.privacy import (
    count_patients,
    find_cap_scales,
    find_event_ceiling,
    mark_rare_codes,
    scale_patients,
)
from ..core.records import Records, compute_event_size
from ..core.settings import Settings
from ..heads.design import Response
from ..heads.supervision import Supervision
from .counting import RecordStats, choose_counting, measure_records


@dataclass(frozen=True)
class TrainingBlock:
    """Some of the patients, in each form that a step of the fit reads."""

    cells: list[NumberedRows]  # as counted, which is what loadings are made of
    events: list[NumberedRows]  # undamped but capped: what a card's weights are shares of
    links: list[NumberedRows]  # the cells of the parts whose pairs are real
    totals: Rows  # (patients, codes), as given
    sizes: Floats  # as `record_sizes` gives them
    others: Floats  # volume and the covariates, which follow the phenotypes in the head
    response: Response
    ids: NDArray
    cap_scales: Floats  # by which `events` scales down the heaviest patients
    n_threads: int

    @property
    def all_totals(self) -> list[NumberedRows]:
        """The totals as the one part of a tensor, which is the form that a projection reads."""
        return [(self.totals, np.arange(self.totals.n_codes, dtype=np.int32))]


@dataclass(frozen=True)
class TrainingData:
    """The blocks of patients, and what is known of all of them."""

    blocks: Blocks[TrainingBlock]
    vocabulary: Vocabulary  # all that was declared, with the rare codes marked
    used: list[Mask]  # for each code mode, which of its declared codes are in use
    counting: Counting
    supervision: Supervision
    n_patients: int
    n_cells: int
    code_patients: Integers  # (codes,)
    code_events: Floats  # (codes,), of `TrainingBlock.events`
    event_size: float  # what counts as one event: 1, unless the counts are small fractions
    has_repeats: bool  # whether any patient's total for a code is other than 1
    n_threads: int | None  # as asked for

    @property
    def n_codes(self) -> int:
        return len(self.code_events)

    @property
    def n_modes(self) -> int:
        """The number of code modes."""
        return len(self.used)

    @cached_property
    def declared(self) -> Integers:
        """Each code's number among all the declared ones, with the modes side by side."""
        return np.flatnonzero(np.concatenate(self.used))

    @cached_property
    def modes(self) -> Integers:
        """Each code's mode."""
        return np.repeat(np.arange(self.n_modes), [mask.sum() for mask in self.used])

    @cached_property
    def layout(self) -> Layout:
        """The layout of the counted tensor, over all the declared codes."""
        return self.counting.layout(self.vocabulary.layout)

    @cached_property
    def codes_per_cell(self) -> Integers:
        """For each code, how many codes each of its cells has."""
        return np.array([len(shape) for shape in self.layout.shapes for _ in shape])[self.modes]

    def count_by_code(self) -> "TrainingData":
        """Return these patients with each mode counting by itself."""
        counting = replace(self.counting, by_code=True)
        return replace(self, blocks=self.blocks.map(_count_by_code, counting), counting=counting)


class BlockTotals(NamedTuple):
    """A block with its totals by code, before it is known how to count."""

    records: Records
    tensor: CountTensor  # with the events that lack a code
    margins: list[CountTensor]
    n_threads: int


def read_training(
    records: Blocks[Records], vocabulary: Vocabulary, supervision: Supervision, settings: Settings
) -> TrainingData:
    """Choose how to count and which codes to use, and prepare each block."""
    n_threads = settings.n_threads
    if records.n_threads > 1:  # OpenMP's limit is this thread's, so the others cannot look it up
        n_threads = thread_count(n_threads) // records.n_threads
    totals, (patients, record_stats) = records.step(_total_block, n_threads)
    n_seen = sum(map(np.count_nonzero, patients))
    counting = choose_counting(RecordStats(*record_stats), vocabulary, n_seen, settings)
    tensors = totals.map(lambda block: block.tensor)
    vocabulary = mark_rare_codes(tensors, vocabulary, patients, settings.fits_only_shareable)
    if not supervision.terms(PATIENT_MODE):
        counting = replace(counting, volume="none")
    supervision = supervision.with_volume(counting, vocabulary)
    used = [counts >= vocabulary.min_patients for counts in patients]
    # The ceiling ignores the rank, so that the same cards are found at any rank.
    ceiling = np.inf if counting.repeats == "once" else find_event_ceiling(tensors, rank=None)
    blocks, (n_patients, code_events, n_cells, n_events, n_repeated) = totals.step(
        _make_block, used, counting, supervision, ceiling
    )
    return TrainingData(
        blocks,
        vocabulary,
        used,
        counting,
        supervision,
        n_patients,
        n_cells,
        code_patients=np.concatenate(patients)[np.concatenate(used)],
        code_events=code_events,
        event_size=compute_event_size(n_events, n_cells),
        has_repeats=n_repeated > 0,
        n_threads=settings.n_threads,
    )


def _total_block(records: Records, n_threads: int | None) -> tuple[BlockTotals, tuple]:
    """Return a block's margins, its patients by code, and its terms of a `RecordStats`."""
    X = merge_unpaired(records.tensor)
    n_threads = thread_count(n_threads, sum(part.nnz for part in X.parts))
    margins = compute_margins(X, n_threads)
    sizes = [part.shape[axis] for part, axis in code_axes(records.tensor)]
    patients = [counts[: sizes[mode]] for mode, counts in enumerate(count_patients(X, margins))]
    record_stats = measure_records(X, margins, n_threads)
    return BlockTotals(records, X, margins, n_threads), (patients, record_stats)


def _make_block(
    block_totals: BlockTotals,
    used: Sequence[Mask],
    counting: Counting,
    supervision: Supervision,
    ceiling: float,
) -> tuple[TrainingBlock, tuple]:
    """Count a block as chosen.

    Also return its patients, each code's events, its cells, its events, and how many of the
    patients' totals by code are other than 1.
    """
    records, X, margins, n_threads = block_totals
    # The margins may end with codes that only unpaired events have. Those are never in use.
    used = [pad(mask, margins[mode].shape[1], False) for mode, mask in enumerate(used)]
    is_used = np.concatenate(used)
    numbers = np.where(is_used, is_used.cumsum(dtype=np.int32) - 1, -1)  # -1 if not in use
    places = np.split(numbers, np.cumsum(list(map(len, used)))[:-1])  # the same, by mode
    cells = events = counting.count(X, margins)
    cap_scales = np.ones(len(X))
    if counting.repeats != "once":
        uncapped = replace(counting, repeats="all").count(X, margins)
        cap_scales = find_cap_scales(uncapped, ceiling)
        events = scale_patients(uncapped, cap_scales)
    is_linked = [part.ndim > 2 and n not in counting.crossed for n, part in enumerate(X.parts)]
    totals = Rows.from_sparse(stack_margins(margins)[:, np.flatnonzero(is_used)])
    sizes = record_sizes(X, keep_known(margins, used) if counting.volume == "known" else margins)
    block = TrainingBlock(
        cells=number_parts(cells.parts, places),
        events=number_parts(events.parts, places),
        links=list(compress(number_parts(X.parts, places), is_linked)),
        totals=totals,
        sizes=sizes,
        others=supervision.volume_and_covariates(X, counting.volume_terms(sizes)),
        response=supervision.make_response(records),
        ids=X.ids,
        cap_scales=cap_scales,
        n_threads=n_threads,
    )
    code_events = [
        np.bincount(codes, part.counts, size)
        for part in events.parts
        for codes, size in zip(part.codes.T, part.shape[1:], strict=True)
    ]
    return block, (
        len(X),
        np.concatenate(code_events)[is_used],
        sum(part.nnz for part in events.parts),
        sum(part.counts.sum() for part in events.parts),
        np.count_nonzero(totals.counts != 1),
    )


def _count_by_code(block: TrainingBlock, counting: Counting) -> TrainingBlock:
    """Return the block with each code's total as its cell, in place of the linked cells."""
    [(totals, numbers)] = block.all_totals
    cells = totals.with_counts(counting.damp(totals.counts))
    events = totals.scale_rows(block.cap_scales)
    return replace(block, cells=[(cells, numbers)], events=[(events, numbers)])
