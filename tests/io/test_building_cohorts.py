import datetime
import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tagited.io import (
    Dates,
    Events,
    Outcome,
    SameVisit,
    Table,
    TableError,
    WithinDays,
    build_cohort,
)
from tagited.io.cohorts import pairing

INDEX = datetime.date(2020, 6, 30)
NAN = np.nan
RULES = [
    *(SameVisit(unit) for unit in ["pair", "visit", "patient"]),
    *(WithinDays(2, unit) for unit in ["pair", "day", "patient"]),
]


def day(offset):
    return INDEX + datetime.timedelta(int(offset))


def cells(X):
    names = zip(*(X.labels[m][X.coords[:, m]] for m in range(X.ndim)), strict=True)
    return dict(zip(names, X.counts, strict=True))


def events(rows, mode="code"):
    """Rows are (patient, days from the index date, code, visit)."""
    frame = pd.DataFrame([(p, day(t), *rest) for p, t, *rest in rows])
    frame.columns = ["id", "date", mode, "visit"][: frame.shape[1]]
    return Events(frame, patient="id", date="date", codes=mode, visit="visit")


def dates(offsets, **options):
    frame = pd.DataFrame([(p, day(t)) for p, t in offsets], columns=["id", "date"])
    return Dates(frame, patient="id", date="date", **options)


def random_rows(rng, n, days, size=5):
    columns = [rng.integers(*span, size=n).tolist() for span in [[size], days, [size], [size]]]
    return [(f"p{p}", t, f"c{c}", v or None) for p, t, c, v in zip(*columns, strict=True)]


def test_the_observation_window_ends_on_the_index_date():
    rows = [("a", t, str(t)) for t in (-10, -9, 0, 1)] + [("old", -10, "x"), ("new", 1, "x")]
    cohort = build_cohort(events(rows), index_date="2020-06-30", observation_days=10)
    assert cells(cohort.X) == {("a", "-9"): 1, ("a", "0"): 1}
    assert (cohort.X.shape, cohort.targets) == ((1, 2), {})
    text = str(cohort.account)
    assert "2 rows left out: after the index date (1 patient left with no event)" in text
    assert "2 patients removed" in text


def test_rows_about_no_one_are_left_out_of_every_table():
    stray = [("Total", 9, 1), ("", 9, 1), ("id", 9, 1)]
    source = events([("a", 0, "x"), *((p, 0, "x") for p, *_ in stray)])
    assert build_cohort(source, index_date=INDEX, observation_days=1).ids.tolist() == ["a"]
    assert outcome_of([("b", 9, 1), *stray], day(15)).values.tolist() == [0, 1, 0, 0, 0]


def test_an_index_date_for_each_patient():
    rows = [("a", 0, "x"), ("a", 5, "y"), ("b", 5, "y"), ("c", 0, "x")]
    index = [("a", 0), ("b", 5), ("quiet", 0), ("a", 9)]
    cohort = build_cohort(events(rows), index_date=dates(index, pick="first"), observation_days=9)
    assert cells(cohort.X) == {("a", "x"): 1, ("b", "y"): 1}
    assert cohort.ids.tolist() == ["a", "b", "quiet"]
    assert cohort.account.left_out["the patient has no index date"] == 1
    with pytest.raises(TableError, match="row 4: date '2020-07-09' conflicts with '2020-06-30'"):
        build_cohort(events(rows), index_date=dates(index), observation_days=9)


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_pairing_matches_a_double_loop(rule, seed, monkeypatch):
    monkeypatch.setattr(pairing, "PAIRS_PER_BLOCK", 7)
    rng = np.random.default_rng(seed)
    left = random_rows(rng, 80, (-25, 5))
    right = random_rows(rng, 60, (-25, 5))
    units = set()
    for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
        near = abs(a[1] - b[1]) <= 2 if isinstance(rule, WithinDays) else a[3] and a[3] == b[3]
        if a[0] == b[0] and near and -20 < a[1] <= 0 and -20 < b[1] <= 0:
            unit = {"pair": (i, j), "visit": a[3], "day": a[1], "patient": None}[rule.unit]
            units.add(((a[0], a[2], b[2]), unit))
    tables = [events(left, "dx"), events(right, "rx")]
    X = build_cohort(tables, pairing=rule, index_date=INDEX, observation_days=20).X
    assert cells(X) == Counter(cell for cell, _ in units)


