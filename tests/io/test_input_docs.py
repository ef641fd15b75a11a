"""Runs the recipes on made-up files with the real columns."""

import csv
import gzip
import re
import shlex
from pathlib import Path

import meds
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from cohorts import SHARED_DATA, needs_shared_data
from numpy.testing import assert_array_equal

from tagited.cli import main
from tagited.io import Dates, Events, build_cohort, read_events

DOCS = Path(__file__).parents[2] / "docs"
PATIENTS = range(101, 113)
COLUMNS = {
    "condition_occurrence.csv": """condition_occurrence_id person_id condition_concept_id
        condition_start_date condition_start_datetime condition_end_date condition_end_datetime
        condition_type_concept_id condition_status_concept_id stop_reason provider_id
        visit_occurrence_id visit_detail_id condition_source_value condition_source_concept_id
        condition_status_source_value""",
    "drug_exposure.csv": """drug_exposure_id person_id drug_concept_id drug_exposure_start_date
        drug_exposure_start_datetime drug_exposure_end_date drug_exposure_end_datetime
        verbatim_end_date drug_type_concept_id stop_reason refills quantity days_supply sig
        route_concept_id lot_number provider_id visit_occurrence_id visit_detail_id
        drug_source_value drug_source_concept_id route_source_value dose_unit_source_value""",
    "visit_occurrence.csv": """visit_occurrence_id person_id visit_concept_id visit_start_date
        visit_start_datetime visit_end_date visit_end_datetime visit_type_concept_id provider_id
        care_site_id visit_source_value visit_source_concept_id admitted_from_concept_id
        admitted_from_source_value discharged_to_concept_id discharged_to_source_value
        preceding_visit_occurrence_id""",
    "person.csv": """person_id gender_concept_id year_of_birth month_of_birth day_of_birth
        birth_datetime race_concept_id ethnicity_concept_id""",
    "diagnoses.csv": "id day icd",
    "stays.csv": "id day",
    "labs.csv": "id day test value low high",
    "death.csv": "person_id death_date death_datetime death_type_concept_id cause_concept_id",
    "observation_period.csv": """observation_period_id person_id observation_period_start_date
        observation_period_end_date period_type_concept_id""",
    "concept_ancestor.csv": """ancestor_concept_id descendant_concept_id min_levels_of_separation
        max_levels_of_separation""",
    "concept.csv": """concept_id concept_name domain_id vocabulary_id concept_class_id
        standard_concept concept_code valid_start_date valid_end_date invalid_reason""",
    "admissions.csv.gz": """subject_id hadm_id admittime dischtime deathtime admission_type
        admission_location discharge_location insurance language marital_status race edregtime
        edouttime hospital_expire_flag""",
    "diagnoses_icd.csv.gz": "subject_id hadm_id seq_num icd_code icd_version",
    "prescriptions.csv.gz": """subject_id hadm_id pharmacy_id poe_id poe_seq starttime stoptime
        drug_type drug formulary_drug_cd gsn ndc prod_strength form_rx dose_val_rx dose_unit_rx
        form_val_disp form_unit_disp doses_per_24_hrs route""",
    "procedures_icd.csv.gz": "subject_id hadm_id seq_num chartdate icd_code icd_version",
    "patients.csv.gz": "subject_id gender anchor_age anchor_year anchor_year_group dod",
    "medications.csv": """START STOP PATIENT PAYER ENCOUNTER CODE DESCRIPTION BASE_COST
        PAYER_COVERAGE DISPENSES TOTALCOST REASONCODE REASONDESCRIPTION""",
    "encounters.csv": """Id START STOP PATIENT ORGANIZATION PROVIDER PAYER ENCOUNTERCLASS CODE
        DESCRIPTION BASE_ENCOUNTER_COST TOTAL_CLAIM_COST PAYER_COVERAGE REASONCODE
        REASONDESCRIPTION""",
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, filled, rows):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS[name].split())
        writer.writeheader()
        writer.writerows(dict(zip(filled.split(), row, strict=True)) for row in rows)


def run(text):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return names


def recipe(title, old="", new=""):
    sections = (DOCS / "recipes.md").read_text(encoding="utf-8").split("\n## ")
    text = next(part for part in sections if part.startswith(title)).replace(old, new)
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for command in block.replace("\\\n", " ").splitlines():
            assert main(shlex.split(command)[1:]) == 0
    return run(text)


def written(*modes):
    """Return the cohort that a recipe's command wrote."""
    cohort = read_events("cohort/events.csv", modes, "count")
    outcome = pd.read_csv("cohort/labels.csv").columns[1]
    return cohort.with_labels("cohort/labels.csv", outcome).with_covariates("cohort/covariates.csv")


