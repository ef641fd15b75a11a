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
from ..heads.tasks import CodeTask
from .definitions import Defined
from .lone_codes import LoneCodes, choose_lone_codes, put_first
from .phenotypes import Components
from .risks import Candidates, Risks, score_codes
from .table import Cards
from .training import Block, Training

SWITCH_NATS = 3  # of marginal likelihood, for which the usual scaling is given up


class Loaded(NamedTuple):
    block: Block
    loadings: Rows

    def features(self, length_power: float) -> Features:
        scales = length_scales(self.block.sizes, length_power)
        return Features.of(self.loadings, scales, self.block.others)


class Selection(NamedTuple):
    """Components, with the patients projected on them and each output's posterior."""

    phenotypes: Components
    loaded: Blocks[Loaded]
    designs: Blocks[Design]
    length_power: float
    posteriors: list[Posterior]
    chosen_share: float = 1.0  # of the cards, if the labels chose among them


def select_phenotypes(
    training: Training, cards: Cards, defined: Defined, risks: Risks, settings: Settings
) -> Selection:
    """Fit heads on the cards, add lone codes, and keep the most useful if a rank is given."""
    n_defined = len(defined.is_lone)
    wanted = settings.rank or n_defined
    is_guided = risks.guidance or (settings.guidance != 0 and training.supervision.code_tasks)
    is_closed = 0 < n_defined == wanted  # so nothing is to be discovered
    limit = (
        wanted - len(defined.lone_codes) if is_closed or (wanted and not is_guided) else MAX_RANK
    )
    phenotypes, loaded = _first_phenotypes(training, cards, wanted - len(defined.lone_codes), limit)
    selection = _fit_heads(training, phenotypes, loaded, LENGTH_POWER)
    selection = _choose_length_power(training, selection)
    least = max(wanted - phenotypes.rank, len(defined.lone_codes))
    most = least if is_closed else MAX_RANK - phenotypes.rank
    lone = _lone_codes(training, selection, risks, defined.lone_codes, least, most)
    if len(lone.codes):
        phenotypes = replace(phenotypes, lone=lone)
        starts = _carry_over(selection, np.arange(phenotypes.cards.n_cards), phenotypes.rank)
        power = selection.length_power
        del selection  # to free its designs
        loaded = loaded.map(_add_lone_loadings, phenotypes.projection(training))
        # Chosen codes bring their own priors, and leave the cards' ridge as good as it was.
        selection = _fit_heads(training, phenotypes, loaded, power, starts, not risks.guidance)
    if 0 < wanted < phenotypes.rank:
        merits = _usefulness(training, selection, wanted)
        merits[phenotypes.cards.n_cards :][: len(defined.lone_codes)] = np.inf
        best, kept = phenotypes.keep_best(merits, wanted)
        share = best.cards.n_cards / max(phenotypes.cards.n_cards, 1)
        starts = _carry_over(selection, kept, wanted)
        loaded = _load(training, best)
        selection = _fit_heads(training, best, loaded, selection.length_power, starts)
        selection = selection._replace(chosen_share=share)
    return selection


def code_loadings(task: CodeTask, loaded: Blocks[Loaded]) -> Floats:
    return project_codes_sparsely(
        task.tensor, task.mode, loaded.only("A task on a code mode").loadings
    )


def summarise_block(loaded: Loaded, length_power: float) -> tuple:
    features = loaded.features(length_power)
    return summarise(loaded.loadings, features, loaded.block.targets.persons)


