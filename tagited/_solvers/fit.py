"""The whole fit, from the patients' records to the model. docs/method.md has the mathematics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks, Local
from .._kernels import one_blas_thread, thread_count
from .._model import (
    LOSSES,
    SMALLEST_GROUP,
    Model,
    Vocabulary,
    check_size,
    split_scale,
)
from .assembly import assembled
from .em import em_steps
from .evidence import Evidence, gather_evidence
from .left_out import left_out_steps
from .multiplicative import multiplicative_steps, without_zeros
from .privacy import dominated
from .problem import Problem, Settings, State, Step
from .records import Records, in_blocks
from .search import search, spectral_start
from .shard import Shard, code_events, started
from .spectrum import MAX_AUTO_RANK, Spectrum
from .structure import Overlap, Structure
from .supervision import Choice, Supervision
from .tasks import Encoding, Task

THINNING_STEPS = 5  # in one step, the other entries could not take over what is cut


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

    # Find phenotypes without the labels. The paper's method, at a given strength, needs none.
    is_paper = settings.method == "joint" and settings.guidance not in (0, "auto")
    if problem.n_nonzeros:
        state = _start(problem, shards, spectrum, rank)
        if not is_paper:
            state = problem.run("fit", _unguided_steps(problem, state))
        if settings.has_background:
            problem, state = _thinned(problem, state)
    else:  # every code is rare, so every phenotype is empty
        stack = np.zeros((evidence.layout.n_codes, rank))
        state = State(shards.map(started, rank, np.float64), stack)
    supervision = Supervision(problem, encoding)

    # While the phenotypes have seen no label: the baseline hazard, and the effects' intervals.
    intervals = None
    if encoding.terms(0) and not is_paper:
        supervision, state, intervals = _before_guidance(supervision, state)
    choice = unguided = Choice(0.0, state, [])

    # Guide them by the labels, if those help with held-out patients.
    if problem.n_nonzeros:
        choice = supervision.choose(state, spectrum)
    if choice.strength:
        steps_taken = supervision.steps(problem.structure, choice.state, choice.strength)
        choice = choice._replace(state=problem.run("guide", steps_taken))

    def without_guidance() -> Model:
        if is_paper:
            return fit_model(records, vocabulary, requests, replace(settings, guidance=0)).model
        with one_blas_thread:
            return _with_heads(supervision, evidence, unguided, None)[0]

    return Fit(*_with_heads(supervision, evidence, choice, intervals), without_guidance)


def _unguided_steps(problem: Problem, state: State) -> Iterator[Step]:
    if problem.settings.solver == "mu":
        return multiplicative_steps(problem, problem.structure, state)
    steps = left_out_steps if problem.settings.fits_evidence else em_steps
    return steps(problem, problem.structure, state)


def _thinned(problem: Problem, state: State) -> tuple[Problem, State]:
    """Raise the lower bound on the codes' weights step by step. The problem then keeps it."""
    bounds = _lower_bounds(problem)
    for step in range(1, THINNING_STEPS + 1):
        structure = replace(problem.structure, lower_bounds=bounds * step / THINNING_STEPS)
        problem = replace(problem, structure=structure)
        state = state._replace(stack=structure.cut(state.stack))
        length = None if step == THINNING_STEPS else 2
        state = problem.run("thin", _unguided_steps(problem, state), length)
    return problem, state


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
    return assembled(supervision, evidence, choice._replace(state=state), heads, intervals)


def _check_losses(encoding: Encoding, settings: Settings) -> None:
    for endpoint in encoding.endpoints:
        if settings.method == "joint" and LOSSES[endpoint.loss].kernel_code is None:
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
    has_fractions = n_nonzeros > n_events and evidence.counting.repeats != "once"
    structure = Structure(
        layout,
        events,
        event_size=max(n_events / n_nonzeros, 1e-6) if has_fractions else 1.0,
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
                few = (
                    f", or fewer than {SMALLEST_GROUP} patients"
                    if settings.fits_only_shareable
                    else ""
                )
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
