"""Every derivative outside the kernels against finite differences, and the head against peers."""

from dataclasses import replace

import numpy as np
import pytest
from cohorts import labelled
from sklearn.linear_model import LogisticRegression, Ridge

from tagited._blocks import Local
from tagited._model import LOSSES, Layout
from tagited._solvers import predictor
from tagited._solvers import projected as guidance
from tagited._solvers.code_tasks import CodeLoss, CodeTask
from tagited._solvers.head import Design, LossTerm, design_of, fit_head, total_losses
from tagited._solvers.shard import Shard, Targets, apportion, started
from tagited._solvers.structure import Overlap, Structure

LAYOUT = Layout(((12, 15),))
STEP = 1e-6


def random_stack(rng, layout=LAYOUT):
    return layout.normalised(rng.random((layout.n_codes, 3)) + 0.05)


def random_labels(rng, n):
    return Targets(rng.random((n, 1)), rng.random((n, 1)), np.zeros(n, int), np.ones(n))


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_loss_derivatives(loss):
    targets, scores = np.random.default_rng(0).random(50), np.linspace(-4, 4, 50)
    below, at, above = (np.array(loss.derivatives(targets, scores + h)) for h in (-STEP, 0, STEP))
    np.testing.assert_allclose((above - below)[:2] / (2 * STEP), at[1:], atol=1e-6)
    assert (loss.value(targets, scores) >= loss.minimum(targets) - 1e-12).all()


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_the_gradient_through_projection_features_and_head(loss, monkeypatch):
    monkeypatch.setattr(guidance, "GRADIENT_TOL", 1e-10)
    rng, X, prior = np.random.default_rng(0), labelled()[0][:40], 0.3
    shard = started(Shard.of(X, LAYOUT, 1), 3, np.float64)
    shard = replace(shard, targets=random_labels(rng, len(X)))
    stack, coef, losses = random_stack(rng), rng.normal(size=(1, 4)), [loss.softened]

    def design(stack):
        solved = shard
        for _ in range(1500):
            solved, _ = apportion(solved, stack, prior)
        return guidance.Follower(solved, design_of(solved, 3, prior))

    _, gradient = guidance._gradient(design(stack), stack, prior, losses, coef, np.ones(1))
    direction = rng.normal(size=stack.shape)
    below, above = (design(stack * np.exp(h * direction)).design for h in (-STEP, STEP))
    rise = total_losses(above, losses, coef, True) - total_losses(below, losses, coef, True)
    assert rise[0] / (2 * STEP) == pytest.approx((gradient * direction).sum(), rel=1e-5)


def penalties(rng, stack):
    structure = Structure(LAYOUT, np.full(LAYOUT.n_codes, 50.0), event_size=1)
    task = CodeTask(2, [LossTerm(LOSSES["log"], 1)], random_labels(rng, 15), None)
    code_loss = CodeLoss(task, structure, stack, 2, validating=False)
    code_loss.coef = rng.normal(size=code_loss.coef.shape)
    return replace(structure, penalties=(Overlap(LAYOUT, 300, background=0), code_loss))


def test_penalty_slopes():
    rng = np.random.default_rng(0)
    stack, direction = random_stack(rng), rng.normal(size=(LAYOUT.n_codes, 3))
    for penalty in penalties(rng, stack).penalties:
        rise = penalty.value(stack + STEP * direction) - penalty.value(stack - STEP * direction)
        assert rise / (2 * STEP) == pytest.approx(
            (penalty.slope(stack) * direction).sum(), rel=1e-5
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_penalised_update_descends_and_stays_on_the_simplex(seed):
    rng = np.random.default_rng(seed)
    stack, events = random_stack(rng), rng.gamma(0.3, 30, (LAYOUT.n_codes, 3))
    structure, values = penalties(rng, stack), []
    for _ in range(10):
        values.append(structure.value(stack) - (events * np.log(stack)).sum())
        stack = structure.updated(stack, events)
        np.testing.assert_allclose(LAYOUT.segment_sums(stack), 1)
    assert (np.diff(values) <= 0).all()
    assert values[-1] < values[0] - 100


@pytest.mark.parametrize(
    ("loss", "peer"), [("log", LogisticRegression(tol=1e-10)), ("quadratic", Ridge())]
)
def test_the_head_agrees_with_scikit_learn(loss, peer):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(200, 4)), rng.random(200)
    classes = (features[:, 0] + rng.normal(size=200) > 0.5).astype(float)
    labels = Targets(classes[:, None], weights[:, None], np.zeros(200, int), np.ones(200))
    design = Design(np.column_stack([features, np.ones(200)]), labels)
    [coef] = fit_head(Local(design), [LOSSES[loss]], np.array([1, 1, 1, 1, 0.0]))
    peer.fit(features, classes, sample_weight=weights)
    np.testing.assert_allclose(coef, np.append(peer.coef_, peer.intercept_), atol=1e-5)


def test_turning_a_wide_group_of_features_changes_no_head(monkeypatch):
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(40, 60)), np.ones(40)])
    values = features[:, :58].sum(axis=1, keepdims=True) + features[:, [59]]
    targets = Targets(values, np.ones((40, 1)), np.arange(40) % 5, np.ones(40))
    problem = Local(Design(features, targets)), [LossTerm(LOSSES["quadratic"], 1)]
    groups = np.repeat([1, 2], [58, 2])
    expected = predictor.fit_predictor(*problem, groups)
    monkeypatch.setattr(predictor, "MANY_FEATURES", 10)
    np.testing.assert_allclose(predictor.fit_predictor(*problem, groups).ridge, expected.ridge)