def codes(cohort):
    return [labels.tolist() for part in cohort.X.parts for labels in part.labels[1:]]


def test_omop():
    conditions = [(201826, "2022-03-01", 1), (0, "2022-03-01", 1), (320128, "2022-04-01", "")]
    conditions += [(4329847, "2023-01-01", 1)]
    write(
        "condition_occurrence.csv",
        "person_id condition_concept_id condition_start_date visit_occurrence_id",
        [(p, code, day, visit and p) for p in PATIENTS for code, day, visit in conditions],
    )
    drugs = [(1503297, "2022-03-01", 1), (1503297, "2022-03-02", 1), (1308216, "2022-04-01", "")]
    write(
        "drug_exposure.csv",
        "person_id drug_concept_id drug_exposure_start_date visit_occurrence_id",
        [(p, code, day, visit and p) for p in PATIENTS for code, day, visit in drugs],
    )
    write(
        "visit_occurrence.csv",
        "person_id visit_concept_id visit_start_date",
        [(101, 8717, "2023-05-01"), (102, 9202, "2023-05-01"), (104, 9201, "2022-03-01")],
    )
    write(
        "observation_period.csv",
        "person_id observation_period_start_date observation_period_end_date",
        [(p, "2020-01-01", "2023-06-30" if p in (103, 105) else "2024-01-01") for p in PATIENTS],
    )
    write("death.csv", "person_id death_date", [(105, "2023-06-30")])
    write("concept.csv", "concept_id concept_name", [(1503297, "metformin")])
    lineage = [(9201, 9201), (9201, 8717), (262, 262), (9202, 9202)]
    write("concept_ancestor.csv", "ancestor_concept_id descendant_concept_id", lineage)
    write("person.csv", "person_id gender_concept_id year_of_birth", [(101, 8532, 1950)])
    names = recipe("OMOP")
    cohort = names["cohort"]
    assert codes(cohort) == [["201826", "320128"], ["1308216", "1503297"]]
    assert [part.events.tolist() for part in cohort.X.parts] == [[2] * 12, [3] * 12]
    assert [values[0] for values in cohort.X.covariates.values()] == [72, "8532"]
    assert_array_equal(cohort.targets["inpatient"].values, [1, 0, np.nan] + [0] * 9)
    assert cohort.targets["inpatient"].survival["event"].tolist() == [1, 0, 0, 0, 2] + [0] * 7
    assert cohort.account.left_out["condition_concept_id is 0 (unmapped)"] == 12
    assert names["descriptions"] == {"1503297": "metformin"}


def test_mimic():
    stays = [(p, 9000 + p, "2150-01-01 08:00:00", "2150-01-05 14:00:00") for p in PATIENTS]
    stays += [(101, 1, "2150-02-04 13:00:00", "2150-02-09 10:00:00")]
    stays += [(102, 2, "2150-02-04 15:00:00", "2150-02-09 10:00:00")]
    stays += [(99, 3, "2150-01-01 08:00:00", "2150-01-05 14:00:00")]  # who dies, and is readmitted
    stays += [(99, 4, "2150-01-05 15:00:00", "2150-01-06 14:00:00")]  # as an organ donor
    flagged = [(*stay, int(stay[1] == 3)) for stay in stays]
    write(
        "admissions.csv.gz", "subject_id hadm_id admittime dischtime hospital_expire_flag", flagged
    )
    diagnoses = [("0389", 9), ("E8490", 9), ("I509", 10)]
    write(
        "diagnoses_icd.csv.gz",
        "subject_id hadm_id icd_code icd_version",
        [(p, stay, *code) for p, stay, *_ in stays for code in diagnoses],
    )
    drugs = [("MAIN", "Heparin"), ("MAIN", "Heparin"), ("BASE", "Bag")]
    write(
        "prescriptions.csv.gz",
        "subject_id hadm_id starttime drug_type drug",
        [(p, stay, start, *drug) for p, stay, start, _ in stays for drug in drugs],
    )
    write("procedures_icd.csv.gz", "subject_id chartdate icd_code", [(101, "2150-01-05", "0040")])
    people = [(p, "F", 60, 2148, "2150-01-20" if p == 103 else "") for p in PATIENTS]
    write("patients.csv.gz", "subject_id gender anchor_age anchor_year dod", people)
    recipe("MIMIC-IV")
    cohort = written("subject_id", "icd9", "icd10", "medicine", "procedure")
    assert codes(cohort) == [["038", "E849"], ["I50"], ["Heparin"], ["0040"]]
    assert cohort.X.counts.tolist() == [1] * 24
    assert cohort.X.covariates["age"].tolist() == [62] * 12
    assert cohort.targets["readmitted"].values.tolist() == [1] + [0] * 11
    assert cohort.targets["readmitted"].survival["event"].tolist() == [1, 0, 2] + [0] * 9


