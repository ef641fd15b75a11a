import gzip
import json
import unicodedata
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cohorts import with_codes

from tagited._tensor import tally as _tally
from tagited.io import Table, TableError, read_events, trim_rollup
from tagited.io.cells import scan
from tagited.io.formats import text as text_format

MODES = ["patient_id", "diagnosis", "medicine"]
CLEAN = """\
patient_id,diagnosis,medicine,count
007,0117,Café crème,1.5
7,117,None,1200
7,250.0,NA,2
8,250.00,NA,3
7,250.0,NA,1
"""
CELLS = {
    ("007", "0117", "Café crème"): 1.5,
    ("7", "117", "None"): 1200,
    ("7", "250.0", "NA"): 3,
    ("8", "250.00", "NA"): 3,
}
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5")


def cells(X):
    names = zip(*(X.labels[m][X.coords[:, m]] for m in range(X.ndim)), strict=True)
    return dict(zip(names, X.counts, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text_format, "BLOCK_BYTES", 256)
    monkeypatch.setattr(scan, "CHUNK_ROWS", 40)
    monkeypatch.setattr(_tally, "MIN_ROWS_TO_MERGE", 50)


def test_codes_stay_as_typed(saved):
    X = read_events(saved(CLEAN), MODES, "count").X
    assert cells(X) == CELLS
    assert X.modes == tuple(MODES)
    assert X.labels[1].tolist() == ["0117", "117", "250.0", "250.00"]


VARIANTS = {
    "semicolons": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "exponent": CLEAN.replace("1200", "1.2E+03"),
    "full-width digits": CLEAN.replace("1200", "１２００"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"]},
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no-break space": CLEAN.replace("é c", "é\xa0c"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n,\n"),
    "title": "Visits; 2024\n\n" + CLEAN,
    "padded title": "Visits,,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "header spelling": " Patient ID ,DIAGNOSIS,Medicine ,Count\n" + BODY,
    "spaces around values": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quotes after spaces": CLEAN.replace(",NA,", ', "NA",'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "notes": HEADER + ",note\n" + BODY.replace("\n", ',"two\nlines, here"\n'),
    "totals": CLEAN + "Total,,,1207.5\n",
    "header again": CLEAN.replace("8,250.00", HEADER + "\n8,250.00"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them_give_the_clean_tensor(saved, variant):
    X = read_events(saved(VARIANTS[variant]), MODES, "count").X
    assert cells(X) == CELLS
    assert X.shape == (3, 4, 3)


def test_gzip_in_any_letter_case_and_encoding(saved):
    path = saved(gzip.compress(CLEAN.encode("utf-16")), "events.CSV.GZ")
    assert cells(read_events(path, MODES, "count").X) == CELLS


@pytest.mark.parametrize(
    ("encoding", "drugs"),
    [
        ("cp1251", ["аспирин", "инсулин"]),
        ("cp1250", ["kwas żółciowy", "sól wapniowa"]),
        ("cp1254", ["ağrı kesici", "şeker ilacı"]),
        ("cp1257", ["širdies vaistų", "pārbaude"]),
        ("gb18030", ["阿司匹林", "胰岛素"]),
    ],
)
def test_another_code_page_can_be_named(saved, encoding, drugs):
    rows = [f"1,a,{drug},1\n" for drug in drugs]
    path = saved("".join([f"{HEADER}\n", "1,a,zinc,1\n" * 20_000, *rows]).encode(encoding))
    assert set(drugs) < set(read_events(Table(path, encoding=encoding), MODES).X.labels[2])


@pytest.mark.parametrize("n_plain_rows", [0, 200])
@pytest.mark.parametrize("drug", ["Crohn’s mix", "5 µg", "Müller", "Sjögren", "Tylenol®", "niño"])
def test_western_windows_needs_no_name(saved, drug, n_plain_rows):
    plain = "1,250.0,aspirin,1\n" * n_plain_rows
    cohort = read_events(saved(f"{HEADER}\n{plain}1,a,{drug},1\n".encode("cp1252")), MODES)
    assert drug in cohort.X.labels[2]
    assert "read as cp1252" in str(cohort.account)


@pytest.mark.parametrize("beyond", range(1, 7))
def test_the_head_may_end_inside_a_letter(saved, monkeypatch, beyond):
    text = f"{HEADER}\n1,a,é,1\n2,a,é,1\n".encode()
    monkeypatch.setattr(text_format, "SNIFF_BYTES", text.index("é".encode()) + beyond)
    assert read_events(saved(text), MODES).X.labels[2].tolist() == ["é"]


def test_an_accent_beyond_the_head_is_refused_not_garbled(saved, monkeypatch):
    monkeypatch.setattr(text_format, "SNIFF_BYTES", 40)
    path = saved(CLEAN.encode("cp1252"))
    with pytest.raises(TableError, match=r"row 2: the text is not utf-8.*encoding"):
        read_events(path, MODES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "9,1,2\n", r"events\.csv, row 7: the header has 4 cells but this row has 3"),
        ("Title\n\n" + CLEAN + " \n9,1,a,b,2\n", "row 10: .* has 5"),
        (CLEAN + " \n\n9,1,a,-2\n", "row 9: count '-2' is not a count"),
        (CLEAN + "9,1,a,NaN\n", "row 7: count 'NaN' is not a count"),
        (CLEAN + "9,1,a,\n", "row 7: count '' is not a count"),
        (CLEAN + "9,1,a,1e999\n", "row 7: count '1e999' is not a finite number"),
        (CLEAN + "9,1,a,#DIV/0!\n", "row 7: count '#DIV/0!' is not a number"),
        (CLEAN + '9,1,a,"2,5"\n', "row 7: count '2,5' .* decimal mark"),
        (HEADER + '\n9,1,a,"1,200"\n', "row 2: count '1,200' is ambiguous"),
        (HEADER.replace(",", ";") + "\n9;1;a;1.200\n", "row 2: count '1.200' is ambiguous"),
        (CLEAN + '9,1,"a\nb",1\n', "row 7: medicine .* line break"),
        (HEADER + ',note\n1,a,b,1,"x\n2,a,b,1,y\n', "row 2: a quote in column 'note'"),
        ("note," + HEADER + '\n"x,1,a,b,1\n,2,a,b,1\n5",3,a,b,1\n', "row 2: a quote in column"),
        (CLEAN + "diagnosis,patient_id,medicine,count\n", "row 7: .* header in another order"),
        (CLEAN.replace("medicine", "drug"), "no column 'medicine'. Its columns are: .*'drug'"),
        (CLEAN.replace("count", "count,count").replace("\n0", "\n1,0"), "more than one column"),
        (HEADER, "has no events"),
        (HEADER + "\n", "has no events"),
        (HEADER + "\n,1,a,1\n", "(?s)has no events.*no patient_id"),
        ("", "is empty"),
        (b"PK\x03\x04" + bytes(range(256)), "is not text"),
    ],
)
def test_bad_files_name_the_row_and_the_cause(saved, content, message):
    with pytest.raises(TableError, match=message):
        read_events(saved(content), MODES, "count")


def test_a_cut_off_archive_is_an_error(saved):
    with pytest.raises(TableError, match=r"events\.csv\.gz cannot be read"):
        read_events(saved(gzip.compress(CLEAN.encode())[:-12], "events.csv.gz"), MODES)


@pytest.mark.parametrize(("decimal", "count"), [(",", 1.2), (".", 1200)])
def test_decimal_settles_an_ambiguous_number(saved, decimal, count):
    table = Table(saved(HEADER + '\n9,1,a,"1,200"\n'), decimal=decimal)
    assert read_events(table, MODES, "count").X.counts.tolist() == [count]


def test_row_numbers_hold_across_chunks(saved, small_chunks):
    rows = ["1,a,b,1", " ", "", "2,a,b,1"] * 100
    with pytest.raises(TableError, match="row 402: count 'x'"):
        read_events(saved("\n".join([HEADER, *rows, "1,a,b,x", *rows])), MODES, "count")


def test_every_row_is_accounted_for(saved):
    extra = " \n,,,\n,1,a,1\n9,,a,1\n10,1,?,1\n8,1,a,0\nTotal,,,9\n"
    cohort = read_events(Table(saved(CLEAN + extra), missing=["?"]), MODES, "count")
    assert cohort.account.left_out == {
        "blank": 2,
        "a row of totals": 1,
        "no patient_id": 1,
        "no diagnosis": 1,
        "no medicine": 1,
        "count is 0": 1,
    }
    assert "12 rows read" in str(cohort.account)
    assert "no medicine (1 patient left with no event)" in str(cohort.account)
    assert cells(cohort.X) == CELLS
    assert cohort.ids.tolist() == ["007", "7", "8", "9", "10"]


def test_omop_concept_0_is_counted_and_left_out():
    frame = {"person_id": [0, 1, 2], "drug_concept_id": [5, 0, 5], "refills": [0, 0, 0]}
    cohort = read_events(frame, list(frame))
    assert cells(cohort.X) == {("0", "5", "0"): 1, ("2", "5", "0"): 1}
    assert cohort.account.left_out == {"drug_concept_id is 0 (unmapped)": 1}


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().astype({"diagnosis": "category", "medicine": object}),
        lambda table: table.to_pandas().set_index("patient_id"),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).cast({"medicine": pl.Categorical}).lazy(),
        lambda table: table.to_pydict(),
    ],
)
def test_frames(convert):
    rows = [dict(zip([*MODES, "count"], (*key, n), strict=True)) for key, n in CELLS.items()]
    frame = convert(pa.Table.from_pylist(rows))
    assert cells(read_events(frame, MODES, "count").X) == CELLS


