"""One table in every format, and in several files, gives one cohort."""

import gzip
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
from cohorts import SHARED_DATA, needs_shared_data

from tagited.io import Events, Table, TableError, build_cohort, read_columns, read_events
from tagited.io.formats import stored

ROWS = pd.DataFrame(
    {
        "id": ["007", "007", "p9", "10", "10", "11"],
        "dx": ["250.00", "0389", "É11", "250.00", "250.00", None],
        "day": pd.to_datetime(["2023-01-15", "2023-02-01", "2023-12-31"] + ["2024-01-01"] * 3),
        "n": [1, 2.5, 1500, 3, 4, 1],
    }
)
EXPECTED = {("007", "250.00"): 1, ("007", "0389"): 2.5, ("p9", "É11"): 1500}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(X):
    keys = zip(*(X.labels[mode][X.coords[:, mode]] for mode in range(X.ndim)), strict=True)
    return dict(zip(keys, X.counts.tolist(), strict=True))


def cohort_of(table):
    events = Events(table, patient="id", date="day", codes="dx", count="n")
    return build_cohort(events, index_date="2023-12-31", observation_days=365)


def write(name, rows=ROWS):
    writers = {
        ".csv": lambda: rows.to_csv(name, index=False),
        ".parquet": lambda: rows.to_parquet(name),
        ".xlsx": lambda: rows.to_excel(name, index=False),
        ".dta": lambda: pyreadstat.write_dta(rows, name),
        ".xpt": lambda: pyreadstat.write_xport(rows, name),
        ".feather": lambda: pyarrow.feather.write_feather(rows, name),
    }
    writers[Path(name).suffix]()
    return name


def workbook(name="book.xlsx", hidden=(), **sheets):
    with xlsxwriter.Workbook(name, {"default_date_format": "d mmm yy"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
            if title in hidden:
                sheet.hide()
    return name


def zipped(*names):
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(name, f"folder/{name}")
        archive.writestr("__MACOSX/folder/._rows.csv", b"\0\5")
    return "all.zip"


@pytest.mark.parametrize("packing", ["none", "gz", "zip"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".dta", ".xpt", ".feather"])
def test_every_format_gives_the_cohort_and_the_account_of_csv(suffix, packing):
    name = write(f"rows{suffix}")
    if packing == "gz" and suffix != ".parquet":
        Path(f"{name}.GZ").write_bytes(gzip.compress(Path(name).read_bytes()))
        name += ".GZ"
    cohort = cohort_of(zipped(name) if packing == "zip" else name)
    assert cells(cohort.X) == EXPECTED
    assert cohort.account.left_out == {"after the index date": 3}


@pytest.mark.parametrize("suffix", [".xlsx", ".dta", ".xpt", ".sas7bdat", ".zip", ".feather"])
@pytest.mark.parametrize("content", [b"", b"id,dx\n1,a\n" * 200])
def test_a_damaged_file_is_named(suffix, content):
    Path(f"rows{suffix}").write_bytes(content)
    with pytest.raises(TableError, match=f"rows{suffix}"):
        read_events(f"rows{suffix}", ["id", "dx"])


def test_files_of_any_formats_and_spellings_are_one_table():
    ROWS[:2].to_csv("a.csv", sep=";", decimal=",", index=False, date_format="%d.%m.%Y")
    write("b.xlsx", ROWS[2:4][["n", "day", "dx", "id"]].rename(columns=str.upper))
    assert cells(cohort_of(["a.csv", "b.xlsx", ROWS[4:]]).X) == EXPECTED


def test_a_glob_is_one_table_and_no_file_counts_twice():
    write("rows_1.csv", ROWS[:1]), write("rows_2.dta", ROWS[1:]), Path("~$rows_3.xlsx").touch()
    cohort = cohort_of("*rows_*")
    assert cells(cohort.X) == EXPECTED
    assert "2 tables are read as one" in str(cohort.account)
    with pytest.raises(TableError, match=r"rows_1\.csv is named twice"):
        cohort_of(["rows_1.csv", "rows_*"])
    with pytest.raises(FileNotFoundError, match="other_"):
        cohort_of("other_*.csv")
    write("rows_3.csv", ROWS.drop(columns="n"))
    with pytest.raises(TableError, match=r"rows_3\.csv has no column 'n'"):
        cohort_of("rows_*")


def test_the_sheet_with_the_columns_is_read_and_an_error_names_its_row():
    rows = [["Claims, 2023"], [], ["ID ", "Dx", "n"], [7, 250.01, 2], [], ["p", "V45", "3"]]
    book = workbook(notes=[["id"]], data=[*rows, ["Total", None, 5]], old=rows, hidden=["old"])
    cohort = read_events(book, ["id", "dx"], "n")
    assert cells(cohort.X) == {("7", "250.01"): 2, ("p", "V45"): 3}
    assert cohort.account.left_out == {"blank": 1, "a row of totals": 1}
    assert "without the columns: notes, old" in str(cohort.account)
    with pytest.raises(TableError, match=r"book\.xlsx, row 7: n 'few' is not a number"):
        read_events(workbook(data=[*rows, [8, "a", "few"]]), ["id", "dx"], "n")


@pytest.mark.parametrize("container", ["workbook", "zip"])
def test_of_several_tables_inside_one_is_named_or_all_are_read(container):
    if container == "workbook":
        name = workbook(one=[["id", "dx"], [1, "a"]], two=[["id", "dx"], [2, "b"]])
    else:
        first, second = (pd.DataFrame([row], columns=["id", "dx"]) for row in ((1, "a"), (2, "b")))
        name = zipped(write("one.csv", first), write("two.xlsx", second))
    with pytest.raises(TableError, match=r"more than one .* read all with"):
        read_events(name, ["id", "dx"])
    assert cells(read_events(f"{name}::TWO*", ["id", "dx"]).X) == {("2", "b"): 1}
    assert read_events(f"{name}::*", ["id", "dx"]).X.nnz == 2
    with pytest.raises(TableError, match="'three': it holds"):
        read_events(f"{name}::three", ["id", "dx"])


def test_reading_all_sheets_skips_notes_but_not_one_that_lacks_its_header():
    sheets = {"one": [["id", "dx"], [1, "a"]], "notes": [["An extract"]]}
    assert read_events(f"{workbook(**sheets)}::*", ["id", "dx"]).X.nnz == 1
    with pytest.raises(TableError, match="as many columns as the table"):
        read_events(f"{workbook(**sheets, two=[[2, 'b']])}::*", ["id", "dx"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[123456789012345678, "a", 1], [123456789012345679, "a", 1]], "lost digits"),
        ([[1234567890123450, "a", 1]], "lost digits"),
        ([[1, "a", "1.500"]], "ambiguous"),
    ],
)
def test_what_a_workbook_has_lost_is_refused(rows, message):
    with pytest.raises(TableError, match=message):
        read_events(workbook(data=[["id", "dx", "n"], *rows]), ["id", "dx"], "n")