@pytest.mark.parametrize("rule", [None, *RULES], ids=str)
@pytest.mark.parametrize("index", [INDEX, dates([(f"p{i}", -i) for i in range(7)])])
def test_events_after_the_index_date_change_nothing(rule, index):
    rng = np.random.default_rng(0)
    past = [random_rows(rng, 50, (-15, 1), size=8) for _ in range(2)]
    future = [random_rows(rng, 300, (1, 3), size=12) for _ in range(2)]
    results = []
    for left, right in (past, [b + a for a, b in zip(past, future, strict=True)]):
        tables = [events(left, "dx"), events(right, "rx")][: 2 if rule else 1]
        X = build_cohort(
            tables, pairing=rule, index_date=index, observation_days=20, min_patients=2
        ).X
        results.append((cells(X), [names.tolist() for names in X.labels]))
    assert results[0][0]
    assert results[0] == results[1]


def test_order_comes_from_dates_not_visit_ids():
    left = events([("a", -1, "past", 9), ("a", 1, "future", 1)], "dx")
    right = events([("a", -1, "x", 9), ("a", -1, "y", 1)], "rx")
    cohort = build_cohort(
        [left, right], pairing=SameVisit("visit"), index_date=INDEX, observation_days=9
    )
    assert cells(cohort.X) == {("a", "past", "x"): 1}
    assert cohort.account.left_out == {"after the index date": 1, "nothing to pair with": 1}


@pytest.mark.parametrize("absent", [None, "", "NULL", "NA", "\\N", "0"])
def test_missing_visit_ids_never_pair(absent):
    rows = [("a", 0, "x", absent), ("a", 0, "y", "1")]
    tables = [events(rows, "dx"), events(rows, "rx")]
    cohort = build_cohort(tables, pairing=SameVisit("pair"), index_date=INDEX, observation_days=9)
    assert cells(cohort.X) == {("a", "y", "y"): 1}
    assert cohort.account.left_out == {"no visit": 2}


def test_a_visit_counts_once_after_the_rollup():
    left = events([("a", 0, "250.0", 1), ("a", 0, "250.1", 1)], "dx")
    X = build_cohort(
        [left, events([("a", 0, "x", 1)], "rx")],
        pairing=SameVisit("visit"),
        index_date=INDEX,
        observation_days=1,
        rollup={"dx": 3},
    ).X
    assert cells(X) == {("a", "250", "x"): 1}


def outcome_of(rows, follow_up_end, amount=None, **table_options):
    frame = pd.DataFrame([(p, day(t), n) for p, t, n in rows], columns=["id", "date", "cost"])
    return build_cohort(
        events([(patient, 0, "x") for patient in "abcde"]),
        index_date=INDEX,
        observation_days=1,
        outcome=Outcome(Table(frame, **table_options), patient="id", date="date", amount=amount),
        gap_days=5,
        prediction_days=10,
        follow_up_end=follow_up_end,
    ).targets["outcome"]


def test_the_prediction_window_follows_the_gap():
    rows = [("a", 5, 1), ("b", 6, 2), ("b", 15, 4), ("c", 16, 8), ("d", 9, None), ("z", 9, 1)]
    assert outcome_of(rows, day(15)).values.tolist() == [0, 1, 0, 1, 0]
    assert_array_equal(outcome_of(rows, day(15), "cost").values, [0, 6, 0, NAN, 0])
    assert outcome_of(rows, day(15), where={"cost": 4}).values.tolist() == [0, 1, 0, 0, 0]


def test_short_follow_up_is_unknown_not_negative():
    rows = [("a", 7, 3), ("d", 7, 3)]
    ends = dates([("a", 14), ("b", 14), ("c", 15), ("d", 99)])
    assert_array_equal(outcome_of(rows, ends).values, [1, NAN, 0, 1, NAN])
    assert_array_equal(outcome_of(rows, ends, "cost").values, [NAN, NAN, 0, 3, NAN])
    assert_array_equal(outcome_of(rows, day(14)).values, [1, NAN, NAN, 1, NAN])


