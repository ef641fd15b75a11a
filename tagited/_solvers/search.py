"""The search for a good start: split or reseed components, then merge the least needed.

EM alone stalls with some phenotypes split in two and others sharing a component.
"""

from dataclasses import replace
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from .. import _kernels as kernels
from .._blocks import Blocks
from .layout import TINY, Layout
from .loop import Problem, Solver, State
from .shard import Shard, code_events, lots, poisson, projected, started
from .simultaneous import passes
from .structure import Structure

# Heavy priors keep entries within reach of the updates, and so smooth away shallow optima.
LOADING_PRIOR, CODE_PRIOR = 2.0, 0.5
SPARE = 14  # components added at the start, and by reseeding
RESIDUAL_PASSES = 3
SETTLED = 3  # a pass that gains less than this many times `tol` ends its run of passes
# A trial tries a split per component, so a high rank needs few trials: this many splits in all.
SPLITS, FEWEST_TRIALS, MOST_TRIALS = 300, 6, 30
# The search ends sooner after this many trials in a row without a gain. One that only finds its way
# back to where it began counts for more, the higher the rank.
PATIENCE, RANK_PER_TRIAL = 8, 12
SLACK = 0.02  # nats per event; a trial this close to the best is the start of the next
# More nonzeros than this no longer change which optimum is best, so the search samples patients.
ENOUGH_NONZEROS, ENOUGH_PER_COMPONENT = 1_500_000, 30_000


def search(problem: Problem, blocks: Blocks[Shard], rank: int) -> State:
    """Return a start near the best optimum that the search finds."""
    structure = problem.structure
    share = max(ENOUGH_NONZEROS, ENOUGH_PER_COMPONENT * rank) / problem.n_nonzeros
    if share >= 1 or structure.seeds:  # a seeded phenotype may be too rare to sample
        blocks, table = Search(problem, blocks, rank).run()
        return State(blocks.map(_unrestricted), table)
    sample, n_events = blocks.step(_sampled, share, structure.layout)
    if not 0.5 < n_events / (share * structure.n_events) < 2:  # a few patients hold most events
        sample, n_events = blocks, structure.n_events
    structure = structure.changed(code_events=structure.code_events * n_events / structure.n_events)
    table = Search(replace(problem, structure=structure), sample, rank).run().table
    blocks = blocks.map(started, rank, problem.quick_dtype)
    return State(blocks.map(projected, table, problem.projection_prior, 1), table)


