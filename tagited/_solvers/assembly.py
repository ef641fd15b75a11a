"""From a finished fit to its model."""

import numpy as np
from numpy.typing import NDArray

from .._blocks import Local
from .._kernels import TINY
from .._model import FitRecord, Model, split_scale, with_unit_columns, without_prior
from .evidence import Evidence
from .predictor import Predictor
from .privacy import dominated, prevalence
from .shard import Shard
from .supervision import Choice, Supervision

# A patient has a phenotype who owes it half an event, and this share of all their events. Without
# the share, those with long records would have every phenotype.
CARRIER_SHARE = 0.1


def assembled(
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
