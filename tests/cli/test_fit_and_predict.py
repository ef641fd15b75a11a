import csv
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from tagited import PoissonCP, TaGiTeDClassifier, load
from tagited.io import read_events

FIT = "fit events.csv --modes id,dx,rx --count n --labels labels.csv --out out --rank 5"
QUICK = f"{FIT} --guidance 0"
PREDICT = "predict out/model.npz"


def test_the_saved_model_is_the_one_that_python_fits_on_all_patients(tagited, folder, hospital):
    run = tagited(f"{FIT} --target stay")
    for expected in ("the positive class is 'yes'", "Guidance: ", "AUC for stay = yes"):
        assert expected in run.out
    assert run.err == ""  # no progress in a pipe
    names = {path.name for path in (folder / "out").iterdir()}
    assert names == {"model.npz", "report.html", "phenotypes.csv", "loadings.csv"}

    X = read_events("events.csv", ["id", "dx", "rx"], "n").X.reindex(hospital.X.labels[0])
    model = TaGiTeDClassifier(5, random_state=0).fit(X, hospital.y_binary)
    expected = model.predict_proba(X)[X.events > 0, 1]
    np.testing.assert_allclose(tagited(f"{PREDICT} events.csv").column("p(stay=yes)"), expected)
    loadings = pd.read_csv("out/loadings.csv", index_col=["id", "phenotype"]).events
    loadings = loadings.unstack(fill_value=0).loc[X.labels[0], model.phenotype_names_]
    np.testing.assert_allclose(loadings, model.transform(X), rtol=1e-5)

    with zipfile.ZipFile("out/model.npz") as archive:
        assert not any(b"synthetic-" in archive.read(name) for name in archive.namelist())
    assert "synthetic-" not in (folder / "out/report.html").read_text("utf-8")


def test_the_hinge_and_another_positive_class(tagited, folder):
    tagited(f"{FIT} --target stay --loss hinge --method joint --guidance 1 --positive NO")
    assert (load("out/model.npz").loss, load("out/model.npz").method) == ("hinge", "joint")
    run = tagited(f"{PREDICT} events.csv")
    stays = pd.read_csv("labels.csv", index_col="id").stay[[row["id"] for row in run.rows]]
    assert roc_auc_score(stays == "no", run.column("p(stay=no)")) > 0.55


def test_a_cost_is_transformed_only_on_request(tagited, folder):
    costs = pd.read_csv("labels.csv", index_col="id").cost
    assert "tweedie" in tagited(f"{QUICK} --target cost").err
    dollars = tagited(f"{PREDICT} events.csv").column("cost")
    assert dollars.mean() == pytest.approx(costs.mean(), rel=0.1)
    assert "R² on log1p" in tagited(f"{QUICK} --target cost --log-target --rank 12").out
    run = tagited(f"{PREDICT} events.csv")
    costs = costs[[row["id"] for row in run.rows]]
    assert r2_score(np.log1p(costs), np.log1p(run.column("typical(cost)"))) > 0.3


def test_every_feature_at_once(tagited, folder):
    (folder / "names.csv").write_text("code,description\nP8,Echocardiogram\n")
    run = tagited(
        f"{FIT} --rank 7 --guidance 2 --target stay,cost --target tier --log-target "
        "--class-weight stay=YES:3 --class-weight tier=balanced --covariates facts.csv "
        "--side procedures.csv --side-code procedure --descriptions procedure=names.csv "
        "--code-labels dx=chronic.csv --code-target dx=chronic --min-weight 0.02 "
        "--distinctness 0.1 --phenotype 'heart=Heart failure, rx:Furosemide' --threads 1"
    )
    assert run.out.count("All raw codes") == 5
    assert "codes, cross-validated" in run.out
    page = (folder / "out/report.html").read_text("utf-8")
    for expected in ("Echocardiogram", "tier = mid", "sex=male", "background", "were weighted"):
        assert expected in page
    model = load("out/model.npz")
    assert model.phenotypes()[0].codes["dx"][0].code == "Heart failure"
    assert (model.tasks["stay"].class_weights, model.distinctness) == ({1: 3}, 0.1)
    assert model.factors_[1][:, :-1][model.factors_[1][:, :-1] > 0].min() >= 0.02

    predict = f"{PREDICT} events.csv --side procedures.csv --covariates facts.csv"
    run = tagited(f"{predict} --loadings")
    assert list(run.rows[0])[:4] == ["id", "p(stay=yes)", "typical(cost)", "p(tier=low)"]
    np.testing.assert_allclose(sum(run.column(f"p(tier={t})") for t in ("low", "mid", "top")), 1)
    assert run.column("heart").max() > 5
    assert list(tagited(f"{predict} --mode dx").rows[0]) == ["dx", "p(chronic=1)"]
    assert "--side" in tagited(f"{PREDICT} events.csv --covariates facts.csv", status=1).err
    assert "--covariates" in tagited(predict.removesuffix("--covariates facts.csv"), status=1).err

    facts = folder / "facts.csv"
    facts.write_text(facts.read_text().upper().replace("SYNTHETIC", "synthetic"))
    assert tagited(f"{predict} --loadings") == run
    facts.write_text(facts.read_text().replace("FEMALE", "F"))
    assert "sex is missing or new to the model" in tagited(predict).err


