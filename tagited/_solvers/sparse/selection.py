"""Which phenotypes a model has: the cards and the lone codes that help, or the best of those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._blocks import Blocks, Local
from ..._kernels import Rows
from ..._model import (
    LENGTH_POWER,
    PATIENT_MODE,
    Features,
    SparseProjection,
    length_scales,
    project_codes_sparsely,
)
from ..._types import Floats, Integers
from ..core.assembly import PhenotypeStats, summarise
from ..core.settings import MAX_RANK, Settings
from ..heads.design import Design, moments
from ..heads.forward import forward_gains
from ..heads.kinship import kinship_precision
from ..heads.ridge import FIXED, Posterior, Prior, fit_ridge
from ..heads.supervision import CodeTask
from .cards import Cards
from .definitions import Defined
from .lone_codes import LoneCodes, choose_lone_codes, put_first
from .phenotypes import Components
from .risks import Candidates, CodeEffects, score_codes
from .training import Block, Training

SWITCH_NATS = 3  # the gain in log marginal likelihood for which the scaling by length is dropped


class ProjectedBlock(NamedTuple):
    """A block with its patients' loadings."""

    block: Block
    loadings: Rows

    def features(self, length_power: float) -> Features:
        scales = length_scales(self.block.sizes, length_power)
        return Features.of(self.loadings, scales, self.block.others)


class Selection(NamedTuple):
    """Phenotypes, with the patients projected on them and each output's posterior."""

    phenotypes: Components
    loaded: Blocks[ProjectedBlock]
    designs: Blocks[Design]
    length_power: float
    posteriors: list[Posterior]
    chosen_share: float = 1.0  # of the cards, if the labels chose among them


def select_phenotypes(
    training: Training,
    cards: Cards,
    defined: Defined,
    code_effects: CodeEffects,
    settings: Settings,
) -> Selection:
    """Fit heads on the cards, add lone codes, and keep the most useful if a rank is given."""
    n_defined = len(defined.is_lone)
    n_defined_lone = len(defined.lone_codes)
    rank = settings.rank or n_defined  # 0 leaves it to the data
    is_fully_defined = 0 < n_defined == rank  # so nothing is to be discovered
    is_guided = code_effects.guidance or (
        settings.guidance != 0 and training.supervision.code_tasks
    )
    # Where the labels do not choose among the cards, the largest are kept from the start.
    keeps_largest = is_fully_defined or (rank and not is_guided)
    n_cards = rank - n_defined_lone
    phenotypes, loaded = _take_cards(
        training, cards, n_cards, n_cards if keeps_largest else MAX_RANK
    )
    selection = _fit_heads(training, phenotypes, loaded, LENGTH_POWER)
    selection = _choose_length_power(selection)
    power = selection.length_power

    at_least = max(rank - phenotypes.rank, n_defined_lone)
    at_most = at_least if is_fully_defined else MAX_RANK - phenotypes.rank
    lone = _choose_lone(training, selection, code_effects, defined.lone_codes, at_least, at_most)
    if len(lone.codes):
        phenotypes = replace(phenotypes, lone=lone)
        starts = _carry_over(selection, np.arange(phenotypes.cards.n_cards), phenotypes.rank)
        del selection  # to free its designs
        loaded = loaded.map(_add_lone_loadings, phenotypes.projection(training))
        # Chosen codes bring their own priors, and leave the cards' ridge as good as it was.
        selection = _fit_heads(
            training, phenotypes, loaded, power, starts, tunes_ridges=not code_effects.guidance
        )
    if not rank or phenotypes.rank <= rank:
        return selection

    merits = _measure_usefulness(training, selection, rank)
    merits[phenotypes.cards.n_cards :][:n_defined_lone] = np.inf
    best, kept = phenotypes.keep_best(merits, rank)
    loaded = training.blocks.map(_project, best.projection(training))
    selection = _fit_heads(training, best, loaded, power, _carry_over(selection, kept, rank))
    return selection._replace(chosen_share=best.cards.n_cards / max(phenotypes.cards.n_cards, 1))


def code_loadings(task: CodeTask, loaded: Blocks[ProjectedBlock]) -> Floats:
    return project_codes_sparsely(
        task.tensor, task.mode, loaded.only("A task on a code mode").loadings
    )


def summarise_block(loaded: ProjectedBlock, length_power: float) -> tuple:
    features = loaded.features(length_power)
    return summarise(loaded.loadings, features, loaded.block.targets.persons)


def _take_cards(
    training: Training, cards: Cards, at_least: int, at_most: int
) -> tuple[Components, Blocks[ProjectedBlock]]:
    """Take the `at_most` largest cards of several codes, and project the patients on them.

    If even a lone phenotype for every code would give fewer than `at_least`, add empty cards.
    """
    cards = cards.only((cards.sizes > 1) | cards.is_seeded)
    no_lone = LoneCodes.unguided(
        np.empty(0, np.intp), len(training.supervision.terms(PATIENT_MODE))
    )
    while True:
        empty = csr_array((training.n_codes, max(at_least - cards.n_cards - training.n_codes, 0)))
        padded = cards.with_events(hstack([cards.events, empty], format="csr"))
        phenotypes = Components(padded, no_lone, hidden=empty[:, :0])
        phenotypes, kept = phenotypes.keep_best(padded.events.sum(axis=0), at_most)
        loaded = training.blocks.map(_project, phenotypes.projection(training))
        # Dropping a card that is one patient's may make another theirs, so it is repeated.
        is_private = PhenotypeStats(*loaded.sum(summarise_block, 0)).dominated
        is_private &= ~phenotypes.cards.is_seeded & training.vocabulary.ignores_rare
        if not is_private.any():
            return phenotypes, loaded
        cards = cards.only(~np.isin(np.arange(cards.n_cards), kept[is_private]))


