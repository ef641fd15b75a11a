"""The whole fit, from the patients' records to the model. docs/method.md has the mathematics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Local
from .._kernels import TINY, one_blas_thread, thread_count
from .._model import (
    LOSSES,
    FitRecord,
    Model,
    Vocabulary,
    check_size,
    split_scale,
    with_unit_columns,
    without_prior,
)
from .em import em_steps
from .evidence import Evidence, gather_evidence
from .left_out import left_out_steps
from .multiplicative import multiplicative_steps, without_zeros
from .predictor import Predictor
from .privacy import dominated, prevalence
from .problem import Problem, Settings, State
from .records import Records, in_blocks
from .search import search, spectral_start
from .shard import Shard, code_events, started
from .spectrum import MAX_AUTO_RANK, Spectrum
from .structure import Overlap, Structure
from .supervision import Choice, Supervision
from .tasks import Encoding, Task

THINNING_STEPS = 5  # in one step, the other entries could not take over what is cut
# A patient has a phenotype who owes it half an event, and this share of all their events. Without
# the share, those with long records would have every phenotype.
CARRIER_SHARE = 0.1


class Fit(NamedTuple):
    model: Model
    patient_factor: NDArray[np.float64]  # (patients, rank); without rows if they are on a cluster
    unguided: Callable[[], Model]  # gives the model that guidance=0 would have, at little cost


@one_blas_thread
def fit_model(
    records: Blocks[Records],
    vocabulary: Vocabulary,
    requests: Mapping[str, Task],
    settings: Settings,
) -> Fit:
    check_size(settings.rank or 1, n_codes=vocabulary.layout.n_codes)
    if empty := [mode.name for mode in vocabulary.code_modes if not mode.size]:
        raise ValueError(f"X has no events to fit in {empty[0]!r}, which has no codes.")
    rng = settings.generator()

    # Learn what the labels and covariates hold, and what in the records is evidence.
    encoding = Encoding.learn(records, vocabulary, requests, rng)
    _check_losses(encoding, settings)
    blocks = records if settings.has_start or encoding.code_tasks else in_blocks(records)
    evidence = gather_evidence(blocks, vocabulary, encoding, settings)
    encoding = replace(encoding, volume_columns=evidence.volume_columns)
    shards = evidence.records.map(
        encoding.shard, evidence.layout, evidence.counting, settings.n_threads
    )
    problem, spectrum, rank = _problem(shards, evidence, settings, rng)
    supervision = Supervision(problem, encoding)

    # Find phenotypes without the labels. The paper's method, at a given strength, needs none.
    is_paper = settings.method == "joint" and settings.guidance not in (0, "auto")
    if problem.n_nonzeros:
        steps = left_out_steps if settings.fits_evidence else em_steps
        steps = multiplicative_steps if settings.solver == "mu" else steps
        state, structure = _start(problem, shards, spectrum, rank), problem.structure
        if not is_paper:
            state = problem.run("fit", steps(problem, structure, state))

        # Thin them: raise the lower bound on the codes' weights step by step.
        if settings.has_background:
            bounds = _lower_bounds(problem)
            for step in range(1, THINNING_STEPS + 1):
                structure = replace(structure, lower_bounds=bounds * step / THINNING_STEPS)
                state = state._replace(stack=structure.cut(state.stack))
                length = None if step == THINNING_STEPS else 2
                state = problem.run("thin", steps(problem, structure, state), length)
            supervision = Supervision(replace(problem, structure=structure), encoding)
    else:  # every code is rare, so every phenotype is empty
        stack, structure = np.zeros((evidence.layout.n_codes, rank)), problem.structure
        state = State(shards.map(started, rank, np.float64), stack)

    # While the phenotypes have seen no label: the baseline hazard, and the effects' intervals.
    intervals = None
    if encoding.terms(0) and not is_paper:
        supervision, state, intervals = _before_guidance(supervision, state)
    choice = unguided = Choice(0.0, state, [])

    # Guide them by the labels, if those help with held-out patients.
    if problem.n_nonzeros:
        choice = supervision.choose(state, spectrum)
    if choice.strength:
        steps_taken = supervision.steps(structure, choice.state, choice.strength)
        choice = choice._replace(state=problem.run("guide", steps_taken))

    def without_guidance() -> Model:
        if is_paper:
            return fit_model(records, vocabulary, requests, replace(settings, guidance=0)).model
        with one_blas_thread:
            return _with_heads(supervision, evidence, unguided, None)[0]

    return Fit(*_with_heads(supervision, evidence, choice, intervals), without_guidance)


def _before_guidance(supervision: Supervision, state: State) -> tuple[Supervision, State, NDArray]:
    """Return the supervision with its baselines, the state to guide, and the intervals."""
    patients = supervision.patients(supervision.problem.projection(state)).with_fitted_baselines()
    state = State(patients.shards, state.stack) if supervision.has_guide else state
    return replace(supervision, encoding=patients.encoding), state, patients.intervals()


def _with_heads(
    supervision: Supervision, evidence: Evidence, choice: Choice, intervals: NDArray | None
) -> tuple[Model, NDArray[np.float64]]:
    """Fit the heads on the loadings that the patients would get as new patients."""
    problem, state = supervision.problem, choice.state
    if problem.settings.solver == "mu":
        state = without_zeros(problem, state)
    if supervision.encoding.endpoints:
        state, prior = problem.projection(state), problem.projection_prior
        # Emptying a phenotype that is one patient's may make another theirs, so it is repeated.
        while evidence.is_screened and (emptied := dominated(state, prior)).any():
            state = problem.projection(State(state.shards, state.stack * ~emptied))
    heads = supervision.heads(state, choice.strength)
    if 0 in heads:
        encoding = supervision.patients(state).with_baselines(heads[0].coef).encoding
        supervision = replace(supervision, encoding=encoding)
    if intervals is not None:  # a risky code was chosen by the labels, so its effect has none
        n_added = len(choice.risky) * (problem.settings.n_components == "auto")
        intervals = np.insert(intervals, np.full(n_added, state.rank - n_added), np.nan, axis=1)
        intervals[:, list(choice.risky)] = np.nan
    return _assemble_model(supervision, evidence, choice._replace(state=state), heads, intervals)


def _check_losses(encoding: Encoding, settings: Settings) -> None:
    for endpoint in encoding.endpoints if settings.method == "joint" else ():
        if LOSSES[endpoint.loss].kernel_code is None:
            raise ValueError(
                f"The paper's method has no loss {endpoint.loss!r}: use method='projected'."
            )


def _problem(
    shards: Blocks[Shard], evidence: Evidence, settings: Settings, rng: np.random.Generator
) -> tuple[Problem, Spectrum | None, int]:
    """Return the problem, the spectrum if the start or the rank needs it, and the rank."""
    n_patients, n_nonzeros, events = shards.sum(_census)
    layout, seeds = evidence.layout, _seed_rows(evidence, settings, events)
    n_events, rank, spectrum = float(layout.component_events(events)), settings.rank, None
    if n_nonzeros and settings.init is None and (settings.fits_evidence or not rank):
        # Whatever the rank, the guide wants all the groups of codes that there are.
        n_vectors = max(rank or 0, MAX_AUTO_RANK + 1)
        spectrum = Spectrum.of(shards, layout, n_vectors, settings.quick_dtype)
    rank = rank or max(spectrum.rank if spectrum else 1, len(seeds)) + settings.has_background
    check_size(rank, n_codes=evidence.vocabulary.layout.n_codes)
    overlap = Overlap(
        layout,
        scale=settings.distinctness * n_events / rank,
        background=len(seeds) if settings.has_background else None,
    )
    is_small = n_nonzeros > n_events and evidence.counting.repeats != "once"
    structure = Structure(
        layout,
        events,
        event_size=max(n_events / n_nonzeros, 1e-6) if is_small else 1.0,
        seeds=seeds,
        has_background=settings.has_background,
        penalties=(overlap,) if settings.distinctness else (),
        n_threads=thread_count(settings.n_threads),
        n_frozen=len(seeds),
    )
    return Problem(settings, structure, n_patients, n_nonzeros, rng), spectrum, rank


def _census(shard: Shard) -> tuple[int, int, NDArray]:
    return len(shard.rows), len(shard.rows.counts), code_events(shard)


def _seed_rows(evidence: Evidence, settings: Settings, events: NDArray) -> tuple[NDArray, ...]:
    """Return each seeded phenotype's rows in the stack."""
    seeds = []
    for name, codes in (settings.seeds or {}).items():
        if isinstance(codes, str) or not len(codes):
            raise ValueError(f"The seed {name!r} must be a list of codes, not {codes!r}.")
        rows = list(map(evidence.row_of, codes))
        for code, row in zip(codes, rows, strict=True):
            if row < 0 or not events[row]:
                few = ", or fewer than 11 patients" if settings.fits_only_shareable else ""
                raise ValueError(f"The code {code!r} of the seed {name!r} has no events{few}.")
        seeds.append(np.unique(rows))
    return tuple(seeds)


