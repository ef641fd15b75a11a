"""The training patients as the default method reads them. Only the codes in use are numbered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import hstack

from ..._blocks import Blocks
from ..._kernels import Part, Rows, thread_count
from ..._model import (
    SMALLEST_GROUP,
    Counting,
    Vocabulary,
    parts_with_places,
    record_sizes,
)
from ..._tensor import CountTensor
from ..._types import Floats, Integers, Mask
from ..core.privacy import cap_patients, event_ceiling, mark_rare_codes, patients_in_margins
from ..core.records import Records
from ..core.settings import Settings
from ..heads.design import Targets
from ..heads.tasks import Encoding
from .counting import Shape, choose_counting, measure_shape


@dataclass(frozen=True)
class Block:
    """Some of the patients."""

    cells: list[Part]  # as counted, which is what loadings are made of
    events: list[Part]  # the same, undamped: what a card's weights are shares of
    links: list[Part]  # the cells of the parts whose pairs are real
    totals: Rows  # (patients, codes), as given
    sizes: Floats  # as `record_sizes` gives them
    others: Floats  # the head's features after the phenotypes
    targets: Targets
    n_threads: int

    @property
    def all_totals(self) -> list[Part]:
        return [(self.totals, np.arange(self.totals.n_codes, dtype=np.int32))]


@dataclass(frozen=True)
class Cohort:
    blocks: Blocks[Block]
    vocabulary: Vocabulary  # all that was declared, with the rare codes marked
    used: list[Mask]  # by code mode
    counting: Counting
    encoding: Encoding
    n_patients: int
    code_patients: Integers  # (codes,)
    code_events: Floats  # (codes,), of `Block.events`
    event_size: float  # what counts as one event: 1, unless the counts are small fractions
    has_repeats: bool
    n_threads: int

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
    def codes_per_cell(self) -> Integers:
        """For each code, how many codes each of its cells has."""
        shapes = self.counting.layout(self.vocabulary.layout).shapes
        return np.array([len(shape) for shape in shapes for _ in shape])[self.modes]


class Tallied(NamedTuple):
    records: Records
    margins: list[list[CountTensor]]  # by part and code mode
    n_threads: int


def read_cohort(
    records: Blocks[Records], vocabulary: Vocabulary, encoding: Encoding, settings: Settings
) -> Cohort:
    tallied, (patients, shape) = records.step(_tally, settings.n_threads)
    n_in_use = sum(map(np.count_nonzero, patients))
    counting = choose_counting(Shape(*shape), vocabulary, n_in_use, settings)
    tensors = tallied.map(_tensor)
    vocabulary = mark_rare_codes(tensors, vocabulary, patients, settings.fits_only_shareable)
    if not encoding.terms(0):
        counting = replace(counting, volume="none")
    encoding = encoding.with_volume(counting, vocabulary)
    least = SMALLEST_GROUP if vocabulary.code_modes[0].ignores_rare else 1
    used = [counts >= least for counts in patients]
    ceiling = np.inf if counting.repeats == "once" else event_ceiling(tensors, None)
    blocks, (n_patients, code_events, n_cells, n_events, n_repeated) = tallied.step(
        _block, used, counting, encoding, ceiling
    )
    return Cohort(
        blocks,
        vocabulary,
        used,
        counting,
        encoding,
        n_patients,
        np.concatenate(patients)[np.concatenate(used)],
        code_events,
        max(n_events / n_cells, 1e-6) if n_cells > n_events else 1.0,
        bool(n_repeated),
        thread_count(settings.n_threads, n_cells),
    )


def _tally(records: Records, n_threads: int | None) -> tuple[Tallied, tuple]:
    X = records.tensor
    n_threads = thread_count(n_threads, sum(part.nnz for part in X.parts))
    margins = [part.margins(n_threads) for part in X.parts]
    patients = patients_in_margins([margin for part in margins for margin in part], X.persons)
    return Tallied(records, margins, n_threads), (patients, measure_shape(X, margins, n_threads))


def _tensor(tallied: Tallied) -> CountTensor:
    return tallied.records.tensor


def _block(
    tallied: Tallied,
    used: Sequence[Mask],
    counting: Counting,
    encoding: Encoding,
    ceiling: float,
) -> tuple[Block, tuple]:
    records, margins, n_threads = tallied
    X, is_used = records.tensor, np.concatenate(used)
    numbers = np.where(is_used, is_used.cumsum() - 1, -1)
    places = np.split(numbers, np.cumsum(list(map(len, used)))[:-1])
    cells = events = counting.evidence(X, n_threads, margins)
    if counting.repeats != "once":
        events = cap_patients(
            replace(counting, repeats="all").evidence(X, n_threads, margins), ceiling
        )
    parts = parts_with_places(X.parts, places)
    matrices = [margin.rows.matrix for part in margins for margin in part]
    totals = Rows.of_sparse(hstack(matrices, format="csr")[:, np.flatnonzero(is_used)])
    sizes = record_sizes(X.restricted(used) if counting.volume == "known" else X, n_threads)
    block = Block(
        parts_with_places(cells.parts, places),
        parts_with_places(events.parts, places),
        [p for n, p in enumerate(parts) if X.parts[n].ndim > 2 and n not in counting.crossed],
        totals,
        sizes,
        encoding.other_features(X, counting.volume_terms(sizes)),
        encoding.patient_targets(records),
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
