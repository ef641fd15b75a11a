import csv
import re
from pathlib import Path

import numpy as np
import pytest

from tagited.cli import main
from tagited.datasets import demo_cohort

pd = pytest.importorskip("pandas")
pytest.importorskip("matplotlib")

EVENTS = "evaluate events.csv --modes id,diagnosis,medicine --count n --out out --max-iter 2"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = demo_cohort(300)
    events = pd.DataFrame(cohort.X.coords, columns=["id", "diagnosis", "medicine"])
    events.assign(n=cohort.X.counts).to_csv("events.csv", index=False)
    stay = np.array(["no", "yes"])[cohort.y_binary]
    labels = pd.DataFrame({"id": range(300), "../stay": stay, "cost": cohort.y_continuous})
    labels["days"] = np.arange(300) % 70 + 1
    labels["age"] = cohort.X.covariates["age"]
    labels[10:].to_csv("labels.csv", index=False)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_each_outcome_gets_its_folder(capsys):
    options = "--target ../stay,cost --log-target --ranks 3 --folds 2 --compare CP-APR"
    assert main(f"{EVENTS} --labels labels.csv {options}".split()) == 0
    assert "144 patients chose K among 3 in 2 folds" in capsys.readouterr().out
    assert {row["method"] for row in rows_of("out/1-___stay/scores.csv")} == {"CP-APR", "Raw codes"}
    errors = [row for row in rows_of("out/2-cost/scores.csv") if row["metric"] == "RMSE"]
    assert 0 < max(float(row["value"]) for row in errors) < 3  # in logarithms, not dollars


def test_times_weights_and_covariates_are_given_as_to_fit(capsys):
    outcome = "--labels labels.csv --target ../stay --time days --weight days"
    covariates = "--covariates labels.csv --covariate-columns age"
    assert main(f"{EVENTS} {outcome} {covariates} --ranks 3 --folds 2".split()) == 0
    rows = rows_of("out/scores.csv")
    assert {row["metric"] for row in rows} == {"concordance"}
    assert "TaGiTeD-Survival" in {row["method"] for row in rows}
    assert Path("out/concordance_ph.png").exists()


def test_ranks_can_be_compared_without_labels(capsys):
    assert main(f"{EVENTS} --choose-rank --ranks 4,2 --seeds 2".split()) == 0
    assert "Stability" in capsys.readouterr().out
    assert [row["rank"] for row in rows_of("out/ranks.csv")] == ["2", "4"]
    assert Path("out/ranks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give the outcome"),
        ("--choose-rank --folds 3", "--folds has no use with --choose-rank"),
        ("--labels labels.csv --target cost --seeds 3", "--seeds needs --choose-rank"),
        ("--labels labels.csv --target ../stay --log-target", "fits none of the outcomes"),
        (
            "--labels labels.csv --target cost --covariates labels.csv",
            "cannot be among the covariates",
        ),
        ("--labels labels.csv --target cost --out labels.csv", "is not a folder"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, capsys):
    assert main(f"{EVENTS} {options}".split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_the_examples_in_the_docs_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "paper.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "Paired gain" in capsys.readouterr().out
    assert Path("results/ranks.png").exists()
