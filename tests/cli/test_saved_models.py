"""The commands that take a saved model give what the library gives."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from tagited import (
    CountTensor,
    TaGiTeD,
    TaGiTeDClassifier,
    TaGiTeDSurvival,
    Task,
    __version__,
    load,
)

FIT = "fit events.csv --modes id,dx,rx --count n --labels labels.csv --rank 4 --guidance 0"
LABELLED = "model.npz events.csv --labels labels.csv"
DIGITS = 1e-5  # of a number that a command has written


@pytest.fixture
def events(folder):
    return pd.read_csv("events.csv")


@pytest.fixture
def X(events):
    return CountTensor.from_frame(events, ["id", "dx", "rx"], "n")


@pytest.fixture
def labels(X):
    """The labels in the tensor's order, with the days to a stay or to the last contact."""
    labels = pd.read_csv("labels.csv", index_col="id").loc[X.ids]
    labels["days"] = np.random.default_rng(0).integers(1, 700, len(labels))
    labels.to_csv("labels.csv")
    return labels


@pytest.fixture
def followed(labels):
    return np.rec.fromarrays([labels.stay == "yes", labels.days], names="event,time")


@pytest.fixture
def classifier(X, labels):
    model = TaGiTeDClassifier(4).fit(X, labels[["stay"]])
    model.save("model.npz")
    return model


@pytest.fixture
def survival(X, followed):
    model = TaGiTeDSurvival(4, horizon=365).fit(X, {"stay": followed})
    model.save("model.npz")
    return model


@pytest.fixture
def multiclass(X, labels):
    model = TaGiTeDClassifier(4).fit(X, labels[["tier"]])
    model.save("model.npz")
    return model


def read_metrics():
    return pd.read_csv("out/metrics.csv", index_col=["outcome", "group", "metric"]).value


def test_predict_adds_the_risks_by_the_given_times(tagited, X, survival):
    run = tagited("predict model.npz events.csv --times 90,365")
    assert_allclose(run.column("p(stay=1 by 90)"), survival.predict_risk(X, [90])[:, 0], DIGITS)
    assert_allclose(run.column("p(stay=1 by 365)"), run.column("p(stay=1)"))


def test_members_takes_a_phenotypes_number(tagited, X, classifier):
    run = tagited("predict model.npz events.csv --members 3")
    is_member = classifier.transform(X)[:, 2] >= 0.5
    assert 0 < is_member.sum() < len(X)
    assert [row["id"] for row in run.rows] == X.ids[is_member].tolist()
    assert_allclose(run.column("p(stay=yes)"), classifier.predict_proba(X)[is_member, 1], DIGITS)


def test_predict_says_when_it_adds_up_a_column_named_count(tagited, events, X, classifier):
    events.rename(columns={"n": "count"}).to_csv("counted.csv", index=False)
    run = tagited("predict model.npz counted.csv")
    assert "counted.csv: adding up the column count" in run.err
    assert_allclose(run.column("events"), events.groupby("id").n.sum()[X.ids])
    assert "adding up" not in tagited("predict model.npz events.csv").err


def test_refit_states_the_risk_by_a_new_horizon(tagited, X, survival):
    tagited(f"refit {LABELLED} --time days --horizon 90 --out out")
    risks = tagited("predict out/model.npz events.csv").column("p(stay=1)")
    assert_allclose(risks, survival.predict_risk(X, [90])[:, 0], rtol=0.01)


def test_a_new_horizon_leaves_the_other_tasks_as_they_were(tagited, X, labels, followed):
    tasks = {"stay": Task("survival", horizon=365), "cost": "tweedie"}
    y = {"stay": followed, "cost": labels.cost.to_numpy()}
    TaGiTeD(4, tasks=tasks).fit(X, y).save("model.npz")
    tagited(f"refit {LABELLED} --time stay=days --horizon 90 --out out")
    before = tagited("predict model.npz events.csv --times 90")
    after = tagited("predict out/model.npz events.csv")
    assert_allclose(after.column("p(stay=1)"), before.column("p(stay=1 by 90)"), rtol=0.01)
    assert_allclose(after.column("cost"), before.column("cost"), rtol=0.01)


def test_validate_tests_each_class_against_the_rest(tagited, X, labels, multiclass):
    tagited(f"validate {LABELLED} --out out")
    metrics = read_metrics()
    for tier, risks in zip(multiclass.classes_, multiclass.predict_proba(X).T, strict=True):
        expected = roc_auc_score(labels.tier == tier, risks)
        assert metrics[f"tier={tier}", "all", "AUC"] == pytest.approx(expected, DIGITS)


def test_refit_learns_new_classes_of_the_patients(tagited, X, labels, multiclass):
    swapped = labels[["tier"]].replace({"low": "top", "top": "low"})
    swapped.to_csv("labels.csv")
    tagited(f"refit {LABELLED} --out out")
    risks = load("out/model.npz").predict_proba(X)
    assert_allclose(risks, multiclass.refit_head(X, swapped).predict_proba(X))
    unswapped = multiclass.refit_head(X, labels[["tier"]])
    assert_allclose(risks, unswapped.predict_proba(X)[:, ::-1], atol=1e-6)


