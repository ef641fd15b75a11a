"""Times of day, zones, and periods of enrolment."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tagited.io import Dates, Events, Outcome, TableError, build_cohort

WHERE = {"patient": "id", "date": "at"}


def sides(index, times, **options):
    """Return which of the times are features, and which are outcomes, in windows of two days."""
    table = pd.DataFrame({"id": range(len(times)), "at": times, "code": "x"})
    cohort = build_cohort(
        Events(table, codes="code", **WHERE),
        index_date=Dates(table.assign(at=index), **WHERE),
        observation_days=2,
        outcome=Outcome(table, **WHERE),
        prediction_days=2,
        follow_up_end="2030-01-01",
        **options,
    )
    roles = cohort.X.events + 2 * cohort.targets["outcome"].values
    return "".join("-FO?"[int(role)] for role in np.nan_to_num(roles, nan=3))


CLOCKS = ["03-08 09:30", "03-08 09:31", "03-10 09:30", "03-10 09:31", "03-12 09:30", "03-12 09:31"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times,
        lambda times: times.strftime("%Y-%m-%dT%H:%M:%S.%f"),
        lambda times: times.strftime("%d %b %Y %I:%M %p"),
        lambda times: pd.Series(list(times.to_pydatetime()), dtype=object),
    ],
)
def test_times_count_where_both_sides_have_them(spell):
    times = pd.to_datetime([f"2021-{clock}" for clock in CLOCKS])
    assert sides("2021-03-10 09:30", spell(times)) == "-FFOO-"
    assert (
        sides("2021-03-10", spell(times)) == sides(times[2].normalize(), spell(times)) == "--FFOO"
    )
    assert sides("2021-03-10 09:30", spell(times.normalize())) == "--??OO"


def test_zones():
    times = ["2021-03-10T14:00Z", "2021-03-10T16:00Z", "2021-03-11T02:00Z"]
    for spelled in (times, pd.to_datetime(times)):
        assert sides("2021-03-10", spelled) == "FFO"
        assert sides("2021-03-10", spelled, timezone="Asia/Tokyo") == "FOO"
        assert sides("2021-03-10", spelled, timezone="America/Chicago") == "FFF"
        assert sides("2021-03-10 10:00-05:00", spelled) == "FOO"
    dates = pd.to_datetime(["2021-03-10", "2021-03-11"], utc=True)  # as databases store dates
    assert sides("2021-03-10", dates, timezone="America/Chicago") == "FO"
    with pytest.raises(ValueError, match="timezone must be"):
        sides("2021-03-10", times, timezone="Mars")


def labels(periods, **options):
    events = {"id": list("abcd"), "at": ["2020-06-01"] * 4, "code": ["x"] * 4}
    cohort = build_cohort(
        Events(events, codes="code", **WHERE),
        index_date="2020-06-30",
        observation_days=365,
        outcome=Outcome(events, **WHERE),
        prediction_days=365,
        follow_up_end=Dates(periods, patient="id", date="end", **options),
    )
    return cohort.targets["outcome"].values


def test_open_periods_run_on_and_adjoining_ones_join():
    periods = [
        ("a", "2019-01-01", None),
        ("b", "2021-01-01", "2021-12-31"),
        ("b", "2020-01-01", "2020-12-31"),
        ("c", "2020-01-01", "2021-02-01"),
        ("c", "2020-03-01", "2020-04-01"),
        ("c", "2021-01-15", None),
        ("d", "2020-01-01", "2020-12-30"),
        ("d", "2021-01-01", None),
    ]
    periods = pd.DataFrame(periods, columns=["id", "start", "end"])
    assert_array_equal(labels(periods, start="start"), [0, 0, 0, np.nan])
    assert_array_equal(labels(periods.iloc[[0, 2]]), [0, np.nan, np.nan, np.nan])


def test_the_end_of_time_in_any_spelling(tmp_path):
    ends = ["9999-12-31", "99991231", "12/31/9999 23:59:59", "infinity"]
    assert labels({"id": list("abcd"), "end": ends}).tolist() == [0] * 4
    table = pa.table({"id": list("abcd"), "end": [datetime.datetime(9999, 12, 31, 23)] * 4})
    path = tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert labels(path).tolist() == [0] * 4


def test_a_missing_date_is_no_open_period():
    visits = pd.DataFrame({"id": list("abcd") * 10, "end": ["2020-06-01"] * 39 + [None]})
    for table in (visits, visits[-4:]):
        with pytest.raises(TableError, match="Set empty to open or missing"):
            labels(table, pick="last")
        assert np.isnan(labels(table, pick="last", empty="missing")).all()
        assert_array_equal(labels(table, pick="last", empty="open"), [np.nan] * 3 + [0])
    never = {"id": ["a", "b"], "start": [None, "2020-01-01"], "end": [None, None]}
    assert_array_equal(labels(never, start="start")[:2], [np.nan, 0])
