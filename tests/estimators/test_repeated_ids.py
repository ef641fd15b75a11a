"""Rows with one id are one patient, also to the rules that withhold small groups."""

import numpy as np
import pytest
from cohorts import demo

from tagited import CountTensor, TaGiTeDClassifier
from tagited.evaluation import validate
from tagited.report import build_report

N_COPIES = 12


@pytest.fixture(scope="module")
def cohort():
    """Return a tensor in which patient 0 has many rows, and a ward of their own."""
    X = demo(600).X
    y = demo(600).y_binary
    wards = np.where(np.arange(600) % 2, "east", "west").astype(object)
    wards[0] = "private room"
    rows = np.append(np.zeros(N_COPIES, int), np.arange(1, 600))
    return X.with_covariates({"ward": wards})[rows], y[rows]


def test_one_patients_category_is_neither_learned_nor_tabulated(cohort):
    X, y = cohort
    model = TaGiTeDClassifier().fit(X, y)
    assert model.explain(X).names[-2:] == ["ward=east", "ward=west"]
    table = validate(model, X, y).characteristics
    assert "private room" not in str(table)
    assert table[1][:2] == ["Patients", "600"]


def test_a_few_patients_with_many_rows_are_too_few_to_validate(cohort):
    X, y = cohort
    model = TaGiTeDClassifier().fit(X, y)
    few = np.append(np.flatnonzero(y)[-3:], np.flatnonzero(y == 0)[-3:]).repeat(N_COPIES)
    validation = validate(model, X[few], y[few])
    assert validation.metrics == []
    assert all(np.isnan(row.new) for row in validation.drift)


def test_a_card_counts_its_members_by_person_and_withholds_their_rate():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, (400, 6))
    counts[:, :2] = 0
    counts[:14, :2] = 1  # a card of 14 patients, of whom half have the outcome
    y = rng.integers(2, size=400)
    y[:14] = np.arange(14) % 2
    X = CountTensor(np.argwhere(counts), counts[counts > 0], labels=[range(400), list("abcdef")])
    rows = np.append(np.arange(14).repeat(4), np.arange(14, 400))
    definitions = {"phenotype": ["few", "few"], "code": ["a", "b"]}
    model = TaGiTeDClassifier(definitions=definitions).fit(X[rows], y[rows])
    [card] = build_report(model, X[rows], y[rows]).cards
    assert card.n_members == 14
    assert np.isnan(card.crude["y"].members)
