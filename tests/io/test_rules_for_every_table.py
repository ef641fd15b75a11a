"""Rules that hold for one table, argument or file hold for the others too."""

from zoneinfo import ZoneInfo

import pytest
from numpy.testing import assert_array_equal

from tagited.io import Dates, Events, Outcome, Persons, TableError, build_cohort, read_events

KEYS = {"patient": "id", "date": "day"}
ROWS = {"id": ["a"], "day": ["2023-05-31T23:30Z"], "dx": ["E11"], "rx": ["insulin"]}
EVENTS = Events(ROWS, codes=["dx", "rx"], **KEYS)
END = "2023-06-11T10:30Z"  # half an hour after the window closes, though earlier on its own clock


@pytest.mark.parametrize("end", [END, Dates({"id": ["a"], "day": [END]}, **KEYS)])
def test_the_end_of_follow_up_is_compared_with_the_index_as_an_instant(end):
    cohort = build_cohort(
        EVENTS,
        index_date="2023-06-01T12:00+02:00",
        observation_days=30,
        outcome=Outcome(ROWS, **KEYS),
        prediction_days=10,
        follow_up_end=end,
    )
    target = cohort.targets["outcome"]
    assert target.values.tolist() == [0]
    assert target.survival["time"].tolist() == [10]


@pytest.mark.parametrize("zone", ["Europe/Paris", ZoneInfo("Europe/Paris")])
def test_a_timezone_may_be_a_zoneinfo(zone):
    cohort = build_cohort(EVENTS, index_date="2023-06-01", observation_days=1, timezone=zone)
    assert cohort.X.counts.tolist() == [1]  # in Paris the row is on 1 June


def test_tables_add_up_whatever_the_order_of_their_modes():
    tables = [EVENTS, Events(ROWS, codes=["rx", "dx"], **KEYS)]
    X = build_cohort(tables, index_date="2023-06-01", observation_days=30).X
    assert [list(labels) for labels in X.labels] == [["a"], ["E11"], ["insulin"]]
    assert X.counts.tolist() == [2]


def test_a_table_of_times_must_share_a_patient():
    rows = {"id": ["a", "b"], "dx": ["E11", "I10"], "died": [0, 1]}
    cohort = read_events(rows, ["id", "dx"]).with_labels(rows, "died")
    with pytest.raises(TableError, match="shares no patient"):
        cohort.with_times({"id": ["c"], "days": [3]}, "died", "days")


@pytest.mark.parametrize("name", ["events.tar", "events.tar.gz", "events.tgz"])
def test_a_cohort_is_not_written_under_a_name_that_cannot_be_read(tmp_path, name):
    with pytest.raises(ValueError, match="written as CSV or Parquet"):
        read_events(ROWS, ["id", "dx"]).write(tmp_path / name)


def test_a_cohort_is_written_to_the_home_folder_as_it_is_read_from_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    read_events(ROWS, ["id", "dx"], rollup={"dx": 1}).write("~/events.csv")
    assert list(read_events("~/events.csv", ["id", "dx"], "count").X.labels[1]) == ["E"]


def test_age_turns_on_the_birthday():
    births = ["1960-02-28", "1960-02-29", "1960-03-01", "2023-02-28", "2023-03-01"]
    table = {"id": list("abcde"), "day": ["2023-01-01"] * 5, "dx": ["E11"] * 5, "born": births}
    cohort = build_cohort(
        Events(table, codes="dx", **KEYS),
        index_date="2023-02-28",
        observation_days=365,
        persons=Persons(table, patient="id", birth="born"),
    )
    assert_array_equal(cohort.X.covariates["age"], [63, 62, 62, 0, float("nan")])


def test_one_column_may_feed_two_modes():
    claims = {"id": ["a"], "dx1": ["E11"], "dx2": ["J45"]}
    modes = {"patient": "id", "primary": "dx1", "any": "dx1..dx2"}
    X = read_events(claims, modes, parts=[["primary"], ["any"]]).X
    assert [list(part.labels[1]) for part in X.parts] == [["E11"], ["E11", "J45"]]
    assert [part.counts.tolist() for part in X.parts] == [[1], [1, 1]]


@pytest.mark.parametrize("n_cached", [1, 3, 100])
def test_later_chunks_are_read_alike_whatever_the_cache_holds(monkeypatch, n_cached):
    frames = [
        {"id": ["a", "b", None, "c"], "dx": ["250.0", "nan", "1", "7"]},
        {"id": ["c", "a", "b", "d"], "dx": [250.0, float("nan"), 1.0, 7.5]},
        {"id": ["d", "b", "a", "c"], "dx": [7, 250, 1, 7]},
    ]
    expected = read_events(frames, ["id", "dx"]).X
    monkeypatch.setattr("tagited.io.cells.scan.CHUNK_ROWS", 1)
    monkeypatch.setattr("tagited.io.cells.numbering.MAX_CACHED_CELLS", n_cached)
    X = read_events(frames, ["id", "dx"]).X
    assert list(X.labels[1]) == list(expected.labels[1]) == ["1", "7", "7.5", "250", "250.0", "nan"]
    assert_array_equal(X.code_totals().toarray(), expected.code_totals().toarray())
