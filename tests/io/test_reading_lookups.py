import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tagited.io import Table, TableError, read_code_map, read_columns, read_events

NAN = np.nan


@pytest.fixture
def cohort():
    return read_events({"id": list("abcd"), "code": ["=1+1", "'=x", "-", 'q"\\,']}, ["id", "code"])


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return tmp_path / "table.csv"

    return save


def target_of(cohort, values, **options):
    return cohort.with_labels({"id": list("abcd"), "y": values}, "y", **options).targets["y"]


@pytest.mark.parametrize(
    ("values", "positive"),
    [
        ([0, 1, None, 1], "1"),
        ([False, True, None, True], "true"),
        (["0", "1", "", "1"], "1"),
        (["0.0", "1.0", "NaN", "1"], "1"),
        (["no", "Yes", "unknown", "YES"], "YES"),
        (["FALSE", "TRUE", "NA", "true"], "TRUE"),
        (["-1", "1", "n/a", "+1"], "1"),
        (["control", "case", "", "Case"], "Case"),
    ],
)
def test_binary_labels_state_their_positive_class(cohort, values, positive):
    labelled = cohort.with_labels({"id": list("abcd"), "y": values}, "y")
    target = labelled.targets["y"]
    assert (target.kind, target.positive) == ("binary", positive)
    assert_array_equal(target.values, [0, 1, NAN, 1])
    assert target.labeled.tolist() == [True, True, False, True]
    assert f"the positive class is {positive!r}" in str(labelled.account)


@pytest.mark.parametrize("pair", [[1, 2], [0, 500], [0, 9]])
def test_two_numbers_other_than_0_and_1_are_not_guessed(cohort, pair):
    with pytest.raises(TableError, match="set `positive`; otherwise set `kind`"):
        target_of(cohort, pair * 2)
    assert target_of(cohort, pair * 2, positive=pair[0]).values.tolist() == [1, 0, 1, 0]
    assert target_of(cohort, pair * 2, kind="binary").values.tolist() == [0, 1, 0, 1]
    assert target_of(cohort, pair * 2, kind="numeric").values.tolist() == pair * 2


def test_the_positive_class_can_be_chosen(cohort):
    target = target_of(cohort, ["died", "lived", "died", ""], positive="DIED")
    assert_array_equal(target.values, [1, 0, 1, NAN])
    with pytest.raises(TableError, match="positive class cannot be 'dead'"):
        target_of(cohort, ["died", "lived", "died", ""], positive="dead")


@pytest.mark.parametrize(("label", "value"), [("0", 0), ("no", 0), ("-1", 0), ("1.0", 1)])
def test_one_class_alone_keeps_its_meaning(cohort, label, value):
    assert target_of(cohort, [label] * 4).values.tolist() == [value] * 4


def test_multiclass_and_numeric_labels(cohort):
    words = target_of(cohort, ["<30", "None", "NA", ">30"])
    assert (words.kind, words.values.tolist()) == ("multiclass", ["<30", "None", None, ">30"])
    numbers = target_of(cohort, ["$1,200.50", "0", "", "-3"])
    assert numbers.kind == "numeric"
    assert_array_equal(numbers.values, [1200.5, 0, NAN, -3])
    assert target_of(cohort, [0, 1, 2, 1], kind="multiclass").classes == ("0", "1", "2")
    assert target_of(cohort, [0, 9, 9, 0], kind="numeric").values.tolist() == [0, 9, 9, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,y\na,1\nb,0\n\na,no\n", r"table\.csv, row 5: y 'no' conflicts with '1'.*'a'.*row 2"),
        ("id,y\na,1.5\nb,2\nc,3\na,4\n", "row 5: y '4' conflicts with '1.5'"),
        ("id,y\na,1.5\nb,2\nc,about 3\n", "row 4: y 'about 3' is not a number"),
        ("id,y\na,yes\nb,no\nc,yse\nd,no\n", "row 4: y 'yse' is neither yes nor no"),
        ("id,y\na,\nb,NA\n", "column 'y' has no values"),
        ("id,y\nA1,1\nB1,0\n", "shares no patient"),
        ("id,y\n", "has no rows"),
    ],
)
def test_bad_labels_name_the_row_and_the_cause(cohort, saved, text, message):
    with pytest.raises(TableError, match=message):
        cohort.with_labels(saved(text), "y")


@pytest.mark.parametrize(
    "words", [["admitted", "not admitted"], ["died", "survived"], ["no", "<30"]]
)
def test_words_that_are_not_known_need_the_positive_class(cohort, words):
    with pytest.raises(TableError, match="set `positive`"):
        target_of(cohort, words * 2)
    assert target_of(cohort, words * 2, positive=words[0]).values.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "values", [[0, 1, 0, 9], [0, 1, 0, -9], [1, 2, 2, 99], ["0.0", "1.0", "1.0", "9.0"]]
)
def test_a_few_codes_for_unknown_make_no_regression(cohort, values):
    with pytest.raises(TableError, match="set `missing`; otherwise set `kind`"):
        target_of(cohort, values)
    table = Table({"id": list("abcd"), "y": values}, missing=[9, -9, 99])
    target = cohort.with_labels(table, "y", kind="binary").targets["y"]
    assert (target.kind, target.labeled.tolist()) == ("binary", [True, True, True, False])
    assert target_of(cohort, values, kind="numeric").kind == "numeric"