@pytest.mark.parametrize("command", ["validate", "refit"])
def test_a_class_that_the_model_lacks_is_refused(tagited, labels, multiclass, command):
    labels.replace({"mid": "other"}).to_csv("labels.csv")
    run = tagited(f"{command} {LABELLED} --out out", status=1)
    assert "tier holds 'other', but its classes are" in run.err
    assert not Path("out").exists()


def test_subgroups_may_come_from_the_covariates_file(tagited, X, labels, classifier):
    tagited(f"validate {LABELLED} --covariates facts.csv --group sex --out out")
    metrics = read_metrics()
    sexes = pd.read_csv("facts.csv", index_col="id").sex[X.ids]
    risks = classifier.predict_proba(X)[:, 1]
    for sex in sexes.unique():
        expected = roc_auc_score(labels.stay[sexes == sex] == "yes", risks[sexes == sex])
        assert metrics["stay", f"sex={sex}", "AUC"] == pytest.approx(expected, DIGITS)


def test_validate_measures_at_the_given_thresholds(tagited, X, labels, classifier):
    tagited(f"validate {LABELLED} --thresholds 0.15 --out out")
    metrics = read_metrics().xs("all", level="group").droplevel("outcome")
    stayed = (labels.stay == "yes").to_numpy()
    is_flagged = classifier.predict_proba(X)[:, 1] >= 0.15
    benefit = np.mean(is_flagged & stayed) - np.mean(is_flagged & ~stayed) * 0.15 / 0.85
    expected = {
        "sensitivity at 0.15": is_flagged[stayed].mean(),
        "specificity at 0.15": 1 - is_flagged[~stayed].mean(),
        "PPV at 0.15": stayed[is_flagged].mean(),
        "NPV at 0.15": 1 - stayed[~is_flagged].mean(),
        "net benefit at 0.15": benefit,
    }
    assert metrics.filter(like=" at ").to_dict() == pytest.approx(expected, DIGITS)


def test_a_range_by_position_keeps_its_columns_in_a_file_of_another_order(tagited, events):
    codes = events.drop_duplicates(["id", "dx"]).groupby("id").head(3)
    slots = codes.groupby("id").cumcount()
    wide = codes.assign(slot=slots).pivot(index="id", columns="slot", values="dx")
    wide.columns = ["primary", "middle", "last"]
    wide["other"] = codes.dx.mode()[0]
    wide.to_csv("wide.csv")
    wide[["last", "other", "primary", "middle"]].to_csv("moved.csv")
    tagited(
        "fit wide.csv --modes id,dx --columns dx=primary..last --labels labels.csv --target stay "
        "--guidance 0 --out fit"
    )
    run = tagited("predict fit/model.npz moved.csv")
    assert_allclose(run.column("events"), codes.groupby("id").size())
    assert run.out == tagited("predict fit/model.npz wide.csv").out


def test_a_side_table_is_added_up_by_the_column_that_the_fit_named(tagited, X):
    procedures = pd.read_csv("procedures.csv")
    procedures["times"] = np.random.default_rng(0).integers(1, 5, len(procedures))
    procedures.to_csv("procedures.csv", index=False)
    repeated = procedures.loc[procedures.index.repeat(procedures.times)].assign(times=1)
    repeated.to_csv("repeated.csv", index=False)
    side = "--side procedures.csv"
    tagited(f"{FIT} --target stay {side} --side-code procedure --side-count times --out fit")
    run = tagited(f"predict fit/model.npz events.csv {side}")
    n_procedures = procedures.groupby("id").times.sum().reindex(X.ids, fill_value=0)
    assert_allclose(run.column("events"), X.events + n_procedures)
    assert run.out == tagited("predict fit/model.npz events.csv --side repeated.csv").out


def test_the_query_of_a_log_target_gives_the_typical_value(tagited, events, X):
    tagited(f"{FIT} --target cost --log-target --out fit")
    logs = load("fit/model.npz").predict(X)
    typical = tagited("predict fit/model.npz events.csv").column("typical(cost)")
    assert_allclose(typical, np.expm1(logs), DIGITS)
    export = "export fit/model.npz --table events --sql"
    with closing(sqlite3.connect(":memory:")) as database:
        events.to_sql("events", database, index=False)
        from_sqlite = pd.read_sql(tagited(f"{export} sqlite").out, database)
    with duckdb.connect() as database:
        database.register("events", events)
        from_duckdb = database.execute(tagited(f"{export} duckdb").out).df()
    for found in [from_sqlite, from_duckdb]:
        scores = found.set_index("id").loc[X.ids]
        assert_allclose(scores["score"], logs)
        assert_allclose(scores["typical(cost)"], np.expm1(logs))


def test_predict_ends_quietly_when_its_reader_leaves(events, classifier):
    many = events.sample(10_000, replace=True, random_state=0)  # more scores than a pipe holds
    many.assign(id=np.arange(len(many))).to_csv("many.csv", index=False)
    command = [sys.executable, "-m", "tagited", "predict", "model.npz", "many.csv", "--allow-drift"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        header = process.stdout.readline()
        process.stdout.close()
        remarks = process.stderr.read().decode()
    assert header.startswith(b"id,p(stay=yes),")
    assert process.returncode == 0
    assert remarks.splitlines()[-1].startswith("Patients with no known event")


def test_the_module_is_the_command_and_states_its_version():
    command = [sys.executable, "-m", "tagited", "--version"]
    assert subprocess.check_output(command, text=True) == f"tagited {__version__}\n"
