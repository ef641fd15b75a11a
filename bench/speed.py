"""How the fit scales: threads, patients, rank and order, and what supervision adds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.linalg.blas import saxpy, sgemm

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from tagited import _kernels as kernels
from tagited._kernels._dispatch import compiled
from tagited._model import Layout, layout
from tagited._solvers import em, search
from tagited.datasets import planted_tensor

from .cohorts import load_cohorts
from .tools import RANK, Options, alone, table, timed, with_peak

# For each nonzero and component at order 3: two products, a mean and three sums; two rows of the
# table read twice, and two rows of sums read and written.
FLOPS, WORDS = 11, 8


def best_time(function: Callable[[], Any], repeats: int = 5) -> float:
    return min(timed(function)[0] for _ in range(repeats))


def pass_seconds(X: CountTensor, rank: int, dtype: type = np.float32) -> float:
    """Time one pass, which updates every mode, on one thread."""
    rng, own = np.random.default_rng(0), Layout.of(X)
    factors = kernels.padded(layout.normalised(rng.random((own.n_codes, rank))), dtype)
    loadings = kernels.padded(np.ones((len(X), rank)), dtype)
    return best_time(partial(kernels.apportion, own.rows(X), factors, loadings, 0.1, 1))


def fit(X: CountTensor, n_threads: int = 1) -> PoissonCP:
    return PoissonCP(RANK, n_threads=n_threads, random_state=0).fit(X)


def threads(X: CountTensor) -> Iterator[tuple[str, str]]:
    times, models = [], {}
    for _ in range(3):
        (one, models[1]), (two, models[2]) = timed(fit, X, 1), timed(fit, X, 2)
        with ThreadPoolExecutor(2) as pool:
            times.append((one, two, timed(list, pool.map(fit, [X, X]))[0]))
    one, two, pair = np.median(times, axis=0)
    same = all(map(np.array_equal, models[1].factors_, models[2].factors_))
    yield "One thread, two threads", f"{one:.2f} s, {two:.2f} s: {one / two:.2f} times as fast"
    yield "The machine's own gain, from two separate fits at once", f"{2 * one / pair:.2f} times"
    yield "Identical factors", str(same)
    yield "Serial share of the passes, of the whole fit", "{:.1%}, {:.1%}".format(*serial_shares(X))

    model = models[1]
    seconds, loadings = min((timed(model.transform, X) for _ in range(2)), key=lambda run: run[0])
    with patch.object(layout, "PROJECTION_TOL", 1e-9):
        errors = np.abs(loadings - model.transform(X)).sum(axis=1) / np.maximum(X.events, 1)
    yield "`transform`, as a share of the fit", f"{seconds:.2f} s, {seconds / one:.0%}"
    yield "Its largest error, as a share of the patient's events", f"{errors.max():.1e}"


def serial_shares(X: CountTensor) -> tuple[float, float]:
    """Return the time outside the threaded kernels, within the runs of passes and in all."""
    totals = {"kernels": 0.0, "kernels in passes": 0.0, "passes": 0.0}

    def clocked(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            before = totals["kernels"]
            seconds, result = timed(function, *arguments)
            totals[name] += seconds
            if name == "passes":
                totals["kernels in passes"] += totals["kernels"] - before
            return result

        return call

    with ExitStack() as stack:
        for module in (compiled.phi, compiled.project, compiled.dense, compiled.stack):
            for name, function in list(vars(module).items()):
                if callable(function) and not name.startswith("_"):
                    stack.enter_context(patch.object(module, name, clocked(function, "kernels")))
        for module in (search, em):
            stack.enter_context(patch.object(module, "passes", clocked(module.passes, "passes")))
        seconds, _ = timed(fit, X)
    return 1 - totals["kernels in passes"] / totals["passes"], 1 - totals["kernels"] / seconds


def at_scale(X: CountTensor) -> tuple[str, ...]:
    peak, (seconds, _) = with_peak(timed, fit, X)
    factors = 8 * RANK * sum(X.shape)
    sizes = f"{peak / 1e6:.0f} MB", f"{peak / X.nnz:.1f}", f"{factors / 1e6:.0f} MB"
    return f"{X.nnz:,}", f"{pass_seconds(X, RANK):.3f} s", f"{seconds:.1f} s", *sizes


def by_rank(X: CountTensor) -> Iterator[list[Any]]:
    extra = np.random.default_rng(0).integers(12, size=X.nnz)
    order_4 = CountTensor(np.column_stack([X.coords, extra]), X.counts)
    order_2 = CountTensor(np.column_stack([X.patients, X.codes[:, 1]]), X.counts)
    for tensor, dtype in [
        (order_2, np.float32),
        (X, np.float32),
        (X, np.float64),
        (order_4, np.float32),
    ]:
        costs = [
            1e9 * pass_seconds(tensor, r, dtype) / (tensor.nnz * r) for r in (5, 10, 50, 100, 200)
        ]
        yield [f"{tensor.ndim}, {dtype.__name__}", *(f"{cost:.2f}" for cost in costs)]


def limits(X: CountTensor) -> list[tuple[str, ...]]:
    """Set the pass against BLAS: a matrix product for FMA, and axpy on 256 kB for the L2 cache."""
    square, (x, y) = np.ones((1000, 1000), np.float32, order="F"), np.ones((2, 2**15), np.float32)
    most_flops = 2e9 / best_time(lambda: sgemm(1, square, square))
    most_bytes = 3 * x.nbytes * 2000 / best_time(lambda: [saxpy(x, y) for _ in range(2000)])
    rate = X.nnz * kernels.padded(np.ones((1, RANK)), np.float32).size / pass_seconds(X, RANK)
    pairs = [("GFLOP/s", FLOPS * rate, most_flops), ("GB/s", 4 * WORDS * rate, most_bytes)]
    return [
        (unit, f"{ours / 1e9:.0f}", f"{most / 1e9:.0f}", f"{ours / most:.0%}")
        for unit, ours, most in pairs
    ]


def outcomes_of(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    score = np.log1p(loadings[:, :RANK]) @ np.random.default_rng(0).normal(size=RANK)
    values = (score - score.mean()) / score.std() + np.random.default_rng(1).normal(size=len(score))
    return values > 1, values


def joint_iterations(name: str, n_patients: int | None) -> Iterator[tuple[str, ...]]:
    planted = planted_tensor(name)
    X, (classes, values) = planted.X[:n_patients], outcomes_of(planted.factors[0][:n_patients])
    start = [np.random.default_rng(0).random((size, RANK)) for size in X.shape]
    for solver in ("mu", "auto"):
        shared = {
            "solver": solver,
            "init": start,
            "max_iter": 3,
            "tol": 0,
            "dtype": np.float64,
            "n_threads": 1,
        }
        joint = {"method": "joint", "guidance": 0.3, **shared}
        fits = [
            PoissonCP(RANK, **shared).fit(X),
            TaGiTeDClassifier(RANK, **joint).fit(X, classes),
            TaGiTeDClassifier(RANK, loss="hinge", **joint).fit(X, classes),
            TaGiTeDRegressor(RANK, **joint).fit(X, values),
        ]
        plain, *others = (np.diff([i.seconds for i in model.history_]).min() for model in fits)
        yield solver, f"{plain:.2f} s", *(f"{seconds / plain:.2f}" for seconds in others)


def supervised_fit(
    name: str, X: CountTensor, rank: int, classes: Any, values: Any
) -> tuple[str, ...]:
    shared = {"n_components": rank, "n_threads": 1, "random_state": 0}
    plain = timed(PoissonCP(**shared).fit, X)[0]
    pairs = (TaGiTeDClassifier, classes), (TaGiTeDRegressor, values)
    ratios = [timed(kind(**shared).fit, X, y)[0] / plain for kind, y in pairs]
    return f"{name}, rank {rank}", f"{plain:.1f} s", *(f"{ratio:.1f}" for ratio in ratios)


def run(options: Options) -> None:
    name, n = ("small", 200) if options.quick else ("big", None)
    X = planted_tensor(name).X[:n]
    table(f'Threads and projection on "{name}"', "Measure | Value", threads(X))
    scaled = [X] if options.quick else [X, planted_tensor(name, scale=10).X]
    header = "Nonzeros | A pass | The fit | Memory added | Bytes per nonzero | The factors"
    table("Size, one thread", header, (alone(at_scale, tensor) for tensor in scaled))
    table(
        "Nanoseconds per nonzero and component in a pass",
        "Order | Rank 5 | 10 | 50 | 100 | 200",
        by_rank(X),
    )
    table("The pass against the machine's limits", "Unit | Pass | Limit | Share", alone(limits, X))


def run_supervised(options: Options) -> None:
    dense, big, n = ("small", "small", 200) if options.quick else ("dense", "big", None)
    header = "Solver | Unsupervised | Log, times that | Hinge | Quadratic"
    table(
        f'An outer iteration of the joint method on "{dense}"', header, joint_iterations(dense, n)
    )
    planted = planted_tensor(big)
    cases = [(big, planted.X[:n], RANK, *outcomes_of(planted.factors[0][:n]))]
    if cohorts := load_cohorts(options.cohorts):
        largest = max(cohorts, key=lambda cohort: cohort.X.nnz)
        cases.append((largest.name, largest.X, 10, largest.classes, largest.values))
    header = "Tensor | `PoissonCP` | Classifier, times that | Regressor"
    table("A default supervised fit, one thread", header, (supervised_fit(*case) for case in cases))