def test_small_counts_are_numbers_and_a_number_among_words_is_no_class(cohort):
    assert target_of(cohort, [0, 1, 2, 0]).kind == "numeric"
    with pytest.raises(TableError, match="row 4: y '9' is neither yes nor no"):
        target_of(cohort, ["yes", "no", "no", "9"])


@pytest.mark.parametrize("name", ["Unnamed: 0", "", "...1", "index", "X"])
def test_a_saved_row_number_is_no_covariate_unless_named(saved, name):
    cohort = read_events({"id": range(100, 130), "code": ["x"] * 30}, ["id", "code"])
    table = saved(
        "\n".join([f"{name},id,age", *(f"{i},{129 - i},{40 + i % 7}" for i in range(30))])
    )
    assert list(cohort.with_covariates(table).X.covariates) == ["age"]
    assert list(cohort.X.with_covariates(pd.read_csv(table)).covariates) == ["age"]
    if name:
        assert list(cohort.with_covariates(table, name).X.covariates) == [name]


def test_labels_join_by_id_and_no_patient_is_lost(cohort, saved):
    table = saved("Outcomes\nID;Y;Cost\nd;1;2,5\nb0;0;7\na;0;\na;no;1\nTotal;1;10,5\n")
    joined = cohort.with_labels(table, ["y", "cost"])
    assert joined.ids.tolist() == ["a", "b", "b0", "c", "d"]
    assert joined.X.events.tolist() == [1, 1, 0, 1, 1]
    assert_array_equal(joined.targets["y"].values, [0, NAN, 0, NAN, 1])
    assert_array_equal(joined.targets["cost"].values, [1, NAN, 7, NAN, 2.5])


def test_covariates_join_by_id(cohort, saved):
    table = saved("id,age,sex,zip,ward\nd,71.5,F,02134,1\na,NA,,10001,2\nz,3,M,1,1\nb,40,f,,1\n")
    joined = cohort.with_covariates(table, text="ward")
    columns = joined.X.covariates
    assert_array_equal(columns["age"], [NAN, 40, NAN, 71.5])
    assert columns["sex"].tolist() == [None, "F", None, "F"]
    assert columns["zip"].tolist() == ["10001", None, None, "02134"]
    assert columns["ward"].tolist() == ["2", "1", None, "1"]
    assert joined.account.left_out == {"the patient is not in the cohort": 1}


def test_outcomes_never_slip_into_the_covariates(cohort, saved):
    table = saved("id,y,next_cost,age\na,1,5,30\nb,0,0,40\n")
    labelled = cohort.with_labels(table, "y")
    for columns in (None, ["age", "Y"]):
        with pytest.raises(TableError, match="cannot be among the covariates"):
            labelled.with_covariates(table, columns)
    assert list(labelled.with_covariates(table, "age").X.covariates) == ["age"]


def test_code_maps(saved):
    table = saved('Code,Description\n0117,"a, b"\n117,None\nNA,x\n9,\n117,None\n')
    assert read_code_map(table) == {"0117": "a, b", "117": "None", "NA": "x"}
    assert read_columns(table, ["description"])["description"].to_pylist()[:2] == ["a, b", "None"]
    with pytest.raises(TableError, match="row 3: group 'b' conflicts with 'a'"):
        read_code_map(saved("code,group\n1,a\n1,b\n"), "code", "group")


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".tsv", ".parquet"])
def test_a_written_cohort_reads_back_the_same(cohort, tmp_path, suffix):
    labels = {"id": list("abcz"), "y": [0, 1, None, 1], "cost": [0.1 + 0.2, -5, 1e12, None]}
    labels["kind"] = ["=a", "b", "c", None]
    labels |= {"=fee": [0, 500, 0, 0], "grade": [1, 2, 3, 1], "fate": ["died", "lived"] * 2}
    cohort = cohort.with_labels(labels, ["y", "cost", "kind"])
    cohort = cohort.with_labels(labels, "=fee", kind="numeric")
    cohort = cohort.with_labels(labels, "grade", kind="multiclass")
    cohort = cohort.with_labels(labels, "fate", positive="died")
    paths = tmp_path / f"events{suffix}", tmp_path / f"labels{suffix}"
    cohort.write(*paths)
    back = read_events(paths[0], cohort.X.modes, "count")
    assert_array_equal(back.X.coords, cohort.X.coords)
    assert_array_equal(back.X.counts, cohort.X.counts)
    assert [a.tolist() for a in back.X.labels] == [a.tolist() for a in cohort.X.labels]
    for name, target in back.with_labels(paths[1], list(cohort.targets)).targets.items():
        assert_array_equal(target.values, cohort.targets[name].values)
        assert (target.kind, target.classes) == (
            cohort.targets[name].kind,
            cohort.targets[name].classes,
        )


def test_written_text_is_no_formula_and_a_failed_write_loses_nothing(cohort, tmp_path):
    path = tmp_path / "events.csv"
    cohort.write(path)
    assert '"\'=1+1"' in path.read_text()
    path.write_text("earlier")
    with pytest.raises(FileNotFoundError):
        cohort.with_labels({"id": ["a"], "y": [1]}, "y").write(path, tmp_path / "no" / "labels.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_note_among_the_classes_is_refused(cohort):
    labels = {"id": [*"abcd", *range(99)], "y": ["home", "rehab"] * 51 + ["see MRN 555"]}
    with pytest.raises(TableError, match="'see MRN 555' only once"):
        cohort.with_labels(labels, "y")
