"""Columns that a query could misread are read rightly, or refused."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tagited import CountTensor, TaGiTeDRegressor
from tagited.io import Flags, read_events


@pytest.fixture
def events():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"id": [f"p{p:03}" for p in range(200)]})
    return events.assign(
        dx=rng.choice([*"abc"], 200),
        answer=rng.choice([-9, 1, 2], 200),
        aspirin=rng.choice(["yes", "no"], 200),
        noise=rng.normal(0, 0.1, 200),
    )


def test_a_negative_category_is_found_in_a_column_of_floats(events):
    X = CountTensor.from_frame(events, ["id", "dx"])
    X = X.with_covariates(events[["id", "answer"]], text=["answer"])
    model = TaGiTeDRegressor().fit(X, (events.answer + events.noise).to_numpy())
    with duckdb.connect() as database:
        database.register("events", events.astype({"answer": float}))
        scores = database.execute(model.to_sql()).df().set_index("id").score[X.ids]
    assert_allclose(scores, model.predict(X), atol=1e-9)


def test_a_single_flag_that_is_linked_to_a_code_is_refused(events):
    columns = {"id": "id", "dx": "dx", "rx": Flags("aspirin")}
    X = read_events(events, columns, parts=[["dx", "rx"]]).X
    model = TaGiTeDRegressor().fit(X, events.noise.to_numpy())
    with pytest.raises(ValueError, match=r"cannot link.*flags"):
        model.to_sql(columns=columns)


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{}.00"])
def test_a_flag_may_have_decimals(events, spelling):
    taken = (events.aspirin == "yes").astype(int)
    events = events.assign(aspirin=taken.map(spelling.format), other=1 - taken)
    columns = {"id": "id", "rx": Flags(["aspirin", "other"])}
    X = read_events(events, columns).X
    model = TaGiTeDRegressor().fit(X, (taken + events.noise).to_numpy())
    with duckdb.connect() as database:
        database.register("events", events)
        scores = database.execute(model.to_sql(columns=columns)).df().set_index("id").score[X.ids]
    assert np.ptp(scores) > 0.5
    assert_allclose(scores, model.predict(X), atol=1e-9)
