"""Which phenotypes a model has: the cards and the lone codes that help, or the best of those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from ..._blocks import Blocks
from ..._kernels import Rows
from ..._model import (
    LENGTH_POWER,
    Features,
    SparseProjection,
    length_scales,
    project_codes_sparsely,
)
from ..._tensor import PATIENT_MODE
from ..._types import Floats, Integers
from ..core.assembly import PhenotypeStats, summarise
from ..core.settings import MAX_RANK, Settings
from ..heads.design import Design, compute_moments
from ..heads.forward import forward_gains
from ..heads.refit import make_code_design
from ..heads.ridge import FIXED, Posterior, RidgePrior, fit_ridge
from ..heads.similarity import similarity_precision
from ..heads.supervision import CodeTask
from .cards import Cards
from .definitions import DefinedPhenotypes
from .lone_codes import LoneCodes, choose_lone_codes, put_first
from .phenotypes import SparsePhenotypes
from .risks import Candidates, CodeEffects, score_codes
from .training import TrainingBlock, TrainingData

SWITCH_NATS = 3  # the gain in log marginal likelihood for which the scaling by length is dropped


class ProjectedBlock(NamedTuple):
    """A block with its patients' loadings."""

    block: TrainingBlock
    loadings: Rows

    def features(self, length_power: float) -> Features:
        """Return the head's features, with the phenotypes' scaled by the record's length."""
        scales = length_scales(self.block.sizes, length_power)
        return Features.from_loadings(self.loadings, self.block.others, scales)


class Selection(NamedTuple):
    """Phenotypes, with the patients projected on them and each output's posterior."""

    phenotypes: SparsePhenotypes
    projected: Blocks[ProjectedBlock]
    designs: Blocks[Design]
    length_power: float
    posteriors: list[Posterior]
    chosen_share: float = 1.0  # of the cards, if the labels chose among them


def select_phenotypes(
    training: TrainingData,
    cards: Cards,
    defined: DefinedPhenotypes,
    code_effects: CodeEffects,
    settings: Settings,
) -> Selection:
    """Fit heads on the cards, add lone codes, and keep the most useful if a rank is given."""
    n_defined = len(defined.is_lone)
    n_defined_lone = len(defined.lone_codes)
    rank = settings.rank or n_defined  # 0 leaves it to the data
    is_fully_defined = 0 < n_defined == rank  # so nothing is to be discovered
    is_guided_by_codes = settings.guidance != 0 and bool(training.supervision.code_tasks)
    is_guided = code_effects.guidance > 0 or is_guided_by_codes
    # Where the labels do not choose among the cards, the largest are kept from the start.
    keeps_largest = is_fully_defined or (rank > 0 and not is_guided)
    max_cards = rank - n_defined_lone if keeps_largest else MAX_RANK
    phenotypes, projected = _take_cards(training, cards, rank, max_cards)
    selection = _fit_heads(training, phenotypes, projected, LENGTH_POWER)
    selection = _choose_length_power(selection)
    power = selection.length_power

    at_least = max(rank - phenotypes.rank, n_defined_lone)
    at_most = at_least if is_fully_defined else MAX_RANK - phenotypes.rank
    lone = _choose_lone(training, selection, code_effects, defined.lone_codes, at_least, at_most)
    if len(lone.codes):
        phenotypes = replace(phenotypes, lone=lone)
        starts = _carry_over(selection, np.arange(phenotypes.cards.n_cards), phenotypes.rank)
        del selection  # to free its designs
        projected = projected.map(_add_lone_loadings, phenotypes.projection(training))
        # Chosen codes bring their own priors, and leave the cards' ridge as good as it was.
        selection = _fit_heads(
            training, phenotypes, projected, power, starts, tunes_ridges=not code_effects.guidance
        )
    if not rank or phenotypes.rank <= rank:
        return selection

    merits = _measure_usefulness(training, selection, rank)
    lone_merits = merits[phenotypes.cards.n_cards :]
    lone_merits[:n_defined_lone] = np.inf  # the defined lone codes come first, and must stay
    best, kept = phenotypes.keep_best(merits, rank)
    projected = training.blocks.map(_project, best.projection(training))
    selection = _fit_heads(training, best, projected, power, _carry_over(selection, kept, rank))
    return selection._replace(chosen_share=best.cards.n_cards / max(phenotypes.cards.n_cards, 1))


