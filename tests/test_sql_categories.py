"""A category that is a numeral is found in a column of any type."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tagited import CountTensor, TaGiTeDRegressor


def run_query(query, dialect, events):
    if dialect == "duckdb":
        with duckdb.connect() as database:
            database.register("events", events)
            return database.execute(query).df()
    with closing(sqlite3.connect(":memory:")) as database:
        events.to_sql("events", database, index=False)
        return pd.read_sql(query, database)


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
@pytest.mark.parametrize("column_type", [str, int, float])
def test_numerals_are_the_same_categories_as_text_integers_or_floats(dialect, column_type):
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"id": [f"p{p:03}" for p in range(200)]})
    events["dx"] = rng.choice([*"abc"], 200)
    events["ward"] = rng.choice([1, 2, 10, 20], 200)
    y = events.ward.map({1: 5.0, 2: -3.0, 10: 0.0, 20: 8.0}).to_numpy()
    X = CountTensor.from_frame(events, ["id", "dx"])
    X = X.with_covariates(events[["id", "ward"]], text=["ward"])
    model = TaGiTeDRegressor().fit(X, y + rng.normal(0, 0.1, 200))
    query = model.to_sql("events", dialect)
    found = run_query(query, dialect, events.astype({"ward": column_type}))
    scores = found.set_index("id").score[X.ids]
    assert_allclose(scores, model.predict(X), atol=1e-9)
    assert_allclose(scores, y, atol=0.2)
