"""The training patients as the default method reads them. Only the codes in use are numbered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._kernels import TINY, NumberedRows, Rows, thread_count
from ..._model import (
    PATIENT_MODE,
    Counting,
    Layout,
    Vocabulary,
    keep_known,
    number_parts,
    record_sizes,
)
from ..._small_groups import SMALLEST_GROUP
from ..._tables import pad
from ..._tensor import CountTensor, code_axes, margins, merge_unpaired, stack_margins
from ..._types import Floats, Integers, Mask
from ..core.privacy import cap_patients, count_patients, event_ceiling, mark_rare_codes
from ..core.records import Records, find_event_size
from ..core.settings import Settings
from ..heads.design import Response
from ..heads.supervision import Supervision
from .counting import RecordStats, choose_counting, measure_records


@dataclass(frozen=True)
class Block:
    """Some of the patients, in each form that a step of the fit reads."""

    cells: list[NumberedRows]  # as counted, which is what loadings are made of
    events: list[NumberedRows]  # the same, undamped: what a card's weights are shares of
    links: list[NumberedRows]  # the cells of the parts whose pairs are real
    totals: Rows  # (patients, codes), as given
    sizes: Floats  # as `record_sizes` gives them
    others: Floats  # the head's features after the phenotypes
    targets: Response
    ids: NDArray
    cap_scales: Floats  # by which `events` scales down the heaviest patients
    n_threads: int

    @property
    def all_totals(self) -> list[NumberedRows]:
        return [(self.totals, np.arange(self.totals.n_codes, dtype=np.int32))]


@dataclass(frozen=True)
class Training:
    blocks: Blocks[Block]
    vocabulary: Vocabulary  # all that was declared, with the rare codes marked
    used: list[Mask]  # by code mode
    counting: Counting
    supervision: Supervision
    n_patients: int
    n_cells: int
    code_patients: Integers  # (codes,)
    code_events: Floats  # (codes,), of `Block.events`
    event_size: float  # what counts as one event: 1, unless the counts are small fractions
    has_repeats: bool
    n_threads: int | None  # as asked for

    @property
    def n_codes(self) -> int:
        return len(self.code_events)

    @cached_property
    def declared(self) -> Integers:
        """Each code's number among all the declared ones, with the modes side by side."""
        return np.flatnonzero(np.concatenate(self.used))

    @cached_property
    def modes(self) -> Integers:
        """Each code's mode."""
        return np.repeat(np.arange(len(self.used)), [mask.sum() for mask in self.used])

    @cached_property
    def layout(self) -> Layout:
        """That of the counted tensor, over all the declared codes."""
        return self.counting.layout(self.vocabulary.layout)

    @cached_property
    def codes_per_cell(self) -> Integers:
        """For each code, how many codes each of its cells has."""
        return np.array([len(shape) for shape in self.layout.shapes for _ in shape])[self.modes]

    def counted_by_code(self) -> "Training":
        """Return these patients with each mode counting by itself."""
        counting = replace(self.counting, by_code=True)
        return replace(self, blocks=self.blocks.map(_count_by_code, counting), counting=counting)


class Tallied(NamedTuple):
    """A block with its totals by code, before it is known how to count."""

    records: Records
    tensor: CountTensor  # with the events that lack a code
    margins: list[CountTensor]
    n_threads: int


def read_training(
    records: Blocks[Records], vocabulary: Vocabulary, supervision: Supervision, settings: Settings
) -> Training:
    n_threads = settings.n_threads
    if records.n_threads > 1:  # OpenMP's limit is this thread's, so the others cannot look it up
        n_threads = thread_count(n_threads) // records.n_threads
    tallied, (patients, shape) = records.step(_tally, n_threads)
    n_in_use = sum(map(np.count_nonzero, patients))
    counting = choose_counting(RecordStats(*shape), vocabulary, n_in_use, settings)
    tensors = tallied.map(_tensor)
    vocabulary = mark_rare_codes(tensors, vocabulary, patients, settings.fits_only_shareable)
    if not supervision.terms(PATIENT_MODE):
        counting = replace(counting, volume="none")
    supervision = supervision.with_volume(counting, vocabulary)
    least = SMALLEST_GROUP if vocabulary.ignores_rare else 1
    used = [counts >= least for counts in patients]
    ceiling = np.inf if counting.repeats == "once" else event_ceiling(tensors, None)
    blocks, (n_patients, code_events, n_cells, n_events, n_repeated) = tallied.step(
        _make_block, used, counting, supervision, ceiling
    )
    return Training(
        blocks,
        vocabulary,
        used,
        counting,
        supervision,
        n_patients,
        n_cells,
        np.concatenate(patients)[np.concatenate(used)],
        code_events,
        find_event_size(n_events, n_cells),
        bool(n_repeated),
        settings.n_threads,
    )


def _tally(records: Records, n_threads: int | None) -> tuple[Tallied, tuple]:
    X = merge_unpaired(records.tensor)
    n_threads = thread_count(n_threads, sum(part.nnz for part in X.parts))
    matrices = margins(X, n_threads)
    sizes = [part.shape[axis] for part, axis in code_axes(records.tensor)]
    patients = [counts[: sizes[mode]] for mode, counts in enumerate(count_patients(X, matrices))]
    shape = measure_records(X, matrices, n_threads)
    return Tallied(records, X, matrices, n_threads), (patients, shape)


def _tensor(tallied: Tallied) -> CountTensor:
    return tallied.tensor


def _make_block(
    tallied: Tallied,
    used: Sequence[Mask],
    counting: Counting,
    supervision: Supervision,
    ceiling: float,
) -> tuple[Block, tuple]:
    """Count a block as chosen. Also return the sums that `Training` needs."""
    records, X, matrices, n_threads = tallied
    used = [pad(mask, matrices[mode].shape[1], False) for mode, mask in enumerate(used)]
    is_used = np.concatenate(used)
    numbers = np.where(is_used, is_used.cumsum(dtype=np.int32) - 1, -1)
    places = np.split(numbers, np.cumsum(list(map(len, used)))[:-1])
    cells = events = counting.count(X, matrices)
    cap_scales = np.ones(len(X))
    if counting.repeats != "once":
        uncapped = replace(counting, repeats="all").count(X, matrices)
        events = cap_patients(uncapped, ceiling)
        cap_scales = events.all_events / np.maximum(uncapped.all_events, TINY)
    parts = number_parts(X.parts, places)
    totals = Rows.of_sparse(stack_margins(matrices)[:, np.flatnonzero(is_used)])
    sizes = record_sizes(X, keep_known(matrices, used) if counting.volume == "known" else matrices)
    block = Block(
        number_parts(cells.parts, places),
        number_parts(events.parts, places),
        [p for n, p in enumerate(parts) if X.parts[n].ndim > 2 and n not in counting.crossed],
        totals,
        sizes,
        supervision.dense_features(X, counting.volume_terms(sizes)),
        supervision.patient_targets(records),
        X.ids,
        cap_scales,
        n_threads,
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


def _count_by_code(block: Block, counting: Counting) -> Block:
    [(totals, numbers)] = block.all_totals
    cells = totals.with_counts(counting.damp(totals.counts))
    events = totals.scaled(block.cap_scales)
    return replace(block, cells=[(cells, numbers)], events=[(events, numbers)])