def compute_code_loadings(task: CodeTask, projected: Blocks[ProjectedBlock]) -> Floats:
    """Return (codes, rank): the events by phenotype of each code that a task labels."""
    loadings = projected.get_only("A task on a code mode").loadings
    return project_codes_sparsely(task.tensor, task.mode, loadings)


def summarise_projected_block(projected: ProjectedBlock, length_power: float) -> tuple:
    """Return a block's terms of a `PhenotypeStats`."""
    features = projected.features(length_power)
    return summarise(projected.loadings, features, projected.block.response.persons)


def _take_cards(
    training: TrainingData, cards: Cards, rank: int, max_cards: int
) -> tuple[SparsePhenotypes, Blocks[ProjectedBlock]]:
    """Take the `max_cards` largest cards of several codes, and project the patients on them.

    If even a lone phenotype for every code would not make up the `rank`, add empty cards.
    """
    cards = cards.select((cards.sizes > 1) | cards.card_is_seeded)
    n_outputs = len(training.supervision.terms(PATIENT_MODE))
    no_lone = LoneCodes.unguided(np.empty(0, np.intp), n_outputs)
    while True:
        n_empty = max(rank - cards.n_cards - training.n_codes, 0)
        empty = csr_array((training.n_codes, n_empty))
        padded = cards.with_events(hstack([cards.events, empty], format="csr"))
        phenotypes = SparsePhenotypes(padded, no_lone, hidden=empty[:, :0])
        phenotypes, kept = phenotypes.keep_best(padded.events.sum(axis=0), max_cards)
        projected = training.blocks.map(_project, phenotypes.projection(training))
        # Drop each card that one patient dominates. That may leave them dominating another.
        is_private = PhenotypeStats(*projected.sum(summarise_projected_block, 0)).dominated
        is_private &= ~phenotypes.cards.card_is_seeded & training.vocabulary.ignores_rare
        if not is_private.any():
            return phenotypes, projected
        cards = cards.select(~np.isin(np.arange(cards.n_cards), kept[is_private]))


def _fit_heads(
    training: TrainingData,
    phenotypes: SparsePhenotypes,
    projected: Blocks[ProjectedBlock],
    length_power: float,
    starts: Sequence[Posterior] = (),
    tunes_ridges: bool = True,
) -> Selection:
    """Fit each output's ridge model. The cards share ridge 0, and so do unguided lone codes."""
    designs = projected.map(_make_design, length_power)
    n_cards = phenotypes.cards.n_cards
    if starts and len(starts[0].prior.similarity) == n_cards:  # no card has been dropped
        similarity = starts[0].prior.similarity
    else:
        similarity = similarity_precision(projected.map(_take_card_loadings, n_cards))
    posteriors = []
    for k, term in enumerate(training.supervision.terms(PATIENT_MODE)):
        variances = phenotypes.lone.variances[:, k]
        groups = training.supervision.make_prior(phenotypes.rank).groups
        groups[n_cards : phenotypes.rank] = np.where(np.isnan(variances), 0, FIXED)
        prior = RidgePrior(groups, variances[~np.isnan(variances)], similarity)
        start = starts[k] if starts else None
        posterior = fit_ridge(designs, k, term.loss.probabilistic, prior, start, tunes_ridges)
        posteriors.append(posterior)
    return Selection(phenotypes, projected, designs, length_power, posteriors)


def _carry_over(old: Selection, kept: Integers, rank: int) -> list[Posterior]:
    """Return warm starts for a model that has the `kept` phenotypes, and then new ones."""
    old_rank = old.phenotypes.rank
    added = np.zeros(rank - len(kept))
    return [
        start._replace(coef=np.concatenate([start.coef[kept], added, start.coef[old_rank:]]))
        for start in old.posteriors
    ]


