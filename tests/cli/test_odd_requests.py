"""Unusual but legal requests give the right result, and malformed ones a plain error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tagited import CountTensor, TaGiTeDClassifier, load

FIT = "fit events.csv --modes id,dx,rx --count n --labels labels.csv --rank 3 --guidance 0"


@pytest.mark.parametrize(
    ("stay", "no_stay"), [("no", "yes"), ("dead", "alive"), ("2", "1")], ids=lambda word: word
)
def test_a_time_to_event_keeps_its_positive_class(tagited, folder, stay, no_stay):
    labels = pd.read_csv("labels.csv")
    labels["stay"] = np.where(labels.stay == "yes", stay, no_stay)
    labels["days"] = np.random.default_rng(0).integers(1, 700, len(labels))
    labels.to_csv("labels.csv", index=False)
    tagited(f"{FIT} --target stay --positive {stay} --time days --horizon 365 --out fit")
    refit = "refit fit/model.npz events.csv --labels labels.csv"
    tagited(f"{refit} --out default")
    tagited(f"{refit} --positive {stay} --out stated")
    assert_allclose(load("default/model.npz").coef_, load("stated/model.npz").coef_)


def test_codes_are_ranked_though_they_outnumber_the_patients(tagited, folder):
    events = pd.read_csv("events.csv")
    X = CountTensor.from_frame(events, ["id", "dx", "rx"], "n")
    TaGiTeDClassifier(3, mode="dx").fit(X, np.arange(X.shape[1]) % 2).save("model.npz")
    events[events.id.isin(X.ids[:4])].to_csv("few.csv", index=False)
    predict = "predict model.npz few.csv --mode dx --allow-drift"
    risks = tagited(predict).column("p(y=1)")
    assert len(risks) > 4
    assert tagited(f"{predict} --ranked").column("p(y=1)").tolist() == sorted(risks, reverse=True)


def test_a_phenotype_with_no_members_among_the_patients_gives_a_header(tagited, folder):
    tagited(f"{FIT} --target stay --out fit")
    Path("new.csv").write_text("id,dx,rx,n\nnobody,,,\n")
    run = tagited("predict fit/model.npz new.csv --members 1 --reasons 1 --loadings --allow-drift")
    assert run.out.startswith("id,p(stay=yes),")
    assert not run.rows


@pytest.mark.parametrize("name", ["428", "phenotype"])
def test_any_name_can_be_changed_again(tagited, folder, name):
    tagited(f"{FIT} --target stay --out fit")
    tables = [Path("fit/phenotypes.csv"), Path("fit/loadings.csv")]
    expected = [path.read_text().replace("phenotype 1,", "Heart,") for path in tables]
    tagited(f"rename fit 1={name}")
    tagited(f"rename fit {name}=Heart")
    assert load("fit/model.npz").phenotype_names_[0] == "Heart"
    assert [path.read_text() for path in tables] == expected


def test_a_negative_value_of_a_logged_outcome_is_not_taken_for_unknown(tagited, folder):
    tagited(f"{FIT} --target cost --log-target --out fit")
    labels = pd.read_csv("labels.csv")
    labels.loc[0, "cost"] = -5.5
    labels.to_csv("labels.csv", index=False)
    run = tagited("refit fit/model.npz events.csv --labels labels.csv --out out", status=1)
    assert "cost has a negative value" in run.err


@pytest.mark.parametrize("option", ["--columns", "--flags"])
def test_a_list_of_columns_with_a_gap_is_a_malformed_command(tagited, folder, option):
    run = tagited(f"{FIT} --target stay {option} dx=a,,b --out out", status=2)
    assert "'a,,b' is not a list of names" in run.err


def test_a_cohorts_flags_do_not_displace_the_codes_of_their_mode(tagited, folder):
    Path("dated.csv").write_text("id,day,drug,aspirin\na,2020-01-01,insulin,yes\n")
    run = tagited(
        "cohort --events dated.csv patient=id date=day codes=rx:drug flags=rx:aspirin "
        "--index-date 2020-01-01 --observation-days 1 --out out",
        status=1,
    )
    assert "rx cannot have both codes= and flags=" in run.err
