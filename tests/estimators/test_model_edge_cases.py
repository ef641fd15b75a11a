"""Odd but legal inputs to a fitted model: its earlier files, its reasons and its displays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tagited import CountTensor, PoissonCP, TaGiTeDRegressor, load


def matrix(counts, mode="dx"):
    labels = [range(len(counts)), [f"c{n}" for n in range(counts.shape[1])]]
    return CountTensor(np.argwhere(counts), counts[counts > 0], labels=labels, modes=["id", mode])


def test_a_term_without_words_does_not_use_up_a_reason():
    """The phenotype is spread over so many codes that none of them is heavy enough to list."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 0.2, (300, 1)), (300, 200))
    ages = rng.normal(60, 10, 300)
    X = matrix(counts).with_covariates({"age": ages})
    y = np.log1p(counts.sum(axis=1)) + ages / 20
    model = TaGiTeDRegressor(1, method="joint", guidance=1, random_state=0).fit(X, y)
    contributions, _, names = model.explain(X)
    assert (contributions.argmax(axis=1) == 0).all()
    expected = [["age"] if each > 0 else [] for each in contributions[:, names.index("age")]]
    assert [[reason.name for reason in each] for each in model.reasons(X, top=1)] == expected


def fit_on_volume(mode):
    """A long record and a high HbA1c raise the outcome. The first patient has both."""
    rng = np.random.default_rng(0)
    counts = (rng.random((400, 20)) < rng.uniform(0.1, 0.6, (400, 1))).astype(int)
    counts[0] = 1
    levels = np.resize(["high", "low"], 400)
    X = matrix(counts, mode).with_covariates({"HbA1c>=7": levels})
    y = counts.sum(axis=1) + 5 * (levels == "high") + rng.normal(size=400)
    return TaGiTeDRegressor().fit(X, y), X


@pytest.mark.parametrize(
    ("mode", "noun"),
    [
        ("procedures_icd", "procedures"),
        ("medical_procedure", "procedures"),
        ("processed_dx", "diagnoses"),
    ],
)
def test_reasons_name_the_kind_of_code(mode, noun):
    model, X = fit_on_volume(mode)
    assert f"20 {noun}" in map(str, model.reasons(X[:1])[0])


def test_a_reason_keeps_an_equals_sign_in_a_covariates_name():
    model, X = fit_on_volume("dx")
    assert "HbA1c>=7: high" in map(str, model.reasons(X[:1])[0])


def test_an_explanation_in_a_notebook_counts_the_rows_left_out():
    model, X = fit_on_volume("dx")
    html = model.explain(X)._repr_html_()
    assert html.count("<tr>") == 21
    assert "<tr><td>19</td>" in html
    assert html.endswith("<p>and 380 more</p>")


def test_a_modes_descriptions_may_be_a_series():
    model = PoissonCP(1).fit(matrix(np.array([[3, 1], [2, 1]])))
    [phenotype] = model.phenotypes({"dx": pd.Series({"c0": "asthma", "c1": "gout"})})
    assert [code.description for code in phenotype.codes["dx"]] == ["asthma", "gout"]


def test_dropping_a_rare_drug_keeps_the_events_of_phenotypes_without_drugs(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.03, (2000, 8, 8))
    counts[5:, :, 7] = 0
    counts[:5, 1, 7] = 1
    labels = [range(2000), list("abcdefgh"), [*"stuvwxy", "rare"]]
    X = CountTensor(np.argwhere(counts), counts[counts > 0], labels=labels)
    y = 3 * counts[:, 0].any(axis=1) + rng.normal(size=2000)
    model = TaGiTeDRegressor(
        seeds={"Drugs": ["w", "rare"]}, shareable=False, repeats="all", pairs="linked"
    )
    model.fit(X, y).save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    drugs = model.factors_[2]
    assert not drugs.any(axis=0).all()
    assert drugs[-1, 0] > 0
    assert_allclose(loaded.weights_, model.weights_ * (1 - drugs[-1]))
