"""From sparse phenotypes and their posteriors to the model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import ndtri

from ..._blocks import Local
from ..._kernels import Rows
from ..._model import NO_CODE, FitRecord, Head, Model, SparseProjection, normalise_columns
from ..._tables import pad, to_shares
from ..._tensor import PATIENT_MODE
from ..._types import Floats, Integers, Mask
from ..core.assembly import PhenotypeStats, name_phenotypes
from ..core.settings import Settings
from ..heads.head import finish_head
from ..heads.refit import fit_code_heads
from ..heads.supervision import Supervision
from .cards import PRIOR, Cards, make_singletons
from .definitions import DefinedPhenotypes
from .lone_codes import put_first
from .selection import Selection, compute_code_loadings, summarise_projected_block
from .training import TrainingData


def assemble_sparse(
    training: TrainingData,
    selection: Selection,
    defined: DefinedPhenotypes,
    settings: Settings,
    record: FitRecord,
) -> tuple[Model, Callable[[], Floats] | None]:
    """Return the model, and a way to get its patients' loadings if they are in this process."""
    vocabulary = training.vocabulary
    phenotypes = selection.phenotypes
    stats = PhenotypeStats(
        *selection.projected.sum(summarise_projected_block, selection.length_power)
    )
    names = list(map(str, settings.seeds or settings.definitions or {}))
    order = _choose_order(stats.events, pad(defined.is_lone, len(names), False), phenotypes.cards)

    lone = make_singletons(phenotypes.lone.codes, 1, training.n_codes)
    unordered = hstack([phenotypes.cards.events, lone], format="csr")
    events = _renumber_codes(unordered[:, order], training)  # (declared codes, rank)
    totals_by_code = np.zeros(events.shape[0])
    totals_by_code[training.declared] = training.code_events
    mode_spans = list(starmap(slice, pairwise(vocabulary.starts)))
    # (parts, rank). A phenotype's events in a part are the largest of its totals in those modes.
    part_of_mode = training.layout.part_of_mode
    totals_by_mode = [events[span].sum(axis=0) for span in mode_spans]
    totals_by_part = np.zeros((max(part_of_mode) + 1, phenotypes.rank))
    np.maximum.at(totals_by_part, part_of_mode, totals_by_mode)
    # With `shareable=False`, a card that is mostly one patient is still here, to be withheld.
    keeps_dominated = vocabulary.protects_patients and not vocabulary.ignores_rare
    is_discovered_card = pad(~phenotypes.cards.card_is_seeded, phenotypes.rank, False)
    is_dominated = stats.dominated & is_discovered_card & keeps_dominated
    model = Model(
        vocabulary,
        training.counting,
        factors=[normalise_columns(events[span]) for span in mode_spans],
        weights=stats.events[order] * to_shares(totals_by_part),
        code_shares=[to_shares(totals_by_code[span]) for span in mode_spans],
        names=name_phenotypes(names, phenotypes.rank),
        prevalence=stats.prevalence[order],
        dominated=is_dominated[order],
        prior=PRIOR * training.event_size,
        head=_assemble_head(training.supervision, selection, order, stats),
        record=record._replace(n_defined=len(defined.is_lone)),
        sparse=_reorder(phenotypes.projection(training), training, order),
    )
    if not isinstance(selection.projected, Local):
        return model, None
    blocks = [block.loadings for block in selection.projected.blocks]
    return model, partial(_stack_loadings, blocks, order)


def _choose_order(events: Floats, is_lone: Mask, cards: Cards) -> Integers:
    """Put the named phenotypes first, in the user's order, and then the others by their events.

    `is_lone` says which of the named ones are lone codes. In `events` those follow the cards.
    """
    card_positions = (~is_lone).cumsum() - 1
    lone_positions = cards.n_cards + is_lone.cumsum() - 1
    named = np.where(is_lone, lone_positions, card_positions)
    return put_first(named, np.argsort(-events, kind="stable"))


def _assemble_head(
    supervision: Supervision, selection: Selection, order: Integers, stats: PhenotypeStats
) -> Head:
    """Finish the patients' heads, fit those of any tasks on codes, and join them all."""
    heads = {
        task.mode: fit_code_heads(compute_code_loadings(task, selection.projected), task)
        for task in supervision.code_tasks
    }
    heads[PATIENT_MODE] = [
        finish_head(selection.designs, k, term, selection.posteriors[k], supervision.contrasts)
        for k, term in enumerate(supervision.terms(PATIENT_MODE))
    ]
    # Effects that were chosen for being large get wider intervals, at the level 1 − 0.05 × the
    # share of candidates chosen. That is Benjamini and Yekutieli's false coverage rate.
    lone = selection.phenotypes.lone
    sizes = [selection.phenotypes.cards.n_cards, len(lone.codes)]
    chosen_shares = np.repeat([selection.chosen_share, lone.chosen_share], sizes)
    critical_z = -ndtri(0.025 * chosen_shares)
    head = supervision.build_head(heads, order, stats.member_features, critical_z)
    return replace(head, length_power=selection.length_power)


def _renumber_codes(matrix: csr_array, training: TrainingData) -> csr_array:
    """Spread a matrix with a row per code in use over a row per declared code."""
    entries = matrix.tocoo()
    coords = training.declared[entries.row], entries.col
    n_declared = sum(map(len, training.used))
    return csr_array((entries.data, coords), (n_declared, matrix.shape[1]))


def _reorder(
    projection: SparseProjection, training: TrainingData, order: Integers
) -> SparseProjection:
    """Put the phenotypes in order, and number the codes as declared."""
    columns = np.append(order, np.arange(len(order), len(projection.priors)))  # hidden cards last
    return replace(
        projection,
        lifts=_renumber_codes(projection.lifts[:, columns], training),
        priors=projection.priors[columns],
        # NO_CODE is −1, so it looks up the item that is appended.
        lone_codes=np.append(training.declared, NO_CODE)[projection.lone_codes[order]],
        counts_repeats=projection.counts_repeats[order],
    )


def _stack_loadings(blocks: Sequence[Rows], order: Integers) -> Floats:
    """Return the blocks' loadings as one dense (patients, rank) array, in the model's order."""
    return np.vstack([block.matrix[:, order].toarray() for block in blocks])
