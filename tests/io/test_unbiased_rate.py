"""The 0/1 outcome of patients whose follow-up ends early."""

import numpy as np
import pandas as pd
import pytest

from tagited.io import Dates, Events, Outcome, build_cohort


@pytest.mark.parametrize("prolonged_by", [0, 400])
def test_the_rate_is_unbiased_even_if_the_event_prolongs_follow_up(prolonged_by):
    rng = np.random.default_rng(0)
    n = 4000
    event_days = np.ceil(rng.exponential(1400, n))
    last_days = rng.integers(1, 900, n)
    is_seen = event_days <= last_days
    index = pd.Timestamp("2020-01-01")
    rows = pd.DataFrame({"id": range(n), "dx": "a", "day": index})
    rows["event"] = index + pd.to_timedelta(event_days, "D")
    rows["last"] = index + pd.to_timedelta(last_days + prolonged_by * is_seen, "D")
    cohort = build_cohort(
        Events(rows, patient="id", date="day", codes="dx"),
        index_date="2020-01-01",
        observation_days=365,
        outcome=Outcome(rows[is_seen], patient="id", date="event"),
        prediction_days=365,
        follow_up_end=Dates(rows, patient="id", date="last"),
    )
    rate = np.nanmean(cohort.targets["outcome"].values)
    assert rate == pytest.approx(1 - np.exp(-365 / 1400), abs=0.02)
