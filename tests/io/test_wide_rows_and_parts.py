"""Several columns for one mode, and several parts for one cohort."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from tagited import TaGiTeDClassifier, load
from tagited.io import (
    Events,
    Flags,
    Outcome,
    SameVisit,
    Table,
    TableError,
    build_cohort,
    read_events,
)
from tagited.io.cells import scan
from tagited.io.formats import frames

SLOTS = ["dx1", "dx2", "dx3"]
WINDOW = {"index_date": "2023-12-31", "observation_days": 365}


def cells(X):
    keys = zip(*(X.labels[mode][X.coords[:, mode]] for mode in range(X.ndim)), strict=True)
    return dict(zip(keys, X.counts.tolist(), strict=True))


def claims(seed, n=300):
    rng = np.random.default_rng(seed)
    columns = {"id": rng.integers(60, size=n).astype(str), "day": "2023-05-01"}
    columns |= {slot: rng.choice(["A1", "A2", "B1", None], n) for slot in SLOTS}
    columns |= {"drug": rng.choice(["x", "y", None], n), "n": rng.integers(1, 4, n)}
    columns |= {
        "aspirin": rng.choice(["No", "Checked", "yes", None], n),
        "statin": rng.poisson(0.5, n),
    }
    return pd.DataFrame(columns).assign(visit=np.arange(n) + 1)


def melted(rows, *others):
    long = rows.melt(["id", "n", *others], SLOTS, value_name="dx")
    return long.groupby(["id", "dx", *others]).n.sum().to_dict()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("columns", [SLOTS, "dx1..dx3", ["DX1", "dx2..dx3"]])
def test_wide_rows_equal_their_long_form(seed, columns, monkeypatch):
    monkeypatch.setattr(frames, "FRAME_ROWS", 70), monkeypatch.setattr(scan, "CHUNK_ROWS", 1)
    rows = claims(seed)
    alone = read_events(rows, {"patient": "id", "dx": columns}, "n")
    assert cells(alone.X) == melted(rows)
    assert alone.account.left_out == {"no dx": rows[SLOTS].isna().all(axis=1).sum()}
    events = Events(
        rows, patient="id", date="day", codes={"dx": columns, "drug": "drug"}, count="n"
    )
    assert cells(build_cohort(events, **WINDOW).X) == melted(rows, "drug")


def test_wide_rows_can_be_paired():
    rows = claims(0).assign(n=1)
    where = {"patient": "id", "date": "day", "visit": "visit"}
    tables = [Events(rows, codes=columns, **where) for columns in ({"dx": SLOTS}, "drug")]
    paired = build_cohort(tables, pairing=SameVisit("pair"), **WINDOW)
    assert cells(paired.X) == melted(rows, "drug")


def test_flags_are_a_part_of_their_own_and_drop_no_other_code():
    rows = claims(0).assign(n=1)
    cohort = read_events(
        rows, {"id": "id", "dx": SLOTS, "rx": Flags("aspirin..statin", counted=True)}
    )
    totals = rows.assign(aspirin=rows.aspirin.isin(["Checked", "yes"])).groupby("id")
    expected = totals[["aspirin", "statin"]].sum().stack()
    assert [cells(part) for part in cohort.X.parts] == [
        melted(rows),
        expected[expected > 0].to_dict(),
    ]
    classes = {"rx": {"aspirin": "platelet", "statin": None}}
    grouped = read_events(
        rows, {"id": "id", "rx": Flags(["aspirin", "statin"], counted=True)}, rollup=classes
    )
    assert grouped.X.labels[1].tolist() == ["platelet"]


@pytest.mark.parametrize(
    ("cells", "wrong", "message", "yes"),
    [
        ([1, 2], None, "set `counted`", 1),
        ([1, -9], None, "neither yes nor no", 1),
        (["Up", "No"], None, "neither yes nor no.*holds No, Up", ["Up", "Down"]),
        (["Ja", "Nein"], 1, "not among `yes`", "ja"),
        (["Y", "N"], "Yes", "not among `yes`", None),
    ],
)
def test_a_flag_that_could_be_yes_or_no_is_not_guessed(cells, wrong, message, yes):
    rows = {"id": range(101), "asthma": [*cells * 50, None], "gout": [0] * 101}
    with pytest.raises(TableError, match=message):
        read_events(rows, {"id": "id", "dx": Flags("asthma..gout", wrong)})
    X = read_events(rows, {"id": "id", "dx": Flags("asthma..gout", yes)}).X
    assert X.events.tolist() == [1, 0] * 50 + [0]


def test_a_range_loses_no_column_and_takes_none_twice():
    first = {"id": [1], "a": [1], "c": [1]}
    second = {"id": [2], "a": [0], "b": [1], "c": [0]}
    with pytest.raises(TableError, match="frame 1 has no column 'b'"):
        read_events([first, second], {"id": "id", "rx": Flags("a..c")})
    with pytest.raises(TableError, match="take 'id' twice"):
        read_events({"a": ["a"], "id": [1], "b": ["b"]}, {"id": "id", "dx": ["a..b"]})
    mixed = {name: [name] for name in ("id", "dx1", "dx10", "poa1", "dx11", "dx12", "dx2")} | {
        "id": [1]
    }
    codes = read_events(mixed, {"id": "id", "dx": "dx1..dx11"}).X.labels[1]
    assert codes.tolist() == ["dx1", "dx10", "dx11", "dx2"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("dx_2022_{}", "dx_2023_{}"), ("icd10_{}", "icd9_{}"), ("dx{}_2022", "dx{}_2023")],
)
def test_a_range_goes_by_the_one_number_in_which_its_ends_differ(ours, theirs):
    names = [form.format(slot) for slot in range(1, 13) for form in (ours, theirs)]
    rows = {"id": [1]} | {name: [name] for name in names}
    X = read_events(rows, {"id": "id", "dx": f"{names[0]}..{names[-2]}"}).X
    assert sorted(X.labels[1]) == sorted(names[::2])


@pytest.mark.parametrize("slots", [(1, 3), (3, 1)])
def test_a_parquet_folders_files_may_differ_in_their_slots(slots, tmp_path):
    for n in slots:
        rows = pd.DataFrame({"id": [n]} | {f"dx{k + 1}": ["abc"[k]] for k in range(n)})
        rows.to_parquet(tmp_path / f"{slots.index(n)}.parquet")
    cohort = read_events(tmp_path, {"id": "id", "dx": "dx1..dx3"})
    assert cohort.X.events.tolist() == [1, 3]
    assert f"there is no dx2, dx3 in {slots.index(1)}.parquet" in str(cohort.account)


def test_results_of_one_database_connection_can_be_listed():
    connection = duckdb.connect()
    tables = [connection.sql(f"select {n} id, 'a' dx1, 'b' dx2") for n in (1, 2)]
    assert read_events(tables, {"id": "id", "dx": "dx1..dx2"}).X.events.tolist() == [2, 2]


@pytest.mark.parametrize("empty", ["", "NA", "NULL", "None", "nan"])
def test_a_mark_for_an_empty_slot_is_no_code_and_fits_no_pattern(empty):
    rows = {"id": [1, 2], "dx1": ["I10", "I10"], "dx2": [empty, "N18"]}
    modes = {"id": "id", "dx": "dx1..dx2"}
    assert read_events(rows, modes).X.events.tolist() == [1, 2]
    assert read_events(Table(rows, where={"dx1..dx2": "N*"}), modes).ids.tolist() == ["2"]


def test_a_range_by_position_must_mean_the_same_in_every_file():
    first = {"id": [1], "a": [1], "c": [1], "age": [60]}
    second = {"id": [2], "a": [1], "age": [70], "c": [1]}
    with pytest.raises(TableError, match="'age' stands between a and c in only some"):
        read_events([first, second], {"id": "id", "rx": Flags("a..c")})


def test_files_may_have_fewer_slots_and_mark_the_empty_ones():
    old = {"id": [1, 2], "dx1_cd": ["a", "b"], "poa1": ["Y", "Y"], "dx2_cd": ["NA", "c"]}
    new = {"id": [3], "dx3_cd": ["d"], "dx1_cd": ["a"], "dx2_cd": ["."]}
    cohort = read_events([old, new], {"id": "id", "dx": "dx1_cd..dx25_cd"})
    assert cohort.X.code_totals().toarray().tolist() == [[1, 0, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1]]
    assert "there is no dx25_cd" in str(cohort.account)
    assert "2 cells left out: dx is NA" in str(cohort.account)


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize("mark", ["-1", "0000", "XXX", "--"])
def test_what_may_pad_a_slot_is_not_guessed_at_any_size(n_rows, mark):
    rows = {"id": range(n_rows), "dx1": ["a"] * n_rows, "dx2": ["b"] * (n_rows - 1) + [mark]}
    modes = {"id": "id", "dx": "dx1..dx2"}
    with pytest.raises(TableError, match="set `missing`; if it is a code, `verbatim`"):
        read_events(rows, modes)
    assert read_events(Table(rows, missing=[mark]), modes).X.events[-1] == 1
    assert read_events(Table(rows, verbatim=True), modes).X.events[-1] == 2


@pytest.mark.parametrize("cells", [[1, 2], [1, 2] * 40 + [3], [0, 1, 2]])
def test_flags_of_other_numbers_are_declared_at_any_size(cells):
    rows = {"id": range(len(cells)), "asthma": cells}
    with pytest.raises(TableError, match="asthma '2' is neither yes nor no"):
        read_events(rows, {"id": "id", "dx": Flags("asthma")})
    X = read_events(rows, {"id": "id", "dx": Flags("asthma", counted=True)}).X
    assert X.events.tolist() == cells


def test_the_account_names_a_value_of_yes_that_no_cell_has():
    rows = {"id": [1, 2], "insulin": ["Up", "Down"]}
    account = str(read_events(rows, {"id": "id", "rx": Flags("insulin", ["up", "Dwon"])}).account)
    assert ("value Dwon" in account, "value up" in account) == (True, False)


def test_neither_an_outcome_nor_its_time_can_be_a_feature():
    rows = {"id": [1, 2], "a": [1, 1], "died": [0, 1], "b": [1, 0], "days": [30, 4], "c": [0, 1]}

    def cohort(flags):
        return read_events(rows, {"id": "id", "rx": Flags(flags, counted=True)}).with_labels(
            rows, "died"
        )

    with pytest.raises(ValueError, match="among the columns of rx, but 'died'"):
        cohort("a..b")
    with pytest.raises(ValueError, match="among the columns of rx, but 'days'"):
        cohort("b..c").with_times(rows, "died", "days")
    with pytest.raises(ValueError, match="among the covariates, but 'days'"):
        cohort("a").with_covariates(rows, "days").with_times(rows, "died", "days")
    with pytest.raises(ValueError, match="among the covariates"):
        cohort("a").with_times(rows, "died", "days").with_covariates(rows, "days")


def test_a_part_that_no_row_fills_leaves_the_others_readable():
    rows = {"id": [1, 2], "dx": ["a", ""], "test": ["", ""], "rx": ["", "b"]}
    X = read_events(rows, list(rows)).X
    assert [part.nnz for part in X.parts] == [1, 0, 1]
    assert "2 id × 0 test, 0 nonzeros; 2 id × 1 rx" in repr(X)
    with pytest.raises(TableError, match="set `parts`"):
        read_events(rows, ["id", "dx", "test"])


def several_tables(rows):
    where = {"patient": "id", "date": "day"}
    return [
        Events(rows[:100], codes={"dx": SLOTS}, **where),
        Events(rows, codes=["drug", "aspirin"], **where),
        Events(rows[100:], codes={"dx": SLOTS}, **where),
        Events(rows[rows.id > "3"], codes={"test": "statin"}, **where),
    ]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_unpaired_tables_are_parts_that_are_written_and_read_back(suffix, tmp_path):
    rows = claims(1).assign(n=1)
    cohort = build_cohort(several_tables(rows), rollup={"dx": 1, "test": 1}, **WINDOW)
    assert [part.modes[1:] for part in cohort.X.parts] == [("dx",), ("drug", "aspirin"), ("test",)]
    assert cells(cohort.X) == melted(rows.replace({"A1": "A", "A2": "A", "B1": "B"}))
    cohort.write(tmp_path / f"events{suffix}")
    modes = ["id", "dx", "drug", "aspirin", "test"]
    again = read_events(tmp_path / f"events{suffix}", modes, "count")
    for ours, theirs in zip(again.X.parts, cohort.X.parts, strict=True):
        assert (cells(ours), ours._origin.rollups) == (cells(theirs), theirs._origin.rollups)


def test_a_model_of_parts_names_each_and_scores_patients_who_lack_one(tmp_path):
    rows = claims(2, 900)
    X = build_cohort(several_tables(rows), **WINDOW).X
    model = TaGiTeDClassifier(3, random_state=0).fit(X, np.arange(len(X)) % 2)
    assert (
        [*model.phenotypes()[0].codes]
        == [*model.code_factors_]
        == ["dx", "drug", "aspirin", "test"]
    )
    shares = model.phenotypes()[0].mode_shares
    assert shares["dx"] + shares["drug"] + shares["test"] == pytest.approx(1)
    assert shares["drug"] == shares["aspirin"]
    model.save(tmp_path / "model.npz")
    few = rows[rows.id < "2"]
    tables = several_tables(few)
    tables[3] = Events(few.assign(statin=None), patient="id", date="day", codes={"test": "statin"})
    new = build_cohort(tables, **WINDOW).X
    assert not new.parts[2].nnz
    risks = load(tmp_path / "model.npz").predict_proba(new)
    assert risks == pytest.approx(model.predict_proba(X[np.isin(X.ids, new.ids)]))

    outcome = {"outcome": Outcome(few, patient="id", date="day"), "prediction_days": 9}
    with pytest.raises(TableError, match="test has no events"):
        build_cohort(tables, **WINDOW, **outcome, follow_up_end="2025-01-01")
    with pytest.raises(ValueError, match="no codes"):
        TaGiTeDClassifier(2).fit(new, np.arange(len(new)) % 2)


def test_tables_that_share_only_some_modes_are_refused():
    tables = [
        Events(claims(0), patient="id", date="day", codes=c) for c in (["dx1", "drug"], "drug")
    ]
    with pytest.raises(ValueError, match="must have the same modes"):
        build_cohort(tables, **WINDOW)
