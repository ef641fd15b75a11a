"""A typed cell keeps its type and value, and a container is read whole or not at all."""

import datetime
import io
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

from tagited import PoissonCP
from tagited.io import (
    Events,
    Flags,
    Outcome,
    Table,
    TableError,
    build_cohort,
    read_columns,
    read_events,
)

NAN = np.nan
COHORT = read_events({"id": [1, 2, 3, 4], "dx": [*"abab"]}, ["id", "dx"])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stata(values, labels):
    frame = pd.DataFrame({"id": range(1, len(values) + 1), "v": values})
    pyreadstat.write_dta(frame, "rows.dta", variable_value_labels={"v": labels})
    return "rows.dta"


@pytest.mark.parametrize("missing", [-9, "Refused"])
@pytest.mark.parametrize("positive", [2, "Died"])
def test_a_labelled_class_goes_by_its_number_or_its_label(missing, positive):
    table = Table(stata([1, 2, -9, 1], {1: "Alive", 2: "Died", -9: "Refused"}), missing=[missing])
    target = COHORT.with_labels(table, "v", positive=positive).targets["v"]
    assert_array_equal(target.values, [0, 1, NAN, 0])
    assert target.classes == ("Alive", "Died")


def test_a_surveys_yes_and_no_are_read_by_their_labels():
    path = stata([1, 2, 2, 1], {1: "Yes", 2: "No"})
    assert COHORT.with_labels(path, "v").targets["v"].values.tolist() == [1, 0, 0, 1]
    for yes in (None, 1, "Yes"):
        X = read_events(path, {"id": "id", "dx": Flags("v", yes)}).X
        assert X.events.tolist() == [1, 0, 0, 1]
    for wanted in (2, "no"):
        assert read_events(Table(path, where={"v": wanted}), ["id", "v"]).ids.tolist() == ["2", "3"]
    assert COHORT.with_covariates(path).X.covariates["v"].tolist() == ["Yes", "No", "No", "Yes"]


def test_a_labelled_number_is_the_value_where_a_number_is_wanted():
    path = stata([0, 3, 99, 0], {0: "None", 99: "99 or more"})
    assert COHORT.with_labels(path, "v").targets["v"].values.tolist() == [0, 3, 99, 0]
    assert COHORT.with_covariates(path).X.covariates["v"].tolist() == [0, 3, 99, 0]
    assert COHORT._read_numbers(path, "v").tolist() == [0, 3, 99, 0]
    assert read_events(path, {"p": "id", "c": "id"}, "v").X.events.tolist() == [0, 3, 99, 0]
    path = stata([0, 0, 0, 0], {0: "None"})
    assert COHORT.with_covariates(path, numeric="v").X.covariates["v"].tolist() == [0] * 4


@pytest.mark.parametrize(("number", "label"), [(-8, "Don't know"), (999, "Refused")])
def test_a_labelled_non_answer_is_no_measurement(number, label):
    path = stata([70, 55, number, 61], {number: label})
    with pytest.raises(TableError, match=r"row 3: .* set `missing`"):
        COHORT.with_covariates(path)
    ages = COHORT.with_covariates(Table(path, missing=[number])).X.covariates["v"]
    assert_array_equal(ages, [70, 55, NAN, 61])


@pytest.mark.parametrize("rule", [3, {25000: 250, 25001: 250, 4280: 428, 64800: 648}])
def test_a_roll_up_takes_the_number_of_a_described_code_also_in_a_model(rule):
    labels = {25000: "Diabetes", 25001: "Diabetes, type 1", 64800: "Diabetes in pregnancy"}
    path = stata([25000, 25001, 4280, 64800], labels)
    X = read_events(path, ["id", "v"], rollup={"v": rule}).X
    assert X.labels[1].tolist() == ["250", "428", "648"]
    model = PoissonCP(2, random_state=0).fit(X)
    assert_allclose(model.transform(read_events(path, ["id", "v"]).X), model.transform(X))


def test_a_roll_up_takes_the_label_of_an_encoded_code():
    X = read_events(stata([1, 2], {1: "E11.9", 2: "I50.9"}), ["id", "v"], rollup={"v": 3}).X
    assert X.labels[1].tolist() == ["E11", "I50"]


def test_statas_months_are_months():
    pyreadstat.write_dta(pd.DataFrame({"m": [758.0]}), "rows.dta", variable_format={"m": "%tm"})
    assert read_columns("rows.dta", ["m"]).to_pydict() == {"m": ["2023-03"]}


def workbook(rows, change=lambda book, sheet: None):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        change(book, sheet)
    return "book.xlsx"


