"""What users call besides `fit`: the commands, SQL, dated tables, one patient and the limits."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import tagited
from tagited import CountTensor, PoissonCP, TaGiTeDClassifier
from tagited.datasets import demo_cohort
from tagited.io import Events, SameVisit, WithinDays, build_cohort

from .tools import Options, alone, best_time, table, timed

Times = dict[str, float]
MODES = ["patient", "diagnosis", "medicine"]


def run_command(*arguments: object) -> float:
    command = [sys.executable, "-m", "tagited", *map(str, arguments)]
    return timed(partial(subprocess.run, command, capture_output=True, check=True))[0]


def events_of(X: CountTensor) -> pd.DataFrame:
    columns = [np.char.add(mode[0], X.coords[:, n].astype(str)) for n, mode in enumerate(MODES)]
    return pd.DataFrame(dict(zip(MODES, columns, strict=True))).assign(n=X.counts.astype(int))


def command_seconds(X: CountTensor, y: np.ndarray) -> Times:
    with tempfile.TemporaryDirectory() as folder:
        events, labels, model = (Path(folder, name) for name in ("e.csv", "y.csv", "model.npz"))
        events_of(X).to_csv(events, index=False)
        pd.DataFrame({"patient": [f"p{n}" for n in range(len(y))], "y": y}).to_csv(labels)
        reading = ["--modes", ",".join(MODES), "--count", "n", "--target", "y"]
        return {
            "fit": run_command("fit", events, "--labels", labels, *reading, "--out", folder),
            "predict": run_command("predict", model, events),
            "validate": run_command("validate", model, events, "--labels", labels, "--out", folder),
        }


def warehouse(n_patients: int) -> Times:
    """Score copies of the demo's patients, from one Parquet file."""
    cohort = demo_cohort(min(n_patients, 10_000))
    rows = events_of(cohort.X)
    X = CountTensor.from_frame(rows, MODES, "n").reindex([f"p{n}" for n in range(len(cohort.X))])
    model = TaGiTeDClassifier().fit(X, cohort.y_binary)
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        events = Path(folder, "events.parquet")
        saved = Path(folder, "model.npz")
        model.save(saved)
        database.execute("SET threads = 1")
        copies = f"rows, range({n_patients // len(X)}) AS copies(number)"
        select = f"SELECT * REPLACE (patient || '_' || number AS patient) FROM {copies}"
        database.sql(select).select(*MODES, "n").to_parquet(str(events))
        database.read_parquet(str(events)).create_view("events")
        query = tagited.load(saved).to_sql("events")
        return {
            f"`tagited predict` on {n_patients:,} patients": run_command("predict", saved, events),
            "Their top 100, with reasons": run_command(
                "predict", saved, events, "--top", 100, "--reasons", 3
            ),
            "Their drift": run_command("validate", saved, events, "--out", folder),
            "`tagited export`": run_command("export", saved, "--sql", "duckdb"),
            "Its query on them, in DuckDB": timed(lambda: database.sql(query).fetchnumpy())[0],
        }


def pairing(n_rows: int) -> Times:
    """Pair two tables, which each have two rows for a visit and ten visits for a patient."""
    rng = np.random.default_rng(0)
    visits = np.arange(n_rows // 2) // 2
    shared = {
        "id": visits // 10,
        "visit": np.char.add("V", visits.astype(str)),
        "date": np.datetime64("2024-01-01") + visits % 10 * 30,
    }
    tables = [
        Events(
            pd.DataFrame({**shared, mode: rng.integers(1, 500, len(visits))}),
            patient="id",
            date="date",
            codes=mode,
            visit="visit" if by_visit else None,
        )
        for by_visit in (True, False)
        for mode in MODES[1:]
    ]
    build = partial(build_cohort, index_date="2024-12-31", observation_days=366)
    rules = {SameVisit("pair"): tables[:2], WithinDays(0, "pair"): tables[2:]}
    return {
        f"`{type(rule).__name__}` on {n_rows:,} rows": timed(partial(build, rows, pairing=rule))[0]
        for rule, rows in rules.items()
    }


def random_tensor(n_entries: int, *shape: int) -> tuple[CountTensor, np.ndarray]:
    rng = np.random.default_rng(0)
    coords = rng.integers(shape, size=(n_entries, len(shape)))
    X = CountTensor(coords, np.ones(n_entries), labels=[range(size) for size in shape])
    return X, rng.integers(2, size=shape[0])


def extremes(shrink: int) -> Times:
    times = {}
    for n_codes in (300, 66_000 // shrink):
        X, y = random_tensor(900_000 // shrink, 20_000 // shrink, n_codes, 50)
        score = partial(TaGiTeDClassifier(10).fit(X, y).predict_proba, X[:1])
        times[f"One patient's risk, with {n_codes:,} codes"] = best_time(score, 50)
    X, y = random_tensor(2000, 200, 10**6 // shrink, 30)
    times["`PoissonCP` on 2,000 entries among a million codes"] = timed(PoissonCP().fit, X)[0]
    X, y = random_tensor(2 * 10**7 // shrink, 20_000 // shrink, 30_000 // shrink)
    times["A fit to 20,000 records of 1,000 codes"] = timed(TaGiTeDClassifier().fit, X, y)[0]
    cohort = demo_cohort(30_000 // shrink)
    classes = cohort.y_continuous.argsort().argsort() * (200 // shrink) // len(cohort.X)
    fit = TaGiTeDClassifier().fit
    times["A fit to 200 classes of 30,000 patients"] = timed(fit, cohort.X, classes)[0]
    return times


def run(options: Options) -> None:
    jobs = [(warehouse, 10**6), (pairing, 800_000), (pairing, 16 * 10**6), (extremes, 1)]
    if options.quick:
        jobs = [(warehouse, 500), (pairing, 2000), (extremes, 100)]
    times = (item for job in jobs for item in alone(*job).items())
    rows = ((name, f"{seconds:.3g}") for name, seconds in times)
    table("Other jobs, one thread", "Job | Seconds", rows)
