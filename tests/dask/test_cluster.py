"""These run on two worker processes. The last one kills a worker."""

import errno
import os
import pickle
import re
import time
import uuid
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cohorts import crossed_table, with_codes
from numpy.testing import assert_allclose, assert_array_equal

from tagited import (
    PoissonCP,
    TaGiTeD,
    TaGiTeDClassifier,
    TaGiTeDRegressor,
    UnknownCodesWarning,
    load,
)
from tagited._tensor.operations import compute_margins, stack_margins
from tagited.datasets import demo_cohort

distributed = pytest.importorskip("distributed")

import dask.dataframe as dd  # noqa: E402
import pandas as pd  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
from routes import COLUMNS, OUTCOMES, ROUTES, contents, random_cohort  # noqa: E402

from tagited import dask as on_cluster  # noqa: E402
from tagited import io  # noqa: E402
from tagited.dask import _blocks  # noqa: E402
from tagited.dask._blocks import _Dispatcher, run_on_blocks  # noqa: E402

MODES = ["patient", "diagnosis", "medicine"]
# Every step costs a round trip. `python -m bench.cluster --agreement` compares full-length fits.
BRIEF = {"random_state": 0, "max_iter": 1, "max_inner_iter": 3, "dtype": np.float64}


def local_cluster(**workers):
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "scheduler_port": 0}
    return distributed.LocalCluster(
        **workers, **loopback, dashboard_address=None, scheduler_kwargs=http
    )


