"""Columns and codes that look like something else."""

import pandas as pd
import pytest

from tagited.io import Events, Outcome, Table, build_cohort, read_columns, read_events

ROWS = pd.DataFrame(
    {
        "id": ["a", "b", "c"],
        "dx": ["1.2E1", "1E+05", "12"],
        "day": "2023-06-01",
        "stay": [1.5, 2, 7],
        "kind of stay": ["icu", "ward", "icu"],
    }
)
COHORT = read_events(Table(ROWS, verbatim=True), ["id", "dx"])


def test_verbatim_codes_are_not_taken_for_floats():
    assert set(COHORT.X.labels[1]) == set(ROWS["dx"])
    chosen = read_events(Table(ROWS, verbatim=True, where={"dx": "1.2E1"}), ["id", "dx"])
    assert chosen.ids.tolist() == ["a"]


@pytest.mark.parametrize("columns", [None, ["stay", "kind of stay"]])
def test_a_users_own_kind_of_column_is_data(columns):
    table = ROWS.drop(columns=["dx", "day"])
    covariates = COHORT.with_covariates(table, columns).X.covariates
    assert {name: values.tolist() for name, values in covariates.items()} == {
        "stay": [1.5, 2, 7],
        "kind of stay": ["icu", "ward", "icu"],
    }
    assert COHORT.with_labels(table, "stay").targets["stay"].kind == "numeric"


def test_an_outcome_is_not_named_like_the_ids():
    with pytest.raises(ValueError, match="cannot be named 'id'"):
        build_cohort(
            Events(ROWS, patient="id", date="day", codes="kind of stay"),
            index_date="2023-12-31",
            observation_days=365,
            outcome=Outcome(ROWS, patient="id", date="day", name="id"),
            prediction_days=30,
            follow_up_end="2024-12-31",
        )


def test_one_name_is_one_column():
    assert read_columns(ROWS, "day").column_names == ["day"]


@pytest.mark.parametrize("options", [{"where": "dx"}, {"without": None}, {"split": {"dx": 1}}])
def test_a_malformed_option_is_named(options):
    with pytest.raises(ValueError, match=f"{min(options)} must map columns"):
        Table(ROWS, **options)
