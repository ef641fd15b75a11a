"""A row that lacks one of its linked codes is no cell, but its other codes still count."""

import numpy as np
import pandas as pd
import pytest
from cohorts import crossed_table
from numpy.testing import assert_allclose, assert_array_equal

from tagited import TaGiTeDClassifier
from tagited._tensor.count_tensor import CountTensor
from tagited.io import Events, SameVisit, Table, TableError, build_cohort, read_events

MODES = ["id", "dx", "rx"]


def fitted(events, **options):
    cohort = read_events(events, MODES, **options).with_labels(crossed_table(1500)[1], "y")
    return TaGiTeDClassifier().fit(cohort.X, cohort.targets["y"].values), cohort.X


@pytest.mark.parametrize(
    "options", [{}, {"min_patients": 60}, {"rollup": {"rx": {"Digoxin": None}}}]
)
def test_the_diagnoses_of_a_patient_without_drugs_count(options):
    events = crossed_table(1500)[0]
    model, X = fitted(events, **options)
    assert (model.pairs_, X[::3].nnz) == ("crossed", 0)
    assert [len(factor) for factor in model.factors_] == list(X.shape)
    assert_allclose(model.transform(X), model.factors_[0] * model.transform(X).sum(axis=0))
    assert model.transform(X[::3]).any(axis=1).mean() > 0.8
    risks = model.predict_proba(X)[:, 1]
    assert np.corrcoef(risks[::3], crossed_table(1500)[1].y[::3])[0, 1] > 0.3

    # Alone, and with the codes as the table has them
    patient = 3 * int(risks[::3].argmax())
    rows = events[events.id == X.ids[patient]]
    alone = read_events(rows, MODES, parts=[MODES[1:]]).X
    assert_allclose(model.predict_proba(alone)[:, 1], risks[patient])
    assert str(model.reasons(alone, top=9)).count("0 medicines") <= 1


@pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")
def test_an_absent_drug_loads_like_an_unknown_one():
    events = crossed_table(1500)[0]
    model, X = fitted(events)
    unknown = read_events(events.fillna("new"), MODES).X.reindex(X.ids)
    assert_allclose(model.set_params(allow_drift=True).transform(unknown), model.transform(X))


def test_they_survive_writing_slots_and_a_stated_system(tmp_path):
    events = crossed_table(1500)[0]
    model, X = fitted(events)
    read_events(events, MODES).write(tmp_path / "events.csv")
    slots = {"id": "id", "dx": ["dx", "second"], "rx": "rx"}
    for again in (
        read_events(tmp_path / "events.csv", MODES, "count").X,
        read_events(events.assign(second=None), slots).X,
        X.with_systems({"dx": "ICD-10-CM"}),
    ):
        assert_array_equal(model.transform(again.reindex(X.ids)), model.transform(X))


def test_an_outer_join_may_leave_their_count_empty():
    events = {"id": [1, 2, 3], "dx": ["a", "a", "a"], "rx": ["x", None, None], "n": [2, None, 5]}
    cohort = read_events(events, MODES, "n")
    assert cohort.account.left_out == {"no rx": 2}
    assert "5 events set aside for lack of a code" in str(cohort.account)


def test_rows_with_nothing_to_pair_with_are_set_aside_too():
    def table(mode, rows):
        frame = pd.DataFrame(rows, columns=["id", "visit", mode]).assign(day="2020-01-01")
        return Events(frame, patient="id", date="day", visit="visit", codes=mode)

    tables = [table("dx", [("a", 1, "I50"), ("b", 2, "I50")]), table("rx", [("a", 1, "x")])]
    cohort = build_cohort(
        tables, pairing=SameVisit("visit"), index_date="2020-01-01", observation_days=1
    )
    assert cohort.X.events.tolist() == [1, 0]
    assert "1 event set aside" in str(cohort.account)


def test_a_second_table_in_one_file_is_refused(tmp_path):
    (tmp_path / "two.csv").write_text("id,dx\n1,I10\n\nid,procedure\n1,P1\n")
    with pytest.raises(TableError, match="header of a second table"):
        read_events(tmp_path / "two.csv", ["id", "dx"])


def test_codes_between_spaces_are_not_one_code():
    table = {"id": [1, 2], "dx": ["I10 I50.9", "I50.9"], "rx": ["x", "x"]}
    with pytest.raises(TableError, match="looks like several codes"):
        read_events(Table(table, where={"dx": "I50*"}), ["id", "rx"])


@pytest.mark.parametrize("values", [pd.date_range("2020", periods=2), pd.to_timedelta([1, 2], "D")])
def test_dates_and_durations_are_no_categories(values):
    cohort = read_events({"id": [1, 2], "dx": ["a", "b"]}, ["id", "dx"])
    table = pd.DataFrame({"id": [1, 2], "when": values})
    for join in (cohort.with_covariates, cohort.with_labels):
        with pytest.raises(TableError, match="dates or durations"):
            join(table, "when")


@pytest.mark.parametrize(
    "months",
    [
        np.array(["2020-03", "2021-03"], "M8[M]"),
        pd.Series(pd.PeriodIndex(["2020-03", "2021-03"], freq="M")),
        ["2020-03-UN", "2021-UNK-UNK"],
    ],
)
def test_whole_months_in_any_type(months):
    events = Events(
        {"id": [1, 2], "dx": ["a", "b"], "day": months}, patient="id", date="day", codes="dx"
    )
    assert build_cohort(events, index_date="2020-12-31", observation_days=366).ids.tolist() == ["1"]


@pytest.mark.parametrize("unit", ["M8[ns]", "m8[ns]", "M8[D]"])
def test_numpys_dates_are_no_numbers(unit):
    X = CountTensor([[0, 0], [1, 0]], [1, 1])
    with pytest.raises(ValueError, match="dates or durations"):
        X.with_covariates({"when": np.array([10**4, 2 * 10**4]).astype(unit)})