def _first_phenotypes(
    training: Training, cards: Cards, wanted: int, limit: int
) -> tuple[Components, Blocks[Loaded]]:
    """Take the cards of several codes. Keep the largest, up to a limit."""
    cards = cards.only((cards.sum_by_card() > 1) | cards.is_seeded)
    no_lone = LoneCodes.unguided(np.empty(0, np.intp), len(training.supervision.terms(0)))
    while True:
        n_empty = max(wanted - cards.n_cards - training.n_codes, 0)
        empty = csr_array((training.n_codes, n_empty))
        padded = cards.with_events(hstack([cards.events, empty], format="csr"))
        phenotypes = Components(padded, no_lone, empty[:, :0])
        phenotypes, kept = phenotypes.keep_best(padded.events.sum(axis=0), limit)
        loaded = _load(training, phenotypes)
        # Dropping a card that is one patient's may make another theirs, so it is repeated.
        is_private = PhenotypeStats(*loaded.sum(summarise_block, 0)).dominated
        is_private &= ~phenotypes.cards.is_seeded & training.vocabulary.code_modes[0].ignores_rare
        if not is_private.any():
            return phenotypes, loaded
        cards = cards.only(~np.isin(np.arange(cards.n_cards), kept[is_private]))


def _load(training: Training, phenotypes: Components) -> Blocks[Loaded]:
    return training.blocks.map(_project, phenotypes.projection(training))


def _fit_heads(
    training: Training,
    phenotypes: Components,
    loaded: Blocks[Loaded],
    length_power: float,
    starts: Sequence[Posterior] = (),
    tunes_ridges: bool = True,
) -> Selection:
    designs = loaded.map(_design, length_power)
    n_cards = phenotypes.cards.n_cards
    structure = starts[0].prior.structure if starts else None
    if structure is None or len(structure) != n_cards:
        structure = kinship_precision(loaded.map(_card_loadings, n_cards)) if n_cards else None
    posteriors = []
    for k, term in enumerate(training.supervision.terms(0)):
        variances = phenotypes.lone.variances[:, k]
        lone_groups = np.where(np.isnan(variances), 0, FIXED)
        groups = np.r_[
            np.zeros(n_cards, np.intp), lone_groups, 1 + training.supervision.other_groups
        ]
        prior = Prior(groups, variances[~np.isnan(variances)], structure)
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


def _choose_length_power(training: Training, scaled: Selection) -> Selection:
    """Let every phenotype count in full, if the marginal likelihood prefers that."""
    rank = scaled.phenotypes.rank
    if not (rank and scaled.posteriors):
        return scaled if scaled.posteriors else scaled._replace(length_power=0.0)
    designs = scaled.loaded.map(_design, 0.0)
    posteriors = []
    gain = 0.0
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


def _lone_codes(
    training: Training, selection: Selection, risks: Risks, given: Integers, least: int, most: int
) -> LoneCodes:
    """Return the given codes, and then those whose risk the cards miss."""
    cards = selection.phenotypes.cards
    if not risks.guidance:
        order = np.lexsort((-training.code_patients, np.diff(cards.events.indptr) > 0))
        return LoneCodes.unguided(put_first(given, order)[:least], len(selection.posteriors))
    candidates = selection.loaded.map(_candidates, selection.length_power)
    pattern = Rows.of_sparse(cards.events)
    tests = [
        score_codes(training, candidates, k, head, pattern)
        for k, head in enumerate(selection.posteriors)
    ]
    return choose_lone_codes(tests, given, least, most)


def _usefulness(training: Training, selection: Selection, n_wanted: int) -> Floats:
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


def _project(block: Block, projection: SparseProjection) -> Loaded:
    return Loaded(block, projection.project(block.cells, block.all_totals, block.n_threads))


def _card_loadings(loaded: Loaded, n_cards: int) -> Rows:
    return Rows.of_sparse(loaded.loadings.matrix[:, :n_cards])


def _design(loaded: Loaded, length_power: float) -> Design:
    return Design.of(loaded.features(length_power), loaded.block.targets, loaded.block.n_threads)


def _candidates(loaded: Loaded, length_power: float) -> Candidates:
    return Candidates(_design(loaded, length_power), loaded.block, length_power)


def _add_lone_loadings(loaded: Loaded, projection: SparseProjection) -> Loaded:
    block = loaded.block
    lone = projection.project([], block.all_totals, block.n_threads)
    cards = replace(loaded.loadings, n_codes=lone.n_codes)
    return Loaded(block, Rows.of_sparse(cards.matrix + lone.matrix))