def _fit_heads(
    training: Training,
    phenotypes: Components,
    loaded: Blocks[ProjectedBlock],
    length_power: float,
    starts: Sequence[Posterior] = (),
    tunes_ridges: bool = True,
) -> Selection:
    """Fit each output's ridge model. The cards share ridge 0, and so do unguided lone codes."""
    designs = loaded.map(_design, length_power)
    n_cards = phenotypes.cards.n_cards
    kinship = starts[0].prior.kinship if starts else None
    if kinship is None or len(kinship) != n_cards:
        kinship = kinship_precision(loaded.map(_card_loadings, n_cards)) if n_cards else None
    posteriors = []
    for k, term in enumerate(training.supervision.terms(PATIENT_MODE)):
        variances = phenotypes.lone.variances[:, k]
        lone_groups = np.where(np.isnan(variances), 0, FIXED)
        groups = np.r_[
            np.zeros(n_cards, np.intp), lone_groups, 1 + training.supervision.penalty_groups
        ]
        prior = Prior(groups, variances[~np.isnan(variances)], kinship)
        start = starts[k] if starts else None
        posteriors.append(
            fit_ridge(designs, k, term.loss.probabilistic, prior, start, tunes_ridges)
        )
    return Selection(phenotypes, loaded, designs, length_power, posteriors)


def _carry_over(old: Selection, kept: Integers, rank: int) -> list[Posterior]:
    """Return starts for a model that has the `kept` phenotypes, and then new ones."""
    added = np.zeros(rank - len(kept))
    return [
        each._replace(coef=np.r_[each.coef[kept], added, each.coef[old.phenotypes.rank :]])
        for each in old.posteriors
    ]


def _choose_length_power(scaled: Selection) -> Selection:
    """Stop scaling the features by the record's length, if the evidence prefers that."""
    rank = scaled.phenotypes.rank
    if not scaled.posteriors:
        return scaled._replace(length_power=0.0)
    if not rank:
        return scaled
    designs = scaled.loaded.map(_design, 0.0)
    posteriors = []
    gain = 0.0
    for k, old in enumerate(scaled.posteriors):
        # Start from the same fit, in the units of the unscaled features.
        ratio = old.moments.means[:rank].sum() / max(moments(designs, k).means[:rank].sum(), 1e-100)
        start = old._replace(
            coef=np.append(old.coef[:rank] * ratio, old.coef[rank:]),
            ridges=np.append(old.ridges[0] / max(ratio, 1e-6) ** 2, old.ridges[1:]),
        )
        posteriors.append(fit_ridge(designs, k, old.loss, old.prior, start))
        gain += (old.cost - posteriors[-1].cost) / old.dispersion
    if gain <= SWITCH_NATS:
        return scaled
    return scaled._replace(designs=designs, length_power=0.0, posteriors=posteriors)


def _choose_lone(
    training: Training,
    selection: Selection,
    code_effects: CodeEffects,
    given: Integers,
    at_least: int,
    at_most: int,
) -> LoneCodes:
    """Return the given codes, and then those whose risk the cards miss."""
    cards = selection.phenotypes.cards
    if not code_effects.guidance:
        is_on_a_card = np.diff(cards.events.indptr) > 0
        order = np.lexsort((-training.code_patients, is_on_a_card))
        return LoneCodes.unguided(put_first(given, order)[:at_least], len(selection.posteriors))
    candidates = selection.loaded.map(_candidates, selection.length_power)
    pattern = Rows.of_sparse(cards.events)
    tests = [
        score_codes(training, candidates, k, head, pattern)
        for k, head in enumerate(selection.posteriors)
    ]
    return choose_lone_codes(tests, given, at_least, at_most)


def _measure_usefulness(training: Training, selection: Selection, n_wanted: int) -> Floats:
    """Return the nats that each phenotype gains in forward selection, over all the outputs."""
    rank = selection.phenotypes.rank
    gains = [
        forward_gains(selection.designs, k, posterior, rank, n_wanted)
        for k, posterior in enumerate(selection.posteriors)
    ]
    for task in training.supervision.code_tasks:
        designs = Local(
            Design.of_dense(np.log1p(code_loadings(task, selection.loaded)), task.targets)
        )
        for k, term in enumerate(task.terms):
            posterior = fit_ridge(
                designs, k, term.loss.probabilistic, Prior(np.zeros(rank, np.intp))
            )
            gains.append(forward_gains(designs, k, posterior, rank, n_wanted))
    return np.sum(gains, axis=0)


def _project(block: Block, projection: SparseProjection) -> ProjectedBlock:
    return ProjectedBlock(block, projection.project(block.cells, block.all_totals, block.n_threads))


def _card_loadings(loaded: ProjectedBlock, n_cards: int) -> Rows:
    return Rows.of_sparse(loaded.loadings.matrix[:, :n_cards])


def _design(loaded: ProjectedBlock, length_power: float) -> Design:
    return Design.of(loaded.features(length_power), loaded.block.targets, loaded.block.n_threads)


def _candidates(loaded: ProjectedBlock, length_power: float) -> Candidates:
    return Candidates(_design(loaded, length_power), loaded.block, length_power)


def _add_lone_loadings(loaded: ProjectedBlock, projection: SparseProjection) -> ProjectedBlock:
    block = loaded.block
    lone = projection.project([], block.all_totals, block.n_threads)
    cards = replace(loaded.loadings, n_codes=lone.n_codes)
    return ProjectedBlock(block, Rows.of_sparse(cards.matrix + lone.matrix))
