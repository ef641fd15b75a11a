"""Choosing rows, wide rows and several parts, from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FIT = "fit stays.csv --modes id,dx --columns dx=dx1..dx2 --labels labels.csv --target y --out out"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ids = np.arange(200)
    stays = {
        "id": np.tile(ids, 2),
        "dx1": np.tile(["A", "B"], 200),
        "dx2": rng.choice([*"CD?"], 400),
    }
    pd.DataFrame(stays).to_csv("stays.csv", index=False)
    pd.DataFrame({"id": ids, "y": rng.integers(2, size=200)}).to_csv("labels.csv", index=False)
    for mode in ("drug", "test"):
        rows = {"id": ids.repeat(3), mode: rng.choice([*"xyz"], 600)}
        pd.DataFrame(rows).to_csv(f"{mode}s.csv", index=False)


def test_patients_without_a_chosen_row_stay_out_and_side_tables_stay_whole(tagited):
    sides = "--side drugs.csv --side-code drug --side tests.csv --side-code test"
    tagited(f"{FIT} {sides} --first-rows --without dx1..dx2=A --missing ?")
    assert pd.read_csv("out/loadings.csv").id.unique().tolist() == list(range(1, 200, 2))

    Path("none.csv").write_text("id,test\n")
    run = tagited("predict out/model.npz stays.csv --first-rows --side drugs.csv --side none.csv")
    assert "fitted on rows chosen by dx1..dx2" in run.err
    known = pd.read_csv("stays.csv").dx2[:200] != "?"
    assert run.column("events").tolist() == (4 + known).tolist()


def test_rows_that_mostly_lack_a_code_can_be_kept_as_parts(tagited):
    rows = pd.concat([pd.read_csv("drugs.csv"), pd.read_csv("tests.csv")], ignore_index=True)
    rows.loc[:99, "test"] = "x"
    rows.to_csv("both.csv", index=False)
    fit = "fit both.csv --modes id,drug,test --labels labels.csv --target y --out out"
    assert "give --unpaired" in tagited(fit).err
    tagited(f"{fit} --unpaired")
    assert tagited("predict out/model.npz both.csv").column("events").sum() == 1300


def test_a_model_reads_its_flags_by_name_in_a_file_of_another_order(tagited):
    flags = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 4)), columns=[*"abcd"])
    flags = flags.rename(columns={"b": "b..mg."})  # as R spells "b (mg)"
    flags.assign(id=range(200)).to_csv("flags.csv", index=False)
    flags.iloc[:, [1, 0, 3, 2]].assign(id=range(200)).to_csv("others.csv", index=False)
    tagited("fit flags.csv --modes id,rx --flags rx=a..d --labels labels.csv --target y --out out")
    first, second = (tagited(f"predict out/model.npz {n}.csv").out for n in ("flags", "others"))
    assert first == second


def test_predict_says_that_a_file_has_fewer_slots(tagited):
    slots = pd.DataFrame(np.random.default_rng(0).choice([*"abcd"], (200, 2)), columns=["d1", "d2"])
    slots.assign(id=range(200)).to_csv("slots.csv", index=False)
    slots.assign(id=range(200)).rename(columns={"d2": "other"}).to_csv("less.csv", index=False)
    tagited("fit slots.csv --modes id,d --columns d=d1..d2 --labels labels.csv --target y --out m")
    assert "there is no d2" in tagited("predict m/model.npz less.csv").err


@pytest.mark.parametrize(
    "options",
    ["id,dx --count y", "id,dx,o --columns o=y", "id,dx --side all.csv --side-code y", "id,dx,y"],
)
def test_an_outcomes_own_column_cannot_be_a_feature(tagited, options):
    pd.read_csv("labels.csv").assign(dx="a").to_csv("all.csv", index=False)
    run = tagited(f"fit all.csv --labels ./all.csv --target y --out m --modes {options}", status=1)
    assert "An outcome cannot be among the" in run.err


@pytest.mark.parametrize("option", ["--without status=void", "--where status=paid"])
def test_a_filter_on_events_removes_no_one_who_had_none(tagited, option):
    stays = pd.read_csv("stays.csv").query("id < 150")
    stays.assign(status=np.where(stays.id < 5, "void", "paid")).to_csv("stays.csv", index=False)
    tagited(f"{FIT} {option} --missing ?")
    assert pd.read_csv("out/loadings.csv").id.tolist() == list(range(5, 200))


def test_a_negative_cost_is_refused_with_the_way_on(tagited):
    costs = np.random.default_rng(0).lognormal(6, 1.5, 200)
    pd.DataFrame({"id": range(200), "y": [-12.5, *costs[1:]]}).to_csv("labels.csv", index=False)
    assert "-12.5. Correct them or" in tagited(f"{FIT} --missing ?", status=1).err
    tagited(f"{FIT} --missing ? --loss quadratic")


def test_a_model_remembers_its_system_its_lists_and_its_counted_flags(tagited):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(200), "dx": rng.choice(["4280;25000", "4019"], 200)})
    rows = rows.assign(statin=rng.integers(3, size=200))
    rows.to_csv("rows.csv", index=False)
    rows.replace("4019", "401.9").to_csv("dotted.csv", index=False)
    fit = "fit rows.csv --modes id,dx,rx --flags rx=statin --labels labels.csv --target y --out m"
    assert "--split" in tagited(fit, status=1).err
    assert "--counted" in tagited(f"{fit} --split dx=;", status=1).err
    tagited(f"{fit} --split dx=; --counted --systems dx=ICD-9-CM")
    first, second = (tagited(f"predict m/model.npz {name}.csv") for name in ("rows", "dotted"))
    assert first.out == second.out
    assert (
        first.column("known_events").tolist() == (1 + rows.dx.str.count(";") + rows.statin).tolist()
    )