def _choose_length_power(scaled: Selection) -> Selection:
    """Stop scaling the features by the record's length, if the evidence prefers that."""
    rank = scaled.phenotypes.rank
    if not scaled.posteriors:
        return scaled._replace(length_power=0.0)
    if not rank:
        return scaled
    designs = scaled.projected.map(_make_design, 0.0)
    posteriors = []
    gain = 0.0
    for k, old in enumerate(scaled.posteriors):
        # Start from the same fit, in the units of the unscaled features.
        unscaled_mean = compute_moments(designs, k).means[:rank].sum()
        ratio = old.moments.means[:rank].sum() / max(unscaled_mean, 1e-100)
        start = old._replace(
            coef=np.append(old.coef[:rank] * ratio, old.coef[rank:]),
            ridges=np.append(old.ridges[0] / max(ratio, 1e-6) ** 2, old.ridges[1:]),
        )
        new = fit_ridge(designs, k, old.loss, old.prior, start)
        posteriors.append(new)
        gain += (old.cost - new.cost) / old.dispersion
    if gain <= SWITCH_NATS:
        return scaled
    return scaled._replace(designs=designs, length_power=0.0, posteriors=posteriors)


def _choose_lone(
    training: TrainingData,
    selection: Selection,
    code_effects: CodeEffects,
    given: Integers,
    at_least: int,
    at_most: int,
) -> LoneCodes:
    """Return the given codes, and then those whose risk the cards miss, or else the commonest."""
    cards = selection.phenotypes.cards
    if not code_effects.guidance:
        is_on_a_card = np.diff(cards.events.indptr) > 0
        order = np.lexsort((-training.code_patients, is_on_a_card))
        return LoneCodes.unguided(put_first(given, order)[:at_least], len(selection.posteriors))
    candidates = selection.projected.map(_make_candidates, selection.length_power)
    pattern = Rows.from_sparse(cards.events)
    tests = [
        score_codes(training, candidates, k, posterior, pattern)
        for k, posterior in enumerate(selection.posteriors)
    ]
    return choose_lone_codes(tests, given, at_least, at_most)


def _measure_usefulness(training: TrainingData, selection: Selection, n_wanted: int) -> Floats:
    """Return the nats that each phenotype gains in forward selection, over all the outputs."""
    rank = selection.phenotypes.rank
    gains = [
        forward_gains(selection.designs, k, posterior, rank, n_wanted)
        for k, posterior in enumerate(selection.posteriors)
    ]
    for task in training.supervision.code_tasks:
        designs = make_code_design(compute_code_loadings(task, selection.projected), task.response)
        for k, term in enumerate(task.terms):
            posterior = fit_ridge(designs, k, term.loss.probabilistic, RidgePrior.shared(rank))
            gains.append(forward_gains(designs, k, posterior, rank, n_wanted))
    return np.sum(gains, axis=0)


def _project(block: TrainingBlock, projection: SparseProjection) -> ProjectedBlock:
    return ProjectedBlock(block, projection.project(block.cells, block.all_totals, block.n_threads))


def _take_card_loadings(projected: ProjectedBlock, n_cards: int) -> Rows:
    """Return the loadings without those of the lone codes."""
    return Rows.from_sparse(projected.loadings.matrix[:, :n_cards])


def _make_design(projected: ProjectedBlock, length_power: float) -> Design:
    return Design.from_features(
        projected.features(length_power), projected.block.response, projected.block.n_threads
    )


def _make_candidates(projected: ProjectedBlock, length_power: float) -> Candidates:
    return Candidates(_make_design(projected, length_power), projected.block, length_power)


def _add_lone_loadings(projected: ProjectedBlock, projection: SparseProjection) -> ProjectedBlock:
    """Add the lone codes' columns, without projecting on the cards again."""
    block = projected.block
    lone = projection.project([], block.all_totals, block.n_threads)
    cards = replace(projected.loadings, n_codes=lone.n_codes)
    return ProjectedBlock(block, Rows.from_sparse(cards.matrix + lone.matrix))
