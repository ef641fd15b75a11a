"""From sparse phenotypes and their posteriors to the model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, hstack
from scipy.special import ndtri

from ..._blocks import Local
from ..._kernels import Rows
from ..._model import NO_CODE, FitRecord, Head, Model, SparseProjection, normalise_columns
from ..._tables import pad, to_shares
from ..._tensor import PATIENT_MODE
from ..._types import Floats, Integers
from ..core.assembly import PhenotypeStats, name_phenotypes
from ..core.privacy import compute_prevalence
from ..core.settings import Settings
from ..heads.head import finish_head
from ..heads.refit import fit_code_heads
from ..heads.supervision import Supervision
from .cards import PRIOR, make_singletons
from .definitions import DefinedPhenotypes
from .lone_codes import put_first
from .selection import Selection, compute_code_loadings, summarise_block
from .training import TrainingData


def assemble_sparse(
    training: TrainingData,
    selection: Selection,
    defined: DefinedPhenotypes,
    settings: Settings,
    record: FitRecord,
) -> tuple[Model, Callable[[], Floats] | None]:
    """Return the model, and a way to get its patients' loadings if they are in this process."""
    phenotypes = selection.phenotypes
    stats = PhenotypeStats(*selection.projected.sum(summarise_block, selection.length_power))
    names = list(map(str, settings.seeds or settings.definitions or {}))

    # The named phenotypes come first, in the user's order, and then the others by their events.
    is_lone = pad(defined.is_lone, len(names), False)
    named = np.empty(len(names), int)  # their numbers so far: the cards precede the lone codes
    named[~is_lone] = np.arange((~is_lone).sum())
    named[is_lone] = phenotypes.cards.n_cards + np.arange(is_lone.sum())
    order = put_first(named, np.argsort(-stats.events, kind="stable"))

    lone = make_singletons(phenotypes.lone.codes, 1, training.n_codes)
    events = hstack([phenotypes.cards.events, lone], format="csr")[:, order]
    factors, code_shares, mode_events = _split_by_mode(training, events)
    # A phenotype's events are split among the parts as those of each part's fullest mode are.
    parts = training.layout.part_of_mode
    part_events = np.zeros((max(parts) + 1, phenotypes.rank))
    np.maximum.at(part_events, parts, mode_events)
    model = Model(
        training.vocabulary,
        training.counting,
        factors,
        weights=stats.events[order] * to_shares(part_events),
        code_shares=code_shares,
        names=name_phenotypes(names, phenotypes.rank),
        prevalence=compute_prevalence(stats.n_members, training.n_patients)[order],
        dominated=np.zeros(phenotypes.rank, bool),
        prior=PRIOR * training.event_size,
        head=_assemble_head(training.supervision, selection, order, stats),
        record=record._replace(n_defined=len(defined.is_lone)),
        sparse=_reorder(phenotypes.projection(training), training, order),
    )
    if not isinstance(selection.projected, Local):
        return model, None
    blocks = [block.loadings for block in selection.projected.blocks]
    return model, partial(_stack_loadings, blocks, order)


def _assemble_head(
    supervision: Supervision, selection: Selection, order: Integers, stats: PhenotypeStats
) -> Head:
    heads = {
        task.mode: fit_code_heads(compute_code_loadings(task, selection.projected), task)
        for task in supervision.code_tasks
    }
    heads[PATIENT_MODE] = [
        finish_head(selection.designs, k, term, selection.posteriors[k], supervision.contrasts)
        for k, term in enumerate(supervision.terms(PATIENT_MODE))
    ]
    # Effects that were chosen for being large get wider intervals, at the level 1 − 0.05 × share.
    lone = selection.phenotypes.lone
    sizes = [selection.phenotypes.cards.n_cards, len(lone.codes)]
    chosen_shares = np.repeat([selection.chosen_share, lone.chosen_share], sizes)
    quantiles = -ndtri(0.025 * chosen_shares)
    head = supervision.build_head(heads, order, stats.member_features, quantiles)
    return replace(head, length_power=selection.length_power)


def _renumber_codes(matrix: csr_array, training: TrainingData) -> csr_array:
    """Spread a matrix with a row per code in use over a row per declared code."""
    entries = matrix.tocoo()
    coords = training.declared[entries.coords[0]], entries.coords[1]
    return csr_array((entries.data, coords), (sum(map(len, training.used)), matrix.shape[1]))


def _split_by_mode(
    training: TrainingData, events: csr_array
) -> tuple[list[csc_array], list[NDArray], list[NDArray]]:
    """Return each mode's factor, its codes' shares of all events, and each phenotype's events."""
    events = _renumber_codes(events, training)
    first = 0
    factors = []
    code_shares = []
    mode_events = []
    for mode, is_used in enumerate(training.used):
        factor = events[first : first + len(is_used)]
        first += len(is_used)
        mode_events.append(factor.sum(axis=0))
        factors.append(normalise_columns(factor))
        shares = np.zeros(len(is_used))
        shares[is_used] = training.code_events[training.modes == mode]
        code_shares.append(to_shares(shares))
    return factors, code_shares, mode_events


def _reorder(
    projection: SparseProjection, training: TrainingData, order: NDArray
) -> SparseProjection:
    """Put the phenotypes in order, and number the codes as declared."""
    columns = np.append(order, np.arange(len(order), len(projection.priors)))
    return replace(
        projection,
        lifts=_renumber_codes(projection.lifts[:, columns], training),
        priors=projection.priors[columns],
        lone_codes=np.append(training.declared, NO_CODE)[projection.lone_codes[order]],
        counts_repeats=projection.counts_repeats[order],
    )


def _stack_loadings(blocks: Sequence[Rows], order: Integers) -> Floats:
    return np.vstack([block.matrix[:, order].toarray() for block in blocks])
