"""Real cohorts from a folder, and their splits."""

import csv
import gzip
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tagited import CountTensor
from tagited.io import read_events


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