@needs_shared_data
@pytest.mark.parametrize("timed", [True, False])
def test_mimic_on_the_published_demo_equals_a_pandas_join(timed):
    folder = SHARED_DATA / "mimic4_demo" / "hosp"
    tables = {path.name: pd.read_csv(path, dtype=str) for path in folder.glob("*.csv.gz")}
    stays = tables["admissions.csv.gz"]
    drugs = tables["prescriptions.csv.gz"]
    if not timed:
        stays["dischtime"] = stays.dischtime.str[:10]
    for name, table in tables.items():
        table.to_csv(name, index=False)
    recipe("MIMIC-IV", "--rollup icd9=3 --rollup icd10=3", "")
    cohort = written("subject_id", "icd9", "icd10", "medicine", "procedure")

    def times(column):
        return pd.to_datetime(column) if timed else pd.to_datetime(column).dt.normalize()

    stays = stays.assign(start=times(stays.admittime), end=times(stays.dischtime))
    first = stays.sort_values("end").groupby("subject_id").head(1).set_index("subject_id")
    index = first.end[first.hospital_expire_flag == "0"]

    def within(table, when, low, high):
        days = (when - table.subject_id.map(index)) / pd.Timedelta(days=1)
        return table[(low < days) & (days <= high)]

    diagnoses = tables["diagnoses_icd.csv.gz"].merge(stays[["hadm_id", "end"]])
    drugs = drugs[drugs.drug_type == "MAIN"].assign(drug=drugs.drug.str.strip())
    diagnoses = within(diagnoses, diagnoses.end, -365, 0)
    keys = ["subject_id", "icd_code"]
    expected = [
        *(diagnoses[diagnoses.icd_version == v].value_counts(keys) for v in ("9", "10")),
        within(drugs, times(drugs.starttime), -365, 0).groupby(["subject_id", "drug"]).size(),
    ]
    for X, values in zip(cohort.X.parts, expected, strict=False):
        cells = zip(*(X.labels[mode][X.coords[:, mode]] for mode in range(2)), strict=True)
        cells = [(p, code.replace(".", "") if X._origin.systems else code) for p, code in cells]
        assert dict(zip(cells, X.counts, strict=True)) == values.to_dict()

    index = index.sort_index()
    back = index.index.isin(within(stays, stays.start, 0, 30).subject_id)
    deaths = pd.to_datetime(tables["patients.csv.gz"].set_index("subject_id").dod)[index.index]
    days_to_death = (deaths - index.dt.normalize()).dt.days
    target = cohort.targets["readmitted"]
    assert cohort.ids.tolist() == index.index.tolist()
    assert_array_equal(target.values, np.where(days_to_death <= 0, np.nan, back))
    assert_array_equal(target.survival["event"] == 2, days_to_death.between(1, 30) & ~back)


def test_claims():
    def claim(member, day, setting, *codes):
        return [member, day, setting, *codes, *[""] * (25 - len(codes))]

    header = ["member", "served", "setting", *(f"dx{n}" for n in range(1, 26))]
    before = [claim(p, "2023-05-01", "office", "I10", *[""] * 23, "E11.9") for p in PATIENTS]
    before.append(claim(112, "2023-06-01", "office", "J45", "", "I50.9"))
    after = [
        claim(101, "2024-05-01", "inpatient", "I50.1"),
        claim(102, "2024-05-01", "office", "I50"),
    ]
    for year, rows in {2023: before, 2024: after}.items():
        pd.DataFrame(rows, columns=header).to_csv(f"claims_{year}.csv", index=False)
    members = pd.DataFrame({"member": PATIENTS, "born": pd.Timestamp("1950-12-31"), "sex": "F"})
    deaths = [None, None, pd.Timestamp("2024-03-01"), *[None] * 9]
    members.assign(died=deaths).to_excel("members.xlsx", index=False)
    # Only SAS writes its own format, so its transport format stands in.
    pyreadstat.write_xport(
        members.assign(filled=pd.Timestamp("2023-05-02").as_unit("ns"), drug="x"), "fills.xpt"
    )
    starts = ["2023-01-01"] * 10 + ["2023-01-02", "2023-01-01"]
    members.assign(**{"from": starts, "to": ""}).to_csv("enrolment.csv", index=False)
    recipe("Claims", "sas7bdat", "xpt")
    cohort = written("member", "diagnosis", "medicine")
    assert codes(cohort) == [["E11", "I10"], ["x"]]
    assert cohort.targets["outcome"].values.tolist() == [1] + [0] * 9
    assert cohort.targets["outcome"].survival["event"].tolist() == [1, 0, 2] + [0] * 7
    assert cohort.X.covariates["age"].tolist() == [73] * 10


