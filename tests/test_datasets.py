import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tagited.datasets import demo_cohort, planted_cohort, planted_tensor


@pytest.mark.parametrize(
    ("name", "shape", "nnz", "events"),
    [("small", (2000, 247, 816), 199e3, 4.58e5), ("big", (34395, 758, 1765), 3.44e6, 3.4e7)],
)
def test_workloads_have_their_stated_size(name, shape, nnz, events):
    X = planted_tensor(name).X
    assert X.shape == shape
    assert X.nnz == pytest.approx(nnz, rel=0.03)
    assert X.counts.sum() == pytest.approx(events, rel=0.01)


@pytest.mark.parametrize(
    "draw", [lambda: planted_tensor("small", scale=2), lambda: planted_cohort(3000), demo_cohort]
)
def test_counts_are_poisson_around_the_factors(draw):
    planted = draw()
    loadings, *code_factors = planted.factors
    expected = [loadings.sum(axis=1), *(factor @ loadings.sum(axis=0) for factor in code_factors)]
    for indices, means in zip(planted.X.coords.T, expected, strict=True):
        totals = np.bincount(indices, planted.X.counts, len(means))
        assert not totals[means == 0].any()
        pearson = (totals - means)[means > 1] ** 2 / means[means > 1]
        assert pearson.mean() == pytest.approx(1, abs=5 * np.sqrt(2 / len(pearson)))


def test_a_seed_repeats_and_scale_keeps_the_phenotypes():
    first, again, other = (planted_tensor("small", seed) for seed in (5, 5, 6))
    np.testing.assert_array_equal(first.X.coords, again.X.coords)
    assert first.X.nnz != other.X.nnz
    np.testing.assert_array_equal(planted_tensor("small", 5, 2).factors[1], first.factors[1])


def test_outcomes_follow_the_minor_phenotypes_only():
    cohort = planted_cohort(4000)
    features = np.c_[np.log1p(cohort.factors[0]), np.ones(4000)]
    coef = np.linalg.lstsq(features, cohort.y_continuous)[0]
    assert roc_auc_score(cohort.y_binary, features @ coef) > 0.75
    assert np.abs(coef[:8]).max() < 0.15


@pytest.mark.parametrize(("arguments", "cause"), [(["huge"], "name"), (["small", 0, 0], "scale")])
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        planted_tensor(*arguments)
