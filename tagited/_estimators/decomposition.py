"""The fit that every estimator shares: from records to published factors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Whole
from .._kernels import thread_count
from .._solvers import stages
from .._solvers.layout import Layout, split_scale
from .._solvers.loop import Problem, State
from .._solvers.shard import Shard, attributed_events, code_events, started
from .._solvers.structure import Overlap, Structure
from .._solvers.supervision import Supervision
from .._tensor import CountTensor
from .model import Model, normalised
from .phenotypes import count_carriers, prevalence
from .privacy import Records, dominated
from .vocabulary import Vocabulary


class Decomposition(Model):
    """A model that can be fitted. A subclass says what its records hold."""

    def _fit_tensor(self, X: CountTensor, outcomes: dict[str, NDArray]) -> None:
        self._check_parameters()
        vocabulary = Vocabulary.of(X)
        self._check_size(vocabulary, len(X))
        self._fit_records(Whole(Records(X, outcomes)), vocabulary, {})

    def _fit_records(
        self, records: Blocks[Records], vocabulary: Vocabulary, orders: Mapping[str, Sequence]
    ) -> None:
        """Fit on blocks of patients over one vocabulary, in this process or on a cluster."""
        raise NotImplementedError

    def _decompose(
        self,
        shards: Blocks[Shard],
        vocabulary: Vocabulary,
        rng: np.random.Generator,
        supervision: Supervision | None = None,
        guidance: float | str = 0,
    ) -> tuple[Problem, stages.Result]:
        n_patients, nnz, events = shards.sum(_census)
        layout, rank = vocabulary.layout, self.n_components
        n_events = float(layout.weights(events))
        seeds = self._seed_rows(vocabulary, events)
        background = len(seeds) if self._has_background else None
        overlap = Overlap(layout, self.distinctness * n_events / rank, background)
        structure = Structure(
            layout,
            events,
            unit=float(np.clip(n_events / nnz, 1e-6, 1)) if nnz else 1.0,
            seeds=seeds,
            background=self._has_background,
            penalties=(overlap,) if self.distinctness else (),
            n_threads=thread_count(self.n_threads),
            n_frozen=len(seeds),
        )
        problem = Problem(
            structure,
            n_patients,
            n_nonzeros=nnz,
            max_iter=self.max_iter,
            max_inner_iter=self.max_inner_iter,
            tol=self.tol,
            dtype=self.dtype,
            verbose=bool(self.verbose),
            rng=rng,
        )
        least, init = self._lower_bounds(vocabulary), self._start(vocabulary, n_patients)
        if not nnz:  # every code is rare, so every phenotype is empty
            state = State(shards.map(started, rank, np.float64), np.zeros((layout.n_codes, rank)))
            return problem, stages.Result(state, [], converged=True, strength=0.0, trials=[])
        state = stages.start(problem, shards, rank, self.solver, init)
        return problem, stages.descend(problem, state, self.solver, supervision, guidance, least)

    def _adopt(
        self,
        vocabulary: Vocabulary,
        problem: Problem,
        result: stages.Result,
        state: State,
        prior: float,
    ) -> NDArray[np.intp]:
        """Set the fitted attributes from a state whose loadings include `prior`.

        Returns the components in their public order: seeded, free by weight, background.
        """
        structure, layout, rank = problem.structure, vocabulary.layout, state.rank
        weights, carriers = state.blocks.sum(_summary, rank, prior, structure.unit)
        n_seeds, n_special = len(structure.seeds), structure.n_special
        free = n_special + np.argsort(-weights[n_special:], kind="stable")
        order = np.r_[:n_seeds, free, n_seeds:n_special].astype(np.intp)
        patients = np.empty((0, rank))
        if isinstance(state.blocks, Whole):
            patients = split_scale(attributed_events(state.blocks.block, rank, prior))[1]
        shares = [state.table[span].sum(axis=0) for span in layout.spans]
        factors = [normalised(state.table[s], structure.code_events[s]) for s in layout.spans]

        self.vocabulary_ = vocabulary
        self.weights_ = (weights * shares[0])[order]
        self.factors_ = [
            factor[:, order] for factor in (patients, *factors[: vocabulary.order - 1])
        ]
        self.side_weights_ = (weights * shares[-1])[order] if vocabulary.has_side else None
        self.side_factor_ = factors[-1][:, order] if vocabulary.has_side else None
        self.phenotype_names_ = [
            *map(str, self.seeds or {}),
            *(f"phenotype {number + 1}" for number in range(n_seeds, n_seeds + len(free))),
            *["background"] * structure.background,
        ]
        self.prevalence_ = prevalence(carriers, problem.n_patients)[order]
        self.dominated_ = dominated(state, prior)[order] & bool(vocabulary.rare)
        self.projection_prior_ = problem.projection_prior
        self.n_features_in_ = vocabulary.sizes[0]
        self.history_ = problem.history
        self.objective_history_ = np.array(result.objectives)
        self.n_iter_, self.converged_ = len(self.objective_history_), result.converged
        self.metadata_: dict[str, Any] = {}
        return order


def unlabelled_shard(records: Records, layout: Layout, n_threads: int | None) -> Shard:
    return Shard.unlabelled(records.tensor, layout.rows(records.tensor), n_threads)


def _census(shard: Shard) -> tuple[int, int, NDArray]:
    return len(shard.rows), len(shard.rows.counts), code_events(shard)


def _summary(shard: Shard, rank: int, prior: float, unit: float) -> tuple[NDArray, NDArray]:
    events = attributed_events(shard, rank, prior)
    return events.sum(axis=0), count_carriers(events, unit)
