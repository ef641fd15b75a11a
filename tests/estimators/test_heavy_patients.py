"""The heaviest patients are scaled down while the weights of edited cards are learned."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tagited import CountTensor, TaGiTeDRegressor

N = 400
LABELS = [[f"p{p:03}" for p in range(N)], [f"d{d}" for d in range(6)], [f"m{m}" for m in range(4)]]


def card_weights(n_extra):
    """Return the weights of a card of three diagnoses, if one patient has more of the first."""
    rng = np.random.default_rng(0)
    rates = np.zeros((N, 6, 4))
    rates[::2, :3, :2] = 1
    rates[1::2, 3:, 2:] = 1
    counts = rng.poisson(rates)
    counts[0, 0, 0] += n_extra
    X = CountTensor(np.argwhere(counts), counts[counts > 0], labels=LABELS)
    model = TaGiTeDRegressor(
        definitions={"phenotype": ["edited"] * 3, "code": ["d0", "d1", "d2"]},
        repeats="damped",
        pairs="linked",
    )
    model.fit(X, rng.normal(size=N))
    assert not model.factors_[2][:, 0].any()
    return model.factors_[1][:3, 0]


@pytest.mark.parametrize("n_extra", [0, 100_000])
def test_a_heavy_patient_does_not_tilt_a_card_that_lacks_a_linked_mode(n_extra):
    assert_allclose(card_weights(n_extra), 1 / 3, atol=0.025)
