"""One value may have several spellings, and every route and every join must see one value."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from routes import COLUMNS, OUTCOMES, ROUTES, contents, random_cohort

from tagited import CountTensor
from tagited.io import (
    Dates,
    Events,
    Outcome,
    SameVisit,
    Table,
    TableError,
    build_cohort,
    read_code_map,
    read_events,
)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(3))
def test_every_route_gives_one_tensor_and_one_set_of_outcomes(tmp_path, route, seed):
    events, patients, expected = random_cohort(seed)
    events, patients = (
        ROUTES[route](t, tmp_path / str(i)) for i, t in enumerate([events, patients])
    )
    cohort = read_events(events, COLUMNS, "n", rollup={"dx": 3}).with_labels(patients, OUTCOMES)
    assert contents(cohort.X, cohort.targets) == expected
    assert cohort.ids.tolist() == sorted(expected[1], key=int)
    assert cohort.X.labels[2].tolist() == ["7", "80", "1503297"]
    assert [target.kind for target in cohort.targets.values()] == [
        "binary",
        "numeric",
        "multiclass",
    ]


@pytest.mark.parametrize(
    "route", [r for r in ROUTES if r.startswith(("pandas", "polars", "arrow"))]
)
def test_from_frame_gives_the_readers_tensor(route):
    rows = [row for row in zip(*random_cohort(0)[0].values(), strict=True) if None not in row]
    frame = ROUTES[route](
        dict(zip([*COLUMNS, "n"], map(list, zip(*rows, strict=True)), strict=True)), None
    )
    ours = CountTensor.from_frame(frame, COLUMNS, "n")
    theirs = read_events(frame, COLUMNS, "n").X
    assert_array_equal(ours.coords, theirs.coords)
    assert contents(ours, {}) == contents(theirs, {})
    assert list(map(str, ours.ids)) == theirs.ids.tolist()


def ids_of(ids):
    return read_events({"id": ids, "code": ["x"] * len(ids)}, ["id", "code"]).ids.tolist()


def test_whole_numbers_sort_as_numbers_and_other_ids_as_text():
    assert ids_of(["10", "9", "-20", "-3", "1"]) == ["-20", "-3", "1", "9", "10"]
    assert ids_of([2**62 + 1, 2**62]) == [str(2**62), str(2**62 + 1)]
    for ids in (["p1", "p10", "p2"], ["0012", "00ab", "12e4", "9000", "a000"]):
        assert ids_of(ids[::-1]) == ids


def test_other_types_of_id():
    for ids in (
        pa.array([2**63 + 1, 2**63 + 2, 5], pa.uint64()),
        pa.array([bytes(range(240, 256))], pa.uuid()),
    ):
        X = CountTensor.from_frame(pa.table({"id": ids, "dx": ["x"] * len(ids)}), ["id", "dx"])
        assert list(map(str, X.ids)) == ids_of(ids)
    assert ids_of(pa.array([uuid.UUID(int=1).bytes], pa.uuid())) == [str(uuid.UUID(int=1))]
    assert ids_of(["1.2345678E7", "1e+05", "12.1", "Nan"]) == ["12.1", "100000", "12345678", "Nan"]


@pytest.mark.parametrize("nobody", ["NULL", "NA", "\\N", "nan", "None", "#N/A"])
def test_a_missing_id_is_no_patient(nobody):
    assert ids_of(["1", nobody, nobody]) == ["1"]
    with pytest.raises(ValueError, match=r"row 2: id .* is no value"):
        CountTensor.from_frame(pd.DataFrame({"id": ["1", nobody], "dx": "x"}), ["id", "dx"])


@pytest.mark.parametrize(
    "ids",
    [
        ["1.23457E+11", "1.23458E+11"],
        ["1.23457e+06"],
        ["1.23457E11"],
        ["1.23457e11"],
        ["1,23457E+11"],
        ["1.2345678901234568e+17"],
        np.array([2.0**53 + 2]),
        np.array([20_000_001], np.float32),
        [f"{123456789012340 + i}000" for i in range(5)],
    ],
)
def test_ids_that_lost_digits_are_refused(ids):
    with pytest.raises(TableError, match=r"row 1: id .* has lost digits"):
        ids_of(ids)
    with pytest.raises(ValueError, match="has lost digits"):
        CountTensor.from_frame(pd.DataFrame({"id": ids, "dx": "x"}), ["id", "dx"])


JOINS = ["index", "medicines", "outcome", "follow-up", "labels", "covariates", "side", "visit"]


def joined(join, patient_id, others):
    """Return what the patient and the visit one way get, when one table spells them as `others`."""

    def table(name, **columns):
        ids = [*(others if name == join else [patient_id]), "1000"]
        visits = [*(others if (name, join) == ("medicines", "visit") else [patient_id]), "1000"]
        ids = [patient_id] * (len(visits) - len(ids)) + ids
        return pd.DataFrame({"id": ids, "day": "2023-06-01", **columns}).assign(
            visit=visits[: len(ids)] if len(visits) == len(ids) else patient_id
        )

    where = {"patient": "id", "date": "day"}
    cohort = build_cohort(
        [
            Events(table("diagnoses", dx="a"), visit="visit", codes="dx", **where),
            Events(table("medicines", rx="p"), visit="visit", codes="rx", **where),
        ],
        pairing=SameVisit("visit"),
        index_date=Dates(table("index"), **where),
        observation_days=9,
        outcome=Outcome(table("outcome", day="2023-06-02"), amount=None, name="y", **where),
        prediction_days=9,
        follow_up_end=Dates(table("follow-up", day="2024-01-01"), **where),
    )
    side = read_events(table("side", test="t"), ["id", "test"])
    with_side = read_events(table("diagnoses", dx="a"), ["id", "dx"]).with_side(side).X
    cohort = cohort.with_labels(table("labels", z=1), "z")
    X = cohort.with_covariates(table("covariates", age=5), "age").X
    columns = [X.events, X.covariates["age"], with_side.events * with_side.side.events]
    return [column.tolist() for column in [*columns, *(t.values for t in cohort.targets.values())]]


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(
    ("patient_id", "other"), [("501", "501.0"), ("0098", "98"), ("ab7", "AB7")]
)
def test_every_join_finds_another_spelling(join, patient_id, other):
    assert joined(join, patient_id, [other]) == [[1, 1], [5, 5], [1, 1], [1, 1], [1, 1]]


@pytest.mark.parametrize("join", JOINS)
def test_every_join_refuses_an_ambiguous_spelling(join):
    with pytest.raises(TableError, match="They may be one or two"):
        joined(join, "0098", ["98", "098"])


def test_ids_that_differ_only_in_spelling_can_be_different_patients():
    cohort = read_events({"id": ["7", "007", "aB", "Ab", "cD"], "dx": list("xxxxx")}, ["id", "dx"])
    labelled = cohort.with_labels({"id": ["007", "7", "Ab", "aB", "Cd"], "y": [1, 0, 1, 0, 1]}, "y")
    values = dict(zip(labelled.ids, labelled.targets["y"].values.tolist(), strict=True))
    assert str(values) == "{'007': 1.0, '7': 0.0, 'Ab': 1.0, 'Cd': 1.0, 'aB': 0.0, 'cD': nan}"


def chosen(values, wanted):
    table = Table({"id": range(len(values)), "kind": values}, where={"kind": wanted})
    return read_events(table, ["id", "kind"]).ids.tolist()


def test_where_matches_any_spelling_but_no_other_code():
    assert chosen(["9201.0", "9202", "9201"], [9201, 262]) == ["0", "2"]
    assert chosen([9201, 9202], 9201.0) == chosen([True, False], True) == ["0"]
    assert chosen(["Inpatient", "INPATIENT ", "other"], "inpatient") == ["0", "1"]
    assert chosen(["0389", "389"], "389") == chosen(["250.00", "250.0"], "250.0") == ["1"]


def test_a_where_that_matches_no_row_is_refused_with_the_values():
    with pytest.raises(TableError, match="no row with kind IP: kind holds 'inpatient', 'other'"):
        chosen(["other", "inpatient"], "IP")
    with pytest.raises(TableError, match="no row with kind emergancy"):
        chosen(["emergency", "inpatient"], ["inpatient", "emergancy"])
    assert chosen(["outpatient", "emergency"], ["inpatient", "emergency"]) == ["1"]


def test_a_code_map_keeps_codes_that_look_like_totals_or_headers():
    table = {"code": ["SUM", "Total", "code", "code"], "group": ["a", "b", "c", "group"]}
    assert read_code_map(table, value="group") == {"SUM": "a", "Total": "b", "code": "c"}


@pytest.mark.parametrize(
    ("codes", "groups"),
    [
        (["E9342", "E935.2", "E8497", "V5861", "4019"], ["401", "E849", "E934", "E935", "V58"]),
        (["E119", "E876", "E8352", "E009", "I10"], ["E00", "E11", "E83", "E87", "I10"]),
    ],
)
def test_only_an_icd_9_e_code_keeps_four_characters(codes, groups):
    table = {"id": [1] * 5, "day": ["2020-01-01"] * 5, "dx": codes}
    assert read_events(table, ["id", "dx"], rollup={"dx": 3}).X.labels[1].tolist() == groups
    events = Events(table, patient="id", date="day", codes="dx")
    cohort = build_cohort(events, index_date="2020-01-01", observation_days=1, rollup={"dx": 3})
    assert cohort.X.labels[1].tolist() == groups


def test_a_table_that_gives_no_event_is_refused_unless_it_is_ids_alone():
    with pytest.raises(TableError, match=r"no events.*because: fewer than 11 patients have the dx"):
        read_events({"id": [1, 2], "dx": ["a", "b"]}, ["id", "dx"], min_patients=11)
    assert read_events({"id": [1, 2], "dx": ["", ""]}, ["id", "dx"]).X.shape == (2, 0)
