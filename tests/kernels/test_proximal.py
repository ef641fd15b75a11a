"""The joint method's row update is the minimum of its objective."""

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal
from twins import HINGE, LOGISTIC, QUADRATIC

from tagited import _kernels as kernels

ONE = {"logistic": [LOGISTIC], "hinge": [HINGE], "quadratic": [QUADRATIC]}
SEVERAL = {f"three {name}": losses * 3 for name, losses in ONE.items()} | {
    "mixed": [LOGISTIC, HINGE, QUADRATIC],
    "more hinges than components": [HINGE] * 7,
}
LABELS = ONE | SEVERAL
RANK = 5

pytestmark = pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # older SLSQP


def draw(name, weight, n_rows, least_share=0.1):
    """Return the shares, and the losses, coefficients, offsets, targets and weights."""
    losses = np.array(LABELS[name], np.int32)
    rng = np.random.default_rng([*losses, n_rows])
    shape = (n_rows, len(losses))
    shares = rng.gamma(1, 3, (n_rows, RANK)) * (rng.random((n_rows, RANK)) < 0.6) + least_share
    targets = np.where(losses == QUADRATIC, rng.normal(0, 3, shape), rng.random(shape).round())
    coef = rng.normal(0, 0.5, (len(losses), RANK))
    return shares, (losses, coef, rng.normal(size=shape), targets, np.full(shape, float(weight)))


def update(old, shares, labels, dtype=np.float64):
    old, shares = (kernels.pad_rank(matrix, dtype, fill=1) for matrix in (old, shares))
    updated = kernels.proximal(old, shares, *labels, 1)
    assert (updated[:, RANK:] == 1).all()
    return np.float64(updated[:, :RANK])


def assert_no_worse_than_the_optimiser(shares, labels, slack):
    losses, coef, *by_row = labels
    rivals = [
        twins.proximal(c, losses, coef, *row) for c, *row in zip(shares, *by_row, strict=True)
    ]
    ours, theirs = (
        twins.proximal_objective(b, shares, *labels)
        for b in (update(shares, shares, labels), np.array(rivals))
    )
    assert (ours <= theirs + slack * (1 + theirs)).all()


@pytest.mark.parametrize("weight", [1e-3, 1, 100, 1e6])
@pytest.mark.parametrize("name", LABELS)
def test_no_worse_than_a_generic_optimiser(name, weight):
    assert_no_worse_than_the_optimiser(*draw(name, weight, n_rows=3), slack=1e-6)


@pytest.mark.parametrize("name", LABELS)
def test_tiny_shares(name):
    least_share = 1e-9 if name in ONE else 1e-3
    assert_no_worse_than_the_optimiser(*draw(name, 100, 4, least_share), slack=1e-4)


@pytest.mark.parametrize("weight", [0.1, 1_000])
@pytest.mark.parametrize("name", ["logistic", "quadratic", "three logistic", "three quadratic"])
def test_the_gradient_of_a_smooth_objective_vanishes(name, weight):
    shares, labels = draw(name, weight, n_rows=500)
    losses, coef, offsets, targets, weights = labels
    b = update(shares, shares, labels)
    scores = b @ coef.T + offsets
    slopes = np.where(losses == LOGISTIC, (1 + np.tanh(scores / 2)) / 2, scores) - targets
    assert_allclose(1 + (weights * slopes) @ coef, shares / b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("least_share", [1e-20, 1e-7, 0.1])
@pytest.mark.parametrize("name", LABELS)
def test_rows_stay_positive_and_never_get_worse(name, least_share, dtype):
    shares, labels = draw(name, 1, 100, least_share)
    rng = np.random.default_rng(0)
    labels[-1][:] = 10 ** rng.uniform(-6, 9, labels[-1].shape) * (
        rng.random(labels[-1].shape) < 0.9
    )
    shares = old = np.float64(shares.astype(dtype))
    for _ in range(2):  # the second start is the optimum, which rounding could only spoil
        new = update(old, shares, labels, dtype)
        before, after = (twins.proximal_objective(b, shares, *labels) for b in (old, new))
        assert (new > 0).all()
        assert (after <= before + 1e-9 * (1 + before)).all()
        old = new


@pytest.mark.parametrize("name", LABELS)
def test_float32_agrees_with_float64(name):
    shares, labels = draw(name, 3, n_rows=50)
    assert_allclose(
        update(shares, shares, labels, np.float32), update(shares, shares, labels), 1e-4
    )


@pytest.mark.parametrize("name", LABELS)
def test_without_weights_or_coefficients_the_shares_are_the_answer(name):
    shares, (losses, coef, offsets, targets, weights) = draw(name, 5, n_rows=9)
    for labels in [(coef, offsets, targets, 0 * weights), (0 * coef, offsets, targets, weights)]:
        assert_array_equal(update(2 * shares, shares, (losses, *labels)), shares)


def test_a_label_without_weight_is_as_if_absent():
    shares, (losses, coef, *by_row) = draw("mixed", 30, n_rows=50)
    by_row[-1][:, 1] = 0
    fewer = losses[::2].copy(), coef[::2], *(matrix[:, ::2] for matrix in by_row)
    assert_allclose(update(shares, shares, (losses, coef, *by_row)), update(shares, shares, fewer))