def test_long_ids_that_a_workbook_holds_as_text_stay_whole():
    ids = ["123456789012345678", "123456789012345679"]
    book = workbook(data=[["id", "dx"], *([each, "a"] for each in ids)])
    assert read_events(book, ["id", "dx"]).ids.tolist() == ids


def test_stata_gives_labels_and_short_floats_as_it_shows_them():
    table = {"id": [1, 2], "dx": np.float32([250.01, 401.9]), "sex": pd.Categorical(["F", None])}
    pd.DataFrame(table).to_stata("rows.dta")
    expected = {"dx": ["250.01", "401.9"], "sex": ["F", None]}
    assert read_columns("rows.dta", ["dx", "sex"]).to_pydict() == expected


def test_a_stata_date_may_be_stored_as_a_short_float():
    pd.DataFrame({"day": np.float32([23025])}).to_stata("rows.dta", write_index=False)
    Path("rows.dta").write_bytes(Path("rows.dta").read_bytes().replace(b"%9.0g", b"%td\0\0"))
    assert read_columns("rows.dta", ["day"]).to_pydict() == {"day": ["2023-01-15"]}


def test_arrow_streams_are_read_but_never_twice():
    assert cells(cohort_of(duckdb.from_df(ROWS).filter("n > 0")).X) == EXPECTED
    reader = pa.Table.from_pandas(ROWS).to_reader(2)
    assert cells(cohort_of(reader).X) == EXPECTED
    with pytest.raises(TableError, match="was read before"):
        cohort_of(reader)
    with pa.ipc.new_stream("rows.arrows", pa.Schema.from_pandas(ROWS)) as writer:
        writer.write_table(pa.Table.from_pandas(ROWS))
    assert cells(cohort_of("rows.arrows").X) == EXPECTED


