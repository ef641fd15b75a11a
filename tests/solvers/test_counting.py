"""What the default method works out from the records: how to count, and the rank."""

import numpy as np
import pytest
from cohorts import demo, similarities
from numpy.testing import assert_allclose, assert_array_equal

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, load
from tagited._tensor.operations import recount

COHORT = demo(3000)
X = COHORT.X.with_covariates({})
Y = COHORT.y_binary


def refilled(X):
    counts = np.random.default_rng(0).geometric(0.25, X.nnz)
    return CountTensor(X.coords, counts, labels=X.labels, modes=X.modes)


def crossed(X):
    has = X.code_totals().toarray() > 0
    pairs = np.argwhere(has[:, : X.shape[1], None] & has[:, None, X.shape[1] :])
    return CountTensor(pairs, np.ones(len(pairs)), labels=X.labels, modes=X.modes)


@pytest.mark.parametrize(
    ("change", "choice"),
    [
        (lambda X: X, ("damped", "linked")),
        (refilled, ("once", "linked")),
        (crossed, ("once", "crossed")),
    ],
)
def test_counting_and_rank_are_read_from_the_records(change, choice, tmp_path):
    tensor = change(X)
    model = TaGiTeDClassifier(guidance=0).fit(tensor, Y)
    assert (model.repeats_, model.pairs_, model.n_components_) == (*choice, 12)
    assert similarities(model.factors_, COHORT.factors)[:, :12].max(axis=0).min() > (
        0.9 if model.repeats_ == "damped" else 0.75
    )
    assert_allclose(model.transform(tensor).sum(axis=0), model.weights_, rtol=0.01)
    model.save(tmp_path / "model")
    assert_array_equal(
        load(tmp_path / "model").predict_proba(tensor[:9]), model.predict_proba(tensor)[:9]
    )


def test_the_choice_can_be_overridden():
    model = TaGiTeDClassifier(repeats="all", pairs="linked", guidance=0).fit(crossed(X), Y)
    assert (model.repeats_, model.pairs_) == ("all", "linked")
    doubled = recount(crossed(X), 2 * crossed(X).counts)
    assert model.transform(doubled).sum() == pytest.approx(2 * model.weights_.sum(), rel=0.02)
    with pytest.raises(ValueError, match="repeats and pairs need"):
        TaGiTeDClassifier(repeats="once", method="joint").fit(X, Y)


def test_refills_change_volume_alone():
    model = TaGiTeDClassifier(repeats="once", guidance=0).fit(X, Y)
    before = model.explain(X)
    after = model.explain(recount(X, 3 * X.counts))
    moved = np.flatnonzero((before.contributions != after.contributions).any(axis=0))
    assert [before.names[column] for column in moved] == ["volume: events", "volume: scantiness"]


def test_volume_counts_codes_after_the_rollup_whether_known_or_not():
    from tagited.io import read_events

    rows = {"id": np.arange(120) // 2, "code": ["A10", "B20", "A11", "C30"] * 30}
    tensor = read_events(rows, ["id", "code"], rollup={"code": 1}).X
    model = TaGiTeDClassifier(2, random_state=0).fit(tensor, np.arange(60) % 2)
    new = read_events({"id": [1] * 5, "code": ["A10", "A19", "B20", "Z1", "Z2"]}, ["id", "code"]).X
    with pytest.warns(UserWarning, match="does not know"):
        assert_allclose(model._read(new).features.dense[0, :2], np.log1p([5, 3]))


@pytest.mark.parametrize("model", [PoissonCP(8), TaGiTeDClassifier(guidance=0)])
def test_unguided_phenotypes_are_the_same_at_every_seed(model):
    first, second = (model.set_params(random_state=seed).fit(X, Y).factors_[1] for seed in (0, 1))
    assert_array_equal(first, second)


def test_cost_follows_the_codes_in_use():
    small = X[:300]
    wide = CountTensor(small.coords, small.counts, (300, 200_000, small.shape[2]))
    ours, theirs = (PoissonCP(4).fit(tensor).factors_[1] for tensor in (wide, small))
    assert_array_equal(ours[: len(theirs)], theirs)