def test_labels_on_codes_alone_are_tested_on_hidden_codes(tagited, folder):
    rng = np.random.default_rng(0)
    events = [(p, p % 2 + 2 * c) for p in range(200) for c in rng.choice(60, 20)]
    pd.DataFrame(events, columns=["id", "dx"]).to_csv("events.csv")
    pd.DataFrame({"dx": range(120), "odd": np.arange(120) % 2}).to_csv("odd.csv")
    options = "--code-labels dx=odd.csv --code-target dx=odd --rank 2 --guidance 1"
    run = tagited(f"fit events.csv --modes id,dx {options} --out out")
    assert "(30 codes, from a second fit):\n  Guided phenotypes            1.000" in run.out
    assert "--mode" in tagited(f"{PREDICT} events.csv", status=1).err


def test_predict_rolls_up_counts_the_unknown_and_keeps_ids(tagited, folder):
    (folder / "groups.csv").write_text("code,group\nMetformin,A10\nGlipizide,A10\nDigoxin,rare\n")
    tagited(f"{QUICK} --target stay --rollup dx=4 --rollup rx=groups.csv --min-patients 40")
    with zipfile.ZipFile("out/model.npz") as archive:
        assert b"Digoxin" not in archive.read("header.npy")
    (folder / "new.csv").write_text(
        "ID;RX;DX;N\n-12;Metformin;Type 9;3\n007;Glipizide;Type;3\n007;Digoxin;Type;1\n"
        "=1+1;Unheard of;Type;4\nnobody;;;\n"
    )
    run = tagited(f"{PREDICT} new.csv")
    assert [row["id"] for row in run.rows] == ["-12", "007", "'=1+1", "nobody"]
    first, second, third, fourth = run.column("p(stay=yes)")
    assert len({first, second, third, fourth}) == 4  # beside an unknown drug, a diagnosis counts
    assert run.column("known_events").tolist() == [3, 3, 0, 0]
    assert run.column("no_known_event").tolist() == [0, 0, 0, 1]
    assert "5 of 11 (45.5%)" in run.err
    assert "no known event: 1 of 4" in run.err


@pytest.mark.parametrize("count", ["count", None])
def test_predict_takes_a_model_saved_from_python(tagited, folder, count):
    frame = pd.read_csv("events.csv").rename(columns={"n": count or "other"})
    frame.to_parquet("events.parquet")
    X = read_events(frame, ["id", "dx", "rx"], count).X
    model = PoissonCP(2, random_state=0).fit(X)
    model.save("cp.npz")
    run = tagited("predict cp.npz events.parquet")
    np.testing.assert_allclose(run.column("phenotype 2"), model.transform(X)[:, 1])


def test_a_tiny_cohort_fits_and_reports(tagited, folder):
    (folder / "events.csv").write_text("id,dx,rx,count\na,x,u,1\nb,y,v,2\nc,x,v,1\n")
    (folder / "labels.csv").write_text("id,stay,cost\na,0,1\nb,1,5\nc,,9\nd,1,2\n")
    run = tagited(f"{FIT.replace('--count n', '')} --target stay,cost")
    assert "Each row counts once" in run.err
    assert run.out.count("could not be measured") == 2
    assert "could not be measured" in (folder / "out/report.html").read_text("utf-8")
    with (folder / "out/loadings.csv").open() as file:
        assert [row["id"] for row in csv.DictReader(file)] == ["a", "b", "c", "d"]


def test_a_fit_that_stops_early_says_so(tagited, folder):
    assert "did not converge" in tagited(f"{FIT} --target stay --max-iter 1 --method joint").out
    assert "did not converge" in (folder / "out/report.html").read_text("utf-8")
