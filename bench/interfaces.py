"""What users call besides `fit`: the commands, one patient, many codes and a high rank."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier
from tagited.evaluation import evaluate
from tagited.report import build_report

from .cohorts import load_cohorts
from .speed import labelled
from .tools import Options, alone, best_time, table, timed

Rows = list[tuple[str, str]]
MODES = ["patient", "diagnosis", "medicine"]


def python(*arguments: str, repeats: int = 1) -> float:
    run = partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)
    return best_time(run, repeats)


def commands(X: CountTensor, y: np.ndarray) -> Iterator[tuple[str, str]]:
    ratio = python("-m", "tagited", "--help", repeats=5) / python("-c", "import numpy", repeats=5)
    yield "`tagited --help`, over importing NumPy", f"{ratio:.1f}"
    fit, report = alone(fit_and_report, X, y)
    yield "A default fit", f"{fit:.1f} s"
    yield "That fit and `build_report`", f"{(fit + report) / fit:.1f} fits"
    with tempfile.TemporaryDirectory() as folder:
        events, labels, model = (str(Path(folder, n)) for n in ("e.csv", "y.csv", "model.npz"))
        pd.DataFrame(X.coords, columns=MODES).assign(n=X.counts).to_csv(events, index=False)
        pd.DataFrame({"patient": range(len(y)), "y": y}).to_csv(labels, index=False)
        reading, out = f"--modes {','.join(MODES)} --count n --target y".split(), ["--out", folder]
        for command, arguments in {
            "fit": [events, "--labels", labels, *reading, *out],
            "predict": [model, events],
            "validate": [model, events, "--labels", labels, *out],
        }.items():
            seconds = python("-m", "tagited", command, *arguments, "--threads", "1")
            yield f"`tagited {command}`, from CSV", f"{seconds:.1f} s, {seconds / fit:.1f} fits"


def fit_and_report(X: CountTensor, y: np.ndarray) -> np.ndarray:
    runs = []
    for _ in range(2):
        seconds, model = timed(TaGiTeDClassifier(random_state=0).fit, X, y)
        runs.append((seconds, timed(build_report, model, X, y)[0]))
    return np.min(runs, axis=0)


def random_tensor(n_entries: int, *shape: int) -> tuple[CountTensor, np.ndarray]:
    rng = np.random.default_rng(0)
    coords, labels = rng.integers(shape, size=(n_entries, 3)), [range(size) for size in shape]
    return CountTensor(coords, np.ones(n_entries), labels=labels), rng.integers(2, size=shape[0])


def extremes(shrink: int) -> Rows:
    X, y = random_tensor(2000, 200, 10**6 // shrink, 30)
    rows = [("2,000 entries among a million codes", f"{timed(PoissonCP().fit, X)[0]:.1f} s")]
    for n_codes in (300, 66_000 // shrink):
        X, y = random_tensor(900_000 // shrink, 20_000 // shrink, n_codes, 50)
        seconds = best_time(partial(TaGiTeDClassifier(10).fit(X, y).predict_proba, X[:1]))
        rows.append((f"One patient's risk, with {n_codes:,} codes", f"{1000 * seconds:.1f} ms"))
    X, y = random_tensor(2000, 200, 40, 30)
    for kind in (PoissonCP, TaGiTeDClassifier):
        seconds = [timed(kind(rank // shrink).fit, X, y)[0] for rank in (500, 1000, 2000)]
        what = f"`{kind.__name__}` on 2,000 entries at rank 500, 1,000 and 2,000"
        rows.append((what, ", ".join(f"{each:.1f}" for each in seconds) + " s"))
    return rows


def evaluation(X: CountTensor, y: np.ndarray) -> float:
    return timed(evaluate, X, y)[0]


def run(options: Options) -> None:
    name, n = ("small", 300) if options.quick else ("big", None)
    table(f'Commands on "{name}", one thread', "Job | Time", commands(*labelled(name, n)))
    rows = alone(extremes, 100 if options.quick else 1)
    for cohort in (own for own in load_cohorts(options.cohorts) if own.name == "meps_care"):
        seconds = alone(evaluation, cohort.X, cohort.classes)
        rows.append((f"`evaluate` on {cohort.name}", f"{seconds:.0f} s"))
    table("Other jobs, one thread", "Job | Time", rows)
