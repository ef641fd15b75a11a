"""Which phenotypes a model has: the cards and the lone codes that help, or the best of those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from ..._blocks import Blocks, Local
from ..._kernels import Rows
from ..._model import (
    LENGTH_POWER,
    Features,
    SparseProjection,
    length_scales,
    project_codes_sparsely,
)
from ..._types import Floats
from ..core.assembly import Summary, summarise
from ..core.settings import MAX_RANK, Settings
from ..heads.design import Design, moments
from ..heads.forward import forward_gains
from ..heads.kinship import kinship_precision
from ..heads.ridge import FIXED, Posterior, Prior, fit_ridge
from ..heads.tasks import CodeTask
from .cohort import Block, Cohort
from .lone_codes import LoneCodes, choose_lone_codes
from .phenotypes import Phenotypes
from .risks import Candidates, Risks, code_features, score_codes
from .table import Cards

SWITCH_NATS = 3  # of marginal likelihood, for which the usual scaling is given up


class Loaded(NamedTuple):
    block: Block
    loadings: Rows

    def features(self, length_power: float) -> Features:
        scales = length_scales(self.block.sizes, length_power)
        return Features.of(self.loadings, scales, self.block.others)


class Selection(NamedTuple):
    """Phenotypes, with the patients projected on them and each output's posterior."""

    phenotypes: Phenotypes
    loaded: Blocks[Loaded]
    designs: Blocks[Design]
    length_power: float
    posteriors: list[Posterior]
    chosen_share: float = 1.0  # of the cards, if the labels chose among them


def select_phenotypes(cohort: Cohort, cards: Cards, risks: Risks, settings: Settings) -> Selection:
    wanted = settings.rank
    is_guided = risks.guidance or (settings.guidance != 0 and cohort.encoding.code_tasks)
    phenotypes, loaded = _first_phenotypes(cohort, cards, wanted, bool(is_guided))
    selection = _fit_heads(cohort, phenotypes, loaded, LENGTH_POWER)
    selection = _choose_length_power(cohort, selection)

    lone = _lone_codes(cohort, selection, risks, (wanted or 0) - phenotypes.rank)
    if len(lone.codes):
        phenotypes = replace(phenotypes, lone=lone)
        selection = _refit(cohort, selection, phenotypes, np.arange(phenotypes.cards.n_cards))
    if wanted and phenotypes.rank > wanted:
        best, kept = phenotypes.keep_best(_usefulness(cohort, selection, wanted), wanted)
        share = best.cards.n_cards / max(phenotypes.cards.n_cards, 1)
        selection = _refit(cohort, selection, best, kept)._replace(chosen_share=share)
    return selection


def code_loadings(task: CodeTask, loaded: Blocks[Loaded]) -> Floats:
    totals = task.tensor.margins()[task.mode - 1].rows.matrix
    return project_codes_sparsely(totals, loaded.only("A task on a code mode").loadings)


def summarise_block(loaded: Loaded, length_power: float) -> tuple:
    features = loaded.features(length_power)
    return summarise(loaded.loadings, features, loaded.block.targets.persons)


def _first_phenotypes(
    cohort: Cohort, cards: Cards, wanted: int | None, is_guided: bool
) -> tuple[Phenotypes, Blocks[Loaded]]:
    """Take the cards of several codes. Unless the labels are to choose, keep the largest."""
    cards = cards.only((cards.sum_by_card() > 1) | cards.is_seeded)
    no_lone = LoneCodes.unguided(np.empty(0, np.intp), len(cohort.encoding.terms(0)))
    while True:
        n_empty = max((wanted or 0) - cards.n_cards - cohort.n_codes, 0)
        empty = csr_array((cohort.n_codes, n_empty))
        padded = cards.with_events(hstack([cards.events, empty], format="csr"))
        phenotypes = Phenotypes(padded, no_lone, empty[:, :0])
        limit = wanted if wanted and not is_guided else MAX_RANK
        phenotypes, kept = phenotypes.keep_best(padded.events.sum(axis=0), limit)
        loaded = _load(cohort, phenotypes)
        # Dropping a card that is one patient's may make another theirs, so it is repeated.
        is_private = Summary(*loaded.sum(summarise_block, 0)).dominated
        is_private &= ~phenotypes.cards.is_seeded & cohort.vocabulary.code_modes[0].ignores_rare
        if not is_private.any():
            return phenotypes, loaded
        cards = cards.only(~np.isin(np.arange(cards.n_cards), kept[is_private]))