@pytest.fixture(scope="module")
def client():
    with (
        local_cluster(n_workers=2, threads_per_worker=1) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def tables():
    """Shuffled events, and a table of patients that lacks some and has some without events."""
    demo = demo_cohort(700)
    X = demo.X
    columns = {mode: X.labels[k][X.coords[:, k]] for k, mode in enumerate(MODES)}
    events = pd.DataFrame(columns | {"n": X.counts})
    events = pd.concat([events[events.patient > X.labels[0][9]], events[-50:]])
    outcomes = {"stay": demo.y_binary, "cost": np.log(demo.y_continuous)}
    patients = pd.DataFrame({"patient": X.labels[0], **outcomes, **X.covariates})[:-20]
    return events.sample(frac=1, random_state=0), patients.sample(frac=1, random_state=0)


def spread(frame, n_partitions=3):
    return dd.from_pandas(frame.reset_index(drop=True), npartitions=n_partitions)


@pytest.fixture(scope="module")
def cohort(client, tables):
    events, patients = map(spread, tables)
    return on_cluster.read_events(events, MODES, "n").with_labels(patients, ["stay", "cost"])


@pytest.fixture(scope="module")
def local(tables):
    return io.read_events(tables[0], MODES, "n").with_labels(tables[1], ["stay", "cost"])


def gathered(frame):
    return frame.compute().set_index("patient").sort_index()


def records_of(cohort):
    return [(block.X, block.targets) for block in (future.result() for future in cohort.blocks)]


def assert_same_factors(ours, theirs, tolerance):
    for first, second in zip(ours.factors_[1:], theirs.factors_[1:], strict=True):
        assert_allclose(first, second, rtol=0, atol=tolerance)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_each_worker_holds_whole_patients_with_their_labels(client, cohort, local):
    assert (cohort.shape, cohort.nnz) == (local.X.shape, local.X.nnz)
    assert cohort.targets == {"stay": 680, "cost": 680}
    assert len(set(map(tuple, client.who_has(cohort.blocks).values()))) == 2
    for X, outcomes in records_of(cohort):
        rows = local.ids.searchsorted(X.labels[0])
        assert_array_equal(X.coords, local.X[rows].coords)
        assert_array_equal(X.counts, local.X[rows].counts)
        assert_array_equal(outcomes["cost"].values, local.targets["cost"].values[rows])


def test_rows_that_lack_a_code_count_as_on_one_machine(client):
    events, labels = crossed_table(600)
    modes = ["id", "dx", "rx"]
    here = io.read_events(events, modes).with_labels(labels, "y")
    there = on_cluster.read_events(dd.from_pandas(events, 3), modes).with_labels(labels, "y")
    model = on_cluster.fit(TaGiTeDClassifier(), there)
    expected = TaGiTeDClassifier().fit(here.X, here.targets["y"].values)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert there.shape == here.X.shape


def test_an_unsupervised_fit_matches_one_machine(cohort, local, tmp_path):
    model = on_cluster.fit(PoissonCP(4, random_state=0, max_iter=2), cohort)
    assert_same_factors(model, PoissonCP(4, random_state=0, max_iter=2).fit(local.X), 1e-5)
    assert model.factors_[0].shape == (0, 4)
    assert model.n_threads is None
    model.save(tmp_path / "model.npz")
    loadings = gathered(on_cluster.transform(load(tmp_path / "model.npz"), cohort))
    assert_array_equal(loadings.index, local.ids)
    assert_allclose(loadings, model.transform(local.X), atol=1e-9)


def test_the_default_method_and_choice_of_strength_match_one_machine(cohort, local):
    stay = local.targets["stay"]
    options = BRIEF | {"dtype": None}
    expected = TaGiTeDClassifier(4, **options).fit(local.X, stay.values, stay.labeled)
    model = on_cluster.fit(TaGiTeDClassifier(4, **options), cohort, "stay")
    assert model.guidance_ == expected.guidance_ > 0
    assert_same_factors(model, expected, 1e-8)
    probabilities = gathered(on_cluster.predict_proba(model, cohort))
    assert list(probabilities) == ["stay=0", "stay=1"]
    assert_allclose(probabilities, expected.predict_proba(local.X), atol=1e-6)


def test_several_tasks_with_covariates_match_one_machine(cohort, local, tables):
    patients = tables[1][5:]
    names = ["age", "sex"]
    cohort = cohort.with_covariates(patients, names)
    X = local.with_covariates(patients, names).X
    options = {"tasks": {"stay": "log", "cost": "quadratic"}, "method": "joint", "guidance": 0.3}
    y = {name: target.values for name, target in local.targets.items()}
    expected = TaGiTeD(3, **options, **BRIEF).fit(X, y).predict(X)
    model = on_cluster.fit(TaGiTeD(3, **options, **BRIEF), cohort)
    assert [covariate.name for covariate in model.model_.head.covariates] == names
    assert_allclose(gathered(on_cluster.predict(model, cohort)), pd.DataFrame(expected), atol=1e-7)


def test_a_written_cohort_of_parts_is_fitted_as_on_one_machine(client, tables, tmp_path):
    events, patients = tables
    local = io.read_events(events, MODES, "n", parts=[["diagnosis"], ["medicine"]])
    outsider = min(set(patients.patient) - set(local.ids))
    local = replace(local, is_closed=True)
    local.write(tmp_path / "events.parquet")
    local = local.with_labels(patients, "stay")
    cohort = on_cluster.read_events(tmp_path / "events.parquet", MODES, "count")
    cohort = cohort.with_labels(patients, "stay")
    stay = local.targets["stay"]

    expected = TaGiTeDClassifier(4, **BRIEF).fit(local.X, stay.values, stay.labeled)
    model = on_cluster.fit(TaGiTeDClassifier(4, **BRIEF), cohort)
    probabilities = gathered(on_cluster.predict_proba(model, cohort))
    assert outsider not in probabilities.index
    assert_allclose(probabilities, expected.predict_proba(local.X), atol=1e-6)

    parts = [["diagnosis"], ["medicine"]]
    new = events[:50].assign(medicine=None)
    risks = on_cluster.predict_proba(model, on_cluster.read_events(new, MODES, "n", parts=parts))
    X = io.read_events(new, MODES, "n", parts=parts).X
    assert_allclose(gathered(risks), model.predict_proba(X), atol=1e-9)


def test_wide_rows_and_chosen_rows_are_read_as_on_one_machine(client):
    claims = pd.DataFrame({"dx2": ["I10", None, "J45", None] * 20, "insulin": [1, 0, 0, 2] * 20})
    claims = claims.assign(
        statin=1, id=np.arange(80) // 3, dx1=["E11.9", "E11.2", None, "N18"] * 20
    )
    claims["kind"] = ["inpatient"] * 70 + ["hospice"] * 10  # which most partitions lack
    medicines = io.Flags("insulin..statin", counted=True)
    modes = {"patient": "id", "diagnosis": "dx1..dx2", "medicine": medicines}
    options = {"where": {"dx1..dx2": ["E*", "J*"]}, "without": {"kind": "hospice"}}
    local = io.read_events(io.Table(claims, **options), modes, rollup={"diagnosis": 3})
    table = io.Table(spread(claims), **options)
    cohort = on_cluster.read_events(table, modes, rollup={"diagnosis": 3}, n_blocks=1)
    [(X, _)] = records_of(cohort)
    assert cohort.left_out == local.account.left_out
    assert_array_equal(*(stack_margins(compute_margins(x)).toarray() for x in (X, local.X)))

    mistyped = io.Table(spread(claims), without={"kind": "hospise"})
    with pytest.raises(ValueError, match="no row with kind hospise"):
        on_cluster.read_events(mistyped, modes)
    with pytest.raises(ValueError, match="no row with kind hospise"):
        cohort.with_labels(mistyped, "statin", patient="id", kind="numeric")


def test_systems_lists_maps_and_covariates_are_read_as_on_one_machine(client, tmp_path):
    ids = [uuid.UUID(int=n) for n in range(40)]
    stored = pa.array([each.bytes for each in ids], pa.uuid())
    codes = ["E119;I10", "e11.9", "I509;J45", "I50.9"] * 10
    events = pa.table(
        {"id": stored, "dx": codes, "age": ["71", "NA"] * 20, "ward": ["1", "UNK"] * 20}
    )
    pq.write_table(events, tmp_path / "events.parquet", store_schema=False)
    (tmp_path / "other.notes.json").write_text("{}")
    table = io.Table(tmp_path, split={"dx": ";"}, without={"dx": "J4*"})
    options = {"systems": {"dx": "ICD-10-CM"}, "rollup": {"dx": {"I10": None, "I509": "heart"}}}
    local = io.read_events(table, ["id", "dx"], **options)
    cohort = on_cluster.read_events(table, ["id", "dx"], **options, n_blocks=1)
    assert cohort.left_out == local.account.left_out
    assert cohort.vocabulary.code_modes[0].system == "ICD-10-CM"
    with pytest.raises(ValueError, match="'UNK' is not a number"):
        cohort.with_covariates(tmp_path, "ward")
    [(X, _)] = records_of(cohort.with_covariates(tmp_path, ["age", "ward"], text="ward"))
    expected = local.with_covariates(tmp_path, ["age", "ward"], text="ward").X
    assert contents(X, {}) == contents(expected, {})
    assert X.labels[1].tolist() == ["E11.9", "heart"]
    for name, column in expected.covariates.items():
        assert_array_equal(X.covariates[name], column)
    linked = pd.DataFrame({"id": [1, 2], "dx": ["a", "b"], "rx": ["x", "y"]})
    assert on_cluster.read_events(linked, [*linked], rollup={"dx": {"a": None}}).shape == (2, 1, 1)
    with pytest.raises(ValueError, match="state `systems`"):
        on_cluster.read_events(table, ["id", "dx"])


def test_a_local_model_is_sent_without_its_patients(cohort, local, monkeypatch):
    common = with_codes(local.X, [local.X.labels[1][5:], local.X.labels[2]])
    words = np.where(local.targets["stay"].values == 1, "yes", "no")
    model = TaGiTeDClassifier(3, guidance=0, **BRIEF).fit(common, words)
    sent = []
    dumps = _blocks.cloudpickle.dumps
    spy = SimpleNamespace(dumps=lambda value: sent.append(dumps(value)) or sent[-1])
    monkeypatch.setattr(_blocks, "cloudpickle", spy)
    with pytest.warns(
        UnknownCodesWarning, match=f"^{(local.X.events - common.events).sum():,g} of"
    ):
        predicted = gathered(on_cluster.predict(model, cohort))
    with pytest.warns(UnknownCodesWarning):
        assert_array_equal(predicted["y"], model.predict(local.X))
    assert model.factors_[0][:, 0].any()
    assert sent
    loading_bytes = 8 * np.count_nonzero(model.factors_[0])
    assert max(map(len, sent)) < len(pickle.dumps(model)) - loading_bytes


def test_parquet_keeps_codes_as_text_and_long_ids_whole(client, tmp_path):
    big = 2**60 + 1
    events = pd.DataFrame(
        {
            "Patient": pd.array([big, big + 1, big, None, None, 7], "Int64"),
            "diagnosis": ["0389", "389", "389", "0389", "12", "389"],
            "medicine": ["NA", "250.0", "250.00", "NA", "NA", None],
        }
    )
    events.to_parquet(tmp_path / "events", partition_cols=["diagnosis"])
    labels = pd.DataFrame({"patient": [str(big), "8", "8", "7"], "y": ["a", "b", "b", ""]})
    cohort = on_cluster.read_events(tmp_path / "events", MODES, n_blocks=7)
    cohort = cohort.with_labels(labels.set_index("patient"), "y", kind="multiclass")
    assert [mode.codes.tolist() for mode in cohort.vocabulary.code_modes] == [
        ["0389", "389"],
        ["250.0", "250.00", "NA"],
    ]
    assert cohort.left_out == {"no patient": 2, "no medicine": 1}
    found = {
        patient: (total, label)
        for X, y in records_of(cohort)
        for patient, total, label in zip(X.labels[0], X.events, y["y"].values, strict=True)
    }
    assert found == {str(big): (2, "a"), str(big + 1): (1, None), "7": (0, None), "8": (0, "b")}
    # Most of these blocks are empty.
    model = on_cluster.fit(TaGiTeDClassifier(1, guidance=0, **BRIEF), cohort)
    assert len(on_cluster.predict(model, cohort).compute()) == 4


def test_classes_keep_their_type_beside_a_missing_label(cohort, tables):
    patients = tables[1].astype({"stay": "Int64"})
    patients.iloc[0, patients.columns.get_loc("stay")] = None
    cohort = cohort.with_labels(patients, "stay")
    assert cohort.targets["stay"] == 679
    model = on_cluster.fit(TaGiTeDClassifier(1, guidance=0, **BRIEF), cohort, "stay")
    assert (model.classes_.tolist(), model.classes_.dtype.kind) == ([0, 1], "i")


@pytest.mark.parametrize(
    ("spell", "classes"),
    [
        (lambda i, y: ["Control", "control", "case", "CASE"][2 * y + i % 2], ["Control", "CASE"]),
        (lambda i, y: Decimal(y).quantize(Decimal("0.000")), [0, 1]),
        (lambda i, y: bool(y), [False, True]),
    ],
)
def test_labels_and_covariates_are_read_as_on_one_machine(cohort, local, tables, spell, classes):
    patients = tables[1].assign(y=[spell(*pair) for pair in enumerate(tables[1].stay)])
    patients["y"] = patients.y.astype(object).mask(
        np.arange(680) < 30, "NA" if classes[0] else None
    )
    patients = patients.convert_dtypes().assign(
        age=patients.age.astype(str).replace("50.0", "NULL")
    )
    cohort = cohort.with_labels(spread(patients), "y").with_covariates(patients, ["age", "sex"])
    local = local.with_labels(patients, "y").with_covariates(patients, ["age", "sex"])
    assert cohort.targets["y"] == 650
    options = BRIEF | {"guidance": 0}
    y = local.targets["y"]
    model = on_cluster.fit(TaGiTeDClassifier(2, **options), cohort, "y")
    assert model.classes_.tolist() == classes
    expected = TaGiTeDClassifier(2, **options).fit(local.X, y.values, y.labeled)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_every_spelling_gives_one_cohort_on_a_cluster_too(client, tmp_path, seed):
    events, patients, expected = random_cohort(seed)
    for name, route in ROUTES.items():
        if name.startswith(("parquet", "pandas")):
            tables = route(events, tmp_path / f"{name} events"), route(patients, tmp_path / name)
            cohort = on_cluster.read_events(tables[0], COLUMNS, "n", rollup={"dx": 3}, n_blocks=3)
            blocks = records_of(cohort.with_labels(tables[1], OUTCOMES))
            found = [contents(*block) for block in blocks]
            assert (
                tuple(
                    {k: v for part in parts for k, v in part.items()}
                    for parts in zip(*found, strict=True)
                )
                == expected
            ), name


def test_what_one_machine_refuses_is_refused(client, cohort, local, tables, tmp_path):
    events, patients = tables
    with pytest.raises(ValueError, match="set `positive`"):
        cohort.with_labels(patients.assign(y=np.where(patients.stay, "died", "lived")), "y")
    with pytest.raises(ValueError, match="set `missing`"):
        cohort.with_labels(patients.assign(y=patients.stay.mask(patients.age > 85, 9)), "y")
    (tmp_path / "_delta_log").mkdir()
    events.to_parquet(tmp_path / "part.parquet")
    with pytest.raises(ValueError, match="Delta table"):
        on_cluster.read_events(tmp_path, MODES)
    X = local.with_covariates(patients, "age").X
    model = TaGiTeDRegressor(2, guidance=0, **BRIEF).fit(X, X.events)
    with pytest.raises(ValueError, match="Check its unit"):
        on_cluster.predict(
            model, cohort.with_covariates(patients.assign(age=12 * patients.age), "age")
        )
    with pytest.raises(ValueError, match=r"100% of a patient's events.*medicine 'x'"):
        on_cluster.transform(model, on_cluster.read_events(events.assign(medicine="x"), MODES))


def test_blocks_share_out_their_workers_threads(tables, monkeypatch):
    asked = set()
    monkeypatch.setattr("tagited._kernels.thread_count", lambda n=None, *_: asked.add(n) or 1)
    with (
        local_cluster(n_workers=1, threads_per_worker=6, processes=False) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        cohort = on_cluster.read_events(tables[0], MODES, "n", n_blocks=2, client=client)
        on_cluster.fit(PoissonCP(2, **BRIEF), cohort)
    assert asked == {3}


def test_bad_input_is_refused(client, cohort, tables, tmp_path):
    events, patients = tables
    with pytest.raises(ValueError, match="no column 'drug'"):
        on_cluster.read_events(spread(events), ["patient", "drug"])
    with pytest.raises(ValueError, match="is not a count"):
        on_cluster.read_events(spread(events.assign(n=-1)), MODES, "n")
    with pytest.raises(ValueError, match="no events"):
        on_cluster.read_events(events[:0], MODES)
    with pytest.raises(FileNotFoundError):
        on_cluster.read_events(tmp_path, MODES)
    with pytest.raises(ValueError, match="shares no patient"):
        cohort.with_labels(patients.assign(patient="x" + patients.patient), "stay")
    with pytest.raises(ValueError, match="conflicts with"):
        cohort.with_labels(
            pd.concat([patients, patients[:1].assign(stay=1 - patients.stay[:1])]), "stay"
        )
    numbered = events[:8].assign(patient=["007", *map(str, range(10, 17))])
    labels = pd.DataFrame({"patient": [7, *range(10, 17)], "y": 1})
    numbered = on_cluster.read_events(numbered, MODES)
    assert numbered.with_labels(labels, "y").shape[0] == 8
    with pytest.raises(ValueError, match="where the cohort has '007'"):
        numbered.with_labels(pd.DataFrame({"patient": ["7", "07"], "y": 1}), "y")
    with pytest.raises(ValueError, match="outcome cannot be among the covariates"):
        cohort.with_covariates(patients, ["age", "stay"])
    with pytest.raises(ValueError, match="no labels"):
        on_cluster.fit(TaGiTeDRegressor(), cohort, "age")
    with pytest.raises(ValueError, match='solver must be "auto"'):
        on_cluster.fit(PoissonCP(solver="mu"), cohort)
    with pytest.raises(TypeError, match="read_events"):
        on_cluster.fit(PoissonCP(), spread(events))


def test_passes_leave_nothing_on_the_scheduler_and_no_old_state_on_a_worker(client, cohort):
    def states(dask_worker):
        return [len(actor.states) for actor in dask_worker.state.actors.values()]

    def tasks():
        return set(client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks)))

    def work(first):
        blocks = first.map(lambda _: 0)
        before = tasks()
        for _ in range(10):
            blocks, total = blocks.step(lambda block, table: (block + 1, table), np.ones(3))
        assert total.tolist() == [2, 2, 2]
        assert blocks.sum(lambda block: block) == 20
        assert list(client.run(states).values()) == [[2], [2]]
        assert tasks() <= before
        with pytest.raises(ZeroDivisionError):
            blocks.sum(lambda block: block / 0)

    run_on_blocks(cohort.blocks, work)
    assert eventually(lambda: list(client.run(states).values()) == [[], []])


