"""Patients with projected loadings, and all that is fitted on those with the phenotypes fixed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks
from .._model import Loss, contrasts_of
from .head import (
    Design,
    LossTerm,
    constant_scores,
    design_of,
    fit_head,
    light_ridge,
    moments,
    newton_terms,
)
from .predictor import BESIDE_VOLUME, ESSENTIAL, Predictor, fit_predictor, matching_mean
from .shard import Shard
from .tasks import Encoding

BASELINE_ROUNDS = 2  # the hazard and the head depend on each other, but only weakly
NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Patients:
    shards: Blocks[Shard]
    encoding: Encoding
    rank: int
    prior: float  # that the loadings include

    @cached_property
    def designs(self) -> Blocks[Design]:
        return self.shards.map(design_of, self.rank, self.prior)

    @property
    def terms(self) -> list[LossTerm]:
        return self.encoding.terms(0)

    @property
    def groups(self) -> NDArray[np.intp]:
        """The features that share a ridge have the same number."""
        phenotypes = BESIDE_VOLUME if self.encoding.volume_columns else ESSENTIAL
        return np.append(np.full(self.rank, phenotypes), ESSENTIAL + self.encoding.covariate_groups)

    def head(self, fitted_on: Blocks[Design] | None = None) -> Predictor:
        """Fit to the labels or to other targets. The mean prediction is the labels' either way."""
        head = fit_predictor(fitted_on or self.designs, self.terms, self.groups)
        return head._replace(coef=matching_mean(self.designs, self.terms, head.coef))

    def with_baselines(self, coef: NDArray) -> Self:
        """Return these with the baseline hazards, if any, that are likeliest under a head."""
        if not self.encoding.has_times:
            return self
        sums = self.shards.sum(_hazard_sums, self.encoding, self.rank, self.prior, coef)
        encoding = self.encoding.with_baselines(sums)
        return replace(self, shards=self.shards.map(encoding.with_new_targets), encoding=encoding)

    def with_fitted_baselines(self) -> Self:
        patients = self
        for _ in range(BASELINE_ROUNDS if self.encoding.has_times else 0):
            patients = patients.with_baselines(patients.head().coef)
        return patients

    def intervals(self) -> NDArray[np.float64]:
        """Return (outputs, effects, 2): 95% intervals, if the phenotypes never saw these labels.

        They are of a head that is hardly penalised, with the sandwich estimate of its variance.
        """
        losses, stats = [term.loss.probabilistic for term in self.terms], moments(self.designs)
        constants, curvatures = constant_scores(losses, stats.mean_targets)
        ridge = light_ridge(stats.variances) * curvatures[:, None]
        start = np.zeros(stats.means.shape)
        start[:, -1] = constants
        coef = fit_head(self.designs, losses, ridge, start)
        are_rows = self.encoding.weight_unit is None
        n_rows, hessians, meats = self.designs.sum(_sandwich, losses, coef, are_rows)
        penalties = ridge[:, :, None] * np.eye(coef.shape[1])
        others = contrasts_of(self.encoding.volume_columns, self.encoding.covariates)[1]
        contrasts = np.zeros((len(losses), self.rank + len(others), coef.shape[1]))
        contrasts[:, range(self.rank), range(self.rank)] = np.sqrt(stats.variances[:, : self.rank])
        contrasts[:, self.rank :, self.rank : -1] = others
        pulls = np.linalg.solve(hessians + penalties, contrasts.transpose(0, 2, 1))
        variances = (pulls * (meats @ pulls)).sum(axis=1)
        # The residuals are too small by the coefficients that were fitted to them.
        variances *= (n_rows / np.maximum(n_rows - coef.shape[1], 1))[:, None]
        # Those of a few patients may all be small. The model's own variance guards against that.
        has_unit_variance = np.array([[loss.has_classes or loss.has_times] for loss in losses])
        variances = np.maximum(
            variances, has_unit_variance * (pulls * (hessians @ pulls)).sum(axis=1)
        )
        halves = NORMAL_QUANTILE * np.sqrt(np.maximum(variances, 0))
        return contrasts @ coef[:, :, None] + halves[:, :, None] * [-1, 1]


def _hazard_sums(shard: Shard, encoding: Encoding, rank: int, prior: float, coef: NDArray) -> dict:
    scores = design_of(shard, rank, prior).scores(coef)
    return encoding.hazard_sums(shard.outcomes, shard.targets.multiples, scores)


def _sandwich(
    design: Design, losses: list[Loss], coef: NDArray, are_rows: bool
) -> tuple[NDArray, ...]:
    multiples = design.targets.multiples if are_rows else np.ones(len(design.features))
    squares = design.slopes(losses, coef).T ** 2 / np.maximum(multiples, 1)
    meats = np.array([kernels.gram(design.features, own, design.n_threads)[0] for own in squares])
    return multiples @ (design.targets.weights > 0), newton_terms(design, losses, coef)[2], meats