def _load(cohort: Cohort, phenotypes: Phenotypes) -> Blocks[Loaded]:
    return cohort.blocks.map(_project, phenotypes.projection(cohort))


def _fit_heads(
    cohort: Cohort,
    phenotypes: Phenotypes,
    loaded: Blocks[Loaded],
    length_power: float,
    starts: Sequence[Posterior] = (),
) -> Selection:
    designs, n_cards = loaded.map(_design, length_power), phenotypes.cards.n_cards
    structure = kinship_precision(loaded.map(_card_loadings, n_cards)) if n_cards else None
    posteriors = []
    for k, term in enumerate(cohort.encoding.terms(0)):
        variances = phenotypes.lone.variances[:, k]
        lone_groups = np.where(np.isnan(variances), 0, FIXED)
        groups = np.r_[np.zeros(n_cards, np.intp), lone_groups, 1 + cohort.encoding.other_groups]
        prior = Prior(groups, variances[~np.isnan(variances)], structure)
        start = starts[k] if starts else None
        posteriors.append(fit_ridge(designs, k, term.loss.probabilistic, prior, start))
    return Selection(phenotypes, loaded, designs, length_power, posteriors)


def _refit(cohort: Cohort, old: Selection, phenotypes: Phenotypes, kept: NDArray) -> Selection:
    """Start from the old coefficients of the phenotypes that are `kept`, which come first."""
    added = np.zeros(phenotypes.rank - len(kept))
    starts = [
        each._replace(coef=np.r_[each.coef[kept], added, each.coef[old.phenotypes.rank :]])
        for each in old.posteriors
    ]
    return _fit_heads(cohort, phenotypes, _load(cohort, phenotypes), old.length_power, starts)


def _choose_length_power(cohort: Cohort, scaled: Selection) -> Selection:
    """Let every phenotype count in full, if the marginal likelihood prefers that."""
    rank = scaled.phenotypes.rank
    if not (rank and scaled.posteriors):
        return scaled if scaled.posteriors else scaled._replace(length_power=0.0)
    designs, posteriors, gain = scaled.loaded.map(_design, 0.0), [], 0.0
    for k, old in enumerate(scaled.posteriors):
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


def _lone_codes(cohort: Cohort, selection: Selection, risks: Risks, n_lacking: int) -> LoneCodes:
    """Return the codes whose risk the cards miss, or at least so many if there are as many."""
    cards, n_outputs = selection.phenotypes.cards, len(selection.posteriors)
    if not risks.guidance:
        order = np.lexsort((-cohort.code_patients, np.diff(cards.events.indptr) > 0))
        return LoneCodes.unguided(order[: max(n_lacking, 0)], n_outputs)
    candidates = selection.loaded.map(_candidates, cohort.has_repeats, selection.length_power)
    pattern = Rows.of_sparse(cards.events)
    tests = [
        score_codes(candidates, k, head, pattern) for k, head in enumerate(selection.posteriors)
    ]
    return choose_lone_codes(tests, n_lacking, MAX_RANK - cards.n_cards)


def _usefulness(cohort: Cohort, selection: Selection, n_wanted: int) -> Floats:
    rank = selection.phenotypes.rank
    gains = [
        forward_gains(selection.designs, k, posterior, rank, n_wanted)
        for k, posterior in enumerate(selection.posteriors)
    ]
    for task in cohort.encoding.code_tasks:
        designs = Local(
            Design.of_dense(np.log1p(code_loadings(task, selection.loaded)), task.targets)
        )
        for k, term in enumerate(task.terms):
            posterior = fit_ridge(
                designs, k, term.loss.probabilistic, Prior(np.zeros(rank, np.intp))
            )
            gains.append(forward_gains(designs, k, posterior, rank, n_wanted))
    return np.sum(gains, axis=0)


def _project(block: Block, projection: SparseProjection) -> Loaded:
    return Loaded(block, projection.loadings(block.cells, block.all_totals, block.n_threads))


def _card_loadings(loaded: Loaded, n_cards: int) -> Rows:
    return Rows.of_sparse(loaded.loadings.matrix[:, :n_cards])


def _design(loaded: Loaded, length_power: float) -> Design:
    return Design.of(loaded.features(length_power), loaded.block.targets, loaded.block.n_threads)


def _candidates(loaded: Loaded, has_repeats: bool, length_power: float) -> Candidates:
    codes = code_features(loaded.block, has_repeats, length_power)
    return Candidates(_design(loaded, length_power), codes)
