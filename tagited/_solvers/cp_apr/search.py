"""A split-and-merge search for a start from which EM reaches a good optimum.

EM stalls where two true phenotypes share one component. The search fits too many components,
merges the cheapest pairs down to the rank, and then tries splitting them all and merging again.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from ..._blocks import Blocks
from ..._model import Layout
from ..core.log import Iterate
from ..core.records import hash_to_uniform
from .em import run_passes
from .problem import Problem, State
from .regulariser import Regulariser
from .shard import Shard, project_loadings, start_loadings
from .spectrum import Spectrum

# Heavy priors keep entries within reach of the updates, and so smooth away shallow optima.
SEARCH_LOADING_PRIOR = 2.0
SEARCH_CODE_PRIOR = 0.5
LOADING_PRIOR_SHARE = 0.7  # of an average loading, at most; or short records would be drowned
# The search starts with so many components beyond the rank, or triples a low rank up to a limit.
SPARE_COMPONENTS = 8
MAX_TRIPLED_RANK = 50
ROUGH_TOLS = 3  # a pass that gains less than this many times `tol` ends its run of passes
# A trial tries a split per component, so a high rank needs few trials: this many splits in all.
TOTAL_SPLITS = 300
MAX_TRIALS = 20
IDLE_SPLITS = 40  # the search ends after so many splits in a row have gained nothing
# More nonzeros than this no longer change which optimum is best, so the search samples patients.
ENOUGH_NONZEROS = 500_000
ENOUGH_PER_COMPONENT = 10_000


def search(problem: Problem, shards: Blocks[Shard], rank: int) -> State:
    """Return the best start that the search finds, on a sample of the patients if they are many."""
    prior = _loading_prior(problem, rank)
    sample, regulariser = _sample_patients(problem, shards, rank)
    regulariser = replace(regulariser, code_prior=SEARCH_CODE_PRIOR, penalties=(), n_frozen=0)
    problem = replace(problem, regulariser=regulariser)
    high_rank = max(rank + SPARE_COMPONENTS, min(3 * rank, MAX_TRIPLED_RANK))
    steps = _search_steps(problem, _spectral_start(problem, sample, high_rank), rank, prior)
    n_trials = min(TOTAL_SPLITS // rank, MAX_TRIALS)
    searched, stack = problem.log.run_stage("search", steps, 1 + n_trials)
    if sample is shards:
        return State(searched.map(_release_seeds), stack)
    # Only the sample has loadings. One cycle of projection gives every patient rough ones.
    shards = shards.map(start_loadings, rank, problem.settings.quick_dtype)
    return State(shards.map(project_loadings, stack, problem.projection_prior, 1), stack)


def _spectral_start(problem: Problem, shards: Blocks[Shard], rank: int) -> State:
    """Return the spectrum's start, in which each seed replaces the component most like it."""
    regulariser = problem.regulariser
    dtype = problem.settings.quick_dtype
    spectrum = Spectrum.compute(shards, regulariser.layout, rank, dtype)
    free = spectrum.make_initial_stack(rank - regulariser.has_background)
    reserved = np.tile(regulariser.frequencies, regulariser.n_reserved)
    for column, rows in enumerate(regulariser.seeds):
        reserved[rows, column] += 1 / len(rows)
        most_alike = free[rows].sum(axis=0).argmax()
        free = np.delete(free, most_alike, axis=1)
    stack = regulariser.layout.normalise(np.hstack([reserved, free]))
    shards = shards.map(start_loadings, rank, dtype)
    if regulariser.seeds:  # let the seeded components grow, and then reset their loadings
        state = State(shards.map(_restrict_seeds, regulariser), stack)
        (shards, stack), _ = _run_rough_passes(problem, state, _loading_prior(problem, rank))
        shards = shards.map(_restrict_seeds, regulariser)
    return State(shards, stack)


