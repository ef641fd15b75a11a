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
from ..._model import NO_CODE, FitRecord, Model, SparseProjection
from ..._tables import pad
from ..._types import Floats, Integers
from ..core.assembly import PhenotypeStats, name_phenotypes
from ..core.privacy import prevalence
from ..core.settings import Settings
from ..heads.head import finish_head
from ..heads.refit import fit_code_heads
from .definitions import Defined
from .lone_codes import put_first
from .selection import Selection, code_loadings, summarise_block
from .table import PRIOR, one_card_each
from .training import Training


def assemble_sparse(
    training: Training,
    selection: Selection,
    defined: Defined,
    settings: Settings,
    record: FitRecord,
) -> tuple[Model, Callable[[], Floats] | None]:
    """Return the model and the loadings: seeded or defined phenotypes first, then by weight."""
    phenotypes = selection.phenotypes
    supervision = training.supervision
    summary = PhenotypeStats(*selection.loaded.sum(summarise_block, selection.length_power))
    names = list(map(str, settings.seeds or settings.definitions or {}))
    is_lone = pad(defined.is_lone, len(names), False)
    given = np.where(is_lone, phenotypes.cards.n_cards + is_lone.cumsum(), (~is_lone).cumsum()) - 1
    order = put_first(given, np.argsort(-summary.events, kind="stable"))

    heads = {
        task.mode: fit_code_heads(code_loadings(task, selection.loaded), task.targets, task.terms)
        for task in supervision.code_tasks
    }
    heads[0] = [
        finish_head(selection.designs, k, term, selection.posteriors[k], supervision.contrasts)
        for k, term in enumerate(supervision.terms(0))
    ]
    # Of effects that were chosen for being the largest, 5% would pass this bound by chance.
    n_cards = phenotypes.cards.n_cards
    lone = phenotypes.lone
    chosen = np.repeat([selection.chosen_share, lone.chosen_share], [n_cards, len(lone.codes)])
    head = supervision.head(heads, order, summary.member_features, -ndtri(0.025 * chosen))

    alone = one_card_each(lone.codes, np.ones(len(lone.codes)), training.n_codes)
    events = hstack([phenotypes.cards.events, alone], format="csr")[:, order]
    factors, code_shares, mode_events = _by_mode(training, events)
    parts = training.counting.layout(training.vocabulary.layout).part_of_mode
    part_events = np.zeros((max(parts) + 1, phenotypes.rank))
    np.maximum.at(part_events, parts, mode_events)
    model = Model(
        training.vocabulary,
        training.counting,
        factors,
        weights=summary.events[order] * part_events / np.maximum(part_events.sum(axis=0), 1e-300),
        code_shares=code_shares,
        names=name_phenotypes(names, phenotypes.rank),
        prevalence=prevalence(summary.n_members, training.n_patients)[order],
        dominated=np.zeros(phenotypes.rank, bool),
        prior=PRIOR * training.event_size,
        head=replace(head, length_power=selection.length_power),
        record=record._replace(n_defined=len(defined.is_lone)),
        sparse=_reordered(phenotypes.projection(training), training, order),
    )
    if not isinstance(selection.loaded, Local):
        return model, None
    return model, partial(
        _stack_loadings, [each.loadings for each in selection.loaded.blocks], order
    )


def _on_declared_codes(matrix: csr_array, training: Training) -> csr_array:
    entries = matrix.tocoo()
    coords = training.declared[entries.coords[0]], entries.coords[1]
    return csr_array((entries.data, coords), (sum(map(len, training.used)), matrix.shape[1]))


def _by_mode(
    training: Training, events: csr_array
) -> tuple[list[csc_array], list[NDArray], list[NDArray]]:
    """Return each mode's factor, its codes' shares of all events, and each phenotype's events."""
    events = _on_declared_codes(events, training)
    first = 0
    factors = []
    code_shares = []
    mode_events = []
    for mode, is_used in enumerate(training.used):
        factor = events[first : first + len(is_used)].tocsc()
        first += len(is_used)
        mode_events.append(factor.sum(axis=0))
        factor.data /= mode_events[-1].repeat(np.diff(factor.indptr))
        factors.append(factor)
        shares = np.zeros(len(is_used))
        shares[is_used] = training.code_events[training.modes == mode]
        code_shares.append(shares / (shares.sum() or 1))
    return factors, code_shares, mode_events


def _reordered(
    projection: SparseProjection, training: Training, order: NDArray
) -> SparseProjection:
    columns = np.append(order, np.arange(len(order), len(projection.priors)))
    return replace(
        projection,
        lifts=_on_declared_codes(projection.lifts[:, columns], training),
        priors=projection.priors[columns],
        lone_codes=np.append(training.declared, NO_CODE)[projection.lone_codes[order]],
        counts_repeats=projection.counts_repeats[order],
    )


def _stack_loadings(blocks: Sequence[Rows], order: Integers) -> Floats:
    return np.vstack([block.matrix[:, order].toarray() for block in blocks])