def test_numbers_in_frames_become_the_text_that_a_file_would_hold():
    frame = pd.DataFrame({"id": [21100011010, None, 5], "code": [250.0, "V1", "V1"]})
    assert cells(read_events(frame, ["id", "code"]).X) == {
        ("21100011010", "250"): 1,
        ("5", "V1"): 1,
    }


def test_a_parquet_folder_with_partitions(tmp_path):
    table = pa.table({"ID": [1, 2, 1], "diagnosis": ["0117", "117", "0117"], "n": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["diagnosis"])
    (tmp_path / "_SUCCESS").touch()
    X = read_events(tmp_path, ["id", "diagnosis"], "n").X
    assert cells(X) == {("1", "0117"): 4, ("2", "117"): 2}
    (tmp_path / "stray.csv").write_text("a,b")
    with pytest.raises(TableError, match=r"stray\.csv.*(not a parquet|Parquet)"):
        read_events(tmp_path, ["id", "diagnosis"])


@pytest.mark.parametrize("seed", range(4))
def test_neither_row_order_nor_chunks_change_a_bit(saved, small_chunks, seed):
    rng = np.random.default_rng(seed)
    rows = [
        (*map(str, rng.integers(12, size=1)), *map(str, rng.integers(3, size=2)), count)
        for count in np.where(rng.random(600) < 0.5, rng.random(600), 2).tolist()
    ]
    expected = Counter()
    for *key, count in rows:
        expected[tuple(key)] += count
    results = []
    for _ in range(2):
        lines = [",".join(map(str, rows[i])) for i in rng.permutation(len(rows))]
        X = read_events(saved("\n".join([HEADER, *lines])), MODES, "count").X
        results.append((list(cells(X).items()), [names.tolist() for names in X.labels]))
    assert results[0] == results[1]
    assert cells(X) == pytest.approx(expected)


def test_sorting_modes_that_overflow_one_key():
    rng = np.random.default_rng(0)
    columns = list(rng.choice(np.array([0, 70_000, 2**31 - 1], np.int32), size=(5, 500)))
    assert (_tally._stable_order(columns) == np.lexsort(columns[::-1])).all()


def test_rollups_come_before_the_minimum_and_are_saved_without_discarded_codes():
    frame = {
        "id": list("1122334"),
        "dx": ["250.0", "250.1", "250.2", "401", "250", "250", "999"],
        "rx": ["a", "b", "a", "a", "c", "rare", "A"],
    }
    rollup = {"dx": 3, "rx": {"a": "A", "b": "A", "c": "A", "rare": "R", "A": "R"}}
    cohort = read_events(frame, list(frame), rollup=rollup, min_patients=3)
    assert cells(cohort.X) == {("1", "250", "A"): 2, ("2", "250", "A"): 1, ("3", "250", "A"): 1}
    assert sum(cohort.account.left_out.values()) == 3
    assert sum(step.patients for step in cohort.account.steps) == 1

    saved = json.loads(json.dumps(cohort.rollup))
    assert saved == {"dx": 3, "rx": {"a": "A", "b": "A", "c": "A", "A": None}}
    assert saved == trim_rollup(rollup, cohort.X)
    frame["dx"][-1] = "250"
    again = with_codes(read_events(frame, list(frame), rollup=saved).X, cohort.X.labels[1:])
    assert cells(again) == cells(cohort.X)


def test_a_code_outside_the_map_stays_and_is_counted():
    cohort = read_events({"id": [1, 2], "rx": [1, 2]}, ["id", "rx"], rollup={"rx": {1: "one"}})
    assert cohort.X.labels[1].tolist() == ["2", "one"]
    assert "1 event with a rx that is not in the code map" in str(cohort.account)


@pytest.mark.parametrize("seed", range(5))
def test_every_kept_code_has_enough_patients(seed):
    frame = dict(zip("pab", np.random.default_rng(seed).integers(25, size=(3, 110)), strict=True))
    cohort = read_events(frame, list(frame), min_patients=3)
    assert (cohort.X.code_totals() > 0).sum(axis=0).min() >= 3
    assert cohort.X.counts.sum() + sum(cohort.account.left_out.values()) == 110


def test_progress_only_when_asked(saved, capsys):
    read_events(saved(CLEAN), MODES)
    assert capsys.readouterr() == ("", "")
    read_events(saved(CLEAN), MODES, progress=True)
    assert "5.00 rows" in capsys.readouterr().err


def test_mutated_files_give_a_tensor_or_a_clear_error(saved):
    rng = np.random.default_rng(0)
    n_read = 0
    pieces = [b"", b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"-", b" "]
    for _ in range(150):
        data = bytearray(CLEAN.encode())
        for at in rng.integers(len(data), size=rng.integers(1, 3)):
            data[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        with suppress(TableError):
            assert read_events(saved(bytes(data)), MODES, "count").X.ndim == 3
            n_read += 1
    assert 10 < n_read < 140


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_blocks_are_cut_between_rows_and_never_inside_quotes(
    saved, monkeypatch, line_end, encoding
):
    notes = ['5" tube', '"é\n""two"",\r\nlines"', '""', "plain", '"\n"']
    rows = [f"{n},a,b,1,{notes[n % 5]}" for n in range(40)]
    path = saved(line_end.join([f"{HEADER},note", *rows, "1,a,b,x,"]).encode(encoding))
    for size in range(100, 140):
        monkeypatch.setattr(text_format, "BLOCK_BYTES", size)
        assert read_events(path, MODES).account.steps[0].count == 41
        with pytest.raises(TableError, match="row 42: count 'x'"):
            read_events(path, MODES, "count")


def test_a_quote_that_is_never_closed_is_refused_before_the_file_ends(saved):
    with pytest.raises(TableError, match="a quote is never closed"):
        read_events(saved(f'{HEADER}\n1,a,"b,1\n' + "1,a,b,1\n" * 1_000_000), MODES)
