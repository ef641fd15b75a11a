"""Tied weights, events at time 0, and cohorts of no patients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tagited import PoissonCP, TaGiTeDSurvival
from tagited._metrics import concordance
from tagited._model import Layout
from tagited._solvers.cp_apr.regulariser import Regulariser
from tagited._survival import binarise_at, from_signed_times, to_signed_times
from tagited.datasets import demo_cohort, planted_cohort


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8])
def test_an_event_at_time_zero_stays_an_event(dtype):
    events = np.array([0, 1, 2, 1])
    pairs = from_signed_times(to_signed_times(events, np.array([0, 0, 0, 3], dtype), "y"))
    assert_array_equal(pairs["event"], events)
    assert_allclose(pairs["time"], [0, 0, 0, 3], atol=1e-100)


def test_the_precision_of_whole_times_changes_no_fit():
    cohort = demo_cohort(400)
    times = np.random.default_rng(0).integers(6, size=400)
    single, double = (
        TaGiTeDSurvival().fit(cohort.X, np.rec.fromarrays([cohort.y_binary > 0, times.astype(t)]))
        for t in (np.float32, np.float64)
    )
    assert_array_equal(single.predict(cohort.X), double.predict(cohort.X))


def test_a_tie_at_time_zero_is_like_any_other():
    rng = np.random.default_rng(0)
    events = rng.integers(3, size=60)
    times = rng.integers(4, size=60)
    scores = rng.random(60)
    ones = np.ones(60)
    signed = to_signed_times(events, times, "y")
    later = to_signed_times(events, times + 1, "y")
    assert concordance(signed, scores, ones).value == concordance(later, scores, ones).value
    assert_allclose(binarise_at(2, signed, ones), binarise_at(3, later, ones))


def test_tied_weights_below_their_bound_leave_one_code():
    bounds = np.full(5, 0.3)
    regulariser = Regulariser(Layout(((5,),)), np.ones(5), 1, lower_bounds=bounds)
    background, phenotype = regulariser.cut(np.full((5, 2), 0.2)).T
    assert_allclose(background, 0.2)
    assert_allclose(phenotype, [1, 0, 0, 0, 0])


def test_min_weight_holds_for_codes_that_always_come_together():
    has_group = np.random.default_rng(0).random((300, 2)) < 0.4
    counts = has_group.repeat(6, axis=1).astype(float)
    model = PoissonCP(3, min_weight=0.3, tol=0, max_iter=20).fit(counts)
    weights = model.factors_[1][:, :-1]
    assert weights[weights > 0].min() >= 0.3


@pytest.mark.parametrize("draw", [demo_cohort, planted_cohort])
@pytest.mark.parametrize("n", [0, -1, 2.5])
def test_a_bad_number_of_patients_is_named(draw, n):
    with pytest.raises(ValueError, match="n must be a whole number of at least 1"):
        draw(n)
