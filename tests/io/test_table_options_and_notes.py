"""Placeholder dates, lists in a range of columns, cohorts' notes, and files that cannot be read."""

import zipfile
from datetime import date, datetime

import pyarrow as pa
import pytest

from tagited import CountTensor
from tagited.io import Dates, Events, Table, TableError, build_cohort, read_events

MODES = ["id", "dx"]


def counts_of(X):
    return {(X.ids[p], X.labels[1][c]): n for (p, c), n in zip(X.coords, X.counts, strict=True)}


@pytest.mark.parametrize("kind", [date, datetime])
@pytest.mark.parametrize(
    ("missing", "patients"), [(["1900-01-01"], ["a"]), (["?"], ["a", "b"])], ids=["date", "word"]
)
def test_a_placeholder_in_a_typed_column_of_dates_is_an_empty_cell(kind, missing, patients):
    events = {"id": ["a", "b"], "day": ["2023-06-01", "2023-06-01"], "dx": ["x", "y"]}
    starts = pa.table({"id": ["a", "b"], "day": [kind(2023, 12, 31), kind(1900, 1, 1)]})
    cohort = build_cohort(
        [Events(events, patient="id", date="day", codes="dx")],
        index_date=Dates(Table(starts, missing=missing), patient="id", date="day"),
        observation_days=365,
    )
    assert cohort.ids.tolist() == patients


def test_each_column_of_a_range_may_list_several_codes():
    claims = {"id": ["a", "b"], "dx1": ["E11;I10", "J45"], "dx2": ["I10", "E11; N18"]}
    table = Table(claims, split={"dx1..dx2": ";"})
    X = read_events(table, {"id": "id", "dx": "dx1..dx2"}).X
    assert counts_of(X) == {
        ("a", "E11"): 1,
        ("a", "I10"): 2,
        ("b", "E11"): 1,
        ("b", "J45"): 1,
        ("b", "N18"): 1,
    }


def write_cohort(path, patient, **options):
    events = {"id": [patient, patient], "dx": ["E11.9", "E11.65"]}
    read_events(events, MODES, **options).write(path)


def test_written_cohorts_whose_notes_agree_are_read_as_one(tmp_path):
    options = {"rollup": {"dx": 3}, "systems": {"dx": "ICD-10-CM"}}
    write_cohort(tmp_path / "north.csv", "a", **options)
    write_cohort(tmp_path / "south.csv", "b", **options)
    cohort = read_events(str(tmp_path / "*.csv"), MODES, "count")
    cohort.write(tmp_path / "both.csv")
    assert counts_of(cohort.X) == {("a", "E11"): 2, ("b", "E11"): 2}
    notes = (tmp_path / "both.csv.notes.json").read_text()
    assert notes == (tmp_path / "north.csv.notes.json").read_text()


@pytest.mark.parametrize(
    "options",
    [{"rollup": {"dx": 2}}, {"rollup": {"dx": 3}, "systems": {"dx": "ICD-10-CM"}}],
    ids=["roll-up", "system"],
)
def test_written_cohorts_whose_notes_differ_are_refused(tmp_path, options):
    write_cohort(tmp_path / "north.csv", "a", rollup={"dx": 3})
    write_cohort(tmp_path / "south.csv", "b", **options)
    with pytest.raises(TableError, match=r"north.* and .*south.* different roll-ups or systems"):
        read_events([tmp_path / "north.csv", tmp_path / "south.csv"], MODES, "count")


@pytest.mark.parametrize(
    "notes",
    ['{"rollups": {"dx"', "[]", '{"other": 1}', '{"rollups": 3}', '{"rollups": {"dx": [0]}}'],
)
def test_damaged_notes_are_refused_by_name(tmp_path, notes):
    write_cohort(tmp_path / "north.csv", "a", rollup={"dx": 3})
    (tmp_path / "north.csv.notes.json").write_text(notes)
    with pytest.raises(TableError, match=r"north\.csv\.notes\.json is not a cohort's notes"):
        read_events(tmp_path / "north.csv", MODES, "count")


def test_an_archive_with_a_password_must_be_unpacked_first(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as archive:
        archive.writestr("events.csv", "id,dx\na,E11\n")
        archive.getinfo("events.csv").flag_bits |= 1  # marks it as encrypted
    with pytest.raises(TableError, match=r"locked\.zip.* must be unpacked first: .*password"):
        read_events(tmp_path / "locked.zip", MODES)


def test_an_unknown_encoding_is_named_with_the_file(tmp_path):
    (tmp_path / "events.csv").write_text("id,dx\na,E11\n")
    with pytest.raises(TableError, match=r"events\.csv cannot be read: unknown encoding: cp99"):
        read_events(Table(tmp_path / "events.csv", encoding="cp99"), MODES)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([["a", "b", "b"], ["x", "y", "z"]], "Mode 'id' has the label 'b' more than once"),
        ([["a", "b", "c"], ["x", "y", "x"]], "Mode 'dx' has the label 'x' more than once"),
    ],
)
def test_a_tensor_refuses_a_label_that_is_given_twice(labels, message):
    with pytest.raises(ValueError, match=message):
        CountTensor([[0, 0], [2, 2]], [1, 1], labels=labels, modes=MODES)