def _search_steps(
    problem: Problem, grown: State, rank: int, prior: float
) -> Iterator[Iterate[State]]:
    """Merge a model down to the rank, then split it and merge again. Yield the likeliest so far."""
    best = Iterate(grown, np.inf, np.inf)
    rng = np.random.default_rng(0)  # so that `random_state` changes nothing
    n_idle_splits = 0
    while True:
        grown, events = _run_rough_passes(problem, grown, prior)
        merged = _merge(problem.regulariser, grown, events, prior, rank)
        state, _ = _run_rough_passes(problem, merged, prior)
        objective = problem.measure_poisson(state)
        has_gained = objective < best.objective - problem.settings.least_gain
        n_idle_splits = 0 if has_gained else n_idle_splits + rank
        if objective < best.objective:
            best = Iterate(state, objective, objective)
        yield best._replace(has_converged=n_idle_splits >= IDLE_SPLITS)
        grown = _split(problem.regulariser, best.state, rng)


def _loading_prior(problem: Problem, rank: int) -> float:
    """Return the events that the search adds to each loading."""
    average = problem.regulariser.n_events / (problem.n_patients * rank)
    return min(SEARCH_LOADING_PRIOR * problem.regulariser.event_size, LOADING_PRIOR_SHARE * average)


def _run_rough_passes(problem: Problem, state: State, prior: float) -> tuple[State, NDArray]:
    """Run EM to a loose tolerance. Also return each component's events."""
    tol = ROUGH_TOLS * problem.settings.tol
    return run_passes(problem.regulariser, state, problem.settings.max_inner_iter, prior, tol)


def _sample_patients(
    problem: Problem, shards: Blocks[Shard], rank: int
) -> tuple[Blocks[Shard], Regulariser]:
    """Return enough patients to search on, and their regulariser. These may be `shards` itself."""
    regulariser = problem.regulariser
    share = max(ENOUGH_NONZEROS, ENOUGH_PER_COMPONENT * rank) / problem.n_nonzeros
    if share >= 1 or regulariser.seeds:  # a seeded phenotype may be too rare to sample
        return shards, regulariser
    sample, n_events = shards.step(_sample_shard, share, regulariser.layout)
    if not 0.5 < n_events / (share * regulariser.n_events) < 2:  # a few patients hold most events
        return shards, regulariser
    events = regulariser.code_events * n_events / regulariser.n_events
    return sample, replace(regulariser, code_events=events)


def _split(regulariser: Regulariser, state: State, rng: np.random.Generator) -> State:
    """Split each free component in two, sharing out its codes at random.

    If the component held two phenotypes, EM then draws one half to each.
    """
    shards, stack = state
    reserved = regulariser.n_reserved
    # Shares near 0 or 1 start the halves far enough apart to part within a few passes.
    angles = rng.random(stack[:, reserved:].shape, np.float32) * np.float32(np.pi / 2)
    moved = stack[:, reserved:] * np.sin(angles) ** 2
    halves = np.hstack([stack[:, :reserved], stack[:, reserved:] - moved, moved])
    shards = shards.map(_halve_loadings, reserved, state.rank)
    return State(shards, regulariser.layout.normalise(halves))


def _merge(
    regulariser: Regulariser, state: State, events: NDArray, prior: float, rank: int
) -> State:
    """Merge the cheapest pairs of components until `rank` are left.

    `events` has each component's events, and `prior` is what was added to each loading.
    """
    costs = _merge_costs(regulariser.layout, state, events, prior)
    reserved = regulariser.n_reserved
    merged_into = np.arange(state.rank)
    # A seeded or background component takes in a free one only as a last resort.
    costs[:reserved] = costs[:, :reserved] = np.finfo(float).max
    # An infinite cost rules a pair out. Each pair has its place above the diagonal.
    costs[np.tril_indices(state.rank)] = costs[:reserved, :reserved] = np.inf
    for _ in range(state.rank - rank):
        kept, freed = np.unravel_index(costs.argmin(), costs.shape)
        merged_into[merged_into == freed] = kept
        # Complete linkage: the merged pair costs what the dearer of the two did.
        symmetric = np.minimum(costs[[kept, freed]], costs[:, [kept, freed]].T)
        dearer = symmetric.max(axis=0)
        costs[kept, kept + 1 :] = dearer[kept + 1 :]
        costs[:kept, kept] = dearer[:kept]
        costs[freed] = costs[:, freed] = np.inf
    code_events = _pool_columns(state.stack * (events + prior), merged_into)
    shards = state.shards.map(_pool_loadings, merged_into)
    return State(shards, regulariser.layout.normalise(code_events))