def test_the_example_in_the_docs_runs(client, tables, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "dask.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    spread(tables[0].rename(columns={"n": "count"})).to_parquet(tmp_path / "events")
    tables[1].to_parquet(tmp_path / "patients")
    code = code.replace("/data", tmp_path.as_posix()).replace("Client()", "client")
    code = code.replace("n_components=10", "2, guidance=0, max_iter=1, max_inner_iter=1")
    exec(code, {"client": client})
    assert len(pd.read_parquet(tmp_path / "risks")) > 680


def test_a_full_disk_is_not_taken_for_a_lost_worker(cohort):
    def fill_the_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        run_on_blocks(cohort.blocks, lambda blocks: blocks.sum(fill_the_disk))


def test_a_fit_survives_a_worker_that_dies_midway(client, cohort, local, monkeypatch):
    [victim] = client.who_has(cohort.blocks)[cohort.blocks[0].key]
    process = client.run(os.getpid, workers=[victim])[victim]
    calls = []
    send = _Dispatcher.send

    def send_and_kill(dispatcher):
        calls.append(dispatcher)
        if len(calls) == 15:
            os.kill(process, 9)
        return send(dispatcher)

    monkeypatch.setattr(_Dispatcher, "send", send_and_kill)
    model = on_cluster.fit(TaGiTeDRegressor(3, guidance=0, **BRIEF), cohort, "cost")
    assert calls[0] is not calls[-1]
    assert victim not in client.nthreads()
    cost = local.targets["cost"]
    expected = TaGiTeDRegressor(3, guidance=0, **BRIEF).fit(local.X, cost.values, cost.labeled)
    assert_same_factors(model, expected, 1e-10)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("loss", ["tweedie", "survival"])
def test_weights_costs_and_times_agree_with_one_machine(loss, client):
    cohort = demo_cohort(800)
    X = cohort.X
    ids = cohort.X.ids
    rng = np.random.default_rng(0)
    columns = {mode: X.labels[n][X.coords[:, n]] for n, mode in enumerate(X.modes)}
    labels = {"patient": ids, "cost": cohort.y_continuous}
    labels["stay"] = np.where(rng.random(800) < 0.2, 2, cohort.y_binary)
    labels = pd.DataFrame(labels | {"days": rng.uniform(1, 99, 800), "w": rng.gamma(4, size=800)})
    spread = on_cluster.read_events(dd.from_pandas(pd.DataFrame(columns), 3), X.modes)
    spread = spread.with_labels(dd.from_pandas(labels, 2), ["stay", "cost", "days", "w"])
    name, times = ("cost", None) if loss == "tweedie" else ("stay", {"stay": "days"})
    model = TaGiTeD(4, tasks={name: loss}, guidance=0, random_state=0)
    y = labels.cost if times is None else np.rec.fromarrays([labels.stay, labels.days])
    X = pytest.importorskip("tagited.io").read_events(columns, X.modes).X.reindex(ids)
    expected = model.fit(X, {name: np.asarray(y)}, sample_weight=labels.w.to_numpy()).coef_
    assert_allclose(
        on_cluster.fit(model, spread, name, times=times, weight="w").coef_, expected, atol=1e-6
    )


def test_large_arguments_of_successive_steps_stay_apart(client):
    blocks = client.scatter([1, 2], hash=False)
    steps = [
        _blocks.map_blocks(lambda n, big: n * big[0], blocks, big=np.full(10**5, k)) for k in (1, 2)
    ]
    assert client.gather(steps) == [[1, 2], [2, 4]]
