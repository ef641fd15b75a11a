"""Files that standards and other tools write."""

import csv

import pandas as pd
import pytest

from tagited.io import Table, TableError, read_code_map, read_events, read_tns


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/x"])
@pytest.mark.parametrize("part", ["", "year=2020"])
def test_a_table_with_a_log_is_refused(tmp_path, log, part):
    frame = pd.DataFrame({"id": [1], "dx": "a", "year": 2020})
    frame.to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(TableError, match="superseded rows"):
        read_events(tmp_path / part, ["id", "dx"])


@pytest.mark.parametrize("n_plain", [0, 60_000])
def test_omops_vocabulary_has_no_quoting(tmp_path, n_plain):
    names = ["a plain name"] * n_plain + ['"Cold" spray', 'tube 2"', '"never closed', '"whole"']
    rows = [f"{number}\t{name}\tDrug\n" for number, name in enumerate(names, 1)]
    (tmp_path / "CONCEPT.csv").write_text("".join(["concept_id\tconcept_name\tdomain_id\n", *rows]))
    assert (
        list(read_code_map(tmp_path / "CONCEPT.csv", "concept_id", "concept_name").values())
        == names
    )


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("name", ['tube 2"', "two\tcells"])
def test_tab_separated_text_may_be_quoted(tmp_path, quoting, name):
    frame = pd.DataFrame({"code": [1, 2], "description": ["plain", name]})
    frame.to_csv(tmp_path / "t.tsv", sep="\t", index=False, quoting=quoting)
    assert read_code_map(tmp_path / "t.tsv") == {"1": "plain", "2": name}


def test_whether_a_quote_encloses_cells_can_be_stated(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text('code\tdescription\n1\t"never closed\n2\tplain\n3\ttube 2"\n')
    with pytest.raises(TableError, match=r"row 2: .* turn `quotes` off"):
        read_code_map(path)
    assert read_code_map(Table(path, quotes=False))["1"] == '"never closed'

    path.write_text('concept_id\tconcept_name\n1\t"tube 2"""\n')
    assert read_code_map(path, "concept_id", "concept_name") == {"1": 'tube 2"'}
    path.write_text('concept_id\tconcept_name\n1\t"two\tcells"\n')
    with pytest.raises(TableError, match="set `quotes`"):
        read_code_map(path, "concept_id", "concept_name")
    assert (
        read_code_map(Table(path, quotes=True), "concept_id", "concept_name")["1"] == "two\tcells"
    )


def test_single_quotes_round_padded_codes(tmp_path):
    (tmp_path / "ccs.csv").write_text(
        "NOTE: revised\n'ICD-9-CM CODE','CCS CATEGORY','LABEL'\n'     ','0    ',\"NO DX\"\n"
        "'01000','1    ',\"TB, PRIMARY\"\n'V090 ','3    ',\"CROHN'S\"\n"
    )
    assert read_code_map(tmp_path / "ccs.csv", "icd-9-cm code", "ccs category") == {
        "01000": "1",
        "V090": "3",
    }
    assert read_code_map(tmp_path / "ccs.csv", "icd-9-cm code", "label")["V090"] == "CROHN'S"


@pytest.mark.parametrize(("mark", "first"), [("", 1), (" indices-start-at-zero", 0)])
def test_an_sptensor_header_gives_the_shape(tmp_path, mark, first):
    text = f"sptensor{mark}\n2\n4 5\n2\n{first} {first + 2} 3\n{first + 1} {first} 1.5\n"
    (tmp_path / "x.tns").write_text(text)
    X = read_tns(tmp_path / "x.tns")
    assert (X.shape, X.coords.tolist(), X.counts.tolist()) == ((4, 5), [[0, 2], [1, 0]], [3, 1.5])
    (tmp_path / "x.tns").write_text(text.replace("4 5\n2", "4 5\n3"))
    with pytest.raises(TableError, match="2 entries, but its header says 3"):
        read_tns(tmp_path / "x.tns")