def _lower_bounds(problem: Problem) -> NDArray[np.float64]:
    """Return `min_weight` for each row of the stack."""
    bounds, layout = np.ravel(problem.settings.min_weight).astype(float), problem.structure.layout
    if len(bounds) not in (1, len(layout.spans)):
        raise ValueError(
            f"min_weight must be one number, or one for each of {len(layout.spans)} code modes."
        )
    return layout.stacked(list(np.broadcast_to(bounds, len(layout.spans))[:, None, None]))[:, 0]


def _start(problem: Problem, shards: Blocks[Shard], spectrum: Spectrum | None, rank: int) -> State:
    """Return a start from the spectrum, or else the user's, or a random one for CP-APR."""
    settings, layout = problem.settings, problem.structure.layout
    if spectrum and settings.fits_evidence:
        return spectral_start(problem, shards, spectrum, rank)
    if settings.init is None and settings.solver == "auto":
        return search(problem, shards, rank)
    sizes = [problem.n_patients, *(size for shape in layout.shapes for size in shape)]
    if settings.init is None:
        patients, *codes = (problem.rng.random((size, rank)) for size in sizes)
    else:
        patients, *codes = _checked_start(settings.init, sizes, rank)
    scales, factors = zip(*map(split_scale, codes), strict=True)
    stack = layout.stacked(
        list(factors), np.full((len(layout.shapes), rank), 1 / len(layout.shapes))
    )
    if not len(patients):
        return State(shards.map(started, rank, settings.exact_dtype), stack)
    shard, loadings = shards.only("A start for the patient factor"), patients * np.prod(scales, 0)
    return State(Local(shard.with_loadings(loadings, settings.exact_dtype)), stack)


