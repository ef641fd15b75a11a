"""Guidance through the projection: the loss is put on the loadings that a new patient would get.

Minimises Poisson + γ Σ loss(guide, head(log1p b)) over the code factors, where b is each patient's
label-free projection. No patient's row can then memorise a label.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .head import Design, Output, design_of, fit_head, rates_of, ridges, total_losses
from .layout import TINY
from .loop import Problem, Solver, State
from .losses import Loss
from .shard import Shard, attributed_events, converted, poisson, projected

# Guidance stiffens the objective, so the rate is RATE / √strength, up to MAX_RATE. A higher one
# oscillates, and then rounding changes the result.
RATE, MAX_RATE, MOMENTUM = 0.32, 0.18, 0.85
STEADY_ITERATIONS = 2  # after these the rate halves with each iteration
GRADIENT_TOL = 0.1
# Heavier priors than the unsupervised fit's: they keep the weight of a rare code from being set by
# the few patients who have it, so that new patients follow the guide as training patients do.
CODE_PRIOR, MAX_LOADING_PRIOR = 2.0, 0.6
LOADING_PRIOR_SHARE = 0.25  # of the mean loading, where patients have too few events for the most


def guided_prior(problem: Problem, rank: int) -> float:
    """Return the prior in the projection of a model that this method has guided."""
    mean = problem.structure.n_events / (problem.n_patients * rank)
    most = MAX_LOADING_PRIOR * problem.structure.unit
    return float(np.clip(LOADING_PRIOR_SHARE * mean, problem.projection_prior, most))


class Projected(Solver):
    """Takes preconditioned steps, with momentum, in the logarithm of the code factors."""

    stage = "guide"

    def __init__(
        self,
        problem: Problem,
        state: State,
        outputs: Sequence[Output],
        strength: float,
        validating: bool,
    ) -> None:
        super().__init__(problem, state)
        self.structure = self.structure.changed(code_prior=CODE_PRIOR)
        self.losses = [output.loss.softened for output in outputs]
        self.prior = guided_prior(problem, state.rank)
        blocks = state.blocks.map(converted, state.rank, problem.quick_dtype)
        self.designs = blocks.map(_design, state.table, self.prior, rates_of(outputs), validating)
        self.coef = fit_head(self.designs, self.losses, ridges(self.designs))
        self.velocity = np.zeros_like(state.table)
        self.rate = min(RATE / np.sqrt(strength), MAX_RATE)

        # The unit of each loss is what its guide explains beyond the covariates.
        bare = self.designs.map(_without_phenotypes, state.rank)
        explained = bare.sum(_excess_losses, self.losses, fit_head(bare, self.losses, ridges(bare)))
        shares = np.array([output.share for output in outputs])
        self.weights = strength * shares * self.structure.n_events / np.maximum(explained, 1)
        self.enough = problem.tol * problem.max_inner_iter * (1 + strength)

    def iterate(self) -> bool:
        table, penalties = self.state.table, ridges(self.designs)
        rate = self.rate / 2 ** max(len(self.objectives) + 1 - STEADY_ITERATIONS, 0)
        self.structure.refit(table)
        for _ in range(self.problem.max_inner_iter):
            head = self.losses, self.coef, self.weights
            table = self._stepped(
                table, rate, *self.designs.sum(_gradient, table, self.prior, *head)
            )
            self.designs = self.designs.map(_moved, table, self.prior)
            self.coef = fit_head(self.designs, self.losses, penalties, self.coef, max_steps=1)

        blocks, n_events = self.designs.map(_shard), self.structure.n_events
        fit = blocks.sum(attributed_poisson, table, self.prior)
        if self.objectives and fit / n_events > max(self.problem.ceiling, self.poisson):
            return True
        self.state = State(blocks, table)
        guidance = (self.weights * self.designs.sum(_excess_losses, self.losses, self.coef)).sum()
        before = self.objective
        self.objective = float(fit + guidance + self.structure.value(table)) / n_events
        self.poisson = fit / n_events
        return rate < self.rate and before - self.objective < self.enough

    def _stepped(self, table: NDArray, rate: float, events: NDArray, gradient: NDArray) -> NDArray:
        structure, totals = self.structure, self.structure.layout.totals
        events = events + structure.pseudo_events(table)
        gradient = gradient + table * structure.slope(table)
        pull = events - gradient
        # Columns sum to one, so each entry pays its share of its column's pull.
        step = (pull - table * totals(pull)) / (
            table * totals(events) + events + abs(gradient) + TINY
        )
        self.velocity = MOMENTUM * self.velocity + rate * np.clip(step, -1, 1)
        moved = structure.layout.normalised(table * np.exp(self.velocity))
        return structure.constrained(moved, table)


def _design(shard: Shard, table: NDArray, prior: float, rates: NDArray, validating: bool) -> Design:
    labels = shard.guides[0].training() if validating else shard.guides[1]
    design = design_of(projected(shard, table, prior, max_cycles=2), table.shape[1], prior)
    return replace(design, labels=labels.balanced(rates))


def _moved(design: Design, table: NDArray, prior: float) -> Design:
    """Follow the table with one cycle of the projection: the last step's loadings are close."""
    shard = projected(_shard(design), table, prior, max_cycles=1)
    return replace(design_of(shard, table.shape[1], prior), labels=design.labels)


def _shard(design: Design) -> Shard:
    assert design.shard is not None
    return design.shard


def _without_phenotypes(design: Design, rank: int) -> Design:
    return replace(design, features=np.ascontiguousarray(design.features[:, rank:]))


def _excess_losses(design: Design, losses: Sequence[Loss], coef: NDArray) -> NDArray:
    targets, weights = design.labels.targets, design.labels.weights
    least = [(weights[:, k] * loss.least(targets[:, k])).sum() for k, loss in enumerate(losses)]
    return total_losses(design, losses, coef) - least


def attributed_poisson(shard: Shard, table: NDArray, prior: float) -> float:
    return poisson(shard.with_loadings(attributed_events(shard, table.shape[1], prior)), table)


def _gradient(
    design: Design,
    table: NDArray,
    prior: float,
    losses: Sequence[Loss],
    coef: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray]:
    """Return the events by code, and the guidance's gradient in the logarithm of the table."""
    shard, rank = _shard(design), table.shape[1]
    by_feature = np.einsum("pk,kr->pr", design.slopes(losses, coef) * weights, coef[:, :rank])
    slopes = shard.padded(by_feature / (shard.loadings[:, :rank] + (1 - prior)))
    events, gradient = kernels.backpropagate(
        shard.rows,
        shard.padded(table),
        shard.loadings,
        slopes,
        prior,
        GRADIENT_TOL,
        shard.n_threads,
    )
    return events[:, :rank], gradient[:, :rank]
