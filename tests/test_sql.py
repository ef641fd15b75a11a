"""The query gives what the model does. TAGITED_POSTGRES names a server; .ci/run starts one."""

import os
import sqlite3
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from cohorts import SHARED_DATA, crossed_table, demo, needs_shared_data
from numpy.testing import assert_allclose

from tagited import CountTensor, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival
from tagited.io import Flags, Table, read_events

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of unknown codes and absurd ages
ODD = 'it\'s "x" \\ %s; -- {y}'


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def run(request):
    """Runs a model's query on some frames."""
    dialect = request.param
    if dialect == "postgres" and "TAGITED_POSTGRES" not in os.environ:
        pytest.skip("needs a PostgreSQL server")

    def run(model, tables, **options):
        query = model.to_sql(next(iter(tables)), dialect, **options)
        connection = connect(dialect, tables)
        cursor = connection.execute(query)
        found = pd.DataFrame(cursor.fetchall(), columns=[each[0] for each in cursor.description])
        connection.close()
        return found.set_index(found.columns[0])

    return run


def connect(dialect, tables):
    if dialect == "postgres":
        import psycopg

        connection = psycopg.connect(os.environ["TAGITED_POSTGRES"])
    else:
        connection = duckdb.connect() if dialect == "duckdb" else sqlite3.connect(":memory:")
    for name, frame in tables.items():
        if dialect == "duckdb":
            connection.register(name, frame)
        elif dialect == "sqlite":
            frame.to_sql(name, connection, index=False)
        else:
            types = {"f": "FLOAT8", "i": "BIGINT", "b": "BOOL", "O": "TEXT"}
            columns = ", ".join(f"{quoted(c)} {types[frame[c].dtype.kind]}" for c in frame)
            connection.execute(f"CREATE TEMP TABLE {quoted(name)} ({columns})")
            with connection.cursor().copy(f"COPY {quoted(name)} FROM STDIN") as copy:
                for row in frame.astype(object).where(frame.notna(), None).to_numpy().tolist():
                    copy.write_row(row)
    return connection


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def assert_same_scores(found, model, X):
    model.set_params(allow_drift=True)
    expected = model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)
    assert len(found) == len(X)
    assert_allclose(found.rename(index=str).score[X.ids], expected, rtol=1e-9, atol=1e-9)


@cache
def linked():
    """Return events and covariates: for training, and of new patients with all kinds of gap."""
    X = demo(1200).X
    events = pd.DataFrame(
        {m: X.labels[n][X.coords[:, n]] for n, m in enumerate(["id", "dx", "rx"])}
    )
    events = events.assign(n=X.counts).replace({"Furosemide": ODD})
    rng = np.random.default_rng(0)
    facts = pd.DataFrame({"id": X.ids, "age": X.covariates["age"], ODD: X.covariates["sex"]})
    facts["smoker"] = rng.random(len(X)) < 0.3
    facts.loc[::9, "age"] = facts.loc[::7, ODD] = None
    new = events[events.id < X.ids[150]].copy()
    for column, value in [("rx", "new"), ("rx", "other"), ("dx", "new"), ("rx", None), ("dx", "")]:
        new.loc[rng.random(len(new)) < 0.04, column] = value
    new["dx"] = new.dx.replace({"Asthma": " ASTHMA\t"})
    new.loc[len(events)] = ["nobody", None, None, None]
    new_facts = facts[3:200].copy()
    new_facts.loc[10:12, "age"] = [999, 105, -300]
    new_facts.loc[15:16, ODD] = ["FEMALE", "other"]
    return events, facts, new.astype({"n": float}), new_facts


def tensor(events, facts, **options):
    modes = ["id", "dx", "rx"]
    return read_events(events, modes, "n", parts=[modes[1:]], **options).with_covariates(facts).X


def outcomes(X):
    cohort = demo(1200)
    rows = cohort.X.ids.searchsorted(X.ids)
    stay = cohort.y_binary[rows]
    cost = cohort.y_continuous[rows]
    timed = np.rec.fromarrays([stay > 0, 1 + rows % 300], names="event,time")
    return {"log": stay, "hinge": stay, "quadratic": cost, "tweedie": cost, "survival": timed}


MODELS = {
    "log": TaGiTeDClassifier(),
    "hinge": TaGiTeDClassifier(5, loss="hinge", repeats="once"),
    "quadratic": TaGiTeDRegressor(20, pairs="crossed"),
    "tweedie": TaGiTeDRegressor(loss="tweedie", repeats="all"),
    "survival": TaGiTeDSurvival(),
}


@pytest.mark.parametrize("loss", MODELS)
def test_each_loss_with_unknown_codes_gaps_and_quotes(loss, run):
    events, facts, new, new_facts = linked()
    X = tensor(events, facts)
    model = MODELS[loss].fit(X, outcomes(X)[loss])
    found = run(model, {f"{ODD} 1": new, "facts": new_facts}, covariates="facts", loadings=True)
    X = tensor(new, new_facts)
    assert_same_scores(found, model, X)
    assert_allclose(found.loc[X.ids, model.phenotype_names_], model.transform(X), atol=1e-9)


def test_several_tasks_and_classes_with_covariates_among_the_events(run):
    events, facts, new, new_facts = linked()
    X = tensor(events, facts, min_patients=30)
    y = {"cost": outcomes(X)["tweedie"]}
    y["tier"] = np.array(["low", "mid", "top"])[np.digitize(y["cost"], [1500, 3000])]
    model = TaGiTeD(tasks={"cost": "tweedie", "tier": "log"}, allow_drift=True).fit(X, y)
    X = tensor(new, new_facts)
    table = new.merge(new_facts.astype({"smoker": float}), how="left")
    found = run(model, {"events": table}).loc[X.ids]
    assert list(found) == ["score: cost", *(f"score: tier={t}" for t in ("low", "mid", "top"))]
    assert_allclose(found, np.c_[model.predict(X)["cost"], model.predict_proba(X)["tier"]])