def _checked_start(init: Sequence, sizes: list[int], rank: int) -> list[NDArray[np.float64]]:
    if len(init) != len(sizes):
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


def _assemble_model(
    supervision: Supervision,
    evidence: Evidence,
    choice: Choice,
    heads: dict[int, Predictor],
    intervals: NDArray | None,
) -> tuple[Model, NDArray[np.float64]]:
    """The components go in their public order: the seeded, the free by weight, the background."""
    problem, state, rank = supervision.problem, choice.state, choice.state.rank
    structure, layout = problem.structure, evidence.layout
    prior_in_loadings = problem.projection_prior if heads else 0.0
    events, carriers = state.shards.sum(_carriers, rank, prior_in_loadings, structure.event_size)
    n_seeds, n_special = len(structure.seeds), structure.n_special
    free = n_special + np.argsort(-events[n_special:], kind="stable")
    order = np.r_[:n_seeds, free, n_seeds:n_special].astype(np.intp)
    names = list(map(str, problem.settings.seeds or {}))
    names += [f"phenotype {number + 1}" for number in range(n_seeds, n_seeds + len(free))]
    factors = [with_unit_columns(state.stack[s], structure.code_events[s]) for s in layout.spans]
    shares = [split_scale(structure.code_events[span, None])[1] for span in layout.spans]
    model = Model(
        evidence.vocabulary,
        evidence.counting,
        factors=evidence.widened([factor[:, order] for factor in factors]),
        weights=(events * layout.part_shares(state.stack))[:, order],
        code_shares=[own[:, 0] for own in evidence.widened(shares)],
        names=[*names, "background"] if structure.has_background else names,
        prevalence=prevalence(carriers, problem.n_patients)[order],
        dominated=dominated(state, prior_in_loadings)[order]
        & (evidence.vocabulary.code_modes[0].rare is not None),
        prior=problem.projection_prior,
        head=supervision.encoding.head(heads, order, intervals),
        record=FitRecord(
            problem.history,
            problem.stops,
            np.array(problem.objectives),
            choice.strength,
            choice.trials,
            problem.n_patients,
        ),
    )
    if not isinstance(state.shards, Local):
        return model, np.empty((0, rank))
    rows = state.shards.map(_patient_factor, order, prior_in_loadings, events, problem.n_patients)
    return model, np.concatenate(rows.blocks)


def _patient_factor(shard: Shard, order: NDArray, prior: float, events: NDArray, n: int) -> NDArray:
    """Return a block's rows of columns that sum to one. An empty column is uniform over all n."""
    own = without_prior(shard.loadings, len(order), prior)
    return np.where(events > 0, own / np.maximum(events, TINY), 1 / n)[:, order]


def _carriers(shard: Shard, rank: int, prior: float, event_size: float) -> tuple[NDArray, NDArray]:
    """Return each component's events, and the number of patients who have it."""
    events = without_prior(shard.loadings, rank, prior)
    return events.sum(axis=0), carriers_of(events, event_size).sum(axis=0)


def carriers_of(events: NDArray, event_size: float = 1) -> NDArray[np.bool_]:
    """Return (patients, rank): who has each phenotype."""
    return events >= np.maximum(CARRIER_SHARE * events.sum(axis=1, keepdims=True), event_size / 2)
