"""After the fit: edit the cards, list patients, monitor a batch, and export the score."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

FIT = "fit events.csv --labels labels.csv --modes id,dx,rx --count n --target stay"
PREDICT = "predict out/model.npz events.csv"
RISK = "p(stay=yes)"


@pytest.fixture
def cards(tagited, folder):
    tagited(f"{FIT} --out out")
    return pd.read_csv("out/phenotypes.csv", dtype=str)


def test_edited_cards_are_fitted_as_given(tagited, cards, folder):
    kept = cards[cards.phenotype.isin(cards.phenotype.unique()[:3])].iloc[1:]
    kept = kept.replace({"phenotype": {kept.phenotype.iloc[0]: "heart"}})
    kept.to_csv("edited.csv", index=False)
    tagited(f"{FIT} --definitions edited.csv --out again")

    again = pd.read_csv("again/phenotypes.csv", dtype=str)
    listed = [set(zip(each.phenotype, each.code, strict=True)) for each in (again, kept)]
    assert listed[0] == listed[1]
    assert "Without the definitions" in (folder / "again/report.html").read_text()


def test_the_top_patients_are_the_riskiest_in_order(tagited, cards):
    risks = tagited(PREDICT).column(RISK)
    top = tagited(f"{PREDICT} --top 7 --reasons 2")
    assert list(top.column(RISK)) == sorted(risks, reverse=True)[:7]
    assert list(top.column("rank")) == list(range(1, 8))
    everyone = tagited(f"{PREDICT} --ranked --reasons 2")
    assert (len(everyone.rows), everyone.rows[:7]) == (len(risks), top.rows)


def test_the_members_are_as_many_as_the_page_says(tagited, cards, folder):
    name = cards.phenotype[0]
    members = tagited(f"{PREDICT} --members '{name}'").rows
    loadings = pd.read_csv("out/loadings.csv", dtype={"id": str})
    listed = loadings[(loadings.phenotype == name) & (loadings.member == 1)]
    assert {row["id"] for row in members} == set(listed.id)
    assert f">{len(members)} patients." in (folder / "out/report.html").read_text()


def test_a_batch_without_labels_gives_drift_alone(tagited, cards, folder):
    tagited("validate out/model.npz events.csv --out month")
    drift = pd.read_csv("month/drift.csv")
    assert set(cards.phenotype) <= set(drift.name)
    assert_allclose(drift.new, drift.training, atol=0.01)
    assert not (folder / "month/metrics.csv").exists()


def test_another_score_is_compared(tagited, cards):
    tagited("validate out/model.npz events.csv --labels labels.csv --compare cost --out checked")
    metrics = pd.read_csv("checked/metrics.csv").set_index("metric").value
    assert metrics["AUC gain over cost"] == pytest.approx(metrics["AUC"] - metrics["AUC of cost"])


def test_the_exported_query_scores_as_predict_does(tagited, cards):
    query = tagited("export out/model.npz --sql sqlite --table claims").out
    database = sqlite3.connect(":memory:")
    events = pd.read_csv("events.csv", dtype={"id": str, "dx": str, "rx": str})
    events.to_sql("claims", database)
    scores = dict(database.execute(query))
    database.close()
    predicted = tagited(PREDICT)
    in_order = np.array([scores[row["id"]] for row in predicted.rows])
    assert_allclose(in_order, predicted.column(RISK), atol=1e-6)
