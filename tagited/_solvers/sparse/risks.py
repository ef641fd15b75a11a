"""Each code's effect on the outcome: in a ridge model on all codes, and beyond a given head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _kernels as kernels
from ..._blocks import Blocks
from ..._kernels import Rows
from ..._model import LENGTH_POWER, Features, Loss, length_scales
from ..._tensor import PATIENT_MODE
from ..._types import Floats
from ..core.privacy import sum_by_person
from ..heads.code_ridge import fit_code_ridge
from ..heads.design import Design
from ..heads.ridge import Posterior, RidgePrior, fit_ridge
from .training import TrainingBlock, TrainingData

CODE_RIDGE = 70  # the prior on a code's effect is worth so many patients with that code
MARGIN_NATS = 2  # added to the test's thresholds, so that noise guides about 3% of the time
# The most that one patient adds to a code's χ². Otherwise a rare label would reveal their codes.
PATIENT_CHI2 = 3


class CodeEffects(NamedTuple):
    """Each code's effect on each output. Without guidance, all codes have the same one."""

    guidance: float
    effects: Floats  # (codes, outputs), in a ridge model on all codes
    precisions: Floats  # (codes, outputs), of those effects, times the guidance


class Candidates(NamedTuple):
    """A block's design, with the codes that might join it as features."""

    design: Design
    block: TrainingBlock
    length_power: float

    def presence(self) -> Rows:
        """Return the head's feature for each code, were it a lone code that counts once."""
        totals = self.block.totals
        scales = length_scales(self.block.sizes, self.length_power)
        return totals.with_counts((np.log(2) * scales).repeat(np.diff(totals.indptr)))

    def log_totals(self) -> Rows:
        """Return the head's feature for each code, were it a lone code that counts repeats."""
        scales = length_scales(self.block.sizes, self.length_power)
        return Features.from_loadings(self.block.totals, self.block.others, scales).sparse


class ScoreTests(NamedTuple):
    """Rao's score tests, (kinds of feature, codes). Under the null, E[gradient²] = information."""

    gradient: Floats
    information: Floats


def estimate_code_effects(training: TrainingData, guidance: float | str) -> CodeEffects:
    """Fit a ridge model on all codes, unless the labels are not to guide the cards."""
    terms = training.supervision.terms(PATIENT_MODE)
    ones = np.ones((training.n_codes, 1))
    unguided = CodeEffects(0.0, ones, ones)  # equal effects keep no clusters apart
    if guidance == 0 or not terms or not training.n_codes:
        return unguided
    candidates = training.blocks.map(_make_candidates)
    designs = candidates.map(lambda each: each.design)
    prior = RidgePrior(training.supervision.penalty_groups)
    null_models = [
        fit_ridge(designs, k, term.loss.probabilistic, prior) for k, term in enumerate(terms)
    ]
    if guidance == "auto" and not _any_code_predicts(training, candidates, null_models):
        return unguided

    designs, squares = candidates.step(_add_code_features)
    effects = []
    precisions = []
    for k, base in enumerate(null_models):
        ridge = CODE_RIDGE * base.mean_curvature * squares / training.code_patients.sum()
        start = np.append(np.zeros(training.n_codes), base.coef)
        coef, information = fit_code_ridge(designs, k, base, ridge, start)
        effects.append(coef[: training.n_codes])
        precisions.append((information + ridge) / base.dispersion)
    strength = 1.0 if guidance == "auto" else float(guidance)
    return CodeEffects(strength, np.column_stack(effects), strength * np.column_stack(precisions))


def score_codes(
    training: TrainingData,
    candidates: Blocks[Candidates],
    k: int,
    posterior: Posterior,
    cards: Rows,
) -> ScoreTests:
    """Test each code as one more feature. `cards` has each code's columns in the head."""
    sums = candidates.sum(
        _sum_tests, k, posterior.loss, posterior.coef, cards, training.has_repeats
    )
    gradients, information, squares, products = sums
    # Project out what the code's cards could take over.
    explained = products**2 / posterior.curvatures[cards.codes[:, 0]]
    residual = information - np.array([cards.sums_by_row(each) for each in explained])
    # A floor on the information caps what one person adds to the χ².
    residual = np.maximum(residual, squares / (PATIENT_CHI2 * posterior.dispersion))
    return ScoreTests(gradients / posterior.dispersion, residual / posterior.dispersion + 1e-100)


def _any_code_predicts(
    training: TrainingData, candidates: Blocks[Candidates], null_models: Sequence[Posterior]
) -> bool:
    """Test whether any code adds to volume and the covariates, by Benjamini–Hochberg."""
    evidence = []  # about −log p, for each output and code
    for k, base in enumerate(null_models):
        test = score_codes(training, candidates, k, base, Rows.empty(training.n_codes))
        evidence.append((test.gradient**2 / (2 * test.information)).max(axis=0))
    sorted_evidence = np.sort(evidence, axis=None)[::-1]
    thresholds = np.log(len(sorted_evidence) / np.arange(1, len(sorted_evidence) + 1)) + MARGIN_NATS
    return bool((sorted_evidence > thresholds).any())


def _make_candidates(block: TrainingBlock) -> Candidates:
    """Return a block's design of volume and the covariates alone, with its codes as candidates."""
    design = Design.from_dense(block.others, block.response, block.n_threads)
    return Candidates(design, block, LENGTH_POWER)


def _add_code_features(candidates: Candidates) -> tuple[Design, float]:
    """Return the design with each code's presence, and the sum of their squares."""
    presence = candidates.presence()
    return replace(candidates.design, sparse=presence), float(presence.counts @ presence.counts)


def _sum_tests(
    candidates: Candidates, k: int, loss: Loss, coef: NDArray, cards: Rows, has_repeats: bool
) -> tuple:
    """Return a block's sums for `score_codes`, each with a row for each kind of feature.

    They are each code's gradient, its information and the sum of squares of each person's gradient;
    and for each entry of `cards`, the Hessian's term for that code and that card.
    """
    design = candidates.design
    n_threads = design.n_threads
    _, slopes, curvatures = design.derivatives(k, loss, coef)
    features = [candidates.presence()]
    if has_repeats:
        features.append(candidates.log_totals())
    sums = [
        (
            -kernels.rmatvec(codes, slopes, n_threads),
            kernels.rmatvec(codes, curvatures, n_threads, is_squared=True),
            _sum_squared_gradients(design, codes, slopes),
            kernels.sampled_gram(cards, codes, design.sparse, curvatures, n_threads),
        )
        for codes in features
    ]
    return tuple(map(np.array, zip(*sums, strict=True)))


def _sum_squared_gradients(design: Design, codes: Rows, slopes: Floats) -> Floats:
    """Return for each code the sum over persons of (Σ slope × feature)²."""
    if not design.response.has_repeated_ids:
        return kernels.rmatvec(codes, slopes**2, design.n_threads, is_squared=True)
    gradients = sum_by_person(design.response.persons, codes.scale_rows(slopes).matrix)
    return gradients.power(2).sum(axis=0)
