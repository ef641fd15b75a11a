"""Real cohorts from a folder, their splits, and simulated ones."""

import csv
import gzip
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from tagited import CountTensor
from tagited.datasets import planted_tensor
from tagited.io import read_events

from .tools import outcomes_of


class Cohort(NamedTuple):
    name: str
    X: CountTensor
    classes: np.ndarray
    values: np.ndarray
    training_share: float = 0.7
    columns: Mapping[str, np.ndarray] = {}  # all of the labels', as text

    @property
    def is_linked(self) -> bool:
        return self.X.ndim > 2

    @property
    def is_small(self) -> bool:
        return self.is_linked and self.X.nnz < 150_000

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng(seed).permutation(len(self.X))
        train, test = np.split(order, [int(self.training_share * len(order))])
        return train, test


@cache
def load_cohorts(folder: Path | None) -> list[Cohort]:
    """Read each subfolder with events.csv.gz and labels.csv.

    The events have the patient, two codes and a count; or the patient, `mode` and `code`.
    The labels have the patient's column, y_binary and y_continuous, and set the patients' order.
    They may also have time and event, and age and sex.
    """
    cohorts = []
    for events in sorted(folder.glob("*/events.csv.gz")) if folder else []:
        with gzip.open(events, "rt") as file:
            header = next(csv.reader(file))
        with events.with_name("labels.csv").open() as file:
            rows = list(csv.DictReader(file))
        X = _tensor(events, header, [row[header[0]] for row in rows])
        classes, values = (
            np.array([float(row[name]) for row in rows]) for name in ("y_binary", "y_continuous")
        )
        columns = {name: np.array([row[name] for row in rows], object) for name in rows[0]}
        cohorts.append(
            Cohort(
                events.parent.name, X, classes.astype(int), np.log1p(values.clip(0)), 0.7, columns
            )
        )
    return cohorts


def _tensor(events: Path, header: list[str], ids: list[str]) -> CountTensor:
    if "mode" not in header:
        return read_events(events, header[:-1], header[-1]).X.reindex(ids)
    parts = [
        CountTensor.from_frame(rows.rename(columns={"code": mode}), [header[0], mode]).reindex(ids)
        for mode, rows in pd.read_csv(events, dtype=str, keep_default_na=False).groupby("mode")
    ]
    return reduce(CountTensor.with_side, parts)


def labelled(name: str, n_patients: int | None = None) -> tuple[CountTensor, np.ndarray]:
    """Return a planted tensor, with a class that its phenotypes drive."""
    planted = planted_tensor(name)
    return planted.X[:n_patients], outcomes_of(planted.factors[0][:n_patients])[0]


def simulate_claims(
    n_patients: int, n_codes: int = 30_000, rank: int = 500
) -> tuple[csr_array, np.ndarray, csr_array]:
    """Return counts, a class, and the (rank, codes) phenotypes.

    A patient has about seven phenotypes of 12 codes, and 25 stray events, all with long tails.
    """
    rng = np.random.default_rng(1)
    frequencies = rng.permutation(1 / (np.arange(n_codes) + 20))
    chances = np.sqrt(frequencies) / np.sqrt(frequencies).sum()
    members = np.array([rng.choice(n_codes, 12, replace=False, p=chances) for _ in range(rank)])
    weights = rng.dirichlet(np.full(12, 3), rank)
    prevalences = 1 / (np.arange(rank) + 30)
    effects = rng.normal(0, 0.5, rank)

    blocks = []
    risks = []
    for size in np.diff([*range(0, n_patients, 50_000), n_patients]):
        volumes = rng.gamma(4, 0.25, size)
        patients = np.arange(size).repeat(1 + rng.poisson(6 * volumes))
        phenotypes = rng.choice(rank, len(patients), p=prevalences / prevalences.sum())
        risks.append(np.bincount(patients, effects[phenotypes], size))
        counts = rng.poisson(7 * weights[phenotypes])
        entries = counts.ravel(), (patients.repeat(12), members[phenotypes].ravel())
        patients = np.arange(size).repeat(rng.poisson(25 * volumes))
        codes = rng.choice(n_codes, len(patients), p=frequencies / frequencies.sum())
        strays = np.ones(len(codes)), (patients, codes)
        blocks.append(csr_array(entries, (size, n_codes)) + csr_array(strays, (size, n_codes)))
    y = np.concatenate(risks) + rng.logistic(size=n_patients) > 2
    planted = weights.ravel(), (np.arange(rank).repeat(12), members.ravel())
    return vstack(blocks, format="csr"), y * 1, csr_array(planted, (rank, n_codes))