def test_meds_on_files_that_pass_its_own_schema():
    def save(schema, path, rows):
        table = schema.align(pa.Table.from_pandas(pd.DataFrame(rows)))
        schema.validate(table)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path)

    kinds = ["DIAGNOSIS//ICD//10//E11", "MEDICATION//insulin", "LAB//50931//mg/dL"]
    record = [(None, "GENDER//F"), ("1950-06-01 00:00", meds.birth_code)]
    record += [("2022-12-31 23:00", code) for code in kinds] + [
        ("2023-01-01 00:00", kinds[0] + "0")
    ]
    deaths = {
        101: [("2023-03-01 00:00", meds.death_code)],
        102: [("2023-03-01 00:00", f"{meds.death_code}//IN_HOSPITAL")],
        112: [("2022-12-31 23:30", meds.death_code)],
    }
    for split, subjects in {
        meds.train_split: PATIENTS[:8],
        meds.held_out_split: PATIENTS[8:],
    }.items():
        rows = [
            {"subject_id": p, "time": pd.Timestamp(time), "code": code, "numeric_value": 1.0}
            for p in subjects
            for time, code in record + deaths.get(p, [])
        ]
        save(meds.DataSchema, f"meds/{meds.data_subdirectory}/{split}/0.parquet", rows)
    described = {
        "code": kinds,
        "description": ["Diabetes", None, "Glucose"],
        "parent_codes": [["a"]] * 3,
    }
    save(meds.CodeMetadataSchema, f"meds/{meds.code_metadata_filepath}", described)
    names = recipe("MEDS")
    cohort = names["cohort"]
    assert codes(cohort) == [[code] for code in kinds]
    assert cohort.targets["died"].values.tolist() == [1, 1] + [0] * 9
    assert cohort.X.covariates["age"].tolist() == [72] * 11
    assert names["descriptions"] == {kinds[0]: "Diabetes", kinds[2]: "Glucose"}

    times = pd.to_datetime(["2022-12-31 22:00", "2022-12-31 23:00"])
    labels = {"subject_id": [101, 102], "prediction_time": times, "boolean_value": [True, False]}
    save(meds.LabelSchema, "labels.parquet", labels)
    index = Dates("labels.parquet", patient="subject_id", date="prediction_time")
    events = Events("meds/data", patient="subject_id", date="time", codes="code")
    task = build_cohort(events, index_date=index, observation_days=365)
    assert task.X.events.tolist() == [0, 3]
    task = task.with_labels("labels.parquet", "boolean_value")
    assert task.targets["boolean_value"].values.tolist() == [1, 0]


def test_synthea():
    medicines = [("2022-12-31T23:10:00Z", 860975, 44054006), ("2022-02-01T09:00:00Z", 313782, "")]
    medicines += [("2023-01-01T00:10:00Z", 860975, 44054006)]
    write(
        "medications.csv",
        "PATIENT START CODE REASONCODE",
        [(f"f3a-{p}", *row) for p in PATIENTS for row in medicines],
    )
    costs = [("2022-12-31", 999), ("2023-01-01", "100.25"), ("2023-12-31", "50.50")]
    write(
        "encounters.csv",
        "PATIENT START TOTAL_CLAIM_COST",
        [("f3a-101", f"{day}T12:00:00Z", cost) for day, cost in costs],
    )
    cohort = recipe("Synthea")["cohort"]
    assert codes(cohort) == [["44054006"], ["860975"]]
    assert cohort.X.counts.tolist() == [1] * 12
    assert cohort.targets["cost"].values.tolist() == [150.75] + [0] * 11
    assert cohort.account.left_out["no REASONCODE"] == 12


def test_recent_codes_and_laboratory_values():
    write("diagnoses.csv", "id day icd", [("a", "2023-02-01", "E11"), ("b", "2023-12-01", "I50")])
    write("stays.csv", "id day", [("b", "2024-02-01")])
    write("labs.csv", "id day test value low high", [("a", "2023-02-01", "HbA1c", 9, 4, 6)])

    year, recent = recipe("Recent codes")["X"].parts
    assert (year.events.tolist(), recent.events.tolist()) == ([1, 1], [0, 1])
    assert codes(recipe("Laboratory values")["cohort"])[1] == ["HbA1c high"]
