"""The whole fit, from the patients' records to the model. docs/method.md has the mathematics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Whole
from .._kernels import thread_count
from .._model import (
    FitRecord,
    Model,
    Vocabulary,
    check_size,
    split_scale,
    with_unit_columns,
)
from .em import em_steps
from .multiplicative import multiplicative_steps, without_zeros
from .privacy import Records, dominated, prevalence, screened, surveyed
from .problem import Problem, Settings, State
from .search import search
from .shard import Shard, apportioned_events, code_events, started
from .structure import Overlap, Structure
from .supervision import Choice, Supervision
from .tasks import Task, Tasks

THINNING_STEPS = 5  # in one step, the other entries could not take over what is cut
# A patient has a phenotype who owes it half an event, and this share of all their events.
CARRIER_SHARE = 0.1


def fit_model(
    records: Blocks[Records],
    vocabulary: Vocabulary,
    requests: Mapping[str, Task],
    settings: Settings,
) -> tuple[Model, NDArray[np.float64]]:
    """Return the model and, if the patients are in this process, their (patients, rank) factor."""
    check_size(settings.n_components, n_codes=vocabulary.layout.n_codes)
    rng = settings.generator()

    # Learn what the labels and covariates hold, and leave out what a saved model may not show.
    tasks = Tasks.learn(records, vocabulary, requests, rng)
    vocabulary = surveyed(records, vocabulary, settings.fits_only_shareable)
    is_screened = vocabulary.code_modes[0].ignores_rare
    if is_screened:
        records = screened(records, vocabulary, settings.n_components)
    shards = records.map(tasks.shard, vocabulary.layout, settings.n_threads)
    problem = _problem(shards, vocabulary, settings, rng)
    supervision = Supervision(problem, tasks)

    if problem.n_nonzeros:
        # Find phenotypes without the labels. The paper's method, at a given strength, needs none.
        solver = multiplicative_steps if settings.solver == "mu" else em_steps
        steps = partial(solver, problem)
        state = _start(problem, shards, vocabulary)
        if settings.method == "projected" or settings.guidance in (0, "auto"):
            state = problem.run("fit", steps(problem.structure, state))

        # Guide them by the labels, as strongly as helps held-out patients.
        choice = supervision.choose(state)
        state = choice.state
        if choice.strength:
            steps = partial(supervision.steps, strength=choice.strength, ceiling=choice.ceiling)
            state = problem.run("guide", steps(problem.structure, state))

        # Thin them: raise the lower bound on the codes' weights step by step.
        for step in range(1, THINNING_STEPS + 1 if settings.has_background else 0):
            bounds = _lower_bounds(vocabulary, settings) * step / THINNING_STEPS
            structure = replace(problem.structure, lower_bounds=bounds)
            state = state._replace(stack=structure.cut(state.stack))
            state = problem.run(
                "thin", steps(structure, state), None if step == THINNING_STEPS else 1
            )
        if settings.solver == "mu":
            state = without_zeros(problem, state)
    else:  # every code is rare, so every phenotype is empty
        stack = np.zeros((vocabulary.layout.n_codes, settings.n_components))
        state = State(shards.map(started, settings.n_components, np.float64), stack)
        choice = Choice(0.0, state, [])

    # Fit the head on the loadings that the patients would get as new patients.
    prior, included = supervision.prior(state, choice.strength), 0.0
    if tasks.endpoints:
        state, included = supervision.projection(state, choice.strength), prior
        while is_screened and (emptied := dominated(state, prior)).any():
            state = supervision.projection(
                State(state.shards, state.stack * ~emptied), choice.strength
            )
    heads = supervision.heads(state, choice.strength)
    return _published(problem, vocabulary, tasks, state, heads, choice, prior, included)


def _problem(
    shards: Blocks[Shard], vocabulary: Vocabulary, settings: Settings, rng: np.random.Generator
) -> Problem:
    n_patients, n_nonzeros, events = shards.sum(_census)
    layout, seeds = vocabulary.layout, _seed_rows(vocabulary, settings, events)
    n_events = float(layout.component_events(events))
    overlap = Overlap(
        layout,
        scale=settings.distinctness * n_events / settings.n_components,
        background=len(seeds) if settings.has_background else None,
    )
    structure = Structure(
        layout,
        events,
        event_size=float(np.clip(n_events / n_nonzeros, 1e-6, 1)) if n_nonzeros else 1.0,
        seeds=seeds,
        has_background=settings.has_background,
        penalties=(overlap,) if settings.distinctness else (),
        n_threads=thread_count(settings.n_threads),
        n_frozen=len(seeds),
    )
    return Problem(settings, structure, n_patients, n_nonzeros, rng)


def _census(shard: Shard) -> tuple[int, int, NDArray]:
    return len(shard.rows), len(shard.rows.counts), code_events(shard)


def _seed_rows(vocabulary: Vocabulary, settings: Settings, events: NDArray) -> tuple[NDArray, ...]:
    """Return each seeded phenotype's rows in the stack."""
    seeds = []
    for name, codes in (settings.seeds or {}).items():
        if isinstance(codes, str) or not len(codes):
            raise ValueError(f"The seed {name!r} must be a list of codes, not {codes!r}.")
        rows = [vocabulary.layout.spans[mode].start + i for mode, i in map(vocabulary.find, codes)]
        for code, row in zip(codes, rows, strict=True):
            if not events[row]:
                few = ", or fewer than 11 patients" if settings.fits_only_shareable else ""
                raise ValueError(f"The code {code!r} of the seed {name!r} has no events{few}.")
        seeds.append(np.unique(rows))
    return tuple(seeds)


