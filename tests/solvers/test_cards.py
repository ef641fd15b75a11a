"""Which codes the default method puts together."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from cohorts import demo, grouped, similarities
from numpy.testing import assert_allclose, assert_array_equal

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, load
from tagited._solvers.sparse import cooccurrence
from tagited.datasets import planted_cohort
from tagited.report import build_report

GOLDEN = Path(__file__).with_name("golden.json")


def outcome(has, seed=0):
    rng = np.random.default_rng(seed)
    return rng.logistic(size=len(has)) < has @ rng.normal(size=has.shape[1]) - 1.5


def n_found(model, groups):
    cards = [set(np.flatnonzero(column)) for column in model.factors_[1].T]
    return sum(
        any(len(card & {*group}) >= 0.8 * len(card | {*group}) for card in cards)
        for group in groups
    )


def test_planted_groups_are_found_and_few_others():
    X, groups, has = grouped(14_000, 90, 3000)
    model = TaGiTeDClassifier().fit(X, outcome(has))
    assert n_found(model, groups) >= 87
    assert ((model.factors_[1] > 0).sum(axis=0) > 1).sum() <= 100


def test_a_code_that_often_comes_alone_does_not_take_over_its_card():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 200)) < 0.03
    X[:, :8] = (rng.random((6000, 1)) < 0.05) & (rng.random((6000, 8)) < 0.7)
    X[:, 0] |= rng.random(6000) < 0.1
    [card] = TaGiTeDClassifier(guidance=0).fit(X * 1, np.arange(6000) % 2).factors_[1].T
    assert 0.08 < card[0] < 0.2  # it has 1/8 of the card's events, and 1/3 of these codes'


def test_noise_has_no_phenotype_and_still_has_a_model(tmp_path):
    X = grouped(10_000, 0, 3000)[0]
    y = np.arange(10_000) % 5 == 0
    model = TaGiTeDClassifier().fit(X, y)
    assert model.transform(X).shape == (10_000, 0)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X)[:, 1], 0.2, atol=0.03)
    build_report(model, X, y).write_page(tmp_path / "page.html")
    assert "No codes occur together" in (tmp_path / "page.html").read_text("utf-8")


def test_the_demo_has_each_condition_once_and_nothing_else():
    cohort = demo(5000)
    model = TaGiTeDClassifier().fit(cohort.X, cohort.y_binary)
    assert model.n_components_ == 12
    assert similarities(model.factors_, cohort.factors)[:, :12].max(axis=0).min() > 0.97


def test_links_and_counts_part_phenotypes_that_share_codes():
    cohort = planted_cohort(5000)
    model = TaGiTeDClassifier().fit(cohort.X, cohort.y_binary)
    assert (similarities(model.factors_, cohort.factors).max(axis=0) > 0.9).sum() >= 46
    assert model.n_components_ < 70


def test_records_that_hold_a_third_of_all_codes():
    rng = np.random.default_rng(0)
    truth = np.zeros((200, 20))
    for column in truth.T:
        column[rng.choice(200, 12, replace=False)] = rng.dirichlet(np.full(12, 2))
    loadings = rng.gamma(0.5, 16, (3000, 20))
    counts = rng.poisson(loadings @ truth.T + 0.1)
    model = TaGiTeDClassifier().fit(counts, outcome(np.log1p(loadings) - 1.6))
    assert (counts > 0).mean() > 0.3
    assert (similarities(model.factors_, [None, truth]).max(axis=0) > 0.8).sum() >= 18


def test_stripes_change_nothing_and_dealing_long_records_loses_no_group(monkeypatch):
    X, groups, has = grouped(6000, 20, 400)
    whole = TaGiTeDClassifier().fit(X, outcome(has))
    monkeypatch.setattr(cooccurrence, "STRIPE_ENTRIES", 400 * 37)
    assert_array_equal(TaGiTeDClassifier().fit(X, outcome(has)).coef_, whole.coef_)
    monkeypatch.setattr(cooccurrence, "LONGEST_RECORD", 8)
    assert n_found(TaGiTeDClassifier().fit(X, outcome(has)), groups) >= 18


def test_memory_follows_the_nonzeros():
    X, _, has = grouped(40_000, 300, 70_000)
    y = outcome(has)
    tracemalloc.start()
    model = TaGiTeDClassifier().fit(X, y)
    model.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_components_ >= 290
    assert peak < 8 * len(X) * model.n_components_


def test_a_seed_keeps_its_codes_and_gathers_their_company():
    X, groups, has = grouped(6000, 20, 400)
    seeds = {"known": groups[7, :2].tolist(), "odd": [int(groups[0, 0]), int(groups[1, 0])]}
    model = TaGiTeDClassifier(3, seeds=seeds).fit(X, outcome(has))
    assert model.phenotype_names_[:2] == ["known", "odd"]
    assert set(np.flatnonzero(model.factors_[1][:, 0])) == set(groups[7])
    assert model.factors_[1][seeds["odd"], 1].all()


def test_a_start_and_distinctness_shape_the_cards():
    X = demo(1500).X
    y = demo(1500).y_binary
    start = PoissonCP(12).fit(X).factors_
    started = TaGiTeDClassifier(init=start, guidance=0).fit(X, y)
    assert np.median(similarities(started.factors_, start).max(axis=0)) > 0.98
    shared = [
        ((np.vstack(model.fit(X, y).factors_[1:]) > 0).sum(axis=1) > 1).sum()
        for model in (TaGiTeDClassifier(distinctness=d, guidance=0) for d in (0, 2))
    ]
    assert shared[1] < shared[0]


def test_a_known_code_counts_beside_an_unknown_one():
    X = demo(1500).X.with_covariates({})
    y = demo(1500).y_binary
    labels = [["p"], ["Heart failure", "Edema"], ["a new drug"]]
    new = CountTensor([[0, 0, 0], [0, 1, 0]], [3, 1], labels=labels, modes=X.modes)
    for repeats in ("once", "damped"):
        model = TaGiTeDClassifier(repeats=repeats, guidance=0).fit(X, y)
        with pytest.warns(UserWarning, match="does not know"):
            loadings = model.transform(new)[0]
        assert model.phenotypes()[loadings.argmax()].title.startswith("Heart failure")
        assert loadings.max() == pytest.approx(2 if repeats == "once" else 3)


def golden_result(name):
    """After a deliberate change to the method, write these to golden.json."""
    if name == "linked counts":
        X = demo(2000).X
        y = demo(2000).y_binary
    else:
        X, _, has = grouped(4000, 20, 400)
        y = outcome(
            np.column_stack(
                [has, X.code_totals()[:, X.code_totals().sum(axis=0).argsort()[-3:]].toarray()]
            )
        )
    model = TaGiTeDClassifier().fit(X, y)
    return {
        "titles": [each.title for each in model.phenotypes()],
        "weights": model.weights_.tolist(),
        "coef": model.coef_[0].tolist(),
        "intervals": model.model_.head.intervals[0, :, 1].tolist(),
        "scores": model.decision_function(X[:10]).tolist(),
    }


@pytest.mark.parametrize("name", ["linked counts", "presence"])
def test_the_golden_result(name):
    ours = golden_result(name)
    golden = json.loads(GOLDEN.read_text("utf-8"))[name]
    assert ours.pop("titles") == golden.pop("titles")
    for key, values in golden.items():
        assert_allclose(ours[key], values, rtol=1e-6, atol=1e-8, err_msg=key)
