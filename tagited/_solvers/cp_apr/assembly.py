"""From dense phenotypes to their model, with heads on the loadings that new patients would get."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from ..._blocks import Local
from ..._model import Features, Model, Trial, normalise_factor, project_codes, subtract_prior
from ..._tables import to_shares
from ..._tensor import PATIENT_MODE
from ..._types import Floats
from ..core.assembly import PhenotypeStats, name_phenotypes, summarise
from ..heads.design import Design
from ..heads.head import OutputHead
from ..heads.refit import fit_code_heads, fit_heads
from ..heads.supervision import CodeTask
from .multiplicative import raise_zeros
from .problem import Problem, State
from .shard import Shard


def assemble(
    problem: Problem, state: State, strength: float = 0, trials: Sequence[Trial] = ()
) -> tuple[Model, Callable[[], Floats] | None]:
    """Return the model, and a way to get its patients' loadings if they are in this process."""
    regulariser = problem.regulariser
    supervision = problem.supervision
    rank = state.rank
    if problem.settings.solver == "mu":
        state = raise_zeros(problem, state)
    added = 0.0  # the prior events that the loadings include
    if supervision.has_tasks:  # heads are fitted on projections
        added = problem.projection_prior
        state = problem.project(state)
    summary = PhenotypeStats(*state.shards.sum(_summarise, rank, added))
    # Empty each phenotype that one patient dominates. That may leave them dominating another.
    while problem.vocabulary.ignores_rare and summary.dominated.any():
        state = problem.project(State(state.shards, state.stack * ~summary.dominated))
        summary = PhenotypeStats(*state.shards.sum(_summarise, rank, added))

    n_seeds = len(regulariser.seeds)
    n_reserved = regulariser.n_reserved
    free = n_reserved + np.argsort(-summary.events[n_reserved:], kind="stable")
    # The stack has the seeded, any background and the free. The model has the background last.
    order = np.concatenate([np.arange(n_seeds), free, np.arange(n_seeds, n_reserved)])
    names = name_phenotypes(list(map(str, problem.settings.seeds or {})), n_seeds + len(free))
    head = supervision.build_head(_fit_all_heads(problem, state), order, summary.member_features)
    if strength:  # the phenotypes have seen the labels
        head = replace(head, intervals=np.full_like(head.intervals, np.nan))

    factors, code_shares = _expand_factors(problem, state.stack, order)
    model = Model(
        problem.vocabulary,
        problem.counting,
        factors,
        weights=(summary.events * regulariser.layout.part_shares(state.stack))[:, order],
        code_shares=code_shares,
        names=[*names, "background"] if regulariser.has_background else names,
        prevalence=summary.prevalence[order],
        dominated=summary.dominated[order] & problem.vocabulary.protects_patients,
        prior=problem.projection_prior,
        head=head,
        record=problem.log.record(problem.n_patients, strength, trials),
    )
    if not isinstance(state.shards, Local):
        return model, None
    blocks = [subtract_prior(shard.loadings, rank, added) for shard in state.shards.blocks]
    return model, partial(np.take, np.concatenate(blocks), order, axis=1)


def _expand_factors(
    problem: Problem, stack: NDArray, order: NDArray
) -> tuple[list[csc_array], list[Floats]]:
    """Return each code mode's factor, with its columns in `order`, and its codes' shares of events.

    Both have a row for every declared code, which is zero if the code was not fitted.
    """
    factors = []
    code_shares = []
    regulariser = problem.regulariser
    for span, is_fitted in zip(regulariser.layout.spans, problem.is_code_fitted, strict=True):
        code_events = regulariser.code_events[span]
        factor = csc_array(normalise_factor(stack[span], code_events)[:, order])
        rows = np.flatnonzero(is_fitted)[factor.indices]
        factors.append(csc_array((factor.data, rows, factor.indptr), (len(is_fitted), len(order))))
        shares = np.zeros(len(is_fitted))
        shares[is_fitted] = to_shares(code_events)
        code_shares.append(shares)
    return factors, code_shares


def make_patient_design(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design of a shard whose loadings are projections."""
    features = Features.from_loadings(subtract_prior(shard.loadings, rank, prior), shard.covariates)
    return Design.from_features(features, shard.response, shard.n_threads)


def project_task_codes(problem: Problem, state: State, task: CodeTask) -> Floats:
    """Return the labelled mode's (codes, rank) events, from a state with projected loadings."""
    shard = state.shards.get_only("A task on a code mode")
    prior = problem.projection_prior
    spans = problem.regulariser.layout.spans[: task.tensor.ndim - 1]  # those of the first part
    factors = [subtract_prior(shard.loadings, state.rank, prior), *(state.stack[s] for s in spans)]
    dtype = problem.settings.exact_dtype
    return project_codes(task.tensor, task.mode, factors, prior, dtype, shard.n_threads)


def _fit_all_heads(problem: Problem, state: State) -> dict[int, list[OutputHead]]:
    """Return the heads of each mode's tasks."""
    supervision = problem.supervision
    heads = {
        task.mode: fit_code_heads(project_task_codes(problem, state, task), task)
        for task in supervision.code_tasks
    }
    if terms := supervision.terms(PATIENT_MODE):
        designs = state.shards.map(make_patient_design, state.rank, problem.projection_prior)
        ridge_prior = supervision.make_prior(state.rank)
        heads[PATIENT_MODE] = fit_heads(designs, terms, ridge_prior, supervision.contrasts)
    return heads


def _summarise(shard: Shard, rank: int, prior: float) -> tuple:
    """Return a block's terms of a `PhenotypeStats`, from loadings that include `prior` events."""
    events = subtract_prior(shard.loadings, rank, prior)
    no_covariates = events[:, :0]
    return summarise(events, Features.from_loadings(events, no_covariates), shard.tensor._persons)