def test_the_decimal_mark_of_text_leaves_a_sheets_numbers_alone():
    path = workbook([["id", "v"], [1, 1.234], [2, "1.234,5"], [3, 1e-12], [4, "NA"]])
    for table in (path, Table(path, decimal=",")):
        assert_array_equal(COHORT._read_numbers(table, "v"), [1.234, 1234.5, 1e-12, NAN])


def test_a_sheets_error_is_no_empty_cell():
    path = workbook([["id", "v"], [1]], lambda _, s: s.write_formula("B2", "=1/0", None, "#DIV/0!"))
    with pytest.raises(TableError, match="row 2: v '#DIV/0!' is not a number"):
        COHORT._read_numbers(path, "v")


@pytest.mark.parametrize("n_rows", [2, 500])
def test_merged_cells_are_refused_at_any_size_and_an_empty_id_is_counted(n_rows):
    rows = [["id", "dx"], [None, "a"], [None, "b"], *([n, "a"] for n in range(n_rows))]
    assert read_events(workbook(rows), ["id", "dx"]).account.left_out == {"no id": 2}
    with pytest.raises(TableError, match=r"row 2: .* Unmerge"):
        read_events(workbook(rows, lambda _, sheet: sheet.merge_range("A2:A3", 7)), ["id", "dx"])


def test_a_far_blank_cell_does_no_harm():
    def embolden(book, sheet):
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))

    assert read_events(workbook([["id", "dx"], [1, "a"]], embolden), ["id", "dx"]).X.nnz == 1


def run(script):
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize("corner", ["XFD1048576", "CV990000"])
def test_a_far_cell_is_refused_without_its_size_tag_and_under_a_memory_cap(corner):
    path = workbook([["id", "dx"], [1, "a"]], lambda _, sheet: sheet.write(corner, "x"))
    with zipfile.ZipFile(path) as tagged, zipfile.ZipFile("far.xlsx", "w") as bare:
        for name in tagged.namelist():
            bare.writestr(name, re.sub(rb"<dimension [^>]*>", b"", tagged.read(name)))
    script = """if True:
        import resource
        from tagited.io import TableError, read_events
        resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
        try:
            read_events("far.xlsx", ["id", "dx"])
        except TableError as error:
            print(error)
    """
    assert "cells far beyond its table" in run(script)


ROWS = pd.DataFrame({"id": range(1000), "dx": "abcdefg"})


def arrow_stream():
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, pa.Schema.from_pandas(ROWS)) as writer:
        writer.write_table(pa.Table.from_pandas(ROWS), 500)
    return sink.getvalue()


def transport(version):
    pyreadstat.write_xport(ROWS, "whole.xpt", file_format_version=version)
    return Path("whole.xpt").read_bytes()


def compressed(codec):
    return pa.compress(ROWS.to_csv().encode(), codec, asbytes=True)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.xpt", lambda: transport(5)[:-320]),
        ("a.xpt", lambda: transport(5)[:-415]),
        ("a.xpt", lambda: transport(8)[: -40 - 15 * 40]),
        ("a.xpt", lambda: transport(5) + transport(5)[240:]),
        ("a.xpt", lambda: transport(8) + transport(8)[240:]),
        ("a.arrows", lambda: arrow_stream()[:-8]),
        ("a.arrows", lambda: arrow_stream()[:-500]),
        ("a.arrows", lambda: arrow_stream() * 2),
        ("a.csv.zst", lambda: compressed("zstd")[:-10]),
        ("a.parquet", lambda: ROWS.to_parquet()[:-10]),
    ],
)
def test_a_file_that_is_cut_short_or_holds_two_tables_is_refused(name, make):
    Path(name).write_bytes(make())
    with pytest.raises(TableError, match=name):
        read_events(name, ["id", "dx"])


@pytest.mark.parametrize("name", ["all.tar", "all.tar.gz", "all.tgz"])
def test_a_tar_is_not_read_as_one_table(name):
    ROWS.to_csv("a.csv")
    with tarfile.open(name, "w" if name == "all.tar" else "w:gz") as archive:
        archive.add("a.csv")
    with pytest.raises(TableError, match="Unpack it first"):
        read_events(name, ["id", "dx"])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("path", ["out", "out/*", "out/events*"])
def test_a_written_cohort_is_read_by_its_folder_or_a_glob(path, suffix):
    cohort = read_events(ROWS, ["id", "dx"], rollup={"dx": 2})
    Path("out").mkdir()
    cohort.write(f"out/events{suffix}")
    again = read_events(path, ["id", "dx"], "count").X
    assert (again.nnz, again._origin.rollups) == (1000, {"dx": (2,)})


