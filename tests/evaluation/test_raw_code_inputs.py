"""The models on raw codes, as scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from tagited.evaluation import boosted_code_model, raw_code_model
from tagited.io import read_events

COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(1, (200, 4)), columns=list("abcd"))
Y = (COUNTS["a"] > 0).to_numpy(int)


@pytest.mark.parametrize("make_model", [raw_code_model, boosted_code_model])
@pytest.mark.parametrize("columns", ["dcba", "abc"])
def test_other_codes_are_refused(make_model, columns):
    model = make_model("classification").fit(COUNTS, Y)
    assert (model.predict(COUNTS) == Y).mean() > 0.95
    with pytest.raises(ValueError, match="codes of its fit"):
        model.predict(COUNTS[list(columns)])


def test_the_ridge_is_a_regressor_that_scores_with_weights():
    model = raw_code_model("regression")
    assert is_regressor(model)
    with pytest.raises(NotFittedError):
        model.predict(COUNTS)
    y = COUNTS["a"].to_numpy(float)
    weights = 1 + COUNTS["b"].to_numpy()
    expected = r2_score(y, model.fit(COUNTS, y).predict(COUNTS), sample_weight=weights)
    assert model.score(COUNTS, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("make_model", [raw_code_model, boosted_code_model])
def test_rows_without_an_incomplete_event_are_scored_as_among_the_others(make_model):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(200), "dx": np.where(Y, "a", "b")})
    rows["rx"] = rng.choice(["x", "y"], 200)
    rows.loc[:19, ["dx", "rx"]] = "c", None
    X = read_events(rows, ["id", "dx", "rx"]).X
    model = make_model("classification").fit(X, Y)
    assert_allclose(model.predict_proba(X[100:]), model.predict_proba(X)[100:])
