"""From the records to a problem of dense phenotypes, and a start for it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._kernels import thread_count
from ..._model import Counting, Layout, Vocabulary, check_size, record_sizes, split_scale
from ..._tensor import PATIENT_MODE, narrow, restrict
from ..._types import Mask
from ..core.log import Log
from ..core.privacy import (
    count_patients,
    find_cap_scales,
    find_event_ceiling,
    mark_rare_codes,
    scale_patients,
)
from ..core.records import Records, compute_event_size, find_seeds, get_tensor
from ..core.settings import Settings
from ..heads.supervision import Supervision
from .problem import Problem, State
from .regulariser import Overlap, Regulariser
from .search import search
from .shard import Shard, apportion, start_loadings
from .spectrum import MAX_AUTO_RANK, Spectrum


def set_up(
    records: Blocks[Records], vocabulary: Vocabulary, supervision: Supervision, settings: Settings
) -> tuple[Problem, State]:
    """Drop the unusable codes, choose the rank, and return the problem with a first state."""
    check_size(settings.rank or 1, n_codes=vocabulary.layout.n_codes)
    if settings.skips_search and len(vocabulary.parts) > 1:
        raise ValueError('A side matrix needs solver="auto" and init=None.')
    counting = Counting()
    if settings.method == "projected" and supervision.terms(PATIENT_MODE):
        counting = Counting(volume=vocabulary.volume, has_roots=True)
    supervision = supervision.with_volume(counting, vocabulary)

    tensors = records.map(get_tensor)
    patients_per_code = tensors.sum(count_patients)
    vocabulary = mark_rare_codes(
        tensors, vocabulary, patients_per_code, settings.fits_only_shareable
    )
    usable = [counts >= vocabulary.min_patients for counts in patients_per_code]
    # A given or random start, and labels on codes, have a row for every declared code.
    needs_declared_rows = settings.skips_search or bool(supervision.code_tasks)
    has_empty_mode = not all(map(np.any, usable))  # no mode may be left without rows
    keeps_all = needs_declared_rows or has_empty_mode
    fitted = [np.ones_like(mask) for mask in usable] if keeps_all else usable
    sizes = (int(mask.sum()) for mask in fitted)
    layout = Layout(tuple(tuple(islice(sizes, len(part))) for part in vocabulary.parts))
    ceiling = find_event_ceiling(tensors, settings.rank) if vocabulary.ignores_rare else np.inf
    shards = records.map(
        _make_shard, usable, keeps_all, ceiling, layout, counting, supervision, settings.n_threads
    )

    n_patients, n_nonzeros, events = shards.sum(_count_shard)
    # Each declared code's row in the stack, or -1 if it has none. Seeds name declared codes.
    stack_rows = np.full(sum(map(len, fitted)), -1)
    stack_rows[np.concatenate(fitted)] = layout.code_rows
    has_events = (stack_rows >= 0) & (events[stack_rows] > 0)
    seeds = tuple(stack_rows[codes] for codes in find_seeds(vocabulary, settings, has_events))
    rank = settings.rank or _supported_rank(shards, layout, settings, n_nonzeros, len(seeds))
    n_here = n_patients if isinstance(shards, Local) else 0  # a cluster spreads the loadings
    check_size(rank, n_codes=vocabulary.layout.n_codes, n_patients=n_here)
    problem = Problem(
        settings=settings,
        regulariser=_make_regulariser(layout, events, seeds, rank, n_nonzeros, settings),
        n_patients=n_patients,
        n_nonzeros=n_nonzeros,
        rng=settings.generator(),
        log=Log(settings),
        vocabulary=vocabulary,
        is_code_fitted=fitted,
        counting=counting,
        supervision=supervision,
    )
    return problem, _make_start(problem, shards, rank)


def _make_shard(
    records: Records,
    usable: Sequence[Mask],
    keeps_all: bool,
    ceiling: float,
    layout: Layout,
    counting: Counting,
    supervision: Supervision,
    n_threads: int | None,
) -> Shard:
    """Return a shard of a block's usable events, with its labels, volume and covariates.

    With `keeps_all`, unusable codes lose their events but keep their numbers. A patient with more
    events than `ceiling` is scaled down to it.
    """
    given = records.tensor
    X = restrict(given, usable) if keeps_all else narrow(given, usable)
    capped = scale_patients(X, find_cap_scales(X, ceiling))
    shard = Shard.from_tensor(capped, layout, n_threads)
    if not supervision.has_tasks:
        return shard
    volume = np.empty((len(X), 0))
    if counting.volume != "none":
        sizes = record_sizes(given if counting.volume == "all" else X)
        volume = counting.volume_terms(sizes)
    covariates = supervision.volume_and_covariates(X, volume)
    return replace(shard, covariates=covariates, response=supervision.make_response(records))


def _count_shard(shard: Shard) -> tuple[int, int, NDArray]:
    """Return a block's patients, its nonzeros and its events by code."""
    # A pass with a single component gives it all the events of each code.
    ones = np.ones((shard.rows.n_codes, 1))
    _, events = apportion(start_loadings(shard, 1, np.float64), ones, prior=0)
    return len(shard.rows), len(shard.rows.counts), events[:, 0]


def _supported_rank(
    shards: Blocks[Shard], layout: Layout, settings: Settings, n_nonzeros: int, n_seeds: int
) -> int:
    """Return the number of components that stand out in the spectrum."""
    rank = 1
    if n_nonzeros:
        rank = Spectrum.compute(shards, layout, MAX_AUTO_RANK + 1, settings.quick_dtype).rank
    return max(rank, n_seeds) + settings.has_background


def _make_regulariser(
    layout: Layout,
    events: NDArray,
    seeds: tuple[NDArray, ...],
    rank: int,
    n_nonzeros: int,
    settings: Settings,
) -> Regulariser:
    """Return the priors, penalty and constraints that the settings ask for. `events` is by code."""
    n_events = float(layout.component_events(events))
    overlap = Overlap(
        layout,
        scale=settings.distinctness * n_events / rank,
        background=len(seeds) if settings.has_background else None,
    )
    return Regulariser(
        layout,
        events,
        event_size=compute_event_size(n_events, n_nonzeros),
        seeds=seeds,
        has_background=settings.has_background,
        penalties=(overlap,) if settings.distinctness else (),
        n_threads=thread_count(settings.n_threads),
        n_frozen=len(seeds),
    )


def _make_start(problem: Problem, shards: Blocks[Shard], rank: int) -> State:
    """Return a start from the search, or else the user's, or a random one for CP-APR."""
    settings = problem.settings
    layout = problem.regulariser.layout
    if not problem.n_nonzeros:  # every code is rare, so every phenotype is empty
        return State(shards.map(start_loadings, rank, np.float64), np.zeros((layout.n_codes, rank)))
    if not settings.skips_search:
        return search(problem, shards, rank)
    sizes = [problem.n_patients, *(size for shape in layout.shapes for size in shape)]
    if settings.init is None:
        patients, *codes = (problem.rng.random((size, rank)) for size in sizes)
    else:
        patients, *codes = settings.check_init(sizes)
    scales, factors = zip(*map(split_scale, codes), strict=True)
    stack = np.vstack(factors)  # there is only one part
    if not len(patients):  # a loaded model's factors have no patient rows
        return State(shards.map(start_loadings, rank, settings.exact_dtype), stack)
    shard = shards.get_only("A start for the patient factor")
    loadings = patients * np.prod(scales, axis=0)
    return State(Local(shard.with_loadings(loadings, settings.exact_dtype)), stack)
