import contextlib
import csv
import io
import shlex
from typing import NamedTuple

import numpy as np
import pytest

from tagited.cli import main
from tagited.datasets import demo_cohort


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return np.array([float(row[name]) for row in self.rows])


@pytest.fixture(scope="session")
def tagited():
    """Runs a command line in this process."""

    def run(command, status=0):
        out = io.StringIO()
        err = io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                actual = main(shlex.split(command))
            except SystemExit as stop:
                actual = stop.code
        assert actual == status, err.getvalue()
        return Run(actual, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(autouse=True)
def blank_plots(monkeypatch):
    """Rendering is slow, and tests/report covers it."""
    monkeypatch.setattr("tagited.report._plots._image", lambda axes: "")


@pytest.fixture(scope="session")
def hospital():
    return demo_cohort(400)


@pytest.fixture(scope="session")
def tables(hospital):
    """The demo cohort as CSV, with its labels in another order than its events."""
    X = hospital.X
    rng = np.random.default_rng(0)
    ids, diagnoses, medicines = X.labels
    cost = hospital.y_continuous
    age, sex = X.covariates.values()
    stay = np.array(["no", "yes"])[hospital.y_binary]
    tier = np.array(["low", "mid", "top"])[np.digitize(cost, np.quantile(cost, [0.4, 0.7]))]
    events = [(ids[p], diagnoses[d], medicines[m]) for p, d, m in X.coords]
    has, conditions = np.nonzero(hospital.factors[0] > 3)
    files = {
        "events.csv": ["id,dx,rx,n", *((*e, n) for e, n in zip(events, X.counts, strict=True))],
        "labels.csv": ["id,stay,cost,tier", *rng.permutation(np.c_[ids, stay, cost, tier])],
        "facts.csv": ["id,age,sex", *np.c_[ids, age, sex]],
        "procedures.csv": ["id,procedure", *np.c_[ids[has], [f"P{c}" for c in conditions]]],
        "chronic.csv": ["dx,chronic", *np.c_[diagnoses, np.arange(len(diagnoses)) % 2]],
    }
    return {
        name: "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])
        for name, (header, *rows) in files.items()
    }


@pytest.fixture
def folder(tables, tmp_path, monkeypatch):
    """A working folder that holds the tables."""
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path
