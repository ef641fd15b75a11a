"""Every derivative outside the kernels against finite differences."""

from dataclasses import replace

import numpy as np
import pytest

from tagited._model import LOSSES, BaselineHazard, Censoring, Hazard, Layout
from tagited._solvers.cp_apr.regulariser import Overlap, Regulariser
from tagited._solvers.heads.design import LossTerm, Response
from tagited._solvers.heads.supervision import CodeTask
from tagited._solvers.paper.code_tasks import CodeLoss

LAYOUT = Layout(((12, 15),))
STEP = 1e-6


def random_stack(rng, layout=LAYOUT):
    return layout.normalise(rng.random((layout.n_codes, 3)) + 0.05)


def random_labels(rng, n):
    return Response(rng.random((n, 1)).round(), rng.random((n, 1)), np.arange(n))


@pytest.mark.parametrize("name", LOSSES)
def test_loss_derivatives(name):
    loss = LOSSES[name]
    scores = np.linspace(-4, 4, 50)
    targets = np.random.default_rng(0).random(50)
    if loss.has_classes:
        targets = targets.round()
    if loss.has_times:
        censoring = Censoring(np.array([1.5, 3, 5]), np.array([1, 0.7, 0.2]))
        loss = Hazard(BaselineHazard([0, 1, 2, 4], [0, 0.1, 0.5, 0.6]), censoring)
        targets = loss.encode(5 * targets * np.resize([1, -1, -1j], 50))
    below, at, above = (np.array(loss.derivatives(targets, scores + h)) for h in (-STEP, 0, STEP))
    np.testing.assert_allclose((above - below)[:2] / (2 * STEP), at[1:], atol=1e-6)


def penalties(rng, stack):
    regulariser = Regulariser(LAYOUT, np.full(LAYOUT.n_codes, 50.0), event_size=1)
    task = CodeTask(2, [LossTerm(LOSSES["log"], 1)], random_labels(rng, 15), None)
    code_loss = CodeLoss(task, regulariser, stack, 2)
    code_loss.coef = rng.normal(size=code_loss.coef.shape)
    return replace(regulariser, penalties=(Overlap(LAYOUT, 300, background=0), code_loss))


def test_penalty_slopes():
    rng = np.random.default_rng(0)
    stack = random_stack(rng)
    direction = rng.normal(size=(LAYOUT.n_codes, 3))
    for penalty in penalties(rng, stack).penalties:
        rise = penalty.value(stack + STEP * direction) - penalty.value(stack - STEP * direction)
        assert rise / (2 * STEP) == pytest.approx(
            (penalty.slope(stack) * direction).sum(), rel=1e-5
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_penalised_update_descends_and_stays_on_the_simplex(seed):
    rng = np.random.default_rng(seed)
    stack = random_stack(rng)
    events = rng.gamma(0.3, 30, (LAYOUT.n_codes, 3))
    regulariser = penalties(rng, stack)
    values = []
    for _ in range(10):
        values.append(regulariser.value(stack) - (events * np.log(stack)).sum())
        stack = regulariser.update(stack, events)
        np.testing.assert_allclose(np.add.reduceat(stack, LAYOUT.edges[:-1]), 1)
    assert (np.diff(values) <= 0).all()
    assert values[-1] < values[0] - 100
