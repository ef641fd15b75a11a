"""The commands and scripts of docs/commands.md and docs/tutorial.md, run as they are written."""

import csv
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DIABETES = ROOT.parent / "shared/data/diabetes130/dataset_diabetes.zip"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def run_commands(page, tagited):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        yield tagited(line.partition(" > ")[0].removeprefix("tagited "))


def test_the_command_reference(tagited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [f"{number:03}" for number in range(100)]
    sick = np.arange(100) % 2
    tables = {
        "diagnoses.csv": ["id,day,icd"]
        + [f"{i},2023-06-01,{['J30', 'I50'][s]}" for i, s in zip(ids, sick, strict=True)]
        + [f"{i},2024-01-02,too late" for i in ids],
        "medicines.csv": ["id,day,drug", *(f"{i},2023-06-05,aspirin" for i in ids)],
        "visits.csv": ["id,day,class"]
        + [
            f"{i},2024-03-01,{['wellness', 'Inpatient'][s]}" for i, s in zip(ids, sick, strict=True)
        ],
    }
    for name, lines in tables.items():
        Path(name).write_text("\n".join(lines))

    demo, cohort, fit, predict = run_commands("commands.md", tagited)
    assert demo.out.startswith("Synthetic data")
    assert "Heart failure" in demo.out
    assert float(re.search(r"Guided phenotypes +(\S+)", demo.out)[1]) > 0.7
    assert "100 rows left out: after the index date" in cohort.out
    with Path("cohort/labels.csv").open() as file:
        assert [int(row["stay"]) for row in csv.DictReader(file)] == sick.tolist()
    assert "Heart failure" in fit.out  # which is I50's name
    assert [row["id"] for row in predict.rows] == ids
    assert (predict.column("p(stay=1)") > 0.5).tolist() == sick.tolist()


def test_cohort_with_visits_and_dates_from_tables(tagited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dx.csv").write_text("p,d,v,icd\na,01/02/2020,1,E11.9\nb,01/02/2020,2,I10\n")
    Path("rx.csv").write_text("p,d,v,drug\na,01/02/2020,1,insulin\nb,01/02/2020,3,ramipril\n")
    Path("people.csv").write_text("p,index,end\na,2020-02-10,2021-01-01\nb,2020-02-10,2020-02-11\n")
    Path("bills.csv").write_text("p,d,usd\na,2020-03-01,10.5\na,2020-03-02,2\n")
    tagited(
        "cohort --events dx.csv patient=p date=d visit=v codes=icd --rollup icd=3 --dayfirst "
        "--events rx.csv patient=p date=d visit=v codes=drug --same-visit --unit visit "
        "--index-date people.csv patient=p date=index --observation-days 15 --out out "
        "--outcome bills.csv patient=p date=d amount=usd name=cost --prediction-days 90 "
        "--follow-up-end people.csv patient=p date=end"
    )
    events, labels = (
        Path(f"out/{n}.csv").read_text().replace('"', "") for n in ("events", "labels")
    )
    assert events.split() == ["p,icd,drug,count", "a,E11,insulin,1", "b,I10,,1", "b,,ramipril,1"]
    assert labels.splitlines() == ["p,cost,kind of cost", "a,12.5,numeric", "b,,numeric"]


@pytest.mark.skipif(not DIABETES.exists(), reason="needs the published file")
def test_the_tutorial_on_the_first_stays_of_the_file(tagited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    member = "dataset_diabetes/diabetic_data.csv"
    with zipfile.ZipFile(DIABETES) as whole, zipfile.ZipFile(DIABETES.name, "w") as part:
        part.writestr(member, b"\n".join(whole.read(member).splitlines()[:5000]))
    runs = run_commands("tutorial.md", tagited)
    fit = next(runs)
    header, _, *others = Path("readmission/phenotypes.csv").read_text("utf-8").splitlines()
    Path("reviewed.csv").write_text("\n".join([header, *others]), "utf-8")
    refit, validation, predict, export = runs
    assert "Without the definitions" in refit.out
    assert export.out.startswith("WITH")
    assert "Held-out AUC for readmitted = <30" in fit.out
    assert "Heart failure" in Path("readmission/report.html").read_text("utf-8")
    assert re.search(r"readmitted +all +AUC", validation.out)
    with Path("readmission/loadings.csv").open() as file:
        fitted = {row["patient_nbr"] for row in csv.DictReader(file)}
    assert len(predict.rows) == 100
    assert not fitted & {row["patient_nbr"] for row in predict.rows}
