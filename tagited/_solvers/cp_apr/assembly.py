"""From dense phenotypes to their model, with heads on the loadings that new patients would get."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csc_array

from ..._blocks import Local
from ..._model import (
    PATIENT_MODE,
    Features,
    Model,
    Trial,
    project_codes,
    split_scale,
    with_unit_columns,
    without_prior,
)
from ..._types import Floats
from ..core.assembly import PhenotypeStats, name_phenotypes, summarise
from ..core.privacy import prevalence
from ..heads.design import Design
from ..heads.head import OutputHead
from ..heads.refit import fit_code_heads, fit_heads
from ..heads.ridge import Prior
from ..heads.supervision import CodeTask
from .multiplicative import without_zeros
from .problem import Problem, State
from .shard import Shard


def assemble(
    problem: Problem, state: State, strength: float = 0, trials: Sequence[Trial] = ()
) -> tuple[Model, Callable[[], Floats] | None]:
    """Return the model, and a way to get its patients' loadings if they are in this process."""
    structure = problem.structure
    supervision = problem.supervision
    rank = state.rank
    if problem.settings.solver == "mu":
        state = without_zeros(problem, state)
    prior = problem.projection_prior if supervision.encoders else 0.0  # that the loadings include
    if supervision.encoders:
        state = problem.projection(state)
    summary = PhenotypeStats(*state.shards.sum(_summarise, rank, prior))
    # Emptying a phenotype that is one patient's may make another theirs, so it is repeated.
    while problem.vocabulary.ignores_rare and summary.dominated.any():
        state = problem.projection(State(state.shards, state.stack * ~summary.dominated))
        summary = PhenotypeStats(*state.shards.sum(_summarise, rank, prior))

    n_seeds = len(structure.seeds)
    n_special = structure.n_special
    free = n_special + np.argsort(-summary.events[n_special:], kind="stable")
    # Seeded phenotypes come first, then the others by weight, and then any background.
    order = np.concatenate([np.arange(n_seeds), free, np.arange(n_seeds, n_special)]).astype(
        np.intp
    )
    names = name_phenotypes(list(map(str, problem.settings.seeds or {})), n_seeds + len(free))
    head = supervision.build_head(_heads(problem, state), order, summary.member_features)
    if strength:  # the phenotypes have seen the labels
        head = replace(head, intervals=np.full_like(head.intervals, np.nan))

    factors = []
    code_shares = []
    for span, is_fitted in zip(structure.layout.spans, problem.fitted, strict=True):
        factor = with_unit_columns(state.stack[span], structure.code_events[span])[:, order]
        entries = csc_array(factor)
        rows = np.flatnonzero(is_fitted)[entries.indices]
        factors.append(csc_array((entries.data, rows, entries.indptr), (len(is_fitted), rank)))
        code_shares.append(np.zeros(len(is_fitted)))
        code_shares[-1][is_fitted] = split_scale(structure.code_events[span, None])[1][:, 0]
    model = Model(
        problem.vocabulary,
        problem.counting,
        factors,
        weights=(summary.events * structure.layout.part_shares(state.stack))[:, order],
        code_shares=code_shares,
        names=[*names, "background"] if structure.has_background else names,
        prevalence=prevalence(summary.n_members, problem.n_patients)[order],
        dominated=summary.dominated[order] & (problem.vocabulary.code_modes[0].rare is not None),
        prior=problem.projection_prior,
        head=head,
        record=problem.log.record(problem.n_patients, strength, trials),
    )
    if not isinstance(state.shards, Local):
        return model, None
    blocks = [without_prior(shard.loadings, rank, prior) for shard in state.shards.blocks]
    return model, partial(np.take, np.concatenate(blocks), order, axis=1)


def patient_design(shard: Shard, rank: int, prior: float) -> Design:
    """Return the design of a shard whose loadings are projections."""
    features = Features.of(without_prior(shard.loadings, rank, prior), None, shard.covariates)
    return Design.of(features, shard.targets, shard.n_threads)


def patient_prior(problem: Problem, rank: int) -> Prior:
    return Prior(np.append(np.zeros(rank, np.intp), 1 + problem.supervision.penalty_groups))


def code_events(problem: Problem, state: State, task: CodeTask) -> Floats:
    """Project a mode's codes, from a state whose loadings are projections."""
    shard = state.shards.only("A task on a code mode")
    prior = problem.projection_prior
    spans = problem.structure.layout.spans[: task.tensor.ndim - 1]
    factors = [without_prior(shard.loadings, state.rank, prior), *(state.stack[s] for s in spans)]
    dtype = problem.settings.exact_dtype
    return project_codes(task.tensor, task.mode, factors, prior, dtype, shard.n_threads)


def _heads(problem: Problem, state: State) -> dict[int, list[OutputHead]]:
    supervision = problem.supervision
    heads = {
        task.mode: fit_code_heads(code_events(problem, state, task), task.targets, task.terms)
        for task in supervision.code_tasks
    }
    if terms := supervision.terms(PATIENT_MODE):
        designs = state.shards.map(patient_design, state.rank, problem.projection_prior)
        heads[PATIENT_MODE] = fit_heads(
            designs, terms, patient_prior(problem, state.rank), supervision.contrasts
        )
    return heads


def _summarise(shard: Shard, rank: int, prior: float) -> tuple:
    events = without_prior(shard.loadings, rank, prior)
    return summarise(events, Features.of(events, None, events[:, :0]), shard.tensor._persons)
