"""Guidance through the projection: the loss is put on the loadings that a new patient would get.

Minimises Poisson + γ Σ loss(guide, head(log1p b)) over the code factors, where b is each patient's
label-free projection. No patient's row can then memorise a label.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .head import Design, Output, design_of, fit_head, ridges, total_losses
from .layout import TINY
from .loop import Problem, Solver, State
from .losses import Loss
from .shard import Shard, attributed_events, converted, poisson, projected

RATE, MOMENTUM = 0.3, 0.7
CYCLES_PER_STEP = 1  # of the projection, which starts from the last step's
GRADIENT_TOL = 0.1
DAMP = 1.0


class Projected(Solver):
    """Takes preconditioned steps in the logarithm of the code factors."""

    stage = "guide"

    def __init__(
        self,
        problem: Problem,
        state: State,
        outputs: Sequence[Output],
        strength: float,
        validating: bool,
    ) -> None:
        blocks = state.blocks.map(converted, state.rank, problem.quick_dtype)
        super().__init__(problem, State(blocks, state.table))
        self.losses = [output.loss for output in outputs]
        self.prior = problem.projection_prior
        self.guide = 0 if validating else 1
        self.designs = blocks.map(_design, state.table, self.prior, self.guide, 3)
        self.coef = fit_head(self.designs, self.losses, ridges(self.designs))
        self.velocity = np.zeros_like(state.table)

        # The unit of each loss is what its guide explains beyond the covariates.
        bare = self.designs.map(_without_phenotypes, state.rank)
        explained = bare.sum(_excess_losses, self.losses, fit_head(bare, self.losses, ridges(bare)))
        shares = np.array([output.share for output in outputs])
        self.weights = strength * shares * self.structure.n_events / np.maximum(explained, 1e-9)

    def iterate(self) -> bool:
        table, penalties = self.state.table, ridges(self.designs)
        self.structure.refit(table)
        for _ in range(self.problem.max_inner_iter):
            sums = self.designs.sum(
                _gradient, table, self.prior, self.losses, self.coef, self.weights
            )
            table = self._stepped(table, *sums)
            self.designs = self.designs.map(_next_design, table, self.prior, self.guide)
            self.coef = fit_head(self.designs, self.losses, penalties, self.coef, max_steps=1)
        self.state = State(self.designs.map(_shard), table)

        fit = self.state.blocks.sum(attributed_poisson, table, self.prior)
        guidance = (self.weights * self.designs.sum(_excess_losses, self.losses, self.coef)).sum()
        before, n_events = self.objective, self.structure.n_events
        self.objective = float(fit + guidance + self.structure.value(table)) / n_events
        self.poisson = fit / n_events
        return before - self.objective < self.problem.tol * self.problem.max_inner_iter

    def _stepped(self, table: NDArray, events: NDArray, gradient: NDArray) -> NDArray:
        structure, totals = self.structure, self.structure.layout.totals
        events = events + structure.pseudo_events(table)
        gradient = gradient + table * structure.slope(table)
        pull = events - gradient
        # Columns sum to one, so each entry pays its share of its column's pull.
        step = (pull - table * totals(pull)) / (
            table * totals(events) + events + DAMP * abs(gradient) + TINY
        )
        self.velocity = MOMENTUM * self.velocity + RATE * np.clip(step, -1, 1)
        return structure.constrained(
            structure.layout.normalised(table * np.exp(self.velocity)), table
        )


def _design(shard: Shard, table: NDArray, prior: float, guide: int, cycles: int) -> Design:
    shard = projected(shard, table, prior, cycles)
    return replace(design_of(shard, table.shape[1], prior), labels=shard.guides[guide])


def _next_design(design: Design, table: NDArray, prior: float, guide: int) -> Design:
    return _design(_shard(design), table, prior, guide, CYCLES_PER_STEP)


def _shard(design: Design) -> Shard:
    assert design.shard is not None
    return design.shard


def _without_phenotypes(design: Design, rank: int) -> Design:
    return replace(design, features=np.ascontiguousarray(design.features[:, rank:]))


def _excess_losses(design: Design, losses: Sequence[Loss], coef: NDArray) -> NDArray:
    least = [loss.least(design.labels.targets[:, k]).sum() for k, loss in enumerate(losses)]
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
