"""Flags and exclusions in `tagited cohort`."""

from pathlib import Path

import pandas as pd
import pytest

COHORT = "cohort --index-date 2023-12-31 --observation-days 365 --out out --events visits.csv"
DATED = "patient=id date=day"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_visits(insulin, statin):
    """Write two visits of a and one of b, and then one of b after the index date."""
    days = ["2023-03-01", "2023-04-01", "2023-05-01", "2024-02-01"]
    visits = pd.DataFrame({"id": [*"aabb"], "day": days, "insulin": insulin, "statin": statin})
    visits.to_csv("visits.csv", index=False)


def read_counts():
    return pd.read_csv("out/events.csv", index_col=["id", "drug"])["count"].to_dict()


def test_each_flag_is_a_code(tagited):
    write_visits(insulin=["yes", "yes", "no", "yes"], statin=[0, 1, 1, 1])
    tagited(f"{COHORT} {DATED} flags=drug:insulin..statin")
    assert read_counts() == {("a", "insulin"): 2, ("a", "statin"): 1, ("b", "statin"): 1}


def test_only_the_values_named_as_yes_count(tagited):
    write_visits(insulin=["Up", "Down", "Steady", "Up"], statin=["No", "Steady", "Down", "Up"])
    tagited(f"{COHORT} {DATED} flags=drug:insulin..statin yes=Up,Down")
    assert read_counts() == {("a", "insulin"): 2, ("b", "statin"): 1}


def test_counted_flags_add_up_and_are_refused_unless_declared(tagited):
    write_visits(insulin=[3, 4, 0, 9], statin=[0, 1, 2, 9])
    command = f"{COHORT} {DATED} flags=drug:insulin..statin"
    assert "insulin" in tagited(command, status=1).err
    tagited(f"{command} counted=yes")
    assert read_counts() == {("a", "insulin"): 7, ("a", "statin"): 1, ("b", "statin"): 2}


@pytest.mark.parametrize(("days", "kept"), [("days=30", "bcd"), ("days=31", "cd"), ("", "cd")])
def test_an_exclusion_looks_back_so_many_days_including_the_index_date(tagited, days, kept):
    visits = pd.DataFrame({"id": [*"abcd"], "day": "2023-06-01", "drug": "insulin"})
    visits.to_csv("visits.csv", index=False)
    Path("stays.csv").write_text("id,day\na,2023-12-02\nb,2023-12-01\nc,2024-01-01\n")
    tagited(f"{COHORT} {DATED} codes=drug --exclude stays.csv {DATED} {days}")
    assert pd.read_csv("out/events.csv").id.tolist() == [*kept]
