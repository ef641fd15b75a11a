"""Age, prior observation and exclusion, all as of each patient's index date."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tagited.io import (
    Dates,
    Events,
    Exclusion,
    Persons,
    Table,
    TableError,
    build_cohort,
    read_events,
)

IDS = ["a", "b", "c", "d"]
ROWS = {
    "id": [*IDS, "a", "b"],
    "day": ["2024-02-01"] * 4 + ["2023-03-01", "2023-03-02"],
    "dx": ["x", "x", "x", "only d", "old", "old"],
}
KEYS = {"patient": "id", "date": "day"}


def built(**options):
    events = Events(ROWS, codes="dx", **KEYS)
    return build_cohort(events, index_date="2024-02-28", observation_days=90, **options)


@pytest.mark.parametrize(
    ("columns", "options", "ages"),
    [
        ({"born": ["1964-02-28", "29/02/1964", "", "2025-01-01"]}, {"birth": "born"}, [60, 59]),
        ({"born": [1964, 2024, 1753, 2025]}, {"birth": "born"}, [60, 0]),
        ({"in": [2020] * 4, "was": [50, 0, -1, 999]}, {"age": "was", "age_date": "in"}, [54, 4]),
    ],
)
def test_age_is_in_whole_years_at_the_index_date(columns, options, ages):
    cohort = built(persons=Persons({"id": IDS} | columns, patient="id", **options))
    assert_array_equal(cohort.X.covariates["age"], [*ages, np.nan, np.nan])


def test_covariates_keep_their_kind_through_a_file(tmp_path):
    table = {
        "id": IDS[:3],
        "race_concept_id": [8527, 8516, 8515],
        "site": [1, 2, 3],
        "kg": [1, 2, 3],
    }
    persons = Persons(table, patient="id", covariates=[*table][1:], text="site")
    cohort = built(persons=persons)
    assert "1 patient kept without covariates" in str(cohort.account)
    cohort.write(tmp_path / "events.csv", covariates=tmp_path / "persons.csv")
    again = read_events(tmp_path / "events.csv", ["id", "dx"]).with_covariates(
        tmp_path / "persons.csv"
    )
    for X in (cohort.X, again.X):
        assert [column.dtype for column in X.covariates.values()] == [object, object, float]
        assert X.covariates["site"].tolist() == ["1", "2", "3", None]
    assert len(cohort.with_covariates({"id": IDS, "smokes": [0, 1, 0, 1]}).X.covariates) == 4


def test_prior_days_count_from_the_first_row_and_include_the_index_date():
    cohort = built(prior_days=365)  # from 2023-03-01
    assert cohort.ids.tolist() == ["a"]
    assert cohort.X.labels[1].tolist() == ["x"]
    assert cohort.account.left_out["observed for fewer than 365 days by the index date"] == 3


def test_prior_days_need_an_unbroken_period_that_reaches_the_index_date():
    spells = [("a", "2023-01-01", "2023-06-30"), ("a", "2023-07-01", "")]
    spells += [("b", "2023-01-01", "2023-06-30"), ("b", "2023-07-02", "2025-01-01")]
    spells += [("c", "2020-01-01", "2024-02-27"), ("d", "2020-01-01", "2024-02-28")]
    table = dict(zip(["id", "start", "day"], zip(*spells, strict=True), strict=True))
    assert built(
        prior_days=365, observed_from=Dates(table, start="start", **KEYS)
    ).ids.tolist() == ["a", "d"]
    starts = Dates(table, patient="id", date="start", pick="first")
    assert built(prior_days=500, observed_from=starts).ids.tolist() == ["c", "d"]


def test_only_an_earlier_event_excludes_and_the_excluded_stay_out():
    stays = {"id": [*IDS, "z"], "day": ["2024-02-29", "2010-01-01", "2024-01-01", "2024-02-28", ""]}
    stays["dx"] = ["I50.9", "I50", "J45", "I50.1", "I50"]
    table = Table(stays, where={"dx": "I50*"})
    assert built(exclude=Exclusion(table, days=365, **KEYS)).ids.tolist() == ["a", "b", "c"]
    cohort = built(exclude=[Exclusion(table, **KEYS)], min_patients=2)
    assert (cohort.ids.tolist(), cohort.X.labels[1].tolist()) == (["a", "c"], ["x"])
    assert "2 patients left out: an earlier row" in str(cohort.account)
    labelled = cohort.with_labels({"id": [*IDS, "e"], "y": [0, 1, 1, 1, 0]}, "y")
    assert labelled.ids.tolist() == ["a", "c"]  # nothing is known of e's past
    assert labelled.targets["y"].values.tolist() == [0, 1]
    assert "3 rows left out: the patient is not in the cohort" in str(labelled.account)


def test_the_excluded_stay_out_of_a_written_cohort_too(tmp_path):
    stays = {"id": ["b"], "day": ["2010-01-01"]}
    labels = {"id": [*IDS, "e"], "y": [0, 1, 1, 1, 0]}
    built(exclude=Exclusion(stays, **KEYS)).write(tmp_path / "first.csv")
    cohort = read_events(tmp_path / "first.csv", built().X.modes, "count")
    assert cohort.with_labels(labels, "y").ids.tolist() == ["a", "c", "d"]

    built().write(tmp_path / "first.csv")
    assert not read_events(tmp_path / "first.csv", built().X.modes, "count").is_closed


def test_rows_take_their_date_from_their_visit():
    rows = {"id": ["a", "a", "b", "b"], "stay": [1, 2, 3, 4], "dx": ["x", "late", "y", "lost"]}
    stays = {"stay": ["01", "02", "03"], "day": ["2024-01-01", "2024-03-01", "2024-02-28"]}

    def cohort(visits):
        events = Events(rows, codes="dx", visit="stay", dated_by=visits, **KEYS)
        return build_cohort(events, index_date="2024-02-28", observation_days=90)

    assert cohort(stays).X.labels[1].tolist() == ["x", "y"]
    assert cohort(stays).account.left_out == {"no day for its stay": 1, "after the index date": 1}
    with pytest.raises(TableError, match="conflicts"):
        cohort(stays | {"stay": [1, 1, 3]})


def test_visit_numbers_may_begin_again_with_each_patient():
    rows = {"id": ["a", "b", "c"], "stay": [1, 1, 1], "dx": ["x", "late", "undated"]}
    stays = {"id": ["a", "b"], "stay": [1, 1], "day": ["2024-01-01", "2024-03-01"]}
    events = Events(rows, codes="dx", visit="stay", dated_by=stays, **KEYS)
    cohort = build_cohort(events, index_date="2024-02-28", observation_days=90)
    assert cohort.X.labels[1].tolist() == ["x"]


def test_an_outcome_is_no_covariate_in_either_order_and_its_events_are_0_or_1(tmp_path):
    table = {"id": IDS, "y": [0, 1, 0, 1], "status": [1, 2, 1, 2]}
    with pytest.raises(ValueError, match="cannot be among the covariates"):
        built().with_covariates(table).with_labels(table, "y")
    with pytest.raises(ValueError, match="must be 0 if censored, 1 for the event"):
        built().with_labels(table, "y").with_times(table, "y", "y", event="status")
    with pytest.raises(ValueError, match="as CSV or Parquet"):
        built().write(tmp_path / "events.xlsx")


def test_one_class_can_stand_against_the_rest():
    labels = {"id": IDS, "back": ["NO", "<30", ">30", "unknown"]}
    target = built().with_labels(labels, "back", positive="<30").targets["back"]
    assert_array_equal(target.values, [0, 1, 0, np.nan])
    assert target.classes == ("not <30", "<30")
    graded = built().with_labels({"id": IDS, "grade": [1, 2, 3.0, None]}, "grade", positive=3)
    assert_array_equal(graded.targets["grade"].values, [0, 0, 1, np.nan])
