"""Unusual tables are read on a cluster as on one machine."""

import numpy as np
import pytest

from tagited import TaGiTeD, TaGiTeDRegressor, Task, io

distributed = pytest.importorskip("distributed")

import pandas as pd  # noqa: E402

from tagited import dask as on_cluster  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"dx": rng.choice([*"abc"], 60), "y": rng.normal(size=60), "w": rng.gamma(4, size=60)}
    return pd.DataFrame({"id": [f"p{p}" for p in range(60)], **columns})


@pytest.mark.parametrize("index", ["id", ["id", "dx"]])
@pytest.mark.parametrize("drop", [True, False])
def test_a_frames_index_may_also_be_a_column(table, index, drop):
    frame = table.set_index(index, drop=drop)
    cohort = on_cluster.read_events(frame, ["id", "dx"])
    assert cohort.shape == io.read_events(frame, ["id", "dx"]).X.shape == (60, 3)


def test_only_an_unlabelled_patient_may_lack_a_weight(table):
    cohort = on_cluster.read_events(table, ["id", "dx"])
    table.loc[0, "w"] = np.nan
    with pytest.raises(ValueError, match="have a label, but no w"):
        on_cluster.fit(TaGiTeDRegressor(), cohort.with_labels(table, ["y", "w"]), weight="w")
    table.loc[0, "y"] = np.nan
    model = on_cluster.fit(TaGiTeDRegressor(), cohort.with_labels(table, ["y", "w"]), weight="w")
    assert np.isfinite(model.coef_).all()


def test_a_tasks_own_positive_class_is_kept(table):
    table["y"] = (table["dx"] == "a").astype(int)
    cohort = on_cluster.read_events(table, ["id", "dx"]).with_labels(table, "y")
    model = on_cluster.fit(TaGiTeD(tasks={"y": Task(positive=0)}), cohort)
    assert list(model.model_.head.tasks[0].classes) == [1, 0]