def _lower_bounds(vocabulary: Vocabulary, settings: Settings) -> NDArray[np.float64]:
    """Return `min_weight` for each row of the stack."""
    bounds, modes = np.ravel(settings.min_weight).astype(float), vocabulary.code_modes
    if len(bounds) not in (1, len(modes)):
        raise ValueError(
            f"min_weight must be one number, or one for each of {len(modes)} code modes."
        )
    pairs = zip(modes, np.broadcast_to(bounds, len(modes)), strict=True)
    return vocabulary.layout.stacked([np.full((mode.size, 1), bound) for mode, bound in pairs])[
        :, 0
    ]


def _start(problem: Problem, shards: Blocks[Shard], vocabulary: Vocabulary) -> State:
    """Return the result of the search, or else the user's start, or a random one for CP-APR."""
    settings, rank = problem.settings, problem.settings.n_components
    if settings.init is None and settings.solver == "auto":
        return search(problem, shards, rank)
    if len(vocabulary.parts) > 1:
        raise ValueError('A side matrix needs solver="auto" and init=None.')
    sizes = [problem.n_patients, *vocabulary.layout.shapes[0]]
    if settings.init is None:
        patients, *codes = (problem.rng.random((size, rank)) for size in sizes)
    else:
        patients, *codes = _checked_start(settings.init, sizes, rank)
    scales, factors = zip(*map(split_scale, codes), strict=True)
    stack = vocabulary.layout.stacked(list(factors))
    if not len(patients):
        return State(shards.map(started, rank, settings.exact_dtype), stack)
    shard, loadings = shards.only("A start for the patient factor"), patients * np.prod(scales, 0)
    return State(Whole(shard.with_loadings(loadings, settings.exact_dtype)), stack)


def _checked_start(init: Sequence, sizes: list[int], rank: int) -> list[NDArray[np.float64]]:
    if isinstance(init, str) or len(init) != len(sizes):
        raise ValueError(f"init must be None or {len(sizes)} matrices, one per mode.")
    factors = [np.array(factor, dtype=np.float64) for factor in init]
    # A loaded model has no patient rows, and can still start a new fit.
    sizes = [sizes[0] if factors[0].size else 0, *sizes[1:]]
    for mode, (factor, size) in enumerate(zip(factors, sizes, strict=True)):
        if factor.shape != (size, rank):
            raise ValueError(f"init[{mode}] has shape {factor.shape}, not {(size, rank)}.")
        if not (np.isfinite(factor) & (factor >= 0)).all():
            raise ValueError(f"init[{mode}] has a negative, NaN or infinite entry.")
    return factors


def _published(
    problem: Problem,
    vocabulary: Vocabulary,
    tasks: Tasks,
    state: State,
    heads: dict[int, tuple[NDArray, NDArray]],
    choice: Choice,
    prior: float,
    included: float,
) -> tuple[Model, NDArray[np.float64]]:
    """Return the results, from a state whose loadings have `included` added to their events.

    The components go in their public order: the seeded, the free by weight, the background.
    """
    structure, layout, rank = problem.structure, vocabulary.layout, state.rank
    events, carriers = state.shards.sum(_carriers, rank, included, structure.event_size)
    n_seeds, n_special = len(structure.seeds), structure.n_special
    free = n_special + np.argsort(-events[n_special:], kind="stable")
    order = np.r_[:n_seeds, free, n_seeds:n_special].astype(np.intp)
    names = list(map(str, problem.settings.seeds or {}))
    names += [f"phenotype {number + 1}" for number in range(n_seeds, n_seeds + len(free))]
    factors = [with_unit_columns(state.stack[s], structure.code_events[s]) for s in layout.spans]
    model = Model(
        vocabulary,
        factors=[factor[:, order] for factor in factors],
        weights=(events * layout.part_shares(state.stack))[:, order],
        names=[*names, "background"] if structure.has_background else names,
        prevalence=prevalence(carriers, problem.n_patients)[order],
        dominated=dominated(state, included)[order] & (vocabulary.code_modes[0].rare is not None),
        prior=prior,
        head=tasks.head(heads, order),
        record=FitRecord(
            problem.history,
            problem.stops,
            np.array(problem.objectives),
            choice.strength,
            choice.trials,
        ),
    )
    if not isinstance(state.shards, Whole):
        return model, np.empty((0, rank))
    return model, split_scale(apportioned_events(state.shards.block, rank, included))[1][:, order]


def _carriers(shard: Shard, rank: int, prior: float, event_size: float) -> tuple[NDArray, NDArray]:
    """Return each component's events, and the number of patients who have it."""
    events = apportioned_events(shard, rank, prior)
    enough = np.maximum(CARRIER_SHARE * events.sum(axis=1, keepdims=True), event_size / 2)
    return events.sum(axis=0), (events >= enough).sum(axis=0)