@pytest.mark.parametrize("name", ["all.zip", "rows.csv.gz", "rows.xpt.gz", "rows.xlsx"])
def test_a_file_that_unpacks_without_bound_is_refused(name, monkeypatch):
    monkeypatch.setattr(stored, "HARMLESS_BYTES", 1 << 20)
    text = b"id,dx\n" + b"1,a\n" * 2_500_000
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(text))
    else:
        Path("rows.csv").write_bytes(text)
        Path(zipped("rows.csv")).rename(name)
    with pytest.raises(TableError, match="limit of 300 times its size"):
        read_events(name, ["id", "dx"])


def test_rows_are_chosen_by_patterns_and_first_rows_and_no_id_is_shown():
    rows = {"id": [10, 10, 21, 21, 30, 45], "dx": ["E11.9", "I10", "Z00", "E11.2", "E10", "E11"]}

    def read(**options):
        return read_events(Table(rows, **options), ["id", "dx"])

    assert read(where={"dx": "E11*"}).ids.tolist() == ["10", "21", "45"]
    assert read(where={"dx": "E11*"}, first_rows=True).ids.tolist() == ["10", "45"]
    assert read(without={"id": "*0", "dx": "Z00"}).X.labels[1].tolist() == ["E11", "E11.2"]
    assert "21" not in str(read(without={"id": 21}).account)


def test_a_condition_is_refused_only_if_it_looks_mistaken():
    drugs = ["prednisolone", *(f"drug {n}" for n in range(1500)), "prednisone"]
    rows = {"id": range(1502), "drug": drugs, "dead": ["Alive", "Died"] * 751}
    cohort = read_events(Table(rows, where={"drug": ["prednisone", "E11"]}), ["id", "drug"])
    assert cohort.ids.tolist() == ["1501"]
    assert "no row has drug E11" in str(cohort.account)
    for value in (1, "Dieed"):
        with pytest.raises(TableError, match="dead holds 'Alive', 'Died'"):
            read_events(Table(rows, without={"dead": value}), ["id", "drug"])
    one = Table({"id": [1], "drug": drugs[:1]}, without={"drug": "prednisone"}, verbatim=True)
    assert read_events(one, ["id", "drug"]).X.nnz == 1


@needs_shared_data
def test_a_published_sas_transport_file_equals_pandas():
    path = SHARED_DATA / "nhanes_rx" / "RXQ_RX_J.xpt.gz"
    rows = pd.read_sas(path, format="xport", encoding="ascii").query("RXDDRUG != ''")
    expected = rows.groupby([rows.SEQN.astype(int).astype(str), "RXDDRUG"]).size().to_dict()
    assert cells(read_events(path, ["SEQN", "RXDDRUG"]).X) == expected


def zip_of(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, f"id,dx\n1,{name}\n")
    return str(path)


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ("e.csv", ["e.csv"]),
        ("e[1].csv", ["e[1].csv"]),
        ("f.csv", ["old/f.csv"]),
        ("*e.csv", ["e.csv", "old/e.csv"]),
    ],
)
def test_a_members_full_name_finds_it_alone(tmp_path, member, expected):
    path = zip_of(tmp_path / "a.zip", ["e.csv", "old/e.csv", "e[1].csv", "e1.csv", "old/f.csv"])
    assert read_events(f"{path}::{member}", ["id", "dx"]).X.labels[1].tolist() == expected


@pytest.mark.parametrize("other", ["", "::e.csv", "::*"])
def test_a_member_that_is_reached_twice_is_refused(tmp_path, other):
    path = zip_of(tmp_path / "a.zip", ["e.csv"])
    with pytest.raises(TableError, match="named twice"):
        read_events([path + other, f"{path}::e.csv"], ["id", "dx"])


def test_of_several_files_the_damaged_one_is_named(tmp_path):
    bad = tmp_path / "bad.zip"
    bad.write_text("not a zip")
    with pytest.raises(TableError, match=r"bad\.zip cannot be read"):
        read_events([zip_of(tmp_path / "good.zip", ["e.csv"]), bad], ["id", "dx"])


@pytest.mark.parametrize(
    "rows",
    ['2,B,"big, red\n3,C,ok\n', '2,B,"cut sho', '2,B,"big, red\n3,C,ok\n4,D,"fine"\n'],
)
def test_a_stray_quote_hides_no_row(tmp_path, rows):
    path = tmp_path / "events.csv"
    path.write_text("id,dx,note\n1,A,ok\n" + rows)
    with pytest.raises(TableError, match="closed"):
        read_events(path, ["id", "dx"])


def test_a_glob_of_a_delta_tables_files_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    ROWS.to_parquet(tmp_path / "old.parquet")
    with pytest.raises(TableError, match="Delta"):
        read_events(f"{tmp_path}/*.parquet", ["id", "dx"])