def test_crossed_pairs_without_counts(run):
    events, labels = crossed_table(600)
    cohort = read_events(events, ["id", "dx", "rx"]).with_labels(labels, "y")
    model = TaGiTeDClassifier().fit(cohort.X, cohort.targets["y"].values)
    X = read_events(events, ["id", "dx", "rx"]).X
    assert_same_scores(run(model, {"events": events}), model, X)


ICD_9 = ["0389", "38.9", "038.0", "25000", "250.01", "E8497", "e849.0", "V5861", "4280", "other"]
ICD_10 = ["I50.9", "i509", "I5022", "E87.6", "E876", "E11.9", "E119", "J45.909", "N18.3", "other"]


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        (ICD_9, {"systems": {"dx": "ICD-9-CM"}}),
        (ICD_9, {"systems": {"dx": "ICD-9-CM"}, "rollup": {"dx": 3}}),
        (ICD_9, {"rollup": {"dx": "CCS"}}),
        (["2766", "276.6", "4280", "2874"], {"rollup": {"dx": "CCS"}}),  # it lacks some of these
        (ICD_9, {"rollup": {"dx": 3}}),
        (ICD_10, {"systems": {"dx": "ICD-10-CM"}, "rollup": {"dx": 4}}),
        (ICD_10[2:], {"rollup": {"dx": 3}}),
        (["a", "b", "c", "d", "e"], {"rollup": {"dx": {"a": ODD, "b": ODD, "c": None}}}),
        (["XaAbc", "XaABc", "44q3.", "44Q3."], {}),
    ],
)
def test_roll_ups_and_systems_on_wide_rows(codes, options, run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice([*codes, "?"], (600, 2)), columns=["dx1", "dx2"])
    table = table.assign(
        id=np.arange(600) // 2, a=rng.choice(["Yes", "no"], 600), b=rng.integers(3, size=600)
    )
    columns = {"dx": ["dx1", "dx2"], "rx": Flags(["a", "b"], counted=True)}
    X = read_events(Table(table, missing="?"), {"id": "id"} | columns, **options).X
    y = X.code_totals() @ rng.normal(size=X.shape[1]) + X.side.events + rng.normal(size=300)
    model = TaGiTeDRegressor().fit(X, y)
    assert model.n_components_ >= 1
    assert_same_scores(run(model, {"events": table}, columns=columns, missing=["?"]), model, X)


@needs_shared_data
@pytest.mark.parametrize("name", ["meps_linked", "meps_expense", "nhds2010"])
def test_real_cohorts(name, run):
    events = pd.read_csv(
        SHARED_DATA / name / "events.csv.gz", dtype=str, keep_default_na=False, nrows=80_000
    )
    count = events.columns[3] if name != "nhds2010" else None
    if count:
        events = events.astype({count: float})
    else:
        events = events.pivot(columns="mode", values="code").join(events.patient_id).iloc[:, ::-1]
    modes = list(events.columns[:3])
    cohort = read_events(events, modes, count)
    y = pd.read_csv(SHARED_DATA / name / "labels.csv", dtype={"patient_id": str}, index_col=0)
    model = TaGiTeDClassifier().fit(cohort.X[500:], y.y_binary[cohort.ids[500:]])
    new = events[events.patient_id.isin(cohort.ids[:500])]
    assert_same_scores(run(model, {"events": new}), model, cohort.X[:500])


@cache
def plain_model():
    X = tensor(*linked()[:2])
    return TaGiTeDClassifier().fit(X, outcomes(X)["log"])


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "tsql", "mysql", "trino"])
def test_other_dialects_parse_as_one_select(dialect):
    [query] = sqlglot.parse(plain_model().to_sql("warehouse.events", dialect), dialect)
    assert query.named_selects == ["id", "score"]


def test_sqlite_gives_no_score_for_a_number_that_it_would_misread():
    events, facts, *_ = linked()
    facts = facts.assign(age=facts.age.astype(str))
    facts.loc[1, "age"] = "69,000"
    connection = connect("sqlite", {"events": events, "facts": facts})
    scores = dict(connection.execute(plain_model().to_sql("events", "sqlite", covariates="facts")))
    connection.close()
    assert [name for name, score in scores.items() if score is None] == [facts.id[1]]


def test_the_query_names_no_rare_code():
    frame = pd.DataFrame({"id": range(60), "dx": ["secret", *["a"] * 59]})
    X = CountTensor.from_frame(frame, ["id", "dx"])
    assert "secret" not in TaGiTeDClassifier(2, shareable=False).fit(X, frame.id % 2).to_sql()


def test_what_cannot_be_written_exactly_is_refused():
    X = demo(300).X
    y = demo(300).y_binary
    for model, reason in [
        (TaGiTeDClassifier(2, method="joint", guidance=0, max_iter=1).fit(X, y), "dense"),
        (TaGiTeDClassifier().fit(X.code_totals(), y), "no labels"),
        (TaGiTeDClassifier(mode=1).fit(X, np.arange(X.shape[1]) % 2), "task on codes"),
    ]:
        with pytest.raises(ValueError, match=f"cannot be written exactly.*{reason}"):
            model.to_sql()
    with pytest.raises(ValueError, match="cannot link"):
        plain_model().to_sql(columns={"dx": ["dx1", "dx2"]})
    with pytest.raises(ValueError, match="nknown dialect"):
        plain_model().to_sql(dialect="excel")