class Search(Solver):
    """Each iteration is one trial. The state is the likeliest one so far."""

    stage = "search"

    def __init__(self, problem: Problem, blocks: Blocks[Shard], rank: int) -> None:
        structure = problem.structure.changed(code_prior=CODE_PRIOR, penalties=(), n_frozen=0)
        table = random_table(structure, rank + SPARE, problem.rng)
        blocks = blocks.map(started, table.shape[1], problem.quick_dtype)
        super().__init__(problem, State(blocks.map(_restricted, structure), table))
        self.structure, self.rank = structure, rank
        self.prior = LOADING_PRIOR * structure.unit
        self.current, self.current_objective = self.state, np.inf
        self.idle_trials, self.n_trials = 0, np.clip(SPLITS // rank, FEWEST_TRIALS, MOST_TRIALS)
        self.moves = cycle([self._split, self._reseeded])

    def iterate(self) -> bool:
        grown = self.current if self.current.rank > self.rank else next(self.moves)(self.current)
        trial, _ = self._settled(self._merged(*self._settled(grown)))
        objective = trial.blocks.sum(poisson, trial.table, True) / self.structure.n_events
        gain, enough = self.objective - objective, self.problem.tol * self.problem.max_inner_iter
        returned = abs(objective - self.current_objective) < enough / 5
        if gain > -SLACK:
            self.current, self.current_objective = trial, objective
        if gain > 0:
            self.state, self.objective, self.poisson = trial, objective, objective
        idleness = np.clip(returned * self.rank // RANK_PER_TRIAL, 1, PATIENCE // 2)
        self.idle_trials = 0 if gain > enough else self.idle_trials + idleness
        return self.idle_trials >= PATIENCE or len(self.objectives) >= self.n_trials

    def _settled(self, state: State) -> tuple[State, NDArray]:
        n_passes, tol = self.problem.max_inner_iter, SETTLED * self.problem.tol
        return passes(self.structure, state, n_passes, self.prior, tol)

    def _split(self, state: State) -> State:
        """Split every free component at random. The halves of two phenotypes drift apart."""
        (blocks, table), special = state, self.structure.n_special
        # Shares near 0 or 1 start the halves far enough apart to part within a few passes.
        angles = self.problem.rng.random(table[:, special:].shape, np.float32) * np.float32(
            np.pi / 2
        )
        moved = table[:, special:] * np.sin(angles) ** 2
        halves = np.hstack([table[:, :special], table[:, special:] - moved, moved])
        return State(
            blocks.map(_halved, special, self.rank), self.structure.layout.normalised(halves)
        )

    def _reseeded(self, state: State) -> State:
        """Add components fitted to the excess counts, each started at a badly explained code."""
        layout, (blocks, table) = self.structure.layout, state
        residual, excess = blocks.step(_residual, table, SPARE + 1)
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
            self.structure.unit,
            n_threads=self.structure.n_threads,
        )
        start = State(residual, layout.normalised(new))
        fitted, _ = passes(plain, start, RESIDUAL_PASSES, self.prior / 10)
        widened = blocks.map(_widened, self.rank, self.prior)
        return State(widened, np.hstack([table, fitted.table[:, :SPARE]]))

    def _merged(self, state: State, weights: NDArray) -> State:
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
        events = _pooled(state.table * (weights + self.prior), owners)
        return State(state.blocks.map(_merged, owners), self.structure.layout.normalised(events))

    def _merge_costs(self, state: State, weights: NDArray) -> NDArray:
        """Estimate the likelihood that merging each pair would lose.

        If z says which of the pair an event came from, the loss is at most the events times
        Σ_modes I(z; mode) − I(z; cell). With ρ the Bhattacharyya overlap of the pair in a mode,
        I(z; mode) ≈ H(z) (1 − ρ) and I(z; cell) ≈ H(z) (1 − Π ρ).
        """
        grams = [state.blocks.sum(_root_gram, state.rank, self.prior)]
        for span in self.structure.layout.spans:
            grams.append(kernels.gram(np.sqrt(state.table[span]), None, 1))
        norms = np.sqrt([np.diag(gram) for gram in grams]) + 1e-100
        overlaps = np.array(grams) / norms[:, :, None] / norms[:, None, :]
        own, both = xlogy(weights, weights), weights[:, None] + weights
        entropy = xlogy(both, both) - own - own[:, None]
        return entropy * ((1 - overlaps).sum(axis=0) - 1 + overlaps.prod(axis=0))


def random_table(structure: Structure, rank: int, rng: np.random.Generator) -> NDArray:
    """Return uniform noise, except that special components start from their codes."""
    table = rng.random((structure.layout.n_codes, rank))
    table[:, : structure.n_special] = structure.frequencies
    for column, rows in enumerate(structure.seeds):
        table[rows, column] += 1 / len(rows)
    return structure.layout.normalised(table * (structure.code_events[:, None] > 0))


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
    return shard.changed(loadings=loadings, allowed=allowed)


def _unrestricted(shard: Shard) -> Shard:
    return shard.changed(allowed=None)


def _sampled(shard: Shard, share: float, layout: Layout) -> tuple[Shard, float]:
    X = shard.tensor[lots(shard.tensor.ids) < share]
    sample = Shard.unlabelled(X, layout.rows(X), shard.n_threads)
    return sample, float(sample.events.sum())


def _residual(shard: Shard, table: NDArray, rank: int) -> tuple[Shard, NDArray]:
    excess = kernels.excess(shard.rows, shard.padded(table), shard.loadings, shard.n_threads)
    residual = shard.changed(rows=replace(shard.rows, counts=excess), allowed=None)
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