def _merge_costs(layout: Layout, state: State, events: NDArray, prior: float) -> NDArray:
    """Return (rank, rank): an estimate of the log-likelihood that merging each pair would lose.

    If z says which of the pair an event came from, the loss is at most the events times
    Σ_modes I(z; mode) − I(z; cell). With ρ the Bhattacharyya overlap of the pair in a mode,
    I(z; mode) ≈ H(z) (1 − ρ) and I(z; cell) ≈ H(z) (1 − Π ρ).
    """
    roots = [np.sqrt(state.stack[span]) for span in layout.spans]
    grams = [
        state.shards.sum(_sum_root_gram, state.rank, prior),
        *(root.T @ root for root in roots),
    ]
    norms = np.sqrt([np.diag(gram) for gram in grams]) + 1e-100
    overlaps = np.array(grams) / norms[:, :, None] / norms[:, None, :]
    single = xlogy(events, events)
    both = events[:, None] + events
    entropy = xlogy(both, both) - single - single[:, None]
    return entropy * ((1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0))


def _restrict_seeds(shard: Shard, regulariser: Regulariser) -> Shard:
    """Learn a seeded component only from patients who have one of its codes in each seeded mode.

    Left to everyone, a rare phenotype's component would drift to a common one.
    """
    margins = shard.margins.rows
    allowed = np.ones((len(shard.rows), len(regulariser.seeds)), bool)
    for column, seeds in enumerate(regulariser.seeds):
        for span in regulariser.layout.spans:
            in_mode = seeds[(span.start <= seeds) & (seeds < span.stop)]
            if len(in_mode):
                allowed[:, column] &= margins.sums_by_row(np.isin(margins.codes[:, 0], in_mode)) > 0
    loadings = shard.loadings.copy()
    loadings[:, : allowed.shape[1]] = allowed
    return replace(shard, loadings=loadings, allowed=allowed)


def _release_seeds(shard: Shard) -> Shard:
    """Undo `_restrict_seeds`: let every patient load on the seeded components."""
    return replace(shard, allowed=None)


def _sample_shard(shard: Shard, share: float, layout: Layout) -> tuple[Shard, float]:
    """Return a share of a block's patients, chosen by a hash of their ids, and their events."""
    X = shard.tensor[hash_to_uniform(shard.tensor.ids) < share]
    sample = Shard.from_tensor(X, layout, shard.n_threads)
    return sample, float(sample.events.sum())


def _halve_loadings(shard: Shard, reserved: int, rank: int) -> Shard:
    """Give both halves of each split component half of its loadings."""
    halves = shard.loadings[:, reserved:rank] / 2
    return shard.with_loadings(np.hstack([shard.loadings[:, :reserved], halves, halves]))


def _pool_loadings(shard: Shard, merged_into: NDArray) -> Shard:
    return shard.with_loadings(_pool_columns(shard.loadings, merged_into))


def _pool_columns(matrix: NDArray, merged_into: NDArray) -> NDArray:
    """Add each column to the one that it is merged into, and keep only those."""
    kept, places = np.unique(merged_into, return_inverse=True)
    pooled = matrix.take(kept, axis=1)
    for column in np.setdiff1d(np.arange(len(merged_into)), kept):
        pooled[:, places[column]] += matrix[:, column]
    return pooled


def _sum_root_gram(shard: Shard, rank: int, prior: float) -> NDArray:
    """Return Σ √(b_r b_s) over a block's patients, for the overlaps of the components."""
    events = np.maximum(shard.loadings[:, :rank] - shard.loadings.dtype.type(prior), 0)
    roots = np.sqrt(events, dtype=np.float64)
    return roots.T @ roots
