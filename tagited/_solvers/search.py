"""The search for a good start: split or reseed components, then merge the least needed.

EM alone stalls with some phenotypes split in two and others sharing a component.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from .. import _kernels as kernels
from .._blocks import Blocks
from .._kernels import TINY
from .._model import Layout
from .em import passes
from .problem import Problem, State, Step
from .shard import Shard, code_events, poisson, projected, started, uniform_hashes
from .structure import Structure

# Heavy priors keep entries within reach of the updates, and so smooth away shallow optima.
SEARCH_LOADING_PRIOR, SEARCH_CODE_PRIOR = 2.0, 0.5
SPARE = 14  # components added at the start, and by reseeding
RESIDUAL_PASSES = 3
ROUGH_TOLS = 3  # a pass that gains less than this many times `tol` ends its run of passes
# A trial tries a split per component, so a high rank needs few trials: this many splits in all.
SPLITS, FEWEST_TRIALS, MOST_TRIALS = 300, 6, 30
# The search ends sooner after this many trials in a row without a gain. One that only finds its way
# back to where it began counts for more, the higher the rank.
PATIENCE, RANK_PER_TRIAL = 8, 12
SLACK = 0.02  # nats per event; a trial this close to the best is the start of the next
# More nonzeros than this no longer change which optimum is best, so the search samples patients.
ENOUGH_NONZEROS, ENOUGH_PER_COMPONENT = 1_500_000, 30_000


def search(problem: Problem, shards: Blocks[Shard], rank: int) -> State:
    """Return a start near the best optimum that the search finds."""
    sample, structure = sampled(problem, problem.structure, shards, rank)
    n_trials = int(np.clip(SPLITS // rank, FEWEST_TRIALS, MOST_TRIALS))
    found, stack = problem.run("search", search_steps(problem, structure, sample, rank), n_trials)
    if structure is problem.structure:
        return State(found.map(_unrestricted), stack)
    shards = shards.map(started, rank, problem.settings.quick_dtype)
    return State(shards.map(projected, stack, problem.projection_prior, 1), stack)


def sampled(
    problem: Problem, structure: Structure, shards: Blocks[Shard], rank: int
) -> tuple[Blocks[Shard], Structure]:
    """Return enough patients to search on, and their structure."""
    share = max(ENOUGH_NONZEROS, ENOUGH_PER_COMPONENT * rank) / problem.n_nonzeros
    if share >= 1 or structure.seeds:  # a seeded phenotype may be too rare to sample
        return shards, structure
    sample, n_events = shards.step(_sampled, share, structure.layout)
    if not 0.5 < n_events / (share * structure.n_events) < 2:  # a few patients hold most events
        sample, n_events = shards, structure.n_events
    return sample, replace(
        structure, code_events=structure.code_events * n_events / structure.n_events
    )


def search_steps(
    problem: Problem, structure: Structure, shards: Blocks[Shard], rank: int
) -> Iterator[Step]:
    """Make one trial after another, and yield the likeliest so far."""
    structure = replace(structure, code_prior=SEARCH_CODE_PRIOR, penalties=(), n_frozen=0)
    moves = Moves(problem, structure, rank, SEARCH_LOADING_PRIOR * structure.event_size)
    stack = random_stack(structure, rank + SPARE, problem.rng)
    shards = shards.map(started, stack.shape[1], problem.settings.quick_dtype)
    best = current = Step(State(shards.map(_restricted, structure), stack), np.inf, np.inf)
    growths, idle_trials, enough = (
        cycle([moves.split, moves.reseeded]),
        0,
        problem.settings.least_gain,
    )
    while True:
        grown = current.state if current.state.rank > rank else next(growths)(current.state)
        state, _ = moves.settled(moves.merged(*moves.settled(grown)))
        objective = state.shards.sum(poisson, state.stack, True) / structure.n_events
        gain, has_returned = (
            best.objective - objective,
            abs(objective - current.objective) < enough / 5,
        )
        if gain > -SLACK:
            current = Step(state, objective, objective)
        if gain > 0:
            best = current
        idleness = np.clip(has_returned * rank // RANK_PER_TRIAL, 1, PATIENCE // 2)
        idle_trials = 0 if gain > enough else idle_trials + idleness
        yield best._replace(stop="tolerance" if idle_trials >= PATIENCE else None)


@dataclass(frozen=True)
class Moves:
    """The ways to grow a model past its rank, and to merge it back."""

    problem: Problem
    structure: Structure
    rank: int
    prior: float

    def settled(self, state: State) -> tuple[State, NDArray]:
        n_passes, tol = self.problem.settings.max_inner_iter, ROUGH_TOLS * self.problem.settings.tol
        return passes(self.structure, state, n_passes, self.prior, tol)

    def split(self, state: State) -> State:
        """Split every free component at random. The halves of two phenotypes drift apart."""
        (blocks, stack), special = state, self.structure.n_special
        # Shares near 0 or 1 start the halves far enough apart to part within a few passes.
        angles = self.problem.rng.random(stack[:, special:].shape, np.float32) * np.float32(
            np.pi / 2
        )
        moved = stack[:, special:] * np.sin(angles) ** 2
        halves = np.hstack([stack[:, :special], stack[:, special:] - moved, moved])
        return State(
            blocks.map(_halved, special, self.rank), self.structure.layout.normalised(halves)
        )

    def reseeded(self, state: State) -> State:
        """Add components fitted to the excess counts, each started at a badly explained code."""
        layout, (blocks, stack) = self.structure.layout, state
        residual, excess = blocks.step(_residual, stack, SPARE + 1)
        excess = excess + TINY * (self.structure.code_events > 0)
        # Gumbel noise draws codes without replacement, in proportion to their squared excess.
        draws = 2 * np.log(excess + TINY) + self.problem.rng.gumbel(size=len(excess))
        # The last column keeps no anchor, and soaks up the excess that is mere noise.
        new = np.tile(layout.normalised(excess[:, None]), SPARE + 1)
        for column, anchor in enumerate(np.argsort(-draws)[:SPARE]):
            new[anchor, column] += 20 * (excess[anchor] > 0)
        plain = Structure(
            layout,
            self.structure.code_events,
            self.structure.event_size,
            n_threads=self.structure.n_threads,
        )
        start = State(residual, layout.normalised(new))
        fitted, _ = passes(plain, start, RESIDUAL_PASSES, self.prior / 10)
        widened = blocks.map(_widened, self.rank, self.prior)
        return State(widened, np.hstack([stack, fitted.stack[:, :SPARE]]))

    def merged(self, state: State, weights: NDArray) -> State:
        """Merge the cheapest pairs until the rank is the one asked for."""
        costs = self._merge_costs(state, weights)
        special, owners = self.structure.n_special, np.arange(state.rank)
        # A free component may be dropped into a special one, but only if no free one is left.
        costs[:special] = costs[:, :special] = np.finfo(float).max
        costs[np.tril_indices(state.rank)] = costs[:special, :special] = np.inf
        for _ in range(state.rank - self.rank):
            kept, freed = np.unravel_index(costs.argmin(), costs.shape)
            owners[owners == freed] = kept
            symmetric = np.minimum(costs, costs.T)
            dearer = np.maximum(symmetric[kept], symmetric[freed])
            costs[kept, kept + 1 :], costs[:kept, kept] = dearer[kept + 1 :], dearer[:kept]
            costs[freed] = costs[:, freed] = np.inf
        events = _pooled(state.stack * (weights + self.prior), owners)
        return State(state.shards.map(_merged, owners), self.structure.layout.normalised(events))

    def _merge_costs(self, state: State, weights: NDArray) -> NDArray:
        """Estimate the likelihood that merging each pair would lose.

        If z says which of the pair an event came from, the loss is at most the events times
        Σ_modes I(z; mode) − I(z; cell). With ρ the Bhattacharyya overlap of the pair in a mode,
        I(z; mode) ≈ H(z) (1 − ρ) and I(z; cell) ≈ H(z) (1 − Π ρ).
        """
        grams = [state.shards.sum(_root_gram, state.rank, self.prior)]
        for span in self.structure.layout.spans:
            grams.append(kernels.gram(np.sqrt(state.stack[span]), None, 1))
        norms = np.sqrt([np.diag(gram) for gram in grams]) + 1e-100
        overlaps = np.array(grams) / norms[:, :, None] / norms[:, None, :]
        own, both = xlogy(weights, weights), weights[:, None] + weights
        entropy = xlogy(both, both) - own - own[:, None]
        return entropy * ((1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0))


def random_stack(structure: Structure, rank: int, rng: np.random.Generator) -> NDArray:
    """Return uniform noise, except that special components start from their codes."""
    stack = rng.random((structure.layout.n_codes, rank))
    stack[:, : structure.n_special] = structure.frequencies
    for column, rows in enumerate(structure.seeds):
        stack[rows, column] += 1 / len(rows)
    return structure.layout.normalised(stack * (structure.code_events[:, None] > 0))


def _restricted(shard: Shard, structure: Structure) -> Shard:
    """Learn a seeded component only from patients who have one of its codes in each seeded mode.

    Left to everyone, a rare phenotype's component would drift to a common one.
    """
    if not structure.seeds:
        return shard
    rows = shard.rows
    patients = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
    allowed = np.ones((len(rows), len(structure.seeds)), bool)
    for column, seeds in enumerate(structure.seeds):
        modes = rows.offsets.searchsorted(seeds, side="right") - 1
        for mode in np.unique(modes):
            hits = np.isin(rows.codes[:, mode], seeds[modes == mode] - rows.offsets[mode])
            allowed[:, column] &= np.bincount(patients[hits], minlength=len(rows)) > 0
    loadings = shard.loadings.copy()
    loadings[:, : allowed.shape[1]] = allowed
    return replace(shard, loadings=loadings, allowed=allowed)


def _unrestricted(shard: Shard) -> Shard:
    return replace(shard, allowed=None)


def _sampled(shard: Shard, share: float, layout: Layout) -> tuple[Shard, float]:
    X = shard.tensor[uniform_hashes(shard.tensor.ids) < share]
    sample = Shard.of(X, layout.rows(X), shard.n_threads)
    return sample, float(sample.events.sum())


def _residual(shard: Shard, stack: NDArray, rank: int) -> tuple[Shard, NDArray]:
    excess = kernels.excess(shard.rows, shard.padded(stack), shard.loadings, shard.n_threads)
    residual = replace(shard, rows=replace(shard.rows, counts=excess), allowed=None)
    return started(residual, rank), code_events(residual)


def _halved(shard: Shard, special: int, rank: int) -> Shard:
    halves = shard.loadings[:, special:rank] / 2
    return shard.with_loadings(np.hstack([shard.loadings[:, :special], halves, halves]))


def _widened(shard: Shard, rank: int, prior: float) -> Shard:
    loadings = np.empty((len(shard.rows), rank + SPARE), shard.loadings.dtype)
    loadings[:, :rank] = shard.loadings[:, :rank]
    loadings[:, rank:] = prior + shard.events[:, None] / (rank + SPARE)
    return shard.with_loadings(loadings)


def _merged(shard: Shard, owners: NDArray) -> Shard:
    return shard.with_loadings(_pooled(shard.loadings, owners))


def _pooled(matrix: NDArray, owners: NDArray) -> NDArray:
    """Add each column to its owner's, and keep the owners."""
    kept, places = np.unique(owners, return_inverse=True)
    pooled = matrix.take(kept, axis=1)
    for column in np.setdiff1d(np.arange(len(owners)), kept):
        pooled[:, places[column]] += matrix[:, column]
    return pooled


def _root_gram(shard: Shard, rank: int, prior: float) -> NDArray:
    events = np.maximum(shard.loadings[:, :rank] - shard.loadings.dtype.type(prior), 0)
    return kernels.gram(np.sqrt(events), None, shard.n_threads)
