"""What the benchmarks share: clocks, memory, scores and tables."""

import logging
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.optimize import linear_sum_assignment

from tagited import CountTensor

RANK = 50


@dataclass(frozen=True)
class Options:
    quick: bool
    cohorts: Path | None


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def best_time(function: Callable[[], Any], repeats: int = 5) -> float:
    return min(timed(function)[0] for _ in range(repeats))


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function in a new process, on one thread unless it asks for more."""
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as pool,
    ):
        return pool.submit(function, *arguments).result()


def _silence() -> None:
    """Keep the peers' banners and warnings out of the tables."""
    logging.disable()
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Return the most bytes that a call adds to resident memory (NaN off Linux), and its result."""
    status = Path("/proc/self/status")
    if not status.exists():
        return np.nan, function(*arguments)

    def read(field: str) -> int:
        return 1024 * int(re.findall(rf"{field}:\s+(\d+)", status.read_text())[0])

    status.with_name("clear_refs").write_text("5")  # resets the high-water mark
    before = read("VmRSS")
    result = function(*arguments)
    return read("VmHWM") - before, result


def poisson_loss(X: CountTensor, factors: Sequence[np.ndarray], weights: Any = 1.0) -> float:
    """Return Σ m − x log m per event, computed apart from the library's kernels."""
    factors = [factors[0] * weights, *factors[1:]]
    coords = X.coords
    total = np.prod([factor.sum(axis=0) for factor in factors], axis=0).sum()
    for part in np.array_split(np.arange(X.nnz), X.nnz // 20_000 + 1):
        terms = np.prod([factor[coords[part, n]] for n, factor in enumerate(factors)], axis=0)
        total -= X.counts[part] @ np.log(np.maximum(terms.sum(axis=1), 1e-300))
    return float(total / X.counts.sum())


def matches(fitted: Sequence[np.ndarray], planted: Sequence[np.ndarray]) -> np.ndarray:
    """Return the product of the code modes' cosines, for each fitted and planted phenotype."""
    units = [[f / (np.linalg.norm(f, axis=0) + 1e-300) for f in fs[1:]] for fs in (fitted, planted)]
    return np.prod([ours.T @ theirs[:, :RANK] for ours, theirs in zip(*units, strict=True)], axis=0)


def recovered(fitted: Sequence[np.ndarray], planted: Sequence[np.ndarray]) -> int:
    cosines = matches(fitted, planted)
    return int((cosines[linear_sum_assignment(-cosines)] > 0.9).sum())


def table(title: str, header: str, rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, each row as soon as it is measured. `header` separates columns by "|"."""
    print(f"\n### {title}\n\n| {header} |\n|{'---|' * (header.count('|') + 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def outcomes_of(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    score = np.log1p(loadings[:, :RANK]) @ np.random.default_rng(0).normal(size=RANK)
    values = (score - score.mean()) / score.std() + np.random.default_rng(1).normal(size=len(score))
    return values > 1, values
