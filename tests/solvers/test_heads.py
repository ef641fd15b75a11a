"""The linear models against scikit-learn's, and against their definitions."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge

from tagited._blocks import Local
from tagited._kernels import Rows
from tagited._model import LOSSES, Features
from tagited._solvers.heads.code_ridge import fit_code_ridge
from tagited._solvers.heads.design import Design, Response
from tagited._solvers.heads.forward import forward_gains
from tagited._solvers.heads.newton import minimise
from tagited._solvers.heads.ridge import RidgePrior, fit_ridge

RNG = np.random.default_rng(0)
FEATURES = RNG.random((600, 30)) * (RNG.random((600, 30)) < 0.3)
VALUES = FEATURES @ RNG.normal(0, 0.5, 30) + RNG.normal(size=600)
CLASSES = 1.0 * (VALUES > 0)
WEIGHTS = RNG.random(600)


def designs(y, weights=1.0, n_sparse=25):
    sparse = Rows.from_sparse(scipy.sparse.csr_array(FEATURES[:, :n_sparse]))
    response = Response(y[:, None], np.broadcast_to(weights, y.shape)[:, None], np.arange(len(y)))
    return Local(Design.from_features(Features(sparse, FEATURES[:, n_sparse:]), response))


@pytest.mark.parametrize(
    ("loss", "peer"), [("log", LogisticRegression(tol=1e-10)), ("quadratic", Ridge())]
)
def test_newtons_method(loss, peer):
    penalty = np.diag(np.append(np.ones(30), 0))
    coef = minimise(designs(CLASSES, WEIGHTS), 0, LOSSES[loss], penalty, np.zeros(31))
    peer.fit(FEATURES, CLASSES, sample_weight=WEIGHTS)
    assert_allclose(coef, np.append(peer.coef_, peer.intercept_), atol=1e-5)


def test_the_ridge_maximises_the_marginal_likelihood():
    posterior = fit_ridge(
        designs(VALUES), 0, LOSSES["quadratic"], RidgePrior(np.zeros(30, np.intp))
    )
    peer = BayesianRidge().fit(FEATURES, VALUES)
    assert posterior.ridges[0] == pytest.approx(peer.lambda_ / peer.alpha_, rel=0.1)
    assert posterior.dispersion == pytest.approx(1 / peer.alpha_, rel=0.02)
    assert_allclose(posterior.coef[:-1], peer.coef_, atol=0.02)


def test_conjugate_gradients_reach_newtons_solution():
    full = designs(CLASSES)
    loss = LOSSES["log"]
    bare = Local(Design.from_dense(FEATURES[:, 25:], full.blocks[0].response))
    base = fit_ridge(bare, 0, loss, RidgePrior(np.zeros(5, np.intp)))
    coef = fit_code_ridge(full, 0, base, 2.0, np.append(np.zeros(25), base.coef)).coef
    penalty = np.diag(np.append(np.full(25, 2.0), base.penalty.diagonal()))
    assert_allclose(coef, minimise(full, 0, loss, penalty, np.zeros(31)), atol=0.05)


def test_forward_selection_gains_what_a_refit_does():
    posterior = fit_ridge(
        designs(VALUES), 0, LOSSES["quadratic"], RidgePrior(np.zeros(30, np.intp))
    )
    gains = forward_gains(designs(VALUES), 0, posterior, 25, 2)

    def loss(chosen):
        columns = FEATURES[:, [*chosen, *range(25, 30)]]
        peer = Ridge(posterior.ridges[0]).fit(columns, VALUES)
        errors = VALUES - peer.predict(columns)
        return (errors @ errors + peer.alpha * peer.coef_ @ peer.coef_) / (2 * posterior.dispersion)

    first = min(range(25), key=lambda j: loss([j]))
    pair = min((each for each in combinations(range(25), 2) if first in each), key=loss)
    assert tuple(np.flatnonzero(gains)) == pair
    assert gains.sum() == pytest.approx(loss([]) - loss(pair))
