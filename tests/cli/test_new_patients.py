"""Competing events, drift and absurd covariates, from the command line."""

import numpy as np
import pandas as pd
import pytest

N = 3000


@pytest.fixture
def study(tagited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ids = np.arange(N) + 1
    onsets, deaths = rng.exponential([[500], [300]], (2, N))
    days = np.minimum(onsets, deaths).clip(max=365)
    strokes = (onsets == days) + 2 * (deaths == days)
    pd.DataFrame({"id": ids, "stroke": strokes, "days": days}).to_csv("labels.csv", index=False)
    pd.DataFrame({"id": ids, "dx": rng.choice([*"abc"], N)}).to_csv("events.csv", index=False)
    people = pd.DataFrame({"id": ids, "age": rng.integers(65, 90, N)})
    people.to_csv("people.csv", index=False)
    tagited(
        "fit events.csv --modes id,dx --labels labels.csv --target stroke --time days "
        "--covariates people.csv --out fit"
    )
    return people, strokes


def test_risks_allow_for_a_competing_event(tagited, study):
    inputs = "fit/model.npz events.csv --covariates people.csv"
    risks = tagited(f"predict {inputs}").column("p(stroke=1)")
    assert risks.mean() == pytest.approx((study[1] == 1).mean(), rel=0.02)
    tagited(f"validate {inputs} --labels labels.csv --out checked")
    metrics = pd.read_csv("checked/metrics.csv").set_index("metric").value
    assert metrics["observed/expected"] == pytest.approx(1, abs=0.02)


def test_younger_patients_are_scored_on_request_and_an_absurd_age_is_flagged(tagited, study):
    people = study[0]
    people.assign(age=np.append(999, people.age[1:] - 30)).to_csv("young.csv", index=False)
    inputs = "fit/model.npz events.csv --covariates young.csv"
    assert "--allow-drift" in tagited(f"predict {inputs}", status=1).err
    run = tagited(f"predict {inputs} --allow-drift")
    assert run.column("covariate_held").nonzero()[0].tolist() == [0]
    assert "'age' is far outside" in run.err
    assert "'age' is far outside" in tagited(f"validate {inputs} --labels labels.csv --out v").out