def test_a_later_period_does_not_cover_a_lapse():
    periods = [("a", -9, 8), ("a", 12, 99), ("b", -99, -50), ("b", -9, 99)]
    frame = pd.DataFrame([(p, day(s), day(e)) for p, s, e in periods], columns=["id", "from", "to"])
    target = outcome_of([("a", -1, 0)], Dates(frame, patient="id", start="from", date="to"))
    assert_array_equal(target.values[:2], [NAN, 0])


def on_the_day(spellings, **options):
    table = Table({"id": list(map(str, range(len(spellings)))), "date": spellings}, **options)
    source = Events(table, patient="id", date="date", codes={"code": "date"})
    return build_cohort(source, index_date="2024-03-01", observation_days=1).ids.tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        ["2024-03-01", "2024/3/1", "20240301", "2024-03-01T23:59:59.5Z", "2024-03-01 0:00+09:00"],
        ["1 Mar 2024", "01MAR2024:10:00:00", "March 1, 2024", "1-mar-2024", "2024-Mar-01"],
        ["01/03/2024", "1.3.2024 14:00", "31/01/2024"],
        ["3/1/2024 2:00 PM", "03-01-2024", "1/31/2024"],
    ],
)
def test_date_spellings(spellings):
    assert on_the_day(spellings) == [str(i) for i, s in enumerate(spellings) if "31/" not in s]


def test_timestamps_keep_their_local_day():
    times = pd.to_datetime(["2024-03-01 23:30", "2024-03-02 00:30"]).tz_localize("Asia/Tokyo")
    assert on_the_day(times) == ["0"]


@pytest.mark.parametrize(
    ("spellings", "message"),
    [
        (["2024-03-01", "01/03/2024"], "row 2: date '01/03/2024' is ambiguous.*dayfirst"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "row 3: .* does not have the day first"),
        (["2024-02-30"], "row 1: date '2024-02-30' is not a date"),
        (["01/03/24"], "four-digit year"),
        (["45352"], "spreadsheet's day number"),
    ],
)
def test_unclear_dates_are_refused(spellings, message):
    with pytest.raises(TableError, match=message):
        on_the_day(spellings)


def test_dayfirst_settles_an_ambiguous_date():
    assert on_the_day(["01/03/2024", "03/01/2024"], dayfirst=True) == ["0"]
    assert on_the_day(["01/03/2024", "03/01/2024"], dayfirst=False) == ["1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index_date": "01/02/2020"}, "must be a date"),
        ({"index_date": dates([("a", 0)], pick="last")}, "what happens after it"),
        ({"index_date": "1990-01-01"}, "no events.*after the index date.*run from 2020-06-30 to"),
        ({"observation_days": 0}, "observation_days"),
        ({"gap_days": -1}, "gap_days"),
        ({"pairing": SameVisit("pair")}, "exactly two for a pairing"),
        ({"outcome": Outcome({}, patient="id", date="date")}, "prediction_days"),
        ({"outcome": Outcome({}, patient="id", date="date"), "prediction_days": 1}, "follow_up"),
        ({"rollup": {"other": 3}}, "roll-up names 'other'"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        build_cohort(
            events([("a", 0, "x")]), **{"index_date": INDEX, "observation_days": 1} | options
        )


TOO_MANY_PAIRS = """
import resource
from tagited.io import Events, SameVisit, build_cohort

def build(n):
    table = {"id": [1] * n, "date": ["2020-01-01"] * n, "code": list(range(n))}
    sides = [Events(table, patient="id", date="date", codes={m: "code"}, visit="id") for m in "ab"]
    build_cohort(sides, pairing=SameVisit("pair"), index_date="2020-01-01", observation_days=1)

build(2)  # threads and allocators reserve their address space on first use
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
build(50_000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_too_many_pairs_are_refused_under_a_memory_cap():
    child = subprocess.run([sys.executable, "-c", TOO_MANY_PAIRS], capture_output=True, text=True)
    assert "2,500,000,000 pairs, above the limit of 1,000,000,000" in child.stderr