def test_one_connection_serves_every_table_and_outlives_an_error():
    connection = duckdb.connect()
    rows = connection.sql("select range id, range stay, 'a' dx, -1 n from range(1, 300001)")
    stays = connection.sql("select range stay, date '2023-05-01' as day from range(1, 300001)")
    events = Events(rows, patient="id", date="day", codes="dx", visit="stay", dated_by=stays)
    errors = []  # kept, as a notebook keeps them, with all that they refer to
    for arguments in ([["id", "mistyped"]], [["id", "dx"], "n"]):
        with pytest.raises(TableError) as caught:
            read_events(rows, *arguments)
        errors.append(caught)
        assert build_cohort(events, index_date="2023-12-31", observation_days=365).X.nnz == 300_000


def test_a_databases_infinity_stays_at_the_end_of_time():
    query = "select 1 id, 'a' dx, unnest(['infinity'::date, '-infinity', '2023-05-01']) as day"
    events = Events(duckdb.sql(query), patient="id", date="day", codes="dx")
    cohort = build_cohort(events, index_date="2023-12-31", observation_days=365)
    assert cohort.account.left_out == {
        "after the index date": 1,
        "before the observation window": 1,
    }


def test_dates_need_no_zone_database_and_csv_no_other_formats_library():
    Path("rows.csv").write_text("id,day,dx\n1,2023-05-01T10:00Z,a\n")
    stamps = pa.array([datetime.datetime(2023, 5, 1, 10)], pa.timestamp("s", "UTC"))
    pyarrow.feather.write_feather(pa.table({"id": [1], "day": stamps, "dx": ["a"]}), "rows.arrow")
    script = """if True:
        import sys, zoneinfo, pyarrow.compute
        from tagited.io import Events, build_cohort
        zoneinfo.reset_tzpath([])
        sys.modules["tzdata"] = None
        del pyarrow.compute.local_timestamp, pyarrow.compute.assume_timezone
        paths = "rows.csv", "rows.arrow"
        events = [Events(path, patient="id", date="day", codes="dx") for path in paths]
        print(build_cohort(events, index_date="2023-12-31", observation_days=365).X.counts)
        print({"pyreadstat", "python_calamine", "pyarrow.parquet"} & set(sys.modules))
    """
    assert run(script).split() == ["[2.]", "set()"]


def test_an_error_early_in_a_long_zip_ends_the_process_cleanly():
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        rows = "".join(f"{n},é\n" for n in range(400_000))
        archive.writestr("a.csv", f"id,dx\n{rows}1,2,3\n{rows * 5}".encode("cp1252"))
    script = "from tagited.io import *; read_events('all.zip', ['id', 'dx'])"
    child = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert (child.returncode, "row 400002" in child.stderr) == (1, True)


@pytest.mark.parametrize(
    "cell", ["E11.9,I10", "{E11.9,I10}", "['E11.9', 'I10']", '["E11.9","I10"]']
)
def test_a_list_is_split_with_or_without_brackets(cell):
    table = Table({"id": [1], "dx": [cell]}, split={"dx": ","})
    assert read_events(table, ["id", "dx"], rollup={"dx": 3}).X.labels[1].tolist() == ["E11", "I10"]


def test_the_reversal_of_a_sum_of_floats_leaves_nothing():
    events = {"id": [1, 2], "day": ["2020-01-01"] * 2, "dx": ["a", "b"]}
    claims = {"id": [1, 1, 1, 2], "day": ["2020-03-01"] * 4, "cost": [0.1, 0.2, -(0.1 + 0.2), 5]}
    cohort = build_cohort(
        Events(events, codes="dx", patient="id", date="day"),
        index_date="2020-02-01",
        observation_days=90,
        outcome=Outcome(claims, patient="id", date="day", amount="cost"),
        prediction_days=90,
        follow_up_end="2020-12-31",
    )
    assert [target.values.tolist() for target in cohort.targets.values()] == [[0, 5]]


def test_a_stata_file_that_is_cut_in_its_labels_is_refused():
    labels = {"dx": {1: "Diabetes", 2: "Asthma"}}
    pd.DataFrame({"id": [1, 2], "dx": [1, 2]}).to_stata("a.dta", version=118, value_labels=labels)
    Path("cut.dta").write_bytes(Path("a.dta").read_bytes()[:-50])
    assert read_events("a.dta", ["id", "dx"]).X.nnz == 2
    with pytest.raises(TableError, match="cut short"):
        read_events("cut.dta", ["id", "dx"])


def test_a_block_that_is_merged_over_rows_of_data_is_refused_but_a_footnote_is_not():
    rows = [["id", "dx", "note"], ["a"], ["b"], ["c", "E11"]]
    with pytest.raises(TableError, match=r"row 2: .* Unmerge"):
        read_events(workbook(rows, lambda _, s: s.merge_range("B2:C3", "I10")), ["id", "dx"])
    noted = workbook(rows, lambda _, sheet: sheet.merge_range("A6:C7", "From the registry"))
    assert read_events(noted, ["id", "dx"]).X.nnz == 1
