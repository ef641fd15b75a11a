"""Reading phenotypes, and shaping them: a lower bound, seeds and distinctness."""

import numpy as np
import pytest
from cohorts import as_counted, demo, similarities

from tagited import PoissonCP, TaGiTeDClassifier
from tagited._model.phenotypes import Code, Phenotype
from tagited._solvers.core.privacy import compute_prevalence
from tagited.datasets import planted_cohort

COHORT = demo()


def test_the_table_of_phenotypes():
    X = COHORT.X
    model = TaGiTeDClassifier(8, guidance=0, repeats="all").fit(X, COHORT.y_binary)
    diagnosis = X.modes[1]
    phenotypes = model.phenotypes({diagnosis: {code: code.upper() for code in X.labels[1]}}, top=3)
    loadings = model.transform(X)
    scales = (1 + (X.code_totals() > 0).sum(axis=1)) ** -model.length_power_
    frequencies = np.bincount(X.codes[:, 0], X.counts) / X.counts.sum()
    for r, phenotype in enumerate(phenotypes):
        first = phenotype.codes[diagnosis][0]
        top = model.factors_[1][:, r].argmax()
        assert first[:3] == (X.labels[1][top], X.labels[1][top].upper(), model.factors_[1][top, r])
        assert first.lift == pytest.approx(first.weight / frequencies[top], rel=0.01)
        members = loadings[:, r] >= 0.5
        features = np.log1p(loadings[:, r]) * scales
        assert phenotype.prevalence == pytest.approx(members.mean(), abs=0.002)
        effect = model.coef_[0, r] * features.std()
        assert phenotype.effects == {"y": pytest.approx(effect, rel=1e-3)}
        shown = phenotype.member_effects["y"]
        assert shown.value == pytest.approx(model.coef_[0, r] * features[members].mean())
        assert shown.value == pytest.approx((shown.low + shown.high) / 2)
        assert first.description in str(phenotype)


def test_prevalence_hides_groups_of_one_to_ten():
    shares = compute_prevalence(np.array([0, 1, 10, 11, 89, 90, 100]), 100)
    np.testing.assert_array_equal(shares, [0, np.nan, np.nan, 0.11, 0.89, np.nan, 1])


@pytest.mark.parametrize(
    "model",
    [
        PoissonCP(),
        TaGiTeDClassifier(method="joint", guidance=1, loss="hinge"),
    ],
)
def test_every_constraint_at_once(model):
    X = COHORT.X
    bounds = [0.05, 0.03, 0.1]
    X = X.with_side(np.random.default_rng(0).poisson(0.2, (len(X), 12)))
    seeds = {"seeded": [X.labels[1][0]]}
    settings = {"min_weight": bounds, "seeds": seeds, "distinctness": 0.5, "max_iter": 4}
    model.set_params(n_components=8, random_state=0, **settings).fit(X, COHORT.y_binary)
    assert model.phenotype_names_[::7] == ["seeded", "background"]
    for factor, bound in zip([*model.factors_[1:], model.side_factor_], bounds, strict=True):
        phenotypes = factor[:, :-1]
        assert ((phenotypes == 0) | (phenotypes >= bound)).all()
        assert (phenotypes == 0).mean() > 0.3
        assert (factor[:, -1] > 0).all()
        np.testing.assert_allclose(factor.sum(axis=0), 1)
    np.testing.assert_allclose(model.transform(X).sum(axis=1), as_counted(model, X), atol=1e-6)
    np.testing.assert_array_equal(model.transform(X[:2]), model.transform(X)[:2])


def test_every_constraint_at_once_on_sparse_cards():
    X = COHORT.X
    bounds = [0.15, 0.12]
    seeds = {"seeded": ["Heart failure", "Cardiomyopathy"]}
    model = TaGiTeDClassifier(8, min_weight=bounds, seeds=seeds, distinctness=0.5)
    model.fit(X, COHORT.y_binary)
    assert model.phenotype_names_[::7] == ["seeded", "phenotype 8"]
    assert "Cardiomyopathy" in [code.code for code in model.phenotypes()[0].codes["diagnosis"]]
    for factor, bound in zip(model.factors_[1:], bounds, strict=True):
        assert factor[factor > 0].min() >= bound


def test_distinctness_lowers_the_overlap_between_phenotypes():
    def overlap(distinctness):
        model = PoissonCP(20, distinctness=distinctness, random_state=0).fit(COHORT.X)
        return sum(np.triu(np.sqrt(f).T @ np.sqrt(f), 1).sum() for f in model.factors_[1:])

    assert overlap(1) < overlap(0.1) < overlap(0)
    assert overlap(1) < overlap(0) / 2


@pytest.mark.parametrize("rare", [35, 42, 49])
def test_two_seeds_recover_a_phenotype_that_rank_ten_misses(rare):
    cohort = planted_cohort(5000)
    seeds = {"rare": [(mode, cohort.factors[mode][:, rare].argmax()) for mode in (1, 2)]}
    plain, seeded = (PoissonCP(seeds=s, random_state=0).fit(cohort.X) for s in (None, seeds))
    assert similarities(plain.factors_, cohort.factors)[:, rare].max() < 0.5
    assert similarities(seeded.factors_, cohort.factors)[0, rare] > 0.9


def test_a_title_has_the_rarest_of_the_codes_that_most_members_have():
    codes = {
        "diagnosis": [
            Code("250", "diabetes", 0.5, 1.2),
            Code("434", "stroke", 0.4, 25),
            Code("577", "pancreas", 0.1, 900),
        ],
        "medicine": [Code("aspirin", "", 0.8, 3), Code("ticlopidine", "", 0.2, 600)],
    }

    def title(diagnosis, medicine):
        shares = {"diagnosis": diagnosis, "medicine": medicine}
        return Phenotype("first", 0.1, 0.1, {}, codes, mode_shares=shares).title

    assert title(1, 1) == "stroke · aspirin"
    assert title(0.9, 0.1) == "stroke · diabetes"


def test_a_sparse_seed_meets_min_weight_or_is_refused():
    X = demo(1000).X
    y = demo(1000).y_binary
    seeds = {"s": ["Edema", "Cardiomyopathy"]}  # the lighter codes of a card that has four
    model = TaGiTeDClassifier(seeds=seeds, min_weight=0.4).fit(X, y)
    codes = model.phenotypes()[0].codes["diagnosis"]
    assert {code.code for code in codes} == set(seeds["s"])
    assert min(code.weight for code in codes) >= 0.4
    seeds["s"].append("Heart failure")
    with pytest.raises(ValueError, match="too many codes"):
        TaGiTeDClassifier(seeds=seeds, min_weight=0.4).fit(X, y)
