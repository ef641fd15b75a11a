"""Competing events, dates that are only a month or a year, and amounts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sksurv.nonparametric import cumulative_incidence_competing_risks

from tagited.io import (
    Dates,
    Events,
    Exclusion,
    Outcome,
    Persons,
    TableError,
    WithinDays,
    build_cohort,
    read_events,
)

NAN = np.nan
KEYS = {"patient": "id", "date": "day"}
INDEX = np.datetime64("2020-01-01")


def dated(days, **columns):
    """A row for each patient whose day is not None. A number counts from the index date."""
    ids = [patient for patient, day in enumerate(days) if day is not None]
    dates = [days[i] if isinstance(days[i], str) else str(INDEX + days[i]) for i in ids]
    return {"id": ids, "day": dates, **columns}


def follow(onsets, deaths=None, ends=None, amounts=None, **options):
    paid = {} if amounts is None else {"paid": amounts}
    return build_cohort(
        Events(dated([-1] * len(onsets), dx=["x"] * len(onsets)), codes="dx", **KEYS),
        observation_days=9,
        outcome=Outcome(dated(onsets, **paid), amount=next(iter(paid), None), **KEYS),
        competing=deaths and Outcome(dated(deaths), **KEYS),
        follow_up_end=Dates(dated(ends), **KEYS) if ends else "2030-01-01",
        **{"index_date": "2020-01-01", "prediction_days": 100} | options,
    )


def test_the_first_of_the_event_and_a_competing_one_counts():
    patients = [
        # the event, death, the end of follow-up; and then the label, the event and its time
        (10, 20, 20, 1, 1, 10),
        (20, 20, 20, 1, 1, 20),
        (None, 20, 20, 0, 2, 20),
        (30, 20, 200, 0, 2, 20),
        (None, 21, 20, 0, 2, 21),
        (None, 60, 20, NAN, 0, 20),
        (None, 101, 101, 0, 0, 100),
        (None, None, 200, 0, 0, 100),
        (None, -5, 200, NAN, 0, NAN),
    ]
    onsets, deaths, ends, labels, events, times = map(list, zip(*patients, strict=True))
    cohort = follow(onsets, deaths, ends)
    target = cohort.targets["outcome"]
    assert_array_equal(target.values, labels)
    assert_array_equal(target.survival["event"], events)
    assert_array_equal(target.survival["time"], times)
    assert "3 patients with a competing event first" in str(cohort.account)
    assert "1 patient with a competing event before the window" in str(cohort.account)


def test_deaths_alone_are_no_censoring_and_end_a_sum():
    assert not follow([10, None, None], [None, 20, None]).targets["outcome"].is_censored
    costs = follow([10, 10, 10], [20, None, 5], [20, 20, 5], amounts=[5, 6, 7]).targets["outcome"]
    assert_array_equal(costs.values, [5, NAN, 7])
    assert follow([10, None]).targets["outcome"].survival["event"].dtype == bool


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("ends_at_death", [False, True])
def test_the_rate_among_the_known_is_aalen_and_johansens(tmp_path, suffix, ends_at_death):
    rng = np.random.default_rng(0)
    onsets, deaths, ends = (np.ceil(rng.exponential(m, 6000)).astype(int) for m in (200, 120, 150))
    cohort = follow(
        np.where(onsets <= np.minimum(ends, deaths), onsets, None).tolist(),
        np.where(deaths <= ends, deaths, None).tolist(),
        (np.minimum(ends, deaths) if ends_at_death else ends).tolist(),
    )
    target = cohort.targets["outcome"]
    _, incidences = cumulative_incidence_competing_risks(
        target.survival["event"], target.survival["time"]
    )
    assert incidences[1, -1] == pytest.approx(0.375 * (1 - np.exp(-100 / 75)), rel=0.05)
    assert np.nanmean(target.values) == pytest.approx(incidences[1, -1], rel=0.02)

    counts = {step.what: step.count for step in cohort.account.steps}
    [n_blanked] = (n for what, n in counts.items() if what.startswith("with the event, set to"))
    assert n_blanked == (~target.labeled & (target.survival["event"] == 1)).sum()
    n_short = (~target.labeled & (target.survival["event"] == 0)).sum()
    assert counts["with too short a follow-up"] == n_short

    paths = tmp_path / f"events{suffix}", tmp_path / f"labels{suffix}"
    cohort.write(*paths)
    again = read_events(paths[0], ["id", "dx"]).with_labels(paths[1], "outcome").targets["outcome"]
    assert_array_equal(again.survival, target.survival)
    assert_array_equal(again.values, target.values)


def test_a_table_of_labels_may_have_a_competing_event():
    cohort = read_events({"id": [1, 2, 3, 4], "dx": [*"abab"]}, ["id", "dx"])
    table = {"id": [1, 2, 3, 4], "status": [0, 1, 2, None], "y": [0, 1, 0, 0], "t": [5, 0, 3, 1]}
    for name, event in (("status", None), ("y", "status")):
        timed = cohort.with_labels(table, name).with_times(table, name, "t", event=event)
        target = timed.with_labels({"id": [4, 9], "other": [0, 1]}, "other").targets[name]
        assert (target.kind, target.values[:3].tolist()) == ("binary", [0, 1, 0])
        assert target.survival["event"].tolist() == [0, 1, 2, 0, 0]
        assert_array_equal(target.survival["time"].round(), [5, 0, 3, NAN, NAN])
    with pytest.raises(TableError, match="must be 0 if censored"):
        cohort.with_labels(table, "t").with_times(table, "t", "y")


def test_a_death_on_the_day_of_a_timed_index_is_no_negative():
    deaths = ["2020-01-01", "2020-01-02", None]
    cohort = follow(deaths, index_date="2020-01-01 14:30")
    assert_array_equal(cohort.targets["outcome"].values, [NAN, 1, 0])
    assert "1 patient with a date that is only partly in the window" in str(cohort.account)
    target = follow([50, None, 50], deaths, index_date="2020-01-01 14:30").targets["outcome"]
    assert_array_equal(target.values, [NAN, 0, 1])


def test_an_outcome_in_a_month_or_a_year_is_known_if_all_of_that_is_on_one_side():
    onsets = ["2019", "2019-12", "Feb 2020", "03/2020", "2020-04", "2020", "2020-01", "2020-05"]
    target = follow(onsets).targets["outcome"]
    assert_array_equal(target.values, [0, 0, 1, 1, NAN, NAN, NAN, 0])
    assert target.survival["time"][2] == 45  # the middle of February
    costs = follow(onsets, amounts=[1] * 8).targets["outcome"]
    assert_array_equal(costs.values, target.values)


def observe(dates, **options):
    events = Events(dated(dates, dx=["x"] * len(dates)), codes="dx", **KEYS)
    return build_cohort(events, **{"index_date": "2023-06-15", "observation_days": 900} | options)


def test_an_event_counts_if_all_of_its_month_or_year_is_observed():
    cohort = observe(["1986", "2020", "2021", "2022---15", "2023-05", "2023-06", "2023-06-15T10"])
    assert cohort.ids.tolist() == ["2", "3", "4", "6"]
    assert cohort.account.left_out == {
        "before the observation window": 1,
        "its month or year is only partly in the observation window": 2,
    }
    assert observe(["2022", "2022-01"], prior_days=365).ids.tolist() == ["1"]


def test_a_month_or_a_year_in_the_other_tables():
    dates = ["2023-01-01"] * 3
    earlier = Exclusion(dated(["2023", "2023-07", "2021"]), days=365, **KEYS)
    assert observe(dates, exclude=earlier).ids.tolist() == ["1", "2"]
    persons = Persons(dated(["1950", "1950-07", "1950-06-16"]), patient="id", birth="day")
    assert observe(dates, persons=persons).X.covariates["age"].tolist() == [73, 72, 72]
    assert_array_equal(follow([1, None], ends=["2020-04"] * 2).targets["outcome"].values, [1, NAN])
    with pytest.raises(TableError, match="row 1: day '2023-06' has no day"):
        observe(dates, index_date=Dates(dated(["2023-06"]), **KEYS))
    with pytest.raises(ValueError, match="must be a date"):
        observe(dates, index_date="2023")
    table = dated(["2023-01-01", "2023-01"], dx=["x", "x"])
    sides = [Events(table, codes={mode: "dx"}, **KEYS) for mode in "ab"]
    window = {"index_date": "2023-06-15", "observation_days": 900}
    assert build_cohort(sides, pairing=WithinDays(1, "day"), **window).X.events.tolist() == [1, 0]


@pytest.mark.parametrize("convert", [str, float, np.float32])
def test_amounts_add_up_exactly(convert):
    amounts = ["100.10", "-60.05", "-40.05", "842.21", "736.11", "-842.21", "-736.11", "0.1", "0.2"]
    claims = {"id": [0] * 7 + [1] * 2, "day": ["2020-02-01"] * 9, "paid": [*map(convert, amounts)]}
    cohort = build_cohort(
        Events(dated([0, 0], dx=["x", "x"]), codes="dx", **KEYS),
        index_date="2020-01-01",
        observation_days=1,
        outcome=Outcome(claims, amount="paid", **KEYS),
        prediction_days=100,
        follow_up_end="2030-01-01",
    )
    assert cohort.targets["outcome"].values.tolist() == [0, 0.3]
